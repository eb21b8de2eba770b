"""Sets of histories or tests, as strings of letters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import OPENING, Sequences

EncodedTest = tuple[tuple[int, int], ...]
"""Pairs of an action and an outcome, as the codec numbers them."""

NO_LETTER = -1
MAX_LENGTH = 64
MAX_STRINGS = 100_000


@dataclass(frozen=True)
class Letters:
    """What strings are made of: the pairs of an action and an outcome, and then the openings."""

    n_actions: int
    n_outcomes: int
    n_openings: int

    @classmethod
    def of(cls, codec: Codec) -> Self:
        return cls(codec.n_inputs, codec.n_outcomes, len(codec.openings))

    @property
    def n_pairs(self) -> int:
        return self.n_actions * self.n_outcomes

    def __len__(self) -> int:
        return self.n_pairs + self.n_openings

    def actions(self, letters: np.ndarray) -> np.ndarray:
        """The action of each letter. A reset counts as one more action."""
        return np.minimum(letters // self.n_outcomes, self.n_actions)

    def text(self, sequences: Sequences) -> np.ndarray:
        """The letter at each position, and `NO_LETTER` where it is unknown and after the end."""
        opens, outcomes = sequences.actions == OPENING, sequences.outcomes
        known = (outcomes >= 0) & (opens | (outcomes < self.n_outcomes))
        letters = np.where(opens, self.n_pairs, sequences.actions * self.n_outcomes) + outcomes
        return np.append(np.where(known, letters, NO_LETTER), np.int32(NO_LETTER))

    def spell(self, test: EncodedTest) -> tuple[int, ...]:
        if not isinstance(test, tuple | list) or any(np.shape(pair) != (2,) for pair in test):
            raise ValueError(f"a test lists (action, outcome) pairs, not {test!r:.60}")
        checks.whole_number("a test's length", len(test), 0, MAX_LENGTH)
        return tuple(
            checks.whole_number("a test's action", action, 0, self.n_actions - 1) * self.n_outcomes
            + checks.whole_number("a test's outcome", outcome, 0, self.n_outcomes - 1)
            for action, outcome in test
        )


class Strings:
    """Some strings and all their prefixes, numbered by length and then in order: a trie.

    Attributes:
        spellings: The letters of each string. String 0 is the empty one.
        parents: The number of each string without its last letter.
        last: The last letter of each string.
    """

    def __init__(self, letters: Letters, spellings: Iterable[tuple[int, ...]]) -> None:
        closed = {string[:length] for string in spellings for length in range(len(string) + 1)}
        checks.whole_number("the number of histories or tests", len(closed), 0, MAX_STRINGS)
        self.letters = letters
        self.spellings = sorted(closed | {()}, key=lambda string: (len(string), string))
        self.numbers = {string: number for number, string in enumerate(self.spellings)}
        self.parents = np.array([self.numbers[string[:-1]] for string in self.spellings])
        self.last = np.array([string[-1] if string else NO_LETTER for string in self.spellings])
        self.lengths = np.array([len(string) for string in self.spellings])

    @classmethod
    def frequent(
        cls, letters: Letters, text: np.ndarray, starts: np.ndarray, longest: int, size: int
    ) -> Self:
        """The `size` commonest strings that begin at `starts` and stay within their sequence."""
        found: list[tuple[tuple[int, ...], int]] = []
        level: list[tuple[int, ...]] = [()]
        nodes, width = np.zeros(len(starts), np.int64), len(letters) + 1
        for depth in range(longest):
            if depth:
                starts, nodes = starts[nodes > 0], nodes[nodes > 0] - 1
            numbers, following = _blank_table(len(level), letters), text[starts + depth]
            keys = nodes * width + np.where(following < 0, width - 1, following)
            counts = np.bincount(keys, minlength=numbers.size)
            counts.reshape(-1, width)[:, letters.n_pairs if depth else -1 :] = 0
            seen = np.flatnonzero(counts)
            kept = seen[np.argsort(-counts[seen], kind="stable")[:size]]
            numbers.flat[kept] = np.arange(1, len(kept) + 1)
            nodes = numbers.take(keys).astype(np.int64)
            level = [(*level[key // width], key % width) for key in kept.tolist()]
            found += zip(level, counts[kept].tolist(), strict=True)
        found.sort(key=lambda item: -item[1])
        return cls(letters, (string for string, _ in found[:size]))

    def __len__(self) -> int:
        return len(self.spellings)

    @cached_property
    def levels(self) -> list[slice]:
        """The numbers of the strings of length 1, 2 and so on."""
        ends = np.cumsum(np.bincount(self.lengths))
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def trials(self) -> tuple[np.ndarray, np.ndarray]:
        """A *trial* is a string without its last outcome. These are one string of each trial,
        and the trial of each string; the empty string has trial 0 to itself."""
        keys = self.parents * (self.letters.n_actions + 1) + self.letters.actions(self.last)
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    def children(self) -> np.ndarray:
        """The number of each string followed by each letter, or 0. `NO_LETTER` finds 0 too.

        The strings after the last that has a child have no row.
        """
        table = _blank_table(self.parents.max() + 1, self.letters)
        table[self.parents[1:], self.last[1:]] = np.arange(1, len(self))
        return table

    def find(self, text: np.ndarray, starts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each length from 0, the starts at which a string occurs, and its number."""
        children, nodes = self.children(), np.zeros(len(starts), np.int64)
        yield starts, nodes
        for depth in range(len(self.levels)):
            inner = nodes < len(children)
            starts = starts[inner]
            nodes = children[nodes[inner], text[starts + depth]].astype(np.int64)
            starts, nodes = starts[nodes > 0], nodes[nodes > 0]
            yield starts, nodes


def _blank_table(n_strings: int, letters: Letters) -> np.ndarray:
    checks.allocation("the index of histories or tests", n_strings, len(letters), item_bytes=12)
    return np.zeros((n_strings, len(letters) + 1), np.int32)
