"""A memory of the latest few steps."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, Steps
from psr_gym.data.symbols.fitting import with_measurements
from psr_gym.jit import kernel
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker, listed

MAX_FEATURES = 1_000_000
MAX_MAGNITUDE = 1e15
"""Where unbounded values are clipped. Its square still fits a float32."""

_FEW_VALUES = 64  # Up to here, a flag for each value costs little, whether it occurs or not.
_MOST_FLAGS = 1_024  # For one component. More values than that are a count or a measurement.
_EXACT = 2**24  # float32 holds the whole numbers up to here.

_FLAG, _NUMBER, _CHANGE, _ACTION, _AMOUNT, _REWARD, _RECORDED = range(7)
_COLUMN = np.dtype([("kind", int), ("source", int), ("value", float), ("ends", float, 2)])
"""A feature of one step. A flag tests its source for `value`; a number counts from `value`."""


class Window(Tracker):
    """Frame stacking: a memory that shows the last few steps, newest first. It needs no training.

    Each step shows its observation, component by component. A continuous component appears as it
    is, a two-valued one as a single flag, and any other as a one-hot vector. Steps from before the
    episode began repeat its first observation, with zeros for the action and the reward. A missing
    reading repeats the one before it.

    Args:
        observation_space: The environment's observation space, or an `observation_layout`.
        action_space: The environment's action space, or an `action_layout`.
        length: How many steps to show. The default of 1 shows only the latest.
        actions: Whether each step also shows the action that led to it. A discrete action is
            one-hot, and a continuous one appears as it is.
        rewards: Whether each step also shows its reward.
        differences: Whether each step also shows how much each continuous component changed.
        as_numbers: Whether to show each component as one number in place of a one-hot vector,
            which suits decision trees. Each step then ends with a flag that is 1 if its
            observation was recorded, and a missing reading shows as 0.
        shown: Which components to show and in what order, as pairs of a component's number and the
            values that each get a flag. None in place of the values shows it as a number.
            `Window.of` chooses these from data. The default shows all components.
        clipped: Whether to clip readings to their space's bounds, and to show a missing one as 0
            or as its first value. Windows in files of format version 1 do, and their agents rely
            on it.

    Raises:
        ValueError: If a space is not supported, `length` is not a positive integer, or a component
            has too many values for a one-hot vector. For the last, use `Window.of`.
        LimitError: If there would be more than a million features.

    Examples:
        >>> space = gym.spaces.Box(-9, 9, (1,))
        >>> window = psr_gym.Window(space, gym.spaces.Discrete(1), length=2, actions=False)
        >>> readings = [[1.0], [2.0], [4.0]]
        >>> episodes = psr_gym.Episodes.from_arrays([readings], observation_space=space)
        >>> window.transform(episodes).tolist()
        [[1.0, 1.0], [2.0, 1.0], [4.0, 2.0]]
    """

    def __init__(
        self,
        observation_space: spaces.Space | Layout,
        action_space: spaces.Space | ActionLayout,
        length: int = 1,
        actions: bool = True,
        rewards: bool = False,
        differences: bool = False,
        as_numbers: bool = False,
        shown: Sequence[tuple[int, Sequence[int] | None]] | None = None,
        clipped: bool = False,
    ) -> None:
        seen, acted = observation_space, action_space
        if not isinstance(seen, Layout):
            natural = Layout(seen)  # A wide Box of whole numbers, such as pixels, is measurements.
            whole = [at for at in natural.whole if natural.sizes[at] <= _FEW_VALUES]
            seen = Layout(seen, whole=whole)
        self.observation_layout = seen
        self.action_layout = acted if isinstance(acted, ActionLayout) else ActionLayout(acted)
        self.length = checks.whole_number("length", length)
        self.actions, self.rewards, self.differences = map(bool, (actions, rewards, differences))
        self.as_numbers, self.shown, self.clipped = bool(as_numbers), shown, bool(clipped)
        self._shows_rewards = self.rewards
        self._columns = np.array(self._describe_columns(), _COLUMN)
        size = self.length * len(self._columns)
        checks.within_limit("a window's features", size, MAX_FEATURES)
        kinds, sources, values, ends = (self._columns[name].copy() for name in _COLUMN.names or ())
        self._tables = kinds, sources, values, ends
        if self.clipped:
            ends[:] = np.column_stack(self._bounds())[: len(ends)]

    @classmethod
    def of(cls, episodes: Episodes, length: int = 1, **options: bool) -> Self:
        """Make a window that fits some episodes, however large their spaces are.

        A discrete component with more than 64 possible values gets a flag only for those that
        occur, and becomes a plain number if more than 1,024 do. Components stand in the order of
        their keys, however a `Dict` lists them.

        Args:
            episodes: The episodes whose spaces, labels and values to use.
            length: How many steps to show.
            **options: The constructor's switches, such as `actions`, `rewards` and `differences`.

        Returns:
            The window.
        """
        rows = episodes.observation_rows
        rows = rows if episodes.missing is None else rows[episodes.observed]
        layout = with_measurements(episodes.observation_layout, rows)
        shown: list[tuple[int, Sequence[int] | None]] = []
        for leaf in sorted(layout.leaves, key=lambda leaf: repr(leaf.path)):
            for at in range(layout.width)[leaf.columns]:
                values = _all_values(layout, at)
                if layout.sizes[at] > _FEW_VALUES:
                    values = np.unique(rows[:, at]).astype(np.int64).tolist()
                shown.append((at, list(values) if 0 < len(values) <= _MOST_FLAGS else None))
        return cls(layout, episodes.action_layout, length, shown=shown, **options)

    def _describe_columns(self) -> list[tuple]:
        layout, unbounded = self.observation_layout, (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        if self.shown is None and not self.as_numbers and layout.sizes.max() > MAX_FEATURES:
            raise ValueError(
                f"{layout.names[layout.sizes.argmax()]!r} has too many possible values for a "
                "window's features; Window.of(episodes) shows those that occur"
            )
        shown = self.shown or [
            (at, None if self.as_numbers else _all_values(layout, at) or None)
            for at in range(layout.width)
        ]
        columns: list[tuple] = []
        changes: list[tuple] = []
        for at, values in shown:
            checks.whole_number("a shown component", at, 0, layout.width - 1)
            if values is not None:
                columns += [(_FLAG, at, value, (0, 1)) for value in values]
                checks.within_limit("a window's features", len(columns), MAX_FEATURES)
            elif 0 < layout.sizes[at] <= _EXACT:  # A log's new label is numbered after its others.
                columns.append((_NUMBER, at, layout.starts[at], (0, layout.sizes[at])))
            else:
                changes += [(_CHANGE, len(columns), 0, unbounded)] * self.differences
                columns.append((_NUMBER, at, 0, unbounded))
        columns += changes
        if self.actions:
            amounts = [(_AMOUNT, at, 0, unbounded) for at in range(self.action_layout.n_amounts)]
            columns += amounts or [(_ACTION, 0, at, (0, 1)) for at in range(self.action_layout.n)]
        columns += [(_REWARD, 0, 0, unbounded)] * self.rewards
        return columns + [(_RECORDED, 0, 0, (0, 1))] * self.as_numbers

    @property
    def feature_names(self) -> list[str]:
        """A name for each feature, such as `speed, 2 steps ago`."""
        layout, names = self.observation_layout, list[str]()
        for kind, source, value, _ in self._columns.tolist():
            if kind in (_FLAG, _NUMBER):
                name = layout.titles[source]
                names.append(
                    f"{name} = {layout.labelled(source, value)}" if kind == _FLAG else name
                )
            elif kind == _ACTION:
                names.append(f"action = {self.action_layout.value(int(value))}")
            elif kind == _AMOUNT:
                names.append(self.action_layout.titles[source])
            elif kind == _CHANGE:
                names.append(f"change of {names[source]}")
            else:
                names.append("reward" if kind == _REWARD else "recorded")
        ages = ["", ", 1 step ago", *(f", {age} steps ago" for age in range(2, self.length))]
        return [name + age for age in ages[: self.length] for name in names]

    @property
    def numbers(self) -> dict[int, int]:
        """A dict from each feature of the latest step that is a plain number to its component."""
        kinds, sources = self._tables[:2]
        return {at: int(sources[at]) for at in np.flatnonzero(kinds == _NUMBER).tolist()}

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Those that the space states. A reading outside them is still shown as it is."""
        kinds, sources, _, ends = self._tables
        stated = np.hstack([leaf.ends for leaf in self.observation_layout.leaves]).T
        ends, is_free = ends.copy(), (kinds == _NUMBER) & (ends[:, 0] < 0) & (not self.as_numbers)
        ends[is_free] = stated[sources[is_free]].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        ends[kinds == _CHANGE] = np.ptp(ends[sources[kinds == _CHANGE]], axis=1)[:, None] * [-1, 1]
        return np.tile(ends[:, 0], self.length), np.tile(ends[:, 1], self.length)

    def start(self, n_copies: int) -> np.ndarray:
        return np.zeros((n_copies, self.length * len(self._columns)), np.float32)

    def update(self, memory: np.ndarray, steps: Steps) -> np.ndarray:
        rows = steps.rows
        if self.clipped:
            rows = np.where(np.isnan(rows), self.observation_layout.starts, rows)
        return _slide(*self._tables, memory, *steps[:3], rows, steps.amounts_or_empty)

    @property
    def needs_rewards(self) -> bool:
        """Whether the window shows rewards, so that they must be given in deployment."""
        return self.rewards

    def describe(self) -> list[str]:
        extras = ["how they changed"] * bool((self._tables[0] == _CHANGE).any())
        extras += ["the action"] * self.actions + ["the reward"] * self.rewards
        span = f"the last {self.length} steps" if self.length > 1 else "the latest step"
        return [f"{span}: {', '.join([listed(self.observation_layout.titles), *extras])}"]

    def _aligned(self, episodes: Episodes) -> Episodes:
        # Made from a log's bare spaces, a window takes the numbers of its labels as they come.
        seen, acted = self.observation_layout, self.action_layout
        is_bare = not any(seen.labels + acted.labels) and isinstance(episodes, Episodes)
        is_labelled = is_bare and any(
            episodes.observation_layout.labels + episodes.action_layout.labels
        )
        if is_labelled and (seen.space, acted.space) == (
            episodes.observation_space,
            episodes.action_space,
        ):
            return episodes
        return super()._aligned(episodes)

    def to_record(self) -> Record:
        kept = ("observation_layout", "action_layout", "length", "actions", "rewards", "shown")
        record = {name: getattr(self, name) for name in (*kept, "differences")}
        return record | {"as_numbers": self.as_numbers or None, "raw": not self.clipped or None}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        record["clipped"] = not record.pop("raw", False)
        return cls(record.pop("observation_layout"), record.pop("action_layout"), **record)

    def __repr__(self) -> str:
        return f"Window(length {self.length}, {self.length * len(self._columns)} features)"


