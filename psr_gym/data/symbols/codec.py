"""The translation between episodes and the integers that models work on."""

from bisect import bisect_right
from dataclasses import asdict
from functools import cached_property
from typing import Self

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS, UNSEEN, Alphabet, RowTable
from psr_gym.data.symbols.sequences import OPENING, UNKNOWN_OPENING, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.storage import Record, Storable

SYMBOL_FIELD, REWARD_FIELD, TERMINATED_FIELD, MASK_FIELD = range(4)
"""The columns of a row of `Codec.outcomes`."""
OPENING_FIELDS = slice(SYMBOL_FIELD, None, MASK_FIELD)
"""The two that a reset has as well: the symbol and the mask."""

_CACHE_BYTES = 16 << 20
_CACHE_ENTRY_BYTES = 200
_CHUNK = 1 << 15  # Positions whose temporary arrays stay in the processor's cache.


class Codec(Storable, stored_as="codec"):
    """Numbers what a model conditions on (*inputs*) and what it predicts (*outcomes*).

    An input is `action + action_layout.n * context`. The context is the symbol of the given
    components, and 0 if there are none. Learners call inputs actions.

    Attributes:
        outcomes: Rows of (observation symbol, reward class, terminated, mask number).
        openings: Rows of (observation symbol, mask number) that an episode could begin with.
        masks: The distinct action masks.
        reward_edges: The boundaries between reward classes.
        counts: (inputs, outcomes), how often each pair occurred in the fitted data.
        rewards: (inputs, outcomes), the mean reward of each pair.
        resets: Rows of (observation symbol, mask number, opening) that episodes did begin with.
        reset_counts: How often each of them occurred.
    """

    def __init__(
        self,
        signals: Signals,
        alphabet: Alphabet,
        contexts: Alphabet,
        action_layout: ActionLayout,
        reward_edges: np.ndarray,
        masks: np.ndarray,
        outcomes: np.ndarray,
        openings: np.ndarray,
        resets: np.ndarray,
        reset_counts: np.ndarray,
        counts: np.ndarray | None = None,
        rewards: np.ndarray | None = None,
    ) -> None:
        self.signals, self.alphabet, self.contexts = signals, alphabet, contexts
        self.action_layout = action_layout
        self.reward_edges = checks.frozen("reward_edges", reward_edges, float, None)
        self.masks, self.outcomes, self.openings = map(RowTable, (masks, outcomes, openings))
        self.resets, self.reset_counts = np.array(resets, np.int64), np.array(reset_counts, float)
        self.resets.flags.writeable = self.reset_counts.flags.writeable = False
        self.n_inputs, self.n_outcomes = action_layout.n * len(contexts), len(outcomes)
        shape = (self.n_inputs, self.n_outcomes)
        checks.allocation("the table of actions and outcomes", *shape)
        self.counts, self.rewards = (
            checks.frozen(name, np.zeros(shape) if table is None else table, float, *shape)
            for name, table in (("counts", counts), ("rewards", rewards))
        )
        self._edges: list[float] = self.reward_edges.tolist()
        self._cache: dict[tuple, int] = {}

    def _checked(self) -> Self:
        checks.frozen("reset_counts", self.reset_counts, float, len(self.resets))
        symbols, masks = len(self.alphabet), len(self.masks)
        classes = checks.whole_number("reward classes", len(self.reward_edges) + 1, 1, MAX_SYMBOLS)
        checks.indices("the outcomes", self.outcomes.rows, symbols, classes, 2, masks)
        checks.indices("the openings", self.openings.rows, symbols, masks)
        checks.indices("the resets", self.resets, symbols, masks, len(self.openings))
        if not (
            self.masks.rows.shape[1] == self.action_layout.n
            and self.contexts.layout.space == self.observation_layout.space
            and self.alphabet.observed.any()
            and (np.diff(self.symbols) >= 0).all()
            and (np.diff(self.reward_edges) >= 0).all()
            and min(self.counts.min(), self.reset_counts.min()) >= 0 < self.reset_counts.sum()
        ):
            raise ValueError("the codec's tables do not fit together")
        return self

    @property
    def observation_layout(self) -> Layout:
        return self.alphabet.layout

    @property
    def symbols(self) -> np.ndarray:
        """The observation symbol of each outcome."""
        return self.outcomes.rows[:, SYMBOL_FIELD]

    @property
    def terminal(self) -> np.ndarray:
        """For each outcome, whether it ends the episode."""
        return self.outcomes.rows[:, TERMINATED_FIELD] == 1

    @property
    def next_masks(self) -> np.ndarray:
        """(outcomes, actions): the actions allowed after each outcome."""
        return self.masks.rows[self.outcomes.rows[:, MASK_FIELD]] != 0

    @cached_property
    def events(self) -> tuple[np.ndarray, np.ndarray]:
        """The sets of outcomes that a filter can condition on, as CSR offsets and members.

        Event `o` is the outcome o. For a step that matches no outcome, event `n_outcomes + s`
        is "the observation symbol was s", and the last event is "something happened". Neither
        includes endings, after which there is nothing to track.
        """
        going_on = np.flatnonzero(~self.terminal)
        by_symbol = going_on[np.argsort(self.symbols[going_on], kind="stable")]
        per_symbol = np.bincount(self.symbols[going_on], minlength=len(self.alphabet))
        sizes = np.r_[0, np.ones(self.n_outcomes, int), per_symbol, len(going_on)]
        return np.cumsum(sizes), np.r_[np.arange(self.n_outcomes), by_symbol, going_on]

    def symbol_events(self, symbols: np.ndarray) -> np.ndarray:
        """The event of seeing each observation symbol, whatever the other signals were."""
        return self.n_outcomes + np.where(symbols == UNSEEN, len(self.alphabet), symbols)

    def encode(self, episodes: Episodes) -> Sequences:
        episodes = aligned(episodes, self.observation_layout, self.action_layout)
        fields, first = self.episode_fields(episodes), episodes.first_positions
        outcomes = self._field_events(fields)
        outcomes[first] = self._field_openings(fields[first])
        return Sequences(self.position_inputs(episodes), outcomes, self.n_inputs, self.n_outcomes)

    def step_events(
        self, rows: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, masks: np.ndarray
    ) -> np.ndarray:
        """The event of each step in a batch."""
        return self._field_events(self._fields(rows, None, rewards, terminated, masks))

    def reset_openings(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """The opening of each reset in a batch."""
        nothing = np.zeros(len(rows))
        return self._field_openings(self._fields(rows, None, nothing, nothing, masks))

    def event(self, row: np.ndarray, reward: float, terminated: bool, mask: np.ndarray) -> int:
        """`step_events` for one step, remembered because a wrapper asks at every step."""
        key = (row.tobytes(), bisect_right(self._edges, reward), terminated, mask.tobytes())
        event = self._cache.get(key)
        if event is None:
            batch = (np.array([value]) for value in (row, reward, terminated, mask))
            event = self._remember(key, row, self.step_events(*batch))
        return event

    def opening(self, row: np.ndarray, mask: np.ndarray) -> int:
        """`reset_openings` for one reset, remembered likewise."""
        key = (row.tobytes(), mask.tobytes())
        if key not in self._cache:
            return self._remember(key, row, self.reset_openings(row[None], mask[None]))
        return self._cache[key]

    def _remember(self, key: tuple, row: np.ndarray, numbers: np.ndarray) -> int:
        self.observation_layout.check(row[None], "observation")
        entry_bytes = _CACHE_ENTRY_BYTES + row.nbytes + self.action_layout.n
        if len(self._cache) * entry_bytes < _CACHE_BYTES:
            self._cache[key] = int(numbers[0])
        return int(numbers[0])

    def row_contexts(self, rows: np.ndarray, observed: np.ndarray | None = None) -> np.ndarray:
        """The context that each observation sets. One never seen counts as the commonest."""
        if not self.signals.given:
            return np.zeros(len(rows), np.int32)
        contexts = self.contexts.encode(rows, observed)
        usual = self.counts.reshape(len(self.contexts), -1).sum(axis=1).argmax()
        return np.where(contexts == UNSEEN, usual, contexts).astype(np.int32)

    def _inputs(self, episodes: Episodes) -> np.ndarray:
        if not self.signals.given:
            return episodes.action_indices
        contexts = self.row_contexts(episodes.observation_rows, episodes.observed)
        return episodes.action_indices + self.action_layout.n * contexts[episodes.step_positions]

    def position_inputs(self, episodes: Episodes) -> np.ndarray:
        """The input that led to each position, or `OPENING`."""
        return np.insert(self._inputs(episodes), episodes.first_steps, OPENING)

    def episode_fields(self, episodes: Episodes) -> np.ndarray:
        """A row like those of `outcomes` for each position."""
        size = len(episodes.observation_rows)
        rewards, terminated = np.broadcast_to(0.0, size), np.zeros(size, bool)
        if self._edges:
            rewards = np.insert(episodes.rewards, episodes.first_steps, 0.0)
        terminated[episodes.first_positions + episodes.lengths] = episodes.terminated
        rows, observed, masks = episodes.observation_rows, episodes.observed, episodes.allowed
        fields = np.empty((size, 4), np.int16)
        for start in range(0, size, _CHUNK):
            run = slice(start, start + _CHUNK)
            columns = (column[run] for column in (rows, observed, rewards, terminated, masks))
            fields[run] = self._fields(*columns)
        if "log" in episodes.origin and episodes.action_masks is None and len(self.masks) > 1:
            fields[:, MASK_FIELD] = (
                UNSEEN  # A log holds no masks, which is not the same as allowing all.
            )
        return fields

    def _fields(
        self,
        rows: np.ndarray,
        observed: np.ndarray | None,
        rewards: np.ndarray,
        terminated: np.ndarray,
        masks: np.ndarray,
    ) -> np.ndarray:
        fields = np.zeros((len(rows), 4), np.int16)
        fields[:, SYMBOL_FIELD] = self.alphabet.encode(rows, observed)
        if self._edges:
            fields[:, REWARD_FIELD] = self.reward_edges.searchsorted(rewards, "right")
        if self.signals.termination:
            fields[:, TERMINATED_FIELD] = terminated
        if self.signals.action_mask and len(self.masks) > 1:
            fields[:, MASK_FIELD] = self.masks.index(np.array(masks, np.int8))
        return fields

    def _field_events(self, fields: np.ndarray) -> np.ndarray:
        events = self.outcomes.index(fields)
        unseen = events == UNSEEN
        events[unseen] = self.symbol_events(fields[unseen, SYMBOL_FIELD].astype(np.int32))
        return events

    def _opening_rows(self, fields: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(fields[:, OPENING_FIELDS]) * np.int16(self.signals.reset)

    def _field_openings(self, fields: np.ndarray) -> np.ndarray:
        openings = self.openings.index(self._opening_rows(fields))
        return np.where(openings == UNSEEN, np.int32(UNKNOWN_OPENING), openings)

    def to_record(self) -> Record:
        arrays = ("reward_edges", "counts", "rewards", "resets", "reset_counts")
        return {
            "signals": asdict(self.signals),
            **{name: getattr(self, name) for name in ("alphabet", "contexts", "action_layout")},
            **{name: getattr(self, name) for name in arrays},
            **{name: getattr(self, name).rows for name in ("masks", "outcomes", "openings")},
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(Signals(**record.pop("signals")), **record)._checked()

    def __getstate__(self) -> Record:
        return vars(self) | {"_cache": {}}
