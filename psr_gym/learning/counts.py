"""How often each test was tried, and succeeded, after each history."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from scipy.sparse import csr_array

from psr_gym import checks
from psr_gym.data.sequences import Sequences
from psr_gym.learning.strings import NO_SYMBOL, Strings, look_up
from psr_gym.model.psr import PSR

MAX_ROWS = 50_000_000
_SHARD = 1 << 18
_ENDLESS = 1e14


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
        checks.whole_number("histories times symbols", self.n_rows, high=MAX_ROWS)
        checks.allocation("the system dynamics matrix", len(self.histories), len(self.tests), 8)

    @property
    def n_rows(self) -> int:
        return len(self.histories) * (1 + len(self.histories.symbols))


@dataclass(frozen=True, eq=False)
class Counts:
    """The sufficient statistics of spectral learning. Those of two shards add.

    Attributes:
        table: Row h is history h, and row `(1 + s) * len(histories) + h` is its *extension* by
            symbol s. The columns count what came next: first each test, then each of
            `tests.trials`.
    """

    basis: Basis
    table: csr_array

    @classmethod
    def of(cls, sequences: Sequences, basis: Basis) -> Self:
        text = basis.tests.symbols.text(sequences)
        span = _SHARD + len(basis.histories.levels) + 1 + len(basis.tests.levels)
        shards = [text[start : start + span] for start in range(0, len(text), _SHARD)]
        workers = -1 if len(shards) > 1 else 1
        parallel = Parallel(workers, prefer="threads", return_as="generator")
        return cls(basis, reduce(add, parallel(delayed(_count)(part, basis) for part in shards)))

    @classmethod
    def expected(cls, model: PSR, basis: Basis) -> Self:
        """The counts that endless data from a known model would give: its exact matrix."""
        tests, operators = basis.tests, model.operators.to_dense()
        checks.allocation("the exact matrix", basis.n_rows, 2 * len(tests))
        states = _history_states(model, basis)
        openings = np.zeros((tests.symbols.n_openings, *states.shape))
        openings[:, 0] = _opening_states(model)
        stepped = (states @ operators).reshape(-1, *states.shape)
        rows = np.concatenate([states[None], stepped, openings]).reshape(basis.n_rows, -1)

        members = np.unique(tests.trials[1], return_index=True)[1][1:]
        any_outcome = model.readout.sum(axis=2)[tests.symbols.actions(tests.last[members])]
        trials = _prepend(model, tests, tests.parents[members], any_outcome)
        columns = np.vstack([_test_vectors(model, tests), np.zeros(model.rank), trials])
        return cls(basis, csr_array(_ENDLESS * (rows @ columns.T).clip(0)))

    def __add__(self, other: Self) -> Self:
        return replace(self, table=self.table + other.table)


def exact_entries(model: PSR, basis: Basis) -> np.ndarray:
    """(histories, tests): the probability that a model gives each history and test together."""
    return _history_states(model, basis) @ _test_vectors(model, basis.tests).T


def _count(text: np.ndarray, basis: Basis) -> csr_array:
    """The table of the histories that begin in the first `_SHARD` positions.

    It is the product of two indicator matrices: what ends at each position, and what begins.
    """
    histories, tests, n_pairs = basis.histories, basis.tests, basis.tests.symbols.n_pairs
    text = np.append(text, NO_SYMBOL)
    own = text[:_SHARD]
    pasts = []
    starts = np.flatnonzero(own >= (0 if basis.windows else n_pairs))
    for length, (found, nodes) in enumerate(histories.find(text, starts)):
        ends = found + length
        following = text[ends].astype(np.int64)
        steps = (following >= 0) & (following < n_pairs)
        # Only the empty history is extended by a reset, and it is not counted before one.
        counted, extended = (slice(None), steps) if length else (steps, slice(None))
        pasts.append((ends[counted], nodes[counted]))
        pasts.append((ends[extended] + 1, (nodes + (1 + following) * len(histories))[extended]))

    futures = []
    used = np.flatnonzero(np.bincount(np.concatenate([ends for ends, _ in pasts])))
    for length, (found, nodes) in enumerate(tests.find(text, used)):
        futures.append((found, nodes))
        if length < len(tests.levels):
            keys = tests.trial_keys(nodes, text[found + length])
            tried, trials = look_up(tests.trials[0][1:], keys, found)
            futures.append((tried, len(tests) + 1 + trials))
    n_columns = len(tests) + len(tests.trials[0])
    past = _indicators(pasts, (len(text), basis.n_rows))
    return past.T.tocsr() @ _indicators(futures, (len(text), n_columns))


def _indicators(places: list[tuple[np.ndarray, np.ndarray]], shape: tuple[int, int]) -> csr_array:
    rows, columns = (np.concatenate(part, dtype=np.int32) for part in zip(*places, strict=True))
    return csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _opening_states(model: PSR) -> np.ndarray:
    """The state after each opening, times the opening's probability."""
    codec = model.codec
    counts = np.bincount(codec.resets[:, 2], codec.reset_counts, len(codec.openings))
    return model.opening_states * (counts / counts.sum())[:, None]


def _history_states(model: PSR, basis: Basis) -> np.ndarray:
    """The state after each history, times the history's probability."""
    histories, symbols = basis.histories, basis.histories.symbols
    states, openings = np.zeros((len(histories), model.rank)), _opening_states(model)
    states[0] = model.resting_state * basis.windows
    for number, (parent, symbol) in enumerate(zip(histories.parents, histories.last, strict=True)):
        if symbol >= symbols.n_pairs:
            states[number] = openings[symbol - symbols.n_pairs]
        elif number:
            columns, values = model.operators.block(*divmod(symbol, symbols.n_outcomes))
            states[number, columns] = states[parent] @ values
    return states


def _test_vectors(model: PSR, tests: Strings) -> np.ndarray:
    ends = np.tile(model.normalizer, (len(tests), 1))
    return _prepend(model, tests, np.arange(len(tests)), ends)


def _prepend(model: PSR, tests: Strings, numbers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each column vector, multiplied from the left by the operators of its test."""
    vectors = vectors.astype(float)
    for vector, number in zip(vectors, numbers, strict=True):
        for symbol in reversed(tests.spellings[number]):
            columns, values = model.operators.block(*divmod(symbol, tests.symbols.n_outcomes))
            vector[:] = values @ vector[columns]
    return vectors
