"""What the loop asks of a method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psr_agents.policy import Policy
from psr_agents.training.evidence import FAR, NEAR
from psr_gym.checks import LimitError
from psr_gym.data.episodes import Episodes

SETBACKS = (LimitError, np.linalg.LinAlgError, FloatingPointError)
"""The errors of a method that other methods, or other data, may well not meet."""

LATE = 2
"""From this precedence on, a horizon sits out the first rounds."""


@dataclass(frozen=True, eq=False)
class Task:
    """What a method is asked to solve in one round.

    Attributes:
        episodes: All so far. Those of the method's earlier rounds come first, unchanged.
        discount: What to plan with. A round may ask for several, with the very same `episodes`.
        rng: The source of all the method's chance, so that a seed repeats a run.
        reward_input: Whether the policy may read the rewards that it gets.
        endless: Whether episodes never end, so that a policy must outlast those so far.
    """

    episodes: Episodes
    discount: float
    rng: np.random.Generator
    reward_input: bool = True
    endless: bool = False


class Method:
    """Turns episodes into a policy. A subclass implements `learn`.

    The loop works on a deep copy, which may keep what it has learned from round to round. It
    raises `psr_gym.LimitError` if the problem is too large for it, and is then left out.

    Attributes:
        looks_ahead: Whether it plans with the task's discount.
    """

    looks_ahead = True

    @property
    def name(self) -> str:
        """What the curve and the result call it."""
        return type(self).__name__

    def precedence(self, episodes: Episodes) -> dict[int, int]:
        """The horizons to try it at, given the first episodes. Lower numbers are tried sooner.
        With none, it takes part only if no other method does."""
        return {NEAR: 0, FAR: 1} if self.looks_ahead else {NEAR: 1}

    def learn(self, task: Task) -> Policy:
        raise NotImplementedError

    def explorer(self, task: Task, learned: Policy) -> Policy | None:
        """The policy to explore with, or None for random play. By default, the one just learned."""
        return learned


def learned_by(method: Method, task: Task) -> Policy:
    """The method's policy, checked against the task."""
    policy = method.learn(task)
    if not isinstance(policy, Policy):
        raise ValueError(f"{method.name}.learn must return a Policy, not {policy!r:.60}")
    if policy.needs_rewards and not task.reward_input:
        raise ValueError(
            f"{method.name} made a policy that needs rewards, but reward_input is False"
        )
    return policy


def checked_methods(methods: Sequence[Method]) -> Sequence[Method]:
    is_list = isinstance(methods, list | tuple) and methods
    if not (is_list and all(isinstance(method, Method) for method in methods)):
        raise ValueError(
            f"methods must be a list such as [Planning(), QLearning()], not {methods!r:.60}"
        )
    if len({method.name for method in methods}) < len(methods):
        raise ValueError("each method needs a name of its own")
    return methods
