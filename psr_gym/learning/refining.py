"""Training the network that forecasts a log's next step."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax

from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import folds
from psr_gym.data.symbols.codec import Codec
from psr_gym.learning.history.selection import HistoryLearner
from psr_gym.learning.samples import FEW_VALUES
from psr_gym.model.dynamics import TINY
from psr_gym.model.ngram import DEPTH, contexts_of, cross_fitted
from psr_gym.model.perceptron import Layer, activations, standardised
from psr_gym.model.psr import PSR
from psr_gym.model.refinement import Refinement, counted_odds, inputs_of
from psr_gym.trackers.history.statistics import ACTION, CLOCK, CONSIDERED, Kind, Statistic

_FEWEST_STEPS = 1_000  # With fewer, a network has too little to go on.
_MOST_CLASSES, _FEWEST_OF_A_CLASS = 24, 20
_COVERED = 0.8  # The share of steps that the classes must have, for the network to be worth a try.
_MOST_ENTRIES = 150_000_000  # Of the inputs at all steps, which bounds the memory.
_RAMPS, _MOST_RAMPS = 12, 24  # For each feature, and in all.
_HIDDEN, _DECAY, _LEARNING_RATE = (96, 32), 0.02, 3e-3
_BATCHES_PER_PASS, _BATCHES = 60, (64, 512)
_MOST_PASSES, _MOST_SAMPLES, _PATIENCE = 40, 1_200_000, 3
_AVERAGING = 0.35  # Of the weights' moving average over passes, which is what is kept.
_ENSEMBLE_STEPS, _MOST_MEMBERS = 40_000, 4  # On few steps, networks differ much and cost little.
_STANDARD_ERRORS = 1  # Of the held-out gain over the PSR.
_WEIGHTS = np.linspace(0.1, 0.9, 9)[:, None]  # The PSR keeps a share, since it rules out nothing.


class Draft(NamedTuple):
    """A trained network whose weight in the mixture with a PSR has not been chosen yet.

    Attributes:
        steps: The held-out steps.
        labels: The class of each one's outcome.
        likelihoods: The probability that the network gave that class before it trained on them.
    """

    refinement: Refinement
    steps: np.ndarray
    labels: np.ndarray
    likelihoods: np.ndarray

    def beside(self, model: PSR, episodes: Episodes) -> Refinement | None:
        """The refinement with the weight that best improves `model` on the held-out steps, or None
        if no weight clearly does. The model must not have trained on those steps either."""
        codec, classes, own = model.codec, self.refinement.classes, []
        is_recorded = np.r_[codec.recorded, True]
        for _, predicted in model.dynamics.predictions(codec.encode(episodes)):
            own.append(predicted[:, classes] / (predicted @ is_recorded)[:, None])
        odds = np.vstack(own)[self.steps]
        usual = np.c_[odds, 1 - odds.sum(axis=1)][np.arange(len(odds)), self.labels]
        gains = np.log1p(_WEIGHTS * (self.likelihoods / usual.clip(math.sqrt(TINY)) - 1))
        best = gains.mean(axis=1).argmax()
        if gains[best].mean() <= _STANDARD_ERRORS * gains[best].std() / np.sqrt(len(usual)):
            return None
        return replace(self.refinement, weight=float(_WEIGHTS[best, 0]))


def drafted(codec: Codec, episodes: Episodes, rng: np.random.Generator) -> Draft | None:
    """Train a network on a selected history to forecast each step's outcome. The result is None if
    the steps are too few, or their outcomes too varied, for a network to learn from."""
    (contexts, outcomes), fold = contexts_of(codec, episodes), folds(episodes.lengths)
    steps = np.flatnonzero(outcomes < codec.n_outcomes)
    counts = np.bincount(outcomes[steps], minlength=codec.n_outcomes)
    n_classes = min(_MOST_CLASSES, int(np.sum(counts >= _FEWEST_OF_A_CLASS)))
    classes, held_out = np.argsort(-counts, kind="stable")[:n_classes], fold[steps] == 0
    is_covered = counts[classes].sum() >= max(_COVERED * len(steps), _FEWEST_STEPS)
    if n_classes < 2 or not is_covered or not 0 < held_out.mean() < 1:
        return None
    labels = np.full(codec.n_outcomes, n_classes)
    labels[classes] = np.arange(n_classes)
    labels = labels[outcomes[steps]]

    learner = HistoryLearner(most=12, generations=1, sampled_steps=15_000, random_state=rng)
    history = learner.fit(episodes, always=_usual_statistics(codec, episodes.inputs)).tracker_
    # The network must see what the n-gram says of steps that it has not counted.
    counted = np.empty((len(contexts), DEPTH * n_classes), np.float32)
    for part, ngram in cross_fitted(contexts, outcomes, fold, codec.n_outcomes):
        counted[part] = counted_odds(ngram, contexts[part], classes)
    remembered = history.transform_taken(episodes)
    ramps, n_actions = _ramps(remembered[steps]), codec.action_layout.n
    width = inputs_of(remembered[:1], counted[:1], contexts[:1], ramps, n_actions).shape[1]
    kept = np.sort(rng.permutation(len(steps))[: _MOST_ENTRIES // width])
    steps, labels, held_out = steps[kept], labels[kept], held_out[kept]
    inputs = inputs_of(remembered[steps], counted[steps], contexts[steps], ramps, n_actions)
    sample = inputs[:: len(inputs) // 20_000 + 1]
    is_flag = np.isin(sample, [0, 1, np.arcsinh(np.float32(1))]).all(axis=0)
    centre = np.where(is_flag, 0, sample.mean(axis=0))
    spread = np.where(is_flag | (np.ptp(sample, axis=0) == 0), 1, sample.std(axis=0))
    inputs = standardised(inputs, centre, spread)

    n_members = int(np.clip(_ENSEMBLE_STEPS // len(steps), 1, _MOST_MEMBERS))
    members = [_trained(inputs, labels, held_out, n_classes + 1, rng) for _ in range(n_members)]
    layers, likelihoods = _joined([it[0] for it in members]), np.mean([it[1] for it in members], 0)
    refinement = Refinement(history, classes, ramps, centre, spread, layers, 1.0)
    return Draft(refinement, steps[held_out], labels[held_out], likelihoods)


def _ramps(features: np.ndarray) -> np.ndarray:
    """Between the quantiles of the first few features that are measurements."""
    ramps: list[tuple] = []
    for at, values in enumerate(np.arcsinh(features[:: len(features) // 20_000 + 1]).T):
        if len(np.unique(values)) > FEW_VALUES and len(ramps) < _MOST_RAMPS:
            knots = np.unique(np.quantile(values, np.linspace(0, 1, _RAMPS + 1)))
            ramps += [(at, *ends) for ends in pairwise(knots)]
    return np.array(ramps, float).reshape(-1, 3)


def _usual_statistics(codec: Codec, inputs: list[int]) -> list[Statistic]:
    """Those that help a network mostly in combination, which selecting one by one would miss."""
    n_actions, usual = codec.action_layout.n, [CLOCK]
    for component in codec.alphabet.components[:3]:
        stream = Statistic(Kind.READING, number=component)
        usual += [Statistic(Kind.LAG, stream, lag) for lag in (1, 2, 3)]
        usual += [Statistic(Kind.TRACE, stream, rate) for rate in (0.5, 0.1, 0.03)]
        usual += [Statistic(Kind.MEAN, stream), Statistic(Kind.LAG, stream)]
    earlier = [Statistic(Kind.LAG, Statistic(Kind.READING, number=at), 1) for at in inputs[:3]]
    if n_actions == 1 or codec.action_layout.n_amounts or n_actions > 1_024:
        return earlier + usual
    own = [it._replace(per=ACTION, at=CONSIDERED, slots=n_actions) for it in usual[:9]]
    since_tried = Statistic(Kind.LAG, CLOCK, per=ACTION, at=CONSIDERED, slots=n_actions)
    own.append(Statistic(Kind.DIFFERENCE, CLOCK, other=since_tried))
    own += [
        Statistic(Kind.EQUAL, Statistic(Kind.LAG, ACTION, lag), other=CONSIDERED)
        for lag in range(4)
    ]
    return earlier + usual + own


def _joined(members: list[list[Layer]]) -> list[Layer]:
    """One network whose logits are the mean of several's."""
    first, *middle, last = ([*zip(*layers, strict=True)] for layers in zip(*members, strict=True))
    return [
        (np.hstack(first[0]), np.hstack(first[1])),
        *((block_diag(*weights), np.hstack(biases)) for weights, biases in middle),
        (np.vstack(last[0]) / len(members), np.mean(last[1], axis=0)),
    ]


