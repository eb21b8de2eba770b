"""What every environment promises."""

import copy
import pickle
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import psr_gym  # noqa: F401

CASES = [
    ("OneState", {}),
    ("Torus", {}),
    ("Torus", {"size": 7, "n_actions": 8, "n_colours": 20, "slip": 0.2, "uniform_start": True}),
    ("PocMan", {}),
    ("PocMan", {"maze": "mini", "observation": "integer"}),
    ("PocMan", {"maze": "micro"}),
    ("POMDP", {}),
]


@pytest.fixture(params=CASES, ids=str)
def make(request, tmp_path):
    name, arguments = request.param
    if name == "POMDP":
        path = tmp_path / "noise.POMDP"
        path.write_text(
            "discount: 1 values: cost states: 3 actions: 2 observations: 4 T:* uniform O:* uniform"
        )
        arguments = {"path": str(path)}
    return lambda **more: gym.make(f"psr_gym/{name}-v0", **arguments, **more)


def play(env, seed=None):
    return [env.reset(seed=seed), *(env.step(0) for _ in range(40))]


@pytest.mark.filterwarnings("error")
def test_check_env_passes_without_a_warning(make):
    check_env(make().unwrapped)


def test_the_seed_decides_the_episodes(make):
    env = make()
    first, second = play(env, 1), play(env)
    assert data_equivalence([play(env, 1), play(env)], [first, second], exact=True)
    assert not data_equivalence(first, second)
    assert not data_equivalence(first, play(env, 2))


def test_copies_continue_like_the_original(make):
    env = make()
    env.reset(seed=0)
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = play(env)
    assert all(data_equivalence(play(twin), expected, exact=True) for twin in twins)


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
def test_rendering_follows_the_state(make, mode):
    env = make(render_mode=mode)
    env.reset(seed=0)
    frames = []
    for action in [1, 0] * 10:
        env.step(action)
        frames.append(np.asarray(env.render()))
    assert len({frame.tobytes() for frame in frames}) > 1
    if mode == "rgb_array":
        assert len({(frame.shape, frame.dtype) for frame in frames}) == 1


@pytest.mark.parametrize("action", [-1, 8, 0.5, "up", None, [0, 1]])
def test_an_action_outside_the_space_is_refused(make, action):
    env = make().unwrapped
    env.reset()
    with pytest.raises(ValueError, match="action must be in Discrete"):
        env.step(action)


def test_stepping_needs_a_reset(make):
    with pytest.raises(gym.error.ResetNeeded):
        make().unwrapped.step(0)


def test_docstrings_have_the_same_sections(make):
    sections = re.findall(r"## (\w+)", type(make().unwrapped).__doc__)
    assert " ".join(sections) == "Description Actions Observations Rewards Start End Arguments"


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("OneState", "episode_length", 0),
        ("Torus", "size", 0),
        ("Torus", "size", 10**9),
        ("Torus", "size", 2.5),
        ("Torus", "n_actions", 5),
        ("Torus", "n_colours", 8.0),
        ("Torus", "concentration", 0),
        ("Torus", "layout_seed", -1),
        ("Torus", "uniform_start", "no"),
        ("Torus", "slip", float("nan")),
        ("PocMan", "maze", "huge"),
        ("PocMan", "observation", "pixels"),
        ("POMDP", "path", None),
    ],
)
def test_a_bad_argument_is_named(name, argument, value):
    with pytest.raises(ValueError, match=f"^{argument} must"):
        gym.make(f"psr_gym/{name}-v0", **{argument: value})


def test_registering_does_not_import_numba():
    script = (
        "import sys, gymnasium, psr_gym.envs\n"
        "gymnasium.spec('psr_gym/Torus-v0')\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
