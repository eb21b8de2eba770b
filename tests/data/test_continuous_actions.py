"""Box actions are kept as they were taken, and numbered by a grid."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import psr_gym
from psr_agents import Policy, evaluate, train
from psr_gym import Episodes, Window
from psr_gym.data.actions import ActionLayout


class Aim(gym.Env):
    """One of two targets shows at the reset. Two steps later, the nearer the action, the better."""

    observation_space, action_space = Discrete(3), Box(np.float32([-1, 0]), np.float32([1, 50]))
    targets = np.array([[-0.6, 40], [0.4, 10]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.time = int(self.np_random.integers(2)), 0
        return self.target, {}

    def step(self, action):
        assert action in self.action_space
        self.time, self.action = self.time + 1, action
        miss = np.square((action - self.targets[self.target]) / [1, 25]).sum()
        return 2, -miss * (self.time == 3), self.time == 3, False, {}


@pytest.mark.parametrize("shape", [(), (1,), (2,), (2, 2), (6,), (17,)])
def test_an_action_is_numbered_by_the_nearest_point_of_the_grid(shape):
    space = Box(-0.1, 0.2, shape, np.float64, seed=0)
    layout = ActionLayout(space)
    assert all(np.asarray(layout.value(at)) in space for at in range(layout.n))
    for action in (space.sample() for _ in range(20)):
        distances = np.linalg.norm(layout.rows - np.ravel(action), axis=1)
        assert distances[layout.index(action)] == pytest.approx(distances.min())


@pytest.mark.parametrize("copies", [0, 2])
def test_episodes_keep_the_actions_that_were_taken(copies, tmp_path):
    env = gym.vector.SyncVectorEnv([Aim] * copies) if copies else Aim()
    chosen = np.float32([0.123, 7.7])
    psr_gym.collect(env, 12, lambda *_: chosen, seed=0).save(tmp_path / "chosen.psr")
    drawn = psr_gym.collect(env, 60, seed=0)
    episodes = Episodes.concatenate([Episodes.load(tmp_path / "chosen.psr")[1:], drawn])
    np.testing.assert_array_equal(episodes[0].actions, [chosen] * 3)
    assert len(np.unique(drawn.action_rows(), axis=0)) == 60
    np.testing.assert_array_equal(psr_gym.to_pandas(drawn)["action.1"], drawn.action_rows()[:, 1])
    listed = [[getattr(it, name) for it in drawn] for name in ("observations", "actions")]
    np.testing.assert_array_equal(Episodes.from_arrays(*listed)[3].actions, drawn[3].actions)


def test_wrappers_pass_an_action_on_and_remember_it_as_it_was():
    window, action = Window(Aim.observation_space, Aim.action_space), np.float32([0.123, 7.7])
    single = psr_gym.PredictiveState(Aim(), window)
    vector = psr_gym.VectorPredictiveState(gym.vector.SyncVectorEnv([Aim]), window)
    single.reset(seed=0), vector.reset(seed=0)
    for features in single.step(action)[0], vector.step(action[None])[0][0]:
        np.testing.assert_array_equal(features[-2:], action)
    np.testing.assert_array_equal(single.unwrapped.action, action)
    with pytest.raises(ValueError, match="NaN"):
        single.step(np.float32([np.nan, 0]))


def test_a_log_is_not_rounded_to_the_grid_in_silence():
    log = psr_gym.to_pandas(psr_gym.collect(Aim(), 6, seed=0))
    with pytest.raises(ValueError, match="from_arrays"):
        psr_gym.read_log(log, like=Aim())


def test_a_box_without_bounds_is_refused():
    with pytest.raises(ValueError, match="finite bounds"):
        ActionLayout(Box(0, np.inf))


@pytest.mark.slow
def test_train_finds_continuous_actions_that_depend_on_the_past(tmp_path):
    train(Aim(), 8_000, seed=0).policy.save(tmp_path / "aim.psr")
    policy = Policy.load(tmp_path / "aim.psr")
    assert evaluate(Aim(), policy, 20, seed=1).mean > -0.05  # With no memory, -0.61.
    assert policy.act(0) in Aim.action_space
    policy.act(2, reward=0, applied=[0.25, 3])
