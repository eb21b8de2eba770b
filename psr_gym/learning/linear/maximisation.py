"""Expectation-maximisation for a linear system with known regimes (Shumway and Stoffer, 1982)."""

from typing import NamedTuple

import numpy as np

from psr_gym.jit import kernel
from psr_gym.trackers.kalman import LinearSystem, run_filter

_PRIOR_STEPS = 0.1  # Draw a rare regime's dynamics towards those of all steps.
_PRIOR_NOISE_STEPS = 2
_CONVERGED = 3e-4  # Nats for each step.
_LEAST_VARIANCE = 1e-6  # Of standardised quantities. It keeps every covariance invertible.


class Signals(NamedTuple):
    """What `Sensors` read at each position of some episodes."""

    regimes: np.ndarray
    inputs: np.ndarray
    readings: np.ndarray


class States(NamedTuple):
    """The hidden state at each position, given all of its episode.

    Attributes:
        crosses: Its covariance with the state before it.
    """

    means: np.ndarray
    covariances: np.ndarray
    crosses: np.ndarray


def maximised(
    means: np.ndarray, signals: Signals, n_regimes: int, iterations: int
) -> tuple[LinearSystem, float]:
    """From a first guess of the states: a system, and the mean log-likelihood under it."""
    certain = np.zeros((len(means), means.shape[1], means.shape[1]))
    states, likelihood = States(means, certain, certain), -np.inf
    for _ in range(iterations):
        system, earlier = likeliest_system(states, signals, n_regimes), likelihood
        states, likelihood = expected_states(system, signals)
        if likelihood < earlier + _CONVERGED:
            break
    return system, likelihood


def expected_states(system: LinearSystem, signals: Signals) -> tuple[States, float]:
    """By the Rauch-Tung-Striebel smoother. Also the log-likelihood of a position, on average."""
    copies, rank = np.zeros(len(signals.regimes), np.int32), system.noises.shape[1]
    priors, beliefs, likelihoods = run_filter(*system, system.start(1), copies, *signals)
    moved = system.dynamics[signals.regimes[1:], :, :rank] @ beliefs[:-1, :rank]
    gains = np.linalg.solve(priors[1:, :rank], moved)
    _smooth(beliefs, priors, gains)
    crosses = np.concatenate([np.zeros((1, rank, rank)), beliefs[1:, :rank] @ gains])
    return States(beliefs[:, rank], beliefs[:, :rank], crosses), float(likelihoods.mean())


def likeliest_system(states: States, signals: Signals, n_regimes: int) -> LinearSystem:
    rank, is_step = states.means.shape[1], signals.regimes > 0
    earlier = np.roll(states.means, 1, axis=0) * is_step[:, None]
    joint = np.hstack([states.means, earlier, signals.inputs])
    members = (signals.regimes == np.arange(n_regimes)[:, None]).astype(float)
    moments = np.array([own.T @ own for own in (joint[each > 0] for each in members)])
    now, before = slice(rank), slice(rank, 2 * rank)
    crosses = np.tensordot(members, states.crosses, 1)
    moments[:, now, now] += np.tensordot(members, states.covariances, 1)
    moments[:, now, before] += crosses
    moments[:, before, now] += crosses.mT
    moments[1:, before, before] += np.tensordot(members[1:, 1:], states.covariances[:-1], 1)

    counts, usual = members.sum(axis=1), moments[1:].sum(axis=0) / is_step.sum()
    moments[1:] += _PRIOR_STEPS * usual
    dynamics, noises = map(np.array, zip(*(_regressed(it, rank) for it in moments), strict=True))
    noises += _PRIOR_NOISE_STEPS * _regressed(usual, rank)[1]
    noises = noises / (counts + _PRIOR_NOISE_STEPS)[:, None, None] + _LEAST_VARIANCE * np.eye(rank)

    emission, errors = [], []
    for readings in signals.readings.T:
        known = ~np.isnan(readings)
        joint = np.column_stack([readings, states.means, signals.inputs])[known]
        moment = joint.T @ joint
        moment[1 : rank + 1, 1 : rank + 1] += np.tensordot(known, states.covariances, 1)
        weights, error = _regressed(moment / known.sum(), 1)
        emission.append(weights[0])
        errors.append(max(error.item(), _LEAST_VARIANCE))
    return LinearSystem(dynamics, noises, np.array(emission), np.array(errors))


def _regressed(moment: np.ndarray, n_targets: int) -> tuple[np.ndarray, np.ndarray]:
    """From the second moments of targets and then regressors: the weights, and what is left."""
    targets, given = slice(n_targets), slice(n_targets, None)
    weights = moment[targets, given] @ np.linalg.pinv(moment[given, given], 1e-10, hermitian=True)
    left = moment[targets, targets] - weights @ moment[given, targets]
    return weights, (left + left.T) / 2


@kernel
def _smooth(beliefs: np.ndarray, priors: np.ndarray, gains: np.ndarray) -> None:
    """Correct each filtered belief, in place, by how the next one differs from its prior."""
    rank = beliefs.shape[2]
    carried = np.empty((rank + 1, rank))
    for at in range(len(beliefs) - 2, -1, -1):
        for row in range(rank + 1):
            for column in range(rank):
                carried[row, column] = 0
                for inner in range(rank):
                    news = beliefs[at + 1, row, inner] - priors[at + 1, row, inner]
                    carried[row, column] += news * gains[at, inner, column]
        for row in range(rank):
            beliefs[at, rank, row] += carried[rank, row]
            for column in range(rank):
                for inner in range(rank):
                    beliefs[at, row, column] += gains[at, inner, row] * carried[inner, column]
