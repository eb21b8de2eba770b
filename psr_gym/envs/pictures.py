"""RGB pictures of grids, drawn with NumPy alone."""

import numpy as np

Colour = tuple[int, int, int]
BACKGROUND: Colour = (18, 18, 28)
WHITE: Colour = (255, 255, 255)


class Board:
    """Square tiles in the given `colours[row, column]`, on which discs can be drawn."""

    def __init__(self, colours: np.ndarray, gap: int = 1) -> None:
        self._side = side = int(np.clip(768 // max(colours.shape[:2]), 4, 32))
        self.pixels = colours.astype(np.uint8).repeat(side, axis=0).repeat(side, axis=1)
        for line in range(gap):
            self.pixels[line::side] = self.pixels[:, line::side] = BACKGROUND

    def disc(self, row: int, column: int, colour: Colour | np.ndarray, radius: float) -> None:
        """Draw in the middle of a tile; `radius` is a share of the tile's side."""
        side = self._side
        offsets = (np.arange(side) + 0.5) / side - 0.5
        tile = self.pixels[row * side : (row + 1) * side, column * side : (column + 1) * side]
        tile[np.hypot(offsets[:, None], offsets) <= radius] = colour
