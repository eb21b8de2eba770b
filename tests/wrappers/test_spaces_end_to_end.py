import pickle
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten

from psr_gym import PSR, PredictiveState, SpectralLearner, VectorPredictiveState, collect

OBSERVATION_SPACES = [
    Discrete(30, start=-7),
    MultiDiscrete([[3, 4], [5, 2]], start=[[1, -2], [0, 0]]),
    MultiBinary([2, 3]),
    Box(-1, 1, (2, 2)),
    Box(0, 255, (3,), np.uint8),
    Box(-1, 1, ()),
    Tuple([Discrete(3, start=5), Dict(z=Box(0, 9, (2,)), a=Tuple([MultiBinary(2)]))]),
]
ACTION_SPACES = [Discrete(3, start=-1), MultiDiscrete([2, 3], start=[4, -1]), MultiBinary([1, 2])]


class Delay(gym.Env):
    """Shows one of two observations, chosen by the action before the last."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space
        self.observation_space.seed(1)
        self.shown = [self.observation_space.sample() for _ in range(2)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pending = self.time = 0
        return deepcopy(self.shown[0]), {}

    def step(self, action):
        assert action in self.action_space
        shown, self.pending = self.shown[self.pending], int(np.ravel(action)[-1] % 2)
        self.time += 1
        return deepcopy(shown), 0.0, False, self.time == 20, {}


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [(space, Discrete(2)) for space in OBSERVATION_SPACES]
    + [(Discrete(30), space) for space in ACTION_SPACES],
    ids=str,
)
def test_a_space_works_from_collection_to_both_wrappers(observation_space, action_space, tmp_path):
    make = partial(Delay, observation_space, action_space)
    first, second = (flatten(observation_space, value) for value in make().shown)
    assert not np.array_equal(first, second)
    episodes = collect(gym.vector.SyncVectorEnv([make] * 2), 2_000, seed=0)
    SpectralLearner().fit(episodes).model_.save(tmp_path / "model")
    model, fresh = PSR.load(tmp_path / "model"), collect(make(), 100, seed=1)
    assert model.score(fresh) > -0.15  # Without memory, about -0.65.

    single = collect(PredictiveState(make(), tmp_path / "model"), 100, seed=1)
    np.testing.assert_array_equal(single.observation_rows, model.transform(fresh))
    for mode in gym.vector.AutoresetMode:
        envs = gym.vector.SyncVectorEnv([make] * 2, autoreset_mode=mode)
        wrapped = collect(VectorPredictiveState(envs, model), 100, seed=1)
        expected = model.transform(collect(envs, 100, seed=1))
        np.testing.assert_array_equal(wrapped.observation_rows, expected)


@pytest.fixture(scope="module")
def torus_model():
    return PSR.from_pomdp(gym.make("psr_gym/Torus-v0").unwrapped.pomdp)


def test_wrappers_carry_on_after_being_pickled(torus_model):
    single = PredictiveState(gym.make("psr_gym/Torus-v0"), torus_model)
    vector = VectorPredictiveState(gym.make_vec("psr_gym/Torus-v0", 2), torus_model)
    for env, action in (single, 1), (vector, np.array([1, 2])):
        env.reset(seed=0)
        env.step(action)
        sent = pickle.loads(pickle.dumps(env))
        for _ in range(5):
            np.testing.assert_array_equal(sent.step(action)[0], env.step(action)[0])


def test_a_model_works_in_a_fresh_process(torus_model):
    makers = [lambda: PredictiveState(gym.make("psr_gym:psr_gym/Torus-v0"), torus_model)]
    remote = gym.vector.AsyncVectorEnv(makers, context="spawn")
    found = collect(remote, 20, seed=0)
    remote.close()
    expected = collect(gym.vector.SyncVectorEnv(makers), 20, seed=0)
    np.testing.assert_array_equal(found.observation_rows, expected.observation_rows)


@pytest.mark.parametrize(
    ("package", "name"), [("stable_baselines3", "PPO"), ("sb3_contrib", "MaskablePPO")]
)
def test_stable_baselines_trains_on_the_wrapper(torus_model, package, name):
    algorithm = getattr(pytest.importorskip(package), name)
    recorded = gym.Wrapper(gym.make("psr_gym/Torus-v0"))
    allowed, step = [], recorded.step

    def watch(action):
        allowed.append(env.action_masks()[action])
        return step(action)

    recorded.step = watch
    env = PredictiveState(recorded, torus_model)
    algorithm("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(128)
    assert len(allowed) == 128
    assert all(allowed) == (name == "MaskablePPO")
