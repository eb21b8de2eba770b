"""Spectral learning: a PSR from the singular vectors of the system dynamics matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import Sequences
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY, Signals
from psr_gym.learning.base import Learner, affordable_entries, best_smoothing
from psr_gym.learning.spectral.counts import MAX_ROWS, Basis, Counts
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.realisation import forgetful, realise
from psr_gym.learning.spectral.strings import MAX_LENGTH, MAX_STRINGS, EncodedTest, Letters, Strings
from psr_gym.model.psr import PSR

MAX_RANK = 1_000
_RANKS = (1, 2, 3, 4, 6, 9, 14, 20, 30, 45)
_FORGETTING_RATES = (0.0, 0.03, 0.1, 0.3)
_ALWAYS_TRIED = 20  # with many outcomes, no small rank may predict anything
_TRIED_OPERATOR_ENTRIES = 10_000_000
_NEGLIGIBLE_GAIN = 1e-3
_BASIS_SAMPLE = 100_000
SCORED_STEPS = 5_000
_DENSE_SVD_ENTRIES = 200_000
_TALL = 20  # Rows per column, from which the Gram matrix is much faster than an SVD.
_GRAM_COLUMNS = 1_000  # Beyond these, the iterative SVD is faster again.
_RELIABLE_SQUARE = 1e-8


@runtime_checkable
class TestSelector(Protocol):
    def select(self, sequences: Sequences, codec: Codec, seed: int | None) -> Sequence[EncodedTest]:
        """The tests for a learner whose `random_state` is `seed`."""


class _Choice(NamedTuple):
    score: float
    rank: int
    forgetting: float
    smoothing: float


@dataclass(eq=False, repr=False)
class SpectralLearner(Learner):
    """The standard spectral algorithm of Boots, Siddiqi and Gordon.

    Args:
        rank: The most dimensions that the state may have. By default, chosen on held-out data.
        history_length: The steps in the longest history. By default 3, or what episodes allow.
        test_length: The steps in the longest test. By default 2, or what episodes allow.
        tests: Encoded tests, or a selector of them, in place of the commonest tests.
        max_histories: How many of the commonest histories are rows of the matrix.
        max_tests: How many of the commonest tests are its columns.
        smoothing: The model's `smoothing`. By default it is chosen on held-out data, along with
            a rate at which the state forgets; with a value, nothing is forgotten.
    """

    default_signals = OBSERVATIONS_ONLY

    rank: int | None = None
    history_length: int | None = None
    test_length: int | None = None
    tests: Sequence[EncodedTest] | TestSelector | None = None
    signals: Signals | None = None
    random_state: int | None = None
    max_histories: int = 300
    max_tests: int = 200
    smoothing: float | None = None

    def fit_sequences(self, sequences: Sequences, codec: Codec) -> PSR:
        self._check()
        sequences, tests = sequences.complete(), self.tests
        if isinstance(tests, TestSelector):
            tests = tests.select(sequences, codec, self.random_state)
        basis = self.basis(sequences, codec, tests)

        def estimate(part: Sequences) -> SystemMatrix:
            matrix = SystemMatrix.of(Counts.of(part, basis))
            return matrix if tests is None else matrix.select(tests)

        rank, rate, smoothing = self.rank, 0.0, self.smoothing
        if rank is None or smoothing is None:
            _, rank, rate, chosen = self._tune(estimate, sequences, codec)
            smoothing = chosen if smoothing is None else smoothing
        model = forgetful(self.fit_matrix(estimate(sequences), codec, rank), rate)
        origin = {"histories": len(basis.histories), "tests": len(basis.tests), "forgetting": rate}
        return replace(model, smoothing=smoothing, origin=origin)

    def basis(
        self, sequences: Sequences, codec: Codec, tests: Sequence[EncodedTest] | None = None
    ) -> Basis:
        """The commonest histories, and `tests` or else the commonest tests.

        Histories begin at the reset if one history, step and test cover a typical episode.
        Longer episodes are read through a sliding window.
        """
        letters = Letters.of(codec)
        text, typical = letters.text(sequences), int(np.quantile(sequences.lengths, 0.9))
        given = None if tests is None else Strings(letters, map(letters.spell, tests))
        test_length = self.test_length or (2 if typical > 3 else 1)
        test_length = test_length if given is None else len(given.levels)
        history_length = self.history_length
        if history_length is None:
            history_length = min(3, max(1, typical - 1 - test_length))
        windows = typical > history_length + 1 + test_length

        steps = np.flatnonzero((text >= 0) & (text < letters.n_pairs))
        rng = np.random.default_rng(self.random_state)

        # Each history and test has a row for every letter that could follow it.
        room = max(1, min(affordable_entries(codec), MAX_ROWS) // (1 + len(letters)) - 1)

        def commonest(starts: np.ndarray, longest: int, size: int) -> Strings:
            if len(starts) > _BASIS_SAMPLE:
                starts = rng.choice(starts, _BASIS_SAMPLE)
            return Strings.frequent(letters, text, starts, longest, min(size, room))

        size = self.max_histories
        if windows:
            histories = commonest(np.arange(len(sequences.actions)), history_length, size)
        else:
            histories = commonest(sequences.starts, 1 + history_length, size)
        return Basis(histories, given or commonest(steps, test_length, self.max_tests), windows)

    def fit_matrix(self, matrix: SystemMatrix, codec: Codec, rank: int) -> PSR:
        """The model of a matrix, with no smoothing. Its rank is at most the matrix's."""
        return self._models(matrix, codec, rank)(rank)

    def approximation(self, matrix: SystemMatrix, rank: int) -> np.ndarray:
        """The low-rank estimate of `matrix.entries` on which the model rests."""
        directions = leading_directions(matrix.entries, rank)
        return matrix.entries @ directions @ directions.T

    def _models(self, matrix: SystemMatrix, codec: Codec, most: int) -> Callable[[int], PSR]:
        """A function from a rank up to `most` to its model, which shares work between ranks."""
        directions = leading_directions(matrix.entries, most)
        states = matrix.predictions[:, matrix.columns] @ directions
        weights = np.tile(matrix.history_probabilities**2, (codec.n_inputs, 1))
        return lambda rank: realise(matrix, codec, directions[:, :rank], states[:, :rank], weights)

    def _tune(
        self, estimate: Callable[[Sequences], SystemMatrix], sequences: Sequences, codec: Codec
    ) -> _Choice:
        """The rank, forgetting rate and smoothing that predict held-out data best."""
        best = _Choice(-np.inf, self.rank or 1, 0.0, 1.0)
        training, held_out = sequences.split()
        if training is held_out:
            return best
        matrix, held_out = estimate(training), held_out.sample(SCORED_STEPS)
        affordable = np.sqrt(_TRIED_OPERATOR_ENTRIES / (1 + len(np.unique(matrix.letters))))
        affordable = min(affordable, affordable_entries(codec) / codec.counts.size)
        ranks = [self.rank] if self.rank else [r for r in _RANKS if r <= max(affordable, 1)]
        model_of = self._models(matrix, codec, ranks[-1])
        for rank in ranks:
            model, previous = model_of(rank), -np.inf
            for rate in _FORGETTING_RATES if self.smoothing is None else (0.0,):
                smoothing, score = best_smoothing(forgetful(model, rate), held_out)
                if score > best.score + _NEGLIGIBLE_GAIN:
                    best = _Choice(score, rank, rate, smoothing)
                if score < previous + _NEGLIGIBLE_GAIN:
                    break
                previous = score
            if model.rank < rank or rank >= max(_ALWAYS_TRIED, 3 * best.rank):
                break
        return best

    def _check(self) -> None:
        for name, low, high in (
            ("rank", 1, MAX_RANK),
            ("history_length", 0, MAX_LENGTH),
            ("test_length", 1, MAX_LENGTH),
            ("random_state", 0, np.inf),
        ):
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name), low, high)
        for name in ("max_histories", "max_tests"):
            checks.whole_number(name, getattr(self, name), high=MAX_STRINGS - 1)
        if self.smoothing is not None:
            checks.real_number("smoothing", self.smoothing, high=1)
        if not isinstance(self.tests, list | tuple | TestSelector | None):
            raise ValueError(f"tests must be a list of tests or a selector, not {self.tests!r}")


def leading_directions(entries: csr_array, rank: int) -> np.ndarray:
    """(columns, at most `rank`): the right singular vectors, without those of rounding error."""
    if entries.shape[1] <= min(entries.shape[0] / _TALL, _GRAM_COLUMNS):
        # The small Gram matrix has the same vectors, but only half the digits of their values.
        squares, vectors = np.linalg.eigh((entries.T @ entries).toarray())
        if squares[-rank:][0] > _RELIABLE_SQUARE * squares[-1]:
            return vectors[:, ::-1][:, :rank].copy()
    if np.prod(entries.shape) <= _DENSE_SVD_ENTRIES or 2 * rank >= min(entries.shape):
        _, values, vectors = np.linalg.svd(entries.toarray(), full_matrices=False)
    else:
        _, values, vectors = svds(entries, rank, random_state=0)
    order = np.argsort(-values, kind="stable")[:rank]
    return vectors[order[values[order] >= 1e-12 * values.max()]].T
