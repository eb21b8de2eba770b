import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from psr_gym.envs.batched import BatchedEnv

COPIES = 5


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Torus", {"slip": 0.3, "uniform_start": True, "n_actions": 8}),
        ("PocMan", {"maze": "micro"}),
        ("PocMan", {"observation": "integer"}),
    ],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**40), limit=st.integers(1, 40))
def test_batches_play_like_single_environments(name, arguments, seed, limit):
    arguments = {"max_episode_steps": limit, "render_mode": "ansi", **arguments}
    batch = gym.make_vec(f"psr_gym/{name}-v0", COPIES, **arguments)
    singles = gym.make_vec(f"psr_gym/{name}-v0", COPIES, "sync", **arguments)
    assert isinstance(batch, BatchedEnv)
    assert batch.observation_space == singles.observation_space
    assert data_equivalence(batch.reset(seed=seed), singles.reset(seed=seed), exact=True)
    generator = np.random.default_rng(seed)
    for step in range(120):
        actions = generator.integers(batch.single_action_space.n, size=COPIES)
        assert data_equivalence(batch.step(actions), singles.step(actions), exact=True)
        chosen = generator.random(COPIES) < 0.02
        if chosen.any():
            (ours, our_info), (theirs, their_info) = (
                envs.reset(seed=step if step % 2 else None, options={"reset_mask": chosen})
                for envs in (batch, singles)
            )
            assert np.array_equal(ours, theirs)
            assert (our_info["action_mask"] == their_info["action_mask"])[chosen].all()
    assert batch.render() == singles.render()


def test_the_registered_step_limit_applies():
    envs = gym.make_vec("psr_gym/Torus-v0", 2)
    envs.reset(seed=0)
    assert [step for step in range(1, 2_003) if envs.step([1, 1])[3].all()] == [1_000, 2_001]


def test_unseeded_copies_differ_and_a_list_seeds_each_copy():
    envs = gym.make_vec("psr_gym/PocMan-v0", 3, render_mode="ansi")
    envs.reset()
    assert len(set(envs.render())) == 3
    envs.reset(seed=[7, 8, 7])
    first, second, third = envs.render()
    assert first == third != second


def test_results_are_not_overwritten_by_later_steps():
    envs = gym.make_vec("psr_gym/Torus-v0", 50, max_episode_steps=1)
    envs.reset(seed=0)
    *arrays, info = envs.step(np.ones(50, np.uint8))
    arrays.append(info["action_mask"])
    kept = [array.copy() for array in arrays]
    envs.step(np.ones(50, np.uint8))
    assert data_equivalence(arrays, kept, exact=True)


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [0.0, 1.0], [0], [[0, 1]], 0])
def test_bad_actions_are_refused(actions):
    envs = gym.make_vec("psr_gym/PocMan-v0", 2)
    envs.reset()
    with pytest.raises(ValueError, match="actions must be 2 whole numbers from 0 to 3"):
        envs.step(actions)


def test_bad_sizes_seeds_and_resets_are_refused():
    with pytest.raises(ValueError, match="num_envs"):
        gym.make_vec("psr_gym/PocMan-v0", 10**12)
    envs = gym.make_vec("psr_gym/PocMan-v0", 2)
    with pytest.raises(ValueError, match="reset_mask"):
        envs.reset(options={"reset_mask": np.array([0, 1])})
    with pytest.raises(ValueError, match="seed"):
        envs.reset(seed=[1, 2, 3])
    with pytest.raises(gym.error.ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})
