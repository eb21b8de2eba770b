"""An input-output HMM whose states show normally distributed measurements."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import xlogy

from psr_gym import checks
from psr_gym.data.episodes import Episodes, require_episodes
from psr_gym.data.rows import number_rows
from psr_gym.data.shards import Shards
from psr_gym.data.symbols.clusters import fences_of
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.base import Learner
from psr_gym.learning.latent.counts import LatentCounts
from psr_gym.model.gaussians import Gaussians
from psr_gym.model.psr import PSR
from psr_gym.model.smoothing import smooth

MAX_READINGS = 32  # A covariance has about half their square of entries to estimate.
_FIRST_STATES, _MOST_STATES = 16, 64  # The search starts again from twice as many if all are kept.
_STEPS_PER_STATE = 30
_SEARCH_STEPS = 20_000  # Bounds the time of the search. The last passes read all the data.
_FIRST_PASSES, _MERGED_PASSES, _LAST_PASSES = 8, 2, 50
_CONVERGED = 1e-5  # Nats for each step.
_PATIENCE = 2  # Merges in a row that make the model worse, after which the search ends.
_PRIOR_COUNT = 0.1  # Spread over each distribution.
_LEAST_VARIANCE = 1e-6  # Of a standardised reading.


class Data(NamedTuple):
    """At each position: the input, or `OPENING`; the standardised readings; and a number for the
    input with all else that was seen, or -1."""

    inputs: np.ndarray
    readings: np.ndarray
    labels: np.ndarray
    label_inputs: np.ndarray

    def beginning(self, positions: int) -> Self:
        inputs, readings, labels = (part[:positions] for part in self[:3])
        return self._replace(inputs=inputs, readings=readings, labels=labels)


class Counts(NamedTuple):
    """Expected sufficient statistics. `moments` are those of a 1 and the readings."""

    transitions: np.ndarray
    starts: np.ndarray
    labels: np.ndarray
    moments: np.ndarray

    def merged(self, one: int, other: int) -> Self:
        keep = np.delete(np.eye(len(self.starts)), other, axis=1)
        keep[other] = keep[one]
        moments = np.tensordot(keep, self.moments, (0, 0))
        return type(self)(
            keep.T @ self.transitions @ keep, self.starts @ keep, self.labels @ keep, moments
        )

    def gaussians(self) -> Gaussians:
        return Gaussians(*_normal(self.moments))


@dataclass(eq=False, repr=False)
class GaussianLearner(Learner):
    """Fits a hidden Markov model whose states emit normally distributed measurements.

    It starts with many states, merges them pair by pair, and keeps the number that is best by the
    Bayesian information criterion. The model predicts clusters of measurements, as any PSR does,
    and its `latent` states weigh the measurements themselves. It takes episodes in memory, with
    from 1 to 32 continuous components.

    Args:
        n_states: The most states. None leaves it to the data.
        signals: What to model. None is everything: observations, rewards, ends and masks.
        random_state: Seeds the first states.

    Attributes:
        model_: The `PSR`, which `fit` sets.

    Examples:
        >>> levels = np.repeat([0.0, 5.0] * 10, 20)
        >>> readings = np.random.default_rng(0).normal(levels)[:, None]
        >>> episodes = psr_gym.Episodes.from_arrays([readings])
        >>> psr_gym.GaussianLearner(random_state=0).fit(episodes).model_.rank
        2
    """

    n_states: int | None = None
    signals: Signals | None = None
    random_state: Any = None

    def _model_of(self, episodes: Episodes | Shards, sequences: Sequences, codec: Codec) -> PSR:
        require_episodes(episodes)
        if not suits(codec):
            raise ValueError(
                f"GaussianLearner needs from 1 to {MAX_READINGS} continuous components"
            )
        return self.fit_readings(cast(Episodes, episodes), sequences, codec)

    def fit_readings(self, episodes: Episodes, sequences: Sequences, codec: Codec) -> PSR:
        most = _MOST_STATES if self.n_states is None else self.n_states
        checks.whole_number("n_states", most)
        data, centre, spread = _data(episodes, sequences, codec)
        sample, rng = data.beginning(_SEARCH_STEPS), np.random.default_rng(self.random_state)
        size = _FIRST_STATES
        affordable = min(_MOST_STATES, len(sample.inputs) // _STEPS_PER_STATE + 1)
        while True:
            counts = _best_merged(
                _started(sample, min(size, affordable), codec.n_inputs, rng), sample, most
            )
            if len(counts.starts) < size - 1 or size >= affordable:
                break
            size *= 2
        counts = _climbed(counts, data, _LAST_PASSES)[0]
        beliefs = smooth(*_evidence(counts, data)[:3])[0]
        latent, steps = LatentCounts.zeros(codec, len(counts.starts)), data.inputs != OPENING
        latent.transitions[:] = counts.transitions
        known = steps & (sequences.outcomes < codec.n_outcomes)
        np.add.at(latent.emissions, (data.inputs[known], sequences.outcomes[known]), beliefs[known])
        np.add.at(latent.starts, sequences.outcomes[~steps], beliefs[~steps])
        means, covariances = _normal(counts.moments)
        gaussians = Gaussians(centre + spread * means, covariances * np.outer(spread, spread))
        return replace(latent.model(), gaussians=gaussians)


def suits(codec: Codec) -> bool:
    return 0 < len(codec.alphabet.continuous) <= MAX_READINGS


def _data(
    episodes: Episodes, sequences: Sequences, codec: Codec
) -> tuple[Data, np.ndarray, np.ndarray]:
    readings = episodes.readings(codec.alphabet.continuous)
    low, high = fences_of(readings[~np.isnan(readings).any(axis=1)])
    readings[(readings < low) | (readings > high)] = np.nan
    centre, spread = np.nanmean(readings, axis=0), np.nanstd(readings, axis=0)
    spread[spread == 0] = 1
    steps = np.flatnonzero((sequences.actions != OPENING) & (sequences.outcomes < codec.n_outcomes))
    fields = codec.outcomes.rows[sequences.outcomes[steps]]
    discrete = codec.alphabet.table.rows[fields[:, 0], 1:-1]
    besides = np.column_stack([sequences.actions[steps], discrete, fields[:, 1:]])
    labels = np.full(len(readings), -1)
    first, labels[steps] = number_rows(besides)
    data = Data(sequences.actions, (readings - centre) / spread, labels, besides[first, 0])
    return data, centre, spread


def _started(data: Data, n_states: int, n_inputs: int, rng: np.random.Generator) -> Counts:
    """From k-means. Its states stick together a little more than its clusters do."""
    points = np.nan_to_num(data.readings)
    n_states = min(n_states, len(np.unique(points, axis=0)))
    clusters = kmeans2(points, n_states, 5, minit="++", seed=rng)[1]
    used, clusters = np.unique(clusters, return_inverse=True)
    transitions, steps = np.ones((n_inputs, len(used), len(used))), np.flatnonzero(data.inputs >= 0)
    np.add.at(transitions, (data.inputs[steps], clusters[steps - 1], clusters[steps]), 1)
    counts = _counted(np.eye(len(used))[clusters], transitions, data)
    return _climbed(counts, data, _FIRST_PASSES)[0]


def _best_merged(counts: Counts, data: Data, most: int) -> Counts:
    best, record, setbacks = counts, -np.inf, 0
    counts, likelihood = _climbed(counts, data, 1)
    while True:
        n_states, width = len(counts.starts), data.readings.shape[1]
        # A transition or a label that never occurs is a weight that costs next to nothing.
        n_weights = (counts.transitions > 1).sum() + (counts.labels > 1).sum()
        n_weights += n_states * width * (width + 3) / 2
        merit = likelihood - n_weights * np.log(len(data.inputs)) / 2
        if n_states <= most and merit > record:
            best, record, setbacks = counts, merit, 0
        elif n_states <= most:
            setbacks += 1
        if n_states == 1 or setbacks > _PATIENCE:
            return best
        counts, likelihood = _climbed(counts.merged(*_closest_pair(counts)), data, _MERGED_PASSES)


def _closest_pair(counts: Counts) -> tuple[int, int]:
    """The two states whose merging loses least in what they show and where they lead."""
    n_inputs, n_states, _ = counts.transitions.shape
    shown = np.hstack([*counts.transitions, counts.labels.T])

    def log_likelihood(moments: np.ndarray, tallies: np.ndarray) -> np.ndarray:
        moves, labels = np.split(tallies, [n_inputs * n_states], axis=1)
        departures = moves.reshape(len(moves), n_inputs, n_states).sum(axis=2)
        totals = np.column_stack([departures, labels.sum(axis=1)])
        readings = -moments[:, 0, 0] * np.linalg.slogdet(_normal(moments)[1])[1] / 2
        return readings + xlogy(tallies, tallies).sum(axis=1) - xlogy(totals, totals).sum(axis=1)

    ones, others = np.triu_indices(n_states, 1)
    alone = log_likelihood(counts.moments, shown)
    merged = counts.moments[ones] + counts.moments[others], shown[ones] + shown[others]
    losses = alone[ones] + alone[others] - log_likelihood(*merged)
    # States that are reached from the same places lose nothing but the choice between them.
    arrivals = np.vstack(counts.transitions).T  # type: ignore[call-overload]
    joint = arrivals[ones] + arrivals[others]
    sure = xlogy(arrivals, arrivals).sum(axis=1)
    losses += sure[ones] + sure[others] - xlogy(joint, joint).sum(axis=1)
    return int(ones[losses.argmin()]), int(others[losses.argmin()])


def _climbed(counts: Counts, data: Data, passes: int) -> tuple[Counts, float]:
    """Baum-Welch. The log-likelihood is that of the model before the last pass."""
    likelihood = -np.inf
    for _ in range(passes):
        *evidence, taken_off = _evidence(counts, data)
        beliefs, transitions, reached = smooth(*evidence)
        earlier, likelihood = likelihood, reached + taken_off
        counts = _counted(beliefs, transitions, data)
        if likelihood < earlier + _CONVERGED * len(beliefs):
            break
    return counts, likelihood


def _evidence(counts: Counts, data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The arguments of `smooth`, and what was taken off the log-likelihood to scale them."""
    densities = counts.gaussians().log_densities(data.readings)
    highest = densities.max(axis=1, keepdims=True)
    likelihoods = np.exp((densities - highest).clip(-300))
    starts = counts.starts + _PRIOR_COUNT
    likelihoods[data.inputs == OPENING] *= starts / starts.sum()
    if len(counts.labels) > len(counts.transitions):
        labels, totals = counts.labels + _PRIOR_COUNT, np.zeros(counts.transitions.shape[:2])
        np.add.at(totals, data.label_inputs, labels)
        chances = np.vstack([labels / totals[data.label_inputs], np.ones(len(starts))])
        likelihoods *= chances[data.labels]  # The last row serves the positions with no label.
    transitions = counts.transitions + _PRIOR_COUNT / len(starts)
    transitions /= transitions.sum(axis=2, keepdims=True)
    return transitions, data.inputs, likelihoods, highest.sum()


def _counted(beliefs: np.ndarray, transitions: np.ndarray, data: Data) -> Counts:
    complete = ~np.isnan(data.readings).any(axis=1)
    terms = np.column_stack([complete, np.nan_to_num(data.readings) * complete[:, None]])
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    moments = (beliefs.T @ products).reshape(-1, *[terms.shape[1]] * 2)
    labels = [
        np.bincount(data.labels + 1, own, len(data.label_inputs) + 1)[1:] for own in beliefs.T
    ]
    return Counts(
        transitions, beliefs[data.inputs == OPENING].sum(axis=0), np.transpose(labels), moments
    )


def _normal(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and covariances. One vague reading in each state keeps it from shrinking to a point."""
    visits, same = moments[:, :1, :1] + 1e-9, np.eye(moments.shape[1] - 1)
    means = moments[:, 1:, :1] / visits
    scatter = moments[:, 1:, 1:] - visits * means * means.mT
    return means[..., 0], (scatter + _PRIOR_COUNT * same) / (visits + 1) + _LEAST_VARIANCE * same
