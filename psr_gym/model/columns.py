"""From predicted outcomes to predicted observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from psr_gym.data.rows import UNSEEN
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS
from psr_gym.data.symbols.codec import Codec


class Columns(Sequence):
    """The observation of each column of a prediction.

    A `Discrete` space of up to 20,000 values has a column for each, in order. Otherwise the
    columns are the observations seen in training (prototypes, for continuous parts), and then
    None, for any other, if another is possible.

    Attributes:
        rows: The seen observations, as rows of the layout.
        is_complete: Whether every value of the space has a column.
        frequencies: The smoothed share of each outcome in training, and last of a new one.
        novelty: The chance of an observation that training did not show.
    """

    def __init__(self, codec: Codec) -> None:
        alphabet = codec.alphabet
        self._codec, self.layout, self._observed = codec, alphabet.layout, alphabet.observed
        self.rows = alphabet.decode()[self._observed]
        self.components = alphabet.components
        is_scalar = isinstance(self.layout.space, spaces.Discrete) and alphabet.components == [0]
        self.is_complete = is_scalar and self.layout.sizes[0] <= MAX_SYMBOLS
        self._n_other = alphabet.n_unseen if self.is_complete else min(alphabet.n_unseen, 1)
        counts = np.r_[codec.counts.sum(axis=0) + 0.5, 0.5]
        # Good and Turing: the unseen are about as likely as those seen once, and none is likelier.
        n_rare = (np.bincount(codec.symbols, codec.counts.sum(axis=0)) == 1).sum()
        self.novelty = min(int(n_rare), alphabet.n_unseen) / (codec.counts.sum() + 1)
        self.frequencies = (1 - self.novelty) * counts / counts.sum()
        self.frequencies[-1] += self.novelty

        # A new outcome may be any observation that no outcome shows, or, if there is none, any.
        unshown = self._observed & (np.bincount(codec.symbols, minlength=len(alphabet)) == 0)
        spread = np.r_[unshown, float(self._n_other)]
        spread = spread if spread.any() else np.r_[self._observed, 0.0]
        self._new_outcome = spread / spread.sum()
        # Outcomes are sorted, so those of one symbol stand together.
        self._shown, self._first = np.unique(codec.symbols, return_index=True)

    def __len__(self) -> int:
        return len(self.rows) + self._n_other

    def __getitem__(self, column: Any) -> Any:
        if isinstance(column, slice):
            return [self[index] for index in range(len(self))[column]]
        column = range(len(self))[column]
        if self.is_complete:
            return self.layout.labelled(0, self.layout.starts[0] + column).item()
        return self.layout.value_of(self.rows[column]) if column < len(self.rows) else None

    def __repr__(self) -> str:
        return f"Columns({self[:20]}{', ...' * (len(self) > 20)})"

    def distribution(self, outcomes: np.ndarray) -> np.ndarray:
        """Rows of outcome probabilities, as rows over the columns."""
        symbols = self.by_symbol(outcomes)
        symbols /= symbols.sum(axis=1, keepdims=True)
        seen = symbols[:, :-1][:, self._observed]
        columns = np.repeat(symbols[:, -1:] / max(self._n_other, 1), len(self), axis=1)
        places = self.rows[:, 0] - self.layout.starts[0] if self.is_complete else range(len(seen.T))
        columns[:, places] = seen
        return columns

    def probability(
        self, outcomes: np.ndarray, symbols: np.ndarray, going_on: np.ndarray | None = None
    ) -> np.ndarray:
        """For each row, the probability of its symbol's column, and where `going_on` is set,
        that the episode does not end there."""
        by_symbol = self.by_symbol(outcomes)
        totals = by_symbol.sum(axis=1) * np.where(symbols == UNSEEN, max(self._n_other, 1), 1)
        if going_on is not None and self._codec.terminal.any():
            ends = np.outer(going_on, np.r_[self._codec.terminal, False])
            by_symbol = self.by_symbol(outcomes * ~ends)
        if not self._n_other:  # A label that the training log never had is a new outcome.
            by_symbol[:, -1] = outcomes[:, -1]
        return by_symbol[np.arange(len(symbols)), symbols] / totals

    def by_symbol(self, outcomes: np.ndarray) -> np.ndarray:
        """Over the symbols and then the unseen ones, with no weight on "not recorded"."""
        symbols = outcomes[:, -1:].clip(1e-300) * self._new_outcome
        sums = outcomes[:, :-1]
        if len(self._first) < sums.shape[1]:
            sums = np.add.reduceat(sums, self._first, axis=1)
        everywhere = len(self._shown) == len(self._observed)
        symbols[:, np.s_[:-1] if everywhere else self._shown] += sums * self._observed[self._shown]
        return symbols
