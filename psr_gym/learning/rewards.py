"""Expected rewards as a function of the state, for a model that does not predict them."""

import math
from dataclasses import replace

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.shards import Shards
from psr_gym.model.psr import PSR

_SAMPLED_STEPS = 50_000  # Bounds the time of filtering.
_SAMPLED_ENTRIES = 2_000_000  # Steps times rank, which bounds the memory of the states.
_SAMPLED_SHARDS = 8  # The fewest that are read, since shards may differ in their policy.
_PENALTIES = np.geomspace(1e-2, 1e6, 9)[:, None]  # From hardly any shrinkage to nearly all.
_FEWEST_TRIES = 10  # Of an input. With fewer, cross-validation cannot judge a fit.
_NEGLIGIBLE = 1e-9  # Above rounding error, and far below a count or a real difference.


def with_reward_vectors(model: PSR, source: Episodes | Shards) -> PSR:
    """The model with rewards regressed on its states, unless its outcomes already tell them.

    Each input's vector is shrunk towards `outcome_rewards`, as far as cross-validation says.
    """
    codec, episodes = model.codec, sample_for(model, source)
    steps, inputs, outcomes = known_steps(model, episodes, episodes.rewarded)
    rewards, positions = episodes.rewards[steps], episodes.step_positions[steps]
    if np.allclose(rewards, codec.rewards[inputs, outcomes], rtol=_NEGLIGIBLE, atol=0):
        return model
    states = model.dynamics.normalised(model.filter(episodes)[positions])
    vectors = outcome_rewards(model, codec.rewards)
    for action in np.flatnonzero(np.bincount(inputs) >= _FEWEST_TRIES):
        seen, paid = states[inputs == action], rewards[inputs == action]
        vectors[action] += _ridge(seen, paid - seen @ vectors[action])
    return replace(model, reward_vectors=vectors)


def _ridge(states: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ridge regression with the best penalty by generalised cross-validation.

    It works on the Gram matrix, where scikit-learn's would decompose all the states.
    """
    spreads, axes = np.linalg.eigh(states.T @ states)
    fits = (targets @ states @ axes / (spreads + _PENALTIES)) @ axes.T
    errors = np.square(fits @ states.T - targets).sum(axis=1)
    freedom = len(targets) - (spreads / (spreads + _PENALTIES)).sum(axis=1)
    return fits[np.argmin(errors / freedom**2)]


def outcome_rewards(model: PSR, pays: np.ndarray) -> np.ndarray:
    """(inputs, rank): the expected rewards if the (inputs, outcomes) pay so much."""
    codec, corners = model.codec, np.eye(model.rank)
    vectors = np.empty((codec.n_inputs, model.rank))
    for action, rewards in enumerate(pays):
        odds = model.operators.products(corners, np.full(model.rank, action), model.normalizer)
        # A spectral model's odds do not quite add up, which must not scale the bulk of a reward.
        usual = np.average(rewards, weights=codec.counts[action] + _NEGLIGIBLE)
        vectors[action] = usual * model.normalizer + odds @ (rewards - usual)
    return vectors


def known_steps(
    model: PSR, episodes: Episodes, wanted: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The wanted steps whose outcome the model knows, with their inputs and outcomes."""
    sequences, after = model.codec.encode(episodes), episodes.step_positions + 1
    steps = np.flatnonzero(wanted & (sequences.outcomes[after] < sequences.n_outcomes))
    return steps, sequences.actions[after[steps]], sequences.outcomes[after[steps]]


def sample_for(model: PSR, source: Episodes | Shards, share: float = 1.0) -> Episodes:
    """Random episodes, few enough that a regression on the model's states costs little."""
    steps = math.ceil(share * min(_SAMPLED_STEPS, _SAMPLED_ENTRIES / model.rank))
    if isinstance(source, Shards):
        stride = max(1, min(len(source.paths) // _SAMPLED_SHARDS, source.n_steps // steps))
        paths = source.paths[::stride]
        parts = [sample_for(model, Episodes.load(path), 1 / len(paths)) for path in paths]
        return Episodes.concatenate(parts)
    order = np.random.default_rng(0).permutation(len(source))
    before = np.cumsum(source.lengths[order]) - source.lengths[order]
    return source.beginnings((steps - before).clip(0)[order.argsort()])
