"""Fitting a Q-network to targets by gradient descent."""

from itertools import pairwise

import numpy as np

from psr_agents.q_network.agent import Layer, activations
from psr_gym.jit import kernel

_LEARNING_RATE = 1e-3  # Adam's usual one.
_MOMENTUM_RATE, _VARIANCE_RATE = 0.1, 0.002  # Adam's 1 - β: memories of 10 and 500 batches.
_EPSILON = np.float32(1e-6)  # Adam's ε: a vanishing gradient is not scaled up to a full step.
_LEAST_SLOPE = np.float32(1e-15)  # Keeps unused weights from subnormal numbers, which are slow.
_AVERAGED_PART = 10  # Early on, the average spans the latest tenth, and so forgets the start.


class Descent:
    """A network in training by AdamW, with a moving average of its weights.

    The last output is a value shared by all actions, and the others are added to it, so an
    action that is seldom taken still follows what the rest teach about the state.

    Attributes:
        live: The layers that the gradient moves.
        averaged: Their moving average, which is far less noisy.
    """

    def __init__(self, widths: list[int], n_actions: int, rng: np.random.Generator) -> None:
        self._widths = [*widths, n_actions + 1]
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

    def q_layers(self) -> list[Layer]:
        """A copy of the averaged layers, with one output per action."""
        *hidden, (weights, biases) = [(a.copy(), b.copy()) for a, b in self.averaged]
        return [*hidden, (weights[:, :-1] + weights[:, -1:], biases[:-1] + biases[-1])]

    def gradient(self, inputs: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> list[Layer]:
        """Of half the mean squared error of the actions' values, at the live layers."""
        *values, outputs = activations(self.live, inputs)
        taken = np.arange(len(actions)), actions
        errors = np.zeros_like(outputs)
        errors[taken] = errors[:, -1] = (outputs[taken] + outputs[:, -1] - targets) / len(actions)
        for depth in reversed(range(len(values))):
            np.matmul(values[depth].T, errors, out=self._gradient[depth][0])
            errors.sum(axis=0, out=self._gradient[depth][1])
            if depth:
                errors = errors @ self.live[depth][0].T
                errors *= values[depth] > 0
        return self._gradient

    def step(
        self,
        inputs: np.ndarray,
        actions: np.ndarray,
        targets: np.ndarray,
        decay: float,
        averaging: float,
    ) -> None:
        """Descend on one batch. The weights shrink by the share `decay`, and the average moves
        towards them by the share `averaging`."""
        self.gradient(inputs, actions, targets)
        self._n_steps += 1
        rate = _LEARNING_RATE * (1 - (1 - _VARIANCE_RATE) ** self._n_steps) ** 0.5
        averaging = max(averaging, _AVERAGED_PART / (_AVERAGED_PART + self._n_steps))
        _adam(self._rows, np.float32(rate), np.float32(decay), np.float32(averaging))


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
