"""The form in which a selected statistic suits a network best."""

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.learning.history.survey import Survey
from psr_gym.learning.samples import FEW_VALUES
from psr_gym.trackers.history.statistics import EXACT, Kind, Statistic
from psr_gym.trackers.history.tracker import Shown, is_latest

_MOST_FLAGS = 1_024  # For a discrete component. More values are a count or a measurement.
_CLOSE = 0.5  # A share of a statistic's variance.


def as_departure(statistic: Statistic, survey: Survey) -> Statistic:
    """An earlier value or a mean that stays close to its stream, as the difference from that.
    A network would be slow to find so small a difference itself."""
    if statistic.kind not in (Kind.LAG, Kind.MEAN, Kind.TRACE) or statistic.of is None:
        return statistic
    departure = Statistic(Kind.DIFFERENCE, statistic.of, other=statistic)
    own, apart = survey.values([statistic, departure])
    is_measured = len(np.unique(own[~np.isnan(own)])) > FEW_VALUES < len(np.unique(own + apart))
    is_close = is_measured and np.nanvar(apart) < _CLOSE * np.nanvar(own)
    return departure if is_close and statistic.of.kind == Kind.READING else statistic


def shown_as(statistic: Statistic, values: np.ndarray, episodes: Episodes) -> Shown:
    """Labels as flags, and the rest as numbers, by the values that occur."""
    known = values[~np.isnan(values)]
    occurring, has_gaps = np.unique(known).tolist(), len(known) < len(values)
    source = statistic.source
    if source.kind == Kind.SUM:  # It may grow without end, past anything that an agent has met.
        ends = (min(occurring, default=0), max(occurring, default=0))
        return Shown(statistic, (), ends, logarithm=not (known % 1).any(), known=has_gaps)
    if source.kind == Kind.READING and is_latest(statistic):
        seen, at = episodes.observation_layout, int(source.number)
        if not seen.sizes[at]:
            return Shown(statistic)
        labels = episodes.observation_rows[:, at].astype(np.int64)
        if seen.sizes[at] <= FEW_VALUES:  # A value that is first met later then has its flag.
            labels = seen.starts[at] + np.arange(seen.sizes[at])
        occurring = np.unique(np.where(np.abs(labels) < EXACT, labels, labels % EXACT)).tolist()
        if len(occurring) <= _MOST_FLAGS:
            return Shown(statistic, occurring[len(occurring) == 2 :], None)
    is_amount = source.kind == Kind.ACTION_PART and episodes.action_layout.n_amounts
    is_label = source.kind in (Kind.SYMBOL, Kind.ACTION, Kind.DIFFERENCE) and not (known % 1).any()
    if len(occurring) <= FEW_VALUES * (1 + is_label) and not is_amount:
        if source.kind in (Kind.REWARD, Kind.MEAN, Kind.TRACE) and len(occurring) > 3:
            return Shown(statistic, _commonest(known, 2), known=has_gaps)
        return Shown(statistic, occurring[len(occurring) == 2 and not has_gaps :], None)
    if source.kind in (Kind.SYMBOL, Kind.ACTION):
        return Shown(statistic, _commonest(known, 2 * FEW_VALUES), None)
    return Shown(statistic, known=has_gaps)


def _commonest(values: np.ndarray, most: int) -> list[float]:
    occurring, counts = np.unique(values, return_counts=True)
    return np.sort(occurring[np.argsort(-counts, kind="stable")[:most]]).tolist()
