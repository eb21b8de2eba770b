"""Fitting a Q-network to targets by gradient descent."""

from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from psr_agents.q_network.inputs import SparseRows
from psr_gym.jit import kernel
from psr_gym.model.perceptron import Layer, activations

_LEARNING_RATE = 1e-3  # Adam's usual one.
_MOMENTUM_RATE, _VARIANCE_RATE = 0.1, 0.002  # Adam's 1 - β: memories of 10 and 500 batches.
_EPSILON = np.float32(1e-6)  # Adam's ε: a vanishing gradient is not scaled up to a full step.
_LEAST_SLOPE = np.float32(1e-15)  # Keeps unused weights from subnormal numbers, which are slow.
_AVERAGED_PART = 10  # Early on, the average spans the latest tenth, and so forgets the start.


class Descent:
    """A network in training by AdamW, with a moving average of its weights.

    An action's value is the product of the outputs with its row of `basis`. So an action that is
    seldom taken still follows what the rest teach about the state.

    Attributes:
        live: The layers that the gradient moves.
        averaged: Their moving average, which is far less noisy.
    """

    def __init__(self, widths: list[int], basis: np.ndarray, rng: np.random.Generator) -> None:
        self._widths, self._basis = [*widths, basis.shape[1]], basis
        size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(self._widths))
        self._rows = np.zeros((5, size), np.float32)  # `_adam` names them.
        self.live, self.averaged, self._gradient = map(self._layers, self._rows[:3])
        self._n_steps = 0
        for weights, _ in self.live[:-1]:
            weights[:] = rng.normal(size=weights.shape) / np.sqrt(len(weights))
        self._rows[1] = self._rows[0]

    def _layers(self, row: np.ndarray) -> list[Layer]:
        layers = []
        for inputs, outputs in pairwise(self._widths):
            block, row = np.split(row, [(inputs + 1) * outputs])
            layers.append((block[outputs:].reshape(inputs, outputs), block[:outputs]))
        return layers

    def assign(self, layers: list[Layer]) -> None:
        """Start from these layers."""
        self._rows[:2] = np.concatenate(
            [np.r_[biases, weights.ravel()] for weights, biases in layers]
        )

    def q_layers(self, unit: float = 1, level: float = 0) -> list[Layer]:
        """A copy of the averaged layers, with one output per action, times `unit` plus `level`."""
        *hidden, (weights, biases) = [(a.copy(), b.copy()) for a, b in self.averaged]
        return [*hidden, (weights @ self._basis.T * unit, self._basis @ biases * unit + level)]

    def gradient(
        self,
        inputs: np.ndarray | SparseRows,
        actions: np.ndarray,
        targets: np.ndarray,
        weights: Any = 1,
    ) -> list[Layer]:
        """Of half the mean squared error of the actions' values, at the live layers."""
        *values, outputs = activations(self.live, inputs)
        errors = self._basis[actions]
        errors *= ((np.vecdot(outputs, errors) - targets) * weights / len(actions))[:, None]
        for depth in reversed(range(len(values))):
            if isinstance(values[depth], SparseRows):
                values[depth].weight_gradient(errors, self._gradient[depth][0])
            else:
                np.matmul(values[depth].T, errors, out=self._gradient[depth][0])
            errors.sum(axis=0, out=self._gradient[depth][1])
            if depth:
                errors = errors @ self.live[depth][0].T
                errors *= values[depth] > 0
        return self._gradient

    def step(
        self,
        inputs: np.ndarray | SparseRows,
        actions: np.ndarray,
        targets: np.ndarray,
        decay: float,
        averaging: float,
        weights: Any = 1,
    ) -> None:
        """Descend on one batch. The weights shrink by the share `decay`, and the average moves
        towards them by the share `averaging`."""
        self.gradient(inputs, actions, targets, weights)
        self._n_steps += 1
        rate = _LEARNING_RATE * (1 - (1 - _VARIANCE_RATE) ** self._n_steps) ** 0.5
        averaging = max(averaging, _AVERAGED_PART / (_AVERAGED_PART + self._n_steps))
        _adam(self._rows, np.float32(rate), np.float32(decay), np.float32(averaging))


def input_scales(features: np.ndarray, space: Box) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the spread of the space's first features. Flags and probabilities stay as
    they are: scaling up the rare ones would amplify noise."""
    low = np.minimum(space.low[: features.shape[1]], features.min(0))
    high = np.maximum(space.high[: len(low)], features.max(0))
    centre, spread = np.zeros(len(low), np.float32), np.ones(len(low), np.float32)
    free = np.flatnonzero((low != 0) | (high != 1))
    values = features[:, free].astype(float)
    centre[free] = values.mean(axis=0)
    deviations = values.std(axis=0)
    spread[free] = np.where(deviations > 1e-20, deviations, np.abs(centre[free]).clip(1))
    return centre, spread


@kernel
def _adam(rows: np.ndarray, rate: np.float32, decay: np.float32, averaging: np.float32) -> None:
    live, averaged, gradient, momentum, variance = rows[0], rows[1], rows[2], rows[3], rows[4]
    for at in range(len(live)):
        slope = gradient[at] + _LEAST_SLOPE
        momentum[at] += np.float32(_MOMENTUM_RATE) * (slope - momentum[at])
        variance[at] += np.float32(_VARIANCE_RATE) * (slope * slope - variance[at])
        live[at] -= rate * momentum[at] / (np.sqrt(variance[at]) + _EPSILON)
        live[at] -= decay * live[at]
        averaged[at] += averaging * (live[at] - averaged[at])
