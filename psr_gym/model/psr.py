"""The predictive state representation, and what a user can ask of it."""

import zlib
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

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
from psr_gym.model.dynamics import Dynamics
from psr_gym.model.filtering import filter_steps
from psr_gym.model.forecasts import Habits, forecast_table, remaining_steps, simulation_of
from psr_gym.model.latent import LatentStates
from psr_gym.model.ngram import Chunks
from psr_gym.model.operators import Operators
from psr_gym.model.parameters import Parameters
from psr_gym.model.pomdp import pomdp_parameters
from psr_gym.model.scoring import surprises
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker, listed
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.window import Window

if TYPE_CHECKING:
    import pandas as pd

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
        checks.allocation("the predictions", self._aligned(episodes).n_steps, len(self.columns))
        probabilities = np.empty((episodes.n_steps, len(self.columns)))
        for steps, predicted in self.predict_outcomes(episodes):
            probabilities[steps] = self.columns.distribution(predicted)
        return probabilities

    def predict_end(self, episodes: Episodes) -> np.ndarray:
        """For each step, the chance that it ends its episode, given the past and its action."""
        if not self.codec.signals.termination:
            raise ValueError("this model does not predict endings; learn it with default signals")
        chunks = self.predict_outcomes(episodes)
        return np.concatenate([predicted[:, :-1] @ self.codec.terminal for _, predicted in chunks])

    def predict_rewards(self, episodes: Episodes) -> np.ndarray:
        """The expected reward of each step, given the past and its action."""
        sequences = self.codec.encode(episodes)
        if self.refinement is None:
            chunks = self.dynamics.step_chunks(sequences)
            return np.concatenate([self.dynamics.predict_rewards(*chunk) for _, *chunk in chunks])
        inputs, refined = sequences.actions[sequences.actions >= 0], self.predict_outcomes(episodes)
        return np.concatenate([self.dynamics.mean_rewards(it, inputs[at]) for at, it in refined])

    def predict_length(self, episodes: Episodes) -> np.ndarray:
        """For each step, how many are expected from it to the episode's end, itself included, if
        the later actions are taken as often as the model's own data took them in like states."""
        return remaining_steps(self, episodes)

    def predict_outcomes(self, episodes: Episodes) -> Chunks:
        """Runs of steps, each with the probabilities of the codec's outcomes and of a new one."""
        if self.refinement is None or self.ngram is None:
            return self.dynamics.predictions(self.codec.encode(episodes))
        return self.refinement.refined(self.dynamics, self.ngram, self._aligned(episodes))

    def score(self, episodes: Episodes) -> float:
        """The mean log-likelihood of the steps' observations, in nats."""
        own = surprises(self, episodes, self.predict_outcomes(episodes))
        if np.isnan(own).all():
            raise ValueError("no step has a recorded observation to score")
        return -float(np.nanmean(own))

    @property
    def tries(self) -> np.ndarray:
        """(inputs, rank): the `habits`, or without those, each action's count in every state."""
        if self.habits is not None:
            return self.habits
        return np.outer(self.codec.counts.sum(axis=1), np.ones(self.rank))

    def usual_policy(self, seed: Any = None) -> Habits | None:
        """For `sample`: it takes each action as often as the model's own data did in like states.
        It is None, for random play, if the model has no latent states."""
        return Habits(self.tries, np.random.default_rng(seed)) if self.has_latent_states else None

    @cached_property
    def latent(self) -> LatentStates:
        """The latent states' tables, and which of them an episode passed through."""
        return LatentStates(self, self.dynamics)

    # Queries on a running episode

    def sample(
        self,
        steps: int,
        policy: Any = None,
        seed: int | None = None,
        prefix: Episodes | None = None,
    ) -> Episodes:
        """Episodes drawn from the model, as `collect` draws them from an environment.

        Args:
            policy: It may also be an agent that was fitted on this model's states.
            prefix: One running episode. Each drawn episode is then a way that it might go on.
        """
        return collect_from(simulation_of(self, 1, prefix), steps, policy, seed)

    def forecast(
        self,
        case: Episodes,
        actions: Sequence[Any] | None = None,
        policy: Any = None,
        steps: int = 1,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """What lies ahead of one running episode, with a row for each step.

        `P(running)` is the chance that the episode reaches the step. The other columns hold if it
        does: `P(end)`, the expected reward, and the probability of each observation. If the case's
        last step has no outcome yet, that step is the first.

        Args:
            actions: One for each step. Without them, `policy` chooses for `steps` steps.
            policy: As for `sample`. By default, the `usual_policy`.
        """
        return forecast_table(self, case, actions, policy, steps, seed)

    @property
    def knows_rewards(self) -> bool:
        """Whether any reward but 0 was seen. If not, the expected rewards say nothing."""
        return self.reward_vectors is not None or bool(self.codec.rewards.any())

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
        inputs, (events, gaps) = codec.inputs(steps, memory[1]), codec.evidence(steps)
        track = self.dynamics.track_steps
        if gaps is not None:
            track = partial(filter_steps, *self.dynamics.filter_for(gaps))
        track(memory[0], steps.copies, inputs, events, features)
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
