"""What is still unexplained in some targets, and how much of it a candidate would explain."""

from typing import NamedTuple

import numpy as np

from psr_gym.data.holdout import N_FOLDS
from psr_gym.jit import kernel

_MOST_CODES = 64  # Of a candidate's values, for them to be told apart one by one.
_BINS = 8  # Of a candidate with more values than that.
_SURVEYED = 1_024  # Steps that set a candidate's bins.
_PRIOR_STEPS = np.float32(4)  # Shrink the mean of a rare cell towards zero.
_COLLINEAR = 1e-4  # A share of a candidate's variance that float32 cannot tell from none.
_RESOLVED = 0.05  # Of a target's variance. What remains below it is not worth remembering for.
_SIGNIFICANT = 2.3  # Standard errors of a held-out gain, which is about 4.6 of the effect itself.
_BINNED_WORTH = 0.8  # Of a gain by bins, which a network learns more slowly than one by labels.


class Candidates(NamedTuple):
    """(candidates, steps) standardised `numbers`, and `codes` of their values or bins."""

    numbers: np.ndarray
    codes: np.ndarray
    is_binned: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Candidates":
        """The numbers take the place of `values`."""
        steps = np.random.default_rng(0).permutation(values.shape[1])[:_SURVEYED]
        return cls(values, *_encode(values, np.sort(values.take(steps, axis=1), axis=1)))

    def take(self, chosen: np.ndarray) -> "Candidates":
        return Candidates(*(part[chosen] for part in self))


class Context(NamedTuple):
    """Groups of steps, within each of which a candidate gets means of its own."""

    order: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray) -> "Context":
        order = np.argsort(groups, kind="stable").astype(np.int32)
        return cls(order, np.r_[0, np.flatnonzero(np.diff(groups[order])) + 1, len(order)])


class Residuals:
    """Forward selection by least squares, in which a candidate is a number or a table of means.

    A gain counts only if it shows on folds that took no part in the fit. No array is changed in
    place, so a shallow copy can explain on its own.

    Args:
        errors: (steps, targets), what the `design` leaves of the targets.
        design: (columns, steps), orthonormal.
        folds: That of each step.
        blocks: Steps of different blocks count as independent.
    """

    def __init__(
        self,
        errors: np.ndarray,
        design: np.ndarray,
        contexts: list[Context],
        folds: np.ndarray,
        blocks: np.ndarray,
    ) -> None:
        self._design, self.contexts = design, contexts
        self._folds, self._blocks = folds.astype(np.uint8), blocks
        self._floor = _RESOLVED * np.square(errors).sum(axis=0) + 1e-9
        self._set(errors)

    def _set(self, errors: np.ndarray) -> None:
        self.errors, self._in_design = errors, self._design @ errors
        self._unexplained = np.einsum("ij,ij->j", errors, errors) + self._floor
        self._grouped = [
            (*it, self._folds[it.order], errors.take(it.order, 0)) for it in self.contexts
        ]

    def gains(self, candidates: Candidates) -> np.ndarray:
        """(candidates, contexts + 1, targets): the share of what is unexplained that each would
        explain in each context, and last as a number."""
        lanes = (0,) * self.errors.shape[1]
        gains = np.zeros((len(candidates.codes), len(self.contexts) + 1, len(lanes)), np.float32)
        for at, arguments in enumerate(self._grouped):
            gains[:, at] = _table_gains(candidates.codes, *arguments, lanes)
        shared = candidates.numbers @ self._design.T
        left = 1 - np.square(shared).sum(axis=1, keepdims=True)
        products = candidates.numbers @ self.errors - shared @ self._in_design
        gains[candidates.is_binned] *= _BINNED_WORTH
        gains[:, -1] = np.square(products) / np.where(left > _COLLINEAR, left, np.inf)
        return gains / self._unexplained

    def explain(
        self, candidates: Candidates, chosen: int, context: int, targets: slice, least: float
    ) -> bool:
        """If a candidate clearly explains the share `least` of one of the `targets`, take its fit
        off all where it does, and say so."""
        if is_linear := context == len(self.contexts):
            number = candidates.numbers[chosen]
            number = number - (self._design @ number) @ self._design
            number /= np.linalg.norm(number)
            by_fold = (self._folds == np.arange(N_FOLDS)[:, None]) * number
            sums, weights = by_fold @ self.errors, (by_fold @ number)[:, None]
            slopes = (sums.sum(axis=0) - sums) / (1 - weights).clip(_COLLINEAR)
            fit = slopes[self._folds] * number[:, None]
        else:
            order, edges = self.contexts[context]
            cells = np.empty(len(order), np.int64)
            cells[order] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            met, cells = np.unique(cells * 256 + candidates.codes[chosen], return_inverse=True)
            fit = _table_fit(cells, len(met), self._folds, self.errors)
        gains = np.add.reduceat(fit * (2 * self.errors - fit), self._blocks)
        totals, doubts = gains.sum(axis=0), gains.std(axis=0) * np.sqrt(len(gains))
        is_clear = (totals > _SIGNIFICANT * doubts) & (totals > least * self._unexplained)
        if not is_clear[targets].any():
            return False
        if is_linear:
            self._design = np.vstack([self._design, number])
            fit, is_clear = np.outer(number, number @ self.errors), True
        self._set(self.errors - fit * is_clear)
        return True


