"""What the learners of a memory share: a sample of episodes, and least squares on it."""

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows

FEW_VALUES = 32  # A signal with no more is taken as labels, whatever its space says.
_SMOOTH = 0.03  # Of a reading's usual range.


def sample_of(episodes: Episodes, steps: int, rng: np.random.Generator) -> Episodes:
    """About so many steps. Episodes take turns: one with an unusual return, which may be the only
    kind that shows what a reward depends on, and one drawn with a lean to the later ones."""
    returns = episodes.returns()
    unusual = np.argsort(-np.abs(returns - np.median(returns)) * rng.random(len(returns)))
    recent = np.argsort(rng.exponential(size=len(returns)) / (episodes.first_steps + 1))
    turns = np.column_stack([recent, unusual]).ravel()
    order = turns[number_rows(turns[:, None])[0]]
    before = np.cumsum(episodes.lengths[order]) - episodes.lengths[order]
    return episodes.beginnings((steps - before).clip(0)[order.argsort()])


def is_noisy(readings: np.ndarray) -> bool:
    """Whether most of some successive readings lie off the line through the two before them."""
    readings = readings[~np.isnan(readings)]
    readings = readings[np.diff(readings, prepend=np.nan) != 0]  # A slow sensor repeats itself.
    if len(readings) < 3:
        return False
    low, high = np.quantile(readings, [0.05, 0.95])
    return bool(np.median(np.abs(np.diff(readings, 2))) > _SMOOTH * (high - low))


def moves_smoothly(episodes: Episodes) -> bool:
    """Whether some component is a measurement that is not noisy."""
    measured = episodes.observation_layout.sizes == 0
    readings = episodes.observation_rows[:, measured][episodes.observed].T
    return any(len(np.unique(it)) > FEW_VALUES and not is_noisy(it) for it in readings)


def whitening(columns: np.ndarray) -> np.ndarray:
    """The weights of mixtures of the columns that are orthonormal, and span them."""
    spreads, axes = np.linalg.eigh(columns.T @ columns)
    kept = spreads > 1e-9 * spreads.max()
    return axes[:, kept] / np.sqrt(spreads[kept])
