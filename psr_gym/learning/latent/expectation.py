"""The E-step over shards of sequences, whose statistics add up."""

import math
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from psr_gym.data.symbols.sequences import LONGEST_PIECE, Sample, Sequences
from psr_gym.learning.latent.blanks import Blanks
from psr_gym.learning.latent.counts import LatentCounts
from psr_gym.learning.latent.forward_backward import HMM, Run, expect, merge_losses
from psr_gym.workers import Distributed, on_threads

_SHARD_STEPS = 500_000  # Few enough that counts in float32 keep their fractions.
_SINGLE_RUN_STEPS = 2_000  # Too few to be worth a second thread.
_MOST_LOCAL_SHARDS = 2  # A pass over so few is too quick to be worth joblib's dispatch.
# The estimate of `Corpus.work`. It stands in for a clock, so that results can be repeated.
_ITERATION_WORK, _PARAMETER_WORK = 1e5, 8  # The M-step: once, and for each parameter.
_STEP_WORK, _STEP_LANES = 20, 2  # A step: once, and 1 for so many states of its block.
_STATE_WORK, _STATE_LANES = 5, 12  # Likewise for each likely state of a step.
_MERGE_WORK = 10  # `merge_losses`, for each step and each state of its block.


class Statistics(NamedTuple):
    log_likelihood: float
    likely_states: float
    counts: HMM


class Corpus:
    """Sequences prepared for many passes.

    The shards depend on the data alone and add up in order, so the result is the same for any
    number of workers. A corpus of up to a million steps in memory is passed over too quickly for
    joblib, and stays on this process's threads.

    Attributes:
        work: A running estimate of the arithmetic done, in units of about a nanosecond.
    """

    def __init__(self, sequences: Sequences) -> None:
        self.sequences, self.work = sequences.cut(LONGEST_PIECE), 0.0
        self.n_steps = sequences.n_steps
        self._blanks = Blanks(self.sequences)
        self._shards: list[list[Run]] | Distributed[list[Run]]
        if isinstance(sequences, Sample):
            self.n_steps, self._shards = sequences.total_steps, sequences.shards.then(_runs)
            return
        self._shards = [[run] for run in _runs(self._blanks.renumbered)]
        if len(self._shards) > _MOST_LOCAL_SHARDS:
            self._shards = Distributed(partial(list, shard) for shard in self._shards)

    def fresh(self) -> Self:
        """The same data, with a count of work of its own."""
        other = copy(self)
        other.work = 0.0
        return other

    def expectation(self, model: LatentCounts) -> tuple[LatentCounts, float]:
        """The expected counts under a model, and its mean log-likelihood."""
        total = self._pass(model, counting=True)
        transitions, emissions, starts, _ = total.counts
        emissions = self._blanks.shared_out(emissions, model)
        transitions *= model.parameters.transitions
        counts = replace(model, transitions=transitions, emissions=emissions, starts=starts)
        self.work += _ITERATION_WORK + _PARAMETER_WORK * (transitions.size + 2 * emissions.size)
        return counts, total.log_likelihood / self.n_steps

    def score(self, model: LatentCounts) -> float:
        return self._pass(model, counting=False).log_likelihood / self.n_steps

    def merge_losses(self, model: LatentCounts) -> np.ndarray:
        """The log-likelihood lost by merging each pair of states."""
        parameters, occupancy = self._blanks.extended(model), model.occupancy
        losses = reduce(np.add, self._map(partial(_merge_losses, parameters, occupancy)))
        self.work += self.n_steps * _MERGE_WORK * self._width(model)
        return losses + np.transpose(losses)

    def _pass(self, model: LatentCounts, counting: bool) -> Statistics:
        total = reduce(
            _add, self._map(partial(_statistics, self._blanks.extended(model), counting))
        )
        width = self._width(model)
        per_step, per_state = _STEP_WORK + width / _STEP_LANES, _STATE_WORK + width / _STATE_LANES
        self.work += (1 + counting) * (self.n_steps * per_step + total.likely_states * per_state)
        return total

    def _map[Result](self, function: Callable[[list[Run]], Result]) -> Iterable[Result]:
        if isinstance(self._shards, Distributed):
            return self._shards.map(function)
        return on_threads(function, self._shards)

    @staticmethod
    def _width(model: LatentCounts) -> float:
        """The mean number of states that can emit a step's outcome."""
        widths = np.diff(model.blocks)[:, 0]
        return float(np.average(widths, weights=model.codec.counts.sum(axis=0)))


def _runs(sequences: Sequences) -> list[Run]:
    """Runs short enough for counts in float32, in an even number for the sake of two cores."""
    n_steps = sequences.n_steps
    n_runs = 2 * math.ceil(n_steps / _SHARD_STEPS / 2) if n_steps > _SINGLE_RUN_STEPS else 1
    return [
        Run(run.actions, run.outcomes, np.r_[run.starts, len(run.actions)])
        for run in sequences.cut(LONGEST_PIECE).runs(n_runs)
    ]


def _statistics(parameters: HMM, counting: bool, shard: list[Run]) -> Statistics:
    def of(run: Run) -> Statistics:
        shapes = (array.shape if counting else (0,) * array.ndim for array in parameters[:3])
        transitions, emissions, starts = (np.zeros(shape, np.float32) for shape in shapes)
        counts = HMM(transitions, emissions, starts, parameters.blocks)
        return Statistics(*expect(parameters, run, counts, counting), counts)

    return reduce(_add, map(of, shard))


def _add(total: Statistics, part: Statistics) -> Statistics:
    for counts, more in zip(total.counts[:3], part.counts[:3], strict=True):
        counts += more
    return Statistics(
        total.log_likelihood + part.log_likelihood,
        total.likely_states + part.likely_states,
        total.counts,
    )


def _merge_losses(parameters: HMM, occupancy: np.ndarray, shard: list[Run]) -> np.ndarray:
    return reduce(np.add, (merge_losses(parameters, run, occupancy) for run in shard))
