"""How well a learner predicts the steps of a log that it was not shown."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import held_out_steps
from psr_gym.model.ngram import contexts_of
from psr_gym.model.psr import PSR
from psr_gym.model.scoring import surprises

MIN_STEPS = 10
_BASELINES = {"first-order chain": 2, "frequencies": 0}  # By the length of their contexts.


def held_out_losses(
    episodes: Episodes, learners: dict[str, Callable[[Episodes], PSR]]
) -> dict[str, Any] | None:
    """The log-loss of some models and of two baselines, all fitted without the held-out steps.

    None if the log has too few steps, or nothing to predict.
    """
    hidden, width = held_out_steps(episodes.lengths), episodes.observation_layout.width
    predicted = [at for at in range(width) if at not in episodes.inputs]
    scored = episodes.shows(predicted)[episodes.step_positions + 1]
    trained, held_out = scored & ~hidden, scored & hidden
    constant = episodes.observation_space == Discrete(1)
    if constant or episodes.n_steps < MIN_STEPS or not (trained.any() and held_out.any()):
        return None
    models = {name: learn(episodes.where(~hidden)) for name, learn in learners.items()}
    first, *_ = models.values()
    forecasts: dict[str, Any] = {name: it.predict_outcomes(episodes) for name, it in models.items()}
    if first.ngram is not None:
        contexts = contexts_of(first.codec, episodes)[0]
        forecasts |= {
            name: first.ngram.predictions(contexts, it) for name, it in _BASELINES.items()
        }
    losses = {
        name: float(np.mean(surprises(models.get(name, first), episodes, chunks)[held_out]))
        for name, chunks in forecasts.items()
    }
    return {"part": "a fifth of the log", "steps": int(held_out.sum()), "losses": losses}
