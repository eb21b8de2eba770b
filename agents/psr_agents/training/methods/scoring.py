"""The method for rewards that come at once but depend on the distant past."""

from dataclasses import dataclass

from psr_agents.policy import Policy
from psr_agents.q_network.scorer import ScorerLearner
from psr_agents.training.methods.base import Method, Task
from psr_gym.learning.history.selection import HistoryLearner


@dataclass
class Scoring(Method):
    """Selects the history that predicts the next reward, and takes the action that pays most.

    One network scores all actions from their own features, so it suits many actions that are
    alike. It looks no further than one step, which makes it quick and exact where that is enough.

    Attributes:
        refit_growth: The history is selected again once the data have grown by this factor.
    """

    name = "Selected history and reward model"
    looks_ahead = False

    refit_growth: float = 1.9

    def __post_init__(self) -> None:
        self._history = HistoryLearner(rewards_only=True, warm_start=True)
        self._modelled_steps = 0

    def learn(self, task: Task) -> Policy:
        episodes = task.episodes
        if episodes.n_steps >= self.refit_growth * self._modelled_steps:
            self._history.set_params(
                rewards=task.reward_input, endless=task.endless, random_state=task.rng
            )
            self._learner = ScorerLearner(self._history.fit(episodes).tracker_, task.rng)
            self._modelled_steps = episodes.n_steps
        return Policy(self._learner.tracker, self._learner.fit(episodes))
