"""A network's inputs as sparse rows. Most features are flags or beliefs, and so mostly zero."""

from typing import NamedTuple, Self

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.jit import kernel
from psr_gym.model.perceptron import OUTLIER
from psr_gym.trackers.base import Tracker

_MAX_KEPT_BYTES = 1 << 29  # Features beyond this are computed again when needed.
_NEGLIGIBLE = 1e-3  # Of a flag or a probability.


class SparseRows(NamedTuple):
    """Row i has the `columns` and `values` from `starts[i]` to `stops[i]`."""

    starts: np.ndarray
    stops: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.starts[rows], self.stops[rows], self.columns, self.values)

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        return _product(*self, weights)

    def weight_gradient(self, errors: np.ndarray, out: np.ndarray) -> None:
        """The product of the transposed rows with `errors`."""
        _transposed_product(*self, errors, out)


class FeatureStore:
    """A tracker's features of numbered episodes, which are kept for as long as there is room."""

    def __init__(self) -> None:
        self._tracker: Tracker | None = None

    def inputs(
        self,
        tracker: Tracker,
        episodes: Episodes,
        numbers: np.ndarray,
        centre: np.ndarray,
        spread: np.ndarray,
    ) -> SparseRows:
        """The standardised features at each position of these episodes."""
        is_scaled = (centre != 0) | (spread != 1)
        if tracker is not self._tracker or (is_scaled & ~self._is_dense).any():
            self._tracker, self._room = tracker, _MAX_KEPT_BYTES
            space, self._kept = tracker.feature_space, dict[int, tuple]()
            self._is_dense: np.ndarray = is_scaled | (space.low != 0) | (space.high != 1)
        fresh: dict[int, tuple] = {}
        if missing := [number for number in numbers.tolist() if number not in self._kept]:
            chosen = episodes[missing]
            counts, *entries = _compressed(tracker.transform(chosen), self._is_dense)
            resets = chosen.first_positions[1:]
            cuts = np.cumsum(counts)[resets - 1]
            parts = np.split(counts, resets), *(np.split(it, cuts) for it in entries)
            fresh = dict(zip(missing, zip(*parts, strict=True), strict=True))
            if (size := sum(it.nbytes for it in entries)) <= self._room:
                self._room -= size
                self._kept |= fresh
        own = (fresh.get(number) or self._kept[number] for number in numbers.tolist())
        counts, columns, values = map(np.concatenate, zip(*own, strict=True))
        _standardise(columns, values, centre, spread)
        stops = np.cumsum(counts)
        return SparseRows(stops - counts, stops, columns, values)


@kernel
def _compressed(
    features: np.ndarray, is_dense: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts, size = np.zeros(len(features), np.int64), 0
    for row in range(len(features)):
        for column in range(features.shape[1]):
            counts[row] += is_dense[column] | (abs(features[row, column]) > _NEGLIGIBLE)
        size += counts[row]
    columns, values = np.empty(size, np.uint32), np.empty(size, np.float32)
    at = 0
    for row in range(len(features)):
        for column in range(features.shape[1]):
            if is_dense[column] | (abs(features[row, column]) > _NEGLIGIBLE):
                columns[at], values[at], at = column, features[row, column], at + 1
    return counts, columns, values


@kernel
def _standardise(
    columns: np.ndarray, values: np.ndarray, centre: np.ndarray, spread: np.ndarray
) -> None:
    for at in range(len(values)):
        value = (values[at] - centre[columns[at]]) / spread[columns[at]]
        values[at] = min(max(value, np.float32(-OUTLIER)), np.float32(OUTLIER))


@kernel
def _product(
    starts: np.ndarray,
    stops: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    product = np.zeros((len(starts), weights.shape[1]), np.float32)
    for row in range(len(starts)):
        in_fours = stops[row] - (stops[row] - starts[row]) % 4
        for at in range(starts[row], in_fours, 4):  # Which stores each sum a quarter as often.
            a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
            i, j, k, m = columns[at], columns[at + 1], columns[at + 2], columns[at + 3]
            for unit in range(weights.shape[1]):
                product[row, unit] += (a * weights[i, unit] + b * weights[j, unit]) + (
                    c * weights[k, unit] + d * weights[m, unit]
                )
        for at in range(in_fours, stops[row]):
            value, column = values[at], columns[at]
            for unit in range(weights.shape[1]):
                product[row, unit] += value * weights[column, unit]
    return product


@kernel
def _transposed_product(
    starts: np.ndarray,
    stops: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
    out: np.ndarray,
) -> None:
    out[:] = 0
    for row in range(len(starts)):
        for at in range(starts[row], stops[row]):
            value, column = values[at], columns[at]
            for unit in range(errors.shape[1]):
                out[column, unit] += value * errors[row, unit]
