"""The codec and the sequences of shards, from passes whose results join or add up."""

import zlib
from collections.abc import Iterable
from functools import partial, reduce

import numpy as np

from psr_gym.data.alphabet import MAX_PROTOTYPES, Alphabet, RowTable, _first_occurrences, _hashes
from psr_gym.data.codec import Codec, Signals, _reward_edges
from psr_gym.data.episodes import Episodes
from psr_gym.data.sequences import LONGEST_PIECE, Sample, Sequences
from psr_gym.data.shards import Shards

_SAMPLED_STEPS = 1_000_000
_SAMPLED_ROWS = 100_000

Tables = tuple[np.ndarray, ...]


def fit_codec(shards: Shards, signals: Signals) -> Codec:
    """A codec with every symbol, outcome and opening of every shard, and their exact counts.

    Only the cells of continuous observations and rewards come from a sample.
    """
    if not isinstance(signals, Signals):
        raise ValueError(f"signals must be a psr_gym.Signals, not {signals!r:.60}")
    blank, parts = shards.blank, shards.distributed()
    layout, components = blank.observation_layout, signals.components
    if components is None:
        components = [index for index in range(layout.width) if index not in signals.given]
    samples = parts.map(partial(_sampled_values, _SAMPLED_ROWS / shards.n_steps))
    rows, rewards = map(np.concatenate, zip(*samples, strict=True))
    alphabet, contexts = (
        Alphabet.fit(layout, chosen, rows, np.ones(len(rows), bool))
        for chosen in (components, signals.given)
    )
    edges = _reward_edges(rewards) if signals.reward else np.zeros(0)

    symbols = parts.map(partial(_symbols, alphabet, contexts, signals))
    *keys, masks = _joined(symbols, "observations", "observations", "action masks")
    alphabet.table, contexts.table = map(RowTable, keys)
    known = (signals, alphabet, contexts, blank.action_layout, edges, masks)
    draft = Codec(*known, np.zeros((1, 4)), np.zeros((1, 2)), np.zeros((1, 3)), np.ones(1))
    outcomes, openings, starts = _joined(parts.map(partial(_outcomes, draft)), *["outcomes"] * 3)

    resets = np.column_stack([starts, RowTable(openings).index(starts * int(signals.reset))])
    tables = (*known, outcomes, openings, resets)
    uncounted = Codec(*tables, np.ones(len(resets)))
    (counts, earned), reset_counts = reduce(_added, parts.map(partial(_counts, uncounted)))
    usual = earned.sum(axis=0) / counts.sum(axis=0)
    return Codec(*tables, reset_counts, counts, np.where(counts, earned / counts.clip(1), usual))


def encode(shards: Shards, codec: Codec) -> Sample:
    parts = shards.distributed().then(codec.encode)
    drawn = list(parts.map(partial(_sampled_pieces, _SAMPLED_STEPS / shards.n_steps)))
    actions = np.concatenate([pieces.actions for pieces in drawn])
    outcomes = np.concatenate([pieces.outcomes for pieces in drawn])
    return Sample(actions, outcomes, codec.n_inputs, codec.n_outcomes, parts, shards.n_steps)


def _sampled_values(share: float, episodes: Episodes) -> Tables:
    """Rows and rewards. Values of which there are few are all kept, however rare."""
    rows, rewards = episodes.observation_rows[episodes.observed], episodes.rewards
    if share >= 1:
        return rows, rewards
    rng = np.random.default_rng(0)

    def thinned(values: np.ndarray, measurements: np.ndarray) -> np.ndarray:
        kept = rng.random(len(values)) < share
        if measurements.size:
            kept[measurements.argmin(axis=0)] = kept[measurements.argmax(axis=0)] = True
            bits = np.ascontiguousarray(measurements, float).view(np.int64)
            first = _first_occurrences(_hashes(bits), MAX_PROTOTYPES + 1)
            kept[first] |= len(first) <= MAX_PROTOTYPES
        kept[:1] = True
        return values[kept]

    continuous = episodes.observation_layout.sizes == 0
    return thinned(rows, rows[:, continuous]), thinned(rewards, rewards[:, None])


def _symbols(
    alphabet: Alphabet, contexts: Alphabet, signals: Signals, episodes: Episodes
) -> Tables:
    rows, observed = episodes.observation_rows, episodes.observed
    allowed = episodes.allowed if signals.action_mask else np.ones_like(episodes.allowed[:1])
    return (
        _distinct(alphabet._keys(rows, observed), "observations"),
        _distinct(contexts._keys(rows, observed | (not signals.given)), "observations"),
        _distinct(allowed, "action masks"),
    )


def _outcomes(draft: Codec, episodes: Episodes) -> Tables:
    fields = draft._episode_fields(episodes)
    after, first = fields[episodes.step_positions + 1], fields[episodes.first_positions, ::3]
    return tuple(
        _distinct(rows, "outcomes") for rows in (after, draft._opening_rows(fields), first)
    )


def _counts(codec: Codec, episodes: Episodes) -> Tables:
    fields = codec._episode_fields(episodes)
    outcomes = codec.outcomes.index(fields)[episodes.step_positions + 1]
    pairs = np.ravel_multi_index((codec._inputs(episodes), outcomes), codec.counts.shape)
    totals = [np.bincount(pairs, by, codec.counts.size) for by in (None, episodes.rewards)]
    resets = RowTable(codec.resets[:, :2]).index(fields[episodes.first_positions, ::3])
    return np.reshape(totals, (2, *codec.counts.shape)), np.bincount(
        resets, None, len(codec.resets)
    )


def _added(some: Tables, others: Tables) -> Tables:
    return tuple(map(np.add, some, others))


def _distinct(rows: np.ndarray, what: str) -> np.ndarray:
    return RowTable.distinct(np.array(rows, order="C"), what).rows


def _joined(parts: Iterable[Tables], *names: str) -> Tables:
    def join(some: Tables, others: Tables) -> Tables:
        return tuple(map(_distinct, map(np.vstack, zip(some, others, strict=True)), names))

    return reduce(join, parts)


def _sampled_pieces(share: float, sequences: Sequences) -> Sequences:
    if share >= 1:
        return sequences
    pieces = sequences.cut(LONGEST_PIECE)
    # Seeded by the shard, or all shards of one shape would keep the same places, or none.
    rng = np.random.default_rng(zlib.crc32(pieces.outcomes.data, zlib.crc32(pieces.actions.data)))
    return pieces[rng.random(len(pieces)) < share]
