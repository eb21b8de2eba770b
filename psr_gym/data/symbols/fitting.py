"""Fitting a codec to episodes or shards, by passes whose results join or add up."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import UNSEEN, RowTable, first_distinct, number_rows
from psr_gym.data.shards import Shards
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS, Alphabet, distinct
from psr_gym.data.symbols.clusters import MAX_CLUSTERS
from psr_gym.data.symbols.codec import OPENING_FIELDS, REWARD_FIELD, SYMBOL_FIELD, UNKNOWN, Codec
from psr_gym.data.symbols.sequences import LONGEST_PIECE, OPENING, Sample, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.workers import Distributed, Local

_MAX_EXACT_REWARDS = 24
_REWARD_BINS = 8
_SAMPLED_STEPS = 1_000_000
_SAMPLED_ROWS = 100_000
_FEW_VALUES = 12  # A component with no more is never worth clustering.
_RECURRENCES = 4  # On average, for observations to be worth telling apart.

Tables = tuple[np.ndarray, ...]
_SYMBOL_TABLES = ("observations", "observations", "action masks")


class _Read(NamedTuple):
    """Episodes whose signals are numbered one by one, but not yet as outcomes."""

    fields: np.ndarray
    inputs: np.ndarray
    rewards: np.ndarray
    missing_rewards: np.ndarray | None


def fit_codec(source: Episodes | Shards, signals: Signals) -> Codec:
    return fit_encode(source, signals)[0]


def fit_encode(source: Episodes | Shards, signals: Signals) -> tuple[Codec, Sequences]:
    """A codec with every symbol, outcome and opening of the source, and the source encoded.

    For shards, the clusters of continuous observations and rewards come from a sample, and the
    sequences are a `Sample`.
    """
    if not isinstance(signals, Signals):
        raise ValueError(f"signals must be a psr_gym.Signals, not {signals!r:.60}")
    parts: Distributed[Episodes] | Local[Episodes]
    if isinstance(source, Shards):
        blank, parts, share = source.blank, source.distributed(), _SAMPLED_ROWS / source.n_steps
    elif isinstance(source, Episodes) and len(source):
        blank, parts, share = source, Local(source), 1.0
    else:
        raise ValueError(f"expected Episodes with at least one step, not {source!r:.60}")

    layout = blank.observation_layout
    given = layout.components(signals.given)
    components = [index for index in range(layout.width) if index not in given + blank.inputs]
    if signals.components is not None:
        components = layout.components(signals.components)
    signals = replace(signals, components=signals.components and components, given=given)
    samples = parts.map(partial(_sampled_values, share, components + given))
    rows, rewards = (reduce(partial(np.append, axis=0), got) for got in zip(*samples, strict=True))
    if not len(rows):
        raise ValueError("no observation has all of its components; leave out the blankest columns")
    layout = with_measurements(layout, rows)
    alphabet, contexts = (Alphabet.clustered(layout, each, rows) for each in (components, given))
    edges = _reward_edges(rewards) if signals.reward and len(rewards) else np.zeros(0)
    symbols = parts.map(partial(_symbols, alphabet, contexts, signals))
    *keys, masks = _joined(symbols, *_SYMBOL_TABLES)
    alphabet.table, contexts.table = map(RowTable, keys)
    known = (signals, alphabet, contexts, blank.action_layout, edges, masks)

    # A codec with one placeholder in each of the other tables can already read the fields.
    draft = Codec(*known, np.zeros((1, 4)), np.zeros((1, 2)), np.zeros((1, 3)), np.ones(1))
    read = parts.then(partial(_read, draft))
    outcomes, starts = _joined(read.map(_outcomes), "outcomes", "outcomes")
    # Any position could be a start, so that a new start in a known place is recognised.
    places = np.vstack([starts, outcomes[:, OPENING_FIELDS]]) * int(signals.reset)
    openings = RowTable(distinct(places, "outcomes"))
    resets = np.column_stack([starts, openings.index(places[: len(starts)])])
    tables = (*known, outcomes, openings.rows, resets)

    checks.allocation("the table of actions and outcomes", draft.n_inputs, len(outcomes))
    uncounted = Codec(*tables, np.ones(len(resets)))
    encoded = read.then(partial(_encoded, uncounted))
    counts, paid, earned, reset_counts = reduce(_added, encoded.map(itemgetter(1)))
    # A pair that never occurred pays what its outcome usually does.
    usual = earned.sum(axis=0) / paid.sum(axis=0).clip(1)
    codec = Codec(*tables, reset_counts, counts, np.where(paid, earned / paid.clip(1), usual), True)
    if isinstance(encoded, Local):
        return codec, _with_openings(_with_events(encoded.item[0], codec, blank), codec, blank)
    return codec, _sample(encoded.then(itemgetter(0)).then(Sequences.complete), source.n_steps)


def _with_events(sequences: Sequences, codec: Codec, episodes: Episodes) -> Sequences:
    """Each step that was not all recorded gets the event of the outcomes that it may have had."""
    is_open = (sequences.actions != OPENING) & (sequences.outcomes == codec.n_outcomes)
    if not is_open.any():
        return sequences
    events = codec.encode(episodes)
    outcomes = np.where(is_open, events.outcomes, sequences.outcomes)
    return replace(sequences, outcomes=outcomes, gaps=events.gaps)


def _with_openings(sequences: Sequences, codec: Codec, episodes: Episodes) -> Sequences:
    """A first observation that was partly recorded gets an opening that fits its known cells. It
    is drawn by how often each began an episode."""
    if episodes.partial is None or not codec.signals.reset:
        return sequences
    rows = episodes.readings(slice(None))[episodes.first_positions]
    blank = np.isnan(rows[:, codec.alphabet.components])
    partly = np.flatnonzero(blank.any(axis=1) & ~blank.all(axis=1))
    first, kinds = number_rows(rows[partly])
    fits = codec.alphabet.fitting(rows[partly[first]])[:, codec.openings.rows[:, 0]]
    begun = np.bincount(codec.resets[:, 2], codec.reset_counts, len(codec.openings)) + 1e-6
    outcomes, rng = sequences.outcomes.copy(), np.random.default_rng(0)
    for kind in np.flatnonzero(fits.any(axis=1)):
        starts, odds = sequences.starts[partly[kinds == kind]], fits[kind] * begun
        outcomes[starts] = rng.choice(len(odds), len(starts), p=odds / odds.sum())
    return replace(sequences, outcomes=outcomes)


def with_measurements(layout: Layout, rows: np.ndarray) -> Layout:
    """The layout in which a `Box`'s whole numbers are continuous if they seldom recur in `rows`."""
    if not layout.whole:
        return layout
    most = min(max(MAX_CLUSTERS, len(rows) // _RECURRENCES), MAX_SYMBOLS)
    if len(first_distinct(rows, most + 1, layout.whole)) <= most:
        return layout
    counts = {at: len(first_distinct(rows[:, [at]], _FEW_VALUES + 1)) for at in layout.whole}
    whole = [at for at, count in counts.items() if count <= _FEW_VALUES]
    return Layout(layout.space, layout.names, layout.labels, whole, layout.texts.values())


def _sample(parts: Distributed[Sequences], n_steps: int) -> Sample:
    drawn = list(parts.map(partial(_sampled_pieces, _SAMPLED_STEPS / n_steps)))
    actions = np.concatenate([pieces.actions for pieces in drawn])
    outcomes = np.concatenate([pieces.outcomes for pieces in drawn])
    return Sample(actions, outcomes, drawn[0].n_actions, drawn[0].n_outcomes, parts, n_steps)


def _sampled_values(share: float, components: list[int], episodes: Episodes) -> Tables:
    """Rows and rewards. Values of which there are few are all kept, however rare."""
    rows, rewards = episodes.observation_rows, episodes.rewards
    rewards = rewards if episodes.missing_rewards is None else rewards[episodes.rewarded]
    rows = rows if episodes.missing is None else rows[episodes.shows(components)]
    if share >= 1:
        return rows, rewards
    rng = np.random.default_rng(0)

    def thinned(values: np.ndarray, measurements: np.ndarray) -> np.ndarray:
        kept = rng.random(len(values)) < share
        if measurements.size:
            kept[measurements.argmin(axis=0)] = kept[measurements.argmax(axis=0)] = True
            first = first_distinct(measurements, MAX_CLUSTERS + 1)
            kept[first] |= len(first) <= MAX_CLUSTERS
        kept[:1] = True
        return values[kept]

    continuous = episodes.observation_layout.sizes == 0
    return thinned(rows, rows[:, continuous]), thinned(rewards, rewards[:, None])


def _reward_edges(rewards: np.ndarray) -> np.ndarray:
    """A class per value if there are few. Otherwise bins by rank and by size, so that neither
    the bulk nor the rare large rewards are lumped together."""
    values = np.unique(rewards)
    midpoints = (values[1:] + values[:-1]) / 2
    if len(values) <= _MAX_EXACT_REWARDS:
        return midpoints
    by_rank = np.quantile(rewards, np.linspace(0, 1, _REWARD_BINS + 1)[1:-1])
    by_size = np.linspace(values[0], values[-1], _REWARD_BINS // 2 + 1)[1:-1]
    return np.unique(midpoints[midpoints[:-1].searchsorted(np.r_[by_rank, by_size])])


def _symbols(
    alphabet: Alphabet, contexts: Alphabet, signals: Signals, episodes: Episodes
) -> Tables:
    def runs() -> Iterator[Tables]:
        for _, steps in episodes.as_steps():
            given = contexts.keys(steps.rows) if signals.given else np.zeros((1, 1), np.int64)
            masks = np.abs(steps.masks) if signals.action_mask else np.ones_like(steps.masks[:1])
            yield tuple(
                map(
                    distinct, (alphabet.keys(steps.rows), given, masks), _SYMBOL_TABLES, strict=True
                )
            )

    return _joined(runs(), *_SYMBOL_TABLES)


def _read(draft: Codec, episodes: Episodes) -> _Read:
    size, context = len(episodes.observation_rows), np.zeros(1, np.int32)
    fields, inputs = np.empty((size, 4), np.int16), np.empty(size, np.int32)
    for run, steps in episodes.as_steps():
        np.abs(steps.masks, out=steps.masks)  # Beside episodes with masks, none allows all.
        fields[run], inputs[run] = draft.fields(steps), draft.inputs(steps, context)
    if episodes.missing is not None:
        # Only an episode's last step has "not recorded" as an outcome, since its reward or its end
        # may come with no other. Anywhere else, a blank is summed out.
        components = draft.alphabet.components or slice(None)
        is_gap = ~episodes.shows(draft.alphabet.components) & (inputs != OPENING)
        lasts = episodes.first_positions + episodes.lengths
        is_gap[lasts] &= episodes.recorded[lasts][:, components].any(axis=1)
        fields[is_gap, SYMBOL_FIELD] = UNKNOWN
    return _Read(fields, inputs, episodes.rewards, episodes.missing_rewards)


def _outcomes(read: _Read) -> Tables:
    """The distinct outcomes, and the distinct symbols and masks of resets."""
    stepped = read.inputs != OPENING
    whole = stepped & (read.fields[:, SYMBOL_FIELD] >= 0) & (read.fields[:, REWARD_FIELD] >= 0)
    if not whole.any():
        raise ValueError("no step has both its observation and its reward recorded")
    after, first = (read.fields.compress(chosen, axis=0) for chosen in (whole, ~stepped))
    return distinct(after, "outcomes"), distinct(first[:, OPENING_FIELDS], "outcomes")


def _encoded(codec: Codec, read: _Read) -> tuple[Sequences, Tables]:
    """The sequences, and for each pair its count, its known rewards' count and their sum, and
    the counts of resets."""
    stepped, numbers = read.inputs != OPENING, codec.outcomes.index(read.fields)
    resets = RowTable(codec.resets[:, :2]).index(read.fields[~stepped, OPENING_FIELDS])
    numbers[~stepped] = codec.resets[resets, 2]
    pairs = (read.inputs * np.int64(codec.n_outcomes) + numbers)[stepped]
    if (is_open := numbers == UNSEEN).any():  # Those steps are tallied past the table's end.
        pairs[is_open[stepped]], numbers[is_open] = codec.counts.size, codec.n_outcomes

    def tally(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(pairs, weights, codec.counts.size + 1)[:-1].reshape(codec.counts.shape)

    counts = tally(None)
    paid = counts if read.missing_rewards is None else tally(~read.missing_rewards)
    totals = counts, paid, tally(read.rewards), np.bincount(resets, None, len(codec.resets))
    return Sequences(read.inputs, numbers, codec.n_inputs, codec.n_outcomes), totals


def _added(some: Tables, others: Tables) -> Tables:
    return tuple(map(np.add, some, others, strict=True))


def _joined(parts: Iterable[Tables], *names: str) -> Tables:
    def join(some: Tables, others: Tables) -> Tables:
        return tuple(
            map(distinct, map(np.vstack, zip(some, others, strict=True)), names, strict=True)
        )

    return reduce(join, parts)


def _sampled_pieces(share: float, sequences: Sequences) -> Sequences:
    if share >= 1:
        return sequences
    pieces = sequences.cut(LONGEST_PIECE)
    # Seeded by the shard, or all shards of one shape would keep the same places, or none.
    rng = np.random.default_rng(zlib.crc32(pieces.outcomes.data, zlib.crc32(pieces.actions.data)))
    return pieces[rng.random(len(pieces)) < share]
