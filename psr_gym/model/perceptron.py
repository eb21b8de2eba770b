"""Small neural networks as plain arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

OUTLIER = 20  # Standard deviations.

Layer = tuple[np.ndarray, np.ndarray]
"""Weights of shape (inputs, outputs), and biases."""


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
    """The inputs, and then what each layer makes of them. They may be sparse."""
    values = [inputs]
    for weights, biases in layers:
        if len(values) > 1:
            np.maximum(values[-1], 0, out=values[-1])
        values.append(values[-1] @ weights)
        values[-1] += biases
    return values
