"""A network that improves a PSR's forecasts of the next step, from a selected history."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import logit, softmax

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.model.dynamics import TINY, Dynamics
from psr_gym.model.ngram import Chunks, NGram, contexts_of
from psr_gym.model.perceptron import Layer, activations, check_network, standardised
from psr_gym.storage import Record, Storable
from psr_gym.trackers.base import Tracker

_MOST_FLAGGED = 256  # Actions. More are known to the network only through the n-gram.


@dataclass(frozen=True, eq=False)
class Refinement(Storable):
    """The network shares out the probability of the recorded outcomes anew: among the commonest,
    and one class for the rest, within which the PSR's own odds hold.

    Attributes:
        classes: Those commonest outcomes.
        ramps: Rows of a feature of the history, and two values between which an input rises from
            0 to 1. They let the network find thresholds as trees do.
        layers: From the standardised `inputs_of` a step to the logits of the classes and the rest.
        weight: That of the network's forecast, in a mixture with the PSR's.
    """

    history: Tracker
    classes: np.ndarray
    ramps: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    layers: Sequence[Layer]
    weight: float

    def __post_init__(self) -> None:
        vars(self)["classes"] = checks.frozen("the classes", self.classes, np.int64, None)
        checks.frozen("the ramps", self.ramps, float, None, 3)
        checks.indices("the ramps", self.ramps[:, :1], *self.history.feature_space.shape)
        checks.real_number("the network's weight", self.weight, high=1)
        check_network(
            self.centre, self.spread, self.layers, len(self.centre), len(self.classes) + 1
        )

    def refined(self, model: Dynamics, ngram: NGram, episodes: Episodes) -> Chunks:
        """`Dynamics.predictions`, improved."""
        codec, classes = model.codec, self.classes
        remembered, contexts = (
            self.history.transform_taken(episodes),
            contexts_of(codec, episodes)[0],
        )
        counted = counted_odds(ngram, contexts, classes)
        rest = np.r_[codec.recorded, True]
        rest[classes] = False
        for steps, predicted in model.predictions(codec.encode(episodes)):
            inputs = inputs_of(
                remembered[steps],
                counted[steps],
                contexts[steps],
                self.ramps,
                codec.action_layout.n,
            )
            logits = activations(self.layers, standardised(inputs, self.centre, self.spread))[-1]
            own, others = predicted[:, classes], predicted[:, rest].sum(axis=1, keepdims=True)
            odds = softmax(logits.astype(float), axis=1) * (own.sum(axis=1, keepdims=True) + others)
            predicted[:, classes] = own + self.weight * (odds[:, :-1] - own)
            predicted[:, rest] *= 1 + self.weight * (odds[:, -1:] / others.clip(TINY) - 1)
            yield steps, predicted

    def to_record(self) -> Record:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def counted_odds(ngram: NGram, contexts: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """What the n-gram says of the classes, after each length of context."""
    return np.hstack([*ngram.by_length(contexts, classes)][1:], dtype=np.float32)


def inputs_of(
    remembered: np.ndarray,
    counted: np.ndarray,
    contexts: np.ndarray,
    ramps: np.ndarray,
    n_actions: int,
) -> np.ndarray:
    """The history on a scale that tames long tails, its ramps, the n-gram's logits, and flags
    for the step's action and the one before it."""
    columns = [np.arcsinh(remembered), logit(counted.clip(1e-3, 1 - 1e-3))]
    features, lows, highs = ramps.T
    columns.append(((columns[0][:, features.astype(int)] - lows) / (highs - lows)).clip(0, 1))
    if 1 < n_actions <= _MOST_FLAGGED:
        columns += [contexts[:, [place]] == np.arange(n_actions) for place in (1, 3)]
    return np.hstack(columns, dtype=np.float32)
