"""Tests for components of an observation that are only noise."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import chi2_contingency, entropy
from scipy.stats.contingency import crosstab

from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows

_TESTED_STEPS, _TESTED_VALUES, _SIGNIFICANCE = 5_000, 64, 1e-3  # Of the chi-squared test.
_RESTLESS = 0.2  # The share of steps in which noise changes, at least.
_SHUFFLED_STEPS, _SHUFFLES, _CLEARLY = 20_000, 20, 4  # The last in standard deviations.


def telling_components(episodes: Episodes) -> tuple[int, ...] | None:
    """All but those that are random and have no effect on the next step. None if that is all."""
    random = np.flatnonzero(is_random(episodes)).tolist()
    idle = [at for at in random if is_idle(episodes.latest(_SHUFFLED_STEPS), at, random)]
    width = episodes.observation_layout.width
    return tuple(at for at in range(width) if at not in idle) if idle else None


def is_random(episodes: Episodes) -> np.ndarray:
    """For each component, whether it is discrete, often changes, and yet depends on neither its
    last value nor the action, by a chi-squared test. None is if all would be."""
    before, rows = episodes.step_positions[:_TESTED_STEPS], episodes.observation_rows
    found = np.zeros(rows.shape[1], bool)
    for at in np.flatnonzero(episodes.observation_layout.sizes):
        earlier, later = rows[before, at], rows[before + 1, at]
        if np.mean(earlier != later) > _RESTLESS and len(np.unique(later)) <= _TESTED_VALUES:
            causes = earlier, episodes.action_indices[: len(before)]
            tables = (crosstab(cause, later).count for cause in causes)
            found[at] = all(chi2_contingency(it).pvalue > _SIGNIFICANCE for it in tables)
    return found & ~found.all()


def is_idle(episodes: Episodes, component: int, ignored: Sequence[int]) -> bool:
    """Whether a component says nothing of the action, the reward, the end or the next observation,
    beyond what those not `ignored` say, by a permutation test of their mutual information."""
    before, width = episodes.step_positions, episodes.observation_layout.width
    seen = _coarse(episodes.readings([at for at in range(width) if at not in ignored]))
    own, rng = _coarse(episodes.readings([component]))[before], np.random.default_rng(0)
    acted = _coarse(np.column_stack([seen[before], episodes.action_indices]), np.inf)
    paid = np.where(episodes.rewarded, episodes.rewards, np.nan)
    outcomes = _coarse(paid[:, None]), episodes.terminal_steps, seen[before + 1]
    for given, target in (seen[before], episodes.action_indices), *((acted, it) for it in outcomes):
        order = np.argsort(given, kind="stable")
        shuffles = (own[np.lexsort([rng.random(len(own)), given])] for _ in range(_SHUFFLES))
        told, *by_chance = (
            _entropy(given[order], it) - _entropy(given[order], it, target[order])
            for it in (own[order], *shuffles)
        )
        if told > np.mean(by_chance) + _CLEARLY * np.std(by_chance) + 1e-9:
            return False
    return True


def _coarse(values: np.ndarray, most: float = 12) -> np.ndarray:
    """A number for each row, in which a column of many values counts by its quartiles."""
    columns: list = [np.zeros(len(values))]
    for own in values.T:
        is_fine = len(np.unique(own)) > most
        edges = np.nanquantile(own, [0.25, 0.5, 0.75, 1]) if is_fine else None
        columns.append(own if edges is None else edges.searchsorted(own))
    return number_rows(np.nan_to_num(np.column_stack(columns), nan=np.inf))[1]


def _entropy(*columns: np.ndarray) -> float:
    return entropy(np.bincount(number_rows(np.column_stack(columns))[1]))
