"""Episodes from a log: a table with a row per step."""

import math
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.spaces import Dict, Discrete

from psr_gym import checks
from psr_gym.data.actions import MAX_ACTIONS, ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import LabelError, labelled_layout, renumbered
from psr_gym.data.logs.cells import Cells, Column
from psr_gym.data.logs.tables import Table, open_table, plain
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS

Wanted = str | int | Sequence[str | int] | None
Found = list[tuple[str, int]]

ROLES = (
    "episode", "action", "observation", "next_observation", "reward", "terminated", "truncated",
    "order",
)  # fmt: skip
_IDENTIFYING = ("episode", "order", "action")
_KINDS = ("labels", "continuous")
_ALWAYS_LABELS = 12
_MOST_LABELS = 1_000
_CLOCK = 10**8  # An order value this large is a clock's, such as Unix time, and not a count.


class Log(NamedTuple):
    """Episodes, the row of each step, and the role, name and cells of what identifies a row."""

    episodes: Episodes
    rows: np.ndarray
    identifiers: list[tuple[str, str, Cells]]


def read_log(
    source: Any,
    episode: Wanted = None,
    action: Wanted = None,
    observation: Wanted = None,
    next_observation: Wanted = None,
    reward: Wanted = None,
    terminated: Wanted = None,
    *,
    truncated: Wanted = None,
    order: Wanted = None,
    labels: Wanted = None,
    continuous: Wanted = None,
    header: bool | None = None,
    like: Any = None,
    mapping: Mapping[Any, Mapping[Any, float]] | None = None,
) -> Episodes:
    """Read a CSV, TSV or Parquet file, or a DataFrame, in which each row is a step.

    Columns are given by name, by number from 1, by a range such as "1-24", or as a list of
    these. A keyword that is left out takes the column of its own name, if there is one; `[]`
    takes none. A log without observations observes its reward.

    Args:
        episode: Rows with equal values form an episode, wherever they stand.
        observation: What was seen before the row's action.
        next_observation: What was seen after it.
        reward: Several columns are summed.
        terminated: Flags the step that ended its episode.
        truncated: Flags the step after which an episode was cut short.
        order: Numbers or times to sort by. Without it, rows count in the order that they stand.
        labels: Observation columns whose numbers are categories.
        continuous: Observation columns whose numbers are measurements. By default those are
            columns with fractions, or with more whole numbers than the log has rows to learn.
        header: Whether a text file has one. By default its first rows decide.
        like: A model or episodes whose columns and labels to use, or an environment whose spaces.
        mapping: By column, the value that each label stands for: `{"move": {"left": 0, ...}}`.
    """
    given = (episode, action, observation, next_observation, reward, terminated, truncated, order)
    wanted = dict(zip(ROLES + _KINDS, (*given, labels, continuous), strict=True))
    episodes = open_log(source, wanted, header, like, mapping).episodes
    for note in episodes.origin["log"]["notes"]:
        warnings.warn(note, stacklevel=2)
    return episodes


def open_log(
    source: Any,
    wanted: dict[str, Wanted],
    header: bool | None = None,
    like: Any = None,
    mapping: Any = None,
) -> Log:
    """`read_log`, for callers that go back to the rows, and that show the notes themselves."""
    checks.one_of("header", header, None, True, False)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise ValueError(f"a log is a path or a DataFrame, not {type(source).__name__}")
    layouts, earlier = _layouts(like), getattr(like, "origin", {}).get("log", {})
    stated = {role: columns for role, columns in wanted.items() if columns is not None}
    wanted, notes = _inherited(earlier) | stated, []
    header = earlier.get("header") if header is None else header
    name = None if isinstance(source, pd.DataFrame) else os.fspath(source)
    try:
        with open_table(source, [wanted.get(role, role) for role in ROLES], header) as table:
            if "reward" not in stated and _lacks_only_rewards(table, wanted):
                lacking, wanted["reward"] = ", ".join(map(repr, earlier["columns"]["reward"])), []
                notes.append(f"The log has no column {lacking}, so its rewards are unknown.")
            found = _find(table, wanted)
            used = {index: name for role in ROLES for name, index in found[role]}
            kept = {at: earlier.get("mapping", {}).get(name) for at, name in used.items()}
            values = {at: each for at, each in kept.items() if each}
            values |= _mapping(table, mapping, used)
            log = _Reader(table, found, values, *layouts).read()
    except ValueError as error:
        raise ValueError(f"{name}: {error}" if name else str(error)) from error
    for layout in log.episodes.observation_layout, log.episodes.action_layout:
        notes += _near_twins(layout)
    log.episodes.origin["log"] = {
        "file": name and Path(name).name,
        "header": header,
        "header_line": table.header_line,
        "columns": {role: [name for name, _ in found[role]] for role in ROLES},
        "unused": [table.name(index) for index in range(len(table.names)) if index not in used],
        "mapping": {used[index]: each for index, each in values.items()},
        "notes": notes,
    }
    return log


