"""Numbering the distinct observations, after continuous parts are discretised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from psr_gym import checks
from psr_gym.data.spaces import Layout
from psr_gym.jit import kernel
from psr_gym.storage import Record, Storable

MAX_SYMBOLS = 20_000
MAX_PROTOTYPES = 256
UNSEEN = -1


class RowTable:
    """Distinct rows of integers, in sorted order, each with its number."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = checks.frozen("a table of symbols", rows, np.int64, None, None)
        checks.whole_number("the number of symbols", len(rows), high=MAX_SYMBOLS)
        self._slots, first = _hash_table(_hashes(self.rows.copy()), len(rows))
        if len(first) < len(rows):
            raise ValueError("a table of symbols repeats a row")

    @classmethod
    def distinct(cls, rows: np.ndarray, what: str) -> Self:
        first = _first_occurrences(_hashes(rows), MAX_SYMBOLS + 1)
        if len(first) > MAX_SYMBOLS:
            raise ValueError(
                f"there are more than {MAX_SYMBOLS:,} distinct {what}; "
                "model fewer components, or give measurements as a Box"
            )
        chosen = rows[first]
        return cls(chosen[np.lexsort(chosen.T[::-1])])

    def index(self, rows: np.ndarray) -> np.ndarray:
        """The number of each row, or `UNSEEN`."""
        return _look_up(_hashes(rows), self._slots)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, eq=False)
class Quantizer(Storable, stored_as="quantizer"):
    """Maps a continuous vector to the nearest prototype, after dividing by `scale`."""

    prototypes: np.ndarray
    scale: np.ndarray

    def __post_init__(self) -> None:
        scale = checks.frozen("the scale", self.scale, float, None)
        prototypes = checks.frozen("the prototypes", self.prototypes, float, None, len(scale))
        if not (len(prototypes) and (scale > 0).all()):
            raise ValueError("a quantizer needs rows of prototypes and a positive scale per column")
        vars(self).update(scale=scale, prototypes=prototypes)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """k-means on standardised values, doubling k until 99% of the variance is explained.

        k stays below the square root of the number of rows, since a model must then estimate
        about k * k transitions. Values with that few distinct rows are kept exactly.
        """
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import StandardScaler

        most = int(np.clip(math.isqrt(len(values)), 2, MAX_PROTOTYPES))
        values = values.astype(float, order="C")
        scaler = StandardScaler().fit(values)
        first = first_distinct(values, most + 1)
        if len(first) <= most:
            return cls(np.unique(values[first], axis=0), scaler.scale_)
        drawn = np.random.default_rng(0).permutation(len(values))[:10_000]
        sample = scaler.transform(values[np.union1d(drawn, first)])
        for power in range(1, most.bit_length() + 1):
            means = KMeans(min(2**power, most), n_init=1, random_state=0).fit(sample)
            if means.inertia_ <= 0.01 * len(sample) * sample.var(axis=0).sum():
                break
        # Rounded, because k-means sums in an order that depends on its threads.
        return cls(scaler.inverse_transform(means.cluster_centers_.round(9)), scaler.scale_)

    def index(self, values: np.ndarray) -> np.ndarray:
        return _nearest(np.divide(values, self.scale, order="C"), self.prototypes / self.scale)

    def to_record(self) -> Record:
        return {"prototypes": self.prototypes, "scale": self.scale}


