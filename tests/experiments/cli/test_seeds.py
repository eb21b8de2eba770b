"""`psr-gym run --seeds`, and the spreading and resuming beneath it."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest

import psr_agents
from psr_experiments import spreading
from psr_experiments.cli.app import main
from psr_experiments.spreading import spread

RUN = "run psr_gym/Torus-v0 size=2 max_episode_steps=10 --steps 200 --episodes 3 --learner spectral"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(options, out="out"):
    return main(f"{RUN} --out {out} {options}".split())


def results(out="out"):
    return json.loads(Path(out, "results.json").read_text())


def test_seeds_resume_and_are_summarised_and_never_mixed(monkeypatch, capsys):
    original, calls = psr_agents.QLearning.learn, []

    def learn(*arguments):
        if Path("out/seed-5/results.json").exists() and not calls:
            calls.append(1)
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(psr_agents.QLearning, "learn", learn)
    assert run("--seed 4 --seeds 2 --jobs 1") == 130
    assert not results()["finished"] and results()["policies"]["random"]["seeds"] == 1
    first = Path("out/seed-4/policy.psr").stat().st_mtime_ns
    with monkeypatch.context() as patch:  # Both main trainings are in their checkpoints.
        patch.setattr(psr_agents.Pipeline, "learn", lambda *_: 1 / 0)
        assert run("--seed 4 --seeds 2 --jobs 1") == 0
    assert Path("out/seed-4/policy.psr").stat().st_mtime_ns == first
    means = [results(f"out/seed-{it}")["policies"]["random"]["value"]["mean"] for it in (4, 5)]
    value = results()["policies"]["random"]["value"]
    assert [value["mean"], value["sd"]] == pytest.approx([np.mean(means), np.std(means, ddof=1)])
    assert "Std. dev." in capsys.readouterr().out and Path("out/learning-curve.png").exists()

    for options, named in ("--seeds 2 --steps 300", "steps=200, not 300"), ("", "--seeds"):
        assert run(options) == 1
        (message,) = capsys.readouterr().err.splitlines()
        assert named in message and "--force" in message
    assert run("--seeds 1 --steps 100 --force") == 0
    assert not Path("out/seed-4/policy.psr").exists() and results()["settings"]["steps"] == 100
    assert run("--jobs 2") == run("--seeds 2", "out/seed-0") == 1


@pytest.mark.slow
def test_processes_and_a_cluster_give_the_same_results():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        assert run(f"--seeds 2 --scheduler {cluster.scheduler_address}", "cluster") == 0
    assert run("--seeds 2 --jobs 2") == 0
    assert results() == results("cluster")


def test_results_from_other_code_or_a_damaged_record_are_refused(monkeypatch):
    assert dict(spread({"a": lambda _: 1}, Path(), {}, 1)) == {"a": 1}
    assert dict(spread({"a": lambda _: 2, "b": lambda _: 3}, Path(), {}, 1)) == {"a": 1, "b": 3}
    monkeypatch.setattr(spreading, "code_fingerprint", lambda: "edited")
    with pytest.raises(ValueError, match="other code"):
        spread({"c": lambda _: 2}, Path(), {}, 1)
    Path("a/spread.json").write_text("[]")
    with pytest.raises(ValueError, match="damaged"):
        spread({"a": lambda _: 2}, Path(), {}, 1)
    assert dict(spread({"a": lambda _: 2}, Path(), {}, 1, afresh=True)) == {"a": 2}


def test_a_run_that_a_worker_still_holds_is_awaited_and_not_repeated():
    started, may_end = threading.Event(), threading.Event()

    def slow(_):
        started.set()
        return may_end.wait(30) and "first"

    worker = threading.Thread(target=list, args=[spread({"a": slow}, Path(), {}, 1)])
    worker.start()
    started.wait(30)
    with pytest.raises(ValueError, match="still running"):
        spread({"a": slow}, Path(), {}, 1, afresh=True)
    threading.Timer(0.2, may_end.set).start()
    assert dict(spread({"a": lambda _: "second"}, Path(), {}, 1)) == {"a": "first"}
    worker.join()
