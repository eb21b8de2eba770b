"""Users' values as flat rows of numbers, and back."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from hashlib import blake2b
from operator import getitem
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.leaves import (
    MASK_KEY,
    TEXT_BITS,
    Leaf,
    assemble,
    leaves_of,
    space_from,
    space_record,
)
from psr_gym.jit import kernel
from psr_gym.storage import Record, Storable

INTEGERS = (int, np.integer)
_CHECKED_ENTRIES = 1 << 17
_LARGEST = np.finfo(float).max
_ROLE = re.compile(r"^(action|(next_)?observation)\.")


class Layout(Storable):
    """A space seen as a row of scalar components, in which NaN stands for a missing value.

    A number stands for itself, a log's label for its place among `labels`, and text for its hash.

    Args:
        whole: The components of `Box`es that count as discrete. By default, all that can.

    Attributes:
        sizes: The number of values of each component, or 0 where it is continuous.
        starts: The lowest value of each discrete component.
        names: A name for each component: a `Dict`'s key, a log's column, or else its number.
        labels: For each component, a label for each of its values, or None.
        texts: The text behind each hash that this layout has met.
        relabelled: Whether any label differs from the number that stands for it.
    """

    role = "observation"

    def __init__(
        self,
        space: spaces.Space,
        names: Sequence[str] | None = None,
        labels: Sequence[Sequence[Any] | None] | None = None,
        whole: Sequence[int] | None = None,
        texts: Iterable[str] | None = None,
    ) -> None:
        self.space, self.leaves = space, leaves_of(space)
        self.width = self.leaves[-1].columns.stop
        flags = [leaf.columns for leaf in self.leaves if leaf.path[:1] == (MASK_KEY,)]
        self.mask_columns = slice(flags[0].start, flags[-1].stop) if flags else None
        self.texts = {text_number(text): text for text in texts or ()}
        types = (np.int64 if leaf.kind == "text" else leaf.space.dtype for leaf in self.leaves)
        self.dtype = np.result_type(*types)
        self.sizes, self.starts = np.zeros((2, self.width), np.int64)
        self.whole: list[int] = []
        for leaf in self.leaves:
            if leaf.kind != "real":
                at = np.arange(self.width)[leaf.columns]
                is_box = isinstance(leaf.space, spaces.Box)
                kept = np.isin(at, whole) if is_box and whole is not None else slice(None)
                low, high = leaf.ends[:, kept]
                self.starts[at[kept]], self.sizes[at[kept]] = low, high - low + 1
                self.whole += at[kept].tolist() * is_box
        ends = [self.starts, self.starts + self.sizes - 1]
        self._limits = np.where(self.sizes > 0, ends, [[-_LARGEST], [_LARGEST]])

        numbered = [str(number) for number in range(self.width)]
        self.names = numbered if names is None else [str(name) for name in names]
        if self.names == numbered and _has_keys(space):
            self.names = [name for leaf in self.leaves for name in _component_names(leaf)]
        self.labels = list(labels or [None] * self.width)
        if not len(self.names) == len(self.labels) == self.width:
            raise ValueError(f"{space} needs {self.width} names and lists of labels")
        self._numbers = {
            at: {label: number for number, label in enumerate(known, int(self.starts[at]))}
            for at, known in enumerate(self.labels)
            if known is not None
        }
        if not all(0 < len(numbers) == self.sizes[at] for at, numbers in self._numbers.items()):
            raise ValueError("a component needs a distinct label for each of its values")
        self.relabelled = any([*each] != [*each.values()] for each in self._numbers.values())
        # The commonest values, a number or a flat array, have short cuts in `write`.
        self._flat_shape = None if self.relabelled or self.leaves[0].path else (self.width,)
        is_scalar = self._flat_shape and isinstance(space, spaces.Discrete)
        self._scalars = tuple(self._limits[:, 0].tolist()) if is_scalar else (1, 0)

    @property
    def titles(self) -> list[str]:
        """The names, with "observation 2" where a name is only a number."""
        numbered = [f"{self.role} {name}" if name.isdigit() else name for name in self.names]
        return [self.role] if self.names == ["0"] else numbered

    @property
    def keys(self) -> list[str]:
        """The names, without the "observation." or the like that a log's columns begin with."""
        return self.names if _has_keys(self.space) else [_ROLE.sub("", n) for n in self.names]

    def components(self, wanted: Iterable[int | str]) -> list[int]:
        """Components by their numbers or names. A `Dict`'s key stands for all that it holds."""
        found = []
        for key in wanted:
            if not isinstance(key, str):
                found.append(checks.whole_number("a component", key, 0, self.width - 1))
                continue
            below = [at for at, name in enumerate(self.names) if name.startswith(f"{key}.")]
            if not below and key not in self.names:
                raise ValueError(f"there is no component {key!r}; they are {self.names!s:.200}")
            found += [self.names.index(key)] if key in self.names else below
        return found

    # From users' values

    def row(self, value: Any, gaps: bool = False, new_labels: bool = False) -> np.ndarray:
        """One value as a batch of one float row. The arguments are those of `write`."""
        rows = np.empty((1, self.width))
        self.write(value, rows, gaps, new_labels)
        return rows

    def write(
        self, value: Any, rows: np.ndarray, gaps: bool = False, new_labels: bool = False
    ) -> None:
        """Put one value into a batch of one float row.

        Args:
            gaps: Whether None or NaN may stand for a missing reading.
            new_labels: Whether a label may be new. It is numbered after the known ones.
        """
        if (
            type(value) is np.ndarray
            and value.shape == self._flat_shape
            and value.dtype.kind in "biuf"
        ):
            rows[0] = value
        elif isinstance(value, INTEGERS) and self._scalars[0] <= int(value) <= self._scalars[1]:
            rows[0, 0] = value
            return
        else:
            for leaf in self.leaves:
                self._write_leaf(leaf, value, rows)
        if _first_fault(rows, self._limits, gaps) >= 0:
            excused = [new_labels and known is not None for known in self.labels]
            if self.relabelled and not new_labels:
                raise ValueError(f"the {self.role} {value!r:.60} is not among {self._expected}")
            self.check(np.where(excused, self.starts, rows), gaps)

    def _write_leaf(self, leaf: Leaf, value: Any, rows: np.ndarray) -> None:
        try:
            part = value
            for key in leaf.path:
                part = None if part is None else part[key]
            if part is not None and (self.relabelled or leaf.kind == "text"):
                part = self._numbered(leaf, part)
            rows[0, leaf.columns] = part if part is None else np.asarray(part).reshape(leaf.size)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise self._misfit(leaf, value) from error

    def rows_of(self, values: Any) -> np.ndarray:
        """Float rows from a batch as a vector environment gives it: a first axis on each leaf."""
        parts = []
        for leaf in self.leaves:
            try:
                part = reduce(getitem, leaf.path, values)
                part = self._numbered(leaf, part) if leaf.kind == "text" else part
                parts.append(np.asarray(part, float).reshape(len(part), leaf.size))
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise self._misfit(leaf, values) from error
        rows = np.ascontiguousarray(np.concatenate(parts, axis=1))
        if _first_fault(rows, self._limits, False) >= 0:
            self.check(rows)
        return rows

    def _numbered(self, leaf: Leaf, part: Any) -> list:
        values = np.array(part, object).ravel().tolist()
        if leaf.kind == "text":
            self.texts.update((text_number(text), str(text)) for text in values)
            return [text_number(text) for text in values]
        for place, at in enumerate(range(self.width)[leaf.columns]):
            if (numbers := self._numbers.get(at)) is not None and values[place] is not None:
                label = values[place] if values[place] in numbers else str(values[place])
                is_text = isinstance(values[place], str), isinstance(next(iter(numbers)), str)
                if label not in numbers and is_text[0] != is_text[1]:
                    raise TypeError("a number was given for text, or text for a number")
                values[place] = numbers.get(label, self.starts[at] + self.sizes[at])
        return values

    def check(self, rows: np.ndarray, gaps: bool = False) -> None:
        """Refuse rows that are not finite, or that leave a discrete component's values."""
        if rows.ndim != 2 or rows.shape[1] != self.width or rows.dtype.kind not in "biuf":
            raise ValueError(f"each {self.role} needs {self.width} numbers, as in {self.space}")
        size = max(1, _CHECKED_ENTRIES // self.width)
        for start in range(0, len(rows), size):
            chunk = np.array(rows[start : start + size], float, order="C")
            if (place := _first_fault(chunk, self._limits, gaps)) >= 0:
                value, name = chunk.flat[place], self.names[place % self.width]
                subject = self.role + f"'s component {name!r}" * (self.width > 1)
                if not np.isfinite(value):
                    raise ValueError(f"the {subject} is NaN or infinite")
                fault = "is not a whole number, as is needed by" if value % 1 else "is outside"
                raise ValueError(f"in the {subject}, the value {value:.15g} {fault} {self.space}")

    def _misfit(self, leaf: Leaf, value: Any) -> ValueError:
        where = f" at {'.'.join(map(str, leaf.path))!r}" * bool(leaf.path)
        needed = "labels" if self.relabelled else "text" if leaf.kind == "text" else "numbers"
        return ValueError(
            f"the {self.role} {value!r:.60} does not fit {self._expected}: "
            f"its values{where} must be {needed}, {leaf.size} of them"
        )

    @property
    def _expected(self) -> str:
        return f"the labels {self.labels!s:.200}" if self.relabelled else str(self.space)

    # To users' values

    def value_of(self, rows: np.ndarray) -> Any:
        """The value of one row, or the batch of several, in the user's own labels."""
        return assemble(self.space, (self._leaf_value(leaf, rows) for leaf in self.leaves))

    def _leaf_value(self, leaf: Leaf, rows: np.ndarray) -> Any:
        shape = rows.shape[:-1] + (leaf.space.shape or ())
        if not (self.relabelled or leaf.kind == "text"):
            return rows[..., leaf.columns].astype(leaf.space.dtype).reshape(shape)[()]
        columns = [self.labelled(at, rows[..., at]) for at in range(self.width)[leaf.columns]]
        return np.stack(columns, axis=-1).reshape(shape)[()]

    def labelled(self, component: int, numbers: np.ndarray) -> np.ndarray:
        """Values of one component, as its labels or its text if it has any."""
        if not self.sizes[component]:
            return numbers
        numbers, labels = np.asarray(numbers, np.int64), self.labels[component]
        if self.is_text(component):  # A placeholder for a missing value has no text.
            return np.vectorize(self.texts.get, [object])(numbers, "")
        if labels is None:
            return numbers
        kind = object if any(isinstance(label, str) for label in labels) else None
        return np.asarray(np.array(labels, kind)[numbers - self.starts[component]], kind)

    def is_text(self, component: int) -> bool:
        return bool(self.sizes[component] == 2**TEXT_BITS)

    # Between layouts

    def order_in(self, other: "Layout") -> np.ndarray | None:
        """Where each component stands in the rows of a layout of the same values, matched by key;
        None if each is in its own place. A layout of other values is refused."""
        if other.space is self.space:
            return None
        theirs = {leaf.path: leaf for leaf in other.leaves}
        if len(theirs) != len(self.leaves) or not all(
            leaf.path in theirs and leaf.holds_the_same(theirs[leaf.path]) for leaf in self.leaves
        ):
            raise ValueError(f"expected the {self.role} space {self.space}, but got {other.space}")
        order = np.r_[tuple(theirs[leaf.path].columns for leaf in self.leaves)]
        return None if (np.diff(order) > 0).all() else order

    def swaps_columns_of(self, other: "Layout") -> bool:
        """Whether both have a log's same columns in another order, which spaces do not show."""
        own, theirs = self.keys, other.keys
        return own != theirs and sorted(own) == sorted(theirs) and not _has_keys(self.space)

    def numbers_like(self, other: "Layout") -> bool:
        """Whether rows of the other layout are rows of this one, just as they are."""
        pairs = zip(self.leaves, other.leaves, strict=False)
        alike = all(own.path == theirs.path and own.holds_the_same(theirs) for own, theirs in pairs)
        relabelled = self.relabelled or other.relabelled
        return (
            alike and self.width == other.width and not (relabelled and self.labels != other.labels)
        )

    def require_space(self, space: spaces.Space) -> None:
        """Refuse an environment's space unless its values are the ones that this layout means."""
        if self.relabelled:
            raise ValueError(
                f"the model knows each {self.role} by a log's labels, {self.labels!s:.200}, and "
                "not which of the environment's values they stand for; learn it from "
                "read_log(log, like=env, mapping={column: {label: value}})"
            )
        self.require_source(space)
        self.order_in(type(self)(space))

    def require_source(self, space: spaces.Space) -> None:
        """Refuse the features of another tracker than the one that this layout was made from."""
        own, other = (getattr(each, "fingerprint", None) for each in (self.space, space))
        if own != other and None not in (own, other):
            raise ValueError("the agent was fitted on another model's states; use its own model")

    def to_record(self) -> Record:
        has_text = any(leaf.kind == "text" for leaf in self.leaves)
        return {
            "space": space_record(self.space),
            "names": self.names,
            "labels": self.labels,
            "fingerprint": getattr(self.space, "fingerprint", None),
            "whole": self.whole or None,
            "texts": sorted(self.texts.values()) if has_text else None,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        space = space_from(record.pop("space"))
        if "fingerprint" in record:
            vars(space)["fingerprint"] = record.pop("fingerprint")
        return cls(space, **{"whole": []} | record)


@lru_cache(4_096)
def text_number(text: str) -> int:
    """A hash, so that every process and every file gives a text the same number."""
    digest = blake2b(str.encode(text, errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> (64 - TEXT_BITS)


def _has_keys(space: Any) -> bool:
    nested = isinstance(space, spaces.Tuple) and any(map(_has_keys, space))
    return nested or isinstance(space, spaces.Dict)


def _component_names(leaf: Leaf) -> list[str]:
    name = ".".join(map(str, leaf.path))
    return [name] if leaf.size == 1 else [f"{name}.{place}" for place in range(leaf.size)]


@kernel
def _first_fault(rows: np.ndarray, limits: np.ndarray, gaps: bool) -> int:
    """The flat index of a value that its component cannot take, in the first such row; or -1."""
    for row in range(len(rows)):
        fault = -1
        for column in range(rows.shape[1]):  # Without branches, so that it vectorises.
            value, low, high = rows[row, column], limits[0, column], limits[1, column]
            fits = (
                (low <= value) & (value <= high) & ((high == _LARGEST) | (value == np.floor(value)))
            )
            fault = max(fault, -1 if fits | (gaps & np.isnan(value)) else column)
        if fault >= 0:
            return row * rows.shape[1] + fault
    return -1
