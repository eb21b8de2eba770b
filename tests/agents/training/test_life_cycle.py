"""A run can be watched, stopped, resumed and continued, in single and vector environments."""

import gc
import json
import signal
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import psr_gym
from benchmarks.quality.problems import Corridor
from psr_agents import Planning, Policy, evaluate, train

pytestmark = pytest.mark.filterwarnings("ignore::psr_agents.TrainingWarning")
QUICK = {"seed": 0, "discount": 0.9, "methods": [Planning()]}


class Failing(gym.Wrapper):
    """Counts steps, and at one of them passes the step's result through `fault`."""

    def __init__(self, at=None, fault=None):
        super().__init__(Corridor())
        self.steps, self.at, self.fault = 0, at, fault

    def step(self, action):
        self.steps += 1
        result = self.env.step(action)
        return self.fault(*result) if self.steps == self.at else result


def solves(policy):
    return evaluate(Corridor(), policy, 30, seed=1).mean == 1


def unplug(*_):
    raise ConnectionError("the pump is gone")


@pytest.mark.parametrize(
    ("fault", "error", "said"),
    [
        (unplug, ConnectionError, "pump is gone"),
        (lambda seen, _, *rest: (seen, np.nan, *rest), ValueError, "step 1,800: the reward is NaN"),
        (lambda _, *rest: (np.nan, *rest), ValueError, "step 1,800: the observation is NaN"),
    ],
)
def test_a_failure_names_its_step_keeps_the_best_and_resumes(fault, error, said, tmp_path):
    with pytest.raises(error, match=said) as caught:
        train(Failing(1_800, fault), 2_000, checkpoint=tmp_path, **QUICK)
    assert "1,799 of 2,000 steps" in caught.value.__notes__[0]
    assert solves(caught.value.training.policy) and solves(Policy.load(tmp_path / "policy.psr"))
    result = train(env := Failing(), 2_000, checkpoint=tmp_path, **QUICK)
    assert (env.steps, result.episodes.n_steps, result.interrupted) == (201, 2_000, False)
    assert result.value.mean == pytest.approx(0.9**4)


def test_a_finished_run_is_returned_as_it_was_or_continued(tmp_path):
    first = train(Corridor(), 1_000, checkpoint=tmp_path, **QUICK)
    again = train(env := Failing(), 1_000, checkpoint=tmp_path, **QUICK)
    assert (env.steps, again.value, again.curve) == (0, first.value, first.curve)
    assert first.curve == train(Corridor(), 1_000, **QUICK).curve
    longer = train(env, 3_000, checkpoint=tmp_path, **QUICK)
    assert (env.steps, longer.episodes.n_steps) == (2_000, 3_000)
    assert longer.curve[: len(first.curve)] == first.curve != longer.curve
    assert longer.value.n_episodes > first.value.n_episodes and solves(longer.policy)


def test_another_runs_checkpoint_is_refused_and_left_alone(tmp_path):
    train(Corridor(), 100, checkpoint=tmp_path / "run", **QUICK)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for env, changed, named in [
        (Corridor(), {"seed": 1}, "seed"),
        (Corridor(), {"discount": None}, "discount"),
        (Corridor(), {"methods": None}, "methods"),
        (Corridor(pitfall=1), {}, "spaces"),
    ]:
        with pytest.raises(ValueError, match=f"holds a run with the {named}"):
            train(env, 200, checkpoint=tmp_path / "run", **QUICK | changed)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    (tmp_path / "policy.psr").write_text("mine")
    (tmp_path / "run/state.json").write_text("{")
    for folder, cause in (
        (".", "no checkpoint"),
        ("policy.psr", "is a file"),
        ("run", "cannot resume"),
    ):
        with pytest.raises(ValueError, match=cause):
            train(Corridor(), 100, checkpoint=tmp_path / folder, **QUICK)


