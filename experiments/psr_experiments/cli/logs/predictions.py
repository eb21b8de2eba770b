"""A model's predictions for a log, as a table with a row for each of the log's rows."""

import re
import shutil
from typing import IO, Any

import numpy as np
import pandas as pd

from psr_agents.agent import Agent
from psr_experiments.cli.logs.summary import column_names, value_names
from psr_gym.data.labels import NUMBER
from psr_gym.data.logs.reading import Log
from psr_gym.data.logs.tables import workspace
from psr_gym.model.psr import PSR


def prediction_table(model: PSR, log: Log, agent: Agent | None = None) -> pd.DataFrame:
    """The row's number, episode, order and action, and what the model expects of that action."""
    episodes, layout = log.episodes, model.observation_layout
    steps = np.argsort(log.rows)
    columns: list[tuple[str, Any]] = [("row", np.arange(len(steps)) + 1)]
    for role, name, (entries, at) in log.identifiers:
        if entries.dtype == object:
            entries = np.array([text.strip() for text in entries], object)
        columns.append((role if name.isdigit() else name, entries[at]))

    if len(model.columns) > 1:
        names, probabilities = column_names(model), model.predict_proba(episodes)
        likeliest = probabilities.argmax(axis=1)[steps]
        columns.append(("most likely", np.array(names, object)[likeliest]))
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
        acted, own = model.action_layout, agent.action_layout
        if not acted.numbers_like(own) or acted.swaps_columns_of(own):
            raise ValueError(
                f"the agent's actions, {value_names(own, own.rows)!s:.200}, are not the model's, "
                f"{value_names(acted, acted.rows)!s:.200}; fit both from one log"
            )
        seen = model if agent.observation_layout.width == model.rank else model.beside_observation()
        agent.observation_layout.require_space(seen.feature_space)
        states = seen.track(episodes).observation_rows
        choices = [acted.index(agent.act(states[at])) for at in episodes.step_positions[steps]]
        columns.append(("policy action", np.array(value_names(acted, acted.rows), object)[choices]))
    titles, values = zip(*columns, strict=True)
    return pd.DataFrame(dict(enumerate(values))).set_axis(titles, axis=1)


def write_csv(table: pd.DataFrame, stream: IO[bytes]) -> None:
    """Text is quoted, and gets an apostrophe where a spreadsheet would take it for a formula."""
    titles = ('"' + _inert(title).replace('"', '""') + '"' for title in table.columns)
    stream.write(f"{','.join(titles)}\n".encode())
    table = table.set_axis([f"c{index}" for index in range(table.shape[1])], axis=1)
    texts = [name for name, column in table.items() if column.dtype.kind not in "iuf"]
    for name in texts:
        codes, distinct = pd.factorize(table[name])
        inert = np.array([_inert(str(cell)) for cell in distinct], object)
        table[name] = pd.Series(inert[codes], dtype=object)
    quoted = f", force_quote ({', '.join(texts)})" if texts else ""
    with workspace() as (db, folder):
        path = folder / "rows"
        db.register("predictions", table)
        literal = str(path).replace("'", "''")
        db.execute(f"copy predictions to '{literal}' (format csv, header false{quoted})")
        with path.open("rb") as rows:
            shutil.copyfileobj(rows, stream)


def _inert(text: str) -> str:
    return f"'{text}" if re.match(r"\s*[-=+@]", text) and not NUMBER.fullmatch(text) else text
