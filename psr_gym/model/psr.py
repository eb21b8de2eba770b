"""The predictive state representation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.codec import Codec
from psr_gym.data.collection import collect
from psr_gym.data.episodes import Episodes
from psr_gym.data.sequences import OPENING, Sequences
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.model.columns import Columns
from psr_gym.model.filtering import Filter, advance, advance_each, run_filter
from psr_gym.model.operators import Operators
from psr_gym.model.pomdp import pomdp_parameters
from psr_gym.model.simulation import ModelEnv
from psr_gym.model.tracker import Tracker
from psr_gym.storage import Record

if TYPE_CHECKING:
    from psr_gym.envs.pomdp import POMDP

Test = Sequence[tuple[Any, Any]]
"""Pairs of an action and the observation that follows it."""

_CHUNK_ENTRIES = 1 << 19
_TINY = np.finfo(float).tiny


@dataclass(frozen=True, eq=False, repr=False)
class PSR(Tracker, stored_as="PSR"):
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
        operators = self.operators.checked(codec.n_inputs, codec.n_outcomes)
        object.__setattr__(self, "operators", operators)
        checks.real_number("smoothing", self.smoothing, high=1)
        shapes = dict.fromkeys(("normalizer", "initial_state", "resting_state"), (rank,)) | {
            "opening_states": (len(codec.openings), rank),
            "state_bounds": (2, rank),
            "reward_vectors": (codec.n_inputs, rank),
        }
        for name, shape in shapes.items():
            array = getattr(self, name)
            if array is not None and not (array.shape == shape and np.isfinite(array).all()):
                raise ValueError(f"{name} must be finite and have shape {shape}")

    @classmethod
    def from_pomdp(
        cls,
        pomdp: "POMDP",
        reset: bool = True,
        action_mask: bool = True,
        valid_actions_only: bool = False,
    ) -> Self:
        """The exact model, whose state is the belief.

        Args:
            reset: Whether the belief uses the observation of the reset.
            action_mask: Whether it uses the action masks.
            valid_actions_only: Whether each action is known to have been allowed.
        """
        return cls(**pomdp_parameters(pomdp, reset, action_mask, valid_actions_only))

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

    # Queries on episodes

    def predict_proba(self, episodes: Episodes) -> np.ndarray:
        """A row per step: the distribution of its observation, given the past and its action."""
        checks.allocation("the predictions", episodes.n_steps, len(self.columns))
        chunks = self.predictions(self.codec.encode(episodes))
        return np.concatenate([self.columns.distribution(chunk) for _, chunk in chunks])

    def score(self, episodes: Episodes) -> float:
        """The mean log-likelihood of the steps' observations, in nats."""
        episodes = self.aligned(episodes)
        after = episodes.step_positions + 1
        observed = episodes.observed[after]
        if not observed.any():
            raise ValueError("no step has a recorded observation to score")
        symbols = self.codec.alphabet.encode(episodes.observation_rows)[after]
        likelihoods = [
            self.columns.probability(predicted, symbols[steps])
            for steps, predicted in self.predictions(self.codec.encode(episodes))
        ]
        return float(np.log(np.concatenate(likelihoods)[observed].clip(_TINY)).mean())

    def predict_rewards(self, episodes: Episodes) -> np.ndarray:
        """The expected reward of each step, given the past and its action."""
        chunks = self._steps(self.codec.encode(episodes))
        return np.concatenate([self._rewards(states, inputs) for _, states, inputs in chunks])

    def sample(self, steps: int, policy: Any = None, seed: int | None = None) -> Episodes:
        """Episodes drawn from the model, as `collect` draws them from an environment."""
        return collect(ModelEnv(self), steps, policy, seed)

    # Queries on one state

    def filter(self, episodes: Episodes) -> np.ndarray:
        """(positions, rank): the state after each reset and each step."""
        return self._states(episodes, np.float64)

    def probability(self, test: Test, state: np.ndarray | None = None) -> float:
        """The probability of a test's observations if its actions are taken from `state`.

        `state` is a row of `filter` or a wrapper's observation; by default, `initial_state`.
        """
        actions, symbols = self.encode_tests([test])
        return float(self.test_probabilities(self._one(state), actions, symbols)[0])

    def expected_rewards(self, state: np.ndarray | None = None) -> np.ndarray:
        """The expected reward of each action in `state`."""
        inputs = np.arange(self.codec.n_inputs)
        return self._rewards(self._one(state).repeat(len(inputs), axis=0), inputs)

    def _one(self, state: np.ndarray | None) -> np.ndarray:
        state = np.array(self.initial_state if state is None else state, float)
        if state.shape != (self.rank,) or not np.isfinite(state).all():
            raise ValueError(f"a state is {self.rank} finite numbers; got shape {state.shape}")
        return state[None]

    # The same on integers, for learners and planners

    @cached_property
    def kernel_form(self) -> Filter:
        # A little slack keeps rounding from counting as a lost state.
        low, high = self.state_bounds + np.array([[-1e-9], [1e-9]])
        vectors = np.array([self.normalizer, self.resting_state, low, high], float)
        return Filter(self.operators, vectors, *self.codec.events)

    @cached_property
    def start_states(self) -> np.ndarray:
        """The state for each opening, `UNKNOWN_OPENING` and `MIDWAY` included."""
        return np.vstack([self.opening_states, self.initial_state, self.resting_state], dtype=float)

    @cached_property
    def readout(self) -> np.ndarray:
        """(inputs, rank, outcomes): the vectors M_ao m."""
        return self.operators.times(self.normalizer)

    def predict_outcomes(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """For each state and input, the probability of each outcome, and last of a new one."""
        predicted = np.zeros((len(states), self.codec.n_outcomes + 1))
        for action in np.unique(inputs):
            chosen = np.flatnonzero(inputs == action)
            predicted[chosen, :-1] = states[chosen] @ self.readout[action]
        np.maximum(predicted, 0.0, out=predicted)
        totals = predicted.sum(axis=1, keepdims=True)
        weights = np.where(totals > 1e-12, 1 - self.smoothing, 0.0)
        predicted *= weights / totals.clip(_TINY)
        predicted += (1 - weights) * self.columns.frequencies
        return predicted

    def predictions(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray]]:
        """`predict_outcomes` at every step, in chunks, each with the steps that it covers."""
        for steps, states, inputs in self._steps(sequences):
            yield steps, self.predict_outcomes(states, inputs)

    def outcome_likelihoods(self, sequences: Sequences) -> np.ndarray:
        """The probability that the model gave each step's outcome, with all its signals."""
        outcomes = sequences.outcomes[sequences.actions != OPENING].clip(max=sequences.n_outcomes)
        return np.concatenate([
            predicted[np.arange(len(predicted)), outcomes[steps]]
            for steps, predicted in self.predictions(sequences)
        ]).clip(_TINY)  # fmt: skip

    def encode_tests(self, tests: Sequence[Test]) -> tuple[np.ndarray, np.ndarray]:
        """(tests, longest) actions, padded with -1, and observation symbols."""
        if self.codec.signals.given:
            raise ValueError("tests need a model that is given only the actions")
        actions = np.full((len(tests), max(map(len, tests), default=0)), -1)
        symbols = actions.copy()
        for number, test in enumerate(tests):
            for step, pair in enumerate(test):
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise ValueError(f"a test lists (action, observation) pairs, not {pair!r}")
                row = self.observation_layout.flatten(pair[1])[None]
                self.observation_layout.check(row, "observation")
                actions[number, step] = self.action_layout.index(pair[0])
                symbols[number, step] = self.codec.alphabet.encode(row)[0]
        return actions, symbols

    def test_probabilities(
        self, states: np.ndarray, actions: np.ndarray, symbols: np.ndarray
    ) -> np.ndarray:
        """The probability of each encoded test from its own state, as a product of steps."""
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

    def advance(self, states: np.ndarray, inputs: np.ndarray, events: np.ndarray) -> np.ndarray:
        """One filter step for each row of `states`."""
        inputs, events = (np.ascontiguousarray(array, np.int32) for array in (inputs, events))
        return advance_each(self.kernel_form, np.ascontiguousarray(states, float), inputs, events)

    def filter_chunks(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of positions, each with the state before it and at each of its positions."""
        size = max(64, _CHUNK_ENTRIES // max(self.rank, self.codec.n_outcomes))
        state = self.start_states[-1]
        for start in range(0, max(len(sequences.actions), 1), size):
            run = slice(start, start + size)
            actions, events = sequences.actions[run], sequences.outcomes[run]
            states = run_filter(self.kernel_form, self.start_states, state, actions, events)
            state = states[-1]
            yield run, states

    def _steps(self, sequences: Sequences) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of steps, each with the states before them and their inputs."""
        done = 0
        for run, states in self.filter_chunks(sequences):
            steps = np.flatnonzero(sequences.actions[run] != OPENING)
            yield slice(done, done + len(steps)), states[steps], sequences.actions[run][steps]
            done += len(steps)

    def _states(self, episodes: Episodes, dtype: type) -> np.ndarray:
        shape = (len(episodes.observation_rows), self.rank)
        checks.allocation("the states", *shape, item_bytes=np.dtype(dtype).itemsize)
        states: np.ndarray = np.empty(shape, dtype)
        for run, chunk in self.filter_chunks(self.codec.encode(episodes)):
            states[run] = chunk[1:]
        return states

    def _rewards(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        if self.reward_vectors is not None:
            return np.vecdot(states, self.reward_vectors[inputs])
        predicted = self.predict_outcomes(states, inputs)[:, :-1]
        return np.vecdot(predicted, self.codec.rewards[inputs]) / predicted.sum(axis=1)

    # As a tracker, whose memory is the state and the context

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reachable = np.vstack([self.kernel_form.vectors[2:], self.start_states])
        return reachable.min(axis=0), reachable.max(axis=0)

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> tuple[np.ndarray, int]:
        opening = self.codec.reset_openings(observation[None], action_mask[None])[0]
        return self.start_states[opening], self._context(observation)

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
        following = np.empty(len(state))
        advance(self.kernel_form, state, context + int(action), event, following)
        return following, self._context(observation)

    def _context(self, observation: np.ndarray) -> int:
        if not self.codec.signals.given:
            return 0
        return self.action_layout.n * int(self.codec.row_contexts(observation[None])[0])

    def features(self, memory: tuple[np.ndarray, int]) -> np.ndarray:
        return memory[0].astype(np.float32)

    def transform(self, episodes: Episodes) -> np.ndarray:
        return self._states(episodes, np.float32)

    def __repr__(self) -> str:
        spaces = f"observations {self.observation_layout.space}, actions {self.action_layout.space}"
        return f"PSR(rank {self.rank}, {spaces})"

    def to_record(self) -> Record:
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        return record | {"operators": self.operators._asdict()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record | {"operators": Operators(**record["operators"])})
