"""Layouts whose values stand for a log's labels, and renumbering one log as another."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout, text_number

NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


def label_value(label: Any) -> Any:
    """The number or boolean that a label spells, or else the label. `007` spells neither."""
    text = str(label)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if len(text) > 40 or not NUMBER.fullmatch(text) or re.match(r"0\d", text):
        return label
    if text.lstrip("+-").isdigit():
        return int(text)
    value = float(text.replace(",", "."))
    if not math.isfinite(value):
        return label
    return int(value) if value.is_integer() else value


def labelled_layout[AnyLayout: Layout](
    kind: type[AnyLayout],
    names: Sequence[str],
    labels: Sequence[Sequence[Any] | None],
    starts: Sequence[int] | None = None,
) -> AnyLayout:
    """The layout of some columns, each with its labels, or None if it is continuous.

    Labels are numbered from 0, except that consecutive whole numbers stand for themselves.
    """
    starts = [_start(column) for column in labels] if starts is None else starts
    sizes = [len(column or ()) for column in labels]
    space: spaces.Space
    if not any(sizes):
        space = spaces.Box(-np.inf, np.inf, (len(sizes),), np.float64)
    elif all(sizes) and len(sizes) > 1:
        space = spaces.MultiDiscrete(sizes, start=list(starts))
    else:
        parts = [
            spaces.Discrete(size, start=start)
            if size
            else spaces.Box(-np.inf, np.inf, (1,), np.float64)
            for size, start in zip(sizes, starts, strict=True)
        ]
        space = parts[0] if len(parts) == 1 else spaces.Tuple(parts)
    return kind(space, names, labels)


def _start(labels: Sequence[Any] | None) -> int:
    if not labels or any(type(label) is not int or abs(label) >= 2**31 for label in labels):
        return 0
    return labels[0] if list(labels) == list(range(labels[0], labels[0] + len(labels))) else 0


class LabelError(ValueError):
    """A label that a model has no number for. `row` is the first that holds it."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def renumbered(
    rows: np.ndarray, source: Layout, target: Layout, recorded: np.ndarray | None = None
) -> tuple[np.ndarray, Layout]:
    """A log's rows with the numbers that `target` gives their labels, and their layout.

    That is `target`, unless there are new labels: they are numbered after its own. Actions, and
    the values of an environment's space, cannot be new. Cells that were not `recorded` get the
    first value of their component.
    """
    what, texts = target.role, [*target.texts.values()]
    result = np.tile(target.starts.astype(np.result_type(target.dtype, np.int64)), (len(rows), 1))
    labels = list(target.labels)
    for component, origin in enumerate(matching(source, target)):
        size, start, own = target.sizes[component], target.starts[component], labels[component]
        known: Any = slice(None) if recorded is None else np.flatnonzero(recorded[:, origin])
        if not size and not source.sizes[origin]:
            result[known, component] = rows[known, origin]
            continue
        present, codes = np.unique(rows[known, origin], return_inverse=True)
        given = source.labelled(origin, present).tolist()
        if target.is_text(component):
            texts += map(str, given)
            given = [text_number(str(label)) for label in given]
        numbers = _numbers(given, own, start, size)
        new = [label for label, number in zip(given, numbers, strict=True) if number is None]
        if new and (own is None or what == "action"):
            row = int(np.arange(len(rows))[known][np.argmax(codes == numbers.index(None))])
            problem = f"has the {what} {new[0]!r:.60}, which the model does not know"
            raise LabelError(f"column {source.names[origin]!r} {problem}", row)
        fresh = iter(range(start + size, start + size + len(new)))
        numbers = [next(fresh) if number is None else number for number in numbers]
        result[known, component] = np.array(numbers)[codes]
        if new:
            labels[component] = [*(own or ()), *new]
    if len(texts) > len(target.texts):
        target = Layout(target.space, target.names, target.labels, target.whole, texts)
    if labels == target.labels:
        return result.astype(target.dtype, copy=False), target
    return result, labelled_layout(Layout, target.names, labels, target.starts.tolist())


def _numbers(given: list, known: Sequence[Any] | None, start: int, size: int) -> list:
    """The value of each label in one component of a layout, or None."""
    values = [label_value(label) for label in given]
    if known is None:
        return [
            None
            if isinstance(value, str)
            or (size and not (value % 1 == 0 and start <= value < start + size))
            else value
            for value in values
        ]
    exact = {str(label): number for number, label in enumerate(known, start)}
    alike = {label_value(label): number for number, label in enumerate(known, start)}
    return [
        exact.get(str(label), alike.get(value)) for label, value in zip(given, values, strict=True)
    ]


def matching(source: Layout, target: Layout) -> list[int]:
    """The component of `source` for each of `target`: by name, or else by position."""
    for own, wanted in (source.names, target.names), (source.keys, target.keys):
        if sorted(own) == sorted(set(wanted)):
            return [own.index(key) for key in wanted]
    named = {key for key in own if not key.isdigit()}
    moved = any(own.index(key) != wanted.index(key) for key in named.intersection(wanted))
    has_no_order = isinstance(target.space, spaces.Dict) and target.width > 1
    if source.width != target.width or moved or (named and has_no_order):
        raise ValueError(
            f"the model's {target.role} has the columns {target.names!s:.200}, "
            f"but the log's has {source.names!s:.200}"
        )
    return list(range(source.width))


def aligned(episodes: Episodes, seen: Layout, acted: ActionLayout) -> Episodes:
    """Episodes in the numbering of a model's layouts, matched by their values and keys."""
    if not isinstance(episodes, Episodes):
        raise ValueError(f"expected Episodes, not {type(episodes).__name__}; read_log reads tables")
    source, actions = episodes.observation_layout, episodes.action_layout
    if not (any(source.labels) or "log" in episodes.origin or _has_numeric_labels(seen)):
        _refuse_text_labels(seen)
        episodes = episodes.in_order_of(seen)
    elif (source.space, source.names, source.labels) != (seen.space, seen.names, seen.labels):
        partial = None if episodes.partial is None else episodes.partial[:, matching(source, seen)]
        rows, source = renumbered(episodes.observation_rows, source, seen, episodes.recorded)
        episodes = replace(
            episodes, observation_layout=source, observation_rows=rows, partial=partial
        )
    if not (any(actions.labels) or _has_numeric_labels(acted)):
        _refuse_text_labels(acted)
        acted.order_in(actions)
    elif (actions.names, actions.labels) != (acted.names, acted.labels):
        rows, _ = renumbered(actions.rows[episodes.action_indices], actions, acted)
        episodes = replace(episodes, action_layout=acted, action_indices=acted.indices(rows))
    return episodes


def _has_numeric_labels(layout: Layout) -> bool:
    firsts = [labels[0] for labels in layout.labels if labels]
    return layout.relabelled and not any(isinstance(label, str) for label in firsts)


def _refuse_text_labels(layout: Layout) -> None:
    if layout.relabelled:
        raise ValueError(
            f"the model's {layout.role} space has a log's labels, {layout.labels!s:.200}, and "
            "these episodes have only numbers; give them labels with read_log(log, like=model)"
        )
