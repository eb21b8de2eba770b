"""Targets and inputs of the Q-network, against their definitions."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from psr_agents.q_network.descent import input_scales
from psr_agents.q_network.inputs import FeatureStore
from psr_agents.q_network.targets import ceiling, lambda_returns
from psr_gym import Episodes, Window, collect
from psr_gym.model.perceptron import standardised


def one_episode(actions, rewards, terminated=True):
    seen, space = [np.zeros(len(actions) + 1, int)], gym.spaces.Discrete(2)
    return Episodes.from_arrays(seen, [actions], [rewards], [terminated], action_space=space)


def test_a_costly_exploring_action_is_not_charged_to_the_steps_before_it():
    episodes = one_episode([0, 0, 1, 0], [0.0, 0, -100, 1])
    values = np.tile([0.0, -100], (5, 1))
    assert lambda_returns(episodes, values, 1, 1).tolist() == [-99, -99, -99, 1]
    assert lambda_returns(episodes, values, 1, 1, tolerance=1) == pytest.approx([0, 0, -99, 1])


def test_relative_returns_ignore_a_constant_reward():
    rewards, values = np.array([1.0, 0, 3]), np.zeros((4, 2))
    plain, shifted = (
        lambda_returns(one_episode([0] * 3, rewards + more, False), values, 1, 0.5, relative=True)
        for more in (0, 500)
    )
    assert plain == pytest.approx([-1 / 3 + (-4 / 3 + 5 / 6) / 2, -4 / 3 + 5 / 6, 5 / 3])
    assert shifted == pytest.approx(plain)


def test_targets_lean_on_no_value_far_above_what_was_earned():
    episodes = one_episode([0] * 3, [0.0, 0, 1])
    highest, wild = ceiling(episodes, 0.5), np.full((4, 2), 1e6)
    assert 1 < highest < 1.5
    assert lambda_returns(episodes, wild, 0.5, 0, highest=highest)[0] == highest / 2


@pytest.mark.parametrize("reward", [1.0, -1.0])
def test_the_ceiling_allows_for_what_a_cut_episode_would_have_earned(reward):
    episodes = one_episode([0] * 30, [reward] * 30, terminated=False)
    assert ceiling(episodes, 0.99) >= reward * 100 - 1e-6


@settings(deadline=None, max_examples=10)
@given(st.integers(0, 1_000), st.sampled_from(["CartPole-v1", "FrozenLake-v1"]))
def test_sparse_rows_multiply_as_the_dense_features_do(seed, name):
    rng, episodes = np.random.default_rng(seed), collect(gym.make(name), 100, seed=seed)
    tracker, store = Window.of(episodes, 2, rewards=True), FeatureStore()
    scales = input_scales(tracker.transform(episodes), tracker.feature_space)
    for _ in range(2):  # The second time, some are kept from the first.
        numbers = rng.permutation(len(episodes))[:4]
        dense = standardised(tracker.transform(episodes[numbers]), *scales)
        rows = rng.integers(len(dense), size=9)
        sparse = store.inputs(tracker, episodes, numbers, *scales).take(rows)
        weights, errors = (rng.random((n, 5), np.float32) for n in (dense.shape[1], 9))
        np.testing.assert_allclose(sparse @ weights, dense[rows] @ weights, atol=1e-4)
        sparse.weight_gradient(errors, weights)
        np.testing.assert_allclose(weights, dense[rows].T @ errors, atol=1e-4)
