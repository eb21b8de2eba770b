"""Reducing a PSR to its linear dimension."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from psr_gym import checks
from psr_gym.model.operators import Operators
from psr_gym.model.psr import PSR

_TOLERANCE = 1e-9
_ROUNDING = 1e-13

Images = Callable[[Operators, np.ndarray], Iterator[np.ndarray]]


def minimise(model: PSR, keep_rewards: bool = True) -> PSR:
    """Shrink a model's state to the fewest dimensions that give the same predictions.

    It removes the directions of the state that no history reaches, and then those that make no
    difference to any prediction. This is exact, so it suits models from `PSR.from_pomdp` and
    `Pair.tensor`. Noise usually fills every dimension of a learned model, which then comes back
    unchanged; limit the learner's number of states or its rank instead.

    Args:
        model: The model to shrink.
        keep_rewards: Whether to keep the model's `reward_vectors`, if it has any. They can need
            dimensions that no observation does. With False, expected rewards become the training
            data's mean for each action and outcome, which is 0 for `PSR.from_pomdp`.

    Returns:
        A model of the same or a lower `rank`. Its state need not be a belief any more.

    Raises:
        ValueError: If `model` is not a `PSR`.
        LimitError: If the smaller model's dense matrices would take more than 4 GiB.

    Examples:
        Five states that all show the same observation need only one dimension.

        >>> from psr_gym.envs.pomdp import random_pomdp
        >>> pomdp = random_pomdp(n_states=5, n_actions=2, n_observations=1, seed=0)
        >>> model = psr_gym.PSR.from_pomdp(pomdp)
        >>> model.rank, psr_gym.minimise(model, keep_rewards=False).rank
        (5, 1)
    """
    if not isinstance(model, PSR):
        raise ValueError(f"model must be a PSR, not {type(model).__name__}")
    if not keep_rewards and model.reward_vectors is not None:
        model = replace(model, reward_vectors=None)
    return _observable_part(_reachable_part(model))


def _reachable_part(model: PSR) -> PSR:
    starts = np.vstack([model.initial_state, model.opening_states])
    kept, expand = _pivots(_closure(starts, model.operators, _successors))
    if len(kept) == model.rank:
        return model
    if not np.allclose(model.resting_state[kept] @ expand, model.resting_state):
        model = replace(model, resting_state=_average_state(model))
    return _change_coordinates(model, np.eye(model.rank)[:, kept], expand)


def _observable_part(model: PSR) -> PSR:
    rewards = [] if model.reward_vectors is None else list(model.reward_vectors)
    seeds = np.array([model.normalizer, *rewards])
    kept, merge = _pivots(_closure(seeds, model.operators, _longer_tests))
    if len(kept) == model.rank:
        return model
    return _change_coordinates(model, merge.T, np.eye(model.rank)[kept])


def _blocks(operators: Operators) -> Iterator[tuple[slice, np.ndarray]]:
    """The nonzero operators, scaled alike, so that a rare outcome counts as much as any other."""
    for action, outcome in np.ndindex(operators.table.shape):
        columns, values = operators.block(action, outcome)
        if values.any():
            yield columns, values / np.abs(values).max()


def _successors(operators: Operators, states: np.ndarray) -> Iterator[np.ndarray]:
    for columns, values in _blocks(operators):
        following = np.zeros_like(states)
        following[:, columns] = states @ values
        yield following


def _longer_tests(operators: Operators, tests: np.ndarray) -> Iterator[np.ndarray]:
    for columns, values in _blocks(operators):
        yield tests[:, columns] @ values.T


def _closure(seeds: np.ndarray, operators: Operators, images: Images) -> np.ndarray:
    """Orthonormal rows that span the seeds, their images, the images of those, and so on."""
    size = operators.rank
    basis = np.zeros((0, size))
    waiting = seeds / np.abs(seeds).max(axis=1, keepdims=True).clip(1e-300)
    while True:
        for _ in range(2):  # The second pass removes the rounding of the first.
            waiting = waiting - waiting @ basis.T @ basis
        _, strengths, directions = np.linalg.svd(waiting, full_matrices=False)
        if strengths[0] <= _TOLERANCE:
            break
        # Weak directions wait, since their rounding errors would pass for new directions.
        fresh = directions[strengths > max(strengths[0] / 100, _TOLERANCE)]
        basis = np.vstack([basis, fresh])
        if len(basis) >= size:
            break
        parts = [strengths[:, None] * directions]
        for image in images(operators, fresh):
            parts.append(image)
            if len(parts) * len(fresh) > 4 * size:
                parts = [np.linalg.qr(np.vstack(parts), mode="r")]
        waiting = np.vstack(parts)
    return basis


def _pivots(basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some coordinates, and rows with the same span that are the identity on them.

    Unlike a rotation, this keeps zeros exact, so the filter does not drift on long episodes.
    """
    kept = np.sort(qr(basis, mode="r", pivoting=True)[1][: len(basis)])
    rows = np.linalg.solve(basis[:, kept], basis)
    return kept, np.where(np.abs(rows) < _ROUNDING, 0.0, rows)


def _average_state(model: PSR) -> np.ndarray:
    """The mean state over the first steps of uniform play, which mixes reachable states only."""
    step = np.zeros((model.rank, model.rank))
    for action, outcome in np.ndindex(model.operators.table.shape):
        columns, values = model.operators.block(action, outcome)
        step[:, columns] += values / model.codec.n_inputs
    states = [model.initial_state]
    for _ in range(model.rank):
        states.append(states[-1] @ step)
    total = np.sum(states, axis=0)
    return total / (total @ model.normalizer)


def _change_coordinates(model: PSR, reduce: np.ndarray, expand: np.ndarray) -> PSR:
    """The model whose state is `state @ reduce`, for which `new state @ expand` stands in."""
    shape = (*model.operators.table.shape, len(expand), len(expand))
    checks.allocation("the minimal model's operators", *shape)
    matrices = np.empty(shape)
    for action, outcome in np.ndindex(shape[:2]):
        columns, values = model.operators.block(action, outcome)
        matrices[action, outcome] = expand @ values @ reduce[columns]
    return replace(
        model,
        operators=Operators.dense(matrices),
        normalizer=expand @ model.normalizer,
        initial_state=model.initial_state @ reduce,
        opening_states=model.opening_states @ reduce,
        resting_state=model.resting_state @ reduce,
        state_bounds=_bounds(model, reduce),
        reward_vectors=None if model.reward_vectors is None else model.reward_vectors @ expand.T,
    )


def _bounds(model: PSR, reduce: np.ndarray) -> np.ndarray:
    """A box around `state @ reduce`, for every normalised state within the model's bounds."""
    ends = model.state_bounds[:, :, None] * reduce
    low, high = ends.min(axis=0).sum(axis=0), ends.max(axis=0).sum(axis=0)
    if (model.state_bounds >= 0).all() and (model.normalizer > 0).all():
        corners = reduce / model.normalizer[:, None]  # The states lie in a simplex.
        low, high = np.maximum(low, corners.min(axis=0)), np.minimum(high, corners.max(axis=0))
    return np.array([low, high])
