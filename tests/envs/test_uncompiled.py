"""With NUMBA_DISABLE_JIT=1, as when debugging, the environments play the same episodes."""

import os
import subprocess
import sys

PROBLEM = """discount: 1 values: reward states: 5 actions: 2 observations: 3
T: * uniform O: * uniform R: 1 : * : 2 : * 4
"""
PROGRAM = """
import sys
import gymnasium as gym
import numpy as np
from psr_gym.envs.pocman import RolloutPolicy

def show(*values):
    print(*(np.asarray(value).tolist() for value in values))

for name, options in [
    ("OneState", {}),
    ("Torus", {"slip": 0.2, "uniform_start": True, "max_episode_steps": 30}),
    ("POMDP", {"path": sys.argv[1]}),
    ("PocMan", {"maze": "micro", "observation": "integer"}),
    ("PocMan", {"maze": "full"}),
]:
    env, rng = gym.make(f"psr_gym/{name}-v0", **options), np.random.default_rng(0)
    policy = RolloutPolicy(env, 0) if name == "PocMan" else lambda *_: rng.integers(2)
    seen, info = env.reset(seed=0)
    for _ in range(1_500):
        seen, reward, terminated, truncated, info = env.step(policy(seen, info))
        show(seen, reward, terminated, truncated, info.get("action_mask"))
        if terminated or truncated:
            seen, info = env.reset()
    envs = gym.make_vec(f"psr_gym/{name}-v0", 3, **options)
    envs.reset(seed=1)
    for actions in rng.integers(env.action_space.n, size=(200, 3)):
        *results, info = envs.step(actions)
        show(*results, info.get("action_mask"))
"""


def test_uncompiled_environments_play_the_same_episodes_without_warnings(tmp_path):
    (tmp_path / "problem.POMDP").write_text(PROBLEM)
    command = [sys.executable, "-Werror::RuntimeWarning", "-c", PROGRAM, tmp_path / "problem.POMDP"]
    compiled, plain = (
        subprocess.check_output(command, env=os.environ | {"NUMBA_DISABLE_JIT": flag}).splitlines()
        for flag in "01"
    )
    assert len(compiled) == 5 * 1_700
    assert plain == compiled
