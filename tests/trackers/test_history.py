"""Statistics against a plain definition that looks back over the whole episode."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import psr_gym
from psr_gym import Episodes, History
from psr_gym.data.spaces import Layout
from psr_gym.trackers.history.statistics import (
    ACTION,
    CLOCK,
    CONSIDERED,
    REWARD,
    Kind,
    Namer,
    Statistic,
)
from psr_gym.trackers.history.tracker import Shown, latest

LABEL, OTHER, WEIGHT = (Statistic(Kind.READING, number=at) for at in range(3))
SPACE = Dict(card=Discrete(3), query=Discrete(3), weight=Box(-9, 9))
GRID = MultiDiscrete([2, 3])


def random_episodes(rng, lengths=(25, 1, 12)):
    observations = [
        {
            "card": rng.integers(3, size=n + 1),
            "query": rng.integers(3, size=n + 1),
            "weight": rng.normal(size=(n + 1, 1)).round(2),
        }
        for n in lengths
    ]
    actions = [rng.integers([2, 3], size=(n, 2)) for n in lengths]
    rewards = [rng.integers(2, size=n).astype(float) for n in lengths]
    return Episodes.from_arrays(observations, actions, rewards, None, None, SPACE, GRID)


def defined(statistic, episode, time, considered):
    """The value after `time` steps."""

    def at(part, when=time):
        return defined(part, episode, when, considered)

    kind, number = statistic.kind, statistic.number
    if kind == Kind.READING:
        return episode.observation_rows[time, number]
    if kind in (Kind.ACTION, Kind.REWARD):
        values = episode.rewards if kind == Kind.REWARD else episode.action_indices
        return values[time - 1] if time else math.nan
    if kind == Kind.CONSIDERED:
        row, column = np.add(divmod(considered, 3), statistic.offset or 0)
        return 3 * row + column if 0 <= row < 2 and 0 <= column < 3 else math.nan
    if kind == Kind.ONE:
        return 1
    if kind < Kind.LAG:
        one, other = at(statistic.of), at(statistic.other) if statistic.other else number
        results = {Kind.DIFFERENCE: one - other, Kind.IS_NOT: one != other}
        return math.nan if math.isnan(one + other) else results.get(kind, one == other)

    key = at(statistic.at or statistic.per) if statistic.per else 0
    values, popped = [], math.nan
    for step in range(time + 1):
        if statistic.since and at(statistic.since, step) == 1:
            values = []
        if statistic.per and at(statistic.per, step) != key:
            continue
        value, popped = at(statistic.of, step), math.nan
        is_open = not statistic.when or at(statistic.when, step) == 1
        if is_open and math.isnan(value) and kind == Kind.LAG and values:
            value = values[-1]
        if is_open and not math.isnan(value):
            values.append(value)
        elif kind >= Kind.STACK and values:
            popped = values.pop(-1 if kind == Kind.STACK else 0)
    if kind >= Kind.STACK or math.isnan(key):
        return popped
    if kind == Kind.SUM:
        return sum(values)
    if len(values) <= number * (kind == Kind.LAG):
        return math.nan
    if kind == Kind.TRACE:
        mean = 0
        for count, value in enumerate(values, 1):
            mean += max(number, 1 / count) * (value - mean)
        return mean
    return {Kind.FIRST: values[0], Kind.MEAN: np.mean(values)}.get(kind, values[-1 - int(number)])


def random_statistic(rng, depth):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def event():
        return Statistic(pick(Kind.IS, Kind.IS_NOT), pick(LABEL, OTHER, ACTION, REWARD), 1)

    of = random_statistic(rng, depth - 1) if depth else pick(LABEL, WEIGHT, ACTION, REWARD, CLOCK)
    if of.uses(Kind.CONSIDERED):
        return Statistic(Kind.DIFFERENCE, of, other=pick(LABEL, CONSIDERED))
    kind = Kind(rng.integers(Kind.LAG, len(Kind)))
    number = {Kind.LAG: rng.integers(4), Kind.TRACE: 0.25, Kind.STACK: 30, Kind.QUEUE: 30}
    made = Statistic(kind, of, number.get(kind, 0), when=pick(None, event()))
    made = made._replace(since=pick(None, None, event()))
    if kind >= Kind.STACK:
        return made
    neighbour = CONSIDERED._replace(offset=(pick(-1, 0, 1), pick(-2, 1)))
    keys = (None, None, 1), (LABEL, OTHER, 3), (ACTION, CONSIDERED, 6), (ACTION, neighbour, 6)
    per, at, slots = pick(*keys)
    return made._replace(per=per, at=at, slots=slots)


def history_of(episodes, *statistics, **options):
    shown = [Shown(each, known=True) for each in statistics]
    return History(episodes.observation_layout, episodes.action_layout, shown, **options)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_statistic_is_what_its_definition_says(seed, tmp_path):
    rng = np.random.default_rng(seed)
    episodes, statistic = random_episodes(rng), random_statistic(rng, seed % 2)
    history_of(episodes, statistic).save(tmp_path / "history.psr")
    tracker = psr_gym.load(tmp_path / "history.psr")
    expected = np.array(
        [
            [
                defined(statistic, episodes[[number]], time, it)
                for it in range(6 if tracker.n_own else 1)
            ]
            for number, length in enumerate(episodes.lengths)
            for time in range(length + 1)
        ],
        float,
    )
    features = tracker.transform(episodes)
    np.testing.assert_allclose(features[:, ::2], np.nan_to_num(expected), atol=1e-4)
    np.testing.assert_array_equal(features[:, 1::2], ~np.isnan(expected))
    assert len(tracker.feature_names) == features.shape[1]
    assert all(row in tracker.feature_space for row in features)

    own = features[episodes.step_positions].reshape(episodes.n_steps, -1, 2)
    taken = own[np.arange(episodes.n_steps), episodes.action_indices * bool(tracker.n_own)]
    np.testing.assert_array_equal(tracker.transform_taken(episodes), taken)


def test_copies_keep_their_own_memories():
    episodes = psr_gym.collect(gym.make("CartPole-v1"), 300, seed=0)
    tracker = history_of(episodes, Statistic(Kind.LAG, LABEL, 3), CLOCK)
    envs = psr_gym.VectorPredictiveState(gym.make_vec("CartPole-v1", 3, "sync"), tracker)
    wrapped = psr_gym.collect(envs, 300, seed=1)
    bare = psr_gym.collect(gym.make_vec("CartPole-v1", 3, "sync"), 300, seed=1)
    np.testing.assert_array_equal(wrapped.observation_rows, tracker.transform(bare))


def test_a_missing_reading_repeats_the_last_and_shifts_nothing():
    episodes = Episodes.from_arrays([np.array([1.0, 2, 3, 4, 5])])
    episodes = Episodes(**episodes.to_record() | {"missing": np.arange(5) == 2})
    lagged, mean = Statistic(Kind.LAG, LABEL, 2), Statistic(Kind.MEAN, LABEL)
    features = history_of(episodes, latest(LABEL), lagged, mean).transform(episodes)[:, ::2]
    np.testing.assert_allclose(
        features.T, [[1, 2, 2, 4, 5], [0, 0, 1, 2, 2], [1, 1.5, 1.5, 7 / 3, 3]]
    )


def test_statistics_are_named_in_the_users_words():
    episodes = random_episodes(np.random.default_rng(0))
    name = Namer(Layout(SPACE), episodes.action_layout).name
    assert name(Statistic(Kind.LAG, WEIGHT, 17)) == "weight, 17 steps ago"
    since = Statistic(Kind.SUM, WEIGHT, since=Statistic(Kind.IS, LABEL, 2))
    assert name(since) == "the sum of weight, since card = 2"
    assert (
        name(CLOCK._replace(per=LABEL, at=OTHER))
        == "the count of steps, kept per card, read at query"
    )


@pytest.mark.parametrize(
    "statistic",
    [
        Statistic(Kind.READING, number=3),
        Statistic(Kind.ACTION_PART, number=-1),
        Statistic(Kind.LAG),
        Statistic(Kind.LAG, LABEL, -1),
        Statistic(Kind.LAG, LABEL, 1e12),
        Statistic(Kind.LAG, CONSIDERED),
        Statistic(Kind.EQUAL, LABEL),
        Statistic(Kind.IS, LABEL, at=CONSIDERED),
        Statistic(Kind.SUM, LABEL, per=LABEL, slots=0),
        Statistic(Kind.TRACE, WEIGHT, 2),
        CONSIDERED._replace(offset=(1,)),
    ],
)
def test_a_statistic_that_the_kernel_could_not_run_is_refused(statistic):
    with pytest.raises(ValueError):
        history_of(random_episodes(np.random.default_rng(0)), statistic)


def test_histories_that_differ_only_in_a_number_have_different_fingerprints():
    episodes = Episodes.from_arrays(np.zeros((1, 3, 2)))
    layouts = episodes.observation_layout, episodes.action_layout
    traces = [
        Statistic(Kind.TRACE, Statistic(Kind.READING, number=component), rate)
        for component, rate in ((0, 0.5), (1, 0.5), (0, 0.1))
    ]
    assert len({History(*layouts, [Shown(it)]).fingerprint for it in traces}) == 3
