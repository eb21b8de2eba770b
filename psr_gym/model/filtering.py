"""The filter step, which serves the wrappers, scoring and planning."""

from typing import NamedTuple

import numpy as np

from psr_gym.jit import kernel
from psr_gym.model.operators import Operators

_NEGLIGIBLE = 1e-18
_IMPOSSIBLE = 1e-14


class Filter(NamedTuple):
    """A model as its kernels read it. `vectors` holds normalizer, resting state, low and high."""

    operators: Operators
    vectors: np.ndarray
    event_offsets: np.ndarray
    event_outcomes: np.ndarray


@kernel
def apply_operator(
    operators: Operators, state: np.ndarray, action: int, outcome: int, out: np.ndarray
) -> None:
    """Write `state @ operator` into the outcome's block of `out`, and leave the rest alone."""
    first, stop = operators.first[outcome], operators.stop[outcome]
    matrix, block = operators.matrices[operators.table[action, outcome]], out[first:stop]
    block[:] = 0.0
    for source in range(len(state)):
        share = state[source]
        if abs(share) > _NEGLIGIBLE:
            row = matrix[source, first:stop]
            for column in range(len(block)):
                block[column] += share * row[column]
    weights = operators.weights[action, operators.offsets[outcome] :]
    for column in range(len(block)):
        block[column] *= weights[column]


@kernel
def _condition(model: Filter, state: np.ndarray, action: int, event: int, out: np.ndarray) -> bool:
    """Write the next state into `out`. False if the event is impossible or the state invalid."""
    operators, vectors = model.operators, model.vectors
    outcomes = model.event_outcomes[model.event_offsets[event] : model.event_offsets[event + 1]]
    out[:] = 0.0
    if len(outcomes) == 1:
        apply_operator(operators, state, action, outcomes[0], out)
    else:
        term = np.empty_like(out)
        for outcome in outcomes:
            apply_operator(operators, state, action, outcome, term)
            for column in range(operators.first[outcome], operators.stop[outcome]):
                out[column] += term[column]
    probability = 0.0
    for column in range(len(out)):
        probability += out[column] * vectors[0, column]
    valid = probability > _IMPOSSIBLE
    for column in range(len(out)):
        out[column] /= probability
        valid &= (out[column] >= vectors[2, column]) & (out[column] <= vectors[3, column])
    return valid


@kernel
def advance(model: Filter, state: np.ndarray, action: int, event: int, out: np.ndarray) -> None:
    """Write the state after an action and an event into `out`: b M / (b M m).

    An event that the state rules out shows that the state was wrong. The history is then
    dropped: the filter conditions the resting (average) state instead, or, failing that, rests.
    """
    resting = model.vectors[1]
    for prior in (state, resting):
        if _condition(model, prior, action, event, out):
            return
    for column in range(len(out)):
        out[column] = resting[column]


@kernel
def advance_each(
    model: Filter, states: np.ndarray, actions: np.ndarray, events: np.ndarray
) -> np.ndarray:
    """One step for each of several independent states."""
    out = np.empty_like(states)
    for row in range(len(states)):
        advance(model, states[row], np.int64(actions[row]), np.int64(events[row]), out[row])
    return out


@kernel
def run_filter(
    model: Filter,
    start_states: np.ndarray,
    state: np.ndarray,
    actions: np.ndarray,
    events: np.ndarray,
) -> np.ndarray:
    """`state`, and then the state at each position of some sequences."""
    states = np.empty((len(actions) + 1, len(state)))
    for column in range(len(state)):
        states[0, column] = state[column]
    for at in range(len(actions)):
        action, event = np.int64(actions[at]), np.int64(events[at])
        if action >= 0:
            advance(model, states[at], action, event, states[at + 1])
        else:
            for column in range(len(state)):
                states[at + 1, column] = start_states[event, column]
    return states
