"""Nothing but an earlier output of the same job is replaced without --force."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psr_gym
from psr_experiments.cli.app import main
from psr_experiments.studies.harness import Study

RUN = "--steps 100 --episodes 1 --learner spectral --out"
TORUS = "run psr_gym/Torus-v0 size=2 max_episode_steps=10"
FIRST = [
    "fit jan.csv --out jan.psr --agent jan.agent",
    "fit feb.csv --out feb.psr --agent feb.agent",
    "predict jan.psr feb.csv --out next.csv",
    "inspect jan.psr",
    f"{TORUS} {RUN} torus",
]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    actions = np.random.default_rng(0).integers(2, size=60)
    log = pd.DataFrame({"action": actions, "next_observation": actions, "reward": actions})
    for name in "jan", "feb", "mar":
        log.to_csv(folder / f"{name}.csv", index=False)
    for name in "photo.png", "one-state.csv", "results.json":
        (folder / name).write_bytes(b"\xff mine")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert [main(line.split()) for line in FIRST] == [0] * len(FIRST)
    return folder


@pytest.fixture(autouse=True)
def folder(earlier, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(earlier, tmp_path / "copy"))
    monkeypatch.setattr(Study, "run", lambda *_: [])


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("line", FIRST)
def test_a_job_replaces_its_own_output(line):
    assert main(line.split()) == 0


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("fit jan.csv --out feb.csv", "feb.csv"),
        ("fit jan.csv --out feb.psr", "feb.psr"),
        ("fit jan.csv --out torus/model.psr", "model.psr"),
        ("fit jan.csv --out jan.psr --agent mar.csv", "mar.csv"),
        ("fit jan.csv --out jan.psr --agent feb.agent", "feb.agent"),
        ("fit jan.csv --agent torus/agent.psr", "agent.psr"),
        ("predict jan.psr feb.csv --out mar.csv", "mar.csv"),
        ("predict jan.psr feb.csv --out feb.psr", "feb.psr"),
        ("inspect jan.psr --out photo.png", "photo.png"),
        ("inspect feb.psr --out jan.png", "jan.png"),
        ("reproduce one-state --out .", "one-state.csv"),
        (f"run FrozenLake-v1 {RUN} torus", "model.psr"),
        (f"{TORUS} slip=0.5 {RUN} torus", "model.psr"),
        (f"{TORUS} {RUN} .", "results.json"),
    ],
)
def test_anything_else_is_refused_before_the_work_unless_forced(line, named, capsys):
    before = contents()
    assert main(line.split()) == 1
    printed = capsys.readouterr()
    (message,) = printed.err.splitlines()
    assert f"{named} exists" in message and "--force" in message and not printed.out
    assert contents() == before
    assert main([*line.split(), "--force"]) == 0


@pytest.mark.parametrize(
    "line",
    ["fit jan.csv --out jan.csv", "fit jan.csv --out m --agent m", "fit jan.csv --out torus"],
)
def test_force_replaces_neither_an_input_nor_a_folder(line):
    before = contents()
    assert main([*line.split(), "--force"]) == 1
    assert contents() == before


def test_a_run_that_recorded_no_keywords_is_known_by_its_id():
    results = Path("torus/results.json")
    numbers = json.loads(results.read_text())
    del numbers["settings"]["keywords"]
    results.write_text(json.dumps(numbers))
    assert main(f"run FrozenLake-v1 {RUN} torus".split()) == 1
    assert main(f"{TORUS} {RUN} torus --seed 1".split()) == 0


def test_a_study_replaces_its_own_results_and_an_empty_file_is_free():
    Path("one-state.json").write_text('{"study": "one-state", "seed": 3}')
    assert main(["reproduce", "one-state", "--out", "."]) == 0
    Path("empty").touch()
    assert main(["predict", "jan.psr", "feb.csv", "--out", "empty"]) == 0


def test_a_failed_agent_leaves_the_new_model_without_the_old_agent(monkeypatch):
    before = Path("jan.psr").stat().st_ino
    monkeypatch.setattr("psr_agents.Planning.learn", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(FIRST[0].split())
    assert Path("jan.psr").stat().st_ino != before
    assert psr_gym.PSR.load("jan.psr").origin["log"]["file"] == "jan.csv"
    assert not Path("jan.agent").exists()
