"""Random play as an agent: what `train` returns when nothing that it learned does as well."""

import numpy as np

from psr_agents.agent import Agent
from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.storage import Record


class RandomAgent(Agent):
    """An agent that draws uniformly from the allowed actions, whatever it sees.

    `train` returns one, with a warning, if everything that it learned was worse than random play.

    Args:
        observation_layout: Describes what the agent sees.
        action_layout: Numbers the actions.
        seed: Seeds the draws.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("FrozenLake-v1"), 10, seed=0)
        >>> agent = psr_agents.RandomAgent(episodes.observation_layout, episodes.action_layout, 0)
        >>> {int(agent.act(0, action_mask=[1, 0, 0, 1])) for _ in range(20)}
        {0, 3}
    """

    description = "chance"

    def __init__(self, observation_layout: Layout, action_layout: ActionLayout, seed: int) -> None:
        self.observation_layout, self.action_layout = observation_layout, action_layout
        self.seed = checks.whole_number("seed", seed, low=0)
        self._rng = np.random.default_rng(seed)

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        return self._rng.random((*np.shape(observation)[:-1], self.action_layout.n))

    def to_record(self) -> Record:
        names = "observation_layout", "action_layout", "seed"
        return {name: getattr(self, name) for name in names}
