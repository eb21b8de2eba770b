"""The compiled passes of Baum-Welch. They skip states of negligible probability."""

from typing import NamedTuple

import numpy as np

from psr_gym.jit import inner_kernel, kernel

_NEGLIGIBLE = np.float32(1e-4)  # Less likely states leave the belief, which keeps it sparse.
_NOTABLE = np.float32(0.02)  # A pair's merge is weighed only where one is this likely, for speed.
_NEGLIGIBLE_BACKWARDS = _NEGLIGIBLE * _NOTABLE  # Finer, so that a rare path still gains counts.
_SPARSE_COST = 10  # A loop over indices does not vectorise, so it must be this much shorter.
_SMALLEST_PRODUCT = 1e-200  # Logarithms are slow, so they wait until a product nears underflow.
_LEAST_RATIO, _MOST_RATIO = np.float32(1e-6), np.float32(1e6)  # Bound one position's say.
_RATIOS_PER_LOGARITHM = 24  # A product of so many bounded ratios fits in float64.
_ZERO = np.float32(0.0)
_ONE, _TWO, _THREE, _FOUR = np.arange(1, 5, dtype=np.uint64)


class HMM(NamedTuple):
    """The probabilities of an input-output HMM, or their expected counts, in float32.

    Attributes:
        transitions: (actions, states, states). If there is one, all actions share it.
        emissions: (actions, outcomes, states), for the state that the action reached.
        starts: (openings + 2, states), indexed like `PSR.start_states`.
        blocks: (outcomes, 2), the range of states that can emit each outcome.
    """

    transitions: np.ndarray
    emissions: np.ndarray
    starts: np.ndarray
    blocks: np.ndarray


class Run(NamedTuple):
    """Consecutive sequences, as the kernels take them."""

    actions: np.ndarray
    outcomes: np.ndarray
    bounds: np.ndarray


class Beliefs(NamedTuple):
    """The likely states at each position of one sequence: entries `offsets[t]:offsets[t + 1]`."""

    offsets: np.ndarray
    states: np.ndarray
    weights: np.ndarray
    scales: np.ndarray


def _room_for(parameters: HMM, bounds: np.ndarray) -> Beliefs:
    longest = int((bounds[1:] - bounds[:-1]).max(initial=0))
    widest = int((parameters.blocks[:, 1] - parameters.blocks[:, 0]).max())
    size = longest * widest + parameters.starts.shape[1] + 1
    return Beliefs(
        np.zeros(longest + 1, np.uint64),
        np.empty(size, np.uint32),
        np.empty(size, np.float32),
        np.empty(longest, np.float32),
    )


@inner_kernel
def _four(array: np.ndarray, at: int) -> tuple:
    """Rows are taken four at a time, which shares each load and store of the vector they meet."""
    return array[at], array[at + _ONE], array[at + _TWO], array[at + _THREE]


@inner_kernel
def _forward(parameters: HMM, actions: np.ndarray, outcomes: np.ndarray, beliefs: Beliefs) -> float:
    """Fill `beliefs` for one sequence, and return its log-likelihood."""
    transitions, emissions, starts, blocks = parameters
    offsets, states, weights, scales = beliefs
    joint = starts[outcomes[0]].copy()
    # Unsigned indices spare the checks for negative ones, which stop loops from vectorising.
    first, stop, end = np.uint64(0), np.uint64(len(joint)), np.uint64(0)
    total, log_likelihood, product = np.float32(1.0), 0.0, 1.0
    for at in range(len(actions)):
        if at > 0:
            action = np.uint64(min(actions[at], len(transitions) - 1))
            outcome = np.uint64(outcomes[at])
            first, stop = np.uint64(blocks[outcome, 0]), np.uint64(blocks[outcome, 1])
            for target in range(first, stop):
                joint[target] = _ZERO
            entry = offsets[at - 1]
            while entry + _FOUR <= end:
                (a, b, c, d), (wa, wb, wc, wd) = _four(states, entry), _four(weights, entry)
                for target in range(first, stop):
                    joint[target] += (
                        wa * transitions[action, a, target] + wb * transitions[action, b, target]
                    ) + (wc * transitions[action, c, target] + wd * transitions[action, d, target])
                entry += _FOUR
            for rest in range(entry, end):
                source, weight = states[rest], weights[rest]
                for target in range(first, stop):
                    joint[target] += weight * transitions[action, source, target]
            total = _ZERO
            for target in range(first, stop):
                joint[target] *= emissions[action, outcome, target]
                total += joint[target]
            product *= float(total)
            if product < _SMALLEST_PRODUCT:
                log_likelihood, product = log_likelihood + np.log(product), 1.0
        scales[at] = scale = np.float32(1.0) / total
        for target in range(first, stop):
            weight = joint[target] * scale
            states[end], weights[end] = target, weight
            end += np.uint64(weight > _NEGLIGIBLE)
        offsets[at + 1] = end
    return log_likelihood + np.log(product)


