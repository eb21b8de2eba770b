import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import Episodes, PredictiveState, SideBySide, Tracker, Window, collect

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiBinary(3),
    spaces.MultiDiscrete([2, 4], start=[5, -2]),
    spaces.Box(-np.inf, np.inf, (2, 2)),
    spaces.Dict(a=spaces.Discrete(4), b=spaces.Tuple([spaces.Box(1, 2), spaces.Discrete(2)])),
]


class Noise(gym.Env):
    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(3, start=2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        return self.observation_space.sample(), {}

    def step(self, action):
        rng = self.np_random
        return self.observation_space.sample(), rng.normal(), rng.random() < 0.2, False, {}


def test_a_window_shows_the_latest_steps_newest_first():
    space = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Discrete(2), spaces.Box(-9, 9, ())])
    seen = (np.array([1, 3, 2]), np.array([0, 1, 0]), np.array([0.5, 2.0, -1.0]))
    data = Episodes.from_arrays([seen], [[1, 0]], [[7.0, -3.0]], observation_space=space)
    window = Window(space, data.action_space, 2, rewards=True, differences=True)
    steps = [
        [1, 0, 0, 0, 0.5, 0.0, 0, 0, 0],
        [0, 0, 1, 1, 2.0, 1.5, 0, 1, 7],
        [0, 1, 0, 0, -1.0, -3.0, 1, 0, -3],
    ]
    expected = [steps[0] + steps[0], steps[1] + steps[0], steps[2] + steps[1]]
    assert window.transform(data).tolist() == expected


def test_without_actions_it_is_gymnasiums_frame_stack():
    env = gym.make("CartPole-v1")
    ours = PredictiveState(env, Window(env.observation_space, env.action_space, 3, actions=False))
    theirs = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3)
    rows = [
        collect(each, 100, seed=0).observation_rows.reshape(-1, 3, 4) for each in (ours, theirs)
    ]
    np.testing.assert_array_equal(rows[0], rows[1][:, ::-1])


@given(st.sampled_from(SPACES), st.integers(1, 4), st.tuples(*[st.booleans()] * 3))
def test_transform_equals_stepping_and_stays_in_bounds(space, length, options):
    env = Noise(space)
    windows = [Window(space, env.action_space, size, *options) for size in (length, 1)]
    tracker = SideBySide(windows)
    features = tracker.transform(collect(env, 30, seed=length))
    stepped = collect(PredictiveState(env, tracker), 30, seed=length).observation_rows
    np.testing.assert_array_equal(features, stepped)
    assert tracker.feature_space.is_bounded()
    assert all(row in tracker.feature_space for row in features)


@pytest.mark.parametrize("space", SPACES)
def test_a_saved_tracker_gives_the_same_features(space, tmp_path):
    env = Noise(space)
    tracker = SideBySide([Window(space, env.action_space, 2, False, True, True)] * 2)
    tracker.save(tmp_path / "model")
    data = collect(env, 20, seed=0)
    loaded = Tracker.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.transform(data), tracker.transform(data))
    with pytest.warns(UserWarning, match="unwrapped"):
        check_env(PredictiveState(env, loaded), skip_render_check=True)


def test_bad_arguments_are_refused():
    box, three, four = spaces.Box(0, 1), spaces.Discrete(3), spaces.Discrete(4)
    with pytest.raises(ValueError, match="length"):
        Window(three, three, 0)
    with pytest.raises(ValueError, match="features"):
        Window(spaces.Discrete(10**12), three)
    with pytest.raises(ValueError, match="at least one"):
        SideBySide([])
    with pytest.raises(ValueError, match="observation space"):
        SideBySide([Window(three, three), Window(four, three)])
    with pytest.raises(ValueError, match="NaN"):
        env = gym.wrappers.TransformObservation(Noise(box), lambda seen: seen * np.nan, box)
        PredictiveState(env, Window(box, env.action_space)).reset()
