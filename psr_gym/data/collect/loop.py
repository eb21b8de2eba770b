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
    """Gather exactly `steps` steps.

    In a vector environment, the policy sees one copy at a time, and a policy with a `reset` is
    cloned for each copy. The steps of the last batch that are past `steps` are left out.

    Args:
        policy: An agent, or a callable `policy(observation, info)`. Its `reset()`, if it has one,
            is called before each episode. By default, uniform over the allowed actions.
        episode_steps: Cut each episode after this many steps.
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