@inner_kernel
def _backward(
    parameters: HMM,
    actions: np.ndarray,
    outcomes: np.ndarray,
    beliefs: Beliefs,
    counts: HMM,
) -> None:
    """Add one sequence's expected counts. Those of transitions lack their own factor."""
    transitions, emissions, _, blocks = parameters
    offsets, states, weights, scales = beliefs
    n_states = transitions.shape[1]
    future, pull = np.ones(n_states, np.float32), np.zeros(n_states, np.float32)
    targets = np.empty(n_states, np.uint32)
    for at in range(len(actions) - 1, 0, -1):
        action, outcome = np.uint64(min(actions[at], len(transitions) - 1)), np.uint64(outcomes[at])
        first, stop = np.uint64(blocks[outcome, 0]), np.uint64(blocks[outcome, 1])
        n_targets = np.uint64(0)
        for entry in range(offsets[at], offsets[at + 1]):
            target = states[entry]
            posterior = weights[entry] * future[target]
            if posterior > _NEGLIGIBLE_BACKWARDS:
                counts.emissions[action, outcome, target] += posterior
                pull[target] = emissions[action, outcome, target] * future[target] * scales[at]
                targets[n_targets] = target
                n_targets += np.uint64(1)
        sparse = _SPARSE_COST * n_targets < stop - first
        entry = offsets[at - 1]
        while not sparse and entry + _FOUR <= offsets[at]:
            (a, b, c, d), (wa, wb, wc, wd) = _four(states, entry), _four(weights, entry)
            ta = tb = tc = td = _ZERO
            for column in range(first, stop):
                ta += transitions[action, a, column] * pull[column]
                tb += transitions[action, b, column] * pull[column]
                tc += transitions[action, c, column] * pull[column]
                td += transitions[action, d, column] * pull[column]
            future[a], future[b], future[c], future[d] = ta, tb, tc, td
            for column in range(first, stop):
                pulled = pull[column]
                counts.transitions[action, a, column] += wa * pulled
                counts.transitions[action, b, column] += wb * pulled
                counts.transitions[action, c, column] += wc * pulled
                counts.transitions[action, d, column] += wd * pulled
            entry += _FOUR
        for rest in range(entry, offsets[at]):
            source, weight, total = states[rest], weights[rest], _ZERO
            if sparse:
                for index in range(n_targets):
                    target = targets[index]
                    total += transitions[action, source, target] * pull[target]
                    counts.transitions[action, source, target] += weight * pull[target]
            else:
                for column in range(first, stop):
                    total += transitions[action, source, column] * pull[column]
                    counts.transitions[action, source, column] += weight * pull[column]
            future[source] = total
        for index in range(n_targets):
            pull[targets[index]] = _ZERO
    for entry in range(offsets[1]):
        counts.starts[outcomes[0], states[entry]] += weights[entry] * future[states[entry]]


def expect(parameters: HMM, run: Run, counts: HMM, counting: bool) -> tuple[float, float]:
    """The log-likelihood of a run, and the number of likely states at all positions together.
    If `counting`, its expected counts are added to `counts`."""
    return _expect(parameters, run, _room_for(parameters, run.bounds), counts, counting)


@kernel
def _expect(
    parameters: HMM, run: Run, beliefs: Beliefs, counts: HMM, counting: bool
) -> tuple[float, float]:
    log_likelihood, entries = 0.0, 0.0
    for sequence in range(len(run.bounds) - 1):
        start, end = run.bounds[sequence], run.bounds[sequence + 1]
        actions, outcomes = run.actions[start:end], run.outcomes[start:end]
        log_likelihood += _forward(parameters, actions, outcomes, beliefs)
        entries += beliefs.offsets[end - start]
        if counting:
            _backward(parameters, actions, outcomes, beliefs, counts)
    return log_likelihood, entries


