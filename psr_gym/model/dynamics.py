"""A PSR's parameters, and its filter and predictions on integers, for learners and planners."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Self

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.jit import specialised
from psr_gym.model.columns import Columns
from psr_gym.model.filtering import Filter, filter_step, filter_steps
from psr_gym.model.operators import Operators
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker

TINY = np.finfo(float).tiny
_CHUNK_ENTRIES = 1 << 17


@dataclass(frozen=True, eq=False, repr=False)
class Dynamics(Tracker):
    """A linear PSR: outcome o follows action a in state b with probability b M_ao m.

    Predictions are clipped at zero, normalised, and mixed with the outcomes' frequencies, so
    they are a distribution whatever the parameters.

    Attributes:
        operators: The matrices M_ao.
        normalizer: (rank,), the vector m.
        initial_state: (rank,), the state at a reset whose observation is unknown.
        opening_states: (openings, rank), the state after each of the codec's openings.
        resting_state: (rank,), the average state, from which the filter recovers.
        state_bounds: (2, rank), the box outside which a state counts as lost.
        smoothing: The weight of the frequencies in each prediction.
        reward_vectors: (inputs, rank), expected rewards as a function of the state, where they
            are known exactly. Otherwise they follow from the predicted outcomes.
        origin: Plain facts about how the model was made.
    """

    codec: Codec
    operators: Operators
    normalizer: np.ndarray
    initial_state: np.ndarray
    opening_states: np.ndarray
    resting_state: np.ndarray
    state_bounds: np.ndarray
    smoothing: float = 0.0
    reward_vectors: np.ndarray | None = None
    origin: Record = field(default_factory=dict)

    def __post_init__(self) -> None:
        codec, rank = self.codec, self.rank
        checks.real_number("smoothing", self.smoothing, high=1)
        shapes = dict.fromkeys(("normalizer", "initial_state", "resting_state"), (rank,)) | {
            "opening_states": (len(codec.openings), rank),
            "state_bounds": (2, rank),
        }
        if self.reward_vectors is not None:
            shapes["reward_vectors"] = (codec.n_inputs, rank)
        vars(self).update(
            {name: checks.frozen(name, vars(self)[name], float, *shapes[name]) for name in shapes},
            operators=self.operators.checked(codec.n_inputs, codec.n_outcomes),
            origin=dict(self.origin),
        )
        if (self.state_bounds[0] > self.state_bounds[1]).any():
            raise ValueError("state_bounds must give the lowest values, and then the highest")

    @property
    def rank(self) -> int:
        return self.operators.rank

    @property
    def observation_layout(self) -> Layout:  # type: ignore[override]
        return self.codec.observation_layout

    @property
    def action_layout(self) -> ActionLayout:  # type: ignore[override]
        return self.codec.action_layout

    @cached_property
    def columns(self) -> Columns:
        """The observation that each column of `predict_proba` stands for."""
        return Columns(self.codec)

    @cached_property
    def kernel_form(self) -> Filter:
        vectors = self.normalizer, self.resting_state, self.state_bounds
        return Filter.of(self.operators, self.codec.events, *vectors)

    @cached_property
    def start_states(self) -> np.ndarray:
        """The state for each opening, `UNKNOWN_OPENING` and `MIDWAY` included."""
        states = np.vstack([self.opening_states, self.initial_state, self.resting_state])
        return checks.frozen("the start states", states, float, None, self.rank)

    @cached_property
    def readout(self) -> np.ndarray:
        """(inputs, rank, outcomes): the vectors M_ao m."""
        readout = self.operators.times(self.normalizer)
        readout.flags.writeable = False
        return readout

    def predict_outcomes(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """For each state and input, the probability of each outcome, and last of a new one."""
        predicted = np.zeros((len(states), self.codec.n_outcomes + 1))
        for action in np.flatnonzero(np.bincount(inputs)):
            chosen = np.flatnonzero(inputs == action)
            predicted[chosen, :-1] = states[chosen] @ self.readout[action]
        np.maximum(predicted, 0.0, out=predicted)
        totals = predicted.sum(axis=1, keepdims=True)
        weights = np.where(totals > 1e-12, 1 - self.smoothing, 0.0)
        predicted *= (1 - self.columns.novelty) * weights / totals.clip(TINY)
        predicted[:, -1:] = self.columns.novelty * weights
        predicted += (1 - weights) * self.columns.frequencies
        return predicted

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

    def advance(self, states: np.ndarray, inputs: np.ndarray, events: np.ndarray) -> np.ndarray:
        """One filter step for each row of `states`."""
        inputs, events = (np.ascontiguousarray(array, np.int32) for array in (inputs, events))
        states = np.array(states, float, order="C")
        filter_steps(*self.kernel_form, states, inputs, events, states)
        return states

    def filter_chunks(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of positions, each with the state before it and at each of its positions."""
        size = max(256, _CHUNK_ENTRIES // max(self.rank, self.codec.n_outcomes))
        state = self.resting_state
        for start in range(0, max(len(sequences.actions), 1), size):
            run = slice(start, start + size)
            actions, events = sequences.actions[run], sequences.outcomes[run]
            states, opened = np.empty((len(actions) + 1, self.rank)), actions == OPENING
            states[0], states[1:][opened] = state, self.start_states[events[opened]]
            filter_steps(*self.kernel_form, states[:-1], actions, events, states[1:])
            state = states[-1]
            yield run, states

    def step_chunks(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of steps, each with the states before them and their inputs."""
        done = 0
        for run, states in self.filter_chunks(sequences):
            steps = np.flatnonzero(sequences.actions[run] != OPENING)
            yield slice(done, done + len(steps)), states[steps], sequences.actions[run][steps]
            done += len(steps)

    def filtered(self, episodes: Episodes, dtype: type) -> np.ndarray:
        """The state at every position, in this type of float."""
        sequences = self.codec.encode(episodes)
        shape = (len(sequences.actions), self.rank)
        checks.allocation("the states", *shape, item_bytes=np.dtype(dtype).itemsize)
        states: np.ndarray = np.empty(shape, dtype)
        for run, chunk in self.filter_chunks(sequences):
            states[run] = chunk[1:]
        return states

    # As a tracker, whose memory is the state and the context

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reachable = np.vstack([self.state_bounds, self.start_states])
        return reachable.min(axis=0), reachable.max(axis=0)

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> tuple[np.ndarray, int]:
        opening = self.codec.opening(observation, action_mask)
        return self.start_states[opening].copy(), self._context(observation)

    def update(
        self,
        memory: tuple[np.ndarray, int],
        action: int,
        observation: np.ndarray,
        reward: float,
        terminated: bool,
        action_mask: np.ndarray,
    ) -> tuple[np.ndarray, int]:
        state, context = memory
        event = self.codec.event(observation, reward, terminated, action_mask)
        following = state.copy()
        self._filter_step(following, context + int(action), event)
        return following, self._context(observation)

    @cached_property
    def _filter_step(self) -> Callable[[np.ndarray, int, int], None]:
        """A wrapper calls this at every step, where looking up types would be a tenth of it."""
        step = specialised(filter_step, *self.kernel_form, np.empty(self.rank), 0, 0)
        return partial(step, *self.kernel_form)

    def _context(self, observation: np.ndarray) -> int:
        if not self.codec.signals.given:
            return 0
        return self.action_layout.n * int(self.codec.row_contexts(observation[None])[0])

    def features(self, memory: tuple[np.ndarray, int]) -> np.ndarray:
        return memory[0].astype(np.float32)

    def transform(self, episodes: Episodes) -> np.ndarray:
        return self.filtered(episodes, np.float32)

    def to_record(self) -> Record:
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        return record | {"operators": self.operators._asdict()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(operators=Operators(**record.pop("operators")), **record)

    def __reduce__(self) -> tuple:
        """Sent to another process, it leaves its caches behind and arrives read-only."""
        return self.from_record, (self.to_record(),)
