"""What all agents share."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from psr_gym.data.actions import ActionLayout, best_allowed
from psr_gym.data.collect.actors import Actor, CallingActor
from psr_gym.data.collect.players import Player
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import Steps
from psr_gym.storage import FilePath, Storable
from psr_gym.trackers.base import Tracker


class Agent(Storable):
    """The base class of agents, which choose the action with the highest value.

    An agent has no memory of its own. It acts on a tracker's features, such as the observations of
    a `PredictiveState` wrapper, and a `Policy` joins the two. A subclass sets both layouts when it
    is fitted, and implements `q_values`. `Agent.load(path)` opens a saved agent of any kind.

    Attributes:
        observation_layout: Describes what the agent sees. For a tracker's features, it is
            `Layout(tracker.feature_space)`.
        action_layout: Numbers the environment's actions.

    Examples:
        >>> env = gym.make("FrozenLake-v1")
        >>> episodes = psr_gym.collect(env, 300, seed=0)
        >>> psr_agents.FittedQ(n_estimators=2, random_state=0).fit(episodes).save("agent.psr")
        >>> agent = psr_agents.Agent.load("agent.psr")
        >>> int(agent.act(0, action_mask=[0, 0, 1, 0]))
        2
    """

    observation_layout: Layout
    action_layout: ActionLayout
    description = "its own action values"

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        """Estimate the value of each action. Each subclass implements this.

        Args:
            observation: The features as a flat row of numbers, or a batch of such rows.

        Returns:
            The values, of shape `(actions,)` or `(rows, actions)`.
        """
        raise NotImplementedError

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Choose the best action that the mask allows, or the best of all if it allows none.

        Args:
            observation: An observation of the space that the agent was fitted on.
            action_mask: A 1 for each allowed action. None takes the observation's own "action_mask"
                if it has one, and otherwise allows all actions.

        Returns:
            The action, as the environment's `step` takes it.

        Raises:
            ValueError: If the agent is not fitted, or the observation or the mask does not fit it.
        """
        self._require_fitted()
        seen, acted = self.observation_layout, self.action_layout
        try:
            rows = seen.row(observation)
        except ValueError as error:
            if not isinstance(seen.space, Box):  # Then it was fitted on no tracker's features.
                raise
            advice = f"the agent needs {seen.width} numbers; is the environment wrapped as it was?"
            raise ValueError(f"{error}; {advice}") from None
        masks = acted.masks_shown(seen, rows) if action_mask is None else acted.mask(action_mask)
        values = np.asarray(self.q_values(rows), float)
        best = values.argmax() if masks is None else best_allowed(values, masks.reshape(1, -1))[0]
        return acted.value(int(best))

    def actor(self, player: Player) -> Actor:
        """How `collect` and `evaluate` run this agent."""
        self._require_fitted()
        seen, acted = self.observation_layout, self.action_layout
        for tracker in player.trackers:
            if tracker.feature_space == seen.space:
                self.require_tracker(tracker)
                return TrackingActor(tracker, self, player)
        seen.require_source(player.seen.space)
        if seen.numbers_like(player.seen) and acted.numbers_like(player.acted):
            return _Greedy(self, player)
        return CallingActor(player, self)

    def require_tracker(self, tracker: Tracker) -> None:
        """Refuse a tracker other than the one whose features this agent was fitted on."""
        self._require_fitted()
        space, acted = tracker.feature_space, tracker.action_layout
        self.observation_layout.require_source(space)
        if space.shape != (self.observation_layout.width,) or not acted.numbers_like(
            self.action_layout
        ):
            raise ValueError("the agent was not fitted on this tracker's features and actions")

    def acting_part(self) -> "Agent":
        """What a policy stores of this agent: enough to act, without what it takes to learn."""
        return self

    def save(self, path: FilePath) -> None:
        """Write the agent to a file, which `Agent.load` opens.

        Args:
            path: Where to write. An existing file is replaced only once the new one is complete.

        Raises:
            ValueError: If the agent is not fitted.
        """
        self._require_fitted()
        super().save(path)

    def _require_fitted(self) -> None:
        if not hasattr(self, "action_layout"):
            raise ValueError(f"this {type(self).__name__} has not been fitted; call fit first")


class _Greedy(Actor):
    def __init__(self, agent: Agent, player: Player) -> None:
        self._agent, self._player = agent, player

    def choose(self) -> np.ndarray:
        values = np.asarray(self._agent.q_values(self._player.rows), float)
        return best_allowed(values, self._player.masks)


class TrackingActor(Actor):
    """An agent on a tracker's features. `order` is that of the tracker's components in a row."""

    def __init__(
        self, tracker: Tracker, agent: Agent, player: Player, order: np.ndarray | None = None
    ) -> None:
        self._tracker, self._agent, self._player, self._order = tracker, agent, player, order
        self._memory = tracker.start(player.n_copies)
        self._features = np.zeros((player.n_copies, agent.observation_layout.width), "f4")

    def observe(self, steps: Steps) -> None:
        if self._order is not None:
            steps = steps._replace(rows=steps.rows.take(self._order, axis=1))
        features = self._tracker.update(self._memory, steps)
        if len(features) == len(self._features):
            self._features = features
        else:
            self._features[steps.copies] = features

    def values(self) -> np.ndarray:
        return np.asarray(self._agent.q_values(self._features), float)

    def choose(self) -> np.ndarray:
        return best_allowed(self.values(), self._player.masks)
