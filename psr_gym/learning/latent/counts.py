"""Expected counts over latent states, and the smoothed parameters that they imply."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.symbols.codec import OPENING_FIELDS, REWARD_FIELD, Codec
from psr_gym.data.symbols.sequences import MIDWAY, UNKNOWN_OPENING
from psr_gym.learning.base import HALF_COUNT, affordable_entries
from psr_gym.learning.latent.forward_backward import HMM
from psr_gym.model.operators import Operators
from psr_gym.model.psr import PSR

TRACE_COUNT = 1e-3  # Added to counts that divide, so that empty ones give no 0 / 0.
_TINY = 1e-30  # Keeps a divisor or a logarithm finite in float32.
_FLOOR = np.float32(1e-9)  # Of a resemblance, so that no opening rules a state out.
_LEAST_SMOOTHING = 1e-6  # Keeps float32 products clear of underflow, however much data there is.
_UNUSED_VISITS = 0.1  # Given to every state, so that an unused one can still be reached.
_VISITS_PER_ARRIVAL = 100  # Visits by any action count this much less than the action's own.
_NOTABLE_COUNT = 0.05  # Smaller ones are many, and weigh little in the choice of sharing.
_UNSEEN_START = 0.01  # Mixed into the initial state, so that the filter survives a new start.
_SHARING = np.array([0.3, 3, 30, 300, 3e4], np.float32)  # From nearly none to nearly complete.
SHARED, SEPARATE = float(_SHARING[-1]), float(_SHARING[0])


class Prior(NamedTuple):
    """How counts become probabilities.

    Attributes:
        strength: Counts spread over each distribution. They keep every path open to EM.
        discount: Taken from every count, which prunes the stray ones.
        sharing: Counts of the emissions shared by all actions that are added to each action's
            own. None chooses them by leave-one-out likelihood.
    """

    strength: float = 1.0
    discount: float = 0.0
    sharing: float | None = None


@dataclass(frozen=True, eq=False)
class LatentCounts:
    """A model in training. Splitting and merging states are linear maps of these arrays.

    Attributes:
        transitions, emissions, starts: As in `HMM`.
        groups: For each state, in rising order, the group of observation symbols that it emits.
            None if every state may emit every symbol.
        symbol_groups: The group of each symbol.
    """

    codec: Codec
    transitions: np.ndarray
    emissions: np.ndarray
    starts: np.ndarray
    groups: np.ndarray | None
    symbol_groups: np.ndarray
    prior: Prior = Prior()  # noqa: RUF009

    @classmethod
    def zeros(cls, codec: Codec, n_states: int, n_inputs: int | None = None) -> Self:
        """With no groups. A model of one input ignores the actions."""
        n_inputs = n_inputs or codec.n_inputs
        checks.allocation("the model", n_inputs, n_states + codec.n_outcomes, n_states)
        transitions = np.zeros((n_inputs, n_states, n_states), np.float32)
        emissions = np.zeros((n_inputs, codec.n_outcomes, n_states), np.float32)
        starts = np.zeros((len(codec.openings) + 2, n_states), np.float32)
        return cls(codec, transitions, emissions, starts, None, np.arange(len(codec.alphabet)))

    @property
    def n_states(self) -> int:
        return self.starts.shape[1]

    @property
    def is_chain(self) -> bool:
        """Whether each observation reveals the state."""
        return self.groups is not None and bool(np.diff(self.groups).all())

    @cached_property
    def occupancy(self) -> np.ndarray:
        """The expected number of visits to each state."""
        return self.emissions.sum(axis=(0, 1)) + self.starts.sum(axis=0) + TRACE_COUNT

    @cached_property
    def blocks(self) -> np.ndarray:
        if self.groups is None:
            return np.tile([0, self.n_states], (self.codec.n_outcomes, 1))
        return self.groups.searchsorted(self.symbol_groups[self.codec.symbols, None] + [0, 1])

    @property
    def _can_emit(self) -> np.ndarray:
        """(outcomes, states): whether the state is in the outcome's block."""
        states = np.arange(self.n_states)
        return (self.blocks[:, :1] <= states) & (states < self.blocks[:, 1:])

    @cached_property
    def parameters(self) -> HMM:
        usual = _normalised(self.occupancy + _UNUSED_VISITS, 0)
        arrivals = self.emissions.sum(axis=1, keepdims=True) + self.occupancy / _VISITS_PER_ARRIVAL
        # Where an action was rarely tried, it leads where it usually does, or where others did.
        departures = self._smoothed(self.transitions.sum(axis=0), usual, 1)
        expected = (_normalised(arrivals + _UNUSED_VISITS, 2) + departures) / 2
        transitions = self._smoothed(self.transitions, expected, 2)

        pooled = self.emissions.sum(axis=0)
        frequencies = (pooled.sum(axis=1, keepdims=True) + HALF_COUNT) * self._can_emit
        shared = self._smoothed(pooled, _normalised(frequencies, 0), 0)
        sharing = self.prior.sharing or self._sharing(shared)
        emissions = _normalised(self.emissions + sharing * shared, 1)

        starts = self.starts.copy()
        initial = self._smoothed(starts[:MIDWAY].sum(axis=0), usual, 0)
        priors = _normalised(self._resemblance(shared) * initial, 1)
        starts[:UNKNOWN_OPENING] = self._smoothed(starts[:UNKNOWN_OPENING], priors, 1)
        starts[UNKNOWN_OPENING], starts[MIDWAY] = initial, usual
        # A split leaves another memory order, for which the passes would compile again, and slower.
        transitions, emissions = np.ascontiguousarray(transitions), np.ascontiguousarray(emissions)
        return HMM(transitions, emissions, starts, self.blocks)

    def _smoothed(self, counts: np.ndarray, mean: np.ndarray, axis: int) -> np.ndarray:
        strength, discount, _ = self.prior
        kept = np.maximum(counts - discount, 0) if discount else counts
        totals = kept.sum(axis, keepdims=True)
        added = strength + _LEAST_SMOOTHING * totals
        return (kept + added * mean) / (totals + added)

    def _sharing(self, shared: np.ndarray) -> np.float32:
        if len(self.emissions) == 1:
            return _SHARING[-1]
        actions, outcomes, states = np.nonzero(self.emissions > _NOTABLE_COUNT)
        counts = self.emissions[actions, outcomes, states]
        left_out = np.minimum(counts, 1)
        totals = self.emissions.sum(axis=1)[actions, states]
        strengths = _SHARING[:, None]
        odds = counts - left_out + strengths * shared[outcomes, states]
        likelihoods = np.log(odds.clip(_TINY) / (totals - left_out + strengths)) @ counts
        return _SHARING[likelihoods.argmax()]

    def _resemblance(self, emissions: np.ndarray) -> np.ndarray:
        """(openings, states): how well each state would explain what each opening shows."""
        codec = self.codec
        if not codec.signals.reset:
            return np.ones((1, self.n_states), np.float32)
        if self.groups is not None:
            return (self.symbol_groups[codec.openings.rows[:, :1]] == self.groups) + _FLOOR**2
        resemblance = np.full((len(codec.openings), self.n_states), _FLOOR)
        np.add.at(
            resemblance, codec.openings.index(codec.outcomes.rows[:, OPENING_FIELDS]), emissions
        )
        return resemblance

    def split(self, chosen: np.ndarray, rng: np.random.Generator, keep: float) -> Self:
        """Make two copies of each chosen state. Transitions keep to the same copy with
        probability `keep`, so the copies can carry one bit of memory over many steps."""
        parents = np.repeat(np.arange(self.n_states), 1 + chosen)
        side = np.where(chosen[parents], np.where(np.diff(parents, prepend=-1), 1, -1), 0)
        share, side = np.where(side, 0.5, 1).astype(np.float32), side.astype(np.float32)

        def tilted(counts: np.ndarray) -> np.ndarray:
            tilt = rng.random(counts.shape, np.float32) - 0.5
            return counts[..., parents] * share * (1 + tilt[..., parents] * side)

        stickiness = 1 + (2 * keep - 1) * np.outer(side, side)
        return replace(
            self,
            transitions=tilted(self.transitions[:, parents]) * (stickiness * share[:, None]),
            emissions=tilted(self.emissions),
            starts=tilted(self.starts),
            groups=None if self.groups is None else self.groups[parents],
        )

    def merge(self, into: np.ndarray) -> Self:
        """Merge each state into the one given for it."""
        order = np.argsort(into, kind="stable")
        kept, first = np.unique(into[order], return_index=True)

        def summed(counts: np.ndarray, axis: int = -1) -> np.ndarray:
            return np.add.reduceat(counts.take(order, axis), first, axis)

        return replace(
            self,
            transitions=summed(summed(self.transitions, 1)),
            emissions=summed(self.emissions),
            starts=summed(self.starts),
            groups=None if self.groups is None else self.groups[kept],
        )

    def plus(self, other: Self, scale: float = 1.0) -> Self:
        """The sum of two sets of counts over the same states, times `scale`."""
        return replace(
            self,
            transitions=(self.transitions + other.transitions) * scale,
            emissions=(self.emissions + other.emissions) * scale,
            starts=(self.starts + other.starts) * scale,
        )

    def without_rewards(self, codec: Codec) -> Self:
        """The same states with the reward summed out, for a codec that differs in that alone."""
        outcomes = self.codec.outcomes.rows.copy()
        outcomes[:, REWARD_FIELD] = 0
        emissions = np.zeros((len(self.emissions), codec.n_outcomes, self.n_states), np.float32)
        np.add.at(
            emissions.swapaxes(0, 1), codec.outcomes.index(outcomes), self.emissions.swapaxes(0, 1)
        )
        return replace(self, codec=codec, emissions=emissions)

    def with_prior(self, prior: Prior) -> Self:
        return replace(self, prior=prior)

    def model(self) -> PSR:
        """The PSR whose state is the belief over the latent states."""
        transitions, emissions, starts = (
            _normalised(array, axis, float)
            for array, axis in zip(self.parameters[:3], (2, 1, 1), strict=True)
        )
        opened = np.average(starts[self.codec.resets[:, 2]], 0, self.codec.reset_counts)
        weights = emissions[:, self._can_emit].repeat(self.codec.n_inputs // len(emissions), axis=0)
        return PSR(
            self.codec,
            Operators.factored(transitions, weights, *self.blocks.T),
            normalizer=np.ones(self.n_states),
            initial_state=(1 - _UNSEEN_START) * opened + _UNSEEN_START * starts[UNKNOWN_OPENING],
            opening_states=starts[:UNKNOWN_OPENING],
            resting_state=starts[MIDWAY],
            state_bounds=np.array([np.zeros(self.n_states), np.ones(self.n_states)]),
        )


def affordable_states(codec: Codec, n_inputs: int) -> int:
    """The most states whose transitions, emissions and starts are affordable together."""
    per_state = codec.n_outcomes + len(codec.openings) / n_inputs
    root = math.sqrt(per_state**2 + 4 * affordable_entries(codec) / n_inputs)
    return max(1, int((root - per_state) / 2))


def _normalised(weights: np.ndarray, axis: int, dtype: type | None = None) -> np.ndarray:
    return weights / weights.sum(axis, dtype, keepdims=True).clip(_TINY)
