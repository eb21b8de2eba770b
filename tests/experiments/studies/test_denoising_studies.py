from dataclasses import replace
from types import SimpleNamespace
from urllib.error import URLError

import joblib
import numpy as np
import pandas as pd
import pytest

from psr_experiments.studies import (
    one_state,
    reproduce,
    robot_sensing,
    torus_penalties,
    torus_planning,
    torus_prediction,
)
from psr_experiments.studies.comparison import BOTH, DEFAULT, DENOISING, REWEIGHTING, STANDARD
from psr_experiments.studies.harness import Repeat
from psr_experiments.studies.plots import draw


def one_repeat(module, data=None, **settings):
    study = module.STUDY
    table = pd.DataFrame(study.measure(replace(study.quick, **settings), Repeat(0, 0, data)))
    assert all(axes.containers for axes in draw(table.assign(repeat=0), "", study.panels).axes)
    for claim in study.claims:  # Each finds its rows.
        assert np.isfinite(claim.compare(table.assign(repeat=0)).difference)
    return table.set_index("method")


def circling(rows=300):
    """Readings that go round twelve places."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(12, 24))[np.arange(rows) % 12]


def test_one_state_denoises_to_a_better_matrix_at_rank_one():
    table = one_repeat(one_state, trajectories=(2_000,))
    first, second = (table[table["rank"] == rank]["matrix_error"] for rank in (1, 2))
    assert first[DENOISING] < 0.5 * min(first[STANDARD], *second)


def test_torus_prediction_favours_denoising():
    table = one_repeat(torus_prediction, trajectories=(500,))
    for _, rows in table.groupby("colours"):
        errors = rows[["prediction_error", "matrix_error"]]
        assert (errors.loc[DENOISING] < errors.loc[STANDARD]).all()
        error = rows["prediction_error"]
        assert error[BOTH] < error[REWEIGHTING] < error[STANDARD]


def test_a_heavy_penalty_changes_more_than_a_light_one():
    table = one_repeat(torus_penalties, trajectories=(300,))
    for operators in "plain", "reweighted":
        change = table[table["operators"] == operators]["change_in_error"].abs()
        assert change["λ1 = 10"] > change["λ1 = 0.005"]
        assert change["λ2 = 10"] > change["λ2 = 0.005"]


def test_the_penalty_study_takes_the_default_learner_s_error_from_the_prediction_study(monkeypatch):
    repeat, small = Repeat(0, 0), {"trajectories": (100,), "colours": (4,), "max_tests": 50}

    def default_rows(study):
        rows = study.measure(replace(study.quick, **small), repeat)
        return [row["prediction_error"] for row in rows if row["method"] == DEFAULT]

    first = default_rows(torus_prediction.STUDY)
    monkeypatch.delattr(torus_prediction, "default_model")
    assert default_rows(torus_penalties.STUDY) == first != []


@pytest.mark.slow
def test_planning_on_a_learned_state_beats_random_play():
    table = one_repeat(torus_planning, training_steps=(4_000,))
    assert table["total_reward"][BOTH] > table["total_reward"]["random policy"] + 300
    assert 0 < table["missing_entries"]["the matrix"] < table["entries"]["the matrix"]


@pytest.mark.slow
def test_the_robot_log_is_fetched_when_no_file_is_given(tmp_path, monkeypatch):
    def fetch(data_id, as_frame):
        assert data_id == 1497
        return SimpleNamespace(data=pd.DataFrame(circling()))

    monkeypatch.setattr(robot_sensing.datasets, "fetch_openml", fetch)
    with joblib.parallel_config("sequential"):
        table = pd.read_csv(reproduce("robot-sensing", tmp_path, quick=True)[0])
    assert len(table) == 5 * 5
    assert (table["log_likelihood"] > -0.5).all()


def test_a_failed_fetch_says_in_one_line_what_to_do(tmp_path, monkeypatch):
    def fetch(**_):
        raise URLError("no route\nto host")

    monkeypatch.setattr(robot_sensing.datasets, "fetch_openml", fetch)
    with pytest.raises(ValueError, match=r"^cannot fetch .* --data$"):
        reproduce("robot-sensing", tmp_path)


def test_a_robot_file_is_read_without_its_commands(tmp_path):
    pd.DataFrame(circling()).assign(command="Go").to_csv(tmp_path / "a", header=False, index=False)
    np.testing.assert_allclose(robot_sensing.load(tmp_path / "a"), circling())


@pytest.mark.parametrize(
    "text", [None, "", "1,2\n" * 300, ("x," * 24 + "\n") * 300, "1," * 24, ("," * 24 + "\n") * 300]
)
def test_a_bad_robot_file_is_refused(tmp_path, text):
    if text is not None:
        (tmp_path / "log").write_text(text)
    with pytest.raises(ValueError, match=r"^(cannot read|the robot log needs).*$"):
        robot_sensing.load(tmp_path / "log")


@pytest.mark.slow
def test_the_real_robot_is_predicted_far_better_than_by_chance(data_dir):
    readings = robot_sensing.load(data_dir / "wall-following" / "sensor_readings_24.data")
    assert readings.shape == (5456, 24)
    assert (one_repeat(robot_sensing, readings)["log_likelihood"] > 1 - np.log(100)).all()
