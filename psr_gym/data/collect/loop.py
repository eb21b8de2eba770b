"""The episode loop, and gathering episodes with it."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.collect.actors import Actor, actor_of
from psr_gym.data.collect.players import Player, player_of
from psr_gym.data.collect.recorder import Recorder
from psr_gym.data.episodes import Episodes

MAX_STEPS = 1_000_000_000


def play(
    player: Player, actor: Actor, recorder: Recorder, seed: int | None, is_done: Callable[[], Any]
) -> None:
    """Reset every copy, and play and record until `is_done()`."""
    arrivals = player.reset(seed)
    while True:
        for steps in arrivals:
            recorder.add(steps)
            actor.observe(steps)
        if is_done():
            return
        arrivals = player.restart() or player.step(actor.choose())


def split_seed(seed: int | None) -> tuple[int | None, np.random.Generator]:
    """The environment's seed, and a generator that is independent of the environment's."""
    seed = None if seed is None else checks.whole_number("seed", seed, low=0)
    return seed, np.random.default_rng(seed).spawn(1)[0]


def checked_budget(steps: int, episode_steps: int | None) -> tuple[int, int]:
    """The steps to take, and the most that one episode may have."""
    steps = checks.whole_number("steps", steps, high=MAX_STEPS)
    limit = steps if episode_steps is None else checks.whole_number("episode_steps", episode_steps)
    return steps, limit


def collect(
    env: gym.Env | gym.vector.VectorEnv,
    steps: int,
    policy: Any = None,
    seed: int | None = None,
    episode_steps: int | None = None,
) -> Episodes:
    """Run a policy in an environment, and record the episodes.

    Args:
        env: A Gymnasium environment or vector environment. It is reset first, and is not closed.
        steps: The total number of steps to record, over all episodes and all copies of a vector
            environment. Such an environment may take a few more, which are dropped.
        policy: What chooses the actions: a `psr_agents.Policy`, an agent, or a callable
            `policy(observation, info)`. A callable sees one copy of a vector environment at a
            time. If it has a `reset()` method, that is called before each episode, and each copy
            gets its own clone. None chooses uniformly among the allowed actions.
        seed: Seeds the first reset and the random actions, but not a policy of your own. None is
            unseeded.
        episode_steps: The most steps of an episode, after which it is truncated and the
            environment is reset. None leaves the endings to the environment.

    Returns:
        Episodes with exactly `steps` steps in all. Those still running at the end are cut short.

    Raises:
        ValueError: If an argument is invalid, a space is not supported, or the environment or the
            policy returns an invalid value. The environment's own exceptions pass through.

    Examples:
        >>> env = gym.make("CartPole-v1")
        >>> psr_gym.collect(env, steps=100, seed=0).n_steps
        100
        >>> pushed = psr_gym.collect(env, 12, lambda observation, info: 1, seed=0, episode_steps=5)
        >>> pushed.lengths.tolist(), pushed[0].actions.tolist()
        ([5, 5, 2], [1, 1, 1, 1, 1])
    """
    return collect_from(player_of(env), steps, policy, seed, episode_steps)


def collect_from(
    player: Player, steps: int, policy: Any, seed: int | None, episode_steps: int | None = None
) -> Episodes:
    """`collect`, in an environment that already has its player."""
    steps, player.episode_steps = checked_budget(steps, episode_steps)
    (seed, rng), recorder = split_seed(seed), Recorder(player)
    actor = player.primed(actor_of(policy, player, rng))
    play(player, actor, recorder, seed, lambda: player.n_steps >= steps)
    return recorder.episodes(steps)
