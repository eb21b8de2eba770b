"""The default learner: the best of the others on held-out data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import held_out_steps
from psr_gym.data.shards import Shards
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import Sample, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.base import Learner, smoothed_scores
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.counts import LatentCounts, Prior
from psr_gym.learning.latent.expectation import Corpus
from psr_gym.learning.latent.gaussian import GaussianLearner, suits
from psr_gym.learning.latent.likelihood import LikelihoodLearner, chain_is_affordable, is_blocked
from psr_gym.learning.spectral.denoised import DenoisedLearner
from psr_gym.learning.spectral.standard import SpectralLearner
from psr_gym.model.psr import PSR

_CHAIN = "first-order chain"
_JUDGED_STEPS = 50_000  # Bounds the time of scoring each finalist.
_COMPARED_STEPS = 250_000  # A spectral finalist sees as many as the likelihood search does.
_SETBACK = 0.01  # Nats a step that a refit may lose before it counts as having gone wrong.
_STANDARD_ERRORS = 3  # A win this large is seldom chance.
_PRIORS = [Prior(strength) for strength in (1, 3, 10, 30, 100)]  # Tried on each baseline.

Finalist = tuple[str, PSR, Callable[[Sequences], PSR]]
"""A name, a model of the training part, and the way to make that model from all the data."""


@dataclass(eq=False, repr=False)
class AutoLearner(Learner):
    """Fits several kinds of model, and keeps the one that predicts held-out steps best.

    This is the scikit-learn estimator behind `learn`. It compares plain frequencies, a first-order
    Markov chain, `GaussianLearner` if there are continuous readings, `LikelihoodLearner`,
    `DenoisedLearner` and `SpectralLearner`, in that order and all on the same signals. Each of the
    four learners must beat the best so far by three standard errors. The winner is then fitted
    again on all the data, unless that makes it worse.

    Args:
        effort: A factor on the computation that `LikelihoodLearner` may spend on its search.
            Raise it where there are many hidden states and observations say little about them.
        signals: What the model predicts and conditions on. None means `Signals()`, which is the
            observations, rewards, terminations and action masks.
        random_state: A non-negative integer that seeds the learners. None is unseeded.
        thrifty: Whether to save time on large data. `LikelihoodLearner` then goes past the budget
            of 20,000 steps only for as long as more states clearly help.

    Attributes:
        model_: The chosen `PSR`, which `fit` sets.
        trained_: The chosen model as it was before it saw the held-out steps.
        comparison_: A dict for each model, with its `learner`, its `rank`, its held-out `log_loss`
            over all signals, and whether it was `chosen`. The model keeps this list as
            `origin["comparison"]`.

    Examples:
        >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
        >>> learner = psr_gym.AutoLearner(random_state=0).fit(episodes)
        >>> [row["learner"] for row in learner.comparison_]
        ['frequencies', 'first-order chain', 'likelihood', 'denoised', 'spectral']
        >>> learner.score(episodes) > -0.05
        True
    """

    effort: float = 1.0
    signals: Signals | None = None
    random_state: int | None = None
    thrifty: bool = False

    def _model_of(self, episodes: Episodes | Shards, sequences: Sequences, codec: Codec) -> PSR:
        readings = episodes if isinstance(episodes, Episodes) and suits(codec) else None
        return self.fit_sequences(sequences, codec, readings)

    def fit_sequences(
        self, sequences: Sequences, codec: Codec, readings: Episodes | None = None
    ) -> PSR:
        """Compare the models on data that is already encoded as integers, and refit the best.

        Args:
            sequences: The encoded episodes.
            codec: The codec that encoded them.
            readings: The same episodes before encoding, which `GaussianLearner` needs. None leaves
                that learner out.

        Returns:
            The chosen model.
        """
        if self.random_state is not None:
            checks.whole_number("the seed", self.random_state, low=0)
        training, held_out = sequences.split()
        judged = held_out.sample(_JUDGED_STEPS)
        finalists = self._finalists(training, held_out, codec, readings)
        names, models, refits = zip(*finalists, strict=True)
        smoothings, scores = zip(*(smoothed_scores(model, judged) for model in models), strict=True)
        best = 0
        for rival in range(1, len(names)):
            # Each learner chose among many models on this data, which flatters it. So after the
            # baselines, a model must win clearly.
            margin = 0 if names[rival] == _CHAIN else _STANDARD_ERRORS
            gain = scores[rival] - scores[best]
            if gain.mean() > margin * gain.std() / np.sqrt(len(gain)):
                best = rival
        self.comparison_ = [
            {"learner": name, "rank": model.rank, "log_loss": -float(score.mean())}
            | {"chosen": name == names[best]}
            for name, model, score in zip(names, models, scores, strict=True)
        ]
        model, smoothing = refits[best](sequences), smoothings[best]
        self.trained_ = replace(models[best], smoothing=smoothing)
        # A refit starts afresh, and can go wrong in a way that the comparison did not see.
        if smoothed_scores(model, judged)[1].mean() < scores[best].mean() - _SETBACK:
            model = models[best]
        origin = model.origin | {"chosen": names[best], "comparison": self.comparison_}
        return replace(model, smoothing=smoothing, origin=origin)

    def _finalists(
        self, training: Sequences, held_out: Sequences, codec: Codec, readings: Episodes | None
    ) -> Iterator[Finalist]:
        likelihood = LikelihoodLearner(
            effort=self.effort, random_state=self.random_state, thrifty=self.thrifty
        )
        baselines = {"frequencies": partial(starts.frequencies, codec=codec)}
        if chain_is_affordable(codec):
            baselines[_CHAIN] = partial(starts.chain, codec=codec, blocked=is_blocked(codec))
        judge = Corpus(held_out)
        for name, count in baselines.items():
            best = max(map(count(training).with_prior, _PRIORS), key=judge.score)
            yield name, best.model(), partial(_recount, count, best.prior)
        if readings is not None and training is not held_out:
            normal = partial(
                GaussianLearner(random_state=self.random_state).fit_readings, codec=codec
            )
            part = readings.where(~held_out_steps(readings.lengths))
            yield "Gaussian", normal(part, training), partial(normal, readings)
        counts = likelihood.select(training, held_out, codec)
        yield "likelihood", counts.model(), partial(likelihood.refit, counts)
        for name, kind in ("denoised", DenoisedLearner), ("spectral", SpectralLearner):
            fit = partial(kind(random_state=self.random_state).fit_sequences, codec=codec)
            yield name, fit(training.sample(_COMPARED_STEPS)), fit


def _recount(count: Callable[[Sequences], LatentCounts], prior: Prior, sequences: Sequences) -> PSR:
    counts = count(sequences).with_prior(prior)
    if isinstance(sequences, Sample):
        counts, _ = Corpus(sequences).expectation(counts)
    return counts.model()
