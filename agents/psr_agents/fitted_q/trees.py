"""Fitted Q-iteration's result, which acts without scikit-learn."""

from typing import Self

import numpy as np

from psr_agents.agent import Agent
from psr_agents.fitted_q.forest import Forest
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.storage import Record


class Trees(Agent):
    """A forest of values for each action, and perhaps one that says where each was tried."""

    description = "extremely randomized trees"

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        """An action that the agent does not consider is worth minus infinity."""
        rows = np.atleast_2d(observation)
        known = self.forest_.predict(rows)
        if self.support_ is not None:
            known[self.support_.predict(rows) == 0] = -np.inf
        values = np.full((len(rows), self.action_layout.n), -np.inf)
        values[:, self.actions_] = known
        return values if np.ndim(observation) == 2 else values[0]

    def acting_part(self) -> "Trees":
        return Trees.from_record(Trees.to_record(self))

    def _adopt(
        self,
        observation_layout: Layout,
        action_layout: ActionLayout,
        actions: np.ndarray,
        forest: Forest,
        support: Forest | None,
    ) -> Self:
        forests = [forest] if support is None else [forest, support]
        shapes = {(each.width, each.n_predictions) for each in forests}
        if not (
            shapes == {(observation_layout.width, actions.size)}
            and (actions.ndim, actions.dtype.kind) == (1, "i")
            and np.isin(actions, np.arange(action_layout.n)).all()
        ):
            raise ValueError("the trees do not fit the agent's spaces")
        self.observation_layout, self.action_layout = observation_layout, action_layout
        self.actions_, self.forest_, self.support_ = actions, forest, support
        return self

    def to_record(self) -> Record:
        return {
            "observation_layout": self.observation_layout,
            "action_layout": self.action_layout,
            "actions": self.actions_,
            "forest": self.forest_,
            "support": self.support_,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record.pop("parameters", {}))._adopt(**record)
