"""Checks of users' arguments. Each failure is a ValueError that names the argument."""

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

MAX_ARRAY_BYTES = 4 << 30


class LimitError(ValueError):
    """Raised when a request is valid but too large, such as for an array of more than 4 GiB.

    It is raised before the memory is taken, and its message gives the size and the limit. It is a
    `ValueError`, like every other complaint about input.

    Examples:
        >>> space = gym.spaces.Discrete(2)
        >>> try:
        ...     psr_gym.Window(space, space, length=1_000_000)
        ... except psr_gym.LimitError as error:
        ...     print(error)
        a window's features would be 3,000,000; the limit is 1,000,000
    """


def whole_number(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number {_span(low, high)}, not {value!r}")
    return int(value)


def real_number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name} must be a number {_span(low, high)}, not {value!r}")
    return float(value)


def one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _span(low: float, high: float) -> str:
    return f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"


def frozen(name: str, values: ArrayLike, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    """A finite, contiguous array that nobody can write to. None in `shape` is any length."""
    array = np.asarray(values)
    fits = array.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    )
    if not (fits and array.dtype.kind in "biuf" and np.isfinite(array).all()):
        raise ValueError(f"{name} must be finite and have shape {shape}".replace("None", "any"))
    # A read-only view may still change through its base.
    shared = array.flags.writeable or not array.flags.owndata
    array = np.array(array, dtype, order="C", copy=shared or None)
    array.flags.writeable = False
    return array


def indices(name: str, rows: np.ndarray, *sizes: int) -> None:
    """Refuse a table unless each of its columns holds numbers from 0 to below its size."""
    if rows.shape[1:] != (len(sizes),) or ((rows < 0) | (rows >= sizes)).any():
        raise ValueError(f"{name} are out of range")


def allocation(what: str, *shape: int, item_bytes: int = 8) -> None:
    """Refuse an array of this shape before it is made, if it is past the limit."""
    size = math.prod(map(int, shape)) * item_bytes
    if size > MAX_ARRAY_BYTES:
        raise LimitError(
            f"{what} would take {size >> 30:,} GiB; the limit is {MAX_ARRAY_BYTES >> 30} GiB"
        )


def within_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise LimitError(f"{what} would be {count:,}; the limit is {limit:,}")
