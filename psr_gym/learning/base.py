"""What all learners share."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import UNSEEN
from psr_gym.data.shards import Shards
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.rewards import with_reward_vectors
from psr_gym.model.psr import PSR
from psr_gym.workers import one_blas_thread

HALF_COUNT = 0.5  # Jeffreys' prior: what was never seen counts as half a sighting.
_ENTRIES_PER_STEP = 200  # Tables grow with the data, which must estimate them.
_FEWEST_ENTRIES = 16_000_000  # Cheap enough to allow however little data there is.
_MOST_ENTRIES = 200_000_000  # Bounds memory: 0.8 GB in float32.
_LIGHT_SMOOTHING = 1e-4  # Tried even on little data, where half a count would be much more.
_N_SMOOTHINGS = 40  # A grid with several values in each power of ten.


class Learner(BaseEstimator):
    """The base class of the scikit-learn estimators that fit a `PSR` to episodes.

    A subclass implements `fit_sequences`, and has a `signals` parameter for which None means
    its `default_signals`.

    Attributes:
        model_: The fitted `PSR`, which `fit` sets.
    """

    default_signals: ClassVar[Signals] = Signals()
    signals: Signals | None

    def fit(self, episodes: Episodes | Shards, y: Any = None) -> Self:
        """Fit a model to episodes, and store it as `model_`.

        Args:
            episodes: The training data, in memory or as `Shards` on disk.
            y: Ignored. It is there for scikit-learn's conventions.

        Returns:
            This learner.

        Raises:
            ValueError: If there are no episodes, or a parameter of the learner is invalid.
            LimitError: If the model's tables would be too large.
        """
        codec, sequences = fit_encode(episodes, self.signals or self.default_signals)
        return self.fit_encoded(episodes, sequences, codec)

    def fit_encoded(self, episodes: Episodes | Shards, sequences: Sequences, codec: Codec) -> Self:
        """Do the work of `fit` for a caller that has already encoded the episodes as integers.

        Args:
            episodes: The training data.
            sequences: The same data as integers.
            codec: The codec that encoded it, whose signals take the place of the learner's.

        Returns:
            This learner.
        """
        with one_blas_thread():
            return self._finished(self._model_of(episodes, sequences, codec), episodes)

    def _model_of(self, episodes: Episodes | Shards, sequences: Sequences, codec: Codec) -> PSR:
        """A learner that needs more than the integers, such as raw readings, overrides this."""
        return self.fit_sequences(sequences, codec)

    def _finished(self, model: PSR, episodes: Episodes | Shards) -> Self:
        if not model.codec.signals.reward:
            model = with_reward_vectors(model, episodes)
        n_episodes = episodes.n_episodes if isinstance(episodes, Shards) else len(episodes)
        origin = episodes.origin | {"learner": type(self).__name__, "steps": episodes.n_steps}
        self.model_ = replace(model, origin=origin | {"episodes": n_episodes} | model.origin)
        return self

    def fit_sequences(self, sequences: Sequences, codec: Codec) -> PSR:
        """Fit a model to data that is already encoded as integers. Each subclass implements this.

        Args:
            sequences: The encoded episodes. They may be a part of what the codec was fitted on.
            codec: The codec that encoded them.

        Returns:
            The model, which this method does not store as `model_`.
        """
        raise NotImplementedError

    def score(self, episodes: Episodes | Shards, y: Any = None) -> float:
        """Measure how well `model_` predicts the observations of some episodes.

        Args:
            episodes: The data to score, in memory or as `Shards` on disk.
            y: Ignored. It is there for scikit-learn's conventions.

        Returns:
            The mean log-likelihood of a step's observation, in nats. Higher is better.

        Raises:
            ValueError: If `fit` has not been called, no step has a recorded observation, or the
                episodes do not fit the model's spaces or labels.
        """
        check_is_fitted(self, "model_")
        if not isinstance(episodes, Shards):
            return self.model_.score(episodes)
        scores, steps = zip(*episodes.distributed().map(partial(_score, self.model_)), strict=True)
        return float(np.average(scores, weights=steps))


def _score(model: PSR, episodes: Episodes) -> tuple[float, int]:
    return model.score(episodes), episodes.observed[episodes.step_positions + 1].sum()


def affordable_entries(codec: Codec) -> int:
    """How many numbers a learner's tables may hold. More could not be estimated from the data."""
    return int(np.clip(_ENTRIES_PER_STEP * codec.counts.sum(), _FEWEST_ENTRIES, _MOST_ENTRIES))


def best_smoothing(model: PSR, held_out: Sequences) -> tuple[float, float]:
    """The `smoothing` that suits held-out data best, and the mean log-likelihood that it gives."""
    smoothing, scores = smoothed_scores(model, held_out)
    return smoothing, float(scores.mean())


def smoothed_scores(model: PSR, held_out: Sequences) -> tuple[float, np.ndarray]:
    """The `smoothing` that suits held-out data best, and each step's log-likelihood with it.

    It is never zero, so that nothing is predicted to be impossible.
    """
    plain = replace(model, smoothing=0.0).dynamics.outcome_likelihoods(held_out)
    outcomes = held_out.outcomes[held_out.actions != OPENING].clip(max=held_out.n_outcomes)
    is_whole = held_out.outcomes[held_out.actions != OPENING] <= model.codec.symbol_events(UNSEEN)
    if is_whole.any():  # A step with a blank has no one outcome to score.
        plain, outcomes = plain[is_whole], outcomes[is_whole]
    # The codec has counted the held-out steps too, which would flatter the frequencies.
    counts = np.r_[model.codec.counts.sum(axis=0), 0]
    others = (counts - np.bincount(outcomes, minlength=len(counts))).clip(0) + HALF_COUNT
    frequencies = (1 - model.columns.novelty) * others[outcomes] / others.sum()
    weights = np.geomspace(min(HALF_COUNT / held_out.n_steps, _LIGHT_SMOOTHING), 1, _N_SMOOTHINGS)
    scores = [np.log((1 - weight) * plain + weight * frequencies) for weight in weights]
    totals = np.sum(scores, axis=1)
    best = np.argmax(totals >= totals.max() - 1)  # One nat is noise, and less smoothing is safer.
    return float(weights[best]), scores[best]
