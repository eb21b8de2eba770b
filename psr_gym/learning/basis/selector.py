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
    """Algorithm 1. Each round keeps the first random swap that lowers the cost enough.

    Args:
        rounds: The paper's r.
        iterations: The most swaps that a round tries, the paper's iterNum.
        swap: The tests that a swap replaces, the paper's n. By default, a fifth of them.
        threshold: The cost must fall by more than this, the paper's E_th.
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
        """The record of the start and of each round. Tests are numbers among `candidates`."""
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
    """The `tests` of a spectral learner, chosen from its data, starting from the commonest.

    Args:
        n_tests: How many tests to choose. With fewer candidates than that, all are chosen.
        criterion: What to minimise. By default `HeldOutLikelihood()`.
        search: By default `LocalSearch()`.
        n_candidates: How many of the data's commonest tests are candidates.
        test_length: The steps in the longest candidate.
        random_state: By default, the learner's.

    Attributes:
        rounds_: The record of the last selection, its start first, with encoded tests.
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
