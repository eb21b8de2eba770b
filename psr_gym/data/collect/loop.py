"""Running a policy in an environment to gather episodes."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.collect.recorder import Recorder
from psr_gym.data.collect.vector import CopyPolicy, collect_copies
from psr_gym.data.episodes import Episodes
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


def checked_budget(steps: int, episode_steps: int | None) -> tuple[int, int]:
    """The steps to take, and the most that one episode may have."""
    steps = checks.whole_number("steps", steps, high=MAX_STEPS)
    limit = steps if episode_steps is None else checks.whole_number("episode_steps", episode_steps)
    return steps, limit


def play(
    env: gym.Env,
    steps: int,
    policy: Any = None,
    seed: int | None = None,
    episode_steps: int | None = None,
) -> None:
    """Take exactly `steps` steps, as `collect` does, without keeping them."""
    remaining, limit = checked_budget(steps, episode_steps)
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
    env: gym.Env | gym.vector.VectorEnv,
    steps: int,
    policy: Any = None,
    seed: int | None = None,
    episode_steps: int | None = None,
) -> Episodes:
    """Gather exactly `steps` steps.

    In a vector environment, the policy sees one copy at a time, and a policy with a `reset` is
    cloned for each copy. The steps of the last batch that are past `steps` are left out.

    Args:
        policy: An agent, or a callable `policy(observation, info)`. Its `reset()`, if it has one,
            is called before each episode. By default, uniform over the allowed actions.
        episode_steps: Cut each episode after this many steps.
    """
    if isinstance(env, gym.vector.VectorEnv):
        steps, limit = checked_budget(steps, episode_steps)
        policies = [] if policy is None else [_for_one_copy(policy) for _ in range(env.num_envs)]
        return collect_copies(env, steps, policies, *split_seed(seed), limit)
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be an environment, as gym.make returns it, not {env!r:.60}")
    recorder = Recorder(env)
    play(recorder, steps, policy, seed, episode_steps)
    return recorder.buffer.episodes()


def _for_one_copy(policy: Any) -> CopyPolicy:
    if hasattr(policy, "reset"):
        # The clones share the policy's generators, or they would all draw the same numbers.
        fields = getattr(policy, "__dict__", {}).values()
        shared = {id(field): field for field in fields if isinstance(field, np.random.Generator)}
        policy = deepcopy(policy, shared)
    return CopyPolicy(as_callable(policy), getattr(policy, "reset", None))
