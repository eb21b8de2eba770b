"""Episodes from a log: a table with a row per step."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete

from psr_gym import checks
from psr_gym.data.actions import MAX_ACTIONS, ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import LabelError, labelled_layout, renumbered
from psr_gym.data.logs.cells import Column
from psr_gym.data.logs.tables import Table, open_table, plain
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS

Wanted = str | int | Sequence[str | int] | None
Found = list[tuple[str, int]]

ROLES = (
    "episode", "action", "observation", "next_observation", "reward", "terminated", "truncated",
    "order",
)  # fmt: skip
_KINDS = ("labels", "continuous")
_ALWAYS_LABELS = 12
_MOST_LABELS = 1_000


class Log(NamedTuple):
    """Episodes, with the row of the table from which each step came."""

    episodes: Episodes
    rows: np.ndarray
    table: Table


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
        like: A model or episodes whose columns and labels to use.
    """
    given = (episode, action, observation, next_observation, reward, terminated, truncated, order)
    wanted = dict(zip(ROLES + _KINDS, (*given, labels, continuous), strict=True))
    return open_log(source, wanted, header, like).episodes


def open_log(
    source: Any, wanted: dict[str, Wanted], header: bool | None = None, like: Any = None
) -> Log:
    """`read_log`, for callers that must find their way back to the rows."""
    checks.one_of("header", header, None, True, False)
    if like is not None and not hasattr(like, "observation_layout"):
        raise ValueError(f"like must be a model or episodes, not {type(like).__name__}")
    earlier = getattr(like, "origin", {}).get("log", {})
    wanted = _inherited(earlier) | {role: c for role, c in wanted.items() if c is not None}
    header = earlier.get("header") if header is None else header
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        table = open_table(source, [wanted.get(role, role) for role in ROLES], header)
        found = _find(table, wanted)
        log = _read(table, found, like)
    except ValueError as error:
        raise ValueError(f"{name}: {error}" if name else str(error)) from error
    used = {index for columns in found.values() for _, index in columns}
    log.episodes.origin["log"] = {
        "file": name and Path(name).name,
        "header": header,
        "header_line": table.header_line,
        "columns": {role: [name for name, _ in found[role]] for role in ROLES},
        "unused": [table.name(index) for index in range(table.width) if index not in used],
    }
    return log


def _inherited(log: dict[str, Any]) -> dict[str, Any]:
    """The columns of an earlier log. Those that only arrange the rows may be new in this one."""
    unused = {plain(name) for name in log.get("unused", ())}
    return {
        role: names
        for role, names in log.get("columns", {}).items()
        if names or role in unused or role not in ("episode", "terminated", "truncated", "order")
    }


def _find(table: Table, wanted: dict[str, Any]) -> dict[str, Found]:
    """The columns of each role. By default its own name, or `observation.x`, `observation.y`..."""
    found = {role: table.find(columns) for role, columns in wanted.items()}
    taken = {index for role in ROLES for _, index in found.get(role, ())}
    names = [plain(name) for name in table.names or ()]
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


def _read(table: Table, found: dict[str, Found], like: Any) -> Log:
    def columns(role: str) -> list[Column]:
        return [Column(table, [column]) for column in found[role]]

    before, after = found["observation"], found["next_observation"]
    after = after if before or after else found["reward"]
    n_rows = Column(table, (before + after + found["action"])[:1]).n_rows
    checks.allocation("the observations", 2 * n_rows, len(before or after))

    def flags(role: str) -> np.ndarray:
        return sum((column.flags() for column in columns(role)), np.zeros(n_rows, bool))

    terminal = flags("terminated")
    rows, lengths = _arrange(columns("episode"), columns("order"), terminal | flags("truncated"))
    rewards = sum((column.numbers() for column in columns("reward")), np.zeros(n_rows))
    sides = [side for side in (before, after) if side]
    values, seen = _observations(table, sides, found, n_rows, like)
    actions, acted = _actions(columns("action"), found["action"], n_rows)
    if like is not None:
        if not found["action"] and like.action_layout.n > 1:
            raise ValueError(f"the model needs an action column; {table.summary}")
        try:
            values, seen = renumbered(values, seen, like.observation_layout)
            actions, acted = renumbered(actions, acted, like.action_layout)[0], like.action_layout
        except LabelError as error:
            raise ValueError(f"{table.place(error.row % n_rows)}: {error}") from error

    ends = np.cumsum(lengths)
    if before and after:
        differs = (values[rows[1:]] != values[n_rows + rows[:-1]]).any(axis=1)
        differs[ends[:-1] - 1] = False
        if differs.any():
            earlier, later = map(table.place, rows[differs.argmax() :][:2])
            raise ValueError(
                f"the observation on {later} is not the next_observation on {earlier}; "
                "if an episode ends between them, mark that with episode or truncated"
            )
    # An episode has one position more than steps: its last, or without `observation`, its first.
    extra = ends if before else ends - lengths
    filler = values[n_rows + rows[ends - 1]] if before and after else seen.starts
    values = values[rows]
    episodes = Episodes(
        seen,
        acted,
        np.insert(values, extra, filler, axis=0),
        acted.indices(actions)[rows],
        rewards[rows],
        lengths,
        terminal[rows[ends - 1]],
        missing=np.insert(np.zeros(n_rows, bool), extra, True) if len(sides) == 1 else None,
    )
    return Log(episodes, rows, table)


