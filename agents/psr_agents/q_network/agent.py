"""Action values as a small neural network."""

from collections.abc import Sequence

import numpy as np

from psr_agents.agent import Agent
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.storage import Record

_OUTLIER = 20  # Standard deviations.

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
        widths = [observation_layout.width, *(len(biases) for _, biases in layers)]
        shapes = [(widths[0],)] * 2 + [
            shape
            for at, width in enumerate(widths[1:])
            for shape in ((widths[at], width), (width,))
        ]
        arrays = [centre, spread, *(array for layer in layers for array in layer)]
        if not (
            [array.shape for array in arrays] == shapes
            and widths[-1] == action_layout.n
            and all(np.isfinite(array).all() for array in arrays)
            and (spread > 0).all()
        ):
            raise ValueError("the network's weights are not finite, or do not fit its spaces")

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        inputs = standardised(observation.astype(np.float32), self.centre, self.spread)
        return activations(self.layers, inputs)[-1]

    def to_record(self) -> Record:
        names = ("observation_layout", "action_layout", "centre", "spread", "layers")
        return {name: getattr(self, name) for name in names}


def standardised(features: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """With outliers cut off, since a network extrapolates them into absurd values."""
    inputs = features - centre
    inputs /= spread
    return np.maximum(np.minimum(inputs, _OUTLIER, out=inputs), -_OUTLIER, out=inputs)


def activations(layers: Sequence[Layer], inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, and then what each layer makes of them."""
    values = [inputs]
    for weights, biases in layers:
        if len(values) > 1:
            np.maximum(values[-1], 0, out=values[-1])
        values.append(values[-1] @ weights)
        values[-1] += biases
    return values