def _all_values(layout: Layout, component: int) -> Any:
    """The values that get a flag: none of a continuous component, and the second of two."""
    start, size = int(layout.starts[component]), int(layout.sizes[component])
    return range(start + (size == 2), start + size)


@kernel
def _slide(
    kinds: np.ndarray,
    sources: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
    memory: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    rows: np.ndarray,
    amounts: np.ndarray,
) -> np.ndarray:
    width, size = np.uint64(len(kinds)), np.uint64(memory.shape[1])
    features = np.empty((len(copies), memory.shape[1]), np.float32)
    for at in range(len(copies)):
        copy, is_step, recorded = np.uint64(copies[at]), actions[at] != RESET, True
        repeats = is_step and kinds[-1] != _RECORDED
        for column in range(width):
            kind, source, shown = kinds[column], np.uint64(sources[column]), 0.0
            if kind <= _NUMBER and np.isnan(rows[at, source]):
                shown, recorded = memory[copy, column] * repeats, False
            elif kind == _REWARD and np.isnan(rewards[at]):
                shown = memory[copy, column]
            elif kind == _FLAG:
                shown = rows[at, source] == values[column]
            elif kind == _NUMBER:
                shown = rows[at, source] - values[column]
            elif kind == _CHANGE:
                shown = (features[at, source] - memory[copy, source]) * is_step
            elif kind == _ACTION:
                shown = actions[at] == values[column]
            elif kind == _AMOUNT:
                shown = amounts[at, source] * is_step
            else:
                shown = rewards[at] if kind == _REWARD else recorded
            features[at, column] = min(max(shown, ends[column, 0]), ends[column, 1])
        for column in range(size - width):
            earlier = memory[copy, column] if is_step else features[at, column]
            features[at, width + column] = earlier
        for column in range(size):
            memory[copy, column] = features[at, column]
    return features
