"""The translation between episodes and the integers that models work on."""

from dataclasses import asdict
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.rows import UNSEEN, RowTable, find, number_rows
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, UNKNOWN_MASK, Steps
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS, Alphabet
from psr_gym.data.symbols.gaps import Gaps, narrowed
from psr_gym.data.symbols.sequences import UNKNOWN_OPENING, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.jit import kernel
from psr_gym.storage import Record, Storable

SYMBOL_FIELD, REWARD_FIELD, TERMINATED_FIELD, MASK_FIELD = range(4)
"""The columns of a row of `Codec.outcomes`."""
OPENING_FIELDS = slice(SYMBOL_FIELD, None, MASK_FIELD)
"""The two that a reset has as well: the symbol and the mask."""
UNKNOWN = -2
"""A field that was not recorded, and may have been anything. A new one is `UNSEEN`."""

_CACHE_BYTES = 16 << 20
_CACHE_ENTRY_BYTES = 400


class Codec(Storable):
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
        sums_gaps: Whether a missing observation is summed out even if "not recorded" is among the
            outcomes, as it is for the last row of a log. Files of version 1 take it for that one.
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
        sums_gaps: bool = False,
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
        self._has_unrecorded = bool(
            (~alphabet.observed.take(self.symbols, mode="clip") & ~self.terminal).any()
        )
        self.sums_gaps = bool(sums_gaps) or not self._has_unrecorded
        self._cache: dict[bytes, np.ndarray] = {}
        self._with_masks = bool(signals.action_mask and len(masks) > 1)

    def _checked(self) -> Self:
        checks.frozen("reset_counts", self.reset_counts, float, len(self.resets))
        symbols, masks = len(self.alphabet), len(self.masks)
        checks.whole_number("the number of outcomes", max(self.n_outcomes, masks), 1, MAX_SYMBOLS)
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

    def symbols_of(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """The observation symbol at each position, and whether that was recorded."""
        episodes = aligned(episodes, self.observation_layout, self.action_layout)
        recorded = episodes.shows(self.alphabet.components)
        return self.alphabet.encode(episodes.observation_rows, recorded), recorded

    @property
    def terminal(self) -> np.ndarray:
        """For each outcome, whether it ends the episode."""
        return self.outcomes.rows[:, TERMINATED_FIELD] == 1

    @property
    def recorded(self) -> np.ndarray:
        """For each outcome, whether it shows an observation or ends the episode. The others stand
        for the last row of a log, whose result has not been written down yet."""
        return self.alphabet.observed[self.symbols] | self.terminal

    @property
    def next_masks(self) -> np.ndarray:
        """(outcomes, actions): the actions allowed after each outcome."""
        return self.masks.rows[self.outcomes.rows[:, MASK_FIELD]] != 0

    @cached_property
    def events(self) -> tuple[RowTable, np.ndarray, np.ndarray]:
        """The sets of outcomes that a filter can condition on: their fields, and their members
        as CSR offsets and indices.

        Event `o` is the outcome o. For a step that matches no outcome, event `n_outcomes + s`
        is "the observation symbol was s", and the next one is "something happened". Neither
        includes endings, after which there is nothing to track. The rest have `UNKNOWN` fields,
        and hold the outcomes that fit the others.
        """
        rows, going_on = self.outcomes.rows, np.flatnonzero(~self.terminal)
        unmatched = np.full((len(self.alphabet) + 1, 4), UNSEEN)
        unmatched[:-1, SYMBOL_FIELD] = np.arange(len(self.alphabet))
        per_symbol = np.bincount(self.symbols[going_on], minlength=len(self.alphabet))
        hidden = list(product((True, False), (True, False), (False,), (True, False)))[:-1]
        patterns = np.vstack([np.where(fields, UNKNOWN, rows) for fields in hidden])
        first, numbers = number_rows(patterns)
        sizes = np.r_[0, np.ones(len(rows), int), per_symbol, len(going_on), np.bincount(numbers)]
        members = np.r_[: len(rows), going_on, going_on, numbers.argsort(kind="stable") % len(rows)]
        return RowTable(np.vstack([rows, unmatched, patterns[first]])), np.cumsum(sizes), members

    @cached_property
    def starts(self) -> RowTable:
        """The openings, and then, where masks matter, each of their symbols with no known mask."""
        matter = self.signals.reset and self._with_masks
        symbols = np.unique(self.openings.rows[:, 0]) if matter else np.zeros(0)
        unmasked = np.column_stack([symbols, np.full(len(symbols), UNKNOWN)])
        return RowTable(np.vstack([self.openings.rows, unmasked]))

    def symbol_events(self, symbols: np.ndarray | int) -> np.ndarray:
        """The event of seeing each observation symbol, whatever the other signals were."""
        return self.n_outcomes + np.where(symbols == UNSEEN, len(self.alphabet), symbols)

    def encode(self, episodes: Episodes) -> Sequences:
        episodes = aligned(episodes, self.observation_layout, self.action_layout)
        inputs, events = np.empty((2, len(episodes.observation_rows)), np.int32)
        context = np.zeros(1, np.int32)
        for run, steps in episodes.as_steps():
            inputs[run], events[run] = self.inputs(steps, context), self.happenings(steps)
        gaps = None
        if episodes.partial is not None:
            events, gaps = narrowed(self, episodes.all_steps(), events)
        return Sequences(inputs, events, self.n_inputs, self.n_outcomes, gaps=gaps)

    def inputs(self, steps: Steps, contexts: np.ndarray) -> np.ndarray:
        """The input of each step, or `RESET`. Each copy's context is updated in `contexts`."""
        if not self.signals.given:
            return steps.actions
        offsets = self.action_layout.n * self.row_contexts(steps.rows)
        return _inputs(steps.copies, steps.actions, offsets, contexts)

    def row_contexts(self, rows: np.ndarray) -> np.ndarray:
        """The context that each observation sets. One never seen counts as the commonest."""
        contexts = self.contexts.encode(rows)
        return np.where(contexts == UNSEEN, self._usual_context, contexts)

    @cached_property
    def _usual_context(self) -> np.int32:
        return np.int32(self.counts.reshape(len(self.contexts), -1).sum(axis=1).argmax())

    def fields(self, steps: Steps, sums_gaps: bool = False) -> np.ndarray:
        """A row like those of `outcomes` for each reset and step. With `sums_gaps`, the missing
        observation of a step that goes on is `UNKNOWN`, whether or not it has a symbol."""
        tables = self.alphabet.table.slots, self.masks.slots, self.reward_edges
        seen = self.alphabet.keys(steps.rows), steps.rewards, steps.terminated, steps.masks
        flags = self.signals.termination, self._with_masks, sums_gaps
        return _fields(*tables, *flags, steps.actions, *seen)

    def evidence(self, steps: Steps) -> tuple[np.ndarray, Gaps | None]:
        """What a filter conditions on: the `happenings`, and the further events and starts that
        partly recorded observations need.

        A wrapper asks at every step, so the answer for a single step is cached unless it has gaps.
        """
        key = steps.records() if len(steps.actions) == 1 else b""
        if (events := self._cache.get(key)) is not None:
            return events, None
        events, gaps = narrowed(self, steps, self.happenings(steps))
        has_room = len(self._cache) * (_CACHE_ENTRY_BYTES + len(key)) < _CACHE_BYTES
        if key and gaps is None and has_room:
            self._cache[key] = events
        return events, gaps

    def happenings(self, steps: Steps) -> np.ndarray:
        """The number of each step among the `events`, and of each reset among the `starts`."""
        tables = self.events[0].slots, self.starts.slots, self.n_outcomes, len(self.alphabet)
        return _happenings(
            *tables, self.signals.reset, steps.actions, self.fields(steps, self.sums_gaps)
        )

    def to_record(self) -> Record:
        arrays = ("reward_edges", "counts", "rewards", "resets", "reset_counts")
        return {
            "signals": asdict(self.signals),
            "sums_gaps": (self.sums_gaps and self._has_unrecorded) or None,
            **{name: getattr(self, name) for name in ("alphabet", "contexts", "action_layout")},
            **{name: getattr(self, name) for name in arrays},
            **{name: getattr(self, name).rows for name in ("masks", "outcomes", "openings")},
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(Signals(**record.pop("signals")), **record)._checked()

    def __getstate__(self) -> Record:
        return vars(self) | {"_cache": {}}


@kernel
def _inputs(
    copies: np.ndarray, actions: np.ndarray, offsets: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    inputs = np.empty(len(copies), np.int32)
    for at in range(len(copies)):
        inputs[at] = RESET if actions[at] == RESET else actions[at] + earlier[copies[at]]
        earlier[copies[at]] = offsets[at]
    return inputs


@kernel
def _fields(
    symbol_slots: np.ndarray,
    mask_slots: np.ndarray,
    edges: np.ndarray,
    with_endings: bool,
    with_masks: bool,
    sums_gaps: bool,
    actions: np.ndarray,
    keys: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    masks: np.ndarray,
) -> np.ndarray:
    fields = np.zeros((len(keys), 4), np.int16)
    for at in range(len(keys)):
        symbol, reward_class = find(symbol_slots, keys, at), 0
        is_gap = symbol == UNSEEN or (sums_gaps and actions[at] != RESET and not terminated[at])
        fields[at, SYMBOL_FIELD] = UNKNOWN if is_gap and keys[at, 0] else symbol
        for edge in range(len(edges)):
            reward_class += edges[edge] <= rewards[at]
        fields[at, REWARD_FIELD] = UNKNOWN if len(edges) and np.isnan(rewards[at]) else reward_class
        fields[at, TERMINATED_FIELD] = with_endings and terminated[at]
        if with_masks:
            is_known = masks[at, 0] != UNKNOWN_MASK
            fields[at, MASK_FIELD] = find(mask_slots, masks, at) if is_known else UNKNOWN
    return fields


@kernel
def _happenings(
    event_slots: np.ndarray,
    start_slots: np.ndarray,
    n_outcomes: int,
    n_symbols: int,
    with_resets: bool,
    actions: np.ndarray,
    fields: np.ndarray,
) -> np.ndarray:
    numbers, opening = np.empty(len(fields), np.int32), np.zeros((1, 2), np.int16)
    for at in range(len(fields)):
        symbol = fields[at, SYMBOL_FIELD]
        if actions[at] == RESET:
            if with_resets:
                opening[0, 0], opening[0, 1] = symbol, fields[at, MASK_FIELD]
            number, otherwise = find(start_slots, opening, 0), UNKNOWN_OPENING
        else:
            number = find(event_slots, fields, at)
            otherwise = n_outcomes + (symbol if symbol >= 0 else n_symbols)
        numbers[at] = otherwise if number == UNSEEN else number
    return numbers
