"""The search for latent states: Baum-Welch and split-merge, judged by held-out data."""

from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from psr_gym.learning.latent.counts import TRACE_COUNT, LatentCounts, Prior, affordable_states
from psr_gym.learning.latent.cues import remembering, telling_cues
from psr_gym.learning.latent.expectation import Corpus

# Climbing. Scores are compared in nats over all the held-out steps, of which one is noise.
_MIN_ITERATIONS = 12  # The copies of a split state need several to draw apart.
_MAX_ITERATIONS = 150  # Bounds a climb whose iterations are cheap.
_PATIENCE = 10  # Iterations without a gain that make a plateau.
_CLIMB_SHARE = 1 / 25  # Of the budget, so that it lasts for many climbs.
_PLATEAU_SHARE = 1 / 150  # Cheap iterations are worth waiting out a plateau for; dear ones are not.
_MOMENTUM = np.float32(0.8)  # Below 1, so that a falling count stays positive.
_MOST_GROWTH = 2  # Of the ratio that momentum repeats, which is wild for counts near zero.
_OVERSHOOT = 1e-3  # A loss of so many nats a step in training pauses the momentum.
# Splitting and merging.
_MIN_VISITS_TO_SPLIT = 10  # With fewer, the data cannot tell two copies apart.
_KEEP_PROBABILITIES = (0.9, 0.99, 0.7)  # In turn: memories of about 10, 100 and 3 steps.
_NATS_PER_STATE = 0.2  # Each state must earn a little, so that ties go to the smaller model.
_GAIN_NATS = 2  # A round that gains less has failed.
_CLEAR_GAIN = 0.005  # Nats for each step.
_SETBACK_NATS = 20  # A model that falls less far behind goes on, and may leave a local optimum.
_BUDGET_AFTER_FAILURES = (1, 1, 0.4, 0.3, 0.2, 0)  # Each in a row makes a gain less likely.
_MERGE_PENALTIES = (2, 2, 4, 8, 16, 32)  # Nats that a saved parameter may cost, at each stage.
_MERGE_ITERATIONS = 3  # Few, since a merge changes little.
# Finishing.
_FINAL_PRIORS = (Prior(1.0, 0.3), Prior(0.1, 0.3), Prior(0.1, 1.0), Prior(0.01, 0.3))  # Sharper.
_CAUTIOUS_PRIORS = (Prior(3.0), Prior(10.0), Prior(30.0))  # For noisy or little data.
_POLISH_ITERATIONS = 8  # Few, since only the prior has changed.


class Scored(NamedTuple):
    counts: LatentCounts
    score: float


