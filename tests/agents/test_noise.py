import numpy as np
import pytest

import psr_gym
from psr_agents.noise import is_random, telling_components


def walk(seed, weather_pays):
    """The components are a place on a ring, the weather, a coin, and a lamp that is never lit."""
    rng = np.random.default_rng(seed)
    actions, weather, coins = rng.integers(2, size=(3, 3_001))
    places = np.r_[0, np.cumsum(2 * actions[:-1] - 1)] % 5
    rewards = (actions == weather) * weather_pays + (places == 0)
    seen = np.column_stack([places, weather, coins, 0 * coins])
    return psr_gym.Episodes.from_arrays([seen], [actions[:-1]], [rewards[:-1]])


@pytest.mark.parametrize("seed", range(3))
def test_only_random_components_without_an_effect_are_left_out(seed):
    assert is_random(walk(seed, 1)).tolist() == [False, True, True, False]
    assert telling_components(walk(seed, 1)) == (0, 1, 3)
    assert telling_components(walk(seed, 0)) == (0, 3)


def test_an_observation_of_nothing_but_noise_is_kept():
    cards = np.random.default_rng(0).integers(4, size=(1, 1_000, 2))
    assert telling_components(psr_gym.Episodes.from_arrays(cards)) is None
