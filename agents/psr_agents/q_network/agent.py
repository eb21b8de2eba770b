"""Action values as a small neural network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from psr_agents.agent import Agent
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.storage import Record

OUTLIER = 20  # Standard deviations.

Layer = tuple[np.ndarray, np.ndarray]
"""Weights of shape (inputs, outputs), and biases."""


class QNetwork(Agent):
    """A perceptron with rectified hidden layers, from standardised features to values."""

    description = "a Q-network"

    def __init__(
        self,
        observation_layout: Layout,
        action_layout: ActionLayout,
        centre: np.ndarray,
        spread: np.ndarray,
        layers: Sequence[Layer],
    ) -> None:
        self.observation_layout, self.action_layout = observation_layout, action_layout
        self.centre, self.spread, self.layers = centre, spread, layers
        check_network(centre, spread, layers, observation_layout.width, action_layout.n)
        if len(centre) != observation_layout.width:
            raise ValueError("the network's scales do not fit its spaces")

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        inputs = standardised(observation.astype(np.float32), self.centre, self.spread)
        return activations(self.layers, inputs)[-1]

    def to_record(self) -> Record:
        names = ("observation_layout", "action_layout", "centre", "spread", "layers")
        return {name: getattr(self, name) for name in names}


def check_network(
    centre: np.ndarray, spread: np.ndarray, layers: Sequence[Layer], n_inputs: int, n_outputs: int
) -> None:
    widths = [n_inputs, *(len(biases) for _, biases in layers)]
    shapes: list[tuple] = [(len(centre),)] * 2
    shapes += [shape for pair in pairwise(widths) for shape in (pair, pair[1:])]
    arrays = [centre, spread, *(array for layer in layers for array in layer)]
    if not (
        [array.shape for array in arrays] == shapes
        and widths[-1] == n_outputs
        and all(np.isfinite(array).all() for array in arrays)
        and (spread > 0).all()
    ):
        raise ValueError("the network's weights are not finite, or do not fit its spaces")


def standardised(features: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """With outliers cut off, since a network extrapolates them into absurd values."""
    inputs = features - centre
    inputs /= spread
    return np.maximum(np.minimum(inputs, OUTLIER, out=inputs), -OUTLIER, out=inputs)


def activations(layers: Sequence[Layer], inputs: Any) -> list:
    """The inputs, and then what each layer makes of them. They may be `SparseRows`."""
    values = [inputs]
    for weights, biases in layers:
        if len(values) > 1:
            np.maximum(values[-1], 0, out=values[-1])
        values.append(values[-1] @ weights)
        values[-1] += biases
    return values
