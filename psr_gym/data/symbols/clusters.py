"""The discretisation of continuous values."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from psr_gym import checks
from psr_gym.data.rows import first_distinct, number_rows
from psr_gym.storage import Record, Storable

MAX_CLUSTERS = 256
_TAIL = 0.01  # The share of readings at each end that do not set the fences.
_FENCE = 2  # How many times the others' range a reading may lie beyond them.
_APART = 4  # Gaps between levels are so many times wider than any gap within one.
_GAP_SCALES = 8  # Between two levels, so that noise in other columns cannot outweigh them.
_RECURRENCES = 4  # Of a level, on average.


@dataclass(frozen=True, eq=False)
class Clusters(Storable):
    """A vector belongs to the cluster of the nearest prototype, after dividing by `scale`."""

    prototypes: np.ndarray
    scale: np.ndarray

    def __post_init__(self) -> None:
        scale = checks.frozen("the scale", self.scale, float, None)
        prototypes = checks.frozen("the prototypes", self.prototypes, float, None, len(scale))
        if not (len(prototypes) and (scale > 0).all()):
            raise ValueError("clusters need rows of prototypes and a positive scale per column")
        vars(self).update(scale=scale, prototypes=prototypes)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """k-means on standardised values, doubling k until 99% of the variance is explained.

        k stays below the square root of the number of rows, since a model must then estimate
        about k * k transitions. Values with that few distinct rows are kept exactly. Outliers
        take no part, and get clusters of their own, as does each level that gaps set apart.
        """
        from sklearn.cluster import KMeans

        most = int(np.clip(math.isqrt(len(values)), 2, MAX_CLUSTERS))
        values = values.astype(float, order="C")
        tamed = values.clip(*fences_of(values))
        scale = np.where(np.ptp(tamed, axis=0) > 0, tamed.std(axis=0), 1)
        first = first_distinct(values, most + 1)
        if len(first) <= most:
            return cls(np.unique(values[first], axis=0), scale)
        drawn = np.random.default_rng(0).permutation(len(values))[:10_000]
        drawn = np.unique(np.r_[drawn, first, values.argmin(axis=0), values.argmax(axis=0)])
        values, tamed, levels = values[drawn], tamed[drawn], []
        for at, column in enumerate(tamed.T):
            edges, gap = _between_levels(column)
            levels.append(edges.searchsorted(column))
            scale[at] = min(scale[at], gap / _GAP_SCALES)
        sample = (tamed - tamed.mean(axis=0)) / scale
        for power in range(1, most.bit_length() + 1):
            # A process that has run OpenMP threads hangs in its forks, as in an AsyncVectorEnv.
            with threadpool_limits(1, "openmp"):
                means = KMeans(min(2**power, most), n_init=1, random_state=0).fit(sample)
            if means.inertia_ <= 0.01 * len(sample) * sample.var(axis=0).sum():
                break
        groups = np.column_stack([means.labels_, *levels, np.sign(values - tamed)])
        groups = number_rows(groups)[1]
        groups = groups if groups.max() < 2 * MAX_CLUSTERS else means.labels_
        sums = np.column_stack([np.bincount(groups, column) for column in values.T])
        counts = np.bincount(groups)[:, None]
        return cls(np.unique((sums / counts.clip(1))[counts[:, 0] > 0], axis=0), scale)

    def near(self, values: np.ndarray) -> np.ndarray:
        """(values, clusters): whether a vector may lie in each, by its entries that are not NaN.
        Those are the nearest cluster, and any whose own extent makes up for its distance."""
        from scipy.spatial import KDTree

        prototypes, distances = self.prototypes / self.scale, 0.0
        for own, theirs in zip((values / self.scale).T, prototypes.T, strict=True):
            distances += np.nan_to_num(own[:, None] - theirs) ** 2
        spacing = KDTree(prototypes).query(prototypes, [2])[0][:, 0]
        return np.sqrt(distances) <= np.sqrt(np.min(distances, axis=1, keepdims=True)) + spacing / 2

    def to_record(self) -> Record:
        return {"prototypes": self.prototypes, "scale": self.scale}


def fences_of(readings: np.ndarray) -> np.ndarray:
    """(2, columns): the bounds past which a reading counts as an outlier."""
    low, high = np.quantile(readings.astype(float), [_TAIL, 1 - _TAIL], axis=0, method="nearest")
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    return np.array([low - reach, high + reach])


def _between_levels(readings: np.ndarray) -> tuple[np.ndarray, float]:
    """The middles of the gaps that part the readings into levels, and the narrowest of them."""
    ordered = np.sort(readings)
    gaps = np.diff(ordered)
    widest = np.argsort(-gaps)[: min(MAX_CLUSTERS, len(readings) // _RECURRENCES)]
    wider, next_wider = gaps[widest[:-1]], gaps[widest[1:]]
    # Without noise within levels, the gaps are only those of a sensor's rounding.
    drops = np.flatnonzero((wider > _APART * next_wider) & (next_wider > 0))
    parting = np.sort(widest[: drops.max(initial=-1) + 1])
    # A gap that only parts off a stray reading or two is a tail's.
    parting = parting[(parting >= _RECURRENCES - 1) & (parting <= len(gaps) - _RECURRENCES)]
    return ordered[parting] + gaps[parting] / 2, float(gaps[parting].min(initial=math.inf))
