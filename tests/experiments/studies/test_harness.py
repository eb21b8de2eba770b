import json
import subprocess
import sys
from dataclasses import dataclass, replace

import joblib
import numpy as np
import pandas as pd
import pytest

from psr_experiments.studies import harness, reproduce
from psr_experiments.studies.harness import Study
from psr_experiments.studies.plots import Panel, draw


@dataclass(frozen=True)
class Settings:
    repeats: int = 4
    sizes: tuple = (1, 10)


PANELS = [Panel("size", "value", log_x=True)]


def toy(started, fail_at=None):
    def measure(settings, repeat):
        if repeat.number == fail_at:
            raise KeyboardInterrupt
        started.append(repeat.number)
        rng = np.random.default_rng(repeat.seeds(1))
        return [{"method": "a", "size": size, "value": rng.normal()} for size in settings.sizes]

    return Study("Toy", Settings(), Settings(repeats=2), measure, PANELS)


def run(study, out, seed=0, data=None, progress=None, backend="sequential"):
    with joblib.parallel_config(backend):
        return study.run("toy", out, seed, False, data, progress)


def test_an_interrupted_study_resumes_and_ends_as_an_unbroken_one(tmp_path):
    started, reports = [], []
    with pytest.raises(KeyboardInterrupt):
        run(toy(started, fail_at=2), tmp_path)
    assert not list(tmp_path.glob("toy.*"))
    table, plot, report, settings = run(
        toy(started), tmp_path, progress=lambda *r: reports.append(r)
    )
    assert started == [0, 1, 2, 3]
    assert reports == [("toy", done, 4) for done in (2, 3, 4)]
    assert table.read_text() == run(toy([]), tmp_path / "new", backend="threading")[0].read_text()
    assert pd.read_csv(table)["value"].nunique() == 8
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "| Method | 1 | 10 |" in report.read_text("utf-8")
    assert json.loads(settings.read_text())["sizes"] == [1, 10]


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_processes_measure_what_one_core_does(tmp_path, backend):
    table = run(toy([]), tmp_path / "parallel", backend=backend)[0]
    assert table.read_text() == run(toy([]), tmp_path / "alone")[0].read_text()


def test_repeats_are_reused_only_with_the_same_settings_seed_and_data(tmp_path):
    started = []
    study = toy(started)
    run(study, tmp_path)
    run(study, tmp_path)
    assert len(started) == 4
    run(study, tmp_path, seed=1)
    run(study, tmp_path, data=np.ones(3))
    run(replace(study, full=Settings(sizes=(2,))), tmp_path)
    assert len(started) == 16


def test_repeats_of_other_code_are_never_reused(tmp_path, monkeypatch):
    started = []
    for code, n_started in ("old", 4), ("new", 8), ("old", 8):
        monkeypatch.setattr(harness, "code_fingerprint", lambda code=code: code)
        record = run(toy(started), tmp_path)[-1]
        assert len(started) == n_started
        assert json.loads(record.read_text())["code"] == code


def test_studies_share_a_result_only_with_the_same_key_seed_and_code(tmp_path, monkeypatch):
    computed = []

    def measure(settings, repeat):
        def compute():
            computed.append(repeat.number)
            return {"method": "a", "size": 1, "value": np.float32(repeat.number)}

        return [repeat.shared(settings.sizes[0], compute)]

    def n_computed(sizes, seed=0):
        computed.clear()
        study = Study("Toy", Settings(2, sizes), None, measure, PANELS)
        assert pd.read_csv(run(study, tmp_path, seed)[0])["value"].tolist() == [0, 1]
        return len(computed)

    assert [n_computed(sizes) for sizes in [(1,), (1, 2), (2,), (1, 3)]] == [2, 0, 2, 0]
    assert n_computed((1,), seed=1) == 2
    monkeypatch.setattr(harness, "code_fingerprint", lambda: "other")
    assert n_computed((1,)) == 2


def test_a_worker_with_other_code_is_refused(tmp_path, monkeypatch):
    codes = iter(["here", "on the worker"])
    monkeypatch.setattr(harness, "code_fingerprint", lambda: next(codes))
    with pytest.raises(ValueError, match="other psr-gym code"):
        run(toy([]), tmp_path)
    assert not list(tmp_path.rglob("*.json"))


def test_a_plot_shows_the_mean_and_its_standard_error():
    table = pd.DataFrame({"repeat": [0, 1], "method": "a", "size": 1, "value": [1.0, 5.0]})
    line, _, (bars,) = draw(table, "Toy", PANELS).axes[0].containers[0]
    assert line.get_ydata().tolist() == [3]
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], [1, 5])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"name": "torus"}, "torus-planning"),
        ({"name": "one-state", "seed": -1}, "seed"),
        ({"name": "one-state", "data": "log.csv"}, "reads no data"),
    ],
)
def test_a_bad_request_is_named(tmp_path, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        reproduce(out=tmp_path, **arguments)


def test_a_file_in_the_way_of_the_results_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(ValueError, match=r"cannot write to .*taken"):
        run(toy([]), tmp_path / "taken")


def test_the_names_are_listed_without_heavy_imports():
    code = "import sys, psr_experiments.studies; print({'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
