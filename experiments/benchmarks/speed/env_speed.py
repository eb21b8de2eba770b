"""The cost of a step in each environment, single and batched, beside a step of CartPole-v1."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import psr_gym  # noqa: F401
from benchmarks.yardsticks import command_line, markdown

COPIES = 4_096
DENSE_PROBLEM = """
discount: 0.95 values: reward states: 60 actions: 5 observations: 20
T: * uniform
O: * uniform
R: * : * : 0 : * 1
"""


def single(env: gym.Env, steps: int) -> float:
    """Seconds per step under random actions, resets included."""
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()
    env.reset(seed=0)
    began = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return (time.perf_counter() - began) / steps


def batched(envs: gym.vector.VectorEnv, steps: int) -> float:
    """Seconds per step of one copy under random actions, autoresets included."""
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(steps, COPIES))
    envs.reset(seed=0)
    began = time.perf_counter()
    for row in actions:
        envs.step(row)
    return (time.perf_counter() - began) / actions.size


if __name__ == "__main__":
    quick = command_line(__doc__).parse_args().quick
    steps, batch_steps, rounds = (2_000, 50, 3) if quick else (50_000, 1_100, 5)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dense.POMDP")
        path.write_text(DENSE_PROBLEM)
        singles = {
            "CartPole-v1": gym.make("CartPole-v1"),
            "OneState": gym.make("psr_gym/OneState-v0"),
            "Torus": gym.make("psr_gym/Torus-v0"),
            "Torus, 40 x 40, slipping": gym.make("psr_gym/Torus-v0", size=40, slip=0.1),
            "PocMan": gym.make("psr_gym/PocMan-v0"),
            "POMDP file, 60 states": gym.make("psr_gym/POMDP-v0", path=path),
        }
    timers: dict[str, Callable[[], float]] = {
        name: partial(single, env, steps) for name, env in singles.items()
    }
    for name in ("Torus", "PocMan"):
        envs = gym.make_vec(f"psr_gym/{name}-v0", COPIES)
        timers[f"{name}, {COPIES:,} copies"] = partial(batched, envs, batch_steps)
    # Rounds are interleaved, and the median drops the one that compiles.
    seconds = np.median([[timer() for timer in timers.values()] for _ in range(rounds)], axis=0)
    rows = (
        (name, f"{cost * 1e9:,.0f}", f"{seconds[0] / cost:.1f}")
        for name, cost in zip(timers, seconds, strict=True)
    )
    markdown(["Environment", "ns per step", "Times faster than CartPole-v1"], rows)
