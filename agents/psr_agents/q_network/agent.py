"""Action values as a small neural network."""

from collections.abc import Sequence

import numpy as np

from psr_agents.agent import Agent
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.model.perceptron import Layer, activations, check_network, standardised
from psr_gym.storage import Record


class QNetwork(Agent):
    """An agent whose action values come from a small neural network with ReLU layers.

    `train` and `FeatureLearning` make one, so you seldom call this constructor. It runs on NumPy.

    Args:
        observation_layout: Describes the features that the agent sees.
        action_layout: Numbers the actions.
        centre: What is subtracted from each feature.
        spread: What each feature is then divided by.
        layers: Each layer's weights, of shape `(inputs, outputs)`, and its biases.

    Raises:
        ValueError: If the shapes do not fit together.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("CartPole-v1"), 200, seed=0)
        >>> learning = psr_agents.FeatureLearning(0.9, np.random.default_rng(0))
        >>> tracker, network = learning.improve(episodes)
        >>> network.q_values(tracker.transform(episodes)[:3]).shape
        (3, 2)
    """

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
