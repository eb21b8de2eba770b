import json
import os
import subprocess
import sys
import traceback

import gymnasium as gym
import joblib
import pandas as pd
import pytest
from gymnasium.envs.registration import EnvSpec
from PIL import Image

import psr_agents
import psr_gym
from benchmarks.quality.problems import Maintenance
from psr_experiments import studies
from psr_experiments.cli.app import main
from psr_experiments.cli.control.environments import parse_keywords

# Every third step shows a cue. After a blank step, the action that matches the cue pays.
CUE = """discount: 0.8
values: reward
states: idle cue0 cue1 ask0 ask1
actions: say0 say1
observations: blank zero one
start: idle
T: * : idle 0 0.5 0.5 0 0
T: * : cue0 : ask0 1
T: * : cue1 : ask1 1
T: * : ask0 : idle 1
T: * : ask1 : idle 1
O: * : * 1 0 0
O: * : cue0 0 1 0
O: * : cue1 0 0 1
R: say0 : ask0 : * : * 1
R: say1 : ask1 : * : * 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "cue[red]$_$.POMDP").write_text(CUE)
    (tmp_path / "tiger.pomdpx").write_text("<pomdpx></pomdpx>")
    return tmp_path


def run_cue(*options):
    arguments = ["max_episode_steps=30", "--steps", "2000", "--episodes", "20", "--out", "out"]
    return main(["run", "cue[red]$_$.POMDP", *arguments, *options])


def results(folder):
    return json.loads((folder / "out/results.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], ["--learner", "likelihood"], ["--agent", "point-based"]], ids=str
)
def test_run_learns_a_memory_and_writes_files_that_work(options, folder, capsys):
    assert run_cue(*options) == 0
    printed, numbers = capsys.readouterr().out, results(folder)
    means = {name: row["return"]["mean"] for name, row in numbers["policies"].items()}
    assert means["predictive state"] == means["frame stack"] == 10
    assert max(means["memoryless"], means["random"]) < 7
    assert all(text in printed for text in [*means, "cue[red]$_$.POMDP", "Discounted by 0.8"])
    discounted = numbers["policies"]["predictive state"]["discounted_return"]["mean"]
    assert discounted == pytest.approx(sum(0.8**step for step in range(2, 30, 3)))
    assert max(point["mean_return"] for point in numbers["curve"]) == pytest.approx(discounted)
    assert numbers["policies"]["frame stack"]["method"] == "Frame stack and Q-network"
    assert numbers["policies"]["predictive state"]["method"].split()[0] in printed
    assert (folder / "out/learning-curve.png").read_bytes().startswith(b"\x89PNG")

    env = gym.make("psr_gym/POMDP-v0", path="cue[red]$_$.POMDP", max_episode_steps=30)
    wrapped = psr_gym.PredictiveState(env, "out/model.psr")
    assert psr_agents.evaluate(wrapped, psr_agents.Agent.load("out/agent.psr"), 3).mean == 10


def interrupt_call(monkeypatch, method, number, error=KeyboardInterrupt):
    original, calls = method.learn, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == number:
            raise error
        return original(*arguments)

    monkeypatch.setattr(method, "learn", interrupted)
    return calls


@pytest.mark.parametrize(("method", "call"), [(psr_agents.Pipeline, 2), (psr_agents.QLearning, 1)])
def test_ctrl_c_keeps_the_best_so_far_and_the_command_resumes(
    method, call, folder, monkeypatch, capsys
):
    interrupt_call(monkeypatch, method, call)
    assert run_cue("--learner", "spectral") == 130
    assert "Interrupted" in capsys.readouterr().out
    before = results(folder)
    assert list(before["policies"]) == ["predictive state"]
    assert isinstance(psr_agents.Agent.load("out/agent.psr"), psr_agents.FittedQ)
    assert run_cue("--learner", "spectral") == 0
    assert results(folder)["curve"][: len(before["curve"])] == before["curve"]
    assert len(results(folder)["policies"]) == 4


def test_ctrl_c_before_any_result_writes_no_result(folder, monkeypatch):
    interrupt_call(monkeypatch, psr_agents.Pipeline, 1)
    assert run_cue("--learner", "spectral") == 130
    assert not contents(folder)
    assert main(["run", "FrozenLake-v1", "--out", "out"]) == 1  # The checkpoint is another job's.


def test_more_steps_continue_a_finished_run_and_the_same_steps_learn_again(folder, monkeypatch):
    calls = interrupt_call(monkeypatch, psr_agents.Pipeline, 0)
    assert run_cue("--learner", "spectral", "--steps", "600") == 0
    first, n_calls = results(folder), len(calls)
    assert run_cue("--learner", "spectral", "--steps", "600") == 0
    assert (results(folder), len(calls)) == (first, 2 * n_calls)
    assert run_cue("--learner", "spectral", "--steps", "1500") == 0
    curve = results(folder)["curve"]
    assert curve[: len(first["curve"])] == first["curve"] and curve[-1]["steps"] > 600


def test_returns_are_shown_live_and_written_as_csv_and_for_tensorboard(folder, capsys):
    pytest.importorskip("tensorboardX")
    assert run_cue("--learner", "spectral", "--tensorboard", "--no-reward-input") == 0
    assert "steps: return discounted by 0.8" in capsys.readouterr().err
    curve = pd.read_csv("out/curve.csv")
    assert curve["mean_return"].tolist() == pytest.approx(
        [p["mean_return"] for p in results(folder)["curve"]]
    )
    (events,) = (folder / "out/checkpoint/predictive-state/tensorboard").iterdir()
    assert b"SpectralLearner" in events.read_bytes()
    assert not psr_agents.Policy.load("out/policy.psr").needs_rewards


def test_evaluate_tests_a_saved_policy_and_records_it(folder, capsys):
    torus = ["psr_gym/Torus-v0", "size=3", "max_episode_steps=12"]
    assert main(["run", *torus, "--steps", "200", "--learner", "spectral", "--out", "out"]) == 0
    capsys.readouterr()
    for _ in range(2):
        assert main(["evaluate", "out", *torus, "--episodes", "7", "--video", "walk.gif"]) == 0
    env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=12)
    expected = psr_agents.evaluate(env, psr_agents.Policy.load("out/policy.psr"), 7, seed=0)
    assert str(expected) in capsys.readouterr().out
    assert Image.open("walk.gif").size[0] > 10
    (folder / "mine.gif").write_text("mine")
    for wrong in [*torus, "--video", "mine.gif"], [*torus, "--video", "a.mp4"], ["CartPole-v1"]:
        assert main(["evaluate", "out/policy.psr", *wrong]) == 1
    assert (folder / "mine.gif").read_text() == "mine"


def test_run_finds_an_environment_in_the_users_own_module(folder):
    entry_point = "gymnasium.envs.toy_text:CliffWalkingEnv"
    (folder / "my_cliff.py").write_text(
        f"import gymnasium\ngymnasium.register('MyCliff-v0', '{entry_point}')"
    )
    options = ["--steps", "100", "--episodes", "1", "--learner", "spectral", "--out", "out"]
    try:
        assert main(["run", "my_cliff:MyCliff-v0", *options]) == 0
    finally:
        gym.registry.pop("MyCliff-v0", None)
    assert results(folder)["policies"]["random"]["episodes_cut"] == 1


def test_a_baseline_past_a_size_limit_does_not_cost_the_result(folder, monkeypatch, capsys):
    monkeypatch.setattr("psr_gym.trackers.window.MAX_FEATURES", 10)
    assert run_cue("--learner", "spectral") == 0
    assert "No frame stack baseline" in capsys.readouterr().out
    assert list(results(folder)["policies"]) == ["predictive state", "memoryless", "random"]


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "out").glob("*.*")}


def test_a_failed_baseline_leaves_a_wholly_new_folder(folder, monkeypatch):
    assert run_cue("--learner", "spectral") == 0
    assert results(folder)["finished"]
    (folder / "out/notes.txt").write_text("mine")
    old, if_killed = contents(folder), {}

    def fail(*_):
        if_killed.update(contents(folder))
        raise RuntimeError

    monkeypatch.setattr(psr_agents.QLearning, "learn", fail)
    with pytest.raises(RuntimeError):
        run_cue("--learner", "spectral", "--seed", "1")
    for new in if_killed, contents(folder):
        assert new.keys() == old.keys()
        assert [name for name in old if new[name] == old[name]] == ["notes.txt"]
        numbers = json.loads(new["results.json"])
        assert (numbers["settings"]["seed"], numbers["finished"]) == (1, False)
    assert list(results(folder)["policies"]) == ["predictive state"]
    assert isinstance(psr_agents.Agent.load("out/agent.psr"), psr_agents.FittedQ)

    old = contents(folder)
    monkeypatch.setattr(psr_agents.FittedQ, "save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_cue("--learner", "spectral", "--seed", "2")
    assert contents(folder) == old


FAULTY = """import builtins, errno, gymnasium as gym

