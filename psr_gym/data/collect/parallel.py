"""Gathering episodes in shards, on several workers."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from psr_gym import checks, workers
from psr_gym.data.collect.loop import checked_budget, collect, split_seed
from psr_gym.data.episodes import Episodes
from psr_gym.data.shards import Shards, shard_path, unused_folder
from psr_gym.storage import FilePath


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
) -> Shards:
    """`collect_in_parallel`, where each worker writes its shards to `folder` and returns none."""
    tasks = _shard_tasks(make_env, steps, make_policy, seed, episode_steps, shard_steps)
    folder = unused_folder(folder)
    _in_processes(
        [partial(_save, task, shard_path(folder, number)) for number, task in enumerate(tasks)],
        n_jobs,
    )
    return Shards(folder)


def _in_processes(tasks: Sequence[Callable[[], Any]], n_jobs: int) -> list[Any]:
    return list(workers.stream(tasks, n_jobs))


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
    steps, _ = checked_budget(steps, episode_steps)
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
