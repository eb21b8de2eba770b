from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import psr_gym

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def assert_same_steps(found, expected):
    for name in (
        "observation_rows",
        "action_indices",
        "rewards",
        "lengths",
        "terminated",
        "observed",
    ):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-6)


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return pytest.importorskip("minari")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "psr_gym/Torus-v0"])
def test_a_frame_reads_back_as_the_same_episodes(env_id):
    episodes = psr_gym.collect(gym.make(env_id), 200, seed=0, episode_steps=30)
    frame = psr_gym.to_pandas(episodes)
    assert len(frame) == 200
    assert_same_steps(psr_gym.read_log(frame, like=episodes), episodes)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "psr_gym/Torus-v0"])
def test_a_minari_dataset_reads_back_as_the_same_episodes(minari, env_id):
    episodes = psr_gym.collect(gym.make(env_id), 60, seed=0, episode_steps=20)
    assert np.array_equal(through_minari(minari, episodes, "hdf5").allowed, episodes.allowed)


FORMATS = ["hdf5", "arrow", "parquet"]


def through_minari(minari, episodes, data_format):
    psr_gym.to_minari(episodes, "steps-v0", data_format=data_format)
    restored = psr_gym.from_minari(minari.load_dataset("steps-v0"))
    assert_same_steps(restored, episodes)
    assert restored.observation_space == episodes.observation_space
    assert restored.action_space == episodes.action_space
    return restored


@pytest.mark.parametrize("data_format", FORMATS)
@pytest.mark.parametrize("role", ["observation", "next_observation"])
@pytest.mark.parametrize("columns", [["mood"], ["heat"], ["mood", "floor"], ["heat", "mood"]])
def test_minari_keeps_a_logs_labels_names_and_gaps(minari, data_format, role, columns):
    log = {"mood": ["sad", "gl\xe4d", "sad"], "heat": [0.5, 1.25, 3.1], "floor": [0, 7, 3]}
    log |= {"move": ["up", "down", "up"], "episode": [1, 1, 2]}
    episodes = psr_gym.read_log(pd.DataFrame(log), action="move", **{role: columns})
    restored = through_minari(minari, episodes, data_format)
    assert restored.observation_layout.names == columns
    assert psr_gym.to_pandas(restored)["action"].tolist() == log["move"]
    pd.testing.assert_frame_equal(psr_gym.to_pandas(restored), psr_gym.to_pandas(episodes))


@pytest.mark.parametrize("data_format", FORMATS)
@pytest.mark.parametrize(
    "action_space",
    [Discrete(3, start=1), MultiDiscrete([2, 2]), MultiDiscrete([[2, 3]]), MultiBinary(2)],
    ids=str,
)
def test_minari_keeps_nested_spaces_and_masks(minari, data_format, action_space):
    inner = Tuple([Box(0, 1, (2, 2)), MultiBinary(2), MultiDiscrete([3, 2], start=[1, -1])])
    env = Sampled(Dict([("z", Discrete(4, start=-1)), ("a", inner)]), action_space)
    episodes = psr_gym.collect(env, 12, seed=0, episode_steps=5)
    masks = np.random.default_rng(0).integers(2, size=episodes.allowed.shape, dtype=np.int8)
    restored = through_minari(minari, replace(episodes, action_masks=masks), data_format)
    np.testing.assert_array_equal(restored.action_masks, masks)


class Sampled(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def test_minaris_own_recording_equals_collect(minari):
    recorder = minari.DataCollector(gym.make("FrozenLake-v1"))
    episodes = psr_gym.collect(recorder, 50, seed=0)
    assert_same_steps(psr_gym.from_minari(recorder.create_dataset("lake-v0")), episodes)
