"""Action masks, wherever an environment gives them and however it spells them."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import psr_agents
from psr_gym import PredictiveState, VectorPredictiveState, Window, collect
from psr_gym.data.actions import ActionLayout


class Doors(gym.Env):
    """The observation says which value of each action component is locked. Trying one fails."""

    def __init__(self, source, nvec=(2, 2)):
        self.source, self.action_space = source, spaces.MultiDiscrete(nvec)
        self.observation_space = spaces.Dict(locked=spaces.MultiDiscrete(nvec))
        if source == "observation":
            self.observation_space["action_mask"] = spaces.Box(0, 1, (int(np.sum(nvec)),))
        if source == "observation's tuple":
            self.observation_space["action_mask"] = spaces.Tuple(
                spaces.Box(0, 1, (int(size),), np.int8) for size in np.ravel(nvec)
            )
        if source == "method":
            self.action_masks = lambda: np.concatenate(self.flags()).tolist()

    def flags(self):
        pairs = zip(self.action_space.nvec.ravel(), self.locked.ravel(), strict=True)
        return [(np.arange(size) != locked).astype(np.int8) for size, locked in pairs]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        assert (action != self.locked).all()
        observation, info = self.show()
        return observation, 1.0, self.np_random.random() < 0.2, False, info

    def show(self):
        self.locked = self.np_random.integers(self.action_space.nvec)
        observation, flags, info = {"locked": self.locked}, self.flags(), {}
        if self.source == "observation":
            observation["action_mask"] = np.concatenate(flags).astype(np.float32)
        elif self.source == "observation's tuple":
            observation["action_mask"] = tuple(flags)
        elif self.source == "per action":
            actions = np.ndindex(*self.action_space.nvec.ravel())
            info["action_mask"] = np.array([all(a != self.locked.ravel()) for a in actions])
        elif self.source == "as sample takes it":
            nested = self.locked.ndim == 2
            info["action_mask"] = (tuple(flags[:2]), tuple(flags[2:])) if nested else tuple(flags)
            self.action_space.sample(info["action_mask"])
        return observation, info


sources = pytest.mark.parametrize(
    "source", ["per action", "as sample takes it", "observation", "observation's tuple", "method"]
)
shapes = pytest.mark.parametrize("nvec", [[2, 2], [3, 4], [[2, 3], [3, 2]]], ids=str)


def assert_masks_follow_locks(episodes, skip_last=False):
    actions = episodes.action_layout.rows
    for episode in episodes:
        locked = episode.observations["locked"].reshape(len(episode.action_masks), 1, -1)
        kept = slice(-1 if skip_last else None)
        assert np.array_equal(episode.action_masks[kept], (actions != locked).all(axis=2)[kept])


@sources
@shapes
def test_a_single_environment_is_obeyed(source, nvec):
    episodes = collect(Doors(source, nvec), 60, seed=0)
    assert_masks_follow_locks(episodes)
    agent = psr_agents.FittedQ(2, 2, cautious=False, random_state=0).fit(episodes)
    assert psr_agents.evaluate(Doors(source, nvec), agent, 5, seed=1).mean > 0


@sources
@shapes
def test_the_wrapper_hands_the_mask_on_in_both_forms(source, nvec):
    env = Doors(source, nvec)
    wrapped = PredictiveState(env, Window(env.observation_space, env.action_space))
    wrapped.reset(seed=0)
    assert wrapped.action_masks().tolist() == np.concatenate(env.flags()).tolist()
    expected = collect(env, 40, seed=0).action_masks
    assert np.array_equal(collect(wrapped, 40, seed=0).action_masks, expected)


@sources
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("outer", [lambda envs: envs, DictInfoToList], ids=["dict", "list"])
def test_a_vector_environment_is_obeyed(source, mode, outer):
    envs = outer(SyncVectorEnv([partial(Doors, source)] * 3, autoreset_mode=mode))
    # Once a copy has been reset, its method cannot tell what the last mask was.
    unknown_last = source == "method" and mode == AutoresetMode.SAME_STEP
    episodes = collect(envs, 90, seed=0, episode_steps=4)
    assert_masks_follow_locks(episodes, unknown_last)
    wrapped = VectorPredictiveState(envs, Window.of(episodes))
    shown = collect(wrapped, 90, seed=0, episode_steps=4)
    assert np.array_equal(shown.action_masks, episodes.action_masks)
    assert type(wrapped.reset()[1]) is type(envs.reset()[1])

    def first_allowed(state, info):
        return 1 - info["raw_observation"]["locked"]

    assert collect(wrapped, 30, first_allowed, seed=0, episode_steps=3).n_steps == 30


def test_workers_are_asked_for_their_masks():
    with closing(AsyncVectorEnv([partial(Doors, "method")] * 2)) as envs:
        assert_masks_follow_locks(collect(envs, 30, seed=0))


def test_a_mask_that_only_some_copies_have_is_not_ignored():
    with pytest.raises(AttributeError, match="action_masks"):
        collect(SyncVectorEnv([partial(Doors, "method"), partial(Doors, None)]), 30, seed=0)


@pytest.mark.slow
def test_maskable_ppo_obeys_an_action_masker_under_the_wrapper():
    contrib = pytest.importorskip("sb3_contrib")
    from sb3_contrib.common.wrappers import ActionMasker

    env = ActionMasker(Doors(None), lambda doors: np.concatenate(doors.flags()))
    wrapped = PredictiveState(env, Window.of(collect(env, 30, seed=0)))
    contrib.MaskablePPO("MlpPolicy", wrapped, n_steps=32, batch_size=32, n_epochs=1).learn(32)


def test_a_method_need_not_answer_once_the_episode_is_over():
    class Quiz(gym.Env):
        observation_space = action_space = spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return 0, {}

        def step(self, action):
            self.time += 1
            return self.time, 0.0, self.time == self.length, False, {}

        def action_masks(self):
            return [[1, 0, 0], [0, 0, 1]][self.time]

    env = Quiz()
    env.length = 2
    assert collect(env, 4, seed=0).action_indices.tolist() == [0, 2, 0, 2]
    env.length = 3
    with pytest.raises(IndexError):
        collect(env, 4, seed=0)


def test_an_agent_obeys_the_mask_in_its_observation():
    env = Doors("observation")
    agent = psr_agents.FittedQ(1, 1, cautious=False).fit(collect(env, 50, seed=0))
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        assert agent.act(observation).tolist() == (1 - env.locked).tolist()


@pytest.mark.parametrize(
    ("space", "mask", "by_component", "allowed"),
    [
        (spaces.MultiDiscrete([2, 2]), [1, 0, 0, 1], False, [0, 3]),
        (spaces.MultiDiscrete([2, 2]), [1, 0, 0, 1], True, [1]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], False, [3, 5]),
        (spaces.MultiDiscrete([2, 3]), [0, 0, 0, 1, 0, 1], True, [3, 5]),
        (spaces.MultiBinary(2), [1, 2], False, [2, 3]),
        (spaces.MultiBinary(2), [0, 1, 1, 1], True, [2, 3]),
        (spaces.Discrete(3, start=5), (True, False, True), False, [0, 2]),
    ],
)
def test_each_convention_allows_the_actions_that_it_means(space, mask, by_component, allowed):
    assert np.flatnonzero(ActionLayout(space).mask(mask, by_component)).tolist() == allowed


@pytest.mark.parametrize(("mask", "cause"), [([0, -np.inf, 0], "1 or True"), ([1, 1], "not fit")])
def test_what_is_no_mask_is_refused(mask, cause):
    with pytest.raises(ValueError, match=cause):
        ActionLayout(spaces.Discrete(3)).mask(mask)
