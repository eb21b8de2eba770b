"""PocMan as text and as a picture."""

import numpy as np

from psr_gym.envs.base import PLACE
from psr_gym.envs.pictures import BACKGROUND, WHITE, Board
from psr_gym.envs.pocman.mazes import STRIDE
from psr_gym.envs.pocman.rules import FOOD, GHOSTS, POWER

_WALL = (40, 60, 170)
_DISCS = {
    ".": (WHITE, 0.09),
    "o": (WHITE, 0.24),
    "P": ((255, 215, 0), 0.42),
    "G": ((235, 70, 70), 0.38),
    "g": ((110, 220, 255), 0.38),
    "X": ((190, 90, 220), 0.46),
}


def text(maze: np.void, state: np.ndarray) -> str:
    return "".join(f"{' '.join(row)}\n" for row in _characters(maze, state))


def picture(maze: np.void, state: np.ndarray) -> np.ndarray:
    characters = _characters(maze, state)
    board = Board(np.where(characters[..., None] == "#", _WALL, BACKGROUND), gap=0)
    for character, (colour, radius) in _DISCS.items():
        for row, column in np.argwhere(characters == character):
            board.disc(row, column, colour, radius)
    return board.pixels


def _characters(maze: np.void, state: np.ndarray) -> np.ndarray:
    """Top row first: wall #, food ., pill o, PocMan P, ghost G or fleeing g, and a meeting X."""
    food = state[FOOD:, None] >> np.arange(STRIDE) & 1
    pills = food & maze["pills"][:, None] >> np.arange(STRIDE)
    cells = np.select([maze["exits"] == 0, pills.ravel() > 0, food.ravel() > 0], list("#o."), " ")
    ghosts = state[GHOSTS : GHOSTS + maze["n_ghosts"]]
    cells[ghosts] = "g" if state[POWER] > 1 else "G"
    cells[state[PLACE]] = "X" if state[PLACE] in ghosts else "P"
    return cells.reshape(-1, STRIDE)[: maze["height"], : maze["width"]][::-1]