@dataclass
class Search:
    """Improves models on `training` until `held_out` stops gaining or the budget is spent.

    Attributes:
        budget: In the units of `Corpus.work`.
        max_states: The most states that a split may lead to.
        reserve: More budget, which is drawn on for one round, and then while rounds gain clearly.
    """

    training: Corpus
    held_out: Corpus
    budget: float
    max_states: int
    rng: np.random.Generator
    reserve: float = 0

    @property
    def work(self) -> float:
        return self.training.work + self.held_out.work

    def judge(self, counts: LatentCounts) -> Scored:
        return Scored(counts, self.held_out.score(counts))

    def merit(self, model: Scored) -> float:
        return model.score - _NATS_PER_STATE * model.counts.n_states / self.held_out.n_steps

    def best(self, *models: Scored) -> Scored:
        return max(models, key=self.merit)

    def nudge(self, counts: LatentCounts) -> Scored:
        """Half a step of Baum-Welch. On little data, a whole one can overfit a good start."""
        return self.judge(counts.plus(self.training.expectation(counts)[0], 0.5))

    def climb(
        self, counts: LatentCounts, iterations: int = _MAX_ITERATIONS, keep_last: bool = False
    ) -> Scored:
        """Baum-Welch with momentum. Returns the best iterate on held-out data, or the last."""
        if counts.is_chain:  # Nothing is hidden, so the first iteration is the last to gain.
            iterations = 1
        began, gained_at = self.work, 0
        best = previous = None
        record = likelihood = -np.inf
        for iteration in range(iterations):
            expected, reached = self.training.expectation(counts)
            counts = expected
            rising = reached > likelihood - _OVERSHOOT
            if previous is not None and rising and iteration < iterations - 1:
                counts = _extrapolated(expected, previous)
            previous, likelihood = expected, reached
            current = self.judge(counts)
            best = current if best is None or keep_last else self.best(best, current)
            if current.score > record + 1 / self.held_out.n_steps:
                record, gained_at = current.score, iteration
            share = _PLATEAU_SHARE if iteration - gained_at >= _PATIENCE else _CLIMB_SHARE
            if self.work - began > share * self.budget and iteration + 1 >= _MIN_ITERATIONS:
                break
        assert best is not None
        return best

    def grow(self, start: Scored, until: int | None = None) -> Scored:
        """Split and merge in rounds, until several in a row gain nothing, or the model has `until`
        states."""
        best = current = start
        failures, keeps = 0, cycle(_KEEP_PROBABILITIES)
        self._draw_on_reserve(self.work + 1)
        while self.work < self.budget * _BUDGET_AFTER_FAILURES[failures]:
            if until is not None and current.counts.n_states >= until:
                break
            doubled = self.climb(self._split(current.counts, next(keeps)), keep_last=True)
            current = self.shrink(doubled)
            gained = self.merit(current) > self.merit(best) + _GAIN_NATS / self.held_out.n_steps
            failures = 0 if gained else failures + 1
            if current.score > best.score + _CLEAR_GAIN:
                self._draw_on_reserve(2 * self.work)
            best = self.best(best, current)
            if current.score < best.score - _SETBACK_NATS / self.held_out.n_steps:
                current = best
        return best

    def remember(self, model: Scored) -> Scored:
        """Split the states by a cue that tells later rewards. Few of those rewards may be held
        out, so a cue that is clearly news to the model need only bring no setback."""
        counts = model.counts
        cues, are_news = telling_cues(counts, self.training.sequences)
        if not cues or counts.n_states * (len(cues) + 1) > self._most_states(counts):
            return model
        cued = self.judge(remembering(counts, cues, self.training))
        gain = (self.merit(cued) - self.merit(model)) * self.held_out.n_steps
        return cued if gain > (-_SETBACK_NATS if are_news else _GAIN_NATS) else model

    def _most_states(self, counts: LatentCounts) -> int:
        return min(self.max_states, affordable_states(counts.codec, len(counts.transitions)))

    def _draw_on_reserve(self, wanted: float) -> None:
        drawn = min(max(wanted - self.budget, 0), self.reserve)
        self.budget, self.reserve = self.budget + drawn, self.reserve - drawn

    def shrink(self, model: Scored) -> Scored:
        """Merge the states that differ little, and then ever more while held-out data gains."""
        original, costs = model, self._merge_costs(model.counts)
        for stage, penalty in enumerate(_MERGE_PENALTIES):
            into = _pairing(costs, penalty)
            kept = np.unique(into)
            if len(kept) == len(into):
                continue
            smaller = self.climb(model.counts.merge(into), _MERGE_ITERATIONS)
            if penalty > _MERGE_PENALTIES[0] and self.merit(smaller) < self.merit(model):
                break
            # Later merges touch few states, so the costs of the rest still hold.
            model = smaller
            costs = costs[np.ix_(kept, kept)] if stage else self._merge_costs(smaller.counts)
        return self.best(model, original)

    def polish(self, model: Scored) -> Scored:
        """Move to a sharper or a more cautious prior, for as long as held-out data gains."""
        for priors in _FINAL_PRIORS, _CAUTIOUS_PRIORS:
            before = model
            for prior in priors:
                counts = model.counts.with_prior(prior)
                rival = self.best(self.judge(counts), self.climb(counts, _POLISH_ITERATIONS))
                if rival.score <= model.score:
                    break
                model = rival
            if model is not before:
                break
        return model

    def _split(self, counts: LatentCounts, keep: float) -> LatentCounts:
        room = max(self._most_states(counts) - counts.n_states, 0)
        busiest = np.argsort(-counts.occupancy)[:room]
        chosen = np.zeros(counts.n_states, bool)
        chosen[busiest] = counts.occupancy[busiest] >= _MIN_VISITS_TO_SPLIT
        return counts.split(chosen, self.rng, keep)

    def _merge_costs(self, counts: LatentCounts) -> np.ndarray:
        """For each pair of states, the nats lost for each parameter that merging them saves."""
        used = (counts.transitions > 1).sum(axis=(0, 2)) + (counts.emissions.sum(0) > 1).sum(0)
        costs = self.training.merge_losses(counts) / (1 + np.minimum.outer(used, used))
        if counts.groups is not None:
            costs[counts.groups[:, None] != counts.groups] = np.inf
        return costs


def _pairing(costs: np.ndarray, penalty: float) -> np.ndarray:
    """For each state, the one to merge it into: disjoint pairs below `penalty`, cheapest first."""
    cheap = np.triu(costs < penalty, k=1)
    pairs = np.argwhere(cheap)[np.argsort(costs[cheap], kind="stable")]
    into, taken = np.arange(len(costs)), set()
    for one, other in pairs.tolist():
        if one not in taken and other not in taken:
            taken |= {one, other}
            into[other] = one
    return into


def _extrapolated(counts: LatentCounts, previous: LatentCounts) -> LatentCounts:
    """Carry each count on in the direction that it moved, which about halves EM's iterations."""

    def further(now: np.ndarray, before: np.ndarray) -> np.ndarray:
        growth = np.minimum((now + TRACE_COUNT) / (before + TRACE_COUNT), _MOST_GROWTH)
        return now * (1 - _MOMENTUM + _MOMENTUM * growth)

    return replace(
        counts,
        transitions=further(counts.transitions, previous.transitions),
        emissions=further(counts.emissions, previous.emissions),
    )
