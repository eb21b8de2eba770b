"""The learner finds the statistic that a reward was made from, and leaves noise alone."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import psr_gym
from benchmarks.quality.problems import Corridor, with_noise
from psr_agents import Forecaster, PointBased, Policy
from psr_gym import Episodes, HistoryLearner
from psr_gym.data.symbols.clusters import Clusters

SPACE = Dict(card=Discrete(4), noise=Discrete(5), query=Discrete(4), weight=Box(-np.inf, np.inf))
LENGTH = 30


def paid_by(rule, seed=0, n_episodes=150):
    """Independent random observations and actions. `rule(seen, actions, time)` is the reward."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(n_episodes):
        seen = {
            key: rng.integers(SPACE[key].n, size=LENGTH + 1) for key in ("card", "noise", "query")
        }
        seen["weight"], actions = rng.normal(size=(LENGTH + 1, 1)), rng.integers(4, size=LENGTH)
        episodes.append((seen, actions, [float(rule(seen, actions, it)) for it in range(LENGTH)]))
    return Episodes.from_arrays(*zip(*episodes, strict=True), None, None, SPACE, Discrete(4))


RULES = {
    "weight, 17 steps ago": lambda seen, _, time: seen["weight"][time - 17, 0] * (time >= 17),
    "the first card": lambda seen, actions, time: seen["card"][0] == actions[time],
    "the count of steps, kept per card, read at query": lambda seen, _, time: np.count_nonzero(
        seen["card"][: time + 1] == seen["query"][time]
    ),
    "the count of steps, kept per action, read at the action considered": lambda _, actions, time: (
        np.count_nonzero(actions[:time] == actions[time])
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_the_statistic_behind_a_reward_is_found_and_named(name):
    learner = HistoryLearner(rewards=False, rewards_only=True, random_state=0)
    assert name in learner.fit(paid_by(RULES[name])).tracker_.describe()[:3]


@pytest.mark.parametrize("seed", range(3))
def test_next_to_nothing_is_remembered_of_pure_noise(seed):
    rng = np.random.default_rng(seed)
    episodes = paid_by(lambda *_: rng.normal(), seed)
    assert len(HistoryLearner(random_state=seed).fit(episodes).selected_) <= 1


def test_neither_the_scale_of_a_reading_nor_an_outlier_hides_it():
    episodes = paid_by(RULES["weight, 17 steps ago"])
    rows = episodes.observation_rows * [1, 1, 1, 1e-6]
    rows[100, 3] = -999
    learner = HistoryLearner(rewards_only=True, random_state=0)
    tracker = learner.fit(replace(episodes, observation_rows=rows)).tracker_
    assert tracker.describe()[1] == "weight, 17 steps ago"
    column = tracker.feature_names.index("weight, 17 steps ago")
    assert (
        np.abs(tracker.transform(replace(episodes, observation_rows=rows))[:, column]).max() < 1e-4
    )


@pytest.mark.parametrize(
    "space", [Discrete(2, start=2**25), Discrete(2**26), Box(0, 2**26, (), float)]
)
def test_large_values_that_lie_close_together_stay_apart(space):
    bits = np.random.default_rng(0).integers(2, size=200)
    episodes = Episodes.from_arrays([2**25 + bits], observation_space=space)
    features = HistoryLearner(random_state=0).fit(episodes).tracker_.transform(episodes)
    assert abs(np.corrcoef(features[:, 0], bits)[0, 1]) == pytest.approx(1)


def test_a_seed_repeats_and_rewards_can_be_kept_out():
    episodes = paid_by(RULES["the first card"], n_episodes=40)
    one, other = (HistoryLearner(rewards=False, random_state=3).fit(episodes) for _ in range(2))
    assert one.selected_ == other.selected_ and not one.tracker_.needs_rewards


@pytest.mark.parametrize("lengths", [[1], [1, 1, 1], [3], [2, 40]])
def test_the_least_data_give_a_tracker(lengths):
    episodes = Episodes.from_arrays([np.zeros(length + 1, int) for length in lengths])
    assert np.isfinite(HistoryLearner().fit(episodes).tracker_.transform(episodes)).all()


def test_a_forecast_uses_what_is_remembered():
    episodes, later = (paid_by(RULES["the first card"], seed) for seed in range(2))
    tracker = HistoryLearner(rewards=False, random_state=0).fit(episodes).tracker_
    table = Forecaster(0).fit(tracker, episodes).predict(tracker.transform(later[:1])[20])
    first = later[0].observations["card"][0]
    np.testing.assert_allclose(table["reward"], np.arange(4) == first, atol=0.15)
    np.testing.assert_allclose(table.filter(like="P(noise"), 0.2, atol=0.15)


@pytest.mark.slow
def test_the_wrapper_remembers_what_its_psr_misses_and_still_answers_queries(tmp_path):
    env = with_noise(Corridor(12))
    wrapped = psr_gym.PredictiveState.learn(env, 5_000, seed=0)
    wrapped.model.save(tmp_path / "memory.psr")
    model, episodes = psr_gym.PSR.load(tmp_path / "memory.psr"), psr_gym.collect(env, 1_400, seed=1)
    at_the_doors = model.transform(episodes)[episodes.first_positions + 13]
    signs = np.array([episode.observations["signal"][0] for episode in episodes])
    assert any(
        np.array_equal(column, signs) or np.array_equal(column, 1 - signs)
        for column in at_the_doors.T
    )

    state, test = wrapped.reset(seed=0)[0], [(0, {"signal": 2, "noise": 0})]
    assert len(state) > model.rank
    assert model.probability(test, state) == model.probability(test, state[: model.rank])
    assert model.probability(test, state) == pytest.approx(1 / 8, abs=0.05)
    agent = PointBased(n_points=5).fit(model, episodes)
    assert Policy(model, agent).act(env.reset(seed=0)[0]) == agent.act(state)


def test_an_outlier_does_not_merge_two_levels():
    readings = np.tile([20.0, 25.0], 200) + np.random.default_rng(0).normal(0, 0.3, 400)
    readings[101] = -999
    episodes = Episodes.from_arrays([readings])
    model = psr_gym.learn(episodes, seed=0)
    likeliest = np.ravel([model.columns[at] for at in model.predict_proba(episodes).argmax(axis=1)])
    assert np.median(np.abs(likeliest - readings[1:])) < 0.5


@pytest.mark.parametrize("n_levels", [9, 20, 60])
@pytest.mark.parametrize("n_noises", [0, 1])
def test_levels_that_lie_far_apart_never_merge(n_levels, n_noises):
    readings = np.random.default_rng(n_levels).normal(size=(400, 1 + n_noises))
    readings[:, 0] += np.arange(400) % n_levels * 100
    clusters = Clusters.fit(readings)
    distances = np.square((readings[:, None] - clusters.prototypes) / clusters.scale).sum(axis=2)
    assert np.abs(clusters.prototypes[distances.argmin(axis=1), 0] - readings[:, 0]).max() < 5


def test_a_smooth_motion_gets_its_velocities_and_no_habits():
    from benchmarks.quality.problems import only

    episodes = psr_gym.collect(only("CartPole-v1", [0, 2]), 5_000, seed=0)
    remembered = psr_gym.HistoryLearner(random_state=0).fit(episodes).tracker_.describe()[1:]
    assert remembered == [f"observation {at} minus (observation {at}, 1 step ago)" for at in (0, 1)]
