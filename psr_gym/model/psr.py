"""The predictive state representation, and what a user can ask of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.collect.loop import collect
from psr_gym.data.episodes import Episodes
from psr_gym.model.dynamics import TINY, Dynamics
from psr_gym.model.pomdp import pomdp_parameters
from psr_gym.model.simulation import ModelEnv
from psr_gym.trackers.last_observation import LastObservation
from psr_gym.trackers.side_by_side import SideBySide

if TYPE_CHECKING:
    from psr_gym.envs.pomdp import POMDP

Test = Sequence[tuple[Any, Any]]
"""Pairs of an action and the observation that follows it."""


class PSR(Dynamics, stored_as="PSR"):
    """An immutable model of what follows any actions after any history.

    `Dynamics` lists its parameters. The methods here take and give the spaces' own values.
    """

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

    def beside_observation(self) -> SideBySide:
        """A tracker that shows the state and then the latest observation.

        A policy from a log needs both. The state drops what predicts nothing, although that may
        have decided which actions the log tried.
        """
        return SideBySide([self, LastObservation(self.observation_layout, self.action_layout)])

    # Queries on episodes

    def predict_proba(self, episodes: Episodes) -> np.ndarray:
        """A row per step: the distribution of its observation, given the past and its action."""
        sequences = self.codec.encode(episodes)
        checks.allocation("the predictions", episodes.n_steps, len(self.columns))
        probabilities = np.empty((episodes.n_steps, len(self.columns)))
        for steps, predicted in self.predictions(sequences):
            probabilities[steps] = self.columns.distribution(predicted)
        return probabilities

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
        return float(np.log(np.concatenate(likelihoods)[observed].clip(TINY)).mean())

    def predict_rewards(self, episodes: Episodes) -> np.ndarray:
        """The expected reward of each step, given the past and its action."""
        chunks = self.step_chunks(self.codec.encode(episodes))
        return np.concatenate([self._rewards(states, inputs) for _, states, inputs in chunks])

    def sample(self, steps: int, policy: Any = None, seed: int | None = None) -> Episodes:
        """Episodes drawn from the model, as `collect` draws them from an environment."""
        return collect(ModelEnv(self), steps, policy, seed)

    # Queries on one state

    def filter(self, episodes: Episodes) -> np.ndarray:
        """(positions, rank): the state after each reset and each step."""
        return self.filtered(episodes, np.float64)

    def probability(self, test: Test, state: np.ndarray | None = None) -> float:
        """The probability of a test's observations if its actions are taken from `state`.

        `state` is a row of `filter` or a wrapper's observation; by default, `initial_state`.
        """
        actions, symbols = self.encode_tests([test])
        return float(self.test_probabilities(self._state_row(state), actions, symbols)[0])

    def expected_rewards(self, state: np.ndarray | None = None) -> np.ndarray:
        """The expected reward of each action in `state`."""
        inputs = np.arange(self.codec.n_inputs)
        return self._rewards(self._state_row(state).repeat(len(inputs), axis=0), inputs)

    def _state_row(self, state: np.ndarray | None) -> np.ndarray:
        state = np.array(self.initial_state if state is None else state, float)
        if state.shape != (self.rank,) or not np.isfinite(state).all():
            raise ValueError(f"a state is {self.rank} finite numbers; got shape {state.shape}")
        return state[None]

    def _rewards(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        if self.reward_vectors is not None:
            return np.vecdot(states, self.reward_vectors[inputs])
        predicted = self.predict_outcomes(states, inputs)[:, :-1]
        return np.vecdot(predicted, self.codec.rewards[inputs]) / predicted.sum(axis=1)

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
                row = self.observation_layout.checked_row(pair[1])[None]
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

    def __repr__(self) -> str:
        spaces = f"observations {self.observation_layout.space}, actions {self.action_layout.space}"
        return f"PSR(rank {self.rank}, {spaces})"
