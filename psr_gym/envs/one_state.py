"""The one-state environment of Grinberg et al., and the policy that explores it unevenly."""

from typing import Any

import numpy as np

from psr_gym.checks import real_number, whole_number
from psr_gym.envs.pomdp.arrays import POMDP, always_shown
from psr_gym.envs.tabular import TabularEnv

LEFT, RIGHT = 0, 1


class OneStateEnv(TabularEnv):
    """A system of rank 1 that looks larger when one action is rarely tried.

    ## Description
    There is nothing to remember. With data from `TwoModePolicy`, some entries of the system
    dynamics matrix are noisy and others missing.

    ## Actions
    `Discrete(2)`: 0 left, 1 right.

    ## Observations
    `Discrete(2)`. Left gives 0 or 1 with equal probability; right always gives 0.

    ## Rewards
    Always 0.

    ## Start
    `reset` shows 0.

    ## End
    Truncation after `episode_length` steps.

    ## Arguments
    - `episode_length`: the default of 4 holds a history, a step and a test of length 2.
    """

    def __init__(self, episode_length: int = 4, render_mode: str | None = None) -> None:
        self.episode_length = whole_number("episode_length", episode_length)
        self._steps = 0
        pomdp = POMDP(
            transitions=np.ones((2, 1, 1)),
            emissions=np.array([[[0.5, 0.5]], [[1.0, 0.0]]]),
            rewards=np.zeros(1),
            start=np.ones(1),
            reset_emissions=always_shown(0, n_states=1, n_observations=2),
            action_names=("left", "right"),
        )
        super().__init__(pomdp, render_mode)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, _, info = super().step(action)
        self._steps += 1
        return observation, reward, terminated, self._steps >= self.episode_length, info

    def _restart(self) -> None:
        super()._restart()
        self._steps = 0


class TwoModePolicy:
    """Alternates between two modes: right with probability `1 / k`, then left for certain."""

    def __init__(self, k: float = 100, seed: int | None = None) -> None:
        self.k = real_number("k", k, low=1)
        self._generator = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._may_go_right = True

    def __call__(self, observation: Any, info: dict[str, Any]) -> int:
        goes_right = self._may_go_right and self._generator.random() < 1 / self.k
        self._may_go_right = not self._may_go_right
        return RIGHT if goes_right else LEFT
