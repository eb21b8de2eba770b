"""PocMan as a Gymnasium environment, and its reference policy."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym.checks import one_of
from psr_gym.envs.base import PLACE, SYMBOL, CompiledEnv
from psr_gym.envs.batched import BatchedEnv
from psr_gym.envs.pocman import drawing, rules
from psr_gym.envs.pocman.mazes import MAZES
from psr_gym.envs.streams import new_stream


class PocManEnv(CompiledEnv):
    """Eat the food in a maze with ghosts, sensing only what is close.

    ## Description
    The game of Silver and Veness (2010), with the rules of their implementation. Ghosts wander,
    and chase PocMan when near. For 14 steps after he eats a pill they flee, and can be eaten.

    ## Actions
    `Discrete(4)`: 0 north, 1 east, 2 south, 3 west. `info["action_mask"]` excludes moves into a
    wall, which are still accepted.

    ## Observations
    `MultiBinary(10)`, or `Discrete(1024)` in which bit i is worth 2**i. Death shows all zeros.
    - Bits 0 to 3: a ghost is in sight to the north, east, south, west.
    - Bits 4 to 7: north, east, south, west is open.
    - Bit 8: there is food in the 3 x 3 block around PocMan, before he eats.
    - Bit 9: a ghost is within a Manhattan distance of 2.

    ## Rewards
    -1 a step, plus -25 for a wall, +10 for food or a pill, +25 for a ghost eaten, -100 for death,
    and +1000 in place of +10 for the last food.

    ## Start
    Fixed cells for PocMan and the ghosts. Each cell that may hold food does with probability 0.5.
    `reset` shows what PocMan senses there.

    ## End
    Termination on death or on the last food. Truncation after 1,000 steps.

    ## Arguments
    `gymnasium.make("psr_gym/PocMan-v0", ...)` passes its keywords to the constructor.

    Args:
        maze: `"micro"` (7 x 7 cells, 1 ghost), `"mini"` (10 x 10, 3 ghosts) or `"full"` (17 x 19,
            4 ghosts).
        observation: `"bits"` for `MultiBinary(10)`, or `"integer"` for `Discrete(1024)`.
        render_mode: `"ansi"` for text or `"rgb_array"` for pictures. None renders nothing.

    Raises:
        ValueError: If an argument is not one of the values given here.

    Examples:
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> bits, info = env.reset(seed=0)
        >>> bits[4:8].tolist() == info["action_mask"].tolist()  # The open directions
        True
    """

    def __init__(
        self, maze: str = "full", observation: str = "bits", render_mode: str | None = None
    ) -> None:
        one_of("maze", maze, *MAZES)
        one_of("observation", observation, "bits", "integer")
        self.maze = MAZES[maze].copy()
        super().__init__(4, rules.STATE_SIZE, render_mode, masks=_bits(self.maze["exits"], 4))
        if observation == "bits":
            self.observation_space = gym.spaces.MultiBinary(rules.N_BITS)
            self.observations = _bits(np.arange(2**rules.N_BITS), rules.N_BITS)
        else:
            self.observation_space = gym.spaces.Discrete(2**rules.N_BITS)

    def snapshot(self) -> np.ndarray:
        """Copy the whole hidden state of the game, for planning by simulation.

        Returns:
            An array for `restore`. It holds no random state, so each replay has its own future.

        Raises:
            gymnasium.error.ResetNeeded: If `reset` has not been called.
        """
        self._require_reset()
        return self._state.copy()

    def restore(self, snapshot: np.ndarray) -> tuple[Any, dict[str, Any]]:
        """Put the game back into an earlier state. A `TimeLimit` wrapper's count is not rewound.

        Args:
            snapshot: An array from `snapshot` on the same maze.

        Returns:
            The observation and the info of that state.

        Raises:
            gymnasium.error.ResetNeeded: If `reset` has not been called.
            ValueError: If the array is not a valid state of this maze.
        """
        self._require_reset()
        if not self._is_state(np.asarray(snapshot)):
            raise ValueError("snapshot must come from snapshot() on the same maze")
        self._state[:] = snapshot
        return self._show()

    def advance_batch(
        self, states: np.ndarray, streams: np.ndarray, commands: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return rules.advance_all(self.maze, states, streams, commands)

    def _restart(self) -> None:
        rules.restart(self.maze, self._state, self._stream)

    def _advance(self, action: int) -> tuple[float, bool]:
        return rules.step(self.maze, self._state, self._stream, action)[1:]

    def _text(self, state: np.ndarray) -> str:
        return drawing.text(self.maze, state)

    def _picture(self, state: np.ndarray) -> np.ndarray:
        return drawing.picture(self.maze, state)

    def _is_state(self, state: np.ndarray) -> bool:
        """Kernels index without bounds checks, so a foreign array must not reach them."""
        if state.shape != self._state.shape or state.dtype.kind != "i":
            return False
        values, exits = state.tolist(), self.maze["exits"]
        cells = [values[PLACE], *values[rules.GHOSTS : rules.GHOSTS + self.maze["n_ghosts"]]]
        directions = [values[rules.LAST_ACTION], *values[rules.HEADINGS : rules.FOOD]]
        return (
            all(0 <= cell < len(exits) and exits[cell] for cell in cells)
            and all(rules.NO_DIRECTION <= direction < 4 for direction in directions)
            and 0 <= values[SYMBOL] < 2**rules.N_BITS
            and 0 <= values[rules.POWER] <= rules.POWER_STEPS
            and not (state[rules.FOOD :] & ~(self.maze["food"] | self.maze["pills"])).any()
        )


batched_pocman = partial(BatchedEnv, PocManEnv)


class RolloutPolicy:
    """The heuristic rollout policy of the POMCP planner, as a baseline for PocMan.

    It reads from the environment whether a pill is in effect, which no observation tells an agent.
    Pass it to `collect` or `evaluate` together with that same environment.

    Args:
        env: The PocMan environment that it will act in, with or without wrappers.
        seed: Seeds the policy's draws. None is unseeded.

    Raises:
        ValueError: If `env` is not PocMan.

    Examples:
        >>> from psr_gym.envs.pocman import RolloutPolicy
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> psr_gym.collect(env, 100, RolloutPolicy(env, seed=0), seed=0).n_steps
        100
    """

    def __init__(self, env: gym.Env, seed: int | None = None) -> None:
        if not isinstance(env.unwrapped, PocManEnv):
            raise ValueError(f"env must be PocMan, not {env.unwrapped}")
        self._game, self._stream = env.unwrapped, new_stream(seed)

    def __call__(self, observation: Any, info: dict[str, Any]) -> int:
        return rules.rollout_action(self._game.maze, self._game.snapshot(), self._stream)


def _bits(numbers: np.ndarray, count: int) -> np.ndarray:
    return (numbers[:, None] >> np.arange(count) & 1).astype(np.int8)
