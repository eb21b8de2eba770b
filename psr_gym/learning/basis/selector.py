"""Choosing the tests of a spectral learner by local search (Liu and Zhu)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import Sequences
from psr_gym.learning.basis.criteria import Cost, Criterion, HeldOutLikelihood
from psr_gym.learning.spectral.counts import Basis
from psr_gym.learning.spectral.standard import SpectralLearner
from psr_gym.learning.spectral.strings import MAX_LENGTH, MAX_STRINGS, EncodedTest


class Round(NamedTuple):
    """Where a search stood after a round: its tests, their cost, and the swaps it had tried."""

    tests: list
    cost: float
    tried: int


@dataclass(frozen=True)
class LocalSearch:
    """How long a `BasisSelector` searches, and how large its steps are.

    Each round replaces some of the chosen tests (short sequences of actions and observations) by
    random other candidates, and keeps the first such *swap* that lowers the cost enough. This is
    Algorithm 1 of Liu and Zhu. The cost is computed at most `rounds * iterations + 1` times.

    Args:
        rounds: The number of rounds, each of which keeps at most one swap.
        iterations: The most swaps that one round tries.
        swap: How many tests a swap replaces. By default it is a fifth of them.
        threshold: A swap is kept only if it lowers the cost by more than this.

    Raises:
        ValueError: If `rounds` or `threshold` is negative, `iterations` or `swap` is below 1, or
            a count is not a whole number.

    Examples:
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> data = psr_gym.collect(env, steps=3_000, seed=0)
        >>> search = psr_gym.LocalSearch(rounds=3, iterations=2, swap=5)
        >>> selector = psr_gym.BasisSelector(20, search=search, n_candidates=60)
        >>> learner = psr_gym.SpectralLearner(rank=5, tests=selector, random_state=0).fit(data)
        >>> len(selector.rounds_)  # The start, and then each round.
        4
    """

    rounds: int = 10
    iterations: int = 10
    swap: int | None = None
    threshold: float = 0.0

    def __post_init__(self) -> None:
        checks.whole_number("rounds", self.rounds, low=0)
        checks.whole_number("iterations", self.iterations)
        checks.real_number("threshold", self.threshold)
        if self.swap is not None:
            checks.whole_number("swap", self.swap)

    def run(
        self, cost: Cost, initial: np.ndarray, candidates: np.ndarray, rng: np.random.Generator
    ) -> list[Round]:
        """Search for a subset of the candidates with a low cost.

        Args:
            cost: A function from a sorted array of candidates to a value of which less is better.
            initial: The candidates to start from. The subset keeps this size.
            candidates: The numbers of all the tests that may be chosen.
            rng: The source of randomness for the swaps.

        Returns:
            A record of the start and of each round, with its `tests`, their `cost` and the number
            of swaps `tried`.
        """
        record = [Round(sorted(initial.tolist()), cost(np.sort(initial)), 0)]
        size = min(self.swap or max(1, len(initial) // 5), len(initial))
        size = min(size, len(candidates) - len(initial))
        for _ in range(self.rounds):
            current = record[-1]._replace(tried=0)
            others = np.setdiff1d(candidates, current.tests)
            for tried in range(1, self.iterations + 1 if size else 0):
                kept = rng.choice(current.tests, len(initial) - size, replace=False)
                proposal = np.union1d(kept, rng.choice(others, size, replace=False))
                value = cost(proposal)
                if current.cost - value > self.threshold:
                    current = Round(proposal.tolist(), value, tried)
                    break
                current = current._replace(tried=tried)
            record.append(current)
        return record


def candidate_basis(
    sequences: Sequences, codec: Codec, n_candidates: int, test_length: int, seed: int
) -> Basis:
    """The spectral learner's usual histories, with the commonest tests as candidates."""
    checks.whole_number("n_candidates", n_candidates, high=MAX_STRINGS - 1)
    checks.whole_number("test_length", test_length, high=MAX_LENGTH)
    learner = SpectralLearner(test_length=test_length, max_tests=n_candidates, random_state=seed)
    return learner.basis(sequences, codec)


