"""Gymnasium spaces as flat rows of components, and finite spaces as indices."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.storage import Record, Storable

MAX_ACTIONS = 4_096
MAX_COMPONENTS = 100_000

_LEAVES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
_INTEGERS = (int, np.integer)


class Layout(Storable, stored_as="layout"):
    """A space seen as a row of scalar components.

    Attributes:
        sizes: The number of values of each component, or 0 where it is continuous.
        starts: The lowest value of each discrete component.
        names: A name for each component, such as a log's column.
        labels: For each component, a label for each of its values, or None.
    """

    def __init__(
        self,
        space: spaces.Space,
        names: Sequence[str] | None = None,
        labels: Sequence[Sequence[Any] | None] | None = None,
    ) -> None:
        self.space = space
        self._leaves, self._plain = list(_leaves(space)), isinstance(space, _LEAVES)
        self.width = sum(math.prod(leaf.shape) for _, leaf in self._leaves)
        if not 1 <= self.width <= MAX_COMPONENTS:
            raise ValueError(f"a space needs 1 to {MAX_COMPONENTS:,} components, not {self.width}")
        self.dtype = np.result_type(*(leaf.dtype for _, leaf in self._leaves))
        self.sizes, self.starts = np.hstack([_ranges(leaf) for _, leaf in self._leaves])
        self.names = [str(name) for name in (range(self.width) if names is None else names)]
        self.labels = list(labels or [None] * self.width)
        if not len(self.names) == len(self.labels) == self.width:
            raise ValueError(f"{space} needs {self.width} names and lists of labels")
        for size, known in zip(self.sizes.tolist(), self.labels, strict=True):
            if known is not None and not len(known) == len(set(known)) == size:
                raise ValueError(f"a component of {size} values needs as many distinct labels")

    def flatten(self, value: Any) -> np.ndarray:
        """One value of the space as a row, which may share its memory."""
        if self._plain:
            row = np.asarray(value, self.dtype).ravel()
            if len(row) != self.width:
                raise ValueError(f"a value of {self.space} has {self.width} components")
            return row
        parts = [np.ravel(_at(value, path)) for path, _ in self._leaves]
        return np.concatenate(parts).astype(self.dtype, copy=False)

    def checked_row(self, value: Any) -> np.ndarray:
        """`flatten` for an observation that a user typed, which may be anything."""
        try:
            row = np.concatenate([np.ravel(_at(value, path)) for path, _ in self._leaves])
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the observation {value!r:.60} is outside {self.space}") from error
        self.check(row[None], "observation")
        return row.astype(self.dtype)

    def flatten_batch(self, values: Any, what: str = "observation") -> np.ndarray:
        """Rows from a batch as a vector environment gives it: a first axis on every leaf."""
        parts = [np.asarray(_at(values, path)) for path, _ in self._leaves]
        rows = np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts])
        self.check(rows, what)
        return rows.astype(self.dtype, copy=False)

    def unflatten(self, rows: np.ndarray) -> Any:
        """The value of one row, or the batch of several."""
        if self._plain:
            return _assemble(self.space, iter([rows]))
        edges = np.cumsum([math.prod(leaf.shape) for _, leaf in self._leaves])
        return _assemble(self.space, iter(np.split(rows, edges[:-1], axis=-1)))

    def check(self, rows: np.ndarray, what: str) -> None:
        """Refuse rows that are not finite, or that leave a discrete component's range."""
        if rows.ndim != 2 or rows.shape[1] != self.width:
            raise ValueError(f"each {what} needs {self.width} components, as in {self.space}")
        if rows.dtype.kind not in "biuf":
            raise ValueError(f"each {what} must be numbers; read_log reads labels")
        if not len(rows):
            return
        low, high = rows.min(axis=0), rows.max(axis=0)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            raise ValueError(f"an {what} is NaN or infinite")
        discrete = self.sizes > 0
        for values, outside in (low, low < self.starts), (high, high >= self.starts + self.sizes):
            if (outside & discrete).any():
                value = values[outside & discrete][0]
                raise ValueError(f"the {what} value {value} is outside {self.space}")
        if rows.dtype.kind == "f" and (rows[:, discrete] % 1).any():
            raise ValueError(f"an {what} is not a whole number, as {self.space} needs")

    def require_same(self, space: spaces.Space, what: str) -> None:
        """Refuse a space other than this one, with which a model's symbols would be wrong."""
        if space != self.space:
            raise ValueError(f"expected the {what} space {self.space}, but got {space}")

    def require_labels(self, other: "Layout", what: str) -> None:
        """Refuse a layout in which the same numbers stand for other labels."""
        if any(self.labels) and any(other.labels) and self.labels != other.labels:
            raise ValueError(f"the logs have different {what} labels; use read_log(..., like=...)")

    def to_record(self) -> Record:
        return {"space": _space_record(self.space), "names": self.names, "labels": self.labels}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(_space_from(record["space"]), record["names"], record["labels"])


