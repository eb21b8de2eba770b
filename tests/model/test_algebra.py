from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import PSR, collect
from psr_gym.envs.pomdp.arrays import POMDP, always_shown, random_pomdp
from psr_gym.envs.pomdp.reader import read_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.model.algebra import minimise

PRIME = 33_554_393  # Small enough that sums of products fit 64 bits.


def exact_dimension(pomdp):
    """The Hankel matrix's rank in arithmetic modulo a prime, where nothing is rounded."""

    def residues(table):
        values, numbers = np.unique(table, return_inverse=True)
        ratios = [Fraction(value).limit_denominator(3_000_000) for value in values]
        exact = [ratio.numerator * pow(ratio.denominator, -1, PRIME) % PRIME for ratio in ratios]
        return np.array(exact)[numbers].reshape(table.shape)

    def span(vectors, matrices):
        rows, waiting = {}, list(vectors)
        while waiting:
            vector = waiting.pop()
            for pivot, row in rows.items():
                vector = (vector - vector[pivot] * row) % PRIME
            if vector.any():
                pivot = vector.argmax()
                rows[pivot] = vector * pow(int(vector[pivot]), -1, PRIME) % PRIME
                waiting += [vector @ matrix % PRIME for matrix in matrices]
        return np.array(list(rows.values()))

    moves, shows = residues(pomdp.transitions), residues(pomdp.emissions)
    matrices = [m * e % PRIME for m, table in zip(moves, shows, strict=True) for e in table.T]
    matrices = [matrix for matrix in matrices if matrix.any()]
    states = span([residues(pomdp.start)], matrices)
    tests = span([np.ones(pomdp.n_states, int)], [matrix.T for matrix in matrices])
    return len(span(states @ tests.T % PRIME, []))


def assert_same_predictions(model, minimal, episodes):
    np.testing.assert_allclose(
        minimal.predict_proba(episodes), model.predict_proba(episodes), atol=1e-7
    )
    states = np.vstack([minimal.filter(episodes), minimal.resting_state])
    low, high = minimal.state_bounds
    assert ((states >= low - 1e-9) & (states <= high + 1e-9)).all()
    np.testing.assert_allclose(states @ minimal.normalizer, 1)


def padded(pomdp, rng):
    """The same process with every state twice, and with one state that nothing reaches."""
    n = pomdp.n_states
    source, share = np.r_[np.arange(n), np.arange(n), 0], rng.uniform(0.2, 0.8, n)
    shares = np.r_[share, 1 - share, 0]
    emissions = pomdp.emissions[:, source].copy()
    emissions[:, -1] = 1 / pomdp.n_observations
    return POMDP(
        pomdp.transitions[:, source][:, :, source] * shares,
        emissions,
        pomdp.rewards[:, source, :1, :1],
        pomdp.start[source] * shares,
        always_shown(0, len(source), pomdp.n_observations),
    )


@given(st.integers(1, 6), st.integers(0, 10_000))
def test_copied_and_unreachable_states_are_removed(n_states, seed):
    core = random_pomdp(n_states, 2, 3, seed, branching=n_states + 1)
    pomdp = padded(core, np.random.default_rng(seed))
    model = PSR.from_pomdp(pomdp)
    minimal = minimise(model)
    episodes = collect(TabularEnv(pomdp), 200, seed=seed, episode_steps=50)
    assert minimal.rank == n_states
    assert_same_predictions(model, minimal, episodes)
    np.testing.assert_allclose(minimal.predict_rewards(episodes), model.predict_rewards(episodes))


def test_rewards_keep_a_direction_that_no_observation_needs():
    swap = np.array([[[0.0, 1.0], [1.0, 0.0]]])
    rewards = np.array([1.0, 5.0]).reshape(1, 2, 1, 1)
    pomdp = POMDP(swap, np.ones((1, 2, 1)), rewards, np.array([1.0, 0]), always_shown(0, 2, 1))
    model = PSR.from_pomdp(pomdp)
    assert minimise(model) is model
    assert minimise(model, keep_rewards=False).rank == 1


def test_a_minimal_model_tracks_a_long_run_with_masks_and_is_saved(tmp_path):
    env = gym.make("psr_gym/Torus-v0", size=5, n_colours=4, slip=0.1)
    pomdp = env.unwrapped.pomdp
    model = PSR.from_pomdp(pomdp)
    minimise(model, keep_rewards=False).save(tmp_path / "model.psr")
    assert_same_predictions(model, PSR.load(tmp_path / "model.psr"), collect(env, 2_000, seed=0))


def test_public_files_reach_their_exact_linear_dimension(data_dir):
    rows = [line.split(",") for line in (data_dir / "pomdp/reference.csv").read_text().splitlines()]
    names = [row[0] for row in rows[1:] if row[1]]
    assert names
    for name in names:
        pomdp = read_pomdp(data_dir / "pomdp" / name)
        model = PSR.from_pomdp(pomdp)
        episodes = collect(TabularEnv(pomdp), 3_000, seed=0, episode_steps=1_000)
        plain, rewarded = minimise(model, keep_rewards=False), minimise(model)
        assert plain.rank == exact_dimension(pomdp), name
        assert_same_predictions(model, plain, episodes)
        assert_same_predictions(model, rewarded, episodes)
        np.testing.assert_allclose(
            rewarded.predict_rewards(episodes), model.predict_rewards(episodes), atol=1e-6
        )


def test_only_a_psr_can_be_minimised():
    with pytest.raises(ValueError, match="must be a PSR"):
        minimise(random_pomdp(2, 2, 2))