class Faulty(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, error, after):
        self.error, self.left = getattr(builtins, error), after + 1
        self.wear()

    def wear(self):
        self.left -= 1
        if not self.left:
            raise self.error(errno.EPIPE, "the pump is gone")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.wear()
        return int(action), float(action), False, False, {}

gym.register("Faulty-v0", Faulty, max_episode_steps=10)
"""


@pytest.mark.parametrize("error", [ValueError, BrokenPipeError, EOFError, TypeError])
@pytest.mark.parametrize("after", [0, 50, 250], ids=["made", "training", "baseline"])
def test_an_environments_own_error_keeps_its_type_and_traceback(error, after, folder):
    (folder / "faulty.py").write_text(FAULTY)
    line = f"run faulty:Faulty-v0 error={error.__name__} after={after} --steps 200 --episodes 1"
    with pytest.raises(error, match="the pump is gone") as caught:
        main([*line.split(), "--out", "out"])
    assert "in wear" in "".join(traceback.format_exception(caught.value))
    assert (folder / "out/agent.psr").exists() == (after == 250)


def test_an_endless_environment_costs_in_proportion_to_the_budget(folder, monkeypatch):
    steps, step = [], Maintenance.step
    monkeypatch.setattr(Maintenance, "step", lambda *both: steps.append(1) or step(*both))
    monkeypatch.setitem(gym.registry, "Endless-v0", EnvSpec("Endless-v0", Maintenance))
    assert main(["run", "Endless-v0", "--steps", "100", "--out", "out"]) == 0
    assert len(steps) == 3 * 100 + 4 * 150
    assert results(folder)["scale"] == "reward per step"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run Nowhere-v0", "Nowhere"),
        ("run no_such_module:Thing-v0", "no_such_module"),
        ("run absent.POMDP", "absent.POMDP"),
        ("run tiger.pomdpx", "POMDPX (XML) is not supported"),
        ("run psr_gym/Torus-v0 sides=3", "sides"),
        ("run psr_gym/Torus-v0 size=-3", "size"),
        ("run psr_gym/Torus-v0 size", "KEY=VALUE"),
        ("run FrozenLake-v1 map_name=9x9", "9x9"),
        ("run FrozenLake-v1 --steps 0", "--steps"),
        ("run FrozenLake-v1 --steps many", "--steps"),
        ("run FrozenLake-v1 --discount nan", "--discount"),
        ("run FrozenLake-v1 --episodes -1", "--episodes"),
        ("run FrozenLake-v1 --seed -1", "--seed"),
        ("run FrozenLake-v1 --learner magic", "magic"),
        ("run FrozenLake-v1 --out cue[red]$_$.POMDP/out", "cannot write"),
        ("reproduce nothing", "torus-planning"),
        ("reproduce robot-sensing --data absent.csv", "absent.csv"),
        ("walk", "walk"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(line, named, folder, capsys):
    assert main(line.split()) in (1, 2)
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert not (folder / "results").exists()


def test_keyword_values_are_literals_or_text():
    items = ["a=3", "b=0.5", "c=false", "d=8x8", "e=['SF', 'FG']", "f=x=y", "g=None", "h=007"]
    values = [3, 0.5, False, "8x8", ["SF", "FG"], "x=y", None, "007"]
    assert parse_keywords(items) == dict(zip("abcdefgh", values, strict=True))


def test_help_loads_no_heavy_library():
    code = "import sys, psr_experiments.cli.app as cli; cli.main(['--help']); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"run", "reproduce"} <= words
    assert not words & {"joblib", "matplotlib", "numba", "pandas", "rich", "scipy", "sklearn"}


@pytest.mark.slow
def test_a_scheduler_gets_the_work_and_changes_no_result(folder, monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    calls = []

    def study(name, out, seed, quick, data, progress):
        progress(name, 1, 2)
        calls.append(
            (name, out.name, seed, quick, *joblib.Parallel()([joblib.delayed(os.getpid)()]))
        )
        return [out / "table.csv"]

    monkeypatch.setattr(studies, "reproduce", study)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        scheduler = "--scheduler", cluster.scheduler_address
        assert main(["reproduce", "one-state", "--quick", "--seed", "4", *scheduler]) == 0
        assert calls == [("one-state", "results", 4, True, cluster.workers[0].pid)]
        assert "table.csv" in capsys.readouterr().out
        assert run_cue("--learner", "spectral", *scheduler) == 0
    on_cluster = results(folder)
    assert run_cue("--learner", "spectral") == 0
    assert results(folder) == on_cluster
