"""A model's predictions for a log, as a table with a row for each of the log's rows."""

from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from psr_agents.agent import Agent
from psr_experiments.cli.logs.summary import column_names, value_names
from psr_gym.data.labels import NUMBER
from psr_gym.data.logs.reading import Log
from psr_gym.model.psr import PSR


def prediction_table(model: PSR, log: Log, agent: Agent | None = None) -> pa.Table:
    """The row's number, episode, order and action, and what the model expects of that action."""
    episodes, layout = log.episodes, model.observation_layout
    steps = np.argsort(log.rows)
    columns: list[tuple[str, Any]] = [("row", np.arange(len(steps)) + 1)]
    for role in "episode", "order", "action":
        for name, index in log.table.find(episodes.origin["log"]["columns"][role]):
            columns.append((role if name.isdigit() else name, log.table.cells(index)))

    if len(model.columns) > 1:
        names, probabilities = column_names(model), model.predict_proba(episodes)
        columns.append(("most likely", pa.array(names).take(probabilities.argmax(axis=1)[steps])))
        columns += [
            (f"P({name})", probabilities[steps, column].astype(np.float32))
            for column, name in enumerate(names)
        ]
        for sensor in np.flatnonzero(layout.sizes == 0):
            known = probabilities[:, : len(model.columns.rows)]
            mean = known @ model.columns.rows[:, sensor] / known.sum(axis=1)
            columns.append((f"E({layout.names[sensor]})", mean[steps]))
    if model.codec.rewards.any():
        columns.append(("expected reward", model.predict_rewards(episodes)[steps]))
    if agent is not None:
        seen = model if agent.observation_layout.width == model.rank else model.beside_observation()
        agent.observation_layout.require_space(seen.feature_space)
        acted, states = model.action_layout, seen.track(episodes).observation_rows
        choices = [acted.index(agent.act(states[at])) for at in episodes.step_positions[steps]]
        columns.append(("policy action", pa.array(value_names(acted, acted.rows)).take(choices)))
    titles, values = zip(*columns, strict=True)
    return pa.table(list(values), list(titles))


def write_csv(table: pa.Table, stream: IO[bytes]) -> None:
    """Text is quoted, and gets an apostrophe where a spreadsheet would take it for a formula."""
    titles = _inert(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table([_inert(column) for column in table.columns], titles), stream)


def _inert(cells: Any) -> Any:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells
    cells = cells.cast(pa.large_string())
    number = pc.match_substring_regex(cells, f"^({NUMBER.pattern})$")
    return pc.if_else(number, cells, pc.replace_substring_regex(cells, r"^(\s*[-=+@])", r"'\1"))
