"""Logs and models in words, with their values under the log's own labels."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows
from psr_gym.data.spaces import Layout
from psr_gym.model.psr import PSR
from psr_gym.storage import kind_of
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.visits import Visits

_LISTED = 8
_MOST_SPELLED_SENSORS = 2


def printable(text: str) -> str:
    """Text in which control characters are spelled out, so that a terminal only shows them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def value_names(layout: Layout, rows: np.ndarray) -> list[str]:
    """A name for each row: its labels, and its measurements or, if many, its region's number."""
    sensors = np.flatnonzero(layout.sizes == 0)
    parts = []
    for component in range(layout.width):
        values = layout.labelled(component, rows[:, component]).tolist()
        if layout.sizes[component]:
            parts.append(list(map(str, values)))
        elif len(sensors) <= _MOST_SPELLED_SENSORS:
            parts.append([f"{value:.6g}" for value in values])
        elif component == sensors[0]:
            regions = number_rows(rows[:, sensors])[1]
            parts.append([f"region {region + 1}" for region in regions])
    return [" | ".join(row) for row in zip(*parts, strict=True)]


def column_names(model: PSR) -> list[str]:
    """A name for each column of `predict_proba`."""
    if model.columns.is_complete:
        return list(map(str, model.columns))
    layout, rows = model.observation_layout, model.columns.rows
    return value_names(layout, rows) + ["any other"] * (len(model.columns) - len(rows))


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
        yield from _components(sides[0] if sides else "next_observation", seen)
    if not sides:
        yield _entry(
            "observation", "no column" + ", so the reward is observed" * bool(columns["reward"])
        )
    if columns["action"]:
        yield from _components("action", episodes.action_layout)
    for role, names in columns.items():
        if names and role not in ("action", *sides[:1]):
            yield _entry(role, _listed(names))
        elif not names and role in ("action", "reward", "episode"):
            yield _entry(role, "no column" + ", so rewards are unknown" * (role == "reward"))
    if log["unused"]:
        yield _entry("not used", _listed(log["unused"]))
    if not seen.sizes.all():
        yield "Fractions and many distinct numbers count as continuous; --labels overrides that."
    if any(labels and len(labels) > 2 and type(labels[0]) is int for labels in seen.labels):
        yield "Few distinct whole numbers count as labels; --continuous overrides that."
    yield from log["notes"]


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
    if compared:
        yield from ("", "Candidates, by their log-loss over all signals on validation data:")
    for row in compared:
        chosen = " (chosen)" * row["chosen"]
        yield _entry(row["learner"], f"{row['log_loss']:.3f} at rank {row['rank']}{chosen}")
    if held_out:
        yield from ("", *describe_losses(held_out))


def _components(role: str, layout: Layout) -> Iterator[str]:
    """A line for each labelled component, and one for each run of continuous ones."""
    for labels, run in groupby(zip(layout.labels, layout.names, strict=True), lambda pair: pair[0]):
        kind = (
            "continuous" if labels is None else f"{_count(len(labels), 'label')}: {_listed(labels)}"
        )
        yield _entry(role, f"{_listed([name for _, name in run])} ({kind})")
        role = ""


def _entry(name: str, value: Any) -> str:
    return f"  {name:<19} {value}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _listed(values: Any) -> str:
    texts = [f"{value!s:.40}" for value in values]
    return ", ".join(texts if len(texts) <= _LISTED else [*texts[:3], "...", texts[-1]])


def _fact(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_fact(part)}" for name, part in value.items())
    if isinstance(value, list | np.ndarray):
        return _listed(map(_fact, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
