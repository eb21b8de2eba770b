"""`learn`, and what it adds to the model of a log: habits, an n-gram, and better forecasts."""

from dataclasses import replace
from functools import partial

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.shards import Shards
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.learning.auto import AutoLearner
from psr_gym.learning.base import Learner
from psr_gym.learning.latent.gaussian import MAX_READINGS, GaussianLearner
from psr_gym.learning.latent.likelihood import LikelihoodLearner
from psr_gym.learning.refining import drafted
from psr_gym.model.ngram import NGram, contexts_of
from psr_gym.model.psr import PSR
from psr_gym.workers import one_blas_thread, side_by_side

_MOST_STEPS = 300_000  # Bounds the time, and the size of the n-gram.


def learn(episodes: Episodes | Shards, seed: int | None = None, states: int | None = None) -> PSR:
    """Learn a model of an environment or a log from its episodes, with nothing to tune.

    It runs `AutoLearner`, which fits several kinds of model and keeps the one that predicts
    held-out steps best. For episodes from `read_log`, the model also records how the log chose its
    actions, which forecasts assume by default. It then gains a small network on statistics of the
    history too, if that predicts the next step better.

    Args:
        episodes: The training data, from `collect`, `read_log` or `Episodes.from_arrays`, or
            `Shards` on disk. The model knows only the actions and situations that occur in it.
        seed: Seeds the search. The same data and seed give the same model. None is unseeded.
        states: The most latent states, for a model that is small enough to read through its
            `latent` tables. The model is then always a hidden Markov model, and has no network.
            None leaves the kind and the size of the model to the data.

    Returns:
        The model. Pass it to `PredictiveState` to give an agent a memory, or query it directly.

    Raises:
        ValueError: If `episodes` is empty or is not `Episodes` or `Shards`, or if `states` is not
            a positive integer.
        LimitError: If the model's tables would be too large.

    Examples:
        A light is off for two steps and on for one. The model predicts it almost surely.

        >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
        >>> model = psr_gym.learn(episodes, seed=0)
        >>> model.score(episodes) > -0.05
        True
    """
    is_log = isinstance(episodes, Episodes) and "log" in episodes.origin
    learner: Learner = AutoLearner(random_state=seed, thrifty=is_log)
    if states is not None:
        learner = _small_learner(episodes, checks.whole_number("states", states), seed)
    if not (is_log and isinstance(episodes, Episodes)):
        return learner.fit(episodes).model_

    rng, refinement = np.random.default_rng(seed), None
    # The first steps, since their folds are those that they have in the whole log.
    sample = episodes.beginnings((_MOST_STEPS - episodes.first_steps).clip(0))
    with one_blas_thread():
        if isinstance(learner, AutoLearner):
            codec, sequences = fit_encode(episodes, learner.default_signals)
            fit = partial(learner.fit_encoded, episodes, sequences, codec)
            tasks: list = [fit, partial(drafted, codec, sample, rng)]
            draft = side_by_side(tasks)[1]
            refinement = draft and draft.beside(learner.trained_, sample)
        else:
            learner.fit(episodes)
        model = learner.model_
        ngram = NGram.fit(*contexts_of(model.codec, sample), model.codec.n_outcomes)
        return replace(model, habits=habits_of(model, sample), ngram=ngram, refinement=refinement)


def habits_of(model: PSR, episodes: Episodes) -> np.ndarray | None:
    """(inputs, states): how often each action was taken in each latent state."""
    if not model.has_latent_states:
        return None
    tries = np.zeros((model.codec.n_inputs, model.rank))
    for _, states, inputs in model.dynamics.step_chunks(model.codec.encode(episodes)):
        for action in np.unique(inputs):
            tries[action] += states[inputs == action].sum(axis=0)
    return tries


def _small_learner(episodes: Episodes | Shards, states: int, seed: int | None) -> Learner:
    if isinstance(episodes, Episodes):
        sizes = np.delete(episodes.observation_layout.sizes, episodes.inputs)
        if 0 < np.count_nonzero(sizes == 0) <= MAX_READINGS:
            return GaussianLearner(states, random_state=seed)
    return LikelihoodLearner(states, random_state=seed)
