"""How often each test was tried, and succeeded, after each history."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from psr_gym import checks, workers
from psr_gym.data.symbols.sequences import Sample, Sequences
from psr_gym.learning.spectral.strings import Strings
from psr_gym.learning.spectral.tallying import tally
from psr_gym.model.psr import PSR

MAX_ROWS = 50_000_000
_SHARD = 1 << 19


@dataclass(frozen=True, eq=False)
class Basis:
    """The rows and columns of a system dynamics matrix.

    Attributes:
        windows: Whether a history may begin anywhere, or only with the reset.
    """

    histories: Strings
    tests: Strings
    windows: bool

    def __post_init__(self) -> None:
        checks.whole_number("histories times letters", self.n_rows, high=MAX_ROWS)
        checks.allocation("the system dynamics matrix", len(self.histories), len(self.tests), 8)

    @property
    def n_rows(self) -> int:
        return len(self.histories) * (1 + len(self.histories.letters))


@dataclass(frozen=True, eq=False)
class Counts:
    """The sufficient statistics of spectral learning. The tables of two shards add.

    Attributes:
        table: Row h is history h, and row `(1 + s) * len(histories) + h` is its *extension* by
            letter s. The columns count what came next: first each test, then each of
            `tests.trials`.
    """

    basis: Basis
    table: csr_array

    @classmethod
    def of(cls, sequences: Sequences, basis: Basis) -> Self:
        if isinstance(sequences, Sample):
            return cls(basis, reduce(add, sequences.shards.map(partial(_table, basis))))
        return cls(basis, reduce(add, workers.run(_tallies(basis, sequences))))


def _tallies(basis: Basis, sequences: Sequences) -> list[Callable[[], csr_array]]:
    """A task for each stretch of the text. They overlap, so that no string is lost."""
    text = basis.tests.letters.text(sequences)
    span = _SHARD + len(basis.histories.levels) + 1 + len(basis.tests.levels)
    parts = (_SHARD, basis.histories, basis.tests, basis.windows)
    return [partial(tally, text[at : at + span], *parts) for at in range(0, len(text), _SHARD)]


def _table(basis: Basis, sequences: Sequences) -> csr_array:
    return reduce(add, (task() for task in _tallies(basis, sequences)))


def exact_entries(model: PSR, basis: Basis) -> np.ndarray:
    """(histories, tests): the probability that a model gives each history and test together."""
    return _history_states(model, basis) @ _test_vectors(model, basis.tests).T


def _opening_states(model: PSR) -> np.ndarray:
    """The state after each opening, times the opening's probability."""
    codec = model.codec
    counts = np.bincount(codec.resets[:, 2], codec.reset_counts, len(codec.openings))
    return model.opening_states * (counts / counts.sum())[:, None]


def _history_states(model: PSR, basis: Basis) -> np.ndarray:
    """The state after each history, times the history's probability."""
    histories, letters = basis.histories, basis.histories.letters
    states, openings = np.zeros((len(histories), model.rank)), _opening_states(model)
    states[0] = model.resting_state * basis.windows
    for number, (parent, letter) in enumerate(zip(histories.parents, histories.last, strict=True)):
        if letter >= letters.n_pairs:
            states[number] = openings[letter - letters.n_pairs]
        elif number:
            columns, values = model.operators.block(*divmod(letter, letters.n_outcomes))
            states[number, columns] = states[parent] @ values
    return states


def _test_vectors(model: PSR, tests: Strings) -> np.ndarray:
    """For each test, the normalizer multiplied from the left by the test's operators."""
    vectors = np.tile(model.normalizer, (len(tests), 1))
    for vector, spelling in zip(vectors, tests.spellings, strict=True):
        for letter in reversed(spelling):
            columns, values = model.operators.block(*divmod(letter, tests.letters.n_outcomes))
            vector[:] = values @ vector[columns]
    return vectors
