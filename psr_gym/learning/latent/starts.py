"""Models for likelihood training to start from. Each suits another kind of problem."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.sparse import csr_array, hstack
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from psr_gym.data.steps import Steps
from psr_gym.data.symbols.codec import MASK_FIELD, REWARD_FIELD, SYMBOL_FIELD, Codec
from psr_gym.data.symbols.sequences import MIDWAY, OPENING, UNKNOWN_OPENING, Sequences
from psr_gym.learning.latent.counts import LatentCounts, Prior, affordable_states

_CLUSTERED_DIRECTIONS = 32  # Bounds the time of the SVD and of k-means.
_SVD_PASSES = 20  # More than usual, since the leading singular values may lie close.
_COARSENING = 1.5  # Each chain has so many times fewer clusters: a few sizes, none far from best.
_BLUR_STEPS = 3  # Reaches symbols that are near, but seldom next to each other.
_LINGERING = 4  # The weight of staying put, beside 1 for the counts and 1 for their blur.
_SCATTERED_COUNT = 10  # The mean of a random count, which must outweigh the prior's strength.


def frequencies(sequences: Sequences, codec: Codec) -> LatentCounts:
    """One state, which remembers nothing."""
    sequences = sequences.complete()
    counts, steps = LatentCounts.zeros(codec, 1), sequences.actions != OPENING
    np.add.at(counts.emissions, (sequences.actions[steps], sequences.outcomes[steps], 0), 1)
    return counts


def chain(sequences: Sequences, codec: Codec, blocked: bool) -> LatentCounts:
    """The first-order chain: a state for each observation symbol."""
    counts = _chain_of_groups(
        sequences.complete(), codec, np.arange(len(codec.alphabet)), codec.n_inputs
    )
    return counts if blocked else replace(counts, groups=None)


def coarse_chains(
    sequences: Sequences, codec: Codec, rng: np.random.Generator
) -> Iterator[LatentCounts]:
    """What is affordable where the chain is not: chains over ever fewer clusters of symbols that
    have like neighbours in time. Some ignore the actions, which leaves room for more clusters."""
    sequences = sequences.complete()
    n_symbols, (symbols, steps, _) = len(codec.alphabet), _symbols_seen(sequences, codec)
    pairs = csr_array((np.ones(len(steps)), (symbols[steps - 1], symbols[steps])), (n_symbols,) * 2)
    neighbours = hstack([pairs, pairs.T])
    # Adding the mean keeps rare symbols from taking over the leading directions.
    rows, columns = ((n + n.mean()) ** -0.5 for n in map(neighbours.sum, (1, 0)))
    scaled = (neighbours * rows[:, None] * columns).tocsr()
    places = randomized_svd(scaled, _CLUSTERED_DIRECTIONS, n_iter=_SVD_PASSES, random_state=0)[0]
    for n_inputs in sorted({1, codec.n_inputs}):
        size = min(affordable_states(codec, n_inputs), n_symbols)
        while size:
            groups = np.arange(n_symbols) % size
            if 1 < size < n_symbols:
                points = normalize(places[:, :size])
                groups = vq(points, kmeans(points, rng.choice(points, size, replace=False))[0])[0]
            yield _chain_of_groups(sequences, codec, groups, n_inputs)
            size = int(size / _COARSENING)


def _symbols_seen(sequences: Sequences, codec: Codec) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The symbol at each position, the steps' positions, and whether each follows a sure symbol.

    The symbol before a sequence's first step is a guess, unless its opening shows it.
    """
    steps, openings = (
        np.flatnonzero(sequences.actions != OPENING),
        sequences.outcomes[sequences.starts],
    )
    symbols = codec.symbols[sequences.outcomes.clip(0, codec.n_outcomes - 1)]
    symbols[sequences.starts] = symbols[sequences.starts + 1]
    known = (openings >= 0) & codec.signals.reset
    symbols[sequences.starts[known]] = codec.openings.rows[openings[known], 0]
    return symbols, steps, ~np.isin(steps - 1, sequences.starts[~known])


def _chain_of_groups(
    sequences: Sequences, codec: Codec, symbol_groups: np.ndarray, n_inputs: int
) -> LatentCounts:
    symbols, steps, sure = _symbols_seen(sequences, codec)
    states, groups = symbol_groups[symbols], np.arange(symbol_groups.max() + 1)
    counts = LatentCounts.zeros(codec, len(groups), n_inputs)
    actions, one = sequences.actions[steps] % n_inputs, np.float32(1)
    np.add.at(counts.transitions, (actions, states[steps - 1], states[steps]), sure * one)
    np.add.at(counts.emissions, (actions, sequences.outcomes[steps], states[steps]), one)
    np.add.at(counts.starts, (sequences.outcomes[sequences.starts], states[sequences.starts]), one)
    return replace(counts, groups=groups, symbol_groups=symbol_groups)


def blurred(sharp: LatentCounts) -> LatentCounts:
    """A chain whose states linger, and also emit the symbols that are their neighbours in time.
    It suits noisy readings of something that changes slowly."""
    same = np.eye(sharp.n_states, dtype=np.float32)
    together = sharp.transitions.sum(axis=0)
    together = together + together.T + same
    neighbours = together / together.sum(axis=1, keepdims=True)
    nearby = (neighbours + np.linalg.matrix_power(neighbours, _BLUR_STEPS)) / 2
    visits = sharp.transitions.sum(axis=2, keepdims=True)
    return replace(
        sharp,
        transitions=(sharp.transitions + visits * (nearby + _LINGERING * same)) / (2 + _LINGERING),
        emissions=(sharp.emissions + sharp.emissions @ nearby) / 2,
    )


def scattered(
    codec: Codec, n_states: int, sharing: float, rng: np.random.Generator
) -> LatentCounts:
    """Random and vague, which suits states that no single observation reveals."""
    counts = LatentCounts.zeros(codec, n_states).with_prior(Prior(sharing=sharing))
    for array in counts.transitions, counts.emissions, counts.starts:
        array += _SCATTERED_COUNT * rng.standard_exponential(array.shape, np.float32)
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
        or len(earlier.transitions) != codec.n_inputs
        or not np.array_equal(earlier.symbol_groups, np.arange(len(old.alphabet)))
    ):
        return None
    rows, masks = old.alphabet.decode(), old.masks.rows
    symbols = codec.alphabet.encode(rows, old.alphabet.observed)
    if earlier.groups is not None and not (symbols[0] >= 0 and (np.diff(symbols) > 0).all()):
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
    if earlier.groups is not None:
        # Each new symbol needs a state, in its place in the order.
        kept = symbols[earlier.groups]
        fresh = np.setdiff1d(np.arange(len(codec.alphabet)), kept)
        states, blocks = states + fresh.searchsorted(kept), np.sort(np.r_[kept, fresh])
    counts = LatentCounts.zeros(codec, earlier.n_states if blocks is None else len(blocks))
    counts.transitions[:, states[:, None], states] = earlier.transitions
    known = outcomes >= 0
    for table, before in zip(counts.emissions, earlier.emissions, strict=True):
        np.add.at(table, (outcomes[known, None], states), before[known])
    np.add.at(
        counts.starts, (np.r_[openings, UNKNOWN_OPENING, MIDWAY][:, None], states), earlier.starts
    )
    return replace(counts, groups=blocks)
