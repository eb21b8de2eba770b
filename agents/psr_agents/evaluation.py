"""Measuring a policy's return."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from scipy.special import stdtrit

from psr_gym import checks
from psr_gym.data.collect.actors import actor_of
from psr_gym.data.collect.loop import MAX_STEPS, play, split_seed
from psr_gym.data.collect.players import player_of
from psr_gym.data.collect.recorder import Recorder
from psr_gym.data.episodes import Episodes

MAX_EPISODES = 10_000_000
DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The returns of some episodes, as `evaluate` measured them.

    Attributes:
        returns: Each episode's return, discounted as `evaluate` was asked to.
        reward_sums: Each episode's plain sum of rewards.
        lengths: Each episode's number of steps.
        n_cut: How many episodes had not ended at `max_steps`. Their returns count up to there.

    Examples:
        >>> result = psr_agents.evaluate(gym.make("CartPole-v1"), None, episodes=20, seed=0)
        >>> low, high = result.interval
        >>> low < result.mean < high, result.returns.shape
        (True, (20,))
    """

    returns: np.ndarray
    reward_sums: np.ndarray
    lengths: np.ndarray
    n_cut: int

    @property
    def mean(self) -> float:
        """The mean of the `returns`."""
        return float(self.returns.mean())

    @property
    def margin(self) -> float:
        """Half the width of Student's 95% confidence interval; infinite for one episode."""
        return student_margin(self.returns)

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and the upper end of the mean's 95% confidence interval."""
        return self.mean - self.margin, self.mean + self.margin

    @property
    def undiscounted(self) -> Self:
        """The same evaluation, with the plain sums of rewards as its returns."""
        return replace(self, returns=self.reward_sums)

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        cut = f", {self.n_cut:,} cut at {self.lengths.max():,} steps" if self.n_cut else ""
        details = f"95% confidence, {len(self.returns):,} episodes{cut}"
        return f"mean return {self.mean:.5g} +/- {self.margin:.3g} ({details})"


def student_margin(scores: np.ndarray) -> float:
    count = len(scores)
    if count < 2:
        return math.inf
    return float(stdtrit(count - 1, 0.975) * scores.std(ddof=1) / math.sqrt(count))


def evaluate(
    env: gym.Env | VectorEnv,
    agent: Any,
    episodes: int = 100,
    seed: int | None = None,
    discount: float = 1.0,
    max_steps: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Play whole episodes with a policy, and measure their returns.

    Args:
        env: A single or a vector environment. Pass the bare one for a `Policy`, and for an agent
            one that is wrapped with its tracker.
        agent: A `Policy`, an agent, a callable `policy(observation, info)`, or None for random
            allowed actions. Its `reset()`, if it has one, is called before each episode.
        episodes: How many episodes to play, over all copies of a vector environment.
        seed: Seeds the environment and any random actions. None gives other episodes each time.
        discount: The discount factor of the returns. The first reward is not discounted.
        max_steps: Cut an episode that has not ended by then. None takes the environment's own
            step limit, or 10,000 if it has none.
        progress: Called with the number of episodes done.

    Returns:
        The returns, with their mean and its confidence interval.

    Raises:
        ValueError: If an argument is out of range, or the agent was fitted on other spaces.

    Examples:
        >>> def always_up(observation, info):
        ...     return 0
        >>> env = gym.make("CliffWalking-v1")
        >>> result = psr_agents.evaluate(env, always_up, episodes=2, max_steps=10)
        >>> result.mean, result.n_cut
        (-10.0, 2)
    """
    checks.real_number("discount", discount, high=1)
    if max_steps is None:
        max_steps = step_limit(env) or DEFAULT_MAX_STEPS
    played, n_cut = play_episodes(env, agent, episodes, seed, max_steps, progress)
    return Evaluation(played.returns(discount), played.returns(), played.lengths, n_cut)


def play_episodes(
    env: gym.Env | VectorEnv,
    agent: Any,
    episodes: int,
    seed: int | None,
    max_steps: int,
    progress: Callable[[int], None] | None = None,
) -> tuple[Episodes, int]:
    """So many episodes, without their observations, and how many of them had to be cut."""
    checks.whole_number("episodes", episodes, high=MAX_EPISODES)
    checks.whole_number("max_steps", max_steps, high=MAX_STEPS)
    (seed, rng), player = split_seed(seed), player_of(env)
    player.episode_steps, recorder = max_steps, Recorder(player, observations=False)
    # Each copy has a fixed share, since the first episodes to end would be the short ones.
    shares = [len(range(copy, episodes, player.n_copies)) for copy in range(player.n_copies)]
    reported = 0

    def is_done() -> bool:
        nonlocal reported
        if player.n_episodes == reported:
            return False
        reported, done = (
            player.n_episodes,
            sum(map(min, map(len, player.endings), shares, strict=True)),
        )
        if progress is not None:
            progress(done)
        return done == episodes

    play(player, actor_of(agent, player, rng), recorder, seed, is_done)
    played, copies = recorder.episodes(), recorder.episode_starts()[1]
    played = played[np.arange(len(copies)) - copies.searchsorted(copies) < np.take(shares, copies)]
    n_ended = sum(sum(own[:share]) for own, share in zip(player.endings, shares, strict=True))
    return played, episodes - n_ended


def step_limit(env: Any) -> int | None:
    """The limit of the environment's outermost `TimeLimit` wrapper, if it has one."""
    if isinstance(env, VectorEnv):
        inner = env.unwrapped
        if isinstance(inner, SyncVectorEnv):
            return step_limit(inner.envs[0])
        if isinstance(inner, AsyncVectorEnv):
            is_limited = all(inner.call("has_wrapper_attr", "_max_episode_steps"))
            return max(inner.get_attr("_max_episode_steps")) if is_limited else None
        stated = env.spec and env.spec.kwargs.get("max_episode_steps", env.spec.max_episode_steps)
        return stated if stated and stated > 0 else None
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps  # `spec` is None unless gym.make built the environment.
        env = env.env
    return None
