"""Q-learning of a network on a tracker's features, from stored episodes."""

import numpy as np

from psr_agents.descent import Descent
from psr_agents.q_network import QNetwork, activations
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.jit import kernel
from psr_gym.model.tracker import Tracker

_HIDDEN = [128, 64]
_TRACE = 0.7
_CHUNK_STEPS, _CHUNK_ENTRIES = 1 << 15, 1 << 24
_MAX_KEPT_BYTES = 3 << 29
_DECAY_PASSES = 6.0
_AVERAGED_BATCHES = 200


class QLearning:
    """Keeps one network in training while the data grow and the tracker changes.

    It takes a chunk of episodes at a time: their features, then targets from the averaged
    network, then one shuffled pass of descent.
    Each `fit` must be given the episodes of the previous one first, and unchanged.
    """

    def __init__(self, discount: float, rng: np.random.Generator) -> None:
        self.discount, self._rng = discount, rng
        self._features = _Features(None)

    def fit(self, tracker: Tracker, episodes: Episodes, n_samples: int) -> QNetwork:
        """Train on `n_samples` more steps drawn from the episodes, and return a new agent."""
        chunks = self._chunks(tracker, episodes)
        self._adapt(tracker, episodes, chunks[0])
        batch = 128 if episodes.n_steps < 100_000 else 256
        # Weights fade over a fixed number of passes, so more data bring less shrinkage.
        decay = batch / (_DECAY_PASSES * (episodes.n_steps + 20_000))
        while n_samples > 0:
            chunks = chunks or self._chunks(tracker, episodes)
            numbers = chunks.pop()
            chunk, inputs = episodes[numbers], self._features.of(episodes, numbers)
            before = chunk.step_positions
            inputs -= self._centre
            inputs /= self._spread
            values = activations(self._descent.q_layers(), inputs)[-1] * self._unit + self._level
            returns = lambda_returns(chunk, values, self.discount, _TRACE)
            targets = ((returns - self._level) / self._unit).astype(np.float32)
            order = self._rng.permutation(chunk.n_steps)[:n_samples]
            for steps in np.array_split(order, -(-len(order) // batch)):
                taken = inputs[before[steps]], chunk.action_indices[steps], targets[steps]
                self._descent.step(*taken, decay, 1 / _AVERAGED_BATCHES)
            n_samples -= chunk.n_steps
        *hidden, (weights, biases) = self._descent.q_layers()
        layers = [*hidden, (weights * self._unit, biases * self._unit + self._level)]
        layouts = Layout(tracker.feature_space), tracker.action_layout
        return QNetwork(*layouts, self._centre, self._spread, layers)

    def _chunks(self, tracker: Tracker, episodes: Episodes) -> list[np.ndarray]:
        """The episodes' numbers, dealt at random into groups of about equal size."""
        width = len(tracker.bounds()[0]) + tracker.action_layout.n
        n_chunks = -(-episodes.n_steps // min(_CHUNK_STEPS, _CHUNK_ENTRIES // width))
        return np.array_split(self._rng.permutation(len(episodes)), min(n_chunks, len(episodes)))

    def _adapt(self, tracker: Tracker, episodes: Episodes, numbers: np.ndarray) -> None:
        """Standardise inputs and values for this tracker and data, keeping what was learned."""
        earlier = self._features.of(episodes, numbers) if self._features.tracker else None
        if tracker is not self._features.tracker:
            self._features = _Features(tracker)
        features, n_actions = self._features.of(episodes, numbers), tracker.action_layout.n
        centre, spread = _standardisation(features, *tracker.bounds())
        nothing = np.zeros((len(features), n_actions), np.float32)
        returns = lambda_returns(episodes[numbers], nothing, self.discount, 1.0)
        level, unit = float(returns.mean()), float(returns.std()) or 1.0
        descent = Descent([len(centre), *_HIDDEN], n_actions, self._rng)
        if earlier is not None:
            # A policy that seldom fails has nearly constant returns; failing matters no less.
            unit = max(unit, self._unit)
            (weights, biases), *middle, (last_weights, last_biases) = self._descent.averaged
            n_same = _same_leading_columns(earlier, features)
            new = (features[:, n_same:] - centre[n_same:]) / spread[n_same:]
            old = (earlier[:, n_same:] - self._centre[n_same:]) / self._spread[n_same:]
            mapped, offsets = _regression(new, old @ weights[n_same:])
            kept = weights[:n_same] / self._spread[:n_same, None]
            first = (
                np.vstack([kept * spread[:n_same, None], mapped]),
                biases + offsets + (centre[:n_same] - self._centre[:n_same]) @ kept,
            )
            shift = (np.arange(n_actions + 1) == n_actions) * (self._level - level)
            last = last_weights * self._unit / unit, (last_biases * self._unit + shift) / unit
            descent.assign([first, *middle, last])
        self._descent = descent
        self._centre, self._spread, self._level, self._unit = centre, spread, level, unit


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


def _standardisation(
    features: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flags and probabilities stay as they are: scaling up the rare ones would amplify noise."""
    centre, spread = np.zeros(len(low), np.float32), np.ones(len(low), np.float32)
    free = np.flatnonzero((low != 0) | (high != 1))
    values = features[:, free].astype(float)
    centre[free] = values.mean(axis=0)
    deviations = values.std(axis=0)
    spread[free] = np.where(deviations > 1e-20, deviations, np.abs(centre[free]).clip(1))
    return centre, spread


def _same_leading_columns(first: np.ndarray, second: np.ndarray) -> int:
    width = min(first.shape[1], second.shape[1])
    return int(np.argmin([*(first[:, :width] == second[:, :width]).all(axis=0), False]))


def _regression(inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and offsets of a ridge regression."""
    means = inputs.mean(axis=0)
    centred = (inputs - means).astype(float)
    weights = np.linalg.solve(centred.T @ centred + np.eye(len(means)), centred.T @ outputs)
    return weights, outputs.mean(axis=0) - means @ weights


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