def _layouts(like: Any) -> tuple[Any, Any]:
    if isinstance(like, gym.vector.VectorEnv):
        return Layout(like.single_observation_space), ActionLayout(like.single_action_space)
    if isinstance(like, gym.Env):
        return Layout(like.observation_space), ActionLayout(like.action_space)
    if like is not None and not hasattr(like, "observation_layout"):
        raise ValueError(f"like is a model, episodes or an environment, not {type(like).__name__}")
    return (None, None) if like is None else (like.observation_layout, like.action_layout)


def _inherited(log: dict[str, Any]) -> dict[str, Any]:
    """The columns of an earlier log. Those that only arrange the rows may be new in this one."""
    unused = {plain(name) for name in log.get("unused", ())}
    return {
        role: names
        for role, names in log.get("columns", {}).items()
        if names or role in unused or role not in ("episode", "terminated", "truncated", "order")
    }


def _lacks_only_rewards(table: Table, wanted: dict[str, Any]) -> bool:
    """Whether every reward column is absent. One that is also the observation cannot be spared."""
    observed = wanted.get("observation") or wanted.get("next_observation")
    return bool(observed and wanted.get("reward")) and not any(map(table.has, wanted["reward"]))


def _find(table: Table, wanted: dict[str, Any]) -> dict[str, Found]:
    """The columns of each role. By default its own name, or `observation.x`, `observation.y`..."""
    found = {role: table.find(columns) for role, columns in wanted.items()}
    taken = {index for role in ROLES for _, index in found.get(role, ())}
    names = [plain(name) for name in table.names]
    for role in ROLES + _KINDS:
        own = [name for name in names if name.partition(".")[0] == role and role in ROLES]
        own = [role] if role in own else own
        found.setdefault(role, [column for column in table.find(own) if column[1] not in taken])
    before, after = found["observation"], found["next_observation"]
    if not (before or after or found["reward"] or found["action"]):
        raise ValueError(f"say which columns are the observation and the action; {table.summary}")
    if before and after and len(before) != len(after):
        raise ValueError("observation and next_observation need the same number of columns")
    seen = {index for _, index in before + after or found["reward"]}
    for name, index in found["labels"] + found["continuous"]:
        if index not in seen and index not in {index for _, index in found["action"]}:
            raise ValueError(f"column {name!r} is not an observation, so it has no kind to set")
    if {at for _, at in found["labels"]} & {at for _, at in found["continuous"]}:
        raise ValueError("a column cannot be both labels and continuous")
    return found


def _mapping(table: Table, mapping: Any, used: dict[int, str]) -> dict[int, dict[str, float]]:
    """The user's `mapping` by the columns' indices, as plain text and numbers."""
    mapping, checked = {} if mapping is None else mapping, {}
    if not isinstance(mapping, Mapping) or not all(
        isinstance(m, Mapping) for m in mapping.values()
    ):
        raise ValueError("write mapping as {'column': {'label': 0, 'other label': 1}}")
    for columns, values in mapping.items():
        for name, index in table.find(columns):
            if index not in used:
                raise ValueError(f"mapping names the column {name!r}, which is not read")
            checked[index] = {
                str(label).strip(): checks.real_number(f"the value of {label!r}", value, -math.inf)
                for label, value in values.items()
            }
    return checked


