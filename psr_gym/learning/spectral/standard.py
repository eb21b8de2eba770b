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
    """Learn a model of a partially observable environment from counts and one SVD.

    The model is a predictive state representation (PSR): a recurrent state vector from which the
    probability of future observations follows linearly. The learner counts how often each short
    future (a *test*) followed each short past (a *history*), and compresses that matrix by a
    singular value decomposition. This is the standard algorithm of Boots, Siddiqi and Gordon.

    It is quick and has no local optima, which makes it a good baseline, but `AutoLearner` is
    usually more accurate. A test that was never tried after a history counts as impossible there,
    so prefer `DenoisedLearner` if some actions are rare or masked.

    Args:
        rank: The length of the model's state, or less if the matrix has a lower rank. By default
            it is chosen on held-out data, from 1 to 45.
        history_length: The number of steps in the longest history. By default it is 3, or less if
            episodes are short.
        test_length: The number of steps in the longest test. By default it is 2, or 1 if episodes
            are very short.
        tests: A `BasisSelector` that searches for good tests, or a list of tests. Each test is a
            tuple of (action, outcome) pairs, numbered as the model's codec numbers them. By default
            the commonest tests are used.
        signals: Which parts of a step to model. By default these are only the observations after
            each action, without the reset's observation, rewards, termination or action masks.
        random_state: The seed for sampling histories and tests from large data. A `BasisSelector`
            with no seed of its own uses it too.
        max_histories: How many of the commonest histories become rows of the matrix.
        max_tests: How many of the commonest tests become its columns, unless `tests` is given.
        smoothing: The weight, from 0 to 1, with which the outcomes' overall frequencies are mixed
            into every prediction. By default it is chosen on held-out data, along with a rate at
            which the state forgets the past. If you give a value, the state forgets nothing.

    Attributes:
        model_: The fitted `PSR`, which `fit` sets.

    Raises:
        ValueError: From `fit`, if a parameter is invalid.
        LimitError: From `fit`, if the matrix or the model would be too large.

    Examples:
        A state of ten numbers predicts the Torus better than no memory, which is rank 1.

        >>> env = gym.make("psr_gym/Torus-v0")
        >>> training = psr_gym.collect(env, steps=10_000, seed=0)
        >>> test = psr_gym.collect(env, steps=1_000, seed=1)
        >>> learner = psr_gym.SpectralLearner(rank=10, random_state=0).fit(training)
        >>> learner.model_.rank
        10
        >>> memoryless = psr_gym.SpectralLearner(rank=1, random_state=0).fit(training)
        >>> learner.score(test) > memoryless.score(test)
        True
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
        """Choose the histories and tests that are the rows and columns of the matrix.

        Histories begin at the reset if one history, step and test cover a typical episode.
        Longer episodes are read through a sliding window.

        Args:
            sequences: The training episodes, encoded as integers.
            codec: The codec that encoded them.
            tests: Encoded tests to use in place of the commonest.

        Returns:
            The commonest histories and the tests, each with all of its prefixes.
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
        """Fit a model to a matrix that is already estimated, with no smoothing.

        Args:
            matrix: The estimated probabilities of histories and tests.
            codec: The codec that encoded the data behind the matrix.
            rank: The length of the model's state, or less if the matrix has a lower rank.

        Returns:
            The model, which this method does not store as `model_`.
        """
        return self._models(matrix, codec, rank)(rank)

    def approximation(self, matrix: SystemMatrix, rank: int) -> np.ndarray:
        """Compute the low-rank estimate of a matrix, on which a model of it would rest.

        Args:
            matrix: The estimated probabilities of histories and tests.
            rank: The highest rank that the estimate may have.

        Returns:
            An array with a row for each history and a column for each test.
        """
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
