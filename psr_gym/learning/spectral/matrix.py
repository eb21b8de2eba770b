"""The system dynamics matrix, estimated from counts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from psr_gym.learning.spectral.counts import Basis, Counts
from psr_gym.learning.spectral.strings import EncodedTest


@dataclass(frozen=True, eq=False)
class SystemMatrix:
    """A row for each history, then one for each extension that occurred, sorted by its letter.

    Attributes:
        columns: The numbers of the tests in use, the empty one first.
        successes: (rows, tests), how often each test followed. Column 0 counts the row itself.
        trials: (rows, trials), how often each of `tests.trials` followed.
        predictions: (rows, tests), the probability of each test given the row.
        parents: The history that each extension extends.
        letters: The letter that it adds.
    """

    basis: Basis
    columns: np.ndarray
    successes: csr_array
    trials: csr_array
    predictions: csr_array
    parents: np.ndarray
    letters: np.ndarray

    @classmethod
    def of(cls, counts: Counts) -> Self:
        """By the ratio of counts, Eq. 2 of Grinberg et al., which holds for any logging policy:
        P(o1..om | a1..am) is the product over i of #(a1 o1 .. ai oi) / #(a1 o1 .. ai)."""
        tests, n_histories = counts.basis.tests, len(counts.basis.histories)
        extensions = np.flatnonzero(np.diff(counts.table.indptr)[n_histories:])
        table = counts.table[np.r_[:n_histories, n_histories + extensions]]
        table = table.tocsc()  # and back, which sorts each row in linear time
        successes, trials = table[:, : len(tests)].tocsr(), table[:, len(tests) :].tocsr()

        rows, nodes = (index.astype(np.int64) for index in successes.tocoo().coords)
        keys, values, lengths = rows * len(tests) + nodes, np.ones(len(rows)), tests.lengths[nodes]
        for length in range(1, lengths.max(initial=0) + 1):
            level = np.flatnonzero(lengths == length)
            row, node = rows[level], nodes[level]
            before = values[keys.searchsorted(row * len(tests) + tests.parents[node])]
            tried = np.maximum(trials[row, tests.trials[1][node]], successes.data[level])
            values[level] = before * successes.data[level] / tried
        predictions = csr_array((values, successes.indices, successes.indptr), successes.shape)
        letters, parents = np.divmod(extensions, n_histories)
        columns = np.arange(len(tests))
        return cls(counts.basis, columns, successes, trials, predictions, parents, letters)

    def select(self, tests: Iterable[EncodedTest]) -> Self:
        """The same matrix with only these of the counted tests, and the empty one, as columns."""
        counted = self.basis.tests
        numbers = [counted.numbers.get(counted.letters.spell(test), -1) for test in tests]
        if -1 in numbers:
            raise ValueError("a test is not among those that were counted")
        return replace(self, columns=np.unique([0, *numbers]))

    @property
    def n_histories(self) -> int:
        return len(self.basis.histories)

    @cached_property
    def visits(self) -> np.ndarray:
        """How often each row occurred."""
        return self.successes[:, [0]].toarray()[:, 0]

    @cached_property
    def actions(self) -> np.ndarray:
        """The action of each extension."""
        return self.basis.tests.letters.actions(self.letters)

    @cached_property
    def action_counts(self) -> np.ndarray:
        """(actions + 1, histories): how often each action, and last a reset, followed."""
        counts = np.zeros((self.basis.tests.letters.n_actions + 1, self.n_histories))
        np.add.at(counts, (self.actions, self.parents), self.visits[self.n_histories :])
        return counts

    @cached_property
    def step_probabilities(self) -> np.ndarray:
        """For each extension, the probability of its outcome given its history and action."""
        tried = self.action_counts.copy()
        tried[-1, 0] += self.visits[0]  # among windows, those that begin with a reset are few
        return self.visits[self.n_histories :] / tried[self.actions, self.parents]

    @cached_property
    def history_probabilities(self) -> np.ndarray:
        histories = self.basis.histories
        shape = (len(histories), len(histories.letters))
        steps = csr_array((self.step_probabilities, (self.parents, self.letters)), shape)
        probabilities = np.ones(len(histories))
        for level in histories.levels:
            parents = histories.parents[level]
            probabilities[level] = probabilities[parents] * steps[parents, histories.last[level]]
        return probabilities * (self.visits[: self.n_histories] > 0)

    @cached_property
    def entries(self) -> csr_array:
        """(histories, columns): the probability of each history and test together, P_HT."""
        given_history = self.predictions[: self.n_histories][:, self.columns]
        return diags_array(self.history_probabilities) @ given_history

    @cached_property
    def samples(self) -> np.ndarray:
        """(histories, columns): the samples behind each entry. An entry with none is missing.

        They are the last denominator of its product. A product ends early at a factor of zero:
        that estimate of zero rests on all the trials that failed.
        """
        by_group, groups = self.sample_factors
        return (by_group[: self.n_histories] @ groups).toarray()

    @cached_property
    def sample_factors(self) -> tuple[csr_array, csr_array]:
        """Two sparse matrices whose product is the samples of all rows, extensions included.

        Each trial lends its count to all the tests that begin with it. Each success takes that
        back from the longer tests that begin with it, whose products go on.
        """
        tests = self.basis.tests
        trial_of, n_trials = tests.trials[1], len(tests.trials[0])
        places, nodes = np.arange(len(self.columns)), self.columns
        members = [(trial_of[nodes], places)]
        for _ in tests.levels:
            nodes = tests.parents[nodes]
            places, nodes = places[nodes > 0], nodes[nodes > 0]
            members += [(trial_of[nodes], places), (n_trials + nodes, places)]
        coords = tuple(np.concatenate(part) for part in zip(*members, strict=True))
        shape = (n_trials + len(tests), len(self.columns))
        groups = csr_array((np.ones(len(coords[0])), coords), shape)

        trials = hstack([csr_array(self.visits[:, None]), self.trials[:, 1:]], format="csr")
        taken = self.successes.copy()
        taken.data = -trials[taken.tocoo().row, trial_of[taken.indices]]
        used = np.flatnonzero(np.diff(groups.indptr))
        return hstack([trials, taken], format="csr")[:, used], groups[used]
