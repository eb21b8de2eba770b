"""How well a learner predicts the steps of a log that it was not shown."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from psr_gym.data.episodes import Episodes, ranges
from psr_gym.data.symbols.alphabet import UNSEEN
from psr_gym.model.psr import PSR

MIN_STEPS = 10
_SHARE = 0.2
_MANY_EPISODES = 10
_STRENGTHS = np.geomspace(0.1, 1e5, 25)


def held_out_losses(
    episodes: Episodes, learn: Callable[[Episodes], PSR], seed: int
) -> dict[str, Any] | None:
    """The log-loss of a model and of two baselines, all fitted without the held-out steps.

    None if the log has too few steps, or nothing to predict.
    """
    kept, part = _training_lengths(episodes, seed)
    trained = np.zeros(episodes.n_steps, bool)
    trained[ranges(episodes.first_steps, kept)] = True
    scored = episodes.observed[episodes.step_positions + 1]
    n_trained, n_held_out = int((scored & trained).sum()), int((scored & ~trained).sum())
    constant = episodes.observation_space == Discrete(1)
    if constant or episodes.n_steps < MIN_STEPS or not (n_trained and n_held_out):
        return None
    training = episodes.beginnings(kept)
    model = learn(training)
    # Training steps begin their episodes, so they score the same in both, and cancel.
    total = model.score(episodes) * (n_trained + n_held_out) - model.score(training) * n_trained
    baselines = _baseline_losses(model, episodes, scored & trained, scored & ~trained)
    return {"part": part, "steps": n_held_out, "losses": {"model": -total / n_held_out} | baselines}


def _training_lengths(episodes: Episodes, seed: int) -> tuple[np.ndarray, str]:
    """How many of each episode's first steps are for training, and the rest in words."""
    lengths = episodes.lengths
    if len(episodes) >= _MANY_EPISODES and lengths.max() <= 2 * _SHARE * episodes.n_steps:
        held_out = np.random.default_rng(seed).permutation(len(episodes)) < _SHARE * len(episodes)
        return np.where(held_out, 0, lengths), "a random fifth of the episodes"
    whose = "the log" if len(episodes) == 1 else "each episode"
    return np.ceil((1 - _SHARE) * lengths).astype(np.int64), f"the last fifth of {whose}"


def _baseline_losses(
    model: PSR, episodes: Episodes, trained: np.ndarray, held_out: np.ndarray
) -> dict[str, float]:
    """Frequencies, and a chain on the last observation and the action, over the model's symbols.

    The chain's counts are smoothed towards those given less, as far as leave-one-out says.
    """
    alphabet, before = model.codec.alphabet, episodes.step_positions
    symbols = alphabet.encode(episodes.observation_rows, episodes.observed).astype(np.int64)
    last, following = symbols[before] - UNSEEN, symbols[before + 1] - UNSEEN
    actions = episodes.action_indices.astype(np.int64)

    def counts(keys: np.ndarray) -> np.ndarray:
        """How often each step's key occurs in the other training steps."""
        groups = np.unique(keys, return_inverse=True)[1]
        return np.bincount(groups, trained)[groups] - trained

    def smoothed(contexts: np.ndarray, prior: np.ndarray) -> np.ndarray:
        hits, totals = counts(contexts * (len(alphabet) + 1) + following), counts(contexts)

        def estimate(strength: float) -> np.ndarray:
            return (hits + strength * prior) / (totals + strength)

        return estimate(min(_STRENGTHS, key=lambda strength: loss(estimate(strength), trained)))

    def loss(probabilities: np.ndarray, steps: np.ndarray) -> float:
        return float(-np.log(probabilities[steps]).mean())

    frequencies = smoothed(np.zeros_like(last), np.full(len(last), 1 / len(model.columns)))
    simpler = (smoothed(contexts, frequencies) for contexts in (last, actions))
    prior = min(simpler, key=lambda probabilities: loss(probabilities, trained))
    chain = smoothed(last * episodes.action_layout.n + actions, prior)
    return {"first-order chain": loss(chain, held_out), "frequencies": loss(frequencies, held_out)}
