"""Q-learning of a network on a tracker's features, from stored episodes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psr_agents.q_network.agent import QNetwork
from psr_agents.q_network.basis import action_basis
from psr_agents.q_network.descent import Descent, input_scales
from psr_agents.q_network.inputs import FeatureStore
from psr_agents.q_network.targets import ceiling, lambda_returns
from psr_agents.rewards import conditioner, usual_wait
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.model.perceptron import Layer, activations, standardised
from psr_gym.trackers.base import Tracker

_HIDDEN = [128, 64]  # Small enough to train on one core in NumPy.
# Targets are renewed about so many times in a pass, but at chunks of steps within these bounds.
_RENEWALS, _CHUNK_STEPS, _CHUNK_ENTRIES = 8, (1 << 13, 1 << 15), 1 << 24
# The passes are multiplied by these for all steps and for those not yet seen, so that training
# adds up to about the same whether the data come at once or in a dozen rounds.
_OLD_WEIGHT, _NEW_WEIGHT = 0.5, 4
_MOST_NEW = 0.3  # The share of the steps that count as new for a network that has been resting.
_MAX_PASSES = 50
_DECAY_STEPS = 20_000  # Added to the data's, so that weights do not vanish on little data.
_AVERAGED_PASSES, _MIN_AVERAGED_BATCHES = 0.25, 200  # The span of the weights' moving average.
_EARLY_SHARE = 0.25  # Of the steps, drawn again with a chance that falls as one over their time.
_MOST_RESCALING = 4  # Of a feature's weights, when its spread has grown.


class _Style(NamedTuple):
    """Settings for few `steps` and for many, with a line between. The more data stand behind the
    network, the more its own values count in the targets, and the larger the batches
    that it can use without overfitting.

    Attributes:
        decay_passes: Those over which the weights fade.
        fewest_samples: For one fit, however little data there is.
        tolerance: That of `lambda_returns`, for few actions.
    """

    steps: tuple[float, float]
    traces: tuple[float, float]
    decay_passes: tuple[float, float]
    passes: tuple[float, float]
    batches: tuple[float, float]
    fewest_samples: int
    tolerance: float


# A short horizon suits noisy problems, and a very long one leans on whole returns, which are
# noisy too. Both need weights that fade fast. Between them, rare rewards must be carried far
# by many exact steps.
_CAUTIOUS = _Style((5e4, 5e5), (0.8, 0.7), (1.5, 5), (3, 3), (128, 256), 40_000, math.inf)
_EXACT = _Style((5e4, 3e5), (0.9, 0.9), (40, 20), (5, 8), (128, 256), 300_000, 1)
_EXACT_HORIZONS = (50, 200)
_TRACED_HORIZON = 20  # The traces are for this horizon. A very long one stretches them alike.


class _Scales(NamedTuple):
    """The network sees (features - centre) / spread, and learns (value - level) / unit."""

    centre: np.ndarray
    spread: np.ndarray
    level: float
    unit: float


class QLearner:
    """Keeps one network in training while the data grow and the tracker changes.

    It takes a chunk of episodes at a time: their features, then targets from the averaged
    network, then one shuffled pass of descent. Where episodes are `endless`, it learns values
    relative to the reward per step.
    """

    _tracker: Tracker
    _descent: Descent
    _scales: _Scales

    def __init__(
        self,
        discount: float,
        rng: np.random.Generator,
        endless: bool = False,
        store: FeatureStore | None = None,
    ) -> None:
        self._store = store or FeatureStore()
        self.discount, self._rng, self._endless = discount, rng, endless
        self._deviation, self._seen_steps = 0.0, 0

    def fit(self, tracker: Tracker, episodes: Episodes, n_samples: int | None = None) -> QNetwork:
        """Train on `n_samples` more steps, by default a few passes, and return a new agent.

        The episodes of the previous call must come first, unchanged.
        """
        chunks = self._chunks(tracker, episodes)
        self._conditioned = conditioner(episodes)
        self._adapt(tracker, episodes[chunks[0]])
        centre, spread, level, unit = self._scales
        n_steps, horizon = episodes.n_steps, 1 / max(1 - self.discount, 1e-9)
        n_new = (
            min(n_steps - self._seen_steps, _MOST_NEW * n_steps) if self._seen_steps else n_steps
        )
        is_far = horizon > _EXACT_HORIZONS[1] and not self._endless
        style = _CAUTIOUS if is_far or horizon < _EXACT_HORIZONS[0] else _EXACT
        trace, fading, passes, batch = (
            float(np.interp(n_steps, style.steps, it)) for it in style[1:5]
        )
        # The best of many noisy values lies further above the rest by chance alone.
        tolerance = style.tolerance * max(math.log(tracker.action_layout.n), 1)
        if is_far:
            trace = 1 - (1 - trace) * _TRACED_HORIZON / horizon
            trace = max(trace, min(1 - 1 / (2 * usual_wait(episodes)), self.discount))
        if n_samples is None:
            n_samples = int(passes * (_OLD_WEIGHT * n_steps + _NEW_WEIGHT * n_new))
            n_samples = max(n_samples, min(style.fewest_samples, _MAX_PASSES * n_steps))
        self._seen_steps = n_steps
        decay = batch / (fading * (n_steps + _DECAY_STEPS))
        averaging = 1 / max(_MIN_AVERAGED_BATCHES, _AVERAGED_PASSES * episodes.n_steps / batch)
        highest = math.inf if self._endless else ceiling(self._paid(episodes), self.discount)
        while n_samples > 0:
            chunks = chunks or self._chunks(tracker, episodes)
            numbers = chunks.pop()
            chunk = self._paid(episodes[numbers])
            inputs = self._store.inputs(tracker, episodes, numbers, centre, spread)
            values = activations(self._descent.q_layers(unit, level), inputs)[-1]
            returns = lambda_returns(
                chunk, values, self.discount, trace, tolerance, self._endless, highest
            )
            targets, before = ((returns - level) / unit).astype(np.float32), chunk.step_positions
            errors = returns - values[before, chunk.action_indices]
            order, weights = self._drawn(chunk, errors, is_far)
            order = order[:n_samples]
            for steps in np.array_split(order, math.ceil(len(order) / batch)):
                taken = inputs.take(before[steps]), chunk.action_indices[steps], targets[steps]
                self._descent.step(*taken, decay, averaging, weights[steps])
            n_samples -= chunk.n_steps
        layouts = Layout(tracker.feature_space), tracker.action_layout
        return QNetwork(*layouts, centre, spread, self._descent.q_layers(unit, level))

    def _drawn(
        self, episodes: Episodes, errors: np.ndarray, is_far: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Steps to learn from, and a weight for each of the episodes' steps.

        Half are drawn by the size of their error and weighted down for it, which leaves the
        gradient unbiased and takes the noise of rare rewards out of it. A far horizon adds more
        of the early steps, which a long episode has too few of for the network to heed, although
        all that follows may depend on them.
        """
        rng, errors = self._rng, np.abs(errors) + 1e-30
        chances = (1 + errors / errors.mean()) / 2
        # Systematic sampling, which gives each step its due to within one draw.
        steps = np.searchsorted(np.cumsum(chances)[:-1], np.arange(len(chances)) + rng.random())
        if is_far:
            chosen = rng.integers(len(episodes), size=int(_EARLY_SHARE * len(steps)))
            times = (episodes.lengths[chosen] + 1) ** rng.random(len(chosen)) - 1
            steps = np.r_[steps, episodes.first_steps[chosen] + times.astype(int)]
        return rng.permutation(steps), (1 / chances).astype(np.float32)

    def _paid(self, episodes: Episodes) -> Episodes:
        return replace(episodes, rewards=self._conditioned(episodes.rewards))

    def _chunks(self, tracker: Tracker, episodes: Episodes) -> list[np.ndarray]:
        """The episodes' numbers, dealt at random into groups of about equal size."""
        width = tracker.feature_space.shape[0] + tracker.action_layout.n
        size = min(np.clip(episodes.n_steps // _RENEWALS, *_CHUNK_STEPS), _CHUNK_ENTRIES // width)
        n_chunks = math.ceil(episodes.n_steps / size)
        return np.array_split(self._rng.permutation(len(episodes)), min(n_chunks, len(episodes)))

    def _adapt(self, tracker: Tracker, sample: Episodes) -> None:
        """Fit the scales to this tracker and some episodes, keeping what was learned."""
        features = tracker.transform(sample)
        nothing = np.zeros((len(features), tracker.action_layout.n), np.float32)
        returns = lambda_returns(
            self._paid(sample), nothing, self.discount, 1.0, relative=self._endless
        )
        # A policy that seldom fails has nearly constant returns, but failing matters no less.
        self._deviation = max(self._deviation, float(returns.std()))
        scales = _Scales(
            *input_scales(features, tracker.feature_space),
            float(returns.mean()),
            self._deviation or 1.0,
        )
        descent = Descent(
            [features.shape[1], *_HIDDEN], action_basis(tracker.action_layout), self._rng
        )
        if hasattr(self, "_descent"):
            earlier = features if tracker is self._tracker else self._tracker.transform(sample)
            first, *middle, last = self._descent.averaged
            first = _carried_inputs(first, earlier, self._scales, features, scales)
            descent.assign([first, *middle, _carried_outputs(last, self._scales, scales)])
        self._tracker, self._descent, self._scales = tracker, descent, scales


def _carried_inputs(
    layer: Layer, earlier: np.ndarray, old: _Scales, features: np.ndarray, new: _Scales
) -> Layer:
    """A first layer that makes of `features` nearly what `layer` made of `earlier`.

    Leading features that are the same keep their weights. The rest get theirs by ridge regression.
    """
    weights, biases = layer
    width = min(earlier.shape[1], features.shape[1])
    n_same = np.argmin([*(earlier[:, :width] == features[:, :width]).all(axis=0), False])
    same, rest = slice(n_same), slice(n_same, None)
    # A feature that hardly varied before has untrained weights, which must not be blown up.
    kept = weights[same] / np.maximum(old.spread[same], new.spread[same] / _MOST_RESCALING)[:, None]
    biases = biases + (new.centre[same] - old.centre[same]) @ kept

    wanted = standardised(earlier[:, rest], old.centre[rest], old.spread[rest]) @ weights[rest]
    inputs = standardised(features[:, rest], new.centre[rest], new.spread[rest]).astype(float)
    means = inputs.mean(axis=0)
    inputs -= means
    fitted = np.linalg.solve(inputs.T @ inputs + np.eye(len(means)), inputs.T @ wanted)
    weights = np.vstack([kept * new.spread[same, None], fitted])
    return weights, biases + wanted.mean(axis=0) - means @ fitted


def _carried_outputs(layer: Layer, old: _Scales, new: _Scales) -> Layer:
    """A last layer that gives the same values on the new scale."""
    weights, biases = (array * (old.unit / new.unit) for array in layer)
    biases[-1] += (old.level - new.level) / new.unit
    return weights, biases
