"""Running a policy in an environment to gather episodes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.recording import Recorder
from psr_gym.data.spaces import ActionLayout
from psr_gym.data.vector_collection import CopyPolicy, collect_copies
from psr_gym.storage import FilePath

if TYPE_CHECKING:
    from psr_gym.data.shards import Shards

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


def _budget(steps: int, episode_steps: int | None) -> tuple[int, int]:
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
    remaining, limit = _budget(steps, episode_steps)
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
        steps, limit = _budget(steps, episode_steps)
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


def collect_in_parallel(
    make_env: str | Callable[[], gym.Env | gym.vector.VectorEnv],
    steps: int,
    make_policy: Callable[[int], Any] | None = None,
    seed: int | None = None,
    episode_steps: int | None = None,
    n_jobs: int = -1,
    shard_steps: int = 50_000,
) -> Episodes:
    """`collect` through joblib, in shards that do not depend on the number of workers.

    Args:
        make_env: An environment's id, or a function that makes one, single or vector.
        make_policy: Makes a shard's policy from a seed.
        shard_steps: The most steps in a shard. An episode that a shard ends in is truncated.
    """
    tasks = _shard_tasks(make_env, steps, make_policy, seed, episode_steps, shard_steps)
    return Episodes.concatenate(_in_processes(tasks, n_jobs))


def collect_shards(
    folder: FilePath,
    make_env: str | Callable[[], gym.Env | gym.vector.VectorEnv],
    steps: int,
    make_policy: Callable[[int], Any] | None = None,
    seed: int | None = None,
    episode_steps: int | None = None,
    n_jobs: int = -1,
    shard_steps: int = 250_000,
) -> "Shards":
    """`collect_in_parallel`, where each worker writes its shards to `folder` and returns none."""
    from psr_gym.data.shards import Shards, shard_path, unused_folder

    tasks = _shard_tasks(make_env, steps, make_policy, seed, episode_steps, shard_steps)
    folder = unused_folder(folder)
    _in_processes(
        [partial(_save, task, shard_path(folder, number)) for number, task in enumerate(tasks)],
        n_jobs,
    )
    return Shards(folder)


def _in_processes(tasks: Sequence[Callable[[], Any]], n_jobs: int) -> list[Any]:
    from joblib import Parallel, delayed

    return Parallel(n_jobs)(delayed(task)() for task in tasks)


def _save(task: Callable[[], Episodes], path: Path) -> None:
    task().save(path)


def _shard_tasks(
    make_env: str | Callable[[], Any],
    steps: int,
    make_policy: Callable[[int], Any] | None,
    seed: int | None,
    episode_steps: int | None,
    shard_steps: int,
) -> list[Callable[[], Episodes]]:
    if isinstance(make_env, str):
        # Workers have not seen the caller's registrations, so they get the whole spec.
        with gym.make(make_env) as env:
            make_env = partial(gym.make, env.spec or make_env)
    if not callable(make_env):
        raise ValueError("give an environment's id or a function that makes one; each shard does")
    steps, _ = _budget(steps, episode_steps)
    n_shards = -(-steps // checks.whole_number("shard_steps", shard_steps))
    seeds = split_seed(seed)[1].integers(2**31, size=(n_shards, 2)).tolist()
    return [
        partial(_shard, make_env, (steps + number) // n_shards, make_policy, pair, episode_steps)
        for number, pair in enumerate(seeds)
    ]


def _shard(
    make_env: Callable[[], Any],
    steps: int,
    make_policy: Callable[[int], Any] | None,
    seeds: Sequence[int],
    episode_steps: int | None,
) -> Episodes:
    seed, policy_seed = seeds
    policy = None if make_policy is None else make_policy(policy_seed)
    with closing(make_env()) as env:
        return collect(env, steps, policy, seed, episode_steps)
