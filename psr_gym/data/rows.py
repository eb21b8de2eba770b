"""Numbering distinct rows by their hashes. Among a million, a collision has odds of 3e-8."""

from collections.abc import Sequence

import numpy as np

from psr_gym import checks
from psr_gym.jit import inner_kernel, kernel

UNSEEN = -1
_COPIED_ENTRIES = 1 << 20

Chosen = Sequence[int] | np.ndarray | None
"""The only columns to compare, or None for all."""


def number_rows(rows: np.ndarray, columns: Chosen = None) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and each row's number in that order."""
    return _number(_hashes_of(rows, columns), len(rows))[1:]


def first_distinct(rows: np.ndarray, limit: int, columns: Chosen = None) -> np.ndarray:
    """Where each of the first `limit` distinct rows stands."""
    return _number(_hashes_of(rows, columns), limit)[1]


def sorted_distinct(rows: np.ndarray, limit: int) -> np.ndarray:
    """The distinct rows in sorted order; only some, if there are more than `limit`."""
    chosen = rows[first_distinct(rows, limit)]
    return chosen[np.lexsort(chosen.T[::-1])]


class RowTable:
    """Distinct rows of integers, each numbered by its place. Kernels `find` rows in `slots`."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = checks.frozen("a table of symbols", rows, np.int64, None, None)
        self.slots, first, _ = _number(_hashes(self.rows.copy()), len(rows))
        if not 0 < len(first) == len(rows):
            raise ValueError("a table of symbols is empty or repeats a row")

    def index(self, rows: np.ndarray) -> np.ndarray:
        """The number of each row, or `UNSEEN`."""
        return _find_all(self.slots, _integers(rows))

    def __len__(self) -> int:
        return len(self.rows)


def _hashes_of(rows: np.ndarray, columns: Chosen) -> np.ndarray:
    """Columns are picked a chunk at a time, since the rows may be most of a run's memory."""
    if columns is None:
        return _hashes(_integers(rows))
    chunks = np.array_split(rows, 1 + rows.size // _COPIED_ENTRIES)
    return np.concatenate([_hashes(_integers(it.take(columns, axis=1))) for it in chunks])


def _integers(rows: np.ndarray) -> np.ndarray:
    """Floats as their bits, and one memory layout, so that few kernels are compiled."""
    if rows.dtype.kind == "f":
        return np.add(rows, 0.0, order="C").view(f"i{rows.itemsize}")  # -0.0 becomes 0.0.
    return rows if rows.flags.carray else np.array(rows, order="C")


@inner_kernel
def _hash(rows: np.ndarray, row: int) -> int:
    mixed = np.uint64(1)
    for column in range(rows.shape[1]):
        # Uncompiled, `*` would warn of the overflow that is meant here. The ufunc does not.
        mixed ^= np.uint64(np.int64(rows[row, column]))
        mixed = np.multiply(mixed, np.uint64(0x9E3779B97F4A7C15))
        mixed = np.multiply(mixed ^ (mixed >> np.uint64(31)), np.uint64(0xBF58476D1CE4E5B9))
        mixed ^= mixed >> np.uint64(29)
    return np.int64(mixed)  # type: ignore[return-value]


@kernel
def _hashes(rows: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        hashes[row] = _hash(rows, row)
    return hashes


@kernel
def _number(hashes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hash table, the first occurrences and the numbers, as far as `limit` distinct hashes.

    A slot holds a hash and its number plus one. Most stay empty, so that probes are short.
    """
    first, numbers = np.empty(min(limit, len(hashes)), np.int64), np.empty(len(hashes), np.int32)
    size, count, at = 64, 0, 0
    while True:
        slots = np.zeros((size, 2), np.int64)
        for number in range(count):
            slot = _slot(slots, hashes[first[number]])
            slots[slot, 0], slots[slot, 1] = hashes[first[number]], number + 1
        while 3 * count < size:
            if at == len(hashes) or count == limit:
                return slots, first[:count], numbers[:at]
            slot = _slot(slots, hashes[at])
            if not slots[slot, 1]:
                first[count] = at
                count += 1
                slots[slot, 0], slots[slot, 1] = hashes[at], count
            numbers[at] = slots[slot, 1] - 1
            at += 1
        size *= 4


@kernel
def find(slots: np.ndarray, rows: np.ndarray, row: int) -> int:
    """The number of one of `rows` in a table's slots. An empty slot gives `UNSEEN`."""
    return slots[_slot(slots, _hash(rows, row)), 1] - 1


@kernel
def _find_all(slots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(rows), np.int32)
    for row in range(len(rows)):
        numbers[row] = find(slots, rows, row)
    return numbers


@inner_kernel
def _slot(slots: np.ndarray, key: int) -> int:
    """The slot that holds `key`, or the empty one where it belongs."""
    slot = key & (len(slots) - 1)
    while (slots[slot, 1] != 0) & (slots[slot, 0] != key):
        slot = (slot + 1) & (len(slots) - 1)
    return slot
