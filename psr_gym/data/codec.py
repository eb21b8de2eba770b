"""The translation between episodes and the integers that models work on."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.alphabet import UNSEEN, Alphabet, RowTable
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.sequences import OPENING, UNKNOWN_OPENING, Sequences
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.storage import Record, Storable

_MAX_EXACT_REWARDS = 24
_REWARD_BINS = 8
_CACHE_SIZE = 100_000
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Signals:
    """What a model predicts and conditions on, besides the observation after each step.

    Attributes:
        components: The components of the observation to model; None for all that are not given.
        given: Components to condition on without predicting them. Like the action, their value
            is the one known before the step.
    """

    reset: bool = True
    reward: bool = True
    termination: bool = True
    action_mask: bool = True
    components: Sequence[int] | None = None
    given: Sequence[int] = ()


OBSERVATIONS_ONLY = Signals(reset=False, reward=False, termination=False, action_mask=False)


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
        self.action_layout, self.reward_edges = action_layout, reward_edges
        self.masks, self.outcomes, self.openings = map(RowTable, (masks, outcomes, openings))
        self.resets, self.reset_counts = resets, reset_counts
        self.n_inputs, self.n_outcomes = action_layout.n * len(contexts), len(outcomes)
        shape = (self.n_inputs, self.n_outcomes)
        checks.allocation("the table of actions and outcomes", *shape)
        self.counts = np.zeros(shape) if counts is None else counts.reshape(shape)
        self.rewards = np.zeros(shape) if rewards is None else rewards.reshape(shape)
        limits = (len(alphabet), len(reward_edges) + 1, 2, len(masks))
        if masks.shape[1] != action_layout.n or ((outcomes < 0) | (outcomes >= limits)).any():
            raise ValueError("the codec's tables do not fit together")
        self._edges: list[float] = reward_edges.tolist()
        self._events: dict[tuple, int] = {}

    @classmethod
    def fit(cls, episodes: Episodes, signals: Signals) -> Self:
        if not isinstance(episodes, Episodes) or not len(episodes):
            raise ValueError(f"expected Episodes with at least one step, not {episodes!r:.60}")
        layout, rows, observed = (
            episodes.observation_layout, episodes.observation_rows, episodes.observed
        )  # fmt: skip
        components = signals.components
        if components is None:
            components = [index for index in range(layout.width) if index not in signals.given]
        alphabet = Alphabet.fit(layout, components, rows, observed)
        contexts = Alphabet.fit(layout, signals.given, rows, observed | (not signals.given))
        edges = _reward_edges(episodes.rewards) if signals.reward else np.zeros(0)
        allowed = episodes.allowed if signals.action_mask else np.ones_like(episodes.allowed[:1])
        masks = RowTable.distinct(np.ascontiguousarray(allowed), "action masks").rows
        parts = (signals, alphabet, contexts, episodes.action_layout, edges, masks)

        draft = cls(*parts, np.zeros((1, 4), int), np.zeros((1, 2), int), edges, edges)
        fields, after = draft._episode_fields(episodes), episodes.step_positions + 1
        outcomes = RowTable.distinct(fields[after], "outcomes").rows
        # Any position could be a start, so that a new start in a known place is recognised.
        openings = RowTable.distinct(draft._opening_rows(fields), "outcomes")
        first = fields[episodes.first_positions]
        resets = np.column_stack([first[:, ::3], openings.index(draft._opening_rows(first))])

        codec = cls(*parts, outcomes, openings.rows, *np.unique(resets, axis=0, return_counts=True))
        pairs = codec._inputs(episodes), codec.outcomes.index(fields)[after]
        np.add.at(codec.counts, pairs, 1.0)
        np.add.at(codec.rewards, pairs, episodes.rewards)
        usual = codec.rewards.sum(axis=0) / codec.counts.sum(axis=0)
        codec.rewards = np.where(codec.counts, codec.rewards / codec.counts.clip(1), usual)
        return codec

    @property
    def observation_layout(self) -> Layout:
        return self.alphabet.layout

    @property
    def symbols(self) -> np.ndarray:
        """The observation symbol of each outcome."""
        return self.outcomes.rows[:, 0]

    @property
    def terminal(self) -> np.ndarray:
        """For each outcome, whether it ends the episode."""
        return self.outcomes.rows[:, 2] == 1

    @property
    def next_masks(self) -> np.ndarray:
        """(outcomes, actions): the actions allowed after each outcome."""
        return self.masks.rows[self.outcomes.rows[:, 3]] != 0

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
        fields, first = self._episode_fields(episodes), episodes.first_positions
        outcomes = self._field_events(fields)
        outcomes[first] = self._field_openings(fields[first])
        actions = np.insert(self._inputs(episodes), episodes.first_steps, OPENING)
        return Sequences(actions.astype(np.int32), outcomes, self.n_inputs, self.n_outcomes)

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
        event = self._events.get(key)
        if event is None:
            self.observation_layout.check(row[None], "observation")
            batch = (np.array([value]) for value in (row, reward, terminated, mask))
            event = int(self.step_events(*batch)[0])
            if len(self._events) < _CACHE_SIZE:
                self._events[key] = event
        return event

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

    def _episode_fields(self, episodes: Episodes) -> np.ndarray:
        columns = (
            episodes.observation_rows,
            episodes.observed,
            np.insert(episodes.rewards, episodes.first_steps, 0.0),
            np.insert(episodes.terminal_steps, episodes.first_steps, False),
            episodes.allowed,
        )
        starts = range(0, len(episodes.observation_rows) + 1, _CHUNK)
        chunks = ([column[start : start + _CHUNK] for column in columns] for start in starts)
        fields = np.concatenate([self._fields(*chunk) for chunk in chunks])
        if "log" in episodes.origin and episodes.action_masks is None and len(self.masks) > 1:
            fields[:, 3] = UNSEEN  # A log holds no masks, which is not the same as allowing all.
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
        fields[:, 0] = self.alphabet.encode(rows, observed)
        fields[:, 1] = self.reward_edges.searchsorted(rewards, "right")
        if self.signals.termination:
            fields[:, 2] = terminated
        if self.signals.action_mask and len(self.masks) > 1:
            fields[:, 3] = self.masks.index(np.array(masks, np.int8))
        return fields

    def _field_events(self, fields: np.ndarray) -> np.ndarray:
        events = self.outcomes.index(fields)
        unseen = events == UNSEEN
        events[unseen] = self.symbol_events(fields[unseen, 0].astype(np.int32))
        return events

    def _opening_rows(self, fields: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(fields[:, ::3]) * np.int16(self.signals.reset)

    def _field_openings(self, fields: np.ndarray) -> np.ndarray:
        openings = self.openings.index(self._opening_rows(fields))
        return np.where(openings == UNSEEN, np.int32(UNKNOWN_OPENING), openings)

    def to_record(self) -> Record:
        kept: tuple[str, ...] = (
            "alphabet",
            "contexts",
            "action_layout",
            "reward_edges",
            "counts",
            "rewards",
        )
        kept += ("resets", "reset_counts")
        signals: dict[str, Any] = asdict(self.signals)
        signals.update(components=self.alphabet.components, given=self.contexts.components)
        return {
            "signals": signals,
            **{name: getattr(self, name) for name in kept},
            **{name: getattr(self, name).rows for name in ("masks", "outcomes", "openings")},
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record | {"signals": Signals(**record["signals"])})


def _reward_edges(rewards: np.ndarray) -> np.ndarray:
    """A class per value if there are few. Otherwise bins by rank and by size, so that neither
    the bulk nor the rare large rewards are lumped together."""
    values = np.unique(rewards)
    midpoints = (values[1:] + values[:-1]) / 2
    if len(values) <= _MAX_EXACT_REWARDS:
        return midpoints
    by_rank = np.quantile(rewards, np.linspace(0, 1, _REWARD_BINS + 1)[1:-1])
    by_size = np.linspace(values[0], values[-1], _REWARD_BINS // 2 + 1)[1:-1]
    return np.unique(midpoints[midpoints[:-1].searchsorted(np.r_[by_rank, by_size])])
