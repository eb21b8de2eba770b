"""The structure of a Gymnasium space: its leaves, and its form in a file."""

import math
import string
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

MAX_COMPONENTS = 100_000
MASK_KEY = "action_mask"
TEXT_BITS = 49  # Few enough that a window, which shows a hash as a number, does not clip it.
_FARTHEST = 2**61  # Sizes within this of zero fit an int64.
_NUMERIC = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


class Leaf(NamedTuple):
    """A space that holds no others.

    Attributes:
        path: The keys and indices that lead to it.
        columns: Its components in a row of the whole space.
        kind: "whole", "real" or "text".
        ends: (2, components), the lowest and the highest value of each component.
    """

    path: tuple
    space: Any
    columns: slice
    kind: str
    ends: np.ndarray

    @property
    def size(self) -> int:
        return self.ends.shape[1]

    def holds_the_same(self, other: "Leaf") -> bool:
        """Whether both hold the same values, however their spaces spell that."""
        alike = (self.kind, self.space.shape or ()) == (other.kind, other.space.shape or ())
        same_ends = np.allclose if self.kind == "real" else np.array_equal
        return alike and same_ends(self.ends, other.ends)


def leaves_of(space: spaces.Space) -> list[Leaf]:
    found, leaves, width = list(_walk(space, ())), [], 0
    sizes = [math.prod(leaf.shape or ()) for _, leaf in found]
    if not 1 <= sum(sizes) <= MAX_COMPONENTS:
        raise ValueError(f"a space needs 1 to {MAX_COMPONENTS:,} components, not {sum(sizes)}")
    for (path, leaf), size in zip(found, sizes, strict=True):
        kind, *ends = _range(path, leaf)
        table = np.array([np.broadcast_to(np.ravel(end), size) for end in ends])
        leaves.append(Leaf(path, leaf, slice(width, width + size), kind, table))
        width += size
    return leaves


def _walk(space: Any, path: tuple) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _walk(child, (*path, key))
    elif isinstance(space, _NUMERIC) or np.dtype(getattr(space, "dtype", None)).kind == "U":
        yield path, space
    else:
        raise ValueError(
            f"the space {type(space).__name__} is not supported; use Discrete, MultiDiscrete, "
            "MultiBinary, Box, Text, or a Tuple or Dict of these"
        )


def _range(path: tuple, space: Any) -> tuple[str, Any, Any]:
    if isinstance(space, spaces.Discrete):
        return "whole", int(space.start), int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return "whole", space.start.astype(np.int64), space.start.astype(np.int64) + space.nvec - 1
    if isinstance(space, spaces.MultiBinary) or path[:1] == (MASK_KEY,):
        return "whole", 0, 1
    if not isinstance(space, spaces.Box):
        return "text", 0, 2**TEXT_BITS - 1
    low, high = np.array([space.low, space.high], float)
    if space.dtype.kind == "f":
        return "real", low, high
    low, high = np.clip([low, high], -_FARTHEST, _FARTHEST).astype(np.int64)
    return "whole", low, high


def assemble(space: Any, parts: Iterator[Any]) -> Any:
    """A value of the space, from the values of its leaves in order."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, parts) for child in space)
    return next(parts)


def space_record(space: Any) -> list:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, space_record(child)] for key, child in space.spaces.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [space_record(child) for child in space]]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", space.n, space.start, np.dtype(space.dtype).name]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec, space.start]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", space.n]
    if isinstance(space, spaces.Box):
        return ["Box", space.low, space.high]
    if isinstance(space, spaces.Text):
        return ["Text", space.min_length, space.max_length, space.characters]
    return ["Text", 0, 2**16, string.printable]  # Another library's class cannot be stored.


def space_from(record: list) -> spaces.Space:
    match record:
        case ["Dict", children]:
            return spaces.Dict([(_key(key), space_from(child)) for key, child in children])
        case ["Tuple", children]:
            return spaces.Tuple([space_from(child) for child in children])
        case ["Discrete", int(n), int(start), dtype] if n > 0:
            return spaces.Discrete(n, start=start, dtype=np.dtype(dtype).type)
        case ["MultiDiscrete", nvec, start] if (nvec > 0).all() and nvec.shape == start.shape:
            return spaces.MultiDiscrete(nvec, dtype=nvec.dtype, start=start)
        case ["MultiBinary", n] if np.min(n) > 0:
            return spaces.MultiBinary(n)
        case ["Box", low, high]:
            return spaces.Box(low, high, low.shape, low.dtype)
        case ["Text", int(shortest), int(longest), str(characters)]:
            return spaces.Text(longest, min_length=shortest, charset=characters)
    raise ValueError("it describes an unknown space")


def _key(stored: Any) -> Any:
    """JSON spells a tuple as a list."""
    return tuple(map(_key, stored)) if isinstance(stored, list) else stored
