"""A model's predictions for a log, as a table with a row for each of the log's rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from psr_agents.policy import Policy, best_actions
from psr_experiments.cli.logs.row_tables import by_row
from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.logs.arranging import Log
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


def caveats(model: PSR, log: Log) -> Iterator[str]:
    """What a reader of the table must know, and cannot see in it."""
    episodes, codec = log.episodes, model.codec
    has_steps = episodes.n_steps > log.undecided.sum()
    if has_steps and codec.rewards.any() and not episodes.rewarded.any():
        yield "Without rewards, forecasts sum over all that a step may have paid."
    if len(model.columns) > 1 and (codec.terminal & ~codec.alphabet.observed[codec.symbols]).any():
        yield "P(end) is the chance that an episode ends. The observations' chances hold if not."


def _forecasts(model: PSR, log: Log) -> Columns:
    episodes, layout = log.episodes, model.observation_layout
    probabilities, ends, rewards = _next_steps(model, episodes)
    if len(model.columns) > 1:
        names = column_names(model.columns)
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
        yield "P(end)", ends.astype(np.float32)
        if model.has_latent_states:
            yield "expected steps left", model.predict_length(episodes).astype(np.float32)
    if model.knows_rewards:
        yield "expected reward", rewards


def _next_steps(model: PSR, episodes: Episodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`predict_proba`, `predict_end` and `predict_rewards`, from one pass over the log."""
    checks.allocation("the predictions", episodes.n_steps, len(model.columns))
    probabilities = np.empty((episodes.n_steps, len(model.columns)))
    ends, rewards = np.empty((2, episodes.n_steps))
    inputs = model.codec.encode(episodes).actions[episodes.step_positions + 1]
    for steps, outcomes in model.predict_outcomes(episodes):
        probabilities[steps] = model.columns.distribution(outcomes)
        ends[steps] = outcomes[:, :-1] @ model.codec.terminal
        rewards[steps] = model.dynamics.mean_rewards(outcomes, inputs[steps])
    if model.reward_vectors is not None:  # Then the outcomes do not tell the rewards.
        rewards = model.predict_rewards(episodes)
    return probabilities, ends, rewards


def _advice(policy: Policy, log: Log) -> Columns:
    values = policy.action_values(log.episodes)[log.episodes.step_positions]
    names = action_names(policy.tracker.action_layout)
    yield "policy action", np.array(names, object)[best_actions(values)]
    if len(names) <= _MOST_VALUED:
        yield from zip((f"value of {name}" for name in names), values.T.astype("f4"), strict=True)