class ActionLayout(Layout, stored_as="action layout"):
    """A finite action space, whose values are numbered from 0 to `n - 1` in row-major order."""

    def __init__(
        self,
        space: spaces.Space,
        names: Sequence[str] | None = None,
        labels: Sequence[Sequence[Any] | None] | None = None,
    ) -> None:
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(
                f"the action space {space} is not Discrete, MultiDiscrete or MultiBinary; "
                "gymnasium.wrappers.DiscretizeAction makes a continuous one discrete"
            )
        super().__init__(space, names, labels)
        self.n = math.prod(self.sizes.tolist())
        if self.n > MAX_ACTIONS:
            raise ValueError(f"the action space {space} has more than {MAX_ACTIONS:,} actions")

    @cached_property
    def rows(self) -> np.ndarray:
        """Every action as a row, in order."""
        return np.column_stack(np.unravel_index(np.arange(self.n), self.sizes)) + self.starts

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        if isinstance(self.space, spaces.Discrete):
            return {row[0]: number for number, row in enumerate(self.rows.tolist())}
        return {tuple(row): number for number, row in enumerate(self.rows.tolist())}

    @cached_property
    def _unmasked(self) -> np.ndarray:
        return checks.frozen("the mask", np.ones(self.n), np.int8, self.n)

    @cached_property
    def _values(self) -> Any:
        values = self.unflatten(self.rows)
        return values.tolist() if isinstance(self.space, spaces.Discrete) else values

    def value(self, index: int) -> Any:
        """The action to hand to the environment."""
        action = self._values[index]
        return action if isinstance(action, int) else action.copy()

    def index(self, action: Any) -> int:
        if not isinstance(action, _INTEGERS):
            row = np.ravel(action).tolist()
            scalar = isinstance(self.space, spaces.Discrete) and len(row) == 1
            action = row[0] if scalar else tuple(row)
        if action not in self._numbers:
            raise ValueError(f"the action {action} is outside {self.space}")
        return self._numbers[action]

    def indices(self, rows: np.ndarray) -> np.ndarray:
        digits = (rows - self.starts).astype(np.intp)
        return np.ravel_multi_index(tuple(digits.T), self.sizes).astype(np.int32)

    def mask(self, mask: Any) -> np.ndarray:
        """An int8 flag per action, from flags or from a mask as `space.sample` takes it."""
        if mask is None:
            return self._unmasked
        if type(mask) is np.ndarray and mask.shape == (self.n,):
            return np.asarray(mask, np.int8)
        if isinstance(mask, tuple) and isinstance(self.space, spaces.MultiDiscrete):
            mask = reduce(np.multiply.outer, mask).ravel()
        flags = np.asarray(mask, np.int8)
        if flags.shape == (self.n,):
            return flags
        if isinstance(self.space, spaces.MultiBinary) and flags.shape == self.space.shape:
            free = flags.ravel() == 2
            return ((self.rows == flags.ravel()) | free).all(axis=1).astype(np.int8)
        raise ValueError(f"an action mask of shape {flags.shape} does not fit {self.space}")

    def masks(self, masks: Any) -> np.ndarray:
        """`mask` for each of a batch."""
        if isinstance(masks, np.ndarray) and masks.shape[1:] == (self.n,):
            return masks.astype(np.int8, copy=False)
        return np.array([self.mask(mask) for mask in masks], np.int8).reshape(-1, self.n)


def _leaves(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, _LEAVES):
        yield path, space
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    else:
        raise ValueError(
            f"the space {type(space).__name__} is not supported; use Discrete, MultiDiscrete, "
            "MultiBinary, Box, or a Tuple or Dict of these"
        )


def _at(value: Any, path: tuple) -> Any:
    return reduce(lambda inner, key: inner[key], path, value)


def _ranges(leaf: Any) -> np.ndarray:
    """Sizes and starts, as two rows."""
    ranges = np.zeros((2, math.prod(leaf.shape)), np.int64)
    if isinstance(leaf, spaces.Discrete):
        ranges[:, 0] = leaf.n, leaf.start
    elif isinstance(leaf, spaces.MultiDiscrete):
        ranges[:] = leaf.nvec.ravel(), leaf.start.ravel()
    elif isinstance(leaf, spaces.MultiBinary):
        ranges[0] = 2
    return ranges


def _assemble(space: Any, parts: Iterator[np.ndarray]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(child, parts) for child in space)
    part = next(parts)
    return part.reshape(part.shape[:-1] + space.shape).astype(space.dtype, copy=False)[()]


def _space_record(space: Any) -> list:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, _space_record(child)] for key, child in space.spaces.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [_space_record(child) for child in space]]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", space.n, space.start, np.dtype(space.dtype).name]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec, space.start]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", space.n]
    return ["Box", space.low, space.high]


def _space_from(record: list) -> spaces.Space:
    match record:
        case ["Dict", children]:
            return spaces.Dict([(key, _space_from(child)) for key, child in children])
        case ["Tuple", children]:
            return spaces.Tuple([_space_from(child) for child in children])
        case ["Discrete", int(n), int(start), dtype] if n > 0:
            return spaces.Discrete(n, start=start, dtype=np.dtype(dtype).type)
        case ["MultiDiscrete", nvec, start] if (nvec > 0).all() and nvec.shape == start.shape:
            return spaces.MultiDiscrete(nvec, dtype=nvec.dtype, start=start)
        case ["MultiBinary", n] if np.min(n) > 0:
            return spaces.MultiBinary(n)
        case ["Box", low, high]:
            return spaces.Box(low, high, low.shape, low.dtype)
    raise ValueError("it describes an unknown space")
