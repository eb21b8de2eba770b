"""What the size and the timing of rewards ask of a planner."""

from collections.abc import Callable

import numpy as np

from psr_gym.data.episodes import Episodes

_DWARFING = 300  # A quantity this many times another hides it in a learned model's error.
_DETERRENT = 10  # A loss keeps an expected cost of this many times what the rest can pay.
_MOST_LOSSES = 0.9  # If more of the steps look like losses, the rest are a jackpot instead.


def conditioner(episodes: Episodes) -> Callable[[np.ndarray], np.ndarray]:
    """A function of rewards that undoes two things which drown their differences.

    A large constant is taken off, if every policy collects it equally often. A huge loss that
    some action often meets is scaled down to what still deters from that action. A rare loss
    keeps its size, since the best policy may have to weigh it.
    """
    rewards = episodes.rewards
    middle = float(np.quantile(rewards, 0.5, method="higher"))
    edge, factor = avoidable_losses(episodes)
    spread = np.ptp(rewards[rewards >= edge])
    ends = episodes.lengths[episodes.terminated]
    is_constant = abs(middle) > _DWARFING * spread > 0 and (ends == episodes.lengths.max()).all()

    def conditioned(values: np.ndarray) -> np.ndarray:
        shrunk = np.where(values < edge, edge + (values - edge) * factor, values)
        return shrunk - middle * is_constant

    return conditioned


def avoidable_losses(episodes: Episodes) -> tuple[float, float]:
    """The reward below which losses are scaled down, and by what factor."""
    values = np.unique(episodes.rewards)
    spreads = values[-1] - values[1:]
    gaps = np.flatnonzero((np.diff(values) > _DWARFING * spreads) & (spreads > 0))
    if not len(gaps):
        return float(values[0]), 1.0
    mildest, edge = values[gaps[-1]], values[gaps[-1] + 1]
    is_loss, actions = episodes.rewards < edge, episodes.action_indices
    rates = np.bincount(actions, is_loss) / np.bincount(actions).clip(1)
    if is_loss.mean() > _MOST_LOSSES:
        return float(values[0]), 1.0
    others = np.add.reduceat(np.where(is_loss, 0, episodes.rewards - edge), episodes.first_steps)
    at_stake = max(values[-1] - edge, np.ptp(others))
    factor = _DETERRENT * at_stake / rates.max() / (edge - mildest)
    return (float(edge), factor) if factor < 1 else (float(values[0]), 1.0)


def usual_wait(episodes: Episodes, quantile: float = 0.5) -> float:
    """A quantile, over steps, of their episode's longest run of one and the same reward. A cause
    may lie that far before its first sign."""
    is_new = np.r_[True, np.diff(episodes.rewards) != 0]
    is_new[episodes.first_steps] = True
    starts = np.flatnonzero(is_new)
    runs = np.diff(starts, append=episodes.n_steps)
    waits = np.maximum.reduceat(runs, starts.searchsorted(episodes.first_steps))
    return float(np.quantile(waits, quantile, weights=episodes.lengths, method="inverted_cdf"))
