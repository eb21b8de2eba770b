"""The exact model of a known POMDP, against sums over every path of hidden states."""

import copy
import pickle
from dataclasses import FrozenInstanceError, replace
from itertools import product

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st

import psr_gym
from psr_gym import PSR, Episodes
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.model.operators import Operators

seeds = st.integers(0, 10_000)


def joint(pomdp, steps):
    """For each last state, the probability of it and of the steps' observations."""
    ends = np.zeros(pomdp.n_states)
    for path in product(range(pomdp.n_states), repeat=len(steps) + 1):
        odds = pomdp.start[path[0]]
        for (action, seen), state, following in zip(steps, path, path[1:], strict=False):
            odds *= pomdp.transitions[action, state, following]
            odds *= pomdp.emissions[action, following, seen]
        ends[path[-1]] += odds
    return ends


def played(seed, length=3):
    pomdp = random_pomdp(3, 2, 3, seed=seed, branching=2)
    episodes = psr_gym.collect(TabularEnv(pomdp), length, seed=seed)
    steps = list(zip(episodes[0].actions, episodes[0].observations[1:], strict=True))
    return pomdp, episodes, steps


@given(seeds, st.booleans())
def test_predictions_and_scores_equal_brute_force(seed, minimal):
    pomdp, episodes, steps = played(seed)
    model = psr_gym.minimise(PSR.from_pomdp(pomdp)) if minimal else PSR.from_pomdp(pomdp)
    truth = [
        [joint(pomdp, [*steps[:at], (action, seen)]).sum() for seen in range(3)]
        / joint(pomdp, steps[:at]).sum()
        for at, (action, _) in enumerate(steps)
    ]
    np.testing.assert_allclose(model.predict_proba(episodes), truth, atol=1e-9)
    assert model.score(episodes) == pytest.approx(np.log(joint(pomdp, steps).sum()) / 3, abs=1e-9)


@given(seeds, st.booleans(), st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), max_size=3))
def test_test_probabilities_equal_brute_force_also_from_a_float32_state(seed, minimal, test):
    pomdp, episodes, steps = played(seed, 2)
    model = psr_gym.minimise(PSR.from_pomdp(pomdp)) if minimal else PSR.from_pomdp(pomdp)
    assert model.probability(test) == pytest.approx(joint(pomdp, test).sum(), abs=1e-9)
    truth = joint(pomdp, steps + test).sum() / joint(pomdp, steps).sum()
    exact, shown = model.filter(episodes)[-1], model.transform(episodes)[-1]
    assert model.probability(test, exact.tolist()) == pytest.approx(truth, abs=1e-9)
    assert model.probability(test, shown) == pytest.approx(truth, abs=1e-4)


@given(seeds)
def test_expected_rewards_equal_brute_force(seed):
    pomdp, episodes, steps = played(seed)
    model, paid = PSR.from_pomdp(pomdp), pomdp.rewards[:, :, 0, 0]
    for at, (action, _) in enumerate(steps):
        belief = joint(pomdp, steps[:at]) / joint(pomdp, steps[:at]).sum()
        expected = model.expected_rewards(model.transform(episodes)[at])
        np.testing.assert_allclose(expected, paid @ belief, atol=1e-5)
        assert model.predict_rewards(episodes)[at] == pytest.approx(paid[action] @ belief)


def test_samples_have_the_frequencies_of_the_environment():
    pomdp = random_pomdp(4, 2, 3, seed=3)
    model = PSR.from_pomdp(pomdp)

    def triples(episodes):
        seen, actions = episodes[0].observations, episodes[0].actions
        return np.bincount(seen[:-1] * 6 + actions * 3 + seen[1:], minlength=18) / len(actions)

    real = psr_gym.collect(TabularEnv(pomdp), 20_000, seed=0)
    np.testing.assert_allclose(triples(model.sample(20_000, seed=1)), triples(real), atol=0.015)
    again = [model.sample(50, seed=seed)[0].observations.tolist() for seed in (2, 2, 3)]
    assert again[0] == again[1] != again[2]