def _trained(
    inputs: np.ndarray,
    labels: np.ndarray,
    held_out: np.ndarray,
    n_classes: int,
    rng: np.random.Generator,
) -> tuple[list[Layer], np.ndarray]:
    """The layers, and the likelihood of each held-out label from before they learned from those."""
    from sklearn.neural_network import MLPClassifier

    batch = int(np.clip(len(labels) // _BATCHES_PER_PASS, *_BATCHES))
    network = MLPClassifier(
        _HIDDEN,
        alpha=_DECAY,
        batch_size=batch,
        learning_rate_init=_LEARNING_RATE,
        random_state=np.random.RandomState(rng.integers(2**31)),
    )

    def passed(layers: list[Layer], *data: np.ndarray) -> list[Layer]:
        network.partial_fit(*data, classes=np.arange(n_classes))
        latest = [
            (a.copy(), b.copy()) for a, b in zip(network.coefs_, network.intercepts_, strict=True)
        ]
        pairs = zip(layers or latest, latest, strict=True)
        return [(a + _AVERAGING * (c - a), b + _AVERAGING * (d - b)) for (a, b), (c, d) in pairs]

    training, judged = (inputs[~held_out], labels[~held_out]), inputs[held_out]
    layers, best, setbacks = list[Layer](), np.full(len(judged), -np.inf), 0
    for _ in range(int(np.clip(_MOST_SAMPLES // len(labels), _PATIENCE, _MOST_PASSES))):
        layers = passed(layers, *training)
        scores = log_softmax(activations(layers, judged)[-1], axis=1)
        scores = scores[np.arange(len(scores)), labels[held_out]]
        best, setbacks = (scores, 0) if scores.mean() > best.mean() else (best, setbacks + 1)
        if setbacks == _PATIENCE:
            break
    for _ in range(_PATIENCE):
        layers = passed(layers, inputs, labels)
    return layers, np.exp(best.astype(float))