KILLED = """
import os, sys, gymnasium as gym, psr_agents
from benchmarks.quality.problems import Corridor
folder, saves = sys.argv[1], sys.argv[4] == "save"
signal, moment = map(int, sys.argv[2:4])

def counted(function, left=[moment]):
    def call(*arguments):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal)
        return function(*arguments)
    return call

if saves:
    os.fsync = counted(os.fsync)
else:
    Corridor.step = counted(Corridor.step)
told = lambda round: print(round.steps, flush=True)
psr_agents.train(Corridor(), 3_000, seed=0, checkpoint=folder, callback=told)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "during", "seed"),
    [
        ("SIGKILL", "step", 0),
        ("SIGKILL", "step", 2),
        ("SIGKILL", "save", 1),
        ("SIGTERM", "step", 4),
    ],
)
def test_a_killed_process_loses_at_most_one_round(name, during, seed, tmp_path):
    rng, number = np.random.default_rng(seed), getattr(signal, name)
    moment = rng.integers(1, 3_000) if during == "step" else rng.integers(10, 30)
    command = [sys.executable, "-c", KILLED, tmp_path, str(int(number)), str(moment), during]
    killed = subprocess.run(command, capture_output=True, text=True)
    assert killed.returncode == -number, killed.stderr
    told = [0, *map(int, killed.stdout.split())]
    kept = json.loads((tmp_path / "state.json").read_text())["state"]["steps"]
    assert kept >= told[-1]
    result = train(env := Failing(), 3_000, seed=0, checkpoint=tmp_path)
    assert env.steps == 3_000 - kept
    assert result.value.mean == 1 and solves(result.policy)


def test_it_starts_from_an_earlier_run_or_a_log():
    earlier = train(Corridor(), 1_500, **QUICK)
    log = psr_gym.to_pandas(earlier.episodes).drop(columns="next_observation")
    for given in earlier, psr_gym.read_log(log):
        result = train(env := Failing(), 60, episodes=given, **QUICK)
        assert (env.steps, result.episodes.n_steps) == (60, 1_560) and solves(result.policy)
    with pytest.raises(ValueError, match="need their rewards"):
        train(Corridor(), 60, episodes=psr_gym.read_log(log, reward=[]))
    with pytest.raises(ValueError, match="observation space"):
        train(gym.make("FrozenLake-v1"), 60, episodes=earlier)


def test_a_callback_gets_each_round_and_can_stop_the_run():
    told = []
    result = train(Corridor(), 8_000, callback=lambda it: told.append(it) or it.number < 2, **QUICK)
    assert [each.number for each in told] == [1, 2] and told[1].curve == result.curve
    assert told[1].steps < result.episodes.n_steps < 4_000 and solves(told[1].policy)
    assert (result.interrupted, result.stopped_by) == (True, "callback") and result.value.n_episodes


def test_a_limit_in_seconds_ends_it_with_the_best_so_far(monkeypatch):
    env = Failing()
    for module in "train", "loop", "practice":
        clock = SimpleNamespace(monotonic=lambda: env.steps / 1_000)
        monkeypatch.setattr(f"psr_agents.training.{module}.time", clock)
    result = train(env, 10**9, seconds=8, **QUICK)
    assert 4_000 < env.steps <= 8_001
    assert result.stopped_by == "clock" and result.value.n_episodes and solves(result.policy)
    assert np.isnan(train(env, 10**9, seconds=0, **QUICK).value.mean)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_trains_and_evaluates(mode):
    envs = SyncVectorEnv([Failing] * 7, autoreset_mode=mode)
    result = train(envs, 3_000, seed=0)
    assert 3_000 - 7 < sum(env.steps for env in envs.envs) == result.episodes.n_steps <= 3_000
    assert result.value.mean == 1 and solves(result.policy)
    assert evaluate(envs, result.policy, 10).returns.tolist() == [1] * 10
    assert evaluate(result.wrap(envs), result.agent, 10).returns.tolist() == [1] * 10


@pytest.mark.slow
def test_workers_and_batched_environments_train_on_whole_episodes():
    with closing(AsyncVectorEnv([Corridor] * 3)) as envs:
        assert solves(train(envs, 2_000, **QUICK).policy)
    options = {"size": 4, "max_episode_steps": 40}
    result = train(gym.make_vec("psr_gym/Torus-v0", 8, **options), 8_000, seed=0)
    truth = evaluate(gym.make("psr_gym/Torus-v0", **options), result.policy, 50, seed=1).mean
    assert result.objective.longest == 40 and result.value.mean == pytest.approx(truth, rel=0.1)


def test_a_vector_evaluation_does_not_favour_short_episodes():
    class Lasting(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(1)

        def __init__(self, length):
            self.length = length

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return 0, {}

        def step(self, action):
            self.time += 1
            return 0, 1.0, self.time == self.length, False, {}

    result = evaluate(
        SyncVectorEnv([lambda: Lasting(1), lambda: Lasting(50)]), None, 4, max_steps=9
    )
    assert (result.returns.tolist(), result.n_cut) == ([1, 1, 9, 9], 2)


def test_a_run_holds_its_observations_once():
    def bytes_held():
        gc.collect()
        rows = [it.observation_rows for it in gc.get_objects() if type(it) is psr_gym.Episodes]
        owners = [it if it.base is None else it.base for it in rows if it.shape[1] == 77]
        return sum({id(it): it.nbytes for it in owners}.values())

    space, held = gym.spaces.MultiDiscrete([4] * 77), []
    torus = gym.make("psr_gym/Torus-v0", size=3, n_colours=4, max_episode_steps=20)
    env = gym.wrappers.TransformObservation(torus, lambda seen: np.full(77, seen), space)
    result = train(env, 6_000, seed=0, callback=lambda _: held.append(bytes_held()))
    assert held[0] < held[-1] < 1.2 * result.episodes.observation_rows.nbytes
