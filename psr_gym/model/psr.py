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
    """A learned model of a partially observable environment, whose state serves as a memory.

    A predictive state representation (PSR) sums up an episode so far in a vector of `rank`
    numbers, its *state*. From the state it predicts what any further actions will bring:
    observations, rewards and the episode's end. It plays the part of an RNN's hidden state, but
    is fitted to episodes before any agent sees it. The state is usually a belief, that is, a
    probability for each latent state of a hidden Markov model (HMM).

    Get one from `learn`, from a learner's `model_`, from `PSR.load` or from `PSR.from_pomdp`.
    The constructor takes raw parameters, and is meant for the authors of learners. A PSR is
    immutable, and it is a `Tracker`, so `PredictiveState` can show its state to an agent. Its
    methods take and return your own observations, actions and labels.

    An *outcome* is all that one step reveals: the observation, the reward's class, whether the
    episode ended, and the action mask. In state `b`, action `a` has outcome `o` with probability
    `b @ M[a, o] @ m`, and the next state is `b @ M[a, o]` divided by that probability.

    Attributes:
        codec: The translation between your values and the integers that the model works on.
        operators: The matrices `M[a, o]`.
        normalizer: The vector `m`, of shape `(rank,)`.
        initial_state: The state at a reset whose observation is unknown, of shape `(rank,)`.
        opening_states: The state after each first observation and mask that the codec knows, of
            shape `(openings, rank)`.
        resting_state: The average state, of shape `(rank,)`. The filter starts again from it
            after an outcome that the model had ruled out.
        state_bounds: The lowest and the highest value of each entry of a valid state, of shape
            `(2, rank)`.
        smoothing: The weight, from 0 to 1, with which the outcomes' overall frequencies are mixed
            into each prediction.
        reward_vectors: Each action's expected reward as a linear function of the state, of shape
            `(actions, rank)`. It is None if rewards follow from the predicted outcomes.
        origin: A dict of facts about how the model was made, such as the learner and the steps.
        gaussians: The `means` and `covariances` of the continuous components in each latent
            state, if `GaussianLearner` fitted the model, and otherwise None.
        habits: For the model of a log, how often each action was taken in each latent state, of
            shape `(actions, rank)`. Otherwise it is None.
        ngram: For the model of a log, an n-gram model that serves as a baseline, or else None.
        refinement: A small network that improves the predictions of a log's next step, or None.

    Examples:
        A light is off for two steps and on for one. After an "off", the latest observation
        does not tell what comes next, but the state does.

        >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
        >>> model = psr_gym.learn(episodes, seed=0, states=3)
        >>> model.predict_proba(episodes)[:4].argmax(axis=1).tolist()
        [0, 1, 0, 0]
        >>> model.filter(episodes[[0]]).shape == (30, model.rank)
        True
        >>> model.save("light.psr")
        >>> psr_gym.PSR.load("light.psr").score(episodes) == model.score(episodes)
        True
    """

    @classmethod
    def from_pomdp(
        cls,
        pomdp: POMDP,
        reset: bool = True,
        action_mask: bool = True,
        valid_actions_only: bool = False,
    ) -> Self:
        """Build the exact model of a known POMDP, whose state is the Bayesian belief.

        It shows how well a learned model could do at best. The belief does not use rewards as
        evidence, but the model knows each action's expected reward.

        Args:
            pomdp: The POMDP's arrays, such as `env.unwrapped.pomdp` of a tabular environment.
            reset: Whether the belief uses the observation that `reset` returns.
            action_mask: Whether the belief uses the action masks as evidence of the state.
            valid_actions_only: Whether to assume that every action taken was allowed, which rules
                out the states in which it is masked.

        Returns:
            A model whose `rank` is the POMDP's number of states.

        Raises:
            LimitError: If the model's tables would take more than 4 GiB.

        Examples:
            >>> env = gym.make("psr_gym/Torus-v0", size=5)
            >>> psr_gym.PSR.from_pomdp(env.unwrapped.pomdp).rank
            25
        """
        return cls(**pomdp_parameters(pomdp, reset, action_mask, valid_actions_only))

    @property
    def observation_layout(self) -> Layout:  # type: ignore[override]
        """The observation `space` that the model expects, with its `names` and `labels`."""
        return self.codec.observation_layout

    @property
    def action_layout(self) -> ActionLayout:  # type: ignore[override]
        """The action `space` that the model expects, with its `names` and `labels`."""
        return self.codec.action_layout

    @cached_property
    def dynamics(self) -> Dynamics:
        """The filter and the predictions on the codec's integers, for learners and planners."""
        return Dynamics(self)

    @property
    def plain(self) -> "PSR":
        """This model without any history features that `PredictiveState.learn` added to it."""
        return self

    @property
    def columns(self) -> Columns:
        """The observation that each column of `predict_proba` stands for, as a sequence.

        A `Discrete` space of up to 20,000 values has a column for each value, in order. Any other
        space has one for each observation seen in training, and then None, for all others, if
        others are possible. Continuous readings are clustered, with a column for each cluster.
        """
        return self.dynamics.columns

    def beside_observation(self) -> SideBySide:
        """Make a tracker that shows this model's state and then the latest observation.

        A policy learned from a log needs both. The state drops whatever predicts nothing, although
        that may have decided which actions the log tried.

        Returns:
            A tracker whose features are the state, a number for each component of the
            observation, and a flag that is 1 if the observation was recorded.
        """
        layouts = self.observation_layout, self.action_layout
        return SideBySide([self, Window(*layouts, actions=False, as_numbers=True)])

    # Queries on episodes

    def predict_proba(self, episodes: Episodes) -> np.ndarray:
        """Predict each step's observation from the episode before it and the step's action.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            Probabilities of shape `(episodes.n_steps, len(columns))`, with the episodes end to
            end. Each row sums to 1, and `columns` tells which observation a column stands for.

        Raises:
            ValueError: If the episodes do not fit the model's spaces or labels.
            LimitError: If the result would take more than 4 GiB.
        """
        checks.allocation("the predictions", self._aligned(episodes).n_steps, len(self.columns))
        probabilities = np.empty((episodes.n_steps, len(self.columns)))
        for steps, predicted in self.predict_outcomes(episodes):
            probabilities[steps] = self.columns.distribution(predicted)
        return probabilities

    def predict_end(self, episodes: Episodes) -> np.ndarray:
        """Predict whether each step terminates its episode, from its past and its action.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            Probabilities of shape `(episodes.n_steps,)`. Truncation does not count as an end.

        Raises:
            ValueError: If the model was learned without the `termination` signal, or the episodes
                do not fit its spaces or labels.
        """
        if not self.codec.signals.termination:
            raise ValueError("this model does not predict endings; learn it with default signals")
        chunks = self.predict_outcomes(episodes)
        return np.concatenate([predicted[:, :-1] @ self.codec.terminal for _, predicted in chunks])

    def predict_rewards(self, episodes: Episodes) -> np.ndarray:
        """Predict each step's reward from the episode before it and the step's action.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            Expected rewards of shape `(episodes.n_steps,)`. They are all 0 if the model was
            learned from data without rewards.

        Raises:
            ValueError: If the episodes do not fit the model's spaces or labels.
        """
        sequences = self.codec.encode(episodes)
        if self.refinement is None:
            chunks = self.dynamics.step_chunks(sequences)
            return np.concatenate([self.dynamics.predict_rewards(*chunk) for _, *chunk in chunks])
        inputs, refined = sequences.actions[sequences.actions >= 0], self.predict_outcomes(episodes)
        return np.concatenate([self.dynamics.mean_rewards(it, inputs[at]) for at, it in refined])

    def predict_length(self, episodes: Episodes) -> np.ndarray:
        """Predict how many steps remain from each step until its episode terminates.

        Later actions are assumed to be chosen as in the training data; see `usual_policy`.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            Expected numbers of steps, of shape `(episodes.n_steps,)`. Each counts its own step,
            so it is at least 1.

        Raises:
            ValueError: If no training episode terminated, the model has no latent states, or the
                episodes do not fit its spaces or labels.
        """
        return remaining_steps(self, episodes)

    def predict_outcomes(self, episodes: Episodes) -> Chunks:
        """Predict each step's whole outcome, in the codec's numbering and a chunk at a time.

        This is the low-level form of `predict_proba` and `predict_end`.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            An iterator of pairs: a slice of the steps, and their probabilities, of shape
            `(steps, codec.n_outcomes + 1)`. The last column is for outcomes never seen before.
        """
        if self.refinement is None or self.ngram is None:
            return self.dynamics.predictions(self.codec.encode(episodes))
        return self.refinement.refined(self.dynamics, self.ngram, self._aligned(episodes))

    def score(self, episodes: Episodes) -> float:
        """Measure how well the model predicts the observations of some episodes.

        Args:
            episodes: Episodes in the model's spaces, ideally ones that it was not trained on.

        Returns:
            The mean log-likelihood of a step's observation, in nats. Higher is better, and 0 is
            perfect. Steps whose observation is missing are left out. A continuous observation is
            scored by its cluster, so such scores compare only models with the same clusters.

        Raises:
            ValueError: If no step has a recorded observation, or the episodes do not fit the
                model's spaces or labels.
        """
        own = surprises(self, episodes, self.predict_outcomes(episodes))
        if np.isnan(own).all():
            raise ValueError("no step has a recorded observation to score")
        return -float(np.nanmean(own))

    @property
    def tries(self) -> np.ndarray:
        """How often the training data took each action in each state, as `(actions, rank)`.

        A model that has no `habits` gives each action's total count for every state.
        """
        if self.habits is not None:
            return self.habits
        return np.outer(self.codec.counts.sum(axis=1), np.ones(self.rank))

    def usual_policy(self, seed: Any = None) -> Habits | None:
        """Make a policy for `sample` and `forecast` that imitates the training data.

        The model of a log takes each action as often as the log did in the same latent state. Any
        other model takes each action as often as its data did overall. An exact model has no
        data, so it takes all actions equally often. The policy acts only inside this model, and
        not in an environment.

        Args:
            seed: An integer or a NumPy generator for the policy's draws. None is unseeded.

        Returns:
            The policy, or None if the model has no latent states. As a `policy`, None means
            uniformly random actions.
        """
        return Habits(self.tries, np.random.default_rng(seed)) if self.has_latent_states else None

    @cached_property
    def latent(self) -> LatentStates:
        """The model as an HMM: its tables, and the states that an episode passed through.

        Raises:
            ValueError: If `has_latent_states` is False, as it is for a spectral learner's model.
        """
        return LatentStates(self, self.dynamics)

    # Queries on a running episode

    def sample(
        self,
        steps: int,
        policy: Any = None,
        seed: int | None = None,
        prefix: Episodes | None = None,
    ) -> Episodes:
        """Simulate episodes in the model, as `collect` gathers them in an environment.

        Args:
            steps: The total number of steps to simulate.
            policy: What chooses the actions: anything that `collect` takes, an agent that was
                fitted on this model's states, or `usual_policy()`. None chooses uniformly among
                the allowed actions.
            seed: Seeds the simulation and the random actions. None is unseeded.
            prefix: One episode that has not ended, such as `episodes[[0]]`. Each simulated episode
                is then a continuation of it, and holds only the new steps. None starts at resets.

        Returns:
            Episodes with exactly `steps` steps in all. The model has no time limit, so an episode
            runs until it terminates or the steps are used up.

        Raises:
            ValueError: If `prefix` is not one running episode, or the model was learned with
                `given` components, which it cannot simulate.

        Examples:
            >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
            >>> model = psr_gym.learn(episodes, seed=0, states=3)
            >>> model.sample(5, seed=0)[0].observations.tolist()
            [0, 0, 1, 0, 0, 1]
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
        """Forecast the next steps of a running episode, under given actions or a policy.

        A forecast under given actions is computed exactly. One under a policy is the mean of 2,000
        simulated continuations, so its probabilities are right to about 0.01.

        Args:
            case: One episode that has not ended, such as `episodes[[0]]`. If the outcome of its
                last step has not been recorded yet, the forecast begins with that step. The first
                of any `actions` then replaces the action that was recorded for it.
            actions: The action to take at each step of the forecast. None leaves them to `policy`.
            policy: What chooses the actions, as for `sample`. None means `usual_policy()`.
            steps: How many steps to forecast, at most 100,000. It is ignored if `actions` is given.
            seed: Seeds the simulated continuations. None is unseeded.

        Returns:
            A DataFrame with a row for each step, numbered from 1. `P(running)` is the probability
            that the episode gets as far as that step, and the other columns assume that it does.
            They are `P(end)`, the `expected reward` if the model knows rewards, and `P(...)` for
            each observation. The table stops early once every simulated continuation has ended.

        Raises:
            ValueError: If `case` is not one running episode, if both `actions` and `policy` are
                given, or if `actions` is empty or holds an action that the model does not have.

        Examples:
            >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
            >>> model = psr_gym.learn(episodes, seed=0, states=3)
            >>> case = psr_gym.Episodes.from_arrays([[0, 0, 1, 0]])
            >>> model.forecast(case, steps=3)["P(1)"].round().tolist()
            [0.0, 1.0, 0.0]
        """
        return forecast_table(self, case, actions, policy, steps, seed)

    @property
    def knows_rewards(self) -> bool:
        """Whether the model has met any reward but 0. If not, it always expects 0."""
        return self.reward_vectors is not None or bool(self.codec.rewards.any())

    # Queries on one state

    def filter(self, episodes: Episodes) -> np.ndarray:
        """Compute the model's state after each reset and each step, from the past alone.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            States of shape `(episodes.n_steps + len(episodes), rank)`, with the episodes end to
            end. An episode of T steps has T + 1 rows, of which the first follows its reset.

        Raises:
            ValueError: If the episodes do not fit the model's spaces or labels.
            LimitError: If the result would take more than 4 GiB.
        """
        sequences = self.codec.encode(episodes)
        checks.allocation("the states", len(sequences.actions), self.rank)
        states = np.empty((len(sequences.actions), self.rank))
        for run, chunk in self.dynamics.filter_chunks(sequences):
            states[run] = chunk
        return states

    def probability(self, test: Test, state: np.ndarray | None = None) -> float:
        """Compute the probability of seeing certain observations if certain actions are taken.

        Args:
            test: A list of `(action, observation)` pairs, one for each coming step. The PSR
                literature calls such a list a *test*.
            state: The state to start from, of shape `(rank,)`: a row of `filter`, or the
                observation of a wrapper that shows the state. None means `initial_state`.

        Returns:
            The probability that taking the actions in order shows exactly those observations.

        Raises:
            ValueError: If a pair does not fit the model's spaces, `state` is not `rank` finite
                numbers, or the model was learned with `given` components.

        Examples:
            In this environment, action 0 shows a fair coin, and action 1 always shows 0.

            >>> model = psr_gym.PSR.from_pomdp(gym.make("psr_gym/OneState-v0").unwrapped.pomdp)
            >>> round(model.probability([(0, 1), (1, 0), (0, 1)]), 2)
            0.25
        """
        encoded = encode_tests(self.codec, [test])
        return float(self.dynamics.test_probabilities(self._state_row(state), *encoded)[0])

    def expected_rewards(self, state: np.ndarray | None = None) -> np.ndarray:
        """Compute the immediate reward that each action is expected to pay in a state.

        Args:
            state: A state of shape `(rank,)`, as for `probability`. None means `initial_state`.

        Returns:
            An expected reward for each action, in the order of the action space. A model with
            `given` components has such a block of actions for each value of those components.

        Raises:
            ValueError: If `state` is not `rank` finite numbers.
        """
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
        """A name for each entry of the state, such as `P(latent state 0)`."""
        titles, chosen = self.observation_layout.titles, self.codec.alphabet.components
        whose = f" of {', '.join(titles[at] for at in chosen)}" * (0 < len(chosen) < len(titles))
        kind = "P(latent state {}{})" if self.is_belief else "predictive state {}{}"
        return [kind.format(number, whose) for number in range(self.rank)]

    @cached_property
    def needs_rewards(self) -> bool:
        """Whether rewards tell the state something that the rest of a step does not."""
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
