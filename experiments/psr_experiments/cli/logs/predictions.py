"""A model's predictions for a log, as a table with a row for each of the log's rows."""

import re
import shutil
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from psr_agents.agent import Agent
from psr_agents.policy import Policy
from psr_gym.data.labels import NUMBER
from psr_gym.data.logs.arranging import Log
from psr_gym.data.logs.tables import workspace
from psr_gym.model.names import action_names, column_names
from psr_gym.model.psr import PSR

_MOST_VALUED = 32  # With more actions, their values would swamp the table.

Columns = Iterator[tuple[str, Any]]
"""Titles, each with a value for every step."""


def prediction_table(model: PSR, log: Log, policy: Policy | None = None) -> pd.DataFrame:
    """What the model expects of each row's action. A row with no action yet has no forecast."""
    episodes, is_open = log.episodes, np.zeros(log.episodes.n_steps, bool)
    is_open[np.cumsum(episodes.lengths) - 1] = log.undecided
    columns = [
        (title, pd.Series(values).mask(is_open) if is_open.any() else values)
        for title, values in _forecasts(model, log)
    ]
    if model.has_latent_states:
        states = model.dynamics.step_chunks(model.codec.encode(episodes))
        columns.append(("state", np.concatenate([it.argmax(axis=1) for _, it, _ in states])))
    return by_row(log, [*columns, *(() if policy is None else _advice(policy, log))])


def by_row(log: Log, columns: list[tuple[str, Any]]) -> pd.DataFrame:
    """The row's number, episode, order and action, and then its step's entry in each column."""
    steps = np.argsort(log.rows)
    table: list[tuple[str, Any]] = [("row", np.arange(len(steps)) + 1)]
    for role, name, (entries, at) in log.identifiers:
        if entries.dtype == object:
            entries = np.array([text.strip() for text in entries], object)
        table.append((role if name.isdigit() else name, entries[at]))
    table += [(title, np.asarray(values)[steps]) for title, values in columns]
    titles, values = zip(*table, strict=True)
    return pd.DataFrame(dict(enumerate(values))).set_axis(titles, axis=1)


def _forecasts(model: PSR, log: Log) -> Columns:
    episodes, layout = log.episodes, model.observation_layout
    if len(model.columns) > 1:
        names, probabilities = column_names(model.columns), model.predict_proba(episodes)
        yield "most likely", np.array(names, object)[probabilities.argmax(axis=1)]
        can_end = model.codec.terminal.any()
        # An observation that is itself named "end" must not pass for the episode's end.
        titles = [
            "P(observation end)" if name == "end" and can_end else f"P({name})" for name in names
        ]
        yield from zip(titles, probabilities.T.astype(np.float32), strict=True)
        known = probabilities[:, : len(model.columns.rows)]
        for sensor in model.codec.alphabet.continuous:
            yield (
                f"E({layout.names[sensor]})",
                known @ model.columns.rows[:, sensor] / known.sum(axis=1),
            )
    if model.codec.terminal.any():
        yield "P(end)", model.predict_end(episodes).astype(np.float32)
        if model.has_latent_states:
            yield "expected steps left", model.predict_length(episodes).astype(np.float32)
    if model.knows_rewards:
        yield "expected reward", model.predict_rewards(episodes)


def _advice(policy: Policy, log: Log) -> Columns:
    values = policy.action_values(log.episodes)[log.episodes.step_positions]
    names = action_names(policy.tracker.action_layout)
    yield (
        "policy action",
        np.array(names, object)[np.nan_to_num(values, nan=-np.inf).argmax(axis=1)],
    )
    if len(names) <= _MOST_VALUED:
        yield from zip((f"value of {name}" for name in names), values.T.astype("f4"), strict=True)


def as_policy(stored: Any, model: PSR) -> Policy:
    """A policy, or an agent on the model's state with or without the last observation."""
    if not isinstance(stored, Policy | Agent):
        raise ValueError(f"--agent needs a policy or an agent, not a {type(stored).__name__}")
    acted = model.action_layout
    own = stored.tracker.action_layout if isinstance(stored, Policy) else stored.action_layout
    if not acted.numbers_like(own) or acted.swaps_columns_of(own):
        raise ValueError(
            f"the agent's actions, {action_names(own)!s:.200}, are not the model's, "
            f"{action_names(acted)!s:.200}; fit both from one log"
        )
    if isinstance(stored, Policy):
        return stored
    seen = model if stored.observation_layout.width == model.rank else model.beside_observation()
    stored.observation_layout.require_space(seen.feature_space)
    return Policy(seen, stored)


def write_csv(table: pd.DataFrame, stream: IO[bytes]) -> None:
    """Text is quoted, and gets an apostrophe where a spreadsheet would take it for a formula."""
    titles = ('"' + _inert(title).replace('"', '""') + '"' for title in table.columns)
    stream.write(f"{','.join(titles)}\n".encode())
    table = table.set_axis([f"c{index}" for index in range(table.shape[1])], axis=1)
    texts = [name for name, column in table.items() if column.dtype.kind not in "iuf"]
    for name in texts:
        codes, distinct = pd.factorize(table[name])
        inert = np.array([*(_inert(str(cell)) for cell in distinct), None], object)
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
