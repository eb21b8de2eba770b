"""Checks of users' arguments. Each failure is a ValueError that names the argument."""

import math
from numbers import Integral, Real

MAX_ARRAY_BYTES = 4 << 30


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


def allocation(what: str, *shape: int, item_bytes: int = 8) -> None:
    """Refuse an array of this shape before it is made, if it is past the limit."""
    size = math.prod(map(int, shape)) * item_bytes
    if size > MAX_ARRAY_BYTES:
        raise ValueError(
            f"{what} would take {size >> 30:,} GiB; the limit is {MAX_ARRAY_BYTES >> 30} GiB"
        )
