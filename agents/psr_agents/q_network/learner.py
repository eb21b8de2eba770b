"""Q-learning of a network on a tracker's features, from stored episodes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from psr_agents.q_network.agent import Layer, QNetwork, activations, standardised
from psr_agents.q_network.descent import Descent
from psr_agents.rewards import conditioner, waits
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.jit import kernel
from psr_gym.trackers.base import Tracker

_HIDDEN = [128, 64]  # Small enough to train on one core in NumPy.
_CHUNK_STEPS, _CHUNK_ENTRIES = 1 << 15, 1 << 24  # Targets are renewed this often, within memory.
_MAX_KEPT_BYTES = 3 << 29  # Features beyond this are computed again when needed.
# Settings for few steps and for many, with a line between. The more data stand behind the network,
# the more its own values count in the targets, the slower its weights fade, and the more passes
# and the larger batches it can use without overfitting.
_STEPS, _TRACES, _DECAY_PASSES = (5e4, 5e5), (0.8, 0.4), (1.5, 6.0)
_PASSES, _BATCHES = (3, 7), (128, 384)
# The passes are multiplied by these for all steps and for those not yet seen, so that training
# adds up to about the same whether the data come at once or in a dozen rounds.
_OLD_WEIGHT, _NEW_WEIGHT = 0.5, 4
_MIN_SAMPLES, _MAX_PASSES = 40_000, 50  # Descent has hardly begun before the first.
_DECAY_STEPS = 20_000  # Added to the data's, so that weights do not vanish on little data.
_AVERAGED_PASSES, _MIN_AVERAGED_BATCHES = 0.25, 200  # The span of the weights' moving average.
_TRACED_DISCOUNT = 0.95  # The traces are for this horizon. A longer one stretches them alike.
_EARLY_SHARE = 0.25  # Of the steps, drawn again with a chance that falls as one over their time.
_MOST_RESCALING = 4  # Of a feature's weights, when its spread has grown.


class _Scales(NamedTuple):
    """The network sees (features - centre) / spread, and learns (value - level) / unit."""

    centre: np.ndarray
    spread: np.ndarray
    level: float
    unit: float


class QLearner:
    """Keeps one network in training while the data grow and the tracker changes.

    It takes a chunk of episodes at a time: their features, then targets from the averaged
    network, then one shuffled pass of descent.
    """

    _features: "_Features"
    _descent: Descent
    _scales: _Scales

    def __init__(self, discount: float, rng: np.random.Generator) -> None:
        self.discount, self._rng = discount, rng
        self._deviation, self._seen_steps = 0.0, 0

    def fit(self, tracker: Tracker, episodes: Episodes, n_samples: int | None = None) -> QNetwork:
        """Train on `n_samples` more steps, by default a few passes, and return a new agent.

        The episodes of the previous call must come first, unchanged.
        """
        chunks = self._chunks(tracker, episodes)
        self._conditioned = conditioner(episodes)
        self._adapt(tracker, episodes, chunks[0])
        centre, spread, level, unit = self._scales
        n_steps, n_new = episodes.n_steps, episodes.n_steps - self._seen_steps
        trace, fading, passes, batch = (
            float(np.interp(n_steps, _STEPS, ends))
            for ends in (_TRACES, _DECAY_PASSES, _PASSES, _BATCHES)
        )
        is_far = self.discount > _TRACED_DISCOUNT
        if is_far:
            trace = 1 - (1 - trace) * (1 - self.discount) / (1 - _TRACED_DISCOUNT)
            wait = float(np.median(waits(episodes)))
            trace = max(trace, min(1 - 1 / (2 * wait), self.discount))
        if n_samples is None:
            n_samples = int(passes * (_OLD_WEIGHT * n_steps + _NEW_WEIGHT * n_new))
            n_samples = max(n_samples, min(_MIN_SAMPLES, _MAX_PASSES * n_steps))
        self._seen_steps = n_steps
        decay = batch / (fading * (n_steps + _DECAY_STEPS))
        averaging = 1 / max(_MIN_AVERAGED_BATCHES, _AVERAGED_PASSES * episodes.n_steps / batch)
        while n_samples > 0:
            chunks = chunks or self._chunks(tracker, episodes)
            numbers = chunks.pop()
            chunk = self._paid(episodes[numbers])
            inputs = standardised(self._features.of(episodes, numbers), centre, spread)
            values = activations(self._descent.q_layers(), inputs)[-1] * unit + level
            returns = lambda_returns(chunk, values, self.discount, trace)
            targets, before = ((returns - level) / unit).astype(np.float32), chunk.step_positions
            order = self._rng.permutation(self._drawn(chunk, is_far))[:n_samples]
            for steps in np.array_split(order, math.ceil(len(order) / batch)):
                taken = inputs[before[steps]], chunk.action_indices[steps], targets[steps]
                self._descent.step(*taken, decay, averaging)
            n_samples -= chunk.n_steps
        *hidden, (weights, biases) = self._descent.q_layers()
        layers = [*hidden, (weights * unit, biases * unit + level)]
        layouts = Layout(tracker.feature_space), tracker.action_layout
        return QNetwork(*layouts, centre, spread, layers)

    def release(self) -> None:
        """Free the features that were kept. They are computed again if needed."""
        if hasattr(self, "_features"):
            self._features = _Features(self._features.tracker)

    def _drawn(self, episodes: Episodes, is_far: bool) -> np.ndarray:
        """Each step once. A far horizon adds more of the early ones, which a long episode has too
        few of for the network to heed, although all that follows may depend on them."""
        steps = np.arange(episodes.n_steps)
        if not is_far:
            return steps
        chosen = self._rng.integers(len(episodes), size=int(_EARLY_SHARE * len(steps)))
        times = (episodes.lengths[chosen] + 1) ** self._rng.random(len(chosen)) - 1
        return np.r_[steps, episodes.first_steps[chosen] + times.astype(int)]

    def _paid(self, episodes: Episodes) -> Episodes:
        return replace(episodes, rewards=self._conditioned(episodes.rewards))

    def _chunks(self, tracker: Tracker, episodes: Episodes) -> list[np.ndarray]:
        """The episodes' numbers, dealt at random into groups of about equal size."""
        width = tracker.feature_space.shape[0] + tracker.action_layout.n
        n_chunks = -(-episodes.n_steps // min(_CHUNK_STEPS, _CHUNK_ENTRIES // width))
        return np.array_split(self._rng.permutation(len(episodes)), min(n_chunks, len(episodes)))

    def _adapt(self, tracker: Tracker, episodes: Episodes, numbers: np.ndarray) -> None:
        """Fit the scales to this tracker and some episodes, keeping what was learned."""
        earlier = self._features.of(episodes, numbers) if hasattr(self, "_descent") else None
        if earlier is None or tracker is not self._features.tracker:
            self._features = _Features(tracker)
        features, n_actions = self._features.of(episodes, numbers), tracker.action_layout.n
        nothing = np.zeros((len(features), n_actions), np.float32)
        returns = lambda_returns(self._paid(episodes[numbers]), nothing, self.discount, 1.0)
        # A policy that seldom fails has nearly constant returns, but failing matters no less.
        self._deviation = max(self._deviation, float(returns.std()))
        input_scales = _input_scales(features, tracker.feature_space)
        scales = _Scales(*input_scales, float(returns.mean()), self._deviation or 1.0)
        descent = Descent([features.shape[1], *_HIDDEN], n_actions, self._rng)
        if earlier is not None:
            first, *middle, last = self._descent.averaged
            first = _carried_inputs(first, earlier, self._scales, features, scales)
            descent.assign([first, *middle, _carried_outputs(last, self._scales, scales)])
        self._descent, self._scales = descent, scales


class _Features:
    """A tracker's features of numbered episodes, which are kept for as long as there is room."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._kept: dict[int, np.ndarray] = {}
        self._room = _MAX_KEPT_BYTES

    def of(self, episodes: Episodes, numbers: np.ndarray) -> np.ndarray:
        """A new array with a row for each position of these episodes."""
        fresh: dict[int, np.ndarray] = {}
        if missing := [number for number in numbers.tolist() if number not in self._kept]:
            rows = self.tracker.transform(chosen := episodes[missing])
            fresh = dict(zip(missing, np.split(rows, chosen.first_positions[1:]), strict=True))
            if rows.nbytes <= self._room:
                self._room -= rows.nbytes
                self._kept |= fresh
        return np.concatenate([(fresh if n in fresh else self._kept)[n] for n in numbers.tolist()])


def _input_scales(features: np.ndarray, space: Box) -> tuple[np.ndarray, np.ndarray]:
    """Flags and probabilities stay as they are: scaling up the rare ones would amplify noise."""
    low, high = np.minimum(space.low, features.min(0)), np.maximum(space.high, features.max(0))
    centre, spread = np.zeros(len(low), np.float32), np.ones(len(low), np.float32)
    free = np.flatnonzero((low != 0) | (high != 1))
    values = features[:, free].astype(float)
    centre[free] = values.mean(axis=0)
    deviations = values.std(axis=0)
    spread[free] = np.where(deviations > 1e-20, deviations, np.abs(centre[free]).clip(1))
    return centre, spread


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


def lambda_returns(
    episodes: Episodes, values: np.ndarray, discount: float, trace: float
) -> np.ndarray:
    """Peng's Q(lambda) target for each step, from the (positions, actions) values.

    G_t = r_t + gamma ((1 - lambda) max_a Q(s_t+1, a) + lambda G_t+1), over the allowed actions.
    It takes no correction for exploring actions, which leaves it a little cautious, and far
    steadier than the one-step target.
    """
    allowed = episodes.allowed != 0
    allowed |= ~allowed.any(axis=1, keepdims=True)
    best = np.where(allowed, values, -np.inf).max(axis=1)[episodes.step_positions + 1]
    best = np.where(episodes.terminal_steps, 0.0, best.astype(float))
    return _fold_back(episodes.rewards.astype(float), best, episodes.lengths, discount, trace)


@kernel
def _fold_back(
    rewards: np.ndarray, best: np.ndarray, lengths: np.ndarray, discount: float, trace: float
) -> np.ndarray:
    returns, stop = np.empty(len(rewards)), 0
    for length in lengths:
        stop += length
        later = best[stop - 1]
        for step in range(stop - 1, stop - length - 1, -1):
            later = rewards[step] + discount * ((1 - trace) * best[step] + trace * later)
            returns[step] = later
    return returns
