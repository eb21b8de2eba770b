"""An n-gram model of outcomes: the plain baseline beside a PSR."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.rows import UNSEEN, RowTable, number_rows
from psr_gym.data.symbols.codec import Codec
from psr_gym.storage import Record, Storable

DEPTH = 6
"""A context is so many of: the action, the last observation, the action before, and so on."""
_CHUNK_ENTRIES = 1 << 20
_BEFORE_THE_START = -2
_STRENGTHS = np.geomspace(0.1, 1e5, 19)

Chunks = Iterator[tuple[slice, np.ndarray]]
"""Runs of steps, each with the probabilities of the outcomes and of a new one."""


class NGram(Storable):
    """Counts of the outcome after ever longer contexts, each smoothed towards the shorter one's.

    Args:
        levels: For each length of context: the contexts, rows of (context, outcome, count), and the
            strength of the smoothing.
    """

    def __init__(self, n_outcomes: int, levels: Sequence[Sequence]) -> None:
        self.n_outcomes, self.levels = checks.whole_number("the outcomes", n_outcomes), levels
        checks.whole_number("an n-gram's length", len(levels), DEPTH + 1, DEPTH + 1)
        self._tables = []
        for contexts, counts, strength in levels:
            checks.indices("an n-gram's counts", counts, len(contexts), n_outcomes, 2**62)
            shape = len(contexts) + 1, n_outcomes + 1  # The last row serves an unseen context.
            table = csr_array((counts[:, 2], (counts[:, 0], counts[:, 1])), shape)
            self._tables.append(
                (RowTable(contexts), table, checks.real_number("smoothing", strength, 1e-9))
            )

    @classmethod
    def fit(cls, contexts: np.ndarray, outcomes: np.ndarray, n_outcomes: int) -> Self:
        """From `contexts_of` some steps. Each smoothing is the best by leave-one-out."""
        known = (outcomes >= 0) & (outcomes < n_outcomes)
        contexts, outcomes = contexts[known], outcomes[known]
        if not len(outcomes):  # Then all outcomes stay alike.
            contexts, outcomes = np.full((1, DEPTH + 1), UNSEEN), np.zeros(1, int)
        levels, prior = [], np.full(len(outcomes), 1 / (n_outcomes + 1))
        for length in range(1, contexts.shape[1] + 1):
            first, groups = number_rows(contexts[:, :length])
            pairs, kinds = number_rows(np.column_stack([groups, outcomes]))
            counts, totals = np.bincount(kinds), np.bincount(groups)
            others, all_others = counts[kinds] - 1, totals[groups] - 1
            judged = slice(None, None, len(outcomes) // 20_000 + 1)
            odds = others[judged] + _STRENGTHS[:, None] * prior[judged]
            strength = _STRENGTHS[
                np.log(odds / (all_others[judged] + _STRENGTHS[:, None])).sum(1).argmax()
            ]
            prior = (others + strength * prior) / (all_others + strength)
            table = np.column_stack([groups[pairs], outcomes[pairs], counts])
            levels.append((contexts[first, :length], table, float(strength)))
        return cls(n_outcomes, levels)

    def predictions(self, contexts: np.ndarray, length: int = DEPTH) -> Chunks:
        """As `Dynamics.predictions`, from contexts of so many entries."""
        size = max(256, _CHUNK_ENTRIES // self.n_outcomes)
        for start in range(0, len(contexts), size):
            steps = slice(start, min(start + size, len(contexts)))
            yield steps, next(islice(self.by_length(contexts[steps]), length, None))

    def by_length(
        self, contexts: np.ndarray, outcomes: np.ndarray | slice = slice(None)
    ) -> Iterator[np.ndarray]:
        """The probabilities of some outcomes, after each length of context."""
        predicted = np.full((1, self.n_outcomes + 1), 1 / (self.n_outcomes + 1))[:, outcomes]
        for length, (known, table, strength) in enumerate(self._tables, 1):
            groups = known.index(contexts[:, :length])
            counts = table[:, outcomes][np.where(groups == UNSEEN, len(known), groups)].toarray()
            predicted = (counts + strength * predicted) / (
                table.sum(axis=1)[groups, None] + strength
            )
            yield predicted

    def to_record(self) -> Record:
        return {"n_outcomes": self.n_outcomes, "levels": self.levels}


def cross_fitted(
    contexts: np.ndarray, outcomes: np.ndarray, fold: np.ndarray, n_outcomes: int
) -> Iterator[tuple[np.ndarray, NGram]]:
    """For each fold that has steps: flags for those steps, and an n-gram of all the others."""
    for each in np.unique(fold):
        part = fold == each
        yield part, NGram.fit(contexts[~part], outcomes[~part], n_outcomes)


def contexts_of(codec: Codec, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """For each step, a constant and then what came before it, newest first; and its outcome."""
    episodes = aligned(episodes, codec.observation_layout, codec.action_layout)
    symbols, before = codec.symbols_of(episodes)[0], episodes.step_positions
    times = np.arange(episodes.n_steps) - np.repeat(episodes.first_steps, episodes.lengths)
    columns = [0 * times]
    for age in range(DEPTH // 2):
        for values in episodes.action_indices, symbols[before]:
            columns.append(np.where(times >= age, np.roll(values, age), _BEFORE_THE_START))
    return np.column_stack(columns).astype(np.int32), codec.encode(episodes).outcomes[before + 1]
