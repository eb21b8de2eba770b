"""The simulator of any `POMDP`."""

import math

import gymnasium as gym
import numpy as np

from psr_gym.envs.base import PLACE, RESTART, SYMBOL, CompiledEnv
from psr_gym.envs.pictures import BACKGROUND, Board
from psr_gym.envs.pomdp.arrays import POMDP
from psr_gym.envs.streams import uniform
from psr_gym.jit import kernel

_IDLE, _STATE, _OBSERVATION = (70, 74, 92), (255, 200, 40), (70, 190, 255)


class TabularEnv(CompiledEnv):
    """An environment that simulates any `POMDP` given as arrays.

    ## Description
    Each step draws the next state, then the observation. The model stays available as `pomdp`.
    The picture has a tile for each state above a tile for each observation, the current ones lit.

    ## Actions
    `Discrete(pomdp.n_actions)`, with `info["action_mask"]` if the model has masks. A masked
    action is still accepted, and does what the model says.

    ## Observations
    `Discrete(pomdp.n_observations)`.

    ## Rewards
    `pomdp.rewards[action, state, next_state, observation]`.

    ## Start
    A state from `pomdp.start`, which shows an observation from `pomdp.reset_emissions`.

    ## End
    Never. Add `gymnasium.wrappers.TimeLimit` for episodes.

    ## Arguments
    This environment has no Gymnasium id, so call the constructor yourself.

    Args:
        pomdp: The POMDP to simulate.
        render_mode: `"ansi"` for text or `"rgb_array"` for pictures. None renders nothing.

    Attributes:
        pomdp: The same POMDP.

    Raises:
        ValueError: If `pomdp` is not a `POMDP`, or `render_mode` is unknown.

    Examples:
        >>> from psr_gym.envs.pomdp import random_pomdp
        >>> from psr_gym.envs.tabular import TabularEnv
        >>> pomdp = random_pomdp(n_states=12, n_actions=3, n_observations=5, seed=0)
        >>> env = gym.wrappers.TimeLimit(TabularEnv(pomdp), 20)
        >>> psr_gym.collect(env, steps=40, seed=0).lengths.tolist()
        [20, 20]
    """

    def __init__(self, pomdp: POMDP, render_mode: str | None = None) -> None:
        if not isinstance(pomdp, POMDP):
            raise ValueError(f"pomdp must be a POMDP, not {type(pomdp).__name__}")
        super().__init__(pomdp.n_actions, 2, render_mode, pomdp.action_masks)
        self.pomdp = pomdp
        self.observation_space = gym.spaces.Discrete(pomdp.n_observations)
        self._tables = (*_sparse_rows(pomdp), pomdp.n_states)

    def advance_batch(
        self, states: np.ndarray, streams: np.ndarray, commands: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        before = states[:, PLACE].copy()
        _advance_all(self._tables, states, streams, commands)
        paid = self.pomdp.rewards[commands.clip(0), before, states[:, PLACE], states[:, SYMBOL]]
        return np.where(commands >= 0, paid, 0.0), np.zeros(len(states), bool)

    def _restart(self) -> None:
        _advance_one(*self._tables, self._state, self._stream, RESTART)

    def _advance(self, action: int) -> tuple[float, bool]:
        before = self._state.item(PLACE)
        place, symbol = _advance_one(*self._tables, self._state, self._stream, action)
        return self.pomdp.rewards.item(action, before, place, symbol), False

    def _text(self, state: np.ndarray) -> str:
        return (
            f"state: {self.pomdp.state_names[state[PLACE]]}\n"
            f"observation: {self.pomdp.observation_names[state[SYMBOL]]}\n"
        )

    def _picture(self, state: np.ndarray) -> np.ndarray:
        n_states, n_observations = self.pomdp.n_states, self.pomdp.n_observations
        most = max(n_states, n_observations)
        width = min(most, max(16, math.isqrt(most)))
        first = (math.ceil(n_states / width) + 1) * width
        tiles = np.full((first + math.ceil(n_observations / width) * width, 3), BACKGROUND)
        tiles[:n_states] = tiles[first : first + n_observations] = _IDLE
        tiles[state[PLACE]], tiles[first + state[SYMBOL]] = _STATE, _OBSERVATION
        return Board(tiles.reshape(-1, width, 3)).pixels


def _sparse_rows(pomdp: POMDP) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every distribution of the model without its zeros, so that a draw ignores their number.

    Row `r` has the outcomes `offsets[r]:offsets[r + 1]`; outcome `i` spans `edges[i:i + 2]`.
    Rows come in blocks of one per state: a block of moves and a block of emissions for the reset,
    then for each action. The reset's moves are the start belief, which only its first row holds.
    """
    blocks = [pomdp.start[None], pomdp.reset_emissions]
    for action in range(pomdp.n_actions):
        blocks += [pomdp.transitions[action], pomdp.emissions[action]]
    counts, outcomes, masses = [np.zeros(1, np.int64)], [], [np.zeros(1)]
    for block in blocks:
        possible, columns = block > 0, np.arange(block.shape[1], dtype=np.int32)
        counts.append(np.pad(possible.sum(axis=1), (0, pomdp.n_states - len(block))))
        outcomes.append(np.broadcast_to(columns, block.shape)[possible])
        masses.append(block[possible])
    edges = np.concatenate(masses)
    return np.concatenate(counts).cumsum(), np.concatenate(outcomes), edges.cumsum(out=edges)


@kernel
def _draw(offsets: np.ndarray, edges: np.ndarray, row: int, chance: float) -> int:
    low, high = offsets[row], offsets[row + 1]
    target = edges[low] + chance * (edges[high] - edges[low])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if edges[middle] <= target else (low, middle)
    return low


@kernel
def _advance_one(
    offsets: np.ndarray,
    outcomes: np.ndarray,
    edges: np.ndarray,
    n_states: int,
    state: np.ndarray,
    stream: np.ndarray,
    command: int,
) -> tuple[int, int]:
    moves = 2 * (command - RESTART) * n_states
    row = moves if command == RESTART else moves + state[PLACE]
    place = outcomes[_draw(offsets, edges, row, uniform(stream))]
    symbol = outcomes[_draw(offsets, edges, moves + n_states + place, uniform(stream))]
    state[PLACE], state[SYMBOL] = place, symbol
    return place, symbol


@kernel
def _advance_all(
    tables: tuple, states: np.ndarray, streams: np.ndarray, commands: np.ndarray
) -> None:
    offsets, outcomes, edges, n_states = tables
    for copy, command in enumerate(commands):
        if command >= RESTART:
            _advance_one(offsets, outcomes, edges, n_states, states[copy], streams[copy], command)
