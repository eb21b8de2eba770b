"""Equivalent spellings of one problem give the same predictions and actions."""

from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from hypothesis import given, settings
from hypothesis import strategies as st

import psr_agents
import psr_gym
from psr_gym import PredictiveState, VectorPredictiveState, collect

leaves = st.lists(st.integers(2, 3), min_size=1, max_size=2).map(np.array) | st.just("real")
trees = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "b", "c"]), inner, min_size=2, max_size=3)
    ),
    max_leaves=3,
)


@dataclass(frozen=True)
class Spelling:
    reverse_keys: bool = False
    boxes: bool = False
    masks: str = "per action"
    shift: int = 0

    def space(self, tree):
        if isinstance(tree, dict):
            keys = sorted(tree, reverse=self.reverse_keys)
            return spaces.Dict([(key, self.space(tree[key])) for key in keys])
        if isinstance(tree, tuple):
            return spaces.Tuple([self.space(child) for child in tree])
        if isinstance(tree, str):
            return spaces.Box(-9, 9, (1,))
        low = np.full(len(tree), self.shift)
        if self.boxes:
            return spaces.Box(low, low + tree - 1, dtype=np.int64)
        return spaces.MultiDiscrete(tree, start=low)

    def value(self, tree, rng):
        if isinstance(tree, dict):
            return {key: self.value(tree[key], rng) for key in sorted(tree)}
        if isinstance(tree, tuple):
            return tuple(self.value(child, rng) for child in tree)
        if isinstance(tree, str):
            return rng.integers(3, size=1).astype(np.float32) / 2
        return rng.integers(tree) + self.shift


spellings = st.builds(
    Spelling,
    st.booleans(),
    st.booleans(),
    st.sampled_from(["per action", "as sample takes it", "method"]),
    st.integers(-5, 5),
)
ACTIONS = np.array([2, 2])


class Problem(gym.Env):
    """A random POMDP of five states, which is the same for one seed in every spelling."""

    def __init__(self, tree, seed, spelling):
        rng, self.spelling = np.random.default_rng(seed), spelling
        self.observation_space, self.action_space = spelling.space(tree), spelling.space(ACTIONS)
        self.shown = [spelling.value(tree, rng) for _ in range(3)]
        self.moves, self.pay = rng.integers(5, size=(5, 4)), rng.integers(3, size=(5, 4))
        self.flags = np.array([[0, 1], [1, 0], [1, 1]], np.int8)[rng.integers(3, size=(5, 2))]
        if spelling.masks == "method":
            self.action_masks = lambda: self.flags[self.state].ravel()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.integers(2), 0
        return self.show()

    def step(self, action):
        first, second = action - self.spelling.shift
        assert self.flags[self.state, 0, first] and self.flags[self.state, 1, second]
        reward, slips = self.pay[self.state, 2 * first + second], self.np_random.random() < 0.1
        self.state = (
            self.np_random.integers(5) if slips else self.moves[self.state, 2 * first + second]
        )
        self.time += 1
        observation, info = self.show()
        return observation, float(reward), False, self.time == 10, info

    def show(self):
        flags = self.flags[self.state]
        masks = {"per action": np.outer(*flags).ravel(), "as sample takes it": tuple(flags)}
        mask = masks.get(self.spelling.masks)
        return self.shown[self.state % 3], {} if mask is None else {"action_mask": mask}


def spectral(episodes):
    """With every history and test, so that no tie between their counts needs breaking."""
    options = {"max_histories": 10_000, "max_tests": 10_000, "signals": psr_gym.Signals()}
    learner = psr_gym.SpectralLearner(100, 1, 1, smoothing=0.01, **options)
    return learner.fit(episodes).model_


def predictions(model, episodes):
    by_episode = [model.score(episodes[[number]]) for number in range(len(episodes))]
    return np.r_[by_episode, model.predict_rewards(episodes)]


@given(trees, st.integers(0, 99), spellings)
def test_each_spelling_learns_the_same(tree, seed, spelling):
    found = []
    for each in Spelling(), spelling:
        env = Problem(tree, seed, each)
        data, unseen = collect(env, 300, seed=0), collect(env, 30, seed=0)
        model, window = spectral(data), psr_gym.Window.of(data, 2)
        agent = psr_agents.FittedQ(3, 2, random_state=0, n_jobs=1).fit(window.track(data))
        played = collect(PredictiveState(env, window), 30, agent, seed=2)
        found.append((predictions(model, unseen), played.action_indices))
    np.testing.assert_allclose(found[0][0], found[1][0], atol=1e-5)
    assert np.array_equal(found[0][1], found[1][1])


@given(
    trees, st.integers(0, 99), spellings, spellings, st.sampled_from(AutoresetMode), st.booleans()
)
def test_one_model_serves_each_spelling_single_or_vector(tree, seed, one, other, mode, as_list):
    makers = [partial(Problem, tree, seed, each) for each in (one, replace(other, shift=one.shift))]
    data, same = (collect(make(), 200, seed=0) for make in makers)
    model = psr_gym.LikelihoodLearner(4, effort=0, random_state=0).fit(data).model_
    np.testing.assert_array_equal(predictions(model, data), predictions(model, same))
    joined = psr_gym.Episodes.concatenate([data, same])
    assert np.array_equal(*np.split(joined.observation_rows, 2))

    agent = psr_agents.PointBased(n_points=5, random_state=0).fit(model, data)
    single = collect(PredictiveState(makers[0](), model), 30, agent, seed=3)
    envs = SyncVectorEnv(makers[1:], autoreset_mode=mode)
    envs = DictInfoToList(envs) if as_list else envs
    vector = collect(VectorPredictiveState(envs, model), 30, agent, seed=3)
    assert np.array_equal(single.action_indices, vector.action_indices)
    acted_on = single.step_positions
    assert np.array_equal(single.observation_rows[acted_on], vector.observation_rows[acted_on])


names = st.lists(st.integers(-20, 20), min_size=3, max_size=3, unique=True) | st.permutations(
    ["red", "Green", "b l u e"]
)


@settings(max_examples=25)
@given(st.integers(0, 99), names, names)
def test_renamed_labels_give_the_same_answers_under_their_new_names(seed, seen, acted):
    rng = np.random.default_rng(seed)
    actions = rng.integers(3, size=400)
    shown = np.where(rng.random(400) < 0.8, np.roll(actions, 1), rng.integers(3, size=400))
    answers = []
    for observations, moves in ([0, 1, 2], [0, 1, 2]), (seen, acted):
        log = pd.DataFrame({
            # With one start, the model's forecasts for the actions not tried there are rounding.
            "episode": np.arange(400) // 10,
            "action": [moves[action] for action in actions],
            "next_observation": [observations[value] for value in shown],
            "reward": (actions == shown) * 1.0 + (actions == 1) * 2.0,
        })  # fmt: skip
        episodes = psr_gym.read_log(log)
        model = spectral(episodes)
        columns = [list(model.columns).index(label) for label in observations]
        test = [(moves[0], observations[2]), (moves[1], observations[0])]
        agent = psr_agents.FittedQ(1, 1, cautious=False, min_samples_split=999)
        best = agent.fit(model.track(episodes)).act(model.resting_state)
        drawn = model.sample(20, lambda *_, move=moves[2]: move, seed=0)[0]
        assert {*drawn.actions} == {moves[2]} and {*drawn.observations[1:]} <= {*observations}
        predicted = model.predict_proba(episodes)[:, columns].ravel()
        answers.append(
            [*predicted, model.probability(test, model.resting_state), moves.index(best)]
        )
    np.testing.assert_allclose(*answers, atol=1e-6)
