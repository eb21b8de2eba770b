"""How well a learner predicts the steps of a log that it was not shown."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import held_out_steps
from psr_gym.data.rows import number_rows
from psr_gym.model.dynamics import TINY
from psr_gym.model.psr import PSR

MIN_STEPS = 10
_STRENGTHS = np.geomspace(0.1, 1e5, 25)


def held_out_losses(episodes: Episodes, learn: Callable[[Episodes], PSR]) -> dict[str, Any] | None:
    """The log-loss of a model and of two baselines, all fitted without the held-out steps.

    None if the log has too few steps, or nothing to predict.
    """
    hidden = held_out_steps(episodes.lengths)
    scored = episodes.observed[episodes.step_positions + 1]
    trained, held_out = scored & ~hidden, scored & hidden
    constant = episodes.observation_space == Discrete(1)
    if constant or episodes.n_steps < MIN_STEPS or not (trained.any() and held_out.any()):
        return None
    losses = _losses(learn(episodes.where(~hidden)), episodes, trained, held_out)
    return {"part": "a fifth of the log", "steps": int(held_out.sum()), "losses": losses}


def _losses(
    model: PSR, episodes: Episodes, trained: np.ndarray, held_out: np.ndarray
) -> dict[str, float]:
    """Of the model, a chain on the last observation and the action, and frequencies.

    The chain's counts are smoothed towards those given less, as far as leave-one-out says.
    """
    alphabet, before = model.codec.alphabet, episodes.step_positions
    symbols = alphabet.encode(episodes.observation_rows, episodes.observed)
    last, actions, following = symbols[before], episodes.action_indices, symbols[before + 1]

    def counts(*keys: np.ndarray) -> np.ndarray:
        """How often each step's keys occur together in the other training steps."""
        groups = number_rows(np.column_stack(keys))[1]
        return np.bincount(groups, trained)[groups] - trained

    def smoothed(prior: np.ndarray, *contexts: np.ndarray) -> np.ndarray:
        hits, totals = counts(*contexts, following), counts(*contexts)

        def estimate(strength: float) -> np.ndarray:
            return (hits + strength * prior) / (totals + strength)

        return estimate(min(_STRENGTHS, key=lambda strength: loss(estimate(strength), trained)))

    def loss(probabilities: np.ndarray, steps: np.ndarray) -> float:
        return float(-np.log(probabilities[steps]).mean())

    frequencies = smoothed(np.full(len(last), 1 / len(model.columns)), np.zeros_like(last))
    simpler = (smoothed(frequencies, contexts) for contexts in (last, actions))
    prior = min(simpler, key=lambda probabilities: loss(probabilities, trained))
    chain = smoothed(prior, last, actions)
    modelled = np.concatenate([
        model.columns.probability(predicted, following[steps])
        for steps, predicted in model.dynamics.predictions(model.codec.encode(episodes))
    ]).clip(TINY)  # fmt: skip
    given = {"model": modelled, "first-order chain": chain, "frequencies": frequencies}
    return {name: loss(probabilities, held_out) for name, probabilities in given.items()}
