"""What the loop asks of a method."""

from dataclasses import dataclass

import numpy as np

from psr_agents.policy import Policy
from psr_agents.training.evidence import FAR, NEAR
from psr_gym.data.episodes import Episodes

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