class Alphabet(Storable, stored_as="alphabet"):
    """The symbols of some components of an observation.

    A row of `table` is: 1 if the observation is missing, the values of the discrete components,
    and the prototype of the continuous ones if there are any.
    """

    def __init__(
        self,
        layout: Layout,
        components: Sequence[int],
        table: np.ndarray | None = None,
        quantizer: Quantizer | None = None,
    ) -> None:
        self.layout, self.quantizer = layout, quantizer
        self.components = [
            checks.whole_number("a component", component, 0, layout.width - 1)
            for component in components
        ]
        chosen = np.array(self.components, int)
        self._discrete = chosen[layout.sizes[chosen] > 0]
        self._continuous = chosen[layout.sizes[chosen] == 0]
        if quantizer is not None and len(quantizer.scale) != len(self._continuous):
            raise ValueError(f"the quantizer must have {len(self._continuous)} columns")
        if table is not None:
            self.table = RowTable(table)
            self._check_table()

    def _check_table(self) -> None:
        starts, sizes = self.layout.starts[self._discrete], self.layout.sizes[self._discrete]
        if len(self._continuous) or self.quantizer is not None:
            n_prototypes = 0 if self.quantizer is None else len(self.quantizer.prototypes)
            starts, sizes = np.r_[starts, 0], np.r_[sizes, n_prototypes]
        rows = checks.frozen("the symbols", self.table.rows, np.int64, None, 1 + len(sizes))
        checks.indices("the symbols", rows[self.observed, 1:] - starts, *sizes)

    @classmethod
    def of_cells(cls, layout: Layout, components: Sequence[int], rows: np.ndarray) -> Self:
        """With its quantizer fitted to observed rows, and still without a table."""
        alphabet = cls(layout, components)
        if len(alphabet._continuous):
            alphabet.quantizer = Quantizer.fit(rows[:, alphabet._continuous])
        return alphabet

    @classmethod
    def fit(
        cls, layout: Layout, components: Sequence[int], rows: np.ndarray, observed: np.ndarray
    ) -> Self:
        alphabet = cls.of_cells(layout, components, rows[observed])
        alphabet.table = RowTable(alphabet.distinct(rows, observed))
        return alphabet

    def distinct(self, rows: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """The rows of `table` that these observations need."""
        return RowTable.distinct(self._keys(rows, observed), "observations").rows

    def __len__(self) -> int:
        return len(self.table)

    @property
    def observed(self) -> np.ndarray:
        """For each symbol, False if it stands for an observation that a log did not record."""
        return self.table.rows[:, 0] == 0

    @property
    def n_unseen(self) -> int:
        """How many values the components could take that have no symbol."""
        prototypes = 1 if self.quantizer is None else len(self.quantizer.prototypes)
        possible = math.prod(self.layout.sizes[self._discrete].tolist()) * prototypes
        return possible - int(self.observed.sum())

    def encode(self, rows: np.ndarray, observed: np.ndarray | None = None) -> np.ndarray:
        """The symbol of each row of the whole observation, or `UNSEEN`."""
        return self.table.index(self._keys(rows, observed))

    def decode(self) -> np.ndarray:
        """A row of the whole observation for each symbol. Other components take their start."""
        rows = np.tile(self.layout.starts, (len(self), 1)).astype(self.layout.dtype)
        keys = self.table.rows[self.observed]
        rows[np.ix_(self.observed, self._discrete)] = keys[:, 1 : 1 + len(self._discrete)]
        if self.quantizer is not None:
            rows[np.ix_(self.observed, self._continuous)] = self.quantizer.prototypes[keys[:, -1]]
        return rows

    def _keys(self, rows: np.ndarray, observed: np.ndarray | None) -> np.ndarray:
        narrow = self.quantizer is None and rows.dtype == np.int8
        width = 1 + len(self._discrete) + (self.quantizer is not None)
        keys = np.zeros((len(rows), width), np.int8 if narrow else np.int64)
        whole = self._discrete.tolist() == list(range(rows.shape[1]))
        keys[:, 1 : 1 + len(self._discrete)] = rows if whole else rows[:, self._discrete]
        if self.quantizer is not None:
            keys[:, -1] = self.quantizer.index(rows[:, self._continuous])
        if observed is not None:
            keys[np.flatnonzero(~observed)] = np.arange(width) == 0
        return keys

    def to_record(self) -> Record:
        return {
            "layout": self.layout,
            "components": self.components,
            "table": self.table.rows,
            "quantizer": self.quantizer,
        }


@kernel
def _hashes(rows: np.ndarray) -> np.ndarray:
    """64 well-mixed bits per row: among MAX_SYMBOLS rows, a collision has odds of 1e-11."""
    hashes = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        mixed = np.uint64(1)
        for column in range(rows.shape[1]):
            mixed = (mixed ^ np.uint64(rows[row, column])) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed ^= mixed >> np.uint64(29)
        hashes[row] = mixed
    return hashes


def first_distinct(values: np.ndarray, limit: int) -> np.ndarray:
    """Where each distinct row of real numbers first stands, for at most `limit` of them."""
    return _first_occurrences(_hashes(np.ascontiguousarray(values, float).view(np.int64)), limit)


def _first_occurrences(hashes: np.ndarray, limit: int) -> np.ndarray:
    return _hash_table(hashes, limit)[1]


@kernel
def _hash_table(hashes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the first `limit` distinct hashes, and finds where each of them first stands.

    A slot holds a hash and its number plus one. Most stay empty, so that probes are short.
    """
    size = 64
    while size < 4 * min(limit, len(hashes)):
        size *= 2
    slots, first, count = np.zeros((size, 2), np.int64), np.zeros(limit, np.int64), 0
    for at in range(len(hashes)):
        slot = _slot(slots, hashes[at])
        if not slots[slot, 1]:
            first[count] = at
            count += 1
            slots[slot, 0], slots[slot, 1] = hashes[at], count
            if count == limit:
                break
    return slots, first[:count]


@kernel
def _look_up(hashes: np.ndarray, slots: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(hashes), np.int32)
    for at in range(len(hashes)):
        numbers[at] = slots[_slot(slots, hashes[at]), 1] - 1  # An empty slot gives UNSEEN.
    return numbers


@kernel
def _slot(slots: np.ndarray, key: int) -> int:
    """The slot that holds `key`, or the empty one where it belongs."""
    slot = key & (len(slots) - 1)
    while (slots[slot, 1] != 0) & (slots[slot, 0] != key):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _nearest(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    nearest = np.zeros(len(points), np.int64)
    for point in range(len(points)):
        least = np.inf
        for prototype in range(len(prototypes)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[point, axis] - prototypes[prototype, axis]) ** 2
            if distance < least:
                least, nearest[point] = distance, prototype
    return nearest
