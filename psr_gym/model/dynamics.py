"""A PSR's filter and predictions on integers, for learners, planners and queries."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from psr_gym import checks
from psr_gym.data.symbols.gaps import Gaps, members_of
from psr_gym.data.symbols.sequences import OPENING, UNKNOWN_OPENING, Sequences
from psr_gym.jit import specialised
from psr_gym.model.columns import Columns
from psr_gym.model.filtering import Filter, filter_steps
from psr_gym.model.parameters import Parameters

TINY = np.finfo(float).tiny
_WIDE = 128  # From this rank on, it pays to skip the latent states that a batch rules out.
_CHUNK_ENTRIES = 1 << 17


class Dynamics:
    """Predictions are clipped at zero, normalised, and mixed with the outcomes' frequencies, so
    they are a distribution whatever the parameters."""

    def __init__(self, model: Parameters) -> None:
        # A copy of the fields, since a circle with the model would delay freeing its arrays.
        self.codec, self.operators, self.rank = model.codec, model.operators, model.rank
        self._smoothing, self.reward_vectors = model.smoothing, model.reward_vectors
        self._vectors = model.normalizer, model.resting_state, model.state_bounds
        self._openings, self._initial_state = model.opening_states, model.initial_state

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.codec)

    @cached_property
    def start_states(self) -> np.ndarray:
        """The state for each of the codec's `starts`, and last `UNKNOWN_OPENING` and `MIDWAY`."""
        codec, symbols = self.codec, self.codec.openings.rows[:, 0]
        counts = np.bincount(codec.resets[:, 2], codec.reset_counts, len(symbols)) + 1e-9
        unmasked = [
            np.average(self._openings[symbols == symbol], 0, counts[symbols == symbol])
            for symbol in codec.starts.rows[len(symbols) :, 0]
        ]
        states = np.vstack([self._openings, *unmasked, self._initial_state, self._vectors[1]])
        return checks.frozen("the start states", states, float, None, self.rank)

    @cached_property
    def readout(self) -> np.ndarray:
        """(inputs, rank, outcomes): the vectors M_ao m."""
        readout = self.operators.times(self._vectors[0])
        readout.flags.writeable = False
        return readout

    @cached_property
    def _filter(self) -> Filter:
        return Filter.of(self.operators, self.codec.events[1:], self.start_states, *self._vectors)

    @cached_property
    def track_steps(self) -> Callable[..., None]:
        """`filter_steps` for this model, with float32 results. A wrapper calls it at every step,
        where looking up the arguments' types would take a third of the time."""
        examples = np.empty((1, 1)), *np.empty((3, 1), np.int32), np.empty((1, 1), np.float32)
        return partial(specialised(filter_steps, *self._filter, *examples), *self._filter)

    def filter_for(self, gaps: Gaps | None) -> Filter:
        """The filter that also knows the events and the starts of some partial observations."""
        if gaps is None:
            return self._filter
        members = members_of(self.codec, gaps)
        events = members.indptr.astype(np.int64), members.indices
        return Filter.of(self.operators, events, self.starts_for(gaps), *self._vectors)

    def starts_for(self, gaps: Gaps | None) -> np.ndarray:
        if gaps is None:
            return self.start_states
        return np.insert(self.start_states, [UNKNOWN_OPENING], gaps.starts @ self._openings, axis=0)

    def advance(self, states: np.ndarray, inputs: np.ndarray, events: np.ndarray) -> np.ndarray:
        """One filter step for each row of `states`."""
        states, copies = np.array(states, float, order="C"), np.arange(len(states), dtype=np.int32)
        inputs, events = np.array(inputs, np.int32), np.array(events, np.int32)
        filter_steps(*self._filter, states, copies, inputs, events, states)
        return states

    def filter_chunks(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of positions, each with the state at each of them."""
        size = max(256, _CHUNK_ENTRIES // max(self.rank, self.codec.n_outcomes))
        state, copies = np.zeros((1, self.rank)), np.zeros(size, np.int32)
        tables = self.filter_for(sequences.gaps)
        for start in range(0, max(len(sequences.actions), 1), size):
            run = slice(start, start + size)
            inputs, events = np.array([sequences.actions[run], sequences.outcomes[run]], np.int32)
            states = np.empty((len(inputs), self.rank))
            filter_steps(*tables, state, copies, inputs, events, states)
            yield run, states

    def step_chunks(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of steps, each with the states before them and their inputs."""
        done = 0
        for run, states in self.filter_chunks(sequences):
            inputs = sequences.actions[1:][run]
            before = np.flatnonzero(inputs != OPENING)
            yield slice(done, done + len(before)), states[before], inputs[before]
            done += len(before)

    def predict_outcomes(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """For each state and input, the probability of each outcome, and last of a new one."""
        predicted = np.zeros((len(states), self.codec.n_outcomes + 1))
        if self.operators.sparse:
            predicted[:, :-1] = self.operators.products(states, inputs, self._vectors[0])
        else:
            for action in np.flatnonzero(np.bincount(inputs)):
                chosen = np.flatnonzero(inputs == action)
                own, readout = states[chosen], self.readout[action]
                if self.rank > _WIDE and 2 * (used := (abs(own) > 1e-12).any(0)).sum() < self.rank:
                    own, readout = own[:, used], readout[used]
                predicted[chosen, :-1] = own @ readout
        np.maximum(predicted, 0.0, out=predicted)
        totals = predicted.sum(axis=1, keepdims=True)
        weights = np.where(totals > 1e-12, 1 - self._smoothing, 0.0)
        predicted *= (1 - self.columns.novelty) * weights / totals.clip(TINY)
        predicted[:, -1:] = self.columns.novelty * weights
        predicted += (1 - weights) * self.columns.frequencies
        return predicted

    def normalised(self, states: np.ndarray) -> np.ndarray:
        """Scaled as a filter step leaves them. A spectral model's start states are a little off."""
        totals = states @ self._vectors[0]
        return states / np.where(totals > 0.1, totals, 1)[:, None]

    def predict_rewards(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The expected reward of each state and input."""
        if self.reward_vectors is not None:
            return np.vecdot(self.normalised(states), self.reward_vectors[inputs])
        return self.mean_rewards(self.predict_outcomes(states, inputs), inputs)

    def mean_rewards(self, predicted: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Those of the outcomes, as `predict_outcomes` weighs them."""
        known = predicted[:, :-1]
        return np.vecdot(known, self.codec.rewards[inputs]) / known.sum(axis=1)

    def predictions(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray]]:
        """`predict_outcomes` at every step, in chunks, each with the steps that it covers."""
        for steps, states, inputs in self.step_chunks(sequences):
            yield steps, self.predict_outcomes(states, inputs)

    def outcome_likelihoods(self, sequences: Sequences) -> np.ndarray:
        """The probability that the model gave each step's outcome, with all its signals."""
        outcomes = sequences.outcomes[sequences.actions != OPENING].clip(max=sequences.n_outcomes)
        return np.concatenate([
            predicted[np.arange(len(predicted)), outcomes[steps]]
            for steps, predicted in self.predictions(sequences)
        ]).clip(TINY)  # fmt: skip

    def test_probabilities(
        self, states: np.ndarray, actions: np.ndarray, symbols: np.ndarray
    ) -> np.ndarray:
        """The probability of each test from its own state, as a product of steps.

        Args:
            states: (tests, rank).
            actions: (tests, longest). Those of a shorter test are padded with -1.
            symbols: (tests, longest), the observation that must follow each action.
        """
        states, products = np.array(states, float), np.ones(len(states))
        lengths = (actions >= 0).sum(axis=1)
        for step in range(actions.shape[1]):
            live = np.flatnonzero(lengths > step)
            inputs, seen = actions[live, step], symbols[live, step]
            predicted = self.predict_outcomes(states[live], inputs)
            going_on = lengths[live] > step + 1
            products[live] *= self.columns.probability(predicted, seen, going_on)
            states[live] = self.advance(states[live], inputs, self.codec.symbol_events(seen))
        return products
