"""Measuring a policy's return."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from scipy.special import stdtrit

from psr_gym import checks
from psr_gym.data.collect.loop import MAX_STEPS, RandomPolicy, as_callable, split_seed

MAX_EPISODES = 10_000_000
DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The returns of some episodes.

    Attributes:
        returns: (episodes,), discounted as `evaluate` was asked to.
        reward_sums, lengths: (episodes,).
        n_cut: How many episodes had not ended at `max_steps`. Their returns count up to there.
    """

    returns: np.ndarray
    reward_sums: np.ndarray
    lengths: np.ndarray
    n_cut: int

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def margin(self) -> float:
        """Half the width of Student's 95% confidence interval; infinite for one episode."""
        count = len(self.returns)
        if count < 2:
            return math.inf
        return float(stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / math.sqrt(count))

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin, self.mean + self.margin

    @property
    def undiscounted(self) -> Self:
        return replace(self, returns=self.reward_sums)

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        cut = f", {self.n_cut:,} cut at {self.lengths.max():,} steps" if self.n_cut else ""
        details = f"95% confidence, {len(self.returns):,} episodes{cut}"
        return f"mean return {self.mean:.5g} +/- {self.margin:.3g} ({details})"


def evaluate(
    env: gym.Env,
    agent: Any,
    episodes: int = 100,
    seed: int | None = None,
    discount: float = 1.0,
    max_steps: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Play whole episodes and measure their returns.

    Args:
        agent: An agent, a callable `policy(observation, info)`, or None for random allowed
            actions. Its `reset()`, if it has one, is called before each episode.
        max_steps: Cut an episode that has not ended by then. By default, the environment's own
            step limit, or 10,000 if it has none.
        progress: Called with the number of episodes done.
    """
    checks.whole_number("episodes", episodes, high=MAX_EPISODES)
    checks.real_number("discount", discount, high=1)
    if max_steps is None:
        max_steps = step_limit(env) or DEFAULT_MAX_STEPS
    checks.whole_number("max_steps", max_steps, high=MAX_STEPS)
    seed, rng = split_seed(seed)
    choose = RandomPolicy(env.action_space, rng) if agent is None else as_callable(agent)
    returns, reward_sums = np.zeros((2, episodes))
    lengths, n_cut = np.zeros(episodes, int), 0
    for episode in range(episodes):
        observation, info = env.reset(seed=None if episode else seed)
        if hasattr(agent, "reset"):
            agent.reset()
        discounted, total, steps, ended = 0.0, 0.0, 0, False
        while not ended and steps < max_steps:
            observation, reward, terminated, truncated, info = env.step(choose(observation, info))
            discounted += discount**steps * float(reward)
            total += float(reward)
            steps += 1
            ended = terminated or truncated
        returns[episode], reward_sums[episode], lengths[episode] = discounted, total, steps
        n_cut += not ended
        if progress is not None:
            progress(episode + 1)
    return Evaluation(returns, reward_sums, lengths, n_cut)


def step_limit(env: gym.Env) -> int | None:
    """The limit of the environment's outermost `TimeLimit` wrapper, if it has one."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps  # `spec` is None unless gym.make built the environment.
        env = env.env
    return None
