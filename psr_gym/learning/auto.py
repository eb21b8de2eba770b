"""The default learner: the best of the others on held-out data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from psr_gym import checks
from psr_gym.data.codec import Codec, Signals
from psr_gym.data.episodes import Episodes
from psr_gym.data.sequences import Sequences
from psr_gym.data.shards import Shards
from psr_gym.learning import starts
from psr_gym.learning.base import Learner, best_smoothing
from psr_gym.learning.denoised import DenoisedLearner
from psr_gym.learning.expectation import Corpus
from psr_gym.learning.latent import Counts, Prior
from psr_gym.learning.likelihood import LikelihoodLearner, is_blocked
from psr_gym.learning.spectral import SpectralLearner
from psr_gym.model.psr import PSR

_JUDGED_STEPS = 50_000
_TRIAL_STEPS = 250_000

Finalist = tuple[str, PSR, Callable[[Sequences], PSR]]
"""A name, a model of the training part, and the way to make that model from all the data."""


class AutoLearner(Learner):
    """Compares the likelihood, denoised and spectral learners, a first-order chain and plain
    frequencies on held-out data, all on the same signals. The winner then sees all the data.

    Args:
        effort: Scales the likelihood learner's budget.
        signals: What to model; by default everything.

    Attributes:
        model_: The chosen `PSR`.
        comparison_: For each candidate, its `learner`, `rank`, held-out `log_loss` over all
            signals, and whether it was `chosen`. Also in `model_.origin["comparison"]`.
    """

    def __init__(
        self, effort: float = 1.0, signals: Signals | None = None, random_state: int | None = None
    ) -> None:
        self.effort = effort
        self.signals = signals
        self.random_state = random_state

    def fit_sequences(self, sequences: Sequences, codec: Codec) -> PSR:
        if self.random_state is not None:
            checks.whole_number("the seed", self.random_state, low=0)
        training, held_out = sequences.split()
        judged = held_out.sample(_JUDGED_STEPS)
        rows, refits = [], []
        for name, model, refit in self._finalists(training, held_out, codec):
            smoothing, score = best_smoothing(model, judged)
            rows.append({"learner": name, "rank": model.rank, "log_loss": -score})
            refits.append((refit, smoothing))
        # The candidates come simplest first, and a later one has to earn its place.
        handicaps = np.arange(len(rows)) * 0.5 / judged.n_steps
        best = int(np.argmin([row["log_loss"] for row in rows] + handicaps))
        self.comparison_ = [row | {"chosen": row is rows[best]} for row in rows]
        refit, smoothing = refits[best]
        model = refit(sequences)
        origin = model.origin | {"chosen": rows[best]["learner"], "comparison": self.comparison_}
        return replace(model, smoothing=smoothing, origin=origin)

    def _finalists(
        self, training: Sequences, held_out: Sequences, codec: Codec
    ) -> Iterator[Finalist]:
        likelihood = LikelihoodLearner(effort=self.effort, random_state=self.random_state)
        chain, judge = starts.chain(training, codec, is_blocked(codec)), Corpus(held_out)

        def finalist(name: str, counts: Counts) -> Finalist:
            return name, counts.model(), partial(likelihood.refit, counts)

        yield finalist("frequencies", starts.frequencies(training, codec))
        priors = (Prior(strength) for strength in (0.1, 1, 3, 10, 30, 100))
        yield finalist("first-order chain", max(map(chain.with_prior, priors), key=judge.score))
        yield finalist("likelihood", likelihood.select(training, held_out, codec))
        for name, kind in ("denoised", DenoisedLearner), ("spectral", SpectralLearner):
            fit = partial(kind(random_state=self.random_state).fit_sequences, codec=codec)
            yield name, fit(training.sample(_TRIAL_STEPS)), fit


def learn(episodes: Episodes | Shards, seed: int | None = None) -> PSR:
    """`AutoLearner`'s model. The same data and seed give the same model."""
    return AutoLearner(random_state=seed).fit(episodes).model_
