"""`train` on five of bsuite's experiments, which played no part in the design."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
from bsuite.environments.catch import Catch
from bsuite.environments.deep_sea import DeepSea
from bsuite.environments.memory_chain import MemoryChain
from bsuite.environments.umbrella_chain import UmbrellaChain

import psr_agents
from benchmarks.yardsticks import command_line, markdown, timed

EXPERIMENTS = {
    "memory_len": (lambda size, seed: MemoryChain(size, 1, seed), (10, 30, 100)),
    "memory_size": (lambda size, seed: MemoryChain(2, size, seed), (3, 10, 40)),
    "umbrella_length": (lambda size, seed: UmbrellaChain(size, 20, seed), (10, 30, 100)),
    "catch": (lambda size, seed: Catch(size, size // 2, seed), (10, 20, 30)),
    "deep_sea": (lambda size, seed: DeepSea(size, seed=seed, mapping_seed=42), (10, 20, 30)),
}


class FromBsuite(gym.Env):
    """bsuite seeds an environment only as it is made, so a seeded reset makes a new one."""

    def __init__(self, make):
        self.make, self.inner = make, make(0)
        self.observation_space = gym.spaces.Box(
            -np.inf, np.inf, self.inner.observation_spec().shape
        )
        self.action_space = gym.spaces.Discrete(self.inner.action_spec().num_values)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.inner = self.make(seed)
        return self.inner.reset().observation, {}

    def step(self, action):
        moment = self.inner.step(int(action))
        return moment.observation, moment.reward, moment.last(), False, {}


def measure(name, size, steps):
    env = FromBsuite(partial(EXPERIMENTS[name][0], size))
    with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        result, seconds = timed(psr_agents.train, env, steps, 0)
    earned, random = (psr_agents.evaluate(env, it, 500, 1) for it in (result.policy, None))
    return name, size, earned.mean, earned.margin, random.mean, seconds, result.method


if __name__ == "__main__":
    parser = command_line(__doc__, quick="a twentieth of the steps")
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    options = parser.parse_args()
    steps = 5_000 if options.quick else 100_000
    markdown(
        ["Experiment", "Size", "Return", "Margin", "Random", "Seconds", "Won by"],
        (measure(name, size, steps) for name in options.names for size in EXPERIMENTS[name][1]),
    )
