"""Episodes from a log: a table with a row per step."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import gymnasium as gym
import pandas as pd

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.logs.arranging import ELAPSED, KINDS, ROLES, Arranger, Found, Log
from psr_gym.data.logs.tables import Table, open_table, plain
from psr_gym.data.spaces import Layout

Wanted = str | int | Sequence[str | int] | None

_NAMED_ROLES = ROLES[:-2]  # A column of one of these names needs no keyword.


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
    inputs: Wanted = None,
    elapsed: Wanted = None,
    complete: bool = False,
    labels: Wanted = None,
    continuous: Wanted = None,
    header: bool | None = None,
    like: Any = None,
    mapping: Mapping[Any, Mapping[Any, float]] | None = None,
) -> Episodes:
    """Read a log, which is a table with a row for each step, as episodes.

    A column is given by its name, by its number from 1, by a range such as "1-24", or as a list
    of these. Each parameter from `episode` to `order` that is left out takes the column of its
    own name, if there is one, and `[]` takes none. A blank observation, input or reward is a
    missing value. A blank action in an episode's last row marks a case that awaits a decision.
    Cells that may have been misread, such as labels that differ only in case, cause a warning.

    Args:
        source: A pandas DataFrame, or the path of a CSV, TSV or Parquet file. Gzip is unpacked.
        episode: Rows with equal values here form an episode. Without it, the log is one episode.
        action: What was done. Its values are labels. Without it, there is only one action.
        observation: What was seen before the row's action.
        next_observation: What was seen after it. With neither observation, the reward is observed.
        reward: What the step paid. Several columns are summed. Without it, rewards are unknown.
        terminated: Flags a step that ended its episode, as true/false, yes/no or 1/0.
        truncated: Flags a step after which the episode was cut short, or is still running.
        order: Numbers or times to sort each episode's rows by. Without it, their order is kept.
        inputs: What was known before the row's action and is not to be predicted, such as an age.
        elapsed: Numbers or times. The time since the episode's previous row becomes an input.
        complete: Whether every episode ended with its last row, unless that is `truncated`.
        labels: Observation or input columns whose numbers are categories.
        continuous: Those whose numbers are measurements. By default, fractions or many values.
        header: Whether a text file has a header row. By default, its first rows decide.
        like: A model or episodes whose columns and labels to reuse, or an environment to match.
        mapping: For a column, the value of each label, as in `{"move": {"left": 0, "right": 1}}`.

    Returns:
        The episodes, for `learn`, `psr_agents.train_offline` or a model's queries. Their
        `origin["log"]` records which columns were read, and the text of any warnings.

    Raises:
        ValueError: If the file cannot be read, a column is not there, or a cell cannot mean what
            its column needs. The message names the line and the column where it can.

    Examples:
        >>> import pandas as pd
        >>> log = pd.DataFrame({
        ...     "student": ["ann", "ann", "bo"],
        ...     "task": ["lesson", "quiz", "quiz"],
        ...     "answer": ["wrong", "right", "wrong"],
        ...     "reward": [0, 1, 0],
        ... })
        >>> log.to_csv("students.csv", index=False)
        >>> episodes = psr_gym.read_log(
        ...     "students.csv", episode="student", action="task", next_observation="answer"
        ... )
        >>> len(episodes), episodes.n_steps
        (2, 3)
        >>> episodes[0].actions.tolist()
        ['lesson', 'quiz']
    """
    given = (episode, action, observation, next_observation, reward, terminated, truncated, order)
    wanted = dict(zip(ROLES + KINDS, (*given, inputs, elapsed, labels, continuous), strict=True))
    episodes = open_log(source, wanted, header, like, mapping, complete).decided()
    for note in episodes.origin["log"]["notes"]:
        warnings.warn(note, stacklevel=2)
    return episodes


def open_log(
    source: Any,
    wanted: dict[str, Wanted],
    header: bool | None = None,
    like: Any = None,
    mapping: Any = None,
    complete: bool = False,
) -> Log:
    """`read_log`, for callers that go back to the rows, and that show the notes themselves."""
    checks.one_of("header", header, None, True, False)
    checks.one_of("complete", complete, True, False)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise ValueError(f"a log is a path or a DataFrame, not {type(source).__name__}")
    layouts, earlier = _layouts(like), getattr(like, "origin", {}).get("log", {})
    stated = {role: columns for role, columns in wanted.items() if columns is not None}
    wanted, notes = _inherited(earlier) | stated, []
    header = earlier.get("header") if header is None else header
    name = None if isinstance(source, pd.DataFrame) else os.fspath(source)
    try:
        with open_table(
            source,
            [wanted.get(role, role if role in _NAMED_ROLES else []) for role in ROLES],
            header,
        ) as table:
            if "reward" not in stated and _lacks_only_rewards(table, wanted):
                lacking, wanted["reward"] = ", ".join(map(repr, earlier["columns"]["reward"])), []
                notes.append(f"The log has no column {lacking}, so its rewards are unknown.")
            for role in sorted({"terminated", "truncated"} - stated.keys()):
                columns = earlier.get("columns", {}).get(role)
                if columns and not any(map(table.has, columns)):
                    lacking, wanted[role] = ", ".join(map(repr, columns)), []
                    notes.append(f"The log has no column {lacking}, so no episode is {role}.")
            found = _find(table, wanted)
            used = {index: name for role in ROLES for name, index in found[role]}
            kept = {at: earlier.get("mapping", {}).get(name) for at, name in used.items()}
            values = {at: each for at, each in kept.items() if each}
            values |= _mapping(table, mapping, used)
            arranger = Arranger(table, found, values, *layouts)
            log = arranger.read(complete)
    except ValueError as error:
        raise ValueError(f"{name}: {error}" if name else str(error)) from error
    for layout in log.episodes.observation_layout, log.episodes.action_layout:
        notes += _near_twins(layout)
    notes += arranger.notes
    unit, earlier_unit = arranger.elapsed_unit, earlier.get("elapsed_unit")
    if unit and earlier_unit and unit != earlier_unit:
        notes.append(
            f"The elapsed time is in {unit}, but the model's was in {earlier_unit}. "
            "Forecasts are wrong unless those are the same."
        )
    inputs = [name for name, _ in found["inputs"]] + [ELAPSED] * len(found["elapsed"])
    log.episodes.origin["log"] = {
        "file": name and Path(name).name,
        "header": header,
        "header_line": table.header_line,
        "columns": {role: [name for name, _ in found[role]] for role in ROLES},
        "unused": [table.name(index) for index in range(len(table.names)) if index not in used],
        "mapping": {used[index]: each for index, each in values.items()},
        "inputs": inputs,
        "elapsed_unit": unit,
        "complete": bool(complete),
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
    for role in ROLES + KINDS:
        own = [name for name in names if name.partition(".")[0] == role and role in _NAMED_ROLES]
        own = [role] if role in own else own
        found.setdefault(role, [column for column in table.find(own) if column[1] not in taken])
    before, after = found["observation"], found["next_observation"]
    if not (before or after or found["reward"] or found["action"]):
        raise ValueError(f"say which columns are the observation and the action; {table.summary}")
    if before and after and len(before) != len(after):
        raise ValueError("observation and next_observation need the same number of columns")
    seen = {index for _, index in before + after or found["reward"]}
    if shared := [name for name, index in found["inputs"] if index in seen]:
        raise ValueError(f"column {shared[0]!r} cannot be both an input and an observation")
    if len(found["elapsed"]) > 1:
        raise ValueError("elapsed takes one column")
    seen |= {index for _, index in found["inputs"]}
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