def _near_twins(layout: Layout) -> Iterator[str]:
    """A sentence for each column with labels that may be one label, typed in several ways."""
    for name, labels in zip(layout.names, layout.labels, strict=True):
        spellings = defaultdict(list)
        for label in labels or ():
            spellings[normalize("NFKC", str(label)).casefold().rstrip(". ")].append(repr(label))
        if twins := "; ".join(" and ".join(each) for each in spellings.values() if len(each) > 1):
            yield (
                f"In column {name!r}, labels that differ only in letter case, in a letter's form "
                f"or in a final stop are kept apart: {twins:.300}."
            )


class _Reader:
    """Turns the columns of a table into episodes, in the layouts `seen` and `acted` if given."""

    def __init__(
        self, table: Table, found: dict[str, Found], mapping: dict, seen: Any, acted: Any
    ) -> None:
        self.table, self.found, self.mapping = table, found, mapping
        self.seen, self.acted = seen, acted
        self.before, self.after = found["observation"], found["next_observation"]
        self.after = self.after if self.before or self.after else found["reward"]
        # A component of the observation has a column on one side of the action, or on both.
        self.components = list(zip(*filter(None, (self.before, self.after)), strict=True))
        self.names = _names(self.before or self.after, seen)
        stated = {index: kind == "continuous" for kind in _KINDS for _, index in found[kind]}
        self.continuous = [stated.get(c[0][1], stated.get(c[-1][1])) for c in self.components]
        if seen is not None and seen.width == len(self.names):
            by_name = set(self.names) == set(seen.names)
            places = map(seen.names.index, self.names) if by_name else range(seen.width)
            self.continuous = [not seen.sizes[place] for place in places]
        # Among labels, 1.1 and 1.10 may differ, so these columns must keep their spelling.
        spelled = {at for _, at in found["episode"] + found["action"]}
        for component, continuous in zip(self.components, self.continuous, strict=True):
            spelled |= {at for _, at in component if continuous is False}
        self.cells = table.fetch({at: at in spelled for role in ROLES for _, at in found[role]})
        first = next(iter(self.cells.values()))
        self.n_rows = len(first.entries[first.at])

    def column(self, *found: tuple[str, int]) -> Column:
        """One or more columns, end to end."""

        def place(at: int) -> str:
            return f"{self.table.place(at % self.n_rows)}, column {found[at // self.n_rows][0]!r}"

        cells = Cells.join([self.cells[at] for _, at in found])
        column = Column(cells, place, self.table.separator)
        mapping = {label: v for _, at in found for label, v in self.mapping.get(at, {}).items()}
        return column.mapped(mapping) if mapping else column

    def columns(self, role: str) -> list[Column]:
        return [self.column(found) for found in self.found[role]]

    def read(self) -> Log:
        checks.allocation("the observations", 2 * self.n_rows, len(self.components))
        terminal, truncated = (
            sum((column.flags() for column in self.columns(role)), np.zeros(self.n_rows, bool))
            for role in ("terminated", "truncated")
        )
        rows, last = _arrange(self.columns("episode"), self.columns("order"), self.n_rows)
        if (ending := terminal | truncated).any():
            last |= ending.take(rows)
        ends = np.flatnonzero(last) + 1
        values, seen, missing = self.observations(rows, ends)
        needed = {at for role in ("reward", *_IDENTIFYING) for _, at in self.found[role]}
        self.cells = {at: self.cells[at] for at in needed}  # The others' memory is free again.
        by_row, acted = self.actions()
        actions, rewards = np.zeros(self.n_rows, np.int32), np.zeros(self.n_rows)
        _add_rows(actions, by_row, rows)
        for column in self.columns("reward"):
            _add_rows(rewards, column.numbers(), rows)
        steps = actions, rewards, np.diff(ends, prepend=0), terminal[rows[ends - 1]]
        keys = [(role, n, self.cells[at]) for role in _IDENTIFYING for n, at in self.found[role]]
        unpaid = None if self.found["reward"] else np.ones(self.n_rows, bool)
        episodes = Episodes(seen, acted, values, *steps, missing=missing, missing_rewards=unpaid)
        return Log(episodes, rows, keys)

    def actions(self) -> tuple[np.ndarray, ActionLayout]:
        """The number of each row's action, and their layout."""
        if self.acted is not None and self.acted.n_amounts:
            raise ValueError("a log's actions are discrete; use Episodes.from_arrays for others")
        columns, names = self.columns("action"), _names(self.found["action"], self.acted)
        if not columns:
            if self.acted is not None and self.acted.n > 1:
                raise ValueError(f"the model needs an action column; {self.table.summary}")
            layout = self.acted or ActionLayout(Discrete(1), ["action"])
            return np.zeros(self.n_rows, np.int16), layout
        for column, name in zip(columns, names, strict=True):
            measured = column.n_distinct > _most_labels(self.n_rows) and column.has_fractions
            if measured or column.n_distinct > MAX_ACTIONS:
                raise ValueError(
                    f"column {name!r} has {column.n_distinct:,} distinct actions; "
                    "actions are discrete, so round or bin them first"
                )
        codes, labels = zip(*(column.labels() for column in columns), strict=True)
        layout = labelled_layout(ActionLayout, names, labels)
        actions = np.asarray(np.ravel_multi_index(codes, layout.sizes), np.int16)
        if self.acted is None:
            return actions, layout
        values, _ = self.renumbered(layout.rows[actions], layout, self.acted, range(self.n_rows))
        return self.acted.indices(values), self.acted

    def observations(self, rows: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, Layout, Any]:
        """The row at each position of the episodes, their layout, and which are missing."""
        # An episode has a position more than steps: its last, or without `observation`, its first.
        both = bool(self.before and self.after)
        extra = ends if self.before else np.r_[0, ends[:-1]]
        cells = np.insert(rows, extra, rows[ends - 1] + both * self.n_rows)
        missing = np.insert(np.zeros(self.n_rows, bool), extra, True)
        columns = [self.column(*component) for component in self.components]
        read, labels = [], []
        kinds = _continuous(columns, self.continuous, self.n_rows)
        for name, column, continuous in zip(self.names, columns, kinds, strict=True):
            if not continuous and column.n_distinct > MAX_SYMBOLS:
                raise ValueError(f"column {name!r} has more than {MAX_SYMBOLS:,} distinct labels")
            fix = "name it in labels" if self.seen is None else "give their values in mapping="
            advice = f"; if the column holds labels, {fix}"
            codes, own = (column.numbers(advice), None) if continuous else column.labels()
            if both:
                self.require_chain(codes[rows[1:]] != codes[self.n_rows + rows[:-1]], rows, ends)
            read.append(codes)
            labels.append(own)
        layout = Layout(Discrete(1), ["observation"])
        layout = labelled_layout(Layout, self.names, labels) if columns else layout
        values = np.zeros((len(cells), layout.width), layout.dtype)
        for at, codes in enumerate(read):
            values[:, at] = layout.starts[at]
            _add_rows(values[:, at], codes, cells)
        if self.seen is not None:
            values, layout = self.renumbered(values, layout, self.seen, cells)
        if both or not columns:
            return values, layout, None
        values[np.flatnonzero(missing)] = layout.starts
        return values, layout, missing

    def require_chain(self, differs: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> None:
        differs[ends[:-1] - 1] = False
        if differs.any():
            earlier, later = map(self.table.place, rows[differs.argmax() :][:2])
            raise ValueError(
                f"the observation on {later} is not the next_observation on {earlier}; "
                "if an episode ends between them, mark that with episode or truncated"
            )

    def renumbered(self, values: np.ndarray, source: Layout, target: Layout, cells: Any) -> Any:
        try:
            return renumbered(values, source, target)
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
    whole = [column.groups() for column, kind in zip(columns, kinds, strict=True) if kind is None]
    too_many = int(_joint(whole, 1).max()) >= _most_labels(n_rows)
    return [
        too_many and column.n_distinct > _ALWAYS_LABELS if kind is None else kind
        for column, kind in zip(columns, kinds, strict=True)
    ]


def _most_labels(n_rows: int) -> int:
    """A model of k labels must estimate about k * k transitions, most of them rare."""
    return min(max(32, 4 * math.isqrt(n_rows)), _MOST_LABELS)
