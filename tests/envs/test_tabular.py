import dataclasses
import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from psr_gym.envs.batched import BatchedEnv
from psr_gym.envs.one_state import TwoModePolicy
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv


def assert_drawn_from(counts, probabilities):
    total, probabilities = counts.sum(), probabilities.clip(max=1)
    assert (counts >= binom.ppf(1e-8, total, probabilities)).all()
    assert (counts <= binom.isf(1e-8, total, probabilities)).all()


def torus(**arguments):
    return gym.make("psr_gym/Torus-v0", **arguments).unwrapped.pomdp


@settings(max_examples=15)
@given(n_states=st.integers(1, 7), n_observations=st.integers(1, 5), seed=st.integers(0, 999))
def test_sequences_have_the_probabilities_of_the_model(n_states, n_observations, seed):
    pomdp = random_pomdp(n_states, 2, n_observations, seed)
    pomdp = dataclasses.replace(
        pomdp, start=pomdp.transitions[0, 0], reset_emissions=pomdp.emissions[0]
    )
    moves, shows = pomdp.transitions, pomdp.emissions
    exact = np.einsum(
        "r,rx,rs,sy,st,tz->xyz", pomdp.start, shows[0], moves[1], shows[1], moves[0], shows[0]
    )
    envs = BatchedEnv(TabularEnv, 2_000, pomdp=pomdp)
    counts = np.zeros(exact.shape)
    for repeat in range(20):
        seen = [envs.reset(seed=None if repeat else seed)[0]]
        seen += [envs.step(np.full(2_000, action))[0] for action in (1, 0)]
        np.add.at(counts, tuple(seen), 1)
    assert_drawn_from(counts, exact)


def test_rewards_depend_on_action_both_states_and_observation():
    labels = np.arange(2 * 3 * 3 * 3).reshape(2, 3, 3, 3)
    env = TabularEnv(dataclasses.replace(random_pomdp(3, 2, 3, seed=0), rewards=labels), "ansi")
    env.reset(seed=0)
    for action in [0, 1, 1] * 20:
        before = int(env.render().split()[1])
        observation, reward, *_ = env.step(action)
        assert reward == labels[action, before, int(env.render().split()[1]), observation]


def test_random_models_are_sparse_and_seeded():
    pomdp = random_pomdp(20, 3, 9, seed=1, branching=2)
    assert ((pomdp.transitions > 0).sum(axis=-1) == 2).all()
    assert np.array_equal(pomdp.emissions, random_pomdp(20, 3, 9, seed=1, branching=2).emissions)
    with pytest.raises(ValueError, match="entries"):
        random_pomdp(10**6, 2, 2)


def test_models_are_read_only_and_travel_without_expanding_rewards():
    pomdp = torus()
    packed = pickle.dumps(pomdp)
    assert len(packed) < 1.2 * pomdp.transitions.nbytes
    assert np.array_equal(pickle.loads(packed).rewards, pomdp.rewards)
    with pytest.raises(ValueError, match="read-only"):
        pomdp.transitions[0, 0, 0] = 0.5


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("transitions", np.ones((2, 3, 3))),
        ("transitions", np.eye(3)),
        ("emissions", np.ones(3)),
        ("start", [1.5, -0.5, 0]),
        ("start", [np.nan, 1, 0]),
        ("rewards", np.zeros(5)),
        ("rewards", np.inf),
        ("action_masks", [[1, 0], [0, 0], [1, 1]]),
        ("discount", 1.1),
        ("state_names", ("one",)),
    ],
)
def test_an_invalid_model_is_refused(field, value):
    with pytest.raises(ValueError, match=f"^{field} must"):
        dataclasses.replace(random_pomdp(3, 2, 4, seed=0), **{field: value})


@pytest.mark.parametrize(
    ("cell", "targets"),
    [
        (0, [90, 1, 10, 9, 80, 2, 20, 8]),
        (95, [85, 96, 5, 94, 75, 97, 15, 93]),
        (39, [39, 30, 39, 38, 39, 31, 39, 37]),
    ],
)
def test_torus_moves_wrap_and_slip_and_go_vertically_in_every_fifth_column(cell, targets):
    pomdp = torus(n_actions=8, slip=0.25)
    cells = np.eye(100)
    assert np.allclose(pomdp.transitions[:, cell], 0.75 * cells[targets] + 0.25 * cells[cell])
    assert pomdp.action_masks[cell].tolist() == [target != cell for target in targets]


def test_torus_pays_for_colours_masks_moves_and_truncates():
    env = gym.make("psr_gym/Torus-v0", concentration=5)
    env.reset(seed=0)
    for step in range(1, 1_001):
        colour, reward, terminated, truncated, info = env.step(1)
        assert (reward, terminated, truncated) == (colour - 3, False, step == 1_000)
        assert info["action_mask"].dtype == np.int8
        assert info["action_mask"].tolist() == [step % 5 == 0, 1] * 2


def test_torus_runs_of_five_cells_share_out_twenty_colours():
    used = torus(n_colours=20, concentration=1).reset_emissions.reshape(20, 5, 20) > 0
    assert (used.sum(axis=1) == 1).all()
    assert (used.sum(axis=2) == 4).all()
    assert not np.array_equal(used[0], used[1])


def test_torus_layout_and_start_follow_their_arguments():
    assert np.array_equal(torus().emissions, torus(uniform_start=True).emissions)
    assert not np.array_equal(torus().emissions, torus(layout_seed=1).emissions)
    assert torus().start[0] == 1
    assert np.allclose(torus(size=40, uniform_start=True).start, 1 / 1_600)


def test_one_state_under_the_two_mode_policy():
    env, policy = gym.make("psr_gym/OneState-v0", episode_length=3), TwoModePolicy(k=4, seed=0)
    env.reset(seed=0)
    seen = Counter()
    for _ in range(3_000):
        observation, info = env.reset()
        assert observation == 0
        policy.reset()
        for step in range(3):
            action = policy(observation, info)
            observation, _, terminated, truncated, info = env.step(action)
            assert (terminated, truncated) == (False, step == 2)
            seen[step, action, observation] += 1
    for step, right in enumerate([0.25, 0, 0.25]):
        counts = np.array([seen[step, *outcome] for outcome in np.ndindex(2, 2)])
        assert_drawn_from(counts, np.array([(1 - right) / 2, (1 - right) / 2, right, 0]))
