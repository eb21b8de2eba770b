"""A table's columns as episodes."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Dict, Discrete

from psr_gym import checks
from psr_gym.data.actions import MAX_ACTIONS, ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import LabelError, labelled_layout, matching, renumbered
from psr_gym.data.logs.cells import EMPTY, NOT_AVAILABLE, Cells, Column
from psr_gym.data.logs.tables import Table, plain
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS

Found = list[tuple[str, int]]

ROLES = (
    "episode", "action", "observation", "next_observation", "reward", "terminated", "truncated",
    "order", "inputs", "elapsed",
)  # fmt: skip
KINDS = ("labels", "continuous")
ELAPSED = "time since the last row"
_IDENTIFYING = ("episode", "order", "action")
_ALWAYS_LABELS = 12
_MOST_LABELS = 1_000
_CLOCK = 10**8  # An order value this large is a clock's, such as Unix time, and not a count.


class Log(NamedTuple):
    """Episodes in which each row of a table is a step.

    Attributes:
        rows: The row of each step.
        identifiers: The role, the name and the cells of what identifies a row.
        undecided: For each episode, whether its last row has no action yet. That step then has
            the first action in its place, and no outcome, so it does not end its episode.
        ended: For each episode, whether the log says that it ended with its last row.
    """

    episodes: Episodes
    rows: np.ndarray
    identifiers: list[tuple[str, str, Cells]]
    undecided: np.ndarray
    ended: np.ndarray

    def identifying_cells(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """The role, the title and each row's cell of the columns that identify a row."""
        for role, name, (entries, at) in self.identifiers:
            if entries.dtype == object:
                entries = np.array([text.strip() for text in entries], object)
            yield role, role if name.isdigit() else name, entries[at]

    def names(self) -> pd.Index:
        """What the table calls each episode, or else its number."""
        firsts = self.rows[self.episodes.first_steps]
        cells = self.identifying_cells()
        names = {title: own[firsts] for role, title, own in cells if role == "episode"}
        if not names:
            return pd.RangeIndex(len(firsts), name="episode")
        return pd.DataFrame(names).set_index([*names]).index

    def decided(self) -> Episodes:
        """The episodes without the steps that have no action, and without those left empty."""
        if not self.undecided.any():
            return self.episodes
        lengths = self.episodes.lengths - self.undecided
        if not lengths.any():
            raise ValueError("no row has an action; Policy.advise takes such a table as it is")
        record = self.episodes.origin["log"]
        notes = list(record["notes"])
        if n_new := np.count_nonzero(lengths == 0):
            notes.append(f"{n_new:,} of the episodes have no action yet, and so are left out.")
        # If every episode stops so, its last row only shows how it ended.
        n_open = np.count_nonzero(self.undecided & self.ended & (lengths > 0))
        if n_open and record["complete"] and not self.undecided.all():
            notes.append(
                f"{n_open:,} of the episodes have no action in their last row, and count as "
                "ended there, since the log is complete. Flag running ones as truncated."
            )
        origin = self.episodes.origin | {"log": record | {"notes": notes}}
        episodes = self.episodes.beginnings(lengths)
        return replace(episodes, terminated=self.ended[lengths > 0], origin=origin)


