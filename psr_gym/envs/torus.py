"""A family of wrapping grids with coloured cells, after the Torus of Grinberg et al."""

import colorsys
from functools import partial

import numpy as np

from psr_gym.checks import one_of, real_number, whole_number
from psr_gym.envs.base import PLACE, SYMBOL
from psr_gym.envs.batched import BatchedEnv
from psr_gym.envs.pictures import BACKGROUND, WHITE, Board
from psr_gym.envs.pomdp import POMDP
from psr_gym.envs.tabular import TabularEnv

MAX_SIZE = 64  # with 8 actions, the dense transitions then fill MAX_TABLE_ENTRIES
_RUN = 5  # cells from one column with vertical moves to the next
_MOVES = {
    "up": (-1, 0),
    "right": (0, 1),
    "down": (1, 0),
    "left": (0, -1),
    "up-2": (-2, 0),
    "right-2": (0, 2),
    "down-2": (2, 0),
    "left-2": (0, -2),
}


class TorusEnv(TabularEnv):
    """A grid that wraps, where the agent sees only a noisy colour.

    ## Description
    Each cell has its own distribution of colours, drawn from a symmetric Dirichlet. With 20
    colours, each run of five cells in a row splits them at random into five sets of four.
    State `row * size + column` counts from the top left.

    ## Actions
    `Discrete(4)`: 0 up, 1 right, 2 down, 3 left. `Discrete(8)` adds the same moves by two cells.
    Up and down work only in columns 0, 5, 10 and so on. Elsewhere they leave the agent in place,
    and `info["action_mask"]` excludes them.

    ## Observations
    `Discrete(n_colours)`: a colour drawn afresh from the agent's cell.

    ## Rewards
    Colour `c` pays `c + 1 - n_colours / 2`, so 8 colours pay -3 to 4.

    ## Start
    The top left cell, or any cell with `uniform_start`. `reset` shows its colour.

    ## End
    Truncation after 1,000 steps.

    ## Arguments
    `gymnasium.make("psr_gym/Torus-v0", ...)` passes its keywords to the constructor.

    Args:
        size: The side of the grid in cells, at most 64.
        n_actions: 4 for moves by one cell, or 8 to add moves by two cells.
        n_colours: The number of colours, which is 4, 8 or 20.
        concentration: The parameter of the Dirichlet distribution. Small values give each cell one
            dominant colour, and large ones make the cells look alike.
        layout_seed: Seeds the cells' distributions. The seed of `reset` does not change them.
        uniform_start: Whether to start in a random cell in place of the top left one.
        slip: The probability that a move fails and leaves the agent in place.
        render_mode: `"ansi"` for text or `"rgb_array"` for pictures. None renders nothing.

    Attributes:
        pomdp: The exact model as a `POMDP`, which `PSR.from_pomdp` takes.

    Raises:
        ValueError: If an argument is outside the values given here.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=5)
        >>> colour, info = env.reset(seed=0)
        >>> colour, reward, terminated, truncated, info = env.step(1)
        >>> info["action_mask"].tolist()  # Column 1 has no vertical moves
        [0, 1, 0, 1]
    """

    def __init__(
        self,
        size: int = 10,
        n_actions: int = 4,
        n_colours: int = 8,
        concentration: float = 0.1,
        layout_seed: int = 0,
        uniform_start: bool = False,
        slip: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        self.size = size = whole_number("size", size, high=MAX_SIZE)
        one_of("n_actions", whole_number("n_actions", n_actions), 4, 8)
        one_of("n_colours", whole_number("n_colours", n_colours), 4, 8, 20)
        one_of("uniform_start", uniform_start, False, True)
        concentration = real_number("concentration", concentration, low=1e-6, high=1_000_000)
        layout = np.random.default_rng(whole_number("layout_seed", layout_seed, low=0))
        transitions, masks = _moves(size, n_actions, real_number("slip", slip, high=1))
        colours = _colours(size, n_colours, concentration, layout)
        pomdp = POMDP(
            transitions=transitions,
            emissions=np.tile(colours, (n_actions, 1, 1)),
            rewards=np.arange(n_colours) + 1 - n_colours / 2,
            start=np.full(size**2, 1 / size**2) if uniform_start else np.eye(1, size**2)[0],
            reset_emissions=colours,
            action_masks=masks,
            state_names=tuple(f"row {row}, column {col}" for row, col in np.ndindex(size, size)),
            action_names=tuple(_MOVES)[:n_actions],
        )
        super().__init__(pomdp, render_mode)

    def _text(self, state: np.ndarray) -> str:
        """Each cell's likeliest colour, with the agent in brackets."""
        likeliest = self.pomdp.reset_emissions.argmax(axis=1)
        cells = [f" {colour:2} " for colour in likeliest]
        cells[state[PLACE]] = f"[{likeliest[state[PLACE]]:2}]"
        rows = ["".join("  | " if column % _RUN == 0 else "    " for column in range(self.size))]
        rows += ["".join(row) for row in np.reshape(cells, (self.size, self.size))]
        return "".join(f"{row.rstrip()}\n" for row in rows) + super()._text(state)

    def _picture(self, state: np.ndarray) -> np.ndarray:
        """Each cell's likeliest colour, and the agent as a ring around the colour it sees."""
        hues = np.linspace(0.0, 0.75, self.pomdp.n_observations)
        palette = 255 * np.array([colorsys.hsv_to_rgb(hue, 0.65, 0.9) for hue in hues])
        likeliest = self.pomdp.reset_emissions.argmax(axis=1)
        board = Board(palette[likeliest].reshape(self.size, self.size, 3))
        for row in range(self.size):
            for column in range(0, self.size, _RUN):
                board.disc(row, column, BACKGROUND, 0.1)
        row, column = divmod(state[PLACE], self.size)
        for colour, radius in (BACKGROUND, 0.46), (WHITE, 0.38), (palette[state[SYMBOL]], 0.24):
            board.disc(row, column, colour, radius)
        return board.pixels


batched_torus = partial(BatchedEnv, TorusEnv)


def _moves(size: int, n_actions: int, slip: float) -> tuple[np.ndarray, np.ndarray]:
    cells = np.arange(size**2)
    rows, columns = np.divmod(cells, size)
    transitions = np.zeros((n_actions, size**2, size**2))
    masks = np.zeros((size**2, n_actions), bool)
    for action, (down, right) in enumerate(list(_MOVES.values())[:n_actions]):
        masks[:, action] = (down == 0) | (columns % _RUN == 0)
        targets = (rows + down) % size * size + (columns + right) % size
        transitions[action, cells, np.where(masks[:, action], targets, cells)] = 1 - slip
        transitions[action, cells, cells] += slip
    return transitions, masks


def _colours(
    size: int, n_colours: int, concentration: float, layout: np.random.Generator
) -> np.ndarray:
    if n_colours != 20:
        return layout.dirichlet(np.full(n_colours, concentration), size**2)
    colours = np.zeros((size, size, n_colours))
    for row, column in np.ndindex(size, size):
        if column % _RUN == 0:
            sets = layout.permutation(n_colours).reshape(_RUN, -1)
        own = sets[column % _RUN]
        colours[row, column, own] = layout.dirichlet(np.full(len(own), concentration))
    return colours.reshape(size**2, n_colours)
