"""What a Q-network is fitted to: returns that lean on its own values."""

import math

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.jit import kernel

_TELLING_STEPS = 10  # A rate from fewer rewards is mostly luck.
_HEADROOM = 0.5  # Times how far the best return lies above the mean.


def lambda_returns(
    episodes: Episodes,
    values: np.ndarray,
    discount: float,
    trace: float,
    tolerance: float = math.inf,
    relative: bool = False,
    highest: float = math.inf,
) -> np.ndarray:
    """A Q(lambda) target for each step, from the (positions, actions) values.

    G_t = r_t + gamma ((1 - lambda) max_a Q(s_t+1, a) + lambda G_t+1), over the allowed actions.

    Args:
        tolerance: The trace fades with how much worse than the best the next action seems, at a
            scale of so many mean errors of one step. So a costly exploring action is not charged
            to the steps before it, as in Watkins's method, while one that may as well be the best
            keeps the trace, as in Peng's.
        relative: Take the mean error of one step off the rewards, as relative value iteration does.
            The values then stay bounded as the discount nears 1, if episodes never end.
        highest: No value counts for more.
    """
    if episodes.action_masks is not None:
        allowed = episodes.action_masks != 0
        best = np.where(allowed | ~allowed.any(axis=1, keepdims=True), values, -np.inf).max(axis=1)
    else:
        best = values.max(axis=1)
    before = episodes.step_positions
    taken = values[before, episodes.action_indices]
    following = np.where(
        episodes.terminal_steps, 0.0, best[before + 1].clip(max=highest).astype(float)
    )
    errors = episodes.rewards + discount * following - taken
    gain = errors.mean() * relative
    scale = tolerance * (np.abs(errors - gain).mean() + 1e-30)
    traces = trace * np.exp((taken - best[before]).clip(max=0).astype(float) / scale)
    return _fold_back(episodes.rewards - gain, following, traces, episodes.lengths, discount)


def ceiling(episodes: Episodes, discount: float) -> float:
    """A value well above the best that any step went on to earn. The maximum over actions seeks
    out a network's errors, and they would grow without end if it could lean on higher ones.

    An episode that was cut is taken to go on as it did, or at no cost if that is better.
    """
    blank = np.zeros(episodes.n_steps)
    earned, weights = (
        _fold_back(rewards, blank, blank + 1, episodes.lengths, discount)
        for rewards in (episodes.rewards, blank + 1)
    )
    left = 1 - (1 - discount) * weights
    is_cut = np.repeat(~episodes.terminated, episodes.lengths)
    rates = is_cut * (earned / weights.clip(_TELLING_STEPS)).clip(0)
    returns = earned + left * rates / max(1 - discount, 1e-9)
    return float(returns.max() + _HEADROOM * (returns.max() - returns.mean()))


@kernel
def _fold_back(
    rewards: np.ndarray, best: np.ndarray, traces: np.ndarray, lengths: np.ndarray, discount: float
) -> np.ndarray:
    returns, stop = np.empty(len(rewards)), 0
    for length in lengths:
        stop += length
        later, trace = 0.0, 0.0
        for step in range(stop - 1, stop - length - 1, -1):
            later = rewards[step] + discount * ((1 - trace) * best[step] + trace * later)
            returns[step], trace = later, traces[step]
    return returns