class Arranger:
    """Turns the columns of a table into episodes, in the layouts `seen` and `acted` if given.

    Attributes:
        notes: After `read`, sentences on cells that may not mean what they were taken for.
        elapsed_unit: After `read`, "seconds" for times, or "the column's unit" for numbers.
    """

    def __init__(
        self, table: Table, found: dict[str, Found], mapping: dict, seen: Any, acted: Any
    ) -> None:
        self.table, self.found, self.mapping = table, found, mapping
        self.seen, self.acted = seen, acted
        self.notes: list[str] = []
        self.elapsed_unit: str | None = None
        self.before, self.after = found["observation"], found["next_observation"]
        self.after = self.after if self.before or self.after else found["reward"]
        # A component of the observation has a column on one side of the action, or on both.
        self.components = list(zip(*filter(None, (self.before, self.after)), strict=True))
        self.n_predicted, self.components = (
            len(self.components),
            self.components + [(it,) for it in found["inputs"]],
        )
        named = (self.before or self.after) + found["inputs"]
        self.names = _names(named + [(ELAPSED, at) for _, at in found["elapsed"]], seen)
        stated = {index: kind == "continuous" for kind in KINDS for _, index in found[kind]}
        self.continuous = [stated.get(c[0][1], stated.get(c[-1][1])) for c in self.components]
        self.continuous += [True] * len(found["elapsed"])
        # Whether `NA` is a label, for each component; None leaves it to the column's other cells.
        self.keeps_na = [None if kind is None else not kind for kind in self.continuous]
        if seen is not None and seen.width == len(self.names):
            by_name = set(self.names) == set(seen.names)
            places = [*map(seen.names.index, self.names)] if by_name else range(seen.width)
            self.continuous = [not seen.sizes[place] for place in places]
            self.keeps_na = [_has_text(seen, place) for place in places]
        # Among labels, 1.1 and 1.10 may differ, so these columns must keep their spelling.
        spelled = {at for _, at in found["episode"] + found["action"]}
        for component, continuous in zip(self.components, self.continuous, strict=False):
            spelled |= {at for _, at in component if continuous is False}
        self.cells = table.fetch({at: at in spelled for role in ROLES for _, at in found[role]})
        first = next(iter(self.cells.values()))
        self.n_rows = len(first.entries[first.at])

    def column(
        self, *found: tuple[str, int], blanks: bool = False, keeps_na: bool | None = True
    ) -> Column:
        """One or more columns, end to end."""

        def place(at: int) -> str:
            return f"{self.table.place(at % self.n_rows)}, column {found[at // self.n_rows][0]!r}"

        cells = Cells.join([self.cells[at] for _, at in found])
        keeps_na = not cells.are_numbers if keeps_na is None else keeps_na
        missing = (EMPTY + NOT_AVAILABLE * (not keeps_na)) * blanks
        column = Column(cells, place, self.table.separator, missing)
        mapping = {label: v for _, at in found for label, v in self.mapping.get(at, {}).items()}
        return column.mapped(mapping) if mapping else column

    def columns(self, role: str, **options: Any) -> list[Column]:
        return [self.column(found, **options) for found in self.found[role]]

    def note_strays(self, found: tuple[str, int], column: Column, effect: str) -> None:
        """Say where text stands among numbers, unless the user called the column labels."""
        if found[1] not in {at for _, at in self.found["labels"]} and (strays := column.strays):
            texts = ", ".join(map(repr, strays[:3]))
            self.notes.append(f"Column {found[0]!r} has {texts:.200} among numbers, {effect}.")

    def read(self, complete: bool) -> Log:
        checks.allocation("the observations", 2 * self.n_rows, len(self.names))
        terminal, truncated = (
            sum(
                (it.spread(it.flags()) for it in self.columns(role, blanks=True, keeps_na=False)),
                np.zeros(self.n_rows, bool),
            )
            for role in ("terminated", "truncated")
        )
        rows, last = _arrange(self.ids(), self.columns("order"), self.n_rows)
        if (ending := terminal | truncated).any():
            last |= ending.take(rows)
        ends = np.flatnonzero(last) + 1
        values, seen, recorded = self.observations(rows, ends)
        needed = {at for role in ("reward", *_IDENTIFYING) for _, at in self.found[role]}
        self.cells = {at: self.cells[at] for at in needed}  # The others' memory is free again.
        by_row, acted, undecided = self.actions(rows[ends - 1])
        actions, rewards = np.zeros(self.n_rows, np.int32), np.zeros(self.n_rows)
        _add_rows(actions, by_row, rows)
        unpaid = np.full(self.n_rows, not self.found["reward"])
        for column in self.columns("reward", blanks=True, keeps_na=False):
            _add_rows(rewards, column.spread(column.numbers()), rows)
            unpaid |= False if column.known is None else ~column.known[rows]
        rewards[unpaid] = 0
        has_outcome = rewards[ends - 1] != 0
        if self.after:
            has_outcome |= recorded[ends + np.arange(len(ends))].any(axis=1)
        if (undecided & has_outcome).any():
            place = self.table.place(rows[ends - 1][undecided & has_outcome][0])
            raise ValueError(f"{place} has an outcome, but its action is empty")
        unpaid[ends[undecided] - 1] = True
        ended = terminal[rows[ends - 1]] | (complete & ~truncated[rows[ends - 1]])
        missing = ~recorded.all(axis=1)
        episodes = Episodes(
            *(seen, acted, values, actions, rewards, np.diff(ends, prepend=0)),
            terminated=ended & ~undecided,
            missing=missing if missing.any() else None,
            missing_rewards=unpaid if unpaid.any() else None,
            partial=recorded if recorded[missing].any() else None,
        )
        keys = [(role, n, self.cells[at]) for role in _IDENTIFYING for n, at in self.found[role]]
        return Log(episodes, rows, keys, undecided, ended)

    def ids(self) -> list[Column]:
        columns = self.columns("episode")
        for found, column in zip(self.found["episode"], columns, strict=True):
            self.note_strays(found, column, "which is taken for an episode's name")
        return columns

    def action_column(self, found: tuple[str, int], last_rows: np.ndarray) -> Column:
        """`NA` in last rows alone is no action yet, among numbers or where the model has none."""
        cells = self.cells[found[1]]
        if self.acted is None:
            may_be_label = not cells.are_numbers
        else:
            known = [label for labels in self.acted.labels for label in labels or ()]
            known += self.mapping.get(found[1], ())
            may_be_label = cells.holds(*set(known).intersection(NOT_AVAILABLE))
        if not may_be_label and cells.holds(*NOT_AVAILABLE):
            is_na = np.isin([text.strip() for text in cells.entries], NOT_AVAILABLE)[cells.at]
            may_be_label = is_na.sum() > is_na[last_rows].sum()
        column = self.column(found, blanks=True, keeps_na=may_be_label)
        if self.acted is None:
            self.note_strays(found, column, "which is taken for an action")
        return column

    def actions(self, last_rows: np.ndarray) -> tuple[np.ndarray, ActionLayout, np.ndarray]:
        """The number of each row's action, their layout, and which of the last rows have none."""
        if self.acted is not None and self.acted.n_amounts:
            raise ValueError("a log's actions are discrete; use Episodes.from_arrays for others")
        columns = [self.action_column(found, last_rows) for found in self.found["action"]]
        names, decided = _names(self.found["action"], self.acted), np.ones(self.n_rows, bool)
        if not columns:
            if self.acted is not None and self.acted.n > 1:
                raise ValueError(f"the model needs an action column; {self.table.summary}")
            layout = self.acted or ActionLayout(Discrete(1), ["action"])
            return np.zeros(self.n_rows, np.int16), layout, ~decided[last_rows]
        for column, name in zip(columns, names, strict=True):
            measured = column.n_distinct > _most_labels(self.n_rows) and column.has_fractions
            if measured or column.n_distinct > MAX_ACTIONS:
                raise ValueError(
                    f"column {name!r} has {column.n_distinct:,} distinct actions; "
                    "actions are discrete, so round or bin them first"
                )
            if column.known is not None:
                decided &= column.known
                if len(early := np.setdiff1d(np.flatnonzero(~column.known), last_rows)):
                    raise ValueError(
                        f"{self.table.place(early[0])}, column {name!r} is empty or NaN; "
                        "only the last row of an episode may lack its action"
                    )
        if not decided.any():
            if self.acted is None:
                raise ValueError("no row has an action")
            return np.zeros(self.n_rows, np.int16), self.acted, ~decided[last_rows]
        codes, labels = zip(*(column.labels() for column in columns), strict=True)
        layout = labelled_layout(ActionLayout, names, labels)
        spread = [column.spread(own) for column, own in zip(columns, codes, strict=True)]
        actions = np.asarray(np.ravel_multi_index(spread, layout.sizes), np.int16)
        if self.acted is not None:
            known = np.broadcast_to(decided[:, None], (self.n_rows, layout.width))
            values, _ = self.renumbered(
                layout.rows[actions], layout, self.acted, range(self.n_rows), known
            )
            actions, layout = self.acted.indices(values), self.acted
        return actions, layout, ~decided[last_rows]

    def observations(self, rows: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, Layout, Any]:
        """The row at each position of the episodes, their layout, and which cells are recorded."""
        n_positions, both = self.n_rows + len(ends), bool(self.before and self.after)
        columns = [
            self.column(*component, blanks=True, keeps_na=keeps_na)
            for component, keeps_na in zip(self.components, self.keeps_na, strict=False)
        ]
        columns += [self.elapsed(found, rows, ends) for found in self.found["elapsed"]]
        if not columns:
            layout = self.seen or Layout(Discrete(1), ["observation"])
            return np.zeros((n_positions, 1), layout.dtype), layout, np.ones((n_positions, 1), bool)
        read, labels = [], []
        kinds = _continuous(columns, self.continuous, self.n_rows)
        for name, column, continuous in zip(self.names, columns, kinds, strict=True):
            if not continuous and column.n_distinct > MAX_SYMBOLS:
                raise ValueError(f"column {name!r} has more than {MAX_SYMBOLS:,} distinct labels")
            if self.seen is None and column.known is not None and not column.known.any():
                raise ValueError(f"column {name!r} has no values")
            fix = "name it in labels" if self.seen is None else "give their values in mapping="
            advice = f"; if the column holds labels, {fix}"
            codes, own = (column.numbers(advice), None) if continuous else column.labels()
            read.append(column.spread(codes))
            labels.append(own or None)
        if self.seen is None:
            for component, column in zip(self.components, columns, strict=False):
                self.note_strays(component[0], column, "so all its values are labels")
        layout = labelled_layout(Layout, self.names, labels)
        values = np.tile(layout.starts.astype(layout.dtype), (n_positions, 1))
        recorded = np.ones(values.shape, bool)

        # An episode has a position more than steps: its last, or without `observation`, its first.
        @cache
        def places(is_before: bool, with_last: bool) -> tuple[np.ndarray, np.ndarray]:
            """The cell of each position, and the positions that have none."""
            extra = ends if is_before else np.r_[0, ends[:-1]]
            cells = np.insert(rows, extra, rows[ends - 1] + with_last * self.n_rows)
            return cells, (extra + np.arange(len(ends)))[: 0 if with_last else None]

        for at, (column, codes) in enumerate(zip(columns, read, strict=True)):
            is_input, known = at >= self.n_predicted, column.known
            if both and not is_input:
                known = self.chain(codes, known, rows, ends)
            cells, absent = places(is_input or bool(self.before), both and not is_input)
            _add_rows(values[:, at], codes, cells)
            recorded[:, at] = True if known is None else known[cells]
            recorded[absent, at], values[absent, at] = False, layout.starts[at]
        if self.seen is None:
            return values, layout, recorded
        cells = places(bool(self.before), both)[0]
        values, known_as = self.renumbered(values, layout, self.seen, cells, recorded)
        return values, known_as, recorded[:, matching(layout, self.seen)]

    def elapsed(self, found: tuple[str, int], rows: np.ndarray, ends: np.ndarray) -> Column:
        """The time since the episode's last row, in seconds or in the column's own units."""
        column = self.column(found, blanks=True, keeps_na=False)
        known = np.ones(self.n_rows, bool) if column.known is None else column.known
        is_linked = known[rows[1:]] & known[rows[:-1]]
        is_linked[ends[:-1] - 1] = False

        def spans_of(times: np.ndarray) -> np.ndarray:
            spans = np.diff(column.spread(times)[rows])[is_linked]
            return spans / np.timedelta64(1, "s") if spans.dtype.kind == "m" else spans

        by_row = np.full(self.n_rows, np.nan)
        if known.any():
            times = column.times(spans_of)
            by_row[rows[1:][is_linked]] = spans_of(times)
            self.elapsed_unit = "seconds" if times.dtype.kind in "mM" else "the column's unit"
        if (is_early := by_row[known] < 0).any():
            column.refuse(is_early, "lies before the row above it; sort the log with order")
        return Column(Cells(by_row), self.table.place, None, EMPTY)

    def chain(
        self, codes: np.ndarray, known: np.ndarray | None, rows: np.ndarray, ends: np.ndarray
    ) -> np.ndarray | None:
        """Require each observation to be the next_observation before it, which fills its blank.
        Returns which cells are then known."""
        later, earlier = rows[1:], self.n_rows + rows[:-1]
        is_linked = np.ones(len(later), bool)
        is_linked[ends[:-1] - 1] = False
        if known is not None:
            is_filled, known = is_linked & ~known[later], known.copy()
            codes[later[is_filled]] = codes[earlier[is_filled]]
            known[later[is_filled]] = known[earlier[is_filled]]
            is_linked &= known[earlier]
        if (differs := is_linked & (codes[later] != codes[earlier])).any():
            first, second = map(self.table.place, rows[differs.argmax() :][:2])
            raise ValueError(
                f"the observation on {second} is not the next_observation on {first}; "
                "if an episode ends between them, mark that with episode or truncated"
            )
        return known

    def renumbered(
        self, values: np.ndarray, source: Layout, target: Layout, cells: Any, recorded: np.ndarray
    ) -> Any:
        try:
            return renumbered(values, source, target, None if recorded.all() else recorded)
        except LabelError as error:
            found = self.found["action"] if target is self.acted else self.before or self.after
            example = {
                name: {label: number for number, label in enumerate(labels)}
                for (name, _), labels in zip(found, source.labels, strict=False)
                if labels and isinstance(labels[0], str) and not any(target.labels)
            }
            advice = f"; say which value each label stands for, as in mapping={example!s:.500}"
            place = self.table.place(cells[error.row] % self.n_rows)
            raise ValueError(f"{place}: {error}{advice if example else ''}") from error