def merge_losses(parameters: HMM, run: Run, occupancy: np.ndarray) -> np.ndarray:
    """The log-likelihood lost by merging each pair of states, to be added to its transpose.

    A position's likelihood is sum(a e b), where a is the belief before its outcome, e the chance
    of that outcome and b that of all later ones. Merging i and j at that position alone replaces
    their two terms by (a_i + a_j) e b, with e and b averaged by `occupancy`. That changes nothing
    if the states differ only in their past, only in their emissions, or only in their future.
    """
    n_states, beliefs = len(occupancy), _room_for(parameters, run.bounds)
    losses, ratios = np.zeros((n_states, n_states)), np.ones((n_states, n_states))
    arriving, uses = parameters.transitions.mT.copy(), np.zeros(n_states, np.int64)
    vectors = tuple(np.empty((6, n_states), np.float32))
    _weigh_merges(parameters, run, beliefs, occupancy, arriving, vectors, uses, losses, ratios)
    return losses - np.log(ratios)


@kernel
def _weigh_merges(
    parameters: HMM,
    run: Run,
    beliefs: Beliefs,
    occupancy: np.ndarray,
    arriving: np.ndarray,
    vectors: tuple,
    uses: np.ndarray,
    losses: np.ndarray,
    ratios: np.ndarray,
) -> None:
    """Multiply each pair's `ratios` by what its merge keeps of the likelihood. After so many
    `uses` of a state, its row is moved into `losses`."""
    transitions, emissions, _, blocks = parameters
    (actions, outcomes, bounds), n_states = run, len(occupancy)
    offsets, states, weights, _ = beliefs
    past, emitted, future, earlier, posterior, counted = vectors
    for sequence in range(len(bounds) - 1):
        start, end = bounds[sequence], bounds[sequence + 1]
        _forward(parameters, actions[start:end], outcomes[start:end], beliefs)
        future[:] = 1.0
        for at in range(end - 1, start, -1):
            action = np.uint64(min(actions[at], len(transitions) - 1))
            outcome = np.uint64(outcomes[at])
            first, stop = np.uint64(blocks[outcome, 0]), np.uint64(blocks[outcome, 1])
            for state in range(first, stop):
                past[state] = _ZERO
                emitted[state] = emissions[action, outcome, state]
            for entry in range(offsets[at - start - 1], offsets[at - start]):
                source, weight = states[entry], weights[entry]
                for state in range(first, stop):
                    past[state] += weight * transitions[action, source, state]
            total, mass, reach = _ZERO, _ZERO, _ZERO
            for state in range(first, stop):
                total += past[state] * emitted[state] * future[state]
                mass += past[state]
                reach += emitted[state] * future[state]
            for state in range(first, stop):
                future[state] /= total
                posterior[state] = past[state] * emitted[state] * future[state]
                counted[state] = 0
            for one in range(first, stop):
                if max(past[one] / mass, posterior[one]) > _NOTABLE:
                    counted[one] = 1
                    for other in range(first, stop):
                        share = occupancy[other] / (occupancy[one] + occupancy[other])
                        merged = (
                            (past[one] + past[other])
                            * (emitted[one] + share * (emitted[other] - emitted[one]))
                            * (future[one] + share * (future[other] - future[one]))
                        )
                        ratio = np.float32(1) - posterior[one] - posterior[other] + merged
                        ratio = min(max(ratio, _LEAST_RATIO), _MOST_RATIO)
                        ratios[one, other] *= np.float32(1) if counted[other] else ratio
                    uses[one] += 1
                    if uses[one] % _RATIOS_PER_LOGARITHM == 0:
                        for other in range(first, stop):
                            losses[one, other] -= np.log(ratios[one, other])
                            ratios[one, other] = 1.0
            low, high = np.uint64(0), np.uint64(n_states)
            if at > start + 1:
                previous = outcomes[at - 1]
                low, high = np.uint64(blocks[previous, 0]), np.uint64(blocks[previous, 1])
            for source in range(low, high):
                earlier[source] = _ZERO
            for state in range(first, stop):
                share = emitted[state] * future[state] * total / reach
                if share > _NEGLIGIBLE_BACKWARDS:
                    for source in range(low, high):
                        earlier[source] += share * arriving[action, state, source]
            future, earlier = earlier, future
