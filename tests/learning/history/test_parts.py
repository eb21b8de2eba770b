import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import Episodes, PartsLearner, collect, find_parts


def rings(seed, n_episodes=60, length=50):
    """Two rings, each turned by its own action and marked at one cell, between two coins."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(3, size=(n_episodes, length))
    turns = [np.insert(np.cumsum(actions == ring, axis=1), 0, 0, axis=1) for ring in (0, 1)]
    coins = rng.integers(2, size=(2, n_episodes, length + 1))
    seen = np.stack([coins[0], turns[0] % 4 == 1, turns[1] % 3 == 1, coins[1]], axis=2)
    return Episodes.from_arrays(seen, actions)


def components(episodes):
    return sorted(part.components for part in find_parts(episodes))


@pytest.mark.parametrize("maze", ["mini", "full"])
def test_the_walls_are_pocmans_most_predictable_part(maze):
    part = find_parts(collect(gym.make("psr_gym/PocMan-v0", maze=maze), 5_000, seed=0))[0]
    assert (part.components, part.reward) == ((4, 5, 6, 7), False)


def test_independent_systems_are_separate_parts_and_noise_is_none():
    assert components(rings(0)) == [(1,), (2,)]


@given(st.integers(0, 1_000), st.integers(1, 30), st.integers(1, 60))
def test_pure_noise_has_no_parts(seed, n_episodes, length):
    rng = np.random.default_rng(seed)
    seen = rng.integers(3, size=(n_episodes, length + 1, 3))
    assert not components(Episodes.from_arrays(seen, rng.integers(2, size=(n_episodes, length))))


@pytest.mark.parametrize("name", ["psr_gym/Torus-v0", "FrozenLake-v1", "CartPole-v1"])
def test_an_observation_with_nothing_to_leave_out_has_no_parts(name):
    assert not components(collect(gym.make(name), 3_000, seed=0))


def test_a_noisy_part_is_kept_with_the_reward_that_depends_on_it():
    rng = np.random.default_rng(0)
    hidden = np.cumsum(rng.random(5_001) < 0.05) % 2
    seen = np.column_stack([rng.integers(5, size=5_001), hidden ^ (rng.random(5_001) < 0.2)])
    rewards = hidden[1:] ^ (rng.random(5_000) < 0.2)
    (part,) = find_parts(Episodes.from_arrays([seen], rewards=[rewards]))
    assert (part.components, part.reward) == ((1,), True)


def test_the_models_predict_their_parts_on_new_episodes():
    models = PartsLearner(random_state=0).fit(rings(0)).models_
    assert len(models) == 2
    assert all(model.score(rings(1)) > -0.02 for model in models)


def test_what_an_ending_shows_stays_out_of_a_part():
    data = collect(gym.make("psr_gym/PocMan-v0", maze="micro"), 1_500, seed=0)
    walls = PartsLearner(random_state=0).fit(data).models_[0].codec.alphabet.decode()[:, 4:8]
    assert not data.observation_rows.any(axis=1).all()
    assert walls.any(axis=1).all()


def test_anything_but_episodes_is_refused():
    with pytest.raises(ValueError, match="Episodes"):
        PartsLearner().fit([1, 2])
