"""One small network that scores each action from that action's own features."""

import math
from collections.abc import Sequence

import numpy as np

from psr_agents.agent import Agent
from psr_agents.q_network.basis import action_basis
from psr_agents.q_network.descent import Descent, input_scales
from psr_agents.rewards import conditioner
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.model.perceptron import Layer, activations, check_network, standardised
from psr_gym.storage import Record
from psr_gym.trackers.history.tracker import History

_HIDDEN = [64, 32]  # It runs once for each action at every step.
_BATCH = 128
_PASSES = 5  # Over all the steps in each fit, and as many again over those not yet seen.
_MIN_SAMPLES, _MAX_PASSES = 150_000, 100  # A new network needs the first to settle.
_MOST_STEPS = 250_000  # The latest so many are learned from, which bounds time and memory.
_DECAY_PASSES, _DECAY_STEPS = 8, 20_000  # Weights fade over so many passes of data and these.
_AVERAGING = 0.004  # The weights' moving average spans about 250 batches.


class ActionScorer(Agent):
    """A perceptron from the shared features, an action's own, and its `action_basis`, to the
    reward that the action is expected to pay.

    Args:
        centre, spread: Of the shared features, and then of one action's own.
    """

    description = "the reward that a network expects of each action"

    def __init__(
        self,
        observation_layout: Layout,
        action_layout: ActionLayout,
        n_shared: int,
        centre: np.ndarray,
        spread: np.ndarray,
        layers: Sequence[Layer],
    ) -> None:
        self.observation_layout, self.action_layout = observation_layout, action_layout
        self.n_shared, self.centre, self.spread, self.layers = n_shared, centre, spread, layers
        basis, n_own = action_basis(action_layout), len(centre) - n_shared
        if (
            min(n_shared, n_own) < 0
            or n_shared + n_own * action_layout.n != observation_layout.width
        ):
            raise ValueError("the network's inputs do not fit its spaces")
        check_network(centre, spread, layers, len(centre) + basis.shape[1], 1)
        weights, biases = layers[0]
        self._shared, self._own, by_term = np.split(weights, [n_shared, len(centre)])
        self._by_action = basis @ by_term + biases
        self._scales = [
            np.r_[part[:n_shared], np.tile(part[n_shared:], action_layout.n)]
            for part in (centre, spread)
        ]

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        inputs = standardised(np.atleast_2d(observation).astype(np.float32), *self._scales)
        own = inputs[:, self.n_shared :].reshape(len(inputs), self.action_layout.n, -1)
        hidden = own @ self._own + self._by_action
        hidden += (inputs[:, : self.n_shared] @ self._shared)[:, None]
        hidden = np.maximum(hidden, 0, out=hidden).reshape(-1, hidden.shape[2])
        return activations(self.layers[1:], hidden)[-1].reshape(*observation.shape[:-1], -1)

    def to_record(self) -> Record:
        names = "observation_layout", "action_layout", "n_shared", "centre", "spread", "layers"
        return {name: getattr(self, name) for name in names}


class ScorerLearner:
    """Keeps one `ActionScorer` in training on a tracker's features while the data grow."""

    def __init__(self, tracker: History, rng: np.random.Generator) -> None:
        self.tracker, self._rng, self._seen_steps = tracker, rng, 0
        self._basis = action_basis(tracker.action_layout)
        width = tracker.n_shared + tracker.n_own + self._basis.shape[1]
        self._descent = Descent([width, *_HIDDEN], np.ones((1, 1), np.float32), rng)

    def fit(self, episodes: Episodes) -> ActionScorer:
        """Train on, and return a new agent."""
        tracker, n_new = self.tracker, episodes.n_steps - self._seen_steps
        conditioned = conditioner(episodes)
        latest = episodes.latest(_MOST_STEPS)
        features, rewards = tracker.transform_taken(latest), conditioned(latest.rewards)
        n_samples = _PASSES * (latest.n_steps + min(n_new, latest.n_steps))
        if not self._seen_steps:
            self._scales = input_scales(features, tracker.feature_space)
            self._level, self._unit = float(rewards.mean()), float(rewards.std()) or 1.0
            n_samples = max(n_samples, min(_MIN_SAMPLES, _MAX_PASSES * latest.n_steps))
        self._seen_steps = episodes.n_steps
        features = standardised(features, *self._scales)
        targets = ((rewards - self._level) / self._unit).astype(np.float32)
        decay = _BATCH / (_DECAY_PASSES * (latest.n_steps + _DECAY_STEPS))
        only = np.zeros(_BATCH, np.int32)
        for steps in self._rng.integers(len(targets), size=(math.ceil(n_samples / _BATCH), _BATCH)):
            inputs = np.hstack([features[steps], self._basis[latest.action_indices[steps]]])
            self._descent.step(inputs, only, targets[steps], decay, _AVERAGING)
        layouts = Layout(tracker.feature_space), tracker.action_layout
        layers = self._descent.q_layers(self._unit, self._level)
        return ActionScorer(*layouts, tracker.n_shared, *self._scales, layers)
