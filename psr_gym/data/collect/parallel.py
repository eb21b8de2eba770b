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
    """Record episodes as `collect` does, on several processes or on a cluster.

    The steps are split evenly into *shards*, each with its own environment, policy and seed. So
    the result does not depend on the number of workers. The work runs through joblib, and
    `joblib.parallel_config` can send it to another backend, such as Dask.

    Args:
        make_env: A Gymnasium id, or a function without arguments that makes an environment or a
            vector environment.
        steps: The total number of steps to record.
        make_policy: A function that takes an integer seed and returns one shard's policy, of any
            kind that `collect` takes. None chooses uniformly among the allowed actions.
        seed: The seed from which each shard's seeds are drawn. None is unseeded.
        episode_steps: The most steps of an episode. None leaves the endings to the environment.
        n_jobs: The number of workers, as in joblib: -1 uses all cores, and 1 this process alone.
        shard_steps: The most steps in a shard. An episode that is running when its shard is full
            is truncated. A shard has one worker, so lower this to spread a small job.

    Returns:
        The episodes of all shards in order, with exactly `steps` steps in all.

    Raises:
        ValueError: If `make_env` is neither an id nor a function, or as for `collect`.

    Examples:
        >>> episodes = psr_gym.collect_in_parallel(
        ...     "CartPole-v1", steps=200, seed=0, n_jobs=1, shard_steps=100
        ... )
        >>> episodes.n_steps
        200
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
    """Record episodes in parallel straight to disk, for data that is too large for memory.

    It works as `collect_in_parallel` does, except that each worker saves its shards as files.

    Args:
        folder: Where to write. It is created if need be, and must not hold shards already. On a
            cluster, every worker must see it at the same path.
        make_env: A Gymnasium id, or a function without arguments that makes an environment or a
            vector environment.
        steps: The total number of steps to record.
        make_policy: A function that takes an integer seed and returns one shard's policy, of any
            kind that `collect` takes. None chooses uniformly among the allowed actions.
        seed: The seed from which each shard's seeds are drawn. None is unseeded.
        episode_steps: The most steps of an episode. None leaves the endings to the environment.
        n_jobs: The number of workers, as in joblib: -1 uses all cores, and 1 this process alone.
        shard_steps: The most steps in a file. An episode that is running when its file is full is
            truncated.

    Returns:
        The files as `Shards`, which `learn` takes in place of `Episodes`.

    Raises:
        ValueError: If the folder holds shards or cannot be created, or as for
            `collect_in_parallel`.

    Examples:
        >>> shards = psr_gym.collect_shards(
        ...     "cartpole", "CartPole-v1", steps=200, seed=0, n_jobs=1, shard_steps=100
        ... )
        >>> len(shards.paths), shards.n_steps
        (2, 200)
    """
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
