"""PocMan's rules as kernels, with the quirks of the reference implementation.

`maze` is a record from `MAZES`, `state` is `STATE_SIZE` int32 values that change in place, and
`stream` comes from `new_stream`. Other kernels can call these; nothing here checks its arguments.
"""

import numpy as np

from psr_gym.envs.base import PLACE, RESTART, SYMBOL
from psr_gym.envs.pocman.mazes import EAST, MAX_GHOSTS, MAX_HEIGHT, NORTH, SOUTH, STRIDE, WEST
from psr_gym.envs.streams import random_bits
from psr_gym.jit import inner_kernel, kernel

# The state, after PocMan's cell (PLACE) and the last observation (SYMBOL).
LAST_ACTION, POWER, GHOSTS = 2, 3, 4
HEADINGS = GHOSTS + MAX_GHOSTS
FOOD = HEADINGS + MAX_GHOSTS  # a set of cells for each row
STATE_SIZE = FOOD + MAX_HEIGHT

NO_DIRECTION = -1
POWER_STEPS = 15
N_BITS, _EXIT_BITS, _SMELL_BIT, _HEARING_BIT = 10, 4, 8, 9
_STEP, _BUMP, _DEATH, _EAT_GHOST, _EAT_FOOD, _CLEAR = -1.0, -25.0, -100.0, 25.0, 10.0, 1000.0


@kernel
def restart(maze: np.void, state: np.ndarray, stream: np.ndarray) -> int:
    """Begin an episode. Returns what PocMan senses on the start cell."""
    state[PLACE], state[LAST_ACTION], state[POWER] = maze["start"], NO_DIRECTION, 0
    for ghost in range(MAX_GHOSTS):
        state[GHOSTS + ghost], state[HEADINGS + ghost] = maze["ghost_starts"][ghost], NO_DIRECTION
    for y in range(MAX_HEIGHT):
        state[FOOD + y] = maze["pills"][y] | (maze["food"][y] & random_bits(stream))
    state[SYMBOL] = _sense(maze, state)
    return state[SYMBOL]


@kernel
def step(
    maze: np.void, state: np.ndarray, stream: np.ndarray, action: int
) -> tuple[int, float, bool]:
    """Play an action. Returns the observation, the reward and whether the episode ended."""
    cell = maze["neighbours"][state[PLACE], action]
    reward = _STEP + _BUMP * (cell == state[PLACE])
    state[PLACE], state[LAST_ACTION], state[POWER] = cell, action, max(state[POWER] - 1, 0)

    toucher = -1
    for ghost in range(maze["n_ghosts"]):
        before, heading = state[GHOSTS + ghost], state[HEADINGS + ghost]
        after, heading = _move_ghost(maze, before, heading, cell, state[POWER], random_bits(stream))
        state[GHOSTS + ghost], state[HEADINGS + ghost] = after, heading
        if before == cell or after == cell:
            toucher = ghost
    if toucher >= 0:
        if state[POWER] == 0:
            state[SYMBOL] = 0
            return 0, reward + _DEATH, True
        reward += _EAT_GHOST
        state[GHOSTS + toucher], state[HEADINGS + toucher] = maze["ghost_starts"][0], NO_DIRECTION

    state[SYMBOL] = observation = _sense(maze, state)
    y, x = divmod(cell, STRIDE)
    if state[FOOD + y] >> x & 1:
        state[FOOD + y] ^= 1 << x
        food_left = 0
        for row in range(MAX_HEIGHT):
            food_left |= state[FOOD + row]
        if not food_left:
            return observation, reward + _CLEAR, True
        reward += _EAT_FOOD
        if maze["pills"][y] >> x & 1:
            state[POWER] = POWER_STEPS
    return observation, reward, False


@kernel
def advance_all(
    maze: np.void, states: np.ndarray, streams: np.ndarray, commands: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rewards, terminated = np.zeros(len(states)), np.zeros(len(states), np.bool_)
    for copy, command in enumerate(commands):
        if command >= 0:
            _, rewards[copy], terminated[copy] = step(maze, states[copy], streams[copy], command)
        elif command == RESTART:
            restart(maze, states[copy], streams[copy])
    return rewards, terminated


@kernel
def rollout_action(maze: np.void, state: np.ndarray, stream: np.ndarray) -> int:
    """The rollout rule of POMCP: avoid ghosts in sight and do not turn back, or else hunt."""
    legal, ghosts_seen = maze["exits"][state[PLACE]], state[SYMBOL] & 0b1111
    if state[LAST_ACTION] == NO_DIRECTION:
        preferred = 0
    elif state[POWER] > 0 and ghosts_seen >> NORTH & 1:  # only north triggers it in the original
        preferred = ghosts_seen
    else:
        preferred = _without_reverse(legal & ~ghosts_seen, state[LAST_ACTION])
    return _pick(preferred if preferred else legal, random_bits(stream))


@inner_kernel
def _move_ghost(
    maze: np.void, cell: int, heading: int, pocman: int, power: int, bits: int
) -> tuple[int, int]:
    """The ghost's next cell and heading. Only a random move leaves a heading."""
    options = _without_reverse(maze["exits"][cell], heading)
    north, east = _offset(pocman, cell)
    near, slips = abs(north) + abs(east) < maze["ghost_range"], bits & 0b11 == 0
    if not near or (slips and not power):
        direction = _pick(options, bits)
        return maze["neighbours"][cell, direction], direction
    if slips and heading != NO_DIRECTION:
        return cell, NO_DIRECTION
    # A fleeing ghost takes no score below 0; a chasing one takes the lowest. Later ties win.
    sign, best, target = (1, 0, cell) if power else (-1, -STRIDE, cell)
    for direction, score in enumerate((north, east, -north, -east)):
        if options >> direction & 1 and sign * score >= best:
            best, target = sign * score, maze["neighbours"][cell, direction]
    return target, NO_DIRECTION


@inner_kernel
def _sense(maze: np.void, state: np.ndarray) -> int:
    cell = state[PLACE]
    observation = maze["exits"][cell] << _EXIT_BITS
    for ghost in range(maze["n_ghosts"]):
        north, east = _offset(cell, state[GHOSTS + ghost])
        distance = abs(north) + abs(east)
        observation |= (distance <= 2) << _HEARING_BIT
        if (north == 0) != (east == 0):
            direction = NORTH if north > 0 else SOUTH if north < 0 else EAST if east > 0 else WEST
            observation |= (distance <= maze["sight"][cell, direction]) << direction
    y, x = divmod(cell, STRIDE)
    food = state[FOOD + max(y - 1, 0)] | state[FOOD + y] | state[FOOD + min(y + 1, MAX_HEIGHT - 1)]
    return observation | (food & (0b111 << x >> 1) != 0) << _SMELL_BIT


@inner_kernel
def _offset(origin: int, cell: int) -> tuple[int, int]:
    """How far north and east of `origin` a cell lies."""
    return cell // STRIDE - origin // STRIDE, cell % STRIDE - origin % STRIDE


@inner_kernel
def _without_reverse(directions: int, heading: int) -> int:
    return directions if heading == NO_DIRECTION else directions & ~(1 << (heading ^ 2))


@inner_kernel
def _pick(directions: int, bits: int) -> int:
    """One of the directions, chosen by the top 32 of 53 random bits."""
    count = (directions & 1) + (directions >> 1 & 1) + (directions >> 2 & 1) + (directions >> 3)
    for _ in range((bits >> 21) * count >> 32):
        directions &= directions - 1
    lowest = directions & -directions
    return int(lowest > 1) + int(lowest > 2) + int(lowest > 4)  # NumPy's booleans add as `or`.