def _has_text(layout: Layout, component: int) -> bool:
    labels = layout.labels[component] or ()
    return layout.is_text(component) or any(isinstance(label, str) for label in labels)


def _add_rows(total: np.ndarray, values: np.ndarray, rows: np.ndarray, size: int = 1 << 16) -> None:
    """`total += values[rows]`, twice as fast and without a copy of the whole."""
    for start in range(0, len(rows), size):
        total[start : start + size] += values.take(rows[start : start + size])


def _names(found: Found, target: Layout | None) -> list[str]:
    """The columns' names, or the target's where `observation.speed` stands for its `speed`."""
    names = [name for name, _ in found]
    if target is None or set(names) == set(target.names):
        return names
    keys = {plain(name): name for name in target.names}
    own = [re.sub(r"^(action|(next_)?observation)\.", "", plain(name)) for name in names]
    if sorted(own) == sorted(keys):
        return [keys[name] for name in own]
    if isinstance(target.space, Dict) and target.width > 1:  # Its keys have no order to go by.
        raise ValueError(f"name the columns {names!s:.200} as the keys {target.names!s:.200}")
    return names


def _arrange(ids: list[Column], order: list[Column], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The row of each step, and whether that is the last with its episode's id."""
    groups = _joint([column.groups(ranked=bool(order)) for column in ids], n_rows, bool(order))
    # Sorting each id with its row in the low bits is several times faster than a stable argsort.
    rows = groups.astype(np.int64) << 32
    rows |= np.arange(n_rows, dtype=np.uint32)
    rows.sort()
    rows, last = rows.astype(np.int32), np.zeros(n_rows, bool)
    last[np.cumsum(np.bincount(groups)) - 1] = True
    if not order:
        return rows, last
    times = [column.times()[rows] for column in order]
    steps = np.lexsort([*reversed(times), groups[rows]])
    kinds = {"M" if t.dtype.kind in "iuf" and t.min() >= _CLOCK else t.dtype.kind for t in times}
    if "M" not in kinds or kinds - {"M", "m"}:  # Counts and times of day start again; dates do not.
        again = ~last[:-1] & (np.diff(steps) > 1)
        for values in times:
            again &= values[steps[1:]] == values[steps[:-1]]
        if again.any():
            order[-1].refuse(
                np.isin(np.arange(n_rows), rows[steps[1:][again]]),
                "comes again in its episode, so sorting would shuffle its rows together; add the "
                "column that tells them apart to episode or order, or read it with order=[]",
            )
    return rows[steps], last


def _joint(codes: list[np.ndarray], n_rows: int, sort: bool = False) -> np.ndarray:
    """One code from 0 for each distinct combination of several."""
    joint = codes[0] if codes else np.zeros(n_rows, np.int32)
    for column in codes[1:]:
        joint = pd.factorize(joint.astype(np.int64) * (int(column.max()) + 1) + column, sort)[0]
    return joint


def _continuous(columns: list[Column], stated: list[bool | None], n_rows: int) -> list[bool]:
    """Which columns are measurements, where the user did not say.

    Labels lose nothing, so whole numbers are labels for as long as the log can support that.
    """
    kinds = [
        column.is_numeric and (column.has_fractions or None) if kind is None else kind
        for column, kind in zip(columns, stated, strict=True)
    ]
    whole = [
        column.spread(column.groups())
        for column, kind in zip(columns, kinds, strict=True)
        if kind is None
    ]
    too_many = int(_joint(whole, 1).max()) >= _most_labels(n_rows)
    return [
        too_many and column.n_distinct > _ALWAYS_LABELS if kind is None else kind
        for column, kind in zip(columns, kinds, strict=True)
    ]


def _most_labels(n_rows: int) -> int:
    """A model of k labels must estimate about k * k transitions, most of them rare."""
    return min(max(32, 4 * math.isqrt(n_rows)), _MOST_LABELS)