@kernel
def _encode(values: np.ndarray, surveyed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes from 1, or 0 where unknown. The values are centred and scaled to a norm of 1."""
    codes, is_binned = np.empty(values.shape, np.uint8), np.zeros(len(values), np.bool_)
    edges = np.empty(surveyed.shape[1], np.float32)
    for row in range(len(values)):
        own, code, n_known, n_edges, is_whole = values[row], codes[row], 0, 0, True
        for value in surveyed[row]:
            n_known += not np.isnan(value)
            if not np.isnan(value) and (not n_edges or value > edges[n_edges - 1]):
                edges[n_edges], n_edges = value, n_edges + 1
                is_whole &= value % 1 == 0
        if n_edges >= _MOST_CODES or (n_edges > _BINS and not is_whole):
            low, high = surveyed[row, n_known // 50], surveyed[row, n_known - 1 - n_known // 50]
            n_edges, is_binned[row] = _BINS, True
            for edge in range(_BINS):
                edges[edge] = low + (high - low) * edge / _BINS
        middle = surveyed[row, n_known // 2] if n_known else np.float32(0)
        for at in range(len(own)):
            code[at] = not np.isnan(own[at])
        for edge in range(1, n_edges):
            limit = edges[edge]
            for at in range(len(own)):
                code[at] += np.uint8(own[at] >= limit)
        total, squares = 0.0, 0.0
        for at in range(len(own)):
            own[at] = own[at] - middle if code[at] else 0
            total, squares = total + own[at], squares + np.float64(own[at]) ** 2
        norm = np.sqrt(max(squares - total**2 / len(own), 0))
        mean, scale = np.float32(total / len(own)), np.float32(1 / norm if norm > 1e-30 else 0)
        for at in range(len(own)):
            own[at] = (own[at] - mean) * scale
    return codes, is_binned


@kernel
def _table_gains(
    codes: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
    folds: np.ndarray,
    errors: np.ndarray,
    lanes: tuple,
) -> np.ndarray:
    """The squared error that each candidate's cell means save. `folds` and `errors` are in the
    context's order. `lanes` is as long as the targets are many, which unrolls their loops."""
    gains = np.zeros((len(codes), len(lanes)), np.float32)
    sums = np.zeros((_MOST_CODES * N_FOLDS, len(lanes)), np.float32)
    counts, total = np.zeros(_MOST_CODES * N_FOLDS, np.float32), np.empty(len(lanes), np.float32)
    for row in range(len(codes)):
        for group in range(len(edges) - 1):
            if edges[group + 1] - edges[group] < N_FOLDS:
                continue
            met = np.uint64(0)  # A bit for each code.
            for at in range(np.uint64(edges[group]), np.uint64(edges[group + 1])):
                code = np.uint64(codes[row, np.uint64(order[at])])
                cell, met = code * np.uint64(N_FOLDS) + folds[at], met | np.uint64(1) << code
                counts[cell] += 1
                for target in range(len(lanes)):
                    sums[cell, target] += errors[at, target]
            first = -N_FOLDS
            while met:
                first, is_met, met = first + N_FOLDS, met & np.uint64(1), met >> np.uint64(1)
                if not is_met:
                    continue
                count = np.float32(0)
                for cell in range(first, first + N_FOLDS):
                    count += counts[cell]
                for target in range(len(lanes)):
                    total[target] = 0
                for cell in range(first, first + N_FOLDS):
                    for target in range(len(lanes)):
                        total[target] += sums[cell, target]
                for cell in range(first, first + N_FOLDS):
                    own, share = counts[cell], np.float32(1) / (count - counts[cell] + _PRIOR_STEPS)
                    for target in range(len(lanes)):
                        mean = (total[target] - sums[cell, target]) * share
                        gains[row, target] += mean * (
                            sums[cell, target] * np.float32(2) - own * mean
                        )
                        sums[cell, target] = 0
                    counts[cell] = 0
    return gains


@kernel
def _table_fit(
    cells: np.ndarray, n_cells: int, folds: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """For each step, its cell's shrunken mean in the other folds."""
    sums = np.zeros((n_cells, N_FOLDS + 1, errors.shape[1]), np.float32)
    counts, fit = np.zeros(sums.shape[:2], np.float32), np.empty_like(errors)
    for at in range(len(cells)):
        for fold in (np.int64(folds[at]), np.int64(N_FOLDS)):
            counts[cells[at], fold] += 1
            for target in range(errors.shape[1]):
                sums[cells[at], fold, target] += errors[at, target]
    for at in range(len(cells)):
        cell, fold = cells[at], folds[at]
        count = counts[cell, N_FOLDS] - counts[cell, fold] + _PRIOR_STEPS
        for target in range(errors.shape[1]):
            fit[at, target] = (sums[cell, N_FOLDS, target] - sums[cell, fold, target]) / count
    return fit
