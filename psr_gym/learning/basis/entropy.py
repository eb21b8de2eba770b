"""Model entropy (Liu and Zhu): how far some tests' predictions are from being a state."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.jit import kernel
from psr_gym.learning.spectral.matrix import SystemMatrix

NO_ESTIMATE = -1
_STANDARD_ERRORS = 3.0
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Trace:
    """Estimates of the probability of every candidate test along some sequences.

    Attributes:
        low: (tests, estimates), the lower end of each confidence interval.
        high: The upper end.
        moves: (3, steps): the estimate before each step, the number of its action-outcome pair,
            and the estimate after it.
    """

    low: np.ndarray
    high: np.ndarray
    moves: np.ndarray

    @classmethod
    def of(
        cls,
        sequences: Sequences,
        estimates: np.ndarray,
        probabilities: np.ndarray,
        samples: np.ndarray | float = np.inf,
    ) -> Self:
        """From `probabilities` (tests, estimates), each the share of so many `samples`.

        `estimates` names the column of each position, or is `NO_ESTIMATE`.
        """
        actions, outcomes = sequences.actions[1:].astype(np.int64), sequences.outcomes[1:]
        moves = np.array([estimates[:-1], outcomes * sequences.n_actions + actions, estimates[1:]])
        known = (actions != OPENING) & (outcomes < sequences.n_outcomes)
        known &= (moves[::2] != NO_ESTIMATE).all(axis=0)
        return cls(*_wilson_intervals(probabilities, samples), moves[:, known])

    @classmethod
    def logged(cls, sequences: Sequences, matrix: SystemMatrix, min_visits: int) -> Self:
        """From counts alone: a position takes the row of the longest history that ends there.

        A history seen fewer than `min_visits` times gives way to a shorter one. Its intervals
        are so wide that it would join the first cluster, whatever it really predicts.
        """
        histories, letters = matrix.basis.histories, matrix.basis.histories.letters
        starts = np.arange(len(sequences.actions)) if matrix.basis.windows else sequences.starts
        rows = np.full(len(sequences.actions), NO_ESTIMATE)
        for length, (found, numbers) in enumerate(histories.find(letters.text(sequences), starts)):
            if length:
                ends = found + length - 1
                better = (matrix.visits[numbers] >= min_visits) | (rows[ends] == NO_ESTIMATE)
                rows[ends[better]] = numbers[better]
        # The best sampled come first, so that they found the clusters.
        used = np.unique(rows[rows != NO_ESTIMATE])
        used = used[np.argsort(-matrix.visits[used], kind="stable")]
        estimates = np.full(len(histories) + 1, NO_ESTIMATE)
        estimates[used] = np.arange(len(used))
        probabilities = matrix.predictions[used].toarray().T
        return cls.of(sequences, estimates[rows], probabilities, matrix.samples[used].T)

    def states(self, tests: np.ndarray) -> np.ndarray:
        """The cluster of each estimate, when only the tests with these numbers are looked at."""
        return _cluster(*(np.ascontiguousarray(end[tests].T) for end in (self.low, self.high)))

    def entropy(self, tests: np.ndarray) -> float:
        """Eq. 4, in nats: E = -sum over ao of 1/r sum over s, s' of T log T.

        T(s, ao, s') is the share of the steps from state s with the pair ao that led to s', and
        r is the number of states from which that pair occurred.
        """
        states = self.states(tests)
        before, pairs, after = self.moves
        n_states = states.max(initial=0) + 1
        keys = (pairs * n_states + states[before]) * n_states + states[after]
        keys, counts = np.unique(keys, return_counts=True)
        row_keys, rows = np.unique(keys // n_states, return_inverse=True)
        _, tables, n_rows = np.unique(row_keys // n_states, return_inverse=True, return_counts=True)
        shares = counts / np.bincount(rows, counts)[rows]
        return float(shares @ (np.log(1 / shares) / n_rows[tables[rows]]))


def _wilson_intervals(
    shares: np.ndarray, samples: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Score intervals, which stay honest at shares of 0 and 1, and are [0, 1] with no samples."""
    shares = shares.astype(np.float32).clip(0, 1)
    doubt = np.asarray(_STANDARD_ERRORS**2 / (samples + _STANDARD_ERRORS**2), np.float32)
    centres = shares + doubt * (0.5 - shares)
    radii = np.sqrt(doubt * (1 - doubt) * shares * (1 - shares) + doubt**2 / 4) + _ROUNDING
    return centres - radii, centres + radii


@kernel
def _cluster(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Each row joins the first cluster whose founder's intervals meet its own, or founds one."""
    clusters, founders = np.empty(len(low), np.int64), np.empty(len(low), np.int64)
    seen, n_clusters = np.empty(low.shape[1], np.int64), 0
    for row in range(len(low)):
        # Few tests are ever likely at once, and those few settle most comparisons.
        n_seen = 0
        for test in range(low.shape[1]):
            seen[n_seen] = test
            n_seen += low[row, test] > 0
        founders[n_clusters] = row
        for cluster in range(n_clusters + 1):
            founder, apart = founders[cluster], False
            for place in range(n_seen):
                if low[row, seen[place]] > high[founder, seen[place]]:
                    apart = True
                    break
            if not apart:
                for test in range(low.shape[1]):
                    apart |= low[founder, test] > high[row, test]
            if not apart:
                clusters[row] = cluster
                break
        n_clusters = max(n_clusters, clusters[row] + 1)
    return clusters