def _arrange(
    ids: list[Column], order: list[Column], ending: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The row of each step, and the length of each episode."""
    groups = _joint([column.groups(ranked=bool(order)) for column in ids], len(ending), bool(order))
    # NumPy sorts 16-bit keys by radix, in linear time.
    halves = groups.astype(np.uint16), (groups >> 16).astype(np.uint16)
    rows = np.lexsort([*(column.times() for column in reversed(order)), *halves])
    last = ending[rows] if ending.any() else ending.copy()
    last[np.cumsum(np.bincount(groups)) - 1] = True
    return rows, np.diff(np.flatnonzero(last), prepend=-1)


def _joint(codes: list[np.ndarray], n_rows: int, sort: bool = False) -> np.ndarray:
    """One code from 0 for each distinct combination of several."""
    joint = codes[0] if codes else np.zeros(n_rows, np.int32)
    for column in codes[1:]:
        joint = pd.factorize(joint.astype(np.int64) * (int(column.max()) + 1) + column, sort)[0]
    return joint


def _actions(columns: list[Column], found: Found, n_rows: int) -> tuple[np.ndarray, Any]:
    if not columns:
        return np.zeros((n_rows, 1), int), ActionLayout(Discrete(1), ["action"])
    for column, (name, _) in zip(columns, found, strict=True):
        measured = column.n_distinct > _most_labels(n_rows) and column.has_fractions
        if measured or column.n_distinct > MAX_ACTIONS:
            raise ValueError(
                f"column {name!r} has {column.n_distinct:,} distinct actions; "
                "actions are discrete, so round or bin them first"
            )
    codes, labels = zip(*(column.labels() for column in columns), strict=True)
    layout = labelled_layout(ActionLayout, [name for name, _ in found], labels)
    return np.column_stack(codes) + layout.starts, layout


def _observations(
    table: Table, sides: list[Found], found: dict[str, Found], n_rows: int, like: Any
) -> tuple[np.ndarray, Layout]:
    """The rows of each side (before and after the action) end to end, and their layout."""
    if not sides:
        return np.zeros((n_rows, 1), int), Layout(Discrete(1), ["observation"])
    components = [list(component) for component in zip(*sides, strict=True)]
    names = [name for name, _ in sides[0]]
    columns = [Column(table, component) for component in components]
    stated = {index: kind == "continuous" for kind in _KINDS for _, index in found[kind]}
    kinds = [next((stated[at] for _, at in part if at in stated), None) for part in components]
    if like is not None and (model := like.observation_layout).width == len(names):
        places = (
            map(model.names.index, names) if set(names) == set(model.names) else range(len(names))
        )
        kinds = [not model.sizes[place] for place in places]

    values, labels = [], []
    for name, column, continuous in zip(names, columns, _continuous(columns, kinds), strict=True):
        if not continuous and column.n_distinct > MAX_SYMBOLS:
            raise ValueError(f"column {name!r} has more than {MAX_SYMBOLS:,} distinct labels")
        advice = "; if the column holds labels, name it in labels" * (like is None)
        codes, own = (column.numbers(advice), None) if continuous else column.labels()
        values.append(codes)
        labels.append(own)
    layout = labelled_layout(Layout, names, labels)
    rows = np.stack(values, axis=1, dtype=layout.dtype)
    rows += layout.starts
    return rows, layout


def _continuous(columns: list[Column], stated: list[bool | None]) -> list[bool]:
    """Which columns are measurements, where the user did not say.

    Labels lose nothing, so whole numbers are labels for as long as the log can support that.
    """
    kinds = [
        column.is_numeric and (column.has_fractions or None) if kind is None else kind
        for column, kind in zip(columns, stated, strict=True)
    ]
    whole = [column.groups() for column, kind in zip(columns, kinds, strict=True) if kind is None]
    too_many = _joint(whole, 1).max() >= _most_labels(columns[0].n_rows)
    return [
        too_many and column.n_distinct > _ALWAYS_LABELS if kind is None else kind
        for column, kind in zip(columns, kinds, strict=True)
    ]


def _most_labels(n_rows: int) -> int:
    """A model of k labels must estimate about k * k transitions, most of them rare."""
    return min(max(32, 4 * math.isqrt(n_rows)), _MOST_LABELS)
