"""Observations of which only some components were recorded, as sets of those that fit."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from psr_gym import checks
from psr_gym.data.rows import number_rows
from psr_gym.data.steps import RESET, Steps
from psr_gym.jit import kernel

if TYPE_CHECKING:
    from psr_gym.data.symbols.codec import Codec


class Gaps(NamedTuple):
    """What some steps may have been, beyond the events and the starts that a codec lists.

    Attributes:
        events: (events, outcomes) flags. They are numbered on from the codec's.
        starts: (starts, openings), weights that add up to 1. They are numbered likewise.
    """

    events: csr_array
    starts: np.ndarray


def narrowed(codec: "Codec", steps: Steps, numbers: np.ndarray) -> tuple[np.ndarray, Gaps | None]:
    """The `numbers` of the steps' events and starts, with new ones for partial observations."""
    if len(codec.alphabet.components) < 2 or not has_nan(steps.rows):
        return numbers, None
    blank = np.isnan(steps.rows[:, codec.alphabet.components])
    is_partial = blank.any(axis=1) & ~blank.all(axis=1)
    is_partial &= codec.signals.reset | (steps.actions != RESET)
    if not is_partial.any():
        return numbers, None
    numbers, is_reset = numbers.copy(), steps.actions == RESET

    stepped = steps.where(chosen := is_partial & ~is_reset)
    others = codec.fields(stepped)[:, 1:]
    first, kinds = number_rows(np.hstack([stepped.rows[:, codec.alphabet.components], others]))
    checks.allocation("the observations that fit blank cells", len(first), codec.n_outcomes)
    fits = codec.alphabet.fitting(stepped.rows[first])[:, codec.symbols]
    agrees = np.ones_like(fits)
    for known, possible in zip(others[first].T, codec.outcomes.rows[:, 1:].T, strict=True):
        agrees &= (known[:, None] < 0) | (known[:, None] == possible)
    members = fits & agrees
    for fallback in fits, agrees:  # What the model never saw must not rule out everything.
        members = np.where(members.any(axis=1, keepdims=True), members, fallback)
    distinct, events = number_rows(np.packbits(members, axis=1))
    numbers[chosen] = len(codec.events[0]) + events[kinds]

    fits = codec.alphabet.fitting(steps.rows[chosen := is_partial & is_reset])
    first, starts = number_rows(np.packbits(fits, axis=1))
    begun = np.bincount(codec.resets[:, 2], codec.reset_counts, len(codec.openings))
    weights = (fits[first][:, codec.openings.rows[:, 0]] + 1e-12) * (begun + 1e-6)
    numbers[chosen] = len(codec.starts) + starts
    return numbers, Gaps(csr_array(members[distinct]), weights / weights.sum(axis=1, keepdims=True))


def members_of(codec: "Codec", gaps: Gaps | None) -> csr_array:
    """(events, outcomes) flags, for the codec's own events and then those of the gaps."""
    _, offsets, members = codec.events
    own = csr_array((np.ones(len(members), bool), members, offsets))
    return own if gaps is None else vstack([own, gaps.events], format="csr")


@kernel
def has_nan(rows: np.ndarray) -> bool:
    found = False
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            found |= np.isnan(rows[row, column])
    return found
