"""The one-state environment of Grinberg et al., and the policy that explores it unevenly."""

from typing import Any

import numpy as np

from psr_gym.checks import real_number, whole_number
from psr_gym.envs.pomdp.arrays import POMDP, always_shown
from psr_gym.envs.tabular import TabularEnv

LEFT, RIGHT = 0, 1


class OneStateEnv(TabularEnv):
    """A system with one hidden state, which seems to have more if an action is rarely tried.

    ## Description
    There is nothing to remember, so a good learner finds a model of rank 1. With data from
    `TwoModePolicy`, some of the probabilities that a spectral learner estimates are noisy and
    others are missing, and it may mistake that noise for further states.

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
    `gymnasium.make("psr_gym/OneState-v0", ...)` passes its keywords to the constructor.

    Args:
        episode_length: The steps of an episode. The default of 4 gives a spectral learner a step of
            history, one more step, and a future of two steps.
        render_mode: `"ansi"` for text or `"rgb_array"` for pictures. None renders nothing.

    Raises:
        ValueError: If `episode_length` is not a positive integer, or `render_mode` is unknown.

    Examples:
        >>> env = gym.make("psr_gym/OneState-v0", episode_length=2)
        >>> observation, info = env.reset(seed=0)
        >>> env.step(1)
        (0, 0.0, False, False, {})
        >>> env.step(1)
        (0, 0.0, False, True, {})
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
    """A policy for `OneStateEnv` that seldom goes right, so that its data covers actions unevenly.

    On an episode's first step, and on every second step after it, it goes right with probability
    `1 / k`. Otherwise it goes left. Pass it to `collect` as the `policy`.

    Args:
        k: How rare going right is. It must be at least 1.
        seed: Seeds the policy's draws. None is unseeded.

    Raises:
        ValueError: If `k` is less than 1.

    Examples:
        >>> from psr_gym.envs.one_state import TwoModePolicy
        >>> env = gym.make("psr_gym/OneState-v0")
        >>> psr_gym.collect(env, 4, TwoModePolicy(k=1), seed=0)[0].actions.tolist()
        [1, 0, 1, 0]
    """

    def __init__(self, k: float = 100, seed: int | None = None) -> None:
        self.k = real_number("k", k, low=1)
        self._generator = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Begin an episode. `collect` calls this."""
        self._may_go_right = True

    def __call__(self, observation: Any, info: dict[str, Any]) -> int:
        goes_right = self._may_go_right and self._generator.random() < 1 / self.k
        self._may_go_right = not self._may_go_right
        return RIGHT if goes_right else LEFT
