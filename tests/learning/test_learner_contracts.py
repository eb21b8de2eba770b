"""What every learner promises, whatever its method."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

import psr_gym
from psr_gym import Episodes, Signals

SPACES = {
    "observation_space": spaces.Discrete(5, start=-2),
    "action_space": spaces.Discrete(3, start=10),
}


@pytest.fixture(params=["SpectralLearner", "DenoisedLearner", "LikelihoodLearner", "AutoLearner"])
def learner(request):
    learner = getattr(psr_gym, request.param)(random_state=0)
    return learner.set_params(effort=0.1) if hasattr(learner, "effort") else learner


def counter(n_episodes, length, seed=0):
    """Counts action 11 modulo 3, from -2. The values 1 and 2 and the action 12 never occur."""
    moves = np.random.default_rng(seed).integers(2, size=(n_episodes, length))
    seen = np.pad(moves, ((0, 0), (1, 0))).cumsum(axis=1) % 3 - 2
    return Episodes.from_arrays(seen.tolist(), (moves + 10).tolist(), **SPACES)


def assert_valid(model, episodes):
    probabilities, states = model.predict_proba(episodes), model.transform(episodes)
    assert probabilities.shape == (episodes.n_steps, 5)
    assert probabilities.min() > 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert ((states >= model.feature_space.low) & (states <= model.feature_space.high)).all()
    assert np.isfinite(model.feature_space.high - model.feature_space.low).all()
    return probabilities


def test_a_million_steps_with_unseen_values_keep_the_state_valid(learner):
    model, rng = learner.fit(counter(30, 30)).model_, np.random.default_rng(1)
    (episode,) = counter(1, 1_000_000, seed=1)
    seen, actions = episode.observations.copy(), episode.actions.copy()
    seen[:1_000], actions[:1_000] = rng.integers(-2, 3, 1_000), rng.integers(10, 13, 1_000)
    episodes = Episodes.from_arrays([seen], [actions], **SPACES)
    given = assert_valid(model, episodes)[np.arange(len(actions)), seen[1:] + 2]
    assert model.score(episodes) == pytest.approx(np.log(given).mean())
    assert given[-1_000:].mean() > 0.8  # It has found its way back, and not drifted since.


@pytest.mark.parametrize(("n_episodes", "length"), [(1, 1), (1, 2), (1, 60), (40, 1)])
def test_the_smallest_data_gives_a_valid_model(learner, n_episodes, length):
    model = learner.fit(counter(n_episodes, length)).model_
    assert_valid(model, counter(3, 10, seed=1))
    assert model.predict_proba(counter(1, 1)[:0]).shape == (0, 5)
    assert model.sample(5, seed=0).n_steps == 5


def test_missing_observations_are_neither_predicted_nor_scored(learner):
    episodes = counter(30, 30)
    missing = np.random.default_rng(0).random(len(episodes.observation_rows)) < 0.1
    episodes, after = replace(episodes, missing=missing), episodes.step_positions + 1
    model = learner.fit(episodes).model_
    given = assert_valid(model, episodes)[np.arange(900), episodes.observation_rows[after, 0] + 2]
    assert model.score(episodes) == pytest.approx(np.log(given[~missing[after]]).mean())
    blanked = replace(episodes, observation_rows=episodes.observation_rows * ~missing[:, None])
    assert model.score(blanked) == model.score(episodes) > -np.log(3)


def test_model_selection_of_scikit_learn_takes_episodes(learner):
    episodes = counter(12, 20)
    scores = cross_val_score(learner, episodes, cv=2, error_score="raise")
    assert scores[0] == clone(learner).fit(episodes[6:]).score(episodes[:6])
    grid = {"signals": [None, Signals(reset=False)]}
    search = GridSearchCV(learner, grid, cv=2, error_score="raise").fit(episodes)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(scores.mean())
    assert search.best_estimator_.model_.origin["steps"] == 240


def torus():
    return gym.make("psr_gym/Torus-v0", size=4, max_episode_steps=30)


def test_a_seeded_learner_repeats(learner):
    episodes = psr_gym.collect(torus(), 1_500, seed=0)
    first, second = (clone(learner).fit(episodes).model_.filter(episodes) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("kind", ["SpectralLearner", "DenoisedLearner"])
@pytest.mark.parametrize("simulated", [False, True])
def test_a_selector_without_a_seed_takes_the_learners(kind, simulated):
    episodes = psr_gym.collect(torus(), 1_500, seed=0)

    def rounds(learner_seed, own_seed=None):
        criterion = psr_gym.ModelEntropy(torus(), steps=100, rollouts=10) if simulated else None
        search = psr_gym.LocalSearch(rounds=3, iterations=3)
        selector = psr_gym.BasisSelector(10, criterion, search, 60, random_state=own_seed)
        getattr(psr_gym, kind)(rank=3, tests=selector, random_state=learner_seed).fit(episodes)
        assert selector.random_state == own_seed
        return selector.rounds_

    assert rounds(1) == rounds(1) == rounds(2, own_seed=1) != rounds(2)


@pytest.mark.parametrize("data", [[[0, 1, 0]], None, counter(1, 1)[:0]])
def test_anything_but_episodes_with_steps_is_refused(learner, data):
    with pytest.raises(ValueError, match="expected Episodes"):
        learner.fit(data)
