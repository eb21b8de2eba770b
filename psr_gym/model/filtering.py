"""The filter step, which serves the wrappers, scoring and planning.

Inner loops index whole arrays with unsigned numbers. A slice would cost two atomic changes of a
reference count, and a signed index a test for wrapping around, which keeps loops from vectorising.
"""

from typing import NamedTuple, Self

import numpy as np

from psr_gym.jit import inner_kernel, kernel
from psr_gym.model.operators import Operators

_NEGLIGIBLE = 1e-18
_IMPOSSIBLE = 1e-14
_ROUNDING = 3e-7  # Relative. A state that was shown as float32 and handed back is not lost.

_NORMALIZER, _RESTING, _LOW, _HIGH, _LEAST, _MOST, _STARTS = range(7)


class Filter(NamedTuple):
    """A model as `filter_steps` reads it: in few arrays, since each adds to the cost of a call.

    Attributes:
        matrices, weights: As in `Operators`.
        blocks: (actions, outcomes, 4), each operator's matrix, first column, stop and offset.
        events: `events[events[e]:events[e + 1]]` are the outcomes of event e.
        vectors: Normalizer, resting state, the bounds, the bounds with room for rounding, and
            the start states.
    """

    matrices: np.ndarray
    weights: np.ndarray
    blocks: np.ndarray
    events: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(
        cls,
        operators: Operators,
        events: tuple[np.ndarray, np.ndarray],
        start_states: np.ndarray,
        normalizer: np.ndarray,
        resting_state: np.ndarray,
        state_bounds: np.ndarray,
    ) -> Self:
        matrices, table, first, stop, weights, offsets = operators
        blocks = np.stack(np.broadcast_arrays(table, first, stop, offsets), -1, dtype=np.int32)
        edges, members = events
        slack = np.array([[-_ROUNDING], [_ROUNDING]]) * np.abs(state_bounds).max()
        vectors = np.vstack(
            [normalizer, resting_state, state_bounds, state_bounds + slack, start_states]
        )
        return cls(matrices, weights, blocks, np.r_[edges + len(edges), members], vectors)


@inner_kernel
def _multiply(
    matrices: np.ndarray,
    weights: np.ndarray,
    block: tuple[int, int, int, int],
    action: int,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    matrix, first, offset = np.uint64(block[0]), np.uint64(block[1]), np.uint64(block[3])
    width = np.uint64(block[2] - block[1])
    for column in range(width):
        out[first + column] = 0.0
    for source in range(np.uint64(len(state))):
        share = state[source]
        if abs(share) > _NEGLIGIBLE:
            for column in range(width):
                out[first + column] += share * matrices[matrix, source, first + column]
    for column in range(width):
        out[first + column] *= weights[action, offset + column]


@kernel
def apply_operator(
    operators: Operators, state: np.ndarray, action: int, outcome: int, out: np.ndarray
) -> None:
    """Write `state @ operator` into the outcome's block of `out`, and leave the rest alone."""
    matrices, table, first, stop, weights, offsets = operators
    block = table[action, outcome], first[outcome], stop[outcome], offsets[outcome]
    _multiply(matrices, weights, block, action, state, out)


@kernel
def filter_steps(
    matrices: np.ndarray,
    weights: np.ndarray,
    blocks: np.ndarray,
    events: np.ndarray,
    vectors: np.ndarray,
    states: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    happened: np.ndarray,
    after: np.ndarray,
) -> None:
    """Row by row, move the state b of a copy to b M / (b M m). Each is also put in `after`.

    The first five arguments are a `Filter`. A row with a negative action is a reset, whose
    `happened` is an index into the start states, and may count from their end.

    An event that the state rules out shows that the state was wrong. The history is then
    dropped: the filter conditions the resting (average) state instead, or, failing that, rests.
    """
    rank = vectors.shape[1]
    scratch = np.empty((3, rank))
    state, term, total = scratch[0], scratch[1], scratch[2]
    for row in range(len(actions)):
        copy, action, event = np.uint64(copies[row]), int(actions[row]), happened[row]
        if action < 0:
            start = event if event < 0 else _STARTS + event
            for column in range(rank):
                states[copy, column] = after[row, column] = vectors[start, column]
            continue
        for column in range(rank):
            state[column] = states[copy, column]
        for _ in range(2):
            for column in range(rank):
                total[column] = 0.0
            for member in range(events[event], events[event + 1]):
                outcome = events[member]
                first, stop = blocks[action, outcome, 1], blocks[action, outcome, 2]
                block = blocks[action, outcome, 0], first, stop, blocks[action, outcome, 3]
                _multiply(matrices, weights, block, action, state, term)
                for inside in range(np.uint64(first), np.uint64(stop)):
                    total[inside] += term[inside]
            probability = 0.0
            for column in range(rank):
                probability += total[column] * vectors[_NORMALIZER, column]
            valid, scale = probability > _IMPOSSIBLE, 1 / max(probability, _IMPOSSIBLE)
            for column in range(rank):
                value = total[column] * scale
                valid &= (value >= vectors[_LEAST, column]) & (value <= vectors[_MOST, column])
                total[column] = min(max(value, vectors[_LOW, column]), vectors[_HIGH, column])
            if valid:
                break
            for column in range(rank):
                state[column] = total[column] = vectors[_RESTING, column]
        for column in range(rank):
            states[copy, column] = total[column]
        for column in range(rank):
            after[row, column] = total[column]
