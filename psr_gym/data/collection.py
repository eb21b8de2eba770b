"""Running a policy in an environment to gather episodes."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.recording import Recorder
from psr_gym.data.spaces import ActionLayout

MAX_STEPS = 1_000_000_000


class RandomPolicy:
    """Uniform over the actions that `info["action_mask"]` allows; over all, if it allows none."""

    def __init__(self, action_space: gym.Space, seed: Any = None) -> None:
        self._actions = ActionLayout(action_space)
        self._rng = np.random.default_rng(seed)

    def __call__(self, observation: Any, info: dict) -> Any:
        mask = info.get("action_mask")
        allowed = () if mask is None else self._actions.mask(mask).nonzero()[0]
        choices = allowed if len(allowed) else range(self._actions.n)
        return self._actions.value(choices[int(self._rng.random() * len(choices))])


def as_callable(policy: Any) -> Callable[[Any, dict], Any]:
    """An agent or a callable, as `policy(observation, info)`."""
    if hasattr(policy, "act"):
        return lambda seen, info: policy.act(seen, action_mask=info.get("action_mask"))
    if not callable(policy):
        raise ValueError(f"policy must be an agent or a callable, not {policy!r}")
    return policy


def split_seed(seed: int | None) -> tuple[int | None, np.random.Generator]:
    """The environment's seed, and a generator that is independent of the environment's."""
    seed = None if seed is None else checks.whole_number("seed", seed, low=0)
    return seed, np.random.default_rng(seed).spawn(1)[0]


def play(
    env: gym.Env,
    steps: int,
    policy: Any = None,
    seed: int | None = None,
    episode_steps: int | None = None,
) -> None:
    """Take exactly `steps` steps, as `collect` does, without keeping them."""
    remaining = checks.whole_number("steps", steps, high=MAX_STEPS)
    limit = steps if episode_steps is None else checks.whole_number("episode_steps", episode_steps)
    seed, rng = split_seed(seed)
    choose = RandomPolicy(env.action_space, rng) if policy is None else as_callable(policy)
    while remaining:
        observation, info = env.reset(seed=seed)
        seed = None
        if hasattr(policy, "reset"):
            policy.reset()
        for _ in range(min(limit, remaining)):
            observation, _, terminated, truncated, info = env.step(choose(observation, info))
            remaining -= 1
            if terminated or truncated:
                break


def collect(
    env: gym.Env,
    steps: int,
    policy: Any = None,
    seed: int | None = None,
    episode_steps: int | None = None,
) -> Episodes:
    """Gather exactly `steps` steps.

    Args:
        policy: An agent, or a callable `policy(observation, info)`. Its `reset()`, if it has one,
            is called before each episode. By default, uniform over the allowed actions.
        episode_steps: Cut each episode after this many steps.
    """
    recorder = Recorder(env)
    play(recorder, steps, policy, seed, episode_steps)
    return recorder.buffer.episodes()
