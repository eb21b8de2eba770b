"""Models for likelihood training to start from. Each suits another kind of problem."""

from dataclasses import replace

import numpy as np

from psr_gym.data.steps import Steps
from psr_gym.data.symbols.codec import MASK_FIELD, REWARD_FIELD, SYMBOL_FIELD, Codec
from psr_gym.data.symbols.sequences import MIDWAY, OPENING, UNKNOWN_OPENING, Sequences
from psr_gym.learning.latent.counts import LatentCounts, Prior


def frequencies(sequences: Sequences, codec: Codec) -> LatentCounts:
    """One state, which remembers nothing."""
    counts, steps = LatentCounts.zeros(codec, 1, None), sequences.actions != OPENING
    np.add.at(counts.emissions, (sequences.actions[steps], sequences.outcomes[steps], 0), 1)
    return counts


def chain(sequences: Sequences, codec: Codec, blocked: bool) -> LatentCounts:
    """The first-order chain: a state for each observation symbol."""
    n_states, steps = len(codec.alphabet), np.flatnonzero(sequences.actions != OPENING)
    openings = sequences.outcomes[sequences.starts]
    states = codec.symbols[sequences.outcomes.clip(0, codec.n_outcomes - 1)]
    states[sequences.starts] = states[sequences.starts + 1]
    known = (openings >= 0) & codec.signals.reset
    states[sequences.starts[known]] = codec.openings.rows[openings[known], 0]
    counts = LatentCounts.zeros(codec, n_states, np.arange(n_states) if blocked else None)
    actions, one = sequences.actions[steps], np.float32(1)
    # The state before a sequence's first step is a guess, unless its opening shows it.
    sure = ~np.isin(steps - 1, sequences.starts[~known])
    np.add.at(counts.transitions, (actions, states[steps - 1], states[steps]), sure * one)
    np.add.at(counts.emissions, (actions, sequences.outcomes[steps], states[steps]), one)
    np.add.at(counts.starts, (openings, states[sequences.starts]), one)
    return counts


def blurred(sharp: LatentCounts) -> LatentCounts:
    """A chain whose states linger, and also emit the symbols that are their neighbours in time.
    It suits noisy readings of something that changes slowly."""
    same = np.eye(sharp.n_states, dtype=np.float32)
    together = sharp.transitions.sum(axis=0)
    together = together + together.T + same
    neighbours = together / together.sum(axis=1, keepdims=True)
    nearby = (neighbours + np.linalg.matrix_power(neighbours, 3)) / 2
    visits = sharp.transitions.sum(axis=2, keepdims=True)
    return replace(
        sharp,
        transitions=(sharp.transitions + visits * (nearby + 4 * same)) / 6,
        emissions=(sharp.emissions + sharp.emissions @ nearby) / 2,
    )


def scattered(
    codec: Codec, n_states: int, sharing: float, rng: np.random.Generator
) -> LatentCounts:
    """Random and vague, which suits states that no single observation reveals."""
    counts = LatentCounts.zeros(codec, n_states, None).with_prior(Prior(sharing=sharing))
    for array in counts.transitions, counts.emissions, counts.starts:
        array += 10 * rng.standard_exponential(array.shape, np.float32)
    counts.emissions[...] *= (codec.counts.sum(axis=0) / codec.counts.sum(axis=0).mean())[:, None]
    if sharing > 1:
        counts.emissions[...] = counts.emissions[0]
    return counts


def carried_over(earlier: LatentCounts, codec: Codec) -> LatentCounts | None:
    """An earlier model in the symbols of a new codec, or None if they have another meaning."""
    old = earlier.codec
    if (
        old.signals != codec.signals
        or old.observation_layout.space != codec.observation_layout.space
        or old.action_layout.space != codec.action_layout.space
        or old.n_inputs != codec.n_inputs
    ):
        return None
    rows, masks = old.alphabet.decode(), old.masks.rows
    symbols = codec.alphabet.encode(rows, old.alphabet.observed)
    if earlier.symbols is not None and not (symbols[0] >= 0 and (np.diff(symbols) > 0).all()):
        return None
    fields = old.outcomes.rows.copy()
    fields[:, SYMBOL_FIELD] = symbols[old.symbols]
    rewards = (old.rewards * old.counts).sum(axis=0) / old.counts.sum(axis=0)
    fields[:, REWARD_FIELD] = codec.reward_edges.searchsorted(rewards, "right")
    fields[:, MASK_FIELD] = codec.masks.index(masks)[fields[:, MASK_FIELD]]
    outcomes = codec.outcomes.index(fields)
    shown = old.openings.rows
    openings = codec.happenings(Steps.resets(rows[shown[:, 0]], masks[shown[:, 1]]))

    states, blocks = np.arange(earlier.n_states), None
    if earlier.symbols is not None:
        # Each new symbol needs a state, in its place in the order.
        kept = symbols[earlier.symbols]
        fresh = np.setdiff1d(np.arange(len(codec.alphabet)), kept)
        states, blocks = states + fresh.searchsorted(kept), np.sort(np.r_[kept, fresh])
    counts = LatentCounts.zeros(codec, earlier.n_states if blocks is None else len(blocks), blocks)
    counts.transitions[:, states[:, None], states] = earlier.transitions
    known = outcomes >= 0
    for table, before in zip(counts.emissions, earlier.emissions, strict=True):
        np.add.at(table, (outcomes[known, None], states), before[known])
    np.add.at(
        counts.starts, (np.r_[openings, UNKNOWN_OPENING, MIDWAY][:, None], states), earlier.starts
    )
    return counts
