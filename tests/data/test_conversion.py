import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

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
    psr_gym.to_minari(episodes, "steps-v0")
    restored = psr_gym.from_minari(minari.load_dataset("steps-v0"))
    assert_same_steps(restored, episodes)
    assert restored.observation_space == episodes.observation_space
    assert np.array_equal(restored.allowed, episodes.allowed)


def test_minari_keeps_what_a_log_did_not_record_apart(minari):
    episodes = psr_gym.read_log(pd.DataFrame({"observation": [1, 2, 1], "action": [0, 1, 0]}))
    assert_same_steps(psr_gym.from_minari(psr_gym.to_minari(episodes, "log-v0")), episodes)


def test_minaris_own_recording_equals_collect(minari):
    recorder = minari.DataCollector(gym.make("FrozenLake-v1"))
    episodes = psr_gym.collect(recorder, 50, seed=0)
    assert_same_steps(psr_gym.from_minari(recorder.create_dataset("lake-v0")), episodes)