def test_a_learned_model_samples_its_endings_rewards_and_masks():
    episodes = Episodes.from_arrays(
        [[5, 6, 7]] * 200,
        actions=[[0, 1]] * 200,
        rewards=[[0.0, 3.0]] * 200,
        terminated=[True] * 200,
        action_masks=[[[1, 0], [0, 1], [1, 1]]] * 200,
    )
    model = psr_gym.learn(episodes, seed=0)
    drawn = [(*one.observations, *one.rewards, one.terminated) for one in model.sample(200, seed=0)]
    assert drawn.count((5, 6, 7, 0, 3, True)) > 90
    np.testing.assert_allclose(model.predict_rewards(episodes[:1]), [0, 3], atol=0.05)


def test_an_impossible_observation_restarts_the_filter_from_the_average_state():
    swap, eye = np.array([[[0.0, 1], [1, 0]]]), np.eye(2)
    pomdp = replace(random_pomdp(2, 1, 2), transitions=swap, emissions=eye[None], start=eye[0])
    episodes = Episodes.from_arrays([[0, 1, 1, 0]])
    np.testing.assert_array_equal(PSR.from_pomdp(pomdp).filter(episodes), eye[[0, 1, 1, 0]])


@given(seeds)
def test_operators_times_a_vector_equal_the_dense_product(seed):
    rng = np.random.default_rng(seed)
    first, stop = np.sort(rng.integers(6, size=(2, 4)), axis=0)
    emissions, vector = rng.random((2, (stop - first).sum())), rng.normal(size=5)
    factored = Operators.factored(rng.random((2, 5, 5)), emissions, first, stop).checked(2, 4)
    dense = factored.to_dense()
    for operators in factored, Operators.dense(dense).checked(2, 4):
        np.testing.assert_allclose(operators.times(vector), (dense @ vector).transpose(0, 2, 1))


def test_a_model_cannot_be_changed():
    model, start = PSR.from_pomdp(random_pomdp(3, 2, 3, seed=0)), np.array([1.0, 0, 0])
    model = replace(model, initial_state=start)
    start[:] = 7
    assert model.initial_state.tolist() == [1, 0, 0]
    assert copy.deepcopy(model) is model
    with pytest.raises(FrozenInstanceError):
        model.smoothing = 0.5
    for each in model, pickle.loads(pickle.dumps(model, protocol=4)):
        vectors = (
            each.normalizer,
            each.initial_state,
            each.dynamics.start_states,
            each.dynamics.readout,
        )
        for array in *vectors, *each.operators:
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 0
    assert not model.codec.rewards.flags.writeable


def test_filtering_in_chunks_equals_filtering_each_episode():
    pomdp = random_pomdp(300, 2, 3, seed=0)
    episodes = psr_gym.collect(TimeLimit(TabularEnv(pomdp), 109), 1_500, seed=0)
    model = PSR.from_pomdp(pomdp)
    apart = [model.filter(episodes[[number]]) for number in range(len(episodes))]
    np.testing.assert_array_equal(model.filter(episodes), np.vstack(apart))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (lambda model: model.probability([(2, 0)]), "action 2 is outside"),
        (lambda model: model.probability([(0, 3)]), "value 3 is outside"),
        (lambda model: model.probability([(0, 0.5)]), "whole number"),
        (lambda model: model.probability([(0, "red")]), "must be numbers"),
        (lambda model: model.probability((0, 1)), "pairs"),
        (lambda model: model.probability([], [1.0]), "3 finite numbers"),
        (lambda model: model.expected_rewards([np.nan] * 3), "3 finite numbers"),
        (lambda model: model.predict_proba([[0, 1]]), "expected Episodes"),
        (lambda model: model.filter([[0, 1]]), "expected Episodes"),
        (lambda model: model.score(Episodes.from_arrays([[0, 1]])), r"space Discrete\(3\)"),
        (lambda model: model.score(Episodes.from_arrays([[0, 2]])), "action space"),
        (lambda model: model.score(model.sample(5)[:0]), "no step"),
        (lambda model: model.sample(0), "steps"),
    ],
)
def test_a_bad_query_names_its_cause(query, cause):
    with pytest.raises(ValueError, match=cause):
        query(PSR.from_pomdp(random_pomdp(3, 2, 3, seed=0)))


def test_a_huge_space_has_columns_for_the_values_that_occur():
    episodes = Episodes.from_arrays([[7, 10**11] * 9], observation_space=spaces.Discrete(10**12))
    model = psr_gym.SpectralLearner().fit(episodes).model_
    assert list(model.columns) == [7, 10**11, None]
    assert model.predict_proba(episodes)[1:5].argmax(axis=1).tolist() == [0, 1, 0, 1]
