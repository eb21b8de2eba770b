"""How well forecasts fit a log."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import folds
from psr_gym.data.rows import UNSEEN
from psr_gym.model.dynamics import TINY
from psr_gym.model.ngram import Chunks, contexts_of, cross_fitted

if TYPE_CHECKING:
    from psr_gym.model.psr import PSR

_MOST_RANKED = 32  # Classes for which an AUC is found: the commonest.


class Scores(NamedTuple):
    """Of the forecasts of what comes next: an observation, or the episode's end.

    Attributes:
        surprises: For each step, minus the log of the probability of what came; NaN if unknown.
        auc: The mean over what came of the AUC of that against all else; NaN if it never varied.
    """

    surprises: np.ndarray
    accuracy: float
    auc: float

    @property
    def log_loss(self) -> float:
        return float(np.nanmean(self.surprises))


def surprises(model: "PSR", episodes: Episodes, forecasts: Chunks) -> np.ndarray:
    """For each step, minus the log-probability of its observation; NaN if that is unknown."""
    symbols, recorded = model.codec.symbols_of(episodes)
    after = episodes.step_positions + 1
    odds = [model.columns.probability(it, symbols[after[steps]]) for steps, it in forecasts]
    return np.where(recorded[after], -np.log(np.concatenate(odds).clip(TINY)), np.nan)


def scores(model: "PSR", episodes: Episodes, forecasts: Chunks) -> Scores:
    """Where a log shows that an episode ended but no observation after it, the end is one more
    thing that may come next."""
    from sklearn.metrics import roc_auc_score

    codec, columns, after = model.codec, model.columns, episodes.step_positions + 1
    symbols, known = (it[after] for it in codec.symbols_of(episodes))
    is_end = np.r_[codec.terminal & ~codec.alphabet.observed[codec.symbols], False]
    ended = episodes.terminal_steps & ~known & is_end.any()
    if not (known := known | ended).any():
        raise ValueError("no step has a recorded observation to score")
    # The classes are the symbols, any other observation, and the end.
    truth = np.where(
        ended, len(codec.alphabet) + 1, np.where(symbols == UNSEEN, len(codec.alphabet), symbols)
    )
    counts = np.bincount(truth[known])
    ranked = np.argsort(-counts, kind="stable")[: min(_MOST_RANKED, np.count_nonzero(counts))]
    given, likeliest, odds_of_ranked = [], [], []
    for steps, predicted in forecasts:
        odds = np.c_[columns.by_symbol(predicted), predicted @ is_end]
        odds /= odds.sum(axis=1, keepdims=True)
        own = columns.probability(predicted, symbols[steps]) * (1 - odds[:, -1])
        given.append(np.where(ended[steps], odds[:, -1], own))
        odds[:, -2] /= max(len(columns) - len(columns.rows), 1)
        likeliest.append(odds.argmax(axis=1))
        odds_of_ranked.append(odds[:, ranked].astype(np.float32))
    pairs = zip(ranked, np.vstack(odds_of_ranked)[known].T, strict=True)
    aucs = [roc_auc_score(truth[known] == it, own) for it, own in pairs if len(ranked) > 1]
    return Scores(
        np.where(known, -np.log(np.concatenate(given).clip(TINY)), np.nan),
        float(np.mean((np.concatenate(likeliest) == truth)[known])),
        float(np.mean(aucs)) if aucs else np.nan,
    )


def ngram_forecasts(model: "PSR", episodes: Episodes) -> Chunks:
    """The forecasts of the n-gram that the model keeps from its log. If it has none, each fold of
    these episodes is forecast by an n-gram of the other folds."""
    contexts, outcomes = contexts_of(model.codec, episodes)
    if model.ngram is not None:
        yield from model.ngram.predictions(contexts)
        return
    fold, n_outcomes = folds(episodes.lengths), model.codec.n_outcomes
    parts, ngrams = zip(*cross_fitted(contexts, outcomes, fold, n_outcomes), strict=True)
    for chunks in zip(*(ngram.predictions(contexts) for ngram in ngrams), strict=True):
        steps = chunks[0][0]
        yield steps, np.select([part[steps, None] for part in parts], [odds for _, odds in chunks])
