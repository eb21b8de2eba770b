"""The predictive state representation, and what a user can ask of it."""

import zlib
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.collect.loop import collect_from
from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import Steps
from psr_gym.data.symbols.codec import REWARD_FIELD, Codec
from psr_gym.envs.pomdp import POMDP
from psr_gym.model.columns import Columns
from psr_gym.model.dynamics import TINY, Dynamics
from psr_gym.model.operators import Operators
from psr_gym.model.parameters import Parameters
from psr_gym.model.pomdp import pomdp_parameters
from psr_gym.model.simulation import simulated_player
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker, listed
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.window import Window

_FEW = 384  # Observations, up to which their predictions are cheap enough to regress on.

Test = Sequence[tuple[Any, Any]]
"""Pairs of an action and the observation that follows it."""


class PSR(Parameters, Tracker):
    """An immutable model of what follows any actions after any history.

    `Parameters` lists its fields. Its queries take and give the user's own values and labels,
    and `dynamics` has their counterparts on the codec's integers.
    """

    @classmethod
    def from_pomdp(
        cls,
        pomdp: POMDP,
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
    def observation_layout(self) -> Layout:  # type: ignore[override]
        return self.codec.observation_layout

    @property
    def action_layout(self) -> ActionLayout:  # type: ignore[override]
        return self.codec.action_layout

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(self)

    @property
    def plain(self) -> "PSR":
        """This model as a tracker that shows its state alone."""
        return self

    @property
    def columns(self) -> Columns:
        """The observation that each column of `predict_proba` stands for."""
        return self.dynamics.columns

    def beside_observation(self) -> SideBySide:
        """A tracker that shows the state and then the latest observation.

        A policy from a log needs both. The state drops what predicts nothing, although that may
        have decided which actions the log tried.
        """
        layouts = self.observation_layout, self.action_layout
        return SideBySide([self, Window(*layouts, actions=False, as_numbers=True)])

    # Queries on episodes

    def predict_proba(self, episodes: Episodes) -> np.ndarray:
        """A row per step: the distribution of its observation, given the past and its action."""
        sequences = self.codec.encode(episodes)
        checks.allocation("the predictions", episodes.n_steps, len(self.columns))
        probabilities = np.empty((episodes.n_steps, len(self.columns)))
        for steps, predicted in self.dynamics.predictions(sequences):
            probabilities[steps] = self.columns.distribution(predicted)
        return probabilities

    def score(self, episodes: Episodes) -> float:
        """The mean log-likelihood of the steps' observations, in nats."""
        episodes = self._aligned(episodes)
        after = episodes.step_positions + 1
        observed = episodes.observed[after]
        if not observed.any():
            raise ValueError("no step has a recorded observation to score")
        symbols = self.codec.alphabet.encode(episodes.observation_rows)[after]
        likelihoods = [
            self.columns.probability(predicted, symbols[steps])
            for steps, predicted in self.dynamics.predictions(self.codec.encode(episodes))
        ]
        return float(np.log(np.concatenate(likelihoods)[observed].clip(TINY)).mean())

    def predict_rewards(self, episodes: Episodes) -> np.ndarray:
        """The expected reward of each step, given the past and its action."""
        chunks = self.dynamics.step_chunks(self.codec.encode(episodes))
        return np.concatenate([self.dynamics.predict_rewards(*chunk) for _, *chunk in chunks])

    def sample(self, steps: int, policy: Any = None, seed: int | None = None) -> Episodes:
        """Episodes drawn from the model, as `collect` draws them from an environment."""
        return collect_from(simulated_player(self.dynamics), steps, policy, seed)

    # Queries on one state

    def filter(self, episodes: Episodes) -> np.ndarray:
        """(positions, rank): the state after each reset and each step."""
        sequences = self.codec.encode(episodes)
        checks.allocation("the states", len(sequences.actions), self.rank)
        states = np.empty((len(sequences.actions), self.rank))
        for run, chunk in self.dynamics.filter_chunks(sequences):
            states[run] = chunk
        return states

    def probability(self, test: Test, state: np.ndarray | None = None) -> float:
        """The probability of a test's observations if its actions are taken from `state`.

        `state` is a row of `filter` or a wrapper's observation; by default, `initial_state`.
        """
        encoded = encode_tests(self.codec, [test])
        return float(self.dynamics.test_probabilities(self._state_row(state), *encoded)[0])

    def expected_rewards(self, state: np.ndarray | None = None) -> np.ndarray:
        """The expected reward of each action in `state`."""
        inputs = np.arange(self.codec.n_inputs)
        return self.dynamics.predict_rewards(self._state_row(state).repeat(len(inputs), 0), inputs)

    def _state_row(self, state: np.ndarray | None) -> np.ndarray:
        state = np.array(self.initial_state if state is None else state, float)
        if state.shape != (self.rank,) or not np.isfinite(state).all():
            raise ValueError(f"a state is {self.rank} finite numbers; got shape {state.shape}")
        return state[None]

    # As a tracker, whose memory is each copy's state and context

    @property
    def feature_names(self) -> list[str]:
        titles, chosen = self.observation_layout.titles, self.codec.alphabet.components
        whose = f" of {', '.join(titles[at] for at in chosen)}" * (0 < len(chosen) < len(titles))
        kind = "P(latent state {}{})" if self.is_belief else "predictive state {}{}"
        return [kind.format(number, whose) for number in range(self.rank)]

    @cached_property
    def needs_rewards(self) -> bool:
        inputs, outcomes = np.nonzero(self.codec.counts)
        besides = np.delete(self.codec.outcomes.rows[outcomes], REWARD_FIELD, axis=1)
        return len(number_rows(np.column_stack([inputs, besides]))[0]) < len(inputs)

    def describe(self) -> list[str]:
        titles = [self.observation_layout.titles[at] for at in self.codec.alphabet.components]
        titles += ["the reward"] * bool(len(self.codec.reward_edges))
        kind = "a belief over {} latent states" if self.is_belief else "{} predictive dimensions"
        return [f"{kind.format(self.rank)} that predict {listed(titles)}"]

    def regressors(self, episodes: Episodes) -> list[np.ndarray]:
        known = [self.transform_taken(episodes), self.predict_rewards(episodes)[:, None]]
        return [*known, self.predict_proba(episodes)] if len(self.columns) <= _FEW else known

    def _identity(self) -> list[int]:
        return [zlib.crc32(array.data) for array in (*self.operators, self.opening_states)]

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reachable = np.vstack([self.state_bounds, self.dynamics.start_states])
        return reachable.min(axis=0), reachable.max(axis=0)

    def start(self, n_copies: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((n_copies, self.rank)), np.zeros(n_copies, np.int32)

    def update(self, memory: tuple[np.ndarray, np.ndarray], steps: Steps) -> np.ndarray:
        codec, features = self.codec, np.empty((len(steps.copies), memory[0].shape[1]), np.float32)
        inputs, events = codec.inputs(steps, memory[1]), codec.happenings(steps)
        self.dynamics.track_steps(memory[0], steps.copies, inputs, events, features)
        return features

    def to_record(self) -> Record:
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        return record | {"operators": self.operators._asdict()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(operators=Operators(**record.pop("operators")), **record)

    def __reduce__(self) -> tuple:
        """Sent to another process, it leaves its caches behind and arrives read-only."""
        return self.from_record, (self.to_record(),)

    def __repr__(self) -> str:
        spaces = f"observations {self.observation_layout.space}, actions {self.action_layout.space}"
        return f"PSR(rank {self.rank}, {spaces})"


def encode_tests(codec: Codec, tests: Sequence[Test]) -> tuple[np.ndarray, np.ndarray]:
    """(tests, longest) actions, padded with -1, and observation symbols."""
    if codec.signals.given:
        raise ValueError("tests need a model that is given only the actions")
    actions = np.full((len(tests), max(map(len, tests), default=0)), -1)
    symbols = actions.copy()
    for number, test in enumerate(tests):
        for step, pair in enumerate(test):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ValueError(f"a test lists (action, observation) pairs, not {pair!r}")
            row = codec.observation_layout.row(pair[1], new_labels=True)
            actions[number, step] = codec.action_layout.index(pair[0])
            symbols[number, step] = codec.alphabet.encode(row)[0]
    return actions, symbols
