"""Greedy selection from one pool of statistics."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from psr_gym.learning.history.residuals import Candidates, Residuals
from psr_gym.learning.history.survey import OBSERVATIONS, REWARD, VALUES, Survey
from psr_gym.trackers.history.statistics import Statistic

_SHORTLIST = 32  # For each kind of target, the candidates that are looked at again after a pick.
_BATCH = 48  # Candidates whose values are made at a time, so that they stay in the cache.
_MOST_FITS = 48  # From one shortlist, counting those that fail or only refit a statistic.
_COST_OF_A_PART = 0.88  # Scales a gain, so that the simpler of two like statistics wins.
# In the order that they choose, each with the share of a target's variance that a statistic must
# explain. Rewards are what matters; values are noisy, and show the habits of the past policies.
ALL_TARGETS = ((REWARD, 0.001), (OBSERVATIONS, 0.005), (VALUES, 0.01))
# Where the latest step and its changes already tell the next, all else that predicts a value or a
# later observation is a habit. Only a clear effect on the rewards then shows a need to remember.
CLEAR_REWARDS = ((REWARD, 0.05),)


def select(
    survey: Survey,
    residuals: Residuals,
    pool: list[Statistic],
    free: list[Statistic],
    most: int,
    kinds: tuple = ALL_TARGETS,
) -> list[Statistic]:
    """Explain what can be with the pool. Returns the statistics used that were not `free`."""
    if not pool:
        return []
    batches = (pool[at : at + _BATCH] for at in range(0, len(pool), _BATCH))
    gains = np.concatenate([residuals.gains(Candidates.of(survey.values(it))) for it in batches])
    n_parts = np.array([len({*it.parts()}) * (it not in free) for it in pool])
    added: list[Statistic] = []
    for targets, least in kinds:
        merits = _merits(gains[..., targets], n_parts, least).max(axis=1)
        listed = np.argsort(-merits, kind="stable")[: min(_SHORTLIST, np.count_nonzero(merits))]
        if len(listed):
            shortlist = Candidates.of(survey.values([pool[at] for at in listed]))
            picks = _picks(residuals, shortlist, n_parts[listed], targets, least)
            new = listed[list(islice(picks, most - len(added)))]
            added, n_parts[new] = added + [pool[at] for at in new], 0
    return added


def _merits(gains: np.ndarray, n_parts: np.ndarray, least: float) -> np.ndarray:
    """(candidates, contexts), from the gains on each target."""
    worth = np.where(gains > least, gains, 0).sum(axis=2)
    return worth * _COST_OF_A_PART ** n_parts[:, None]


def _picks(
    residuals: Residuals, shortlist: Candidates, n_parts: np.ndarray, targets: slice, least: float
) -> Iterator[int]:
    """Greedy selection for some targets. Yields each new candidate once it has been fitted."""
    shape = len(n_parts), len(residuals.contexts) + 1
    merits, is_tried = np.full(shape, np.inf), np.zeros(shape, bool)
    is_fresh = np.zeros(len(n_parts), bool)
    while merits.max() > 0 and is_tried.sum() < _MOST_FITS:
        chosen, context = map(int, np.unravel_index(merits.argmax(), shape))
        if not is_fresh[chosen]:  # A gain seldom grows, so only the leaders' are renewed.
            stale = np.argsort(np.where(is_fresh, np.inf, -merits.max(axis=1)))[:4]
            gains = residuals.gains(shortlist.take(stale))[..., targets]
            merits[stale] = _merits(gains, n_parts[stale], least) * ~is_tried[stale]
            is_fresh[stale] = True
            continue
        merits[chosen, context], is_tried[chosen, context] = 0, True
        if residuals.explain(shortlist, chosen, context, targets, least):
            is_fresh[:] = False
            if n_parts[chosen]:
                n_parts[chosen] = 0
                yield chosen
