"""PocMan's mazes, as records that kernels can read.

Cell `y * STRIDE + x` counts from the bottom left. A set of directions, or of the cells in a row,
is the bits of an integer.
"""

import numpy as np

NORTH, EAST, SOUTH, WEST = range(4)
STRIDE, MAX_HEIGHT, MAX_GHOSTS = 32, 19, 4

MAZE = np.dtype(
    [
        ("width", np.int32),
        ("height", np.int32),
        ("start", np.int32),
        ("n_ghosts", np.int32),
        ("ghost_range", np.int32),
        ("ghost_starts", np.int32, MAX_GHOSTS),  # the first is also the home of eaten ghosts
        ("food", np.int32, MAX_HEIGHT),  # by row: the cells that may hold food
        ("pills", np.int32, MAX_HEIGHT),
        ("exits", np.int32, MAX_HEIGHT * STRIDE),  # the open directions; none from a wall
        ("neighbours", np.int32, (MAX_HEIGHT * STRIDE, 4)),  # the cell itself where blocked
        ("sight", np.int32, (MAX_HEIGHT * STRIDE, 4)),  # cells up to the first wall or the edge
    ]
)

# Walls are "#", cells that may hold food ".", pills "o", and bare passages "-".
_MICRO = """
.......
..#.#..
.#...#.
...#...
.#...#.
..#.#..
.......
"""
_MINI = """
....##....
.##.##.##.
.#......#.
...#..#...
.#.#--#.#.
.#.#--#.#.
...####...
.#......#.
.##.##.##.
....##....
"""
_FULL = """
.................
.##.###.#.###.##.
o...............o
.##.#.#####.#.##.
....#...#...#....
###.###.#.###.###
###.#-------#.###
###.#-#---#-#.###
---.#-#---#-#.---
###.#-#####-#.###
###.#-------#.###
###.#.#####.#.###
.................
.##.###.#.###.##.
o.#...........#.o
#.#.#.#####.#.#.#
....#...#...#....
.######.#.######.
.................
"""


def _build(
    plan: str,
    start: tuple[int, int],
    ghosts: list[tuple[int, int]],
    ghost_range: int,
    tunnel_row: int | None = None,
) -> np.void:
    rows = plan.split()[::-1]
    width, height = len(rows[0]), len(rows)
    passages = {(x, y) for x, y in np.ndindex(width, height) if rows[y][x] != "#"}
    maze = np.zeros(1, MAZE)[0]
    maze["width"], maze["height"], maze["start"] = width, height, start[1] * STRIDE + start[0]
    maze["n_ghosts"], maze["ghost_range"] = len(ghosts), ghost_range
    maze["ghost_starts"][: len(ghosts)] = [y * STRIDE + x for x, y in ghosts]
    for x, y in passages:
        cell = y * STRIDE + x
        maze["food"][y] |= (rows[y][x] == ".") << x
        maze["pills"][y] |= (rows[y][x] == "o") << x
        for direction, (east, north) in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)]):
            next_x, next_y = (x + east) % width if y == tunnel_row else x + east, y + north
            is_open = (next_x, next_y) in passages
            maze["exits"][cell] |= is_open << direction
            maze["neighbours"][cell, direction] = next_y * STRIDE + next_x if is_open else cell
            reach = 1
            while (x + reach * east, y + reach * north) in passages:
                reach += 1
            maze["sight"][cell, direction] = reach - 1
    return maze


MAZES = {
    "micro": _build(_MICRO, (3, 0), [(3, 4)], ghost_range=3),
    "mini": _build(_MINI, (4, 2), [(4, 4), (5, 4), (4, 5)], ghost_range=4, tunnel_row=5),
    "full": _build(
        _FULL, (8, 6), [(8, 10), (9, 10), (8, 11), (9, 11)], ghost_range=6, tunnel_row=10
    ),
}
