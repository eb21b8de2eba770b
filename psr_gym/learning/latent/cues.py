"""Long memories, which a random split seldom finds: of the cue that decides a later reward.

Baum-Welch feels almost no pull towards a memory until its cause and its effect are both in place.
So the cause is looked for directly, and the states are split by it.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from psr_gym.data.rows import number_rows
from psr_gym.data.symbols.codec import REWARD_FIELD
from psr_gym.data.symbols.sequences import OPENING, UNKNOWN_OPENING, Sequences
from psr_gym.learning.latent.counts import TRACE_COUNT, LatentCounts
from psr_gym.learning.latent.expectation import Corpus

_SAMPLED_STEPS, _TELLING_STEPS = 50_000, 2_000  # Bound the time: all, and those of unsure reward.
_MOST_SYMBOLS, _SHORTLIST = 64, 6  # The commonest are tried alone, and the best of them together.
_CLEAR_NATS = 4  # A Bayes factor of about 50, since many sets of cues are tried.
_CELL_NATS = 1  # What a state and action must gain to count. Most have nothing to do with a cue.
_BELIEF_LEVELS = 2  # Beliefs count as alike if they agree to one part in so many.
_FEWEST_VISITS = 1  # Expected, of a copy that is kept.
_INHERITED_MOVES, _INHERITED_OUTCOMES = 3, 1  # The counts that a copy keeps of its state's.
_PASSES = 3  # Of Baum-Welch. Few, since the memory is already in place.
_PRIOR_COUNT = 0.25  # Of each reward. Small, because a cue often settles the reward entirely.


class Cues(NamedTuple):
    """Observation symbols of which the latest one seen tells later rewards, and whether it clearly
    adds to what a model's own states tell."""

    symbols: tuple[int, ...] = ()
    are_news: bool = False


def telling_cues(counts: LatentCounts, sequences: Sequences) -> Cues:
    """There are none if the model's states tell the rewards better, and no cue adds to them."""
    codec, sequences = counts.codec, sequences.sample(_SAMPLED_STEPS).complete()
    steps, symbols = np.flatnonzero(sequences.actions != OPENING), _symbols(counts, sequences)
    actions, paid = sequences.actions[steps], codec.outcomes.rows[:, REWARD_FIELD]
    paid = paid[sequences.outcomes[steps]]
    if not paid.any() or not len(
        unsure := _unsure_steps(_cells(symbols[steps - 1], actions), paid)
    ):
        return Cues()
    before, actions, paid = steps[unsure] - 1, actions[unsure], _cells(paid[unsure])
    shown, frequencies = np.unique(symbols[symbols >= 0], return_counts=True)
    common = shown[np.argsort(-frequencies, kind="stable")[:_MOST_SYMBOLS]].tolist()
    seen_at = {symbol: _last_seen(symbols == symbol, sequences, before) for symbol in common}

    def evidence(cells: np.ndarray, cues: tuple[int, ...] = ()) -> np.ndarray:
        latest = np.argmax([np.full(len(cells), -1), *(seen_at[it] for it in cues)], axis=0)
        return _evidence(cells, latest, paid)

    def gain(cells: np.ndarray, cues: tuple[int, ...]) -> float:
        gains = evidence(cells, cues) - evidence(cells)
        return float((gains - _CELL_NATS).clip(0).sum() - len(cues) / 2)

    by_symbol = _cells(symbols[before], actions)
    listed = sorted(common, key=lambda symbol: -gain(by_symbol, (symbol,)))[:_SHORTLIST]
    sets = [cues for size in range(len(listed) + 1) for cues in combinations(listed, size)]
    cues = max(sets, key=partial(gain, by_symbol))
    if gain(by_symbol, cues) < _CLEAR_NATS:
        return Cues()
    chunks = counts.model().dynamics.filter_chunks(sequences)
    beliefs = [
        states[before[(run.start <= before) & (before < run.stop)] - run.start]
        for run, states in chunks
    ]
    by_state = _cells((np.concatenate(beliefs) * _BELIEF_LEVELS).round(), actions)
    # States that only hint at a cue mislead a planner, so it need not beat them.
    is_enough = evidence(by_symbol, cues).sum() > evidence(by_state).sum() - _CLEAR_NATS
    are_news = gain(by_state, cues) > _CLEAR_NATS
    return Cues(cues, are_news) if is_enough or are_news else Cues()


def _cells(*columns: np.ndarray) -> np.ndarray:
    return number_rows(np.column_stack(columns))[1]


def _unsure_steps(cells: np.ndarray, paid: np.ndarray) -> np.ndarray:
    """Steps of the cells whose reward varies, with as many of a rare cell as of a common one."""
    varies = np.bincount(cells[number_rows(np.column_stack([cells, paid]))[0]]) > 1
    steps = np.flatnonzero(varies[cells])
    chances = np.random.default_rng(0).random(len(steps)) * np.bincount(cells)[cells[steps]]
    return np.sort(steps[np.argsort(chances)[:_TELLING_STEPS]])


