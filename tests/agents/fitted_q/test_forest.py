import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

from psr_agents.fitted_q.forest import Forest


def fitted(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, 3))
    peers = [ExtraTreesRegressor(2, random_state=seed).fit(rows, rng.random(30)) for _ in range(2)]
    trees = [[each.tree_ for each in peer] for peer in peers]
    values = np.vstack([tree.value[:, 0] for group in trees for tree in group])
    return Forest.from_trees(trees, values), peers


@given(st.integers(0, 10**6))
def test_predicts_as_scikit_learn_does_even_on_the_thresholds(seed):
    forest, peers = fitted(seed)
    rows = np.random.default_rng(seed).choice(forest.thresholds, (50, 3))
    expected = np.column_stack([peer.predict(rows) for peer in peers])
    np.testing.assert_allclose(forest.predict(rows), expected)


@pytest.mark.parametrize(
    ("name", "where", "value"),
    [
        ("nodes", (0, 0), 0),
        ("nodes", (0, 1), -1),
        ("nodes", (0, 1), 10**6),
        ("nodes", (0, 2), 3),
        ("nodes", (0, 2), -2),
        ("roots", (1, 1), 10**6),
        ("values", (5, 0), np.nan),
    ],
)
def test_a_file_with_a_loop_or_a_stray_index_is_refused(name, where, value, tmp_path):
    forest, _ = fitted(0)
    getattr(forest, name)[where] = value
    forest.save(tmp_path / "forest")
    with pytest.raises(ValueError, match="damaged"):
        Forest.load(tmp_path / "forest")


@pytest.mark.parametrize("name", ["nodes", "thresholds", "values"])
def test_arrays_of_unequal_length_are_refused(name):
    record = fitted(0)[0].to_record()
    with pytest.raises(ValueError, match="damaged"):
        Forest(**record | {name: record[name][:-1]})


def test_a_row_of_another_width_is_refused():
    with pytest.raises(ValueError, match="rows of 3"):
        fitted(0)[0].predict(np.zeros((1, 2)))