@dataclass(eq=False, repr=False)
class BasisSelector(BaseEstimator):
    """Search for the tests that a spectral learner should use, in place of the commonest ones.

    A spectral learner sees the future only through its *tests*: short sequences of actions and
    observations whose probabilities it estimates. They play the part of features, and this is
    feature selection for them. Pass a selector as `tests` to `SpectralLearner` or
    `DenoisedLearner`, whose `fit` then runs the search, starting from the commonest tests.

    Args:
        n_tests: How many tests to choose. If there are fewer candidates, all are chosen.
        criterion: The cost to minimise: `HeldOutLikelihood()`, which is the default,
            `ModelEntropy()`, `OperatorBound()`, or an object with the same `prepare` method.
        search: The search's settings. By default they are those of `LocalSearch()`.
        n_candidates: How many of the data's commonest tests are candidates.
        test_length: The number of steps in the longest candidate.
        random_state: The seed of the search. By default it is the learner's.

    Attributes:
        rounds_: A record of the start and of each round of the last search. Each has the encoded
            `tests`, their `cost`, and the number of swaps `tried`.

    Raises:
        ValueError: When the learner is fitted, if a parameter is invalid.
        LimitError: When the learner is fitted, if the candidates would take too much memory.

    Examples:
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> data = psr_gym.collect(env, steps=3_000, seed=0)
        >>> search = psr_gym.LocalSearch(rounds=2)
        >>> selector = psr_gym.BasisSelector(20, search=search, n_candidates=60)
        >>> learner = psr_gym.SpectralLearner(rank=5, tests=selector, random_state=0).fit(data)
        >>> start, end = selector.rounds_[0], selector.rounds_[-1]
        >>> len(end.tests), end.cost < start.cost
        (20, True)
    """

    n_tests: int = 100
    criterion: Criterion | None = None
    search: LocalSearch | None = None
    n_candidates: int = 1_000
    test_length: int = 2
    random_state: int | None = None

    def select(
        self, sequences: Sequences, codec: Codec, seed: int | None = None
    ) -> list[EncodedTest]:
        """Run the search and record it in `rounds_`. A learner's `fit` calls this.

        Args:
            sequences: The training episodes, encoded as integers.
            codec: The codec that encoded them.
            seed: The seed to use if this selector has no `random_state`.

        Returns:
            The chosen tests. Each is a tuple of (action, outcome) pairs, numbered by the codec.

        Raises:
            ValueError: If a parameter of the selector or of its criterion is invalid.
        """
        criterion = HeldOutLikelihood() if self.criterion is None else self.criterion
        search = LocalSearch() if self.search is None else self.search
        if isinstance(criterion, type) or not isinstance(criterion, Criterion):
            raise ValueError(f"criterion must be one such as ModelEntropy(), not {criterion!r}")
        if not isinstance(search, LocalSearch):
            raise ValueError(f"search must be a LocalSearch, not {search!r}")
        checks.whole_number("n_tests", self.n_tests)
        if self.random_state is not None:
            seed = checks.whole_number("random_state", self.random_state, low=0)
        rng = np.random.default_rng(seed)

        seed = int(rng.integers(2**32))
        basis = candidate_basis(sequences, codec, self.n_candidates, self.test_length, seed)
        candidates = np.arange(1, len(basis.tests))
        size = min(self.n_tests, self.n_candidates)
        commonest = candidate_basis(sequences, codec, size, self.test_length, seed).tests
        initial = np.array([basis.tests.numbers[test] for test in commonest.spellings[1:]])
        cost = criterion.prepare(basis, sequences, codec, rng)
        record = search.run(cost, initial, candidates, rng)
        self.rounds_ = [entry._replace(tests=encoded(basis, entry.tests)) for entry in record]
        return self.rounds_[-1].tests


def encoded(basis: Basis, numbers: list[int]) -> list[EncodedTest]:
    """The tests of a basis that have these numbers."""
    tests, n_outcomes = basis.tests, basis.tests.letters.n_outcomes
    return [
        tuple(divmod(letter, n_outcomes) for letter in tests.spellings[number])
        for number in numbers
    ]