def _symbols(counts: LatentCounts, sequences: Sequences) -> np.ndarray:
    """The observation symbol at each position, or -1 where there is none."""
    codec, openings = counts.codec, sequences.outcomes[sequences.starts]
    symbols = codec.symbols[sequences.outcomes.clip(0, codec.n_outcomes - 1)]
    is_shown = (openings >= 0) & codec.signals.reset
    symbols[sequences.starts] = np.where(is_shown, codec.openings.rows[openings.clip(0), 0], -1)
    return symbols


def _last_seen(is_seen: np.ndarray, sequences: Sequences, at: np.ndarray) -> np.ndarray:
    """For some positions, the latest flagged one up to there in the same sequence, or -1."""
    latest = np.maximum.accumulate(np.where(is_seen, np.arange(len(is_seen)), -1))[at]
    began = sequences.starts[sequences.starts.searchsorted(at, "right") - 1]
    return np.where(latest >= began, latest, -1)


def _evidence(cells: np.ndarray, memories: np.ndarray, paid: np.ndarray) -> np.ndarray:
    """For each cell, the log marginal likelihood of its rewards, given each step's memory."""
    shape = cells.max() + 1, memories.max() + 1, paid.max() + 1
    places = np.ravel_multi_index((cells, memories, paid), shape)
    table = np.bincount(places, minlength=np.prod(shape)).reshape(shape)
    prior = _PRIOR_COUNT * table.any(axis=1).sum(axis=1, keepdims=True)
    totals = gammaln(prior) - gammaln(prior + table.sum(axis=2))
    return (gammaln(table + _PRIOR_COUNT) - gammaln(_PRIOR_COUNT)).sum((1, 2)) + totals.sum(1)


def remembering(counts: LatentCounts, cues: tuple[int, ...], corpus: Corpus) -> LatentCounts:
    """The model with a memory of the latest cue. Where the corpus says little of a state under
    one memory, the state behaves as it does under all."""
    copies = _reachable(_copies(counts, cues), len(cues) + 1)
    inherited = replace(
        copies,
        transitions=_scaled_down(copies.transitions, 2, _INHERITED_MOVES),
        emissions=_scaled_down(copies.emissions, 1, _INHERITED_OUTCOMES),
        starts=0 * copies.starts,
    )
    for _ in range(_PASSES):
        copies = corpus.expectation(copies)[0].plus(inherited)
    return copies


def _scaled_down(counts: np.ndarray, axis: int, most: float) -> np.ndarray:
    return counts * (most / counts.sum(axis, keepdims=True).clip(most))


def _reachable(copies: LatentCounts, n_copies: int) -> LatentCounts:
    """Each copy that cannot be reached is merged into the likeliest one of its state."""
    states = np.arange(copies.n_states)
    arrivals = copies.transitions.sum(axis=(0, 1), dtype=float) / n_copies
    totals = (arrivals + copies.starts.sum(axis=0)).reshape(-1, n_copies).sum(axis=1)
    moves = copies.transitions.sum(axis=0, dtype=float)
    moves /= np.maximum(totals.repeat(n_copies), moves.sum(axis=1))[:, None] + TRACE_COUNT
    visits = np.linalg.solve(np.eye(len(states)) - moves.T, copies.starts.sum(axis=0))
    likeliest = (states[::n_copies] + visits.reshape(-1, n_copies).argmax(axis=1)).repeat(n_copies)
    is_kept = (visits >= _FEWEST_VISITS) | (states == likeliest)
    # Only what leads to a dropped copy is handed over, since its own counts repeat the others'.
    return replace(
        copies,
        transitions=copies.transitions * is_kept[:, None],
        emissions=copies.emissions * is_kept,
    ).merge(np.where(is_kept, states, likeliest))


def _copies(counts: LatentCounts, cues: tuple[int, ...]) -> LatentCounts:
    """A copy of each state for each cue that may have been seen last, and one for none yet."""
    codec, n_copies = counts.codec, len(cues) + 1
    copy_of = np.zeros(len(codec.alphabet), int)
    copy_of[list(cues)] = np.arange(1, n_copies)
    same = np.eye(n_copies, dtype=np.float32)
    shows = same[copy_of[codec.symbols]]  # (outcomes, copies), where copy 0 stands for no cue.
    shares = counts.emissions.sum(axis=0).T @ shows + TRACE_COUNT * same[0]
    shares /= shares.sum(axis=1, keepdims=True)
    # (copy before, state reached, copy after): a cue sets the memory, and all else keeps it.
    moves = shares[:, :1] * same[:, None] + shares * (1 - same[0])
    transitions = np.einsum("ast,mtn->asmtn", counts.transitions, moves)
    emissions = counts.emissions[..., None] * (shows + shows[:, :1] * (1 - same[0]))[:, None]
    starts = counts.starts[..., None].repeat(n_copies, axis=2)
    starts[UNKNOWN_OPENING:] /= n_copies
    opened = copy_of[codec.openings.rows[:, 0]] * codec.signals.reset
    starts[:UNKNOWN_OPENING] *= same[opened][:, None]
    size = counts.n_states * n_copies
    return replace(
        counts,
        transitions=transitions.reshape(-1, size, size),
        emissions=emissions.reshape(-1, codec.n_outcomes, size),
        starts=starts.reshape(-1, size),
        groups=None if counts.groups is None else counts.groups.repeat(n_copies),
    )
