"""The E-step over shards of sequences, whose statistics add up."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from psr_gym.data.sequences import Sequences
from psr_gym.learning.forward_backward import Factors, expect, merge_losses
from psr_gym.learning.latent import Counts

_LONGEST_PIECE = 4_096
_SHARD_STEPS = 500_000
_MERGE_STEPS = 100_000


class Statistics(NamedTuple):
    log_likelihood: float
    likely_states: float
    counts: Factors


class Corpus:
    """Sequences prepared for many passes.

    Long episodes are cut into pieces, which bounds memory and loses one link in 4,096. The shards
    depend on the data alone, so the result is the same for any number of workers.

    Attributes:
        work: A running estimate of the arithmetic done, in units of about a nanosecond.
    """

    def __init__(self, sequences: Sequences) -> None:
        self.sequences = pieces = sequences.cut(_LONGEST_PIECE)
        self.n_steps, self.work = pieces.n_steps, 0.0
        bounds = np.r_[pieces.starts, len(pieces.actions)]
        n_shards = 2 * math.ceil(self.n_steps / _SHARD_STEPS / 2) if self.n_steps > 2_000 else 1
        edges = np.unique(bounds.searchsorted(np.linspace(0, bounds[-1], n_shards + 1)))
        self._shards = [
            (pieces.actions[run], pieces.outcomes[run], bounds[low : high + 1] - bounds[low])
            for low, high in zip(edges[:-1], edges[1:], strict=True)
            for run in [slice(bounds[low], bounds[high])]
        ]

    def expectation(self, model: Counts) -> tuple[Counts, float]:
        """The expected counts under a model, and its mean log-likelihood."""
        total = self._pass(model, counting=True)
        transitions, emissions, starts, _ = total.counts
        transitions *= model.factors.transitions
        counts = replace(model, transitions=transitions, emissions=emissions, starts=starts)
        self.work += 1e5 + 8 * (transitions.size + 2 * emissions.size)
        return counts, total.log_likelihood / self.n_steps

    def score(self, model: Counts) -> float:
        return self._pass(model, counting=False).log_likelihood / self.n_steps

    def merge_losses(self, model: Counts) -> np.ndarray:
        """The log-likelihood lost by merging each pair of states."""
        factors, occupancy = model.factors, model.occupancy
        losses = sum(self._map(lambda shard: merge_losses(factors, *shard, occupancy)))
        self.work += self.n_steps * 10 * self._width(model)
        return losses + np.transpose(losses)

    def _pass(self, model: Counts, counting: bool) -> Statistics:
        results = self._map(partial(_statistics, model.factors, counting))
        log_likelihood, likely_states, counts = next(results)
        for result in results:
            log_likelihood += result.log_likelihood
            likely_states += result.likely_states
            for total, part in zip(counts[:3], result.counts[:3], strict=True):
                total += part
        width = self._width(model)
        self.work += (1 + counting) * (
            self.n_steps * (20 + width / 2) + likely_states * (5 + width / 12)
        )
        return Statistics(log_likelihood, likely_states, counts)

    def _map(self, function):
        if len(self._shards) == 1:
            return map(function, self._shards)
        return _threads(os.getpid()).map(function, self._shards)

    @staticmethod
    def _width(model: Counts) -> float:
        """The mean number of states that can emit a step's outcome."""
        widths = np.diff(model.blocks)[:, 0]
        return float(np.average(widths, weights=model.codec.counts.sum(axis=0)))


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def _statistics(factors: Factors, counting: bool, shard: tuple) -> Statistics:
    shapes = (array.shape if counting else (0,) * array.ndim for array in factors[:3])
    counts = Factors(*(np.zeros(shape, np.float32) for shape in shapes), factors.blocks)
    return Statistics(*expect(factors, *shard, counts, counting), counts)
