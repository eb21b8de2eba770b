"""Numbering the distinct observations, after continuous parts are discretised."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from psr_gym import checks
from psr_gym.data.rows import RowTable, sorted_distinct
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.clusters import Clusters
from psr_gym.jit import kernel
from psr_gym.storage import Record, Storable

MAX_SYMBOLS = 20_000


def distinct(rows: np.ndarray, what: str) -> np.ndarray:
    """The distinct rows in sorted order, unless they are too many to be symbols."""
    found = sorted_distinct(rows, MAX_SYMBOLS + 1)
    if len(found) > MAX_SYMBOLS:
        raise checks.LimitError(
            f"there are more than {MAX_SYMBOLS:,} distinct {what}; leave out a counter or noise "
            "with Signals(components=...), or give measurements as a Box"
        )
    return found


class Alphabet(Storable):
    """The symbols of some components of an observation.

    A row of `table` is: 1 if the observation is missing, the values of the discrete components,
    and the cluster of the continuous ones if there are any.
    """

    def __init__(
        self,
        layout: Layout,
        components: Sequence[int],
        table: np.ndarray | None = None,
        clusters: Clusters | None = None,
    ) -> None:
        self.layout, self.clusters = layout, clusters
        self.components = layout.components(components)
        chosen = np.array(self.components, int)
        self._discrete = chosen[layout.sizes[chosen] > 0]
        self.continuous = chosen[layout.sizes[chosen] == 0]
        if clusters is not None and len(clusters.scale) != len(self.continuous):
            raise ValueError(f"the clusters must have {len(self.continuous)} columns")
        if table is not None:
            checks.whole_number("the number of symbols", len(table), high=MAX_SYMBOLS)
            self.table = RowTable(table)
            self._check_table()

    def _check_table(self) -> None:
        starts, sizes = self.layout.starts[self._discrete], self.layout.sizes[self._discrete]
        if len(self.continuous) or self.clusters is not None:
            n_clusters = 0 if self.clusters is None else len(self.clusters.prototypes)
            starts, sizes = np.r_[starts, 0], np.r_[sizes, n_clusters]
        rows = checks.frozen("the symbols", self.table.rows, np.int64, None, 1 + len(sizes))
        checks.indices("the symbols", rows[self.observed, 1:] - starts, *sizes)

    @classmethod
    def clustered(cls, layout: Layout, components: Sequence[int], rows: np.ndarray) -> Self:
        """With its clusters fitted to observed rows, and still without a table."""
        alphabet = cls(layout, components)
        if len(alphabet.continuous):
            alphabet.clusters = Clusters.fit(rows[:, alphabet.continuous])
        return alphabet

    @classmethod
    def fit(cls, layout: Layout, components: Sequence[int], rows: np.ndarray) -> Self:
        alphabet = cls.clustered(layout, components, rows)
        alphabet.table = RowTable(distinct(alphabet.keys(rows), "observations"))
        return alphabet

    def __len__(self) -> int:
        return len(self.table)

    @property
    def observed(self) -> np.ndarray:
        """For each symbol, False if it stands for an observation that a log did not record."""
        return self.table.rows[:, 0] == 0

    @property
    def n_unseen(self) -> int:
        """How many values the components could take that have no symbol."""
        n_clusters = 1 if self.clusters is None else len(self.clusters.prototypes)
        possible = math.prod(self.layout.sizes[self._discrete].tolist()) * n_clusters
        return possible - int(self.observed.sum())

    def encode(self, rows: np.ndarray, observed: np.ndarray | None = None) -> np.ndarray:
        """The symbol of each row of the whole observation, or `UNSEEN`."""
        keys = self.keys(rows)
        if observed is not None:
            keys[~observed] = np.arange(keys.shape[1]) == 0
        return self.table.index(keys)

    def fitting(self, rows: np.ndarray) -> np.ndarray:
        """(rows, symbols): whether each symbol agrees with the components that are not NaN."""
        decoded, fits = self.decode(), np.tile(self.observed, (len(rows), 1))
        for at in self._discrete:
            fits &= np.isnan(rows[:, [at]]) | (rows[:, [at]] == decoded[:, at])
        if self.clusters is not None:
            fits &= self.clusters.near(rows[:, self.continuous])[:, self.table.rows[:, -1]]
        return fits

    def decode(self) -> np.ndarray:
        """A row of the whole observation for each symbol. Other components take their start."""
        rows = np.tile(self.layout.starts, (len(self), 1)).astype(self.layout.dtype)
        keys = self.table.rows[self.observed]
        rows[np.ix_(self.observed, self._discrete)] = keys[:, 1 : 1 + len(self._discrete)]
        if self.clusters is not None:
            rows[np.ix_(self.observed, self.continuous)] = self.clusters.prototypes[keys[:, -1]]
        return rows

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """Rows like those of `table`. An observation is missing if one of its components is NaN."""
        rows = np.ascontiguousarray(rows, float)
        return _keys(rows, self._discrete, self.continuous, *self._scaled_prototypes)

    @cached_property
    def _scaled_prototypes(self) -> tuple[np.ndarray, np.ndarray]:
        if self.clusters is None:
            return np.zeros((0, 0)), np.zeros(0)
        return self.clusters.prototypes / self.clusters.scale, self.clusters.scale.copy()

    def to_record(self) -> Record:
        return {
            "layout": self.layout,
            "components": self.components,
            "table": self.table.rows,
            "quantizer": self.clusters,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(clusters=record.pop("quantizer"), **record)


@kernel
def _keys(
    rows: np.ndarray,
    discrete: np.ndarray,
    continuous: np.ndarray,
    prototypes: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    keys = np.zeros((len(rows), 1 + len(discrete) + (len(prototypes) > 0)), np.int64)
    point = np.empty(len(continuous))
    for row in range(len(rows)):
        # An alphabet of no components still tells a missing observation from a recorded one.
        missing = len(discrete) + len(continuous) == 0 and np.isnan(rows[row, 0])
        for axis in range(len(discrete)):
            missing |= np.isnan(rows[row, discrete[axis]])
        for axis in range(len(point)):
            point[axis] = rows[row, continuous[axis]] / scale[axis]
            missing |= np.isnan(point[axis])
        keys[row, 0], least = missing, np.inf
        for axis in range(0 if missing else len(discrete)):
            keys[row, 1 + axis] = rows[row, discrete[axis]]
        for cluster in range(0 if missing else len(prototypes)):
            distance = 0.0
            for axis in range(len(point)):
                distance += (point[axis] - prototypes[cluster, axis]) ** 2
            if distance < least:
                least, keys[row, -1] = distance, cluster
    return keys
