"""Logs and models in words, with their values under the log's own labels."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from psr_agents.agent import Agent
from psr_agents.policy import Policy
from psr_experiments.cli.terminal import printable
from psr_gym.data.episodes import Episodes
from psr_gym.data.logs.cells import NOT_AVAILABLE
from psr_gym.data.spaces import Layout
from psr_gym.model.names import action_names
from psr_gym.model.psr import PSR
from psr_gym.model.scoring import Scores
from psr_gym.storage import kind_of
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.visits import Visits

_LISTED = 8


def short(name: str, most: int = 24) -> str:
    name = printable(str(name))
    return name if len(name) <= most else f"{name[: most - 1]}…"


def describe_log(episodes: Episodes) -> Iterator[str]:
    """How each column was read."""
    log, seen = episodes.origin["log"], episodes.observation_layout
    columns, steps = log["columns"], f"{episodes.n_steps:,} steps"
    yield f"Read {log['file']}: {steps} in {_count(len(episodes), 'episode')}."
    if log["header_line"] == 0:
        yield _entry("header", "none, so columns go by their numbers")
    elif log["header_line"] not in (None, 1):
        yield _entry("header", f"on line {log['header_line']}; the lines above it are a title")
    sides = [role for role in ("observation", "next_observation") if columns[role]]
    if sides or columns["reward"]:
        predicted = [at for at in range(seen.width) if at not in episodes.inputs]
        yield from _components(sides[0] if sides else "next_observation", seen, predicted)
    yield from _components("inputs", seen, episodes.inputs)
    if not sides:
        yield _entry(
            "observation", "no column" + ", so the reward is observed" * bool(columns["reward"])
        )
    if columns["action"]:
        yield from _components("action", episodes.action_layout)
    for role, names in columns.items():
        if names and role not in ("action", "inputs", *sides[:1]):
            unit = f", in {log['elapsed_unit']}" * (role == "elapsed")
            yield _entry(role, _listed(names) + unit)
        elif not names and role in ("action", "reward", "episode"):
            yield _entry(role, "no column" + ", so rewards are unknown" * (role == "reward"))
    if log["complete"]:
        yield _entry("complete", "every episode ended with its last row")
    between = np.delete(
        episodes.recorded,
        np.r_[episodes.first_positions, episodes.first_positions + episodes.lengths],
        0,
    )
    if blank := np.count_nonzero(~between):
        yield _entry("blank", f"{_count(blank, 'cell')} within episodes, taken as missing")
    if log["unused"]:
        yield _entry("not used", _listed(log["unused"]))
    if not np.delete(seen.sizes, -1 if columns["elapsed"] else []).all():
        yield "Fractions and many distinct numbers count as continuous; --labels overrides that."
    if any(labels and len(labels) > 2 and type(labels[0]) is int for labels in seen.labels):
        yield "Few distinct whole numbers count as labels; --continuous overrides that."
    for layout in seen, episodes.action_layout:
        for name, labels in zip(layout.names, layout.labels, strict=True):
            if kept := [repr(label) for label in labels or () if label in NOT_AVAILABLE]:
                yield f"In {name!r}, {_listed(kept)} is a label. Leave a missing value blank."
    if len(episodes) > 1 and not episodes.terminated.any():
        yield (
            "No episode is marked as ended, so forecasts and policies take them all to go on. "
            "If they end, pass --complete or --terminated."
        )
    yield from log["notes"]


def size_of(model: PSR) -> str:
    if model.has_latent_states:
        return f"with {_count(model.rank, 'hidden state')}"
    return f"of rank {model.rank}"


def describe_losses(held_out: dict[str, Any] | None) -> Iterator[str]:
    if held_out is None:
        yield "No held-out log-loss: too few steps are followed by an observation that can vary."
        return
    yield (
        f"Held-out log-loss of the next observation, in nats (lower is better), on "
        f"{held_out['part']}, {_count(held_out['steps'], 'step')}:"
    )
    for name, loss in held_out["losses"].items():
        yield _entry(name, f"{loss:.3f}")


def describe_policy(stored: Policy | Agent) -> Iterator[str]:
    yield _entry("kind", kind_of(stored))
    agent = stored.agent if isinstance(stored, Policy) else stored
    yield _entry("actions", _listed(action_names(agent.action_layout)))
    if isinstance(stored, Policy):
        yield from ("", *stored.explain().splitlines())
    else:
        yield f"It chooses by {agent.description}."


def describe_scores(named: dict[str, Scores]) -> Iterator[str]:
    steps = np.count_nonzero(~np.isnan(next(iter(named.values())).surprises))
    yield f"Forecasts of what came next, on {_count(steps, 'step')}:"
    yield _entry("", "log-loss  accuracy     AUC")
    for name, it in named.items():
        auc = "-" if np.isnan(it.auc) else f"{it.auc:.4f}"
        yield _entry(name, f"{it.log_loss:8.4f}  {it.accuracy:8.4f}  {auc:>6}")
    yield "A lower log-loss is better. The n-gram counts what followed the last three steps."


def models_in(tracker: Tracker) -> Iterator[PSR]:
    if isinstance(tracker, PSR):
        yield tracker
    elif isinstance(tracker, Visits):
        yield tracker.model
    elif isinstance(tracker, SideBySide):
        for part in tracker.trackers:
            yield from models_in(part)


def describe_model(model: Tracker) -> Iterator[str]:
    yield _entry("kind", kind_of(model))
    yield _entry("rank" if isinstance(model, PSR) else "features", len(model.feature_names))
    for role, layout in ("observation", model.observation_layout), ("action", model.action_layout):
        yield _entry(f"{role} space", " ".join(str(layout.space).split())[:200])
        if any(layout.labels):
            yield from _components("", layout)
    if not isinstance(model, PSR):
        for part in models_in(model):
            yield from ("", "It holds:", *describe_model(part))
        return
    yield _entry(
        "symbols", f"{len(model.columns.rows):,} observations, {model.codec.n_outcomes:,} outcomes"
    )
    origin = dict(model.origin)
    held_out, compared = origin.pop("held_out", None), origin.pop("comparison", ())
    if log := origin.pop("log", None):
        yield _entry("log", log["file"] or "a DataFrame")
        for role, names in log["columns"].items():
            if names:
                yield _entry("", f"{role}: {_listed(names)}")
    for name, value in origin.items():
        yield _entry(name, _fact(value))
    if model.refinement is not None:
        yield from ("", "Its forecasts of the next step also use:")
        yield from (f"  {line}" for line in model.refinement.history.describe())
    if compared:
        yield from (
            "",
            "The learners that were tried, by their log-loss over all signals on validation data:",
        )
    for row in compared:
        chosen = " (chosen)" * row["chosen"]
        yield _entry(row["learner"], f"{row['log_loss']:.3f} at rank {row['rank']}{chosen}")
    if held_out:
        yield from ("", *describe_losses(held_out))


def _components(role: str, layout: Layout, chosen: list[int] | None = None) -> Iterator[str]:
    """A line for each labelled component, and one for each run of continuous ones."""
    chosen = list(range(layout.width)) if chosen is None else chosen
    pairs = [(layout.labels[at], layout.names[at]) for at in chosen]
    for labels, run in groupby(pairs, lambda pair: pair[0]):
        kind = (
            "continuous" if labels is None else f"{_count(len(labels), 'label')}: {_listed(labels)}"
        )
        yield _entry(role, f"{_listed([name for _, name in run])} ({kind})")
        role = ""


def _entry(name: str, value: Any) -> str:
    return f"  {name:<19} {value}"


def _count(number: Any, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * bool(number != 1)


def _listed(values: Any) -> str:
    texts = [f"{value!s:.40}" for value in values]
    return ", ".join(texts if len(texts) <= _LISTED else [*texts[:3], "...", texts[-1]])


def _fact(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_fact(part)}" for name, part in value.items())
    if isinstance(value, list | np.ndarray):
        return _listed(map(_fact, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
