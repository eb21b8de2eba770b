from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from psr_gym import (
    PredictiveState,
    Signals,
    SpectralLearner,
    VectorPredictiveState,
    Window,
    collect,
    collect_in_parallel,
)

modes = pytest.mark.parametrize("mode", AutoresetMode)
kinds = pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])


class Clock(gym.Env):
    """Shows the time and the last action, masks that action, and ends either way at random."""

    observation_space = gym.spaces.MultiDiscrete([6, 3])
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(self.np_random.integers(3))

    def step(self, action):
        self.time += 1
        observation, info = self.show(action + 1)
        return observation, float(action), self.np_random.random() < 0.2, self.time == 5, info

    def show(self, last):
        return np.array([self.time, last]), {"action_mask": (np.arange(3) != last).astype(np.int8)}


@pytest.fixture(scope="module", params=["psr", "conditional", "window"])
def tracker(request):
    if request.param == "window":
        return Window(Clock.observation_space, Clock.action_space, 3, rewards=True)
    signals = Signals(given=[1] if request.param == "conditional" else [])
    return SpectralLearner(signals=signals).fit(collect(Clock(), 500, seed=0)).model_


@modes
@kinds
def test_states_equal_those_of_single_wrappers(tracker, kind, mode):
    singles = SyncVectorEnv([lambda: PredictiveState(Clock(), tracker)] * 3, autoreset_mode=mode)
    rng = np.random.default_rng(0)
    with closing(VectorPredictiveState(kind([Clock] * 3, autoreset_mode=mode), tracker)) as envs:
        np.testing.assert_array_equal(envs.reset(seed=1)[0], singles.reset(seed=1)[0])
        for _ in range(60):
            actions = rng.integers(-1, 2, 3)
            states, _, terminated, truncated, info = envs.step(actions)
            expected, *_, single_info = singles.step(actions)
            assert states in envs.observation_space
            np.testing.assert_array_equal(states, expected)
            np.testing.assert_array_equal(info["raw_observation"], single_info["raw_observation"])
            for copy in np.flatnonzero(single_info.get("_final_obs", [])):
                assert np.array_equal(info["final_obs"][copy], single_info["final_obs"][copy])
            chosen = rng.random(3) < 0.1
            chosen |= (terminated | truncated) & (mode == AutoresetMode.DISABLED)
            if chosen.any():
                found, expected = (
                    e.reset(options={"reset_mask": chosen})[0] for e in (envs, singles)
                )
                np.testing.assert_array_equal(found, expected)


@modes
@kinds
@pytest.mark.parametrize("episode_steps", [None, 2])
def test_no_collected_step_crosses_an_episode_boundary(kind, mode, episode_steps):
    with closing(kind([Clock] * 3, autoreset_mode=mode)) as envs:
        episodes = collect(envs, 200, seed=0, episode_steps=episode_steps)
    assert episodes.n_steps == 200
    assert episodes.lengths.max() == (episode_steps or 5)
    assert 0 < episodes.terminated.mean() < 1
    for observations, actions, rewards, _, masks in episodes:
        assert observations[:, 0].tolist() == list(range(len(actions) + 1))
        assert np.array_equal(observations[1:, 1], actions + 1)
        assert np.array_equal(rewards, actions)
        assert np.array_equal(masks.argmin(axis=1), observations[:, 1])
        assert masks[np.arange(len(actions)), actions + 1].all()


@modes
def test_each_copy_has_its_own_policy_and_info(mode):
    class Counting:
        def reset(self):
            self.time = 0

        def __call__(self, observation, info):
            assert (observation[0], info["action_mask"][observation[1]]) == (self.time, 0)
            self.time += 1
            return self.time % 3 - 1

    episodes = collect(SyncVectorEnv([Clock] * 4, autoreset_mode=mode), 99, Counting(), seed=0)
    for episode in episodes:
        assert episode.actions.tolist() == [0, 1, -1, 0, 1][: len(episode.actions)]


@pytest.mark.parametrize("env_id", ["psr_gym/Torus-v0", "psr_gym/PocMan-v0"])
def test_batched_environments_give_the_episodes_and_states_of_synchronous_ones(env_id):
    make = partial(gym.make_vec, env_id, 5, max_episode_steps=15)
    batched, synchronous = (collect(envs, 333, seed=3) for envs in (make(), make("sync")))
    for name in "observation_rows", "action_indices", "rewards", "lengths", "allowed":
        assert np.array_equal(getattr(batched, name), getattr(synchronous, name))
    model = SpectralLearner(rank=5).fit(batched).model_
    wrapped = collect(VectorPredictiveState(make(), model), 333, seed=3)
    np.testing.assert_array_equal(wrapped.observation_rows, model.transform(batched))


def test_an_environment_that_ignores_the_reset_mask_is_refused():
    with pytest.raises(ValueError, match="ignores reset_mask"):
        collect(gym.make_vec("CartPole-v1", 8), 2_000, seed=0, episode_steps=15)


def test_a_model_of_other_spaces_is_refused(tracker):
    with pytest.raises(ValueError, match="observation space"):
        VectorPredictiveState(gym.make_vec("CartPole-v1", 2), tracker)


def test_parallel_collection_is_the_same_for_any_number_of_workers():
    def make_policy(seed):
        rng = np.random.default_rng(seed)
        return lambda observation, info: rng.integers(2)

    gather = partial(collect_in_parallel, "CartPole-v1", 302, make_policy, seed=0, shard_steps=100)
    alone, shared = gather(n_jobs=1), gather(n_jobs=2)
    assert alone.n_steps == 302
    assert np.array_equal(alone.observation_rows, shared.observation_rows)
    assert len(np.unique(alone.observation_rows[alone.first_positions], axis=0)) == len(alone)
