"""Far more symbols and actions than the data could fill tables with."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

import psr_gym
from psr_gym import Episodes
from psr_gym.learning import base
from psr_gym.model.operators import Operators

MEGABYTE = 1 << 20


def sticky(rng, actions, size):
    """Any symbol of a class, one of five, which moves on one time in ten."""
    classes = np.cumsum(rng.random(len(actions) + 1) < 0.1) % 5
    return classes + 5 * rng.integers(size // 5, size=len(classes))


def cycle(rng, actions, size):
    return np.arange(len(actions) + 1) % size


def echo(rng, actions, size):
    return np.r_[0, actions] % size


def episodes_of(process, size, n_actions, steps, seed):
    rng, names = np.random.default_rng(seed), np.random.default_rng(99).permutation(size)
    actions = rng.integers(n_actions, size=steps)
    sizes = {"observation_space": spaces.Discrete(size), "action_space": spaces.Discrete(n_actions)}
    return Episodes.from_arrays([names[process(rng, actions, size)]], [actions], **sizes)


def loss_and_peak(process, size, n_actions, steps):
    training, test = (episodes_of(process, size, n_actions, n, n) for n in (steps, 1_000))
    tracemalloc.start()
    try:
        model = psr_gym.learn(training, 0)
        np.testing.assert_allclose(model.predict_proba(test).sum(axis=1), 1)
        assert np.isfinite(model.transform(test)).all()
        return -model.score(test), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("process", "size", "n_actions", "entropy"),
    [(sticky, 400, 2, np.log(80) + 0.325), (cycle, 150, 60, 0), (echo, 100, 100, 0)],
)
def test_structure_is_found_within_a_small_allowance(
    process, size, n_actions, entropy, monkeypatch
):
    monkeypatch.setattr(base, "_FEWEST_ENTRIES", 100_000)
    monkeypatch.setattr(base, "_ENTRIES_PER_STEP", 0)
    assert loss_and_peak(process, size, n_actions, 5_000)[0] < entropy + 0.3


def test_five_hundred_symbols_and_actions_fit_in_a_gigabyte():
    loss, peak = loss_and_peak(cycle, 500, 500, 20_000)
    assert loss < 0.1
    assert peak < 1_000 * MEGABYTE


@pytest.mark.slow
def test_five_thousand_symbols_fit_in_a_gigabyte():
    loss, peak = loss_and_peak(sticky, 5_000, 4, 20_000)
    assert loss < 7.9  # The truth has 7.23, and no model without memory beats 8.52.
    assert peak < 1_000 * MEGABYTE


def test_a_warm_start_survives_outgrowing_the_chain(monkeypatch):
    monkeypatch.setattr(base, "_FEWEST_ENTRIES", 100_000)
    monkeypatch.setattr(base, "_ENTRIES_PER_STEP", 0)
    learner = psr_gym.LikelihoodLearner(effort=0, warm_start=True, random_state=0)
    episodes = episodes_of(sticky, 400, 2, 5_000, 0)
    for steps in 150, 3_000, 5_000:
        learner.fit(episodes.beginnings(np.array([steps])))
    assert -learner.score(episodes_of(sticky, 400, 2, 1_000, 1)) < np.log(80) + 0.7


@pytest.mark.parametrize("n_matrices", [1, 3])
def test_products_equal_those_of_the_dense_operators(n_matrices):
    rng, first, stop = np.random.default_rng(0), np.array([0, 0, 2]), np.array([2, 2, 5])
    operators = Operators.factored(rng.random((n_matrices, 5, 5)), rng.random((3, 7)), first, stop)
    states, actions, vector = rng.normal(size=(6, 5)).clip(0), np.arange(6) % 3, rng.random(5)
    expected = np.einsum("ni,noij,j->no", states, operators.to_dense()[actions], vector)
    np.testing.assert_allclose(operators.checked(3, 3).products(states, actions, vector), expected)
