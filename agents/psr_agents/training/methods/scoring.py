"""The method for rewards that come at once but depend on the distant past."""

from dataclasses import dataclass

from psr_agents.policy import Policy
from psr_agents.q_network.scorer import ScorerLearner
from psr_agents.training.methods.base import Method, Task
from psr_gym.learning.history.selection import HistoryLearner


@dataclass
class Scoring(Method):
    """The greedy method of `train`: it predicts each action's next reward, and takes the best.

    It selects the running statistics that predict that reward, and one network scores all actions
    from their own features. So it suits many actions that are alike, and rewards that come at once
    but depend on the distant past. It looks no further than one step.

    Args:
        refit_growth: The statistics are selected again once the data have grown by this factor.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> seen, actions = rng.integers(2, size=(50, 9)), rng.integers(2, size=(50, 8))
        >>> episodes = psr_gym.Episodes.from_arrays(seen, actions, 1.0 * (actions == seen[:, :1]))
        >>> policy = psr_agents.Scoring().learn(psr_agents.Task(episodes, 0.9, rng))
        >>> [int(policy.act(observation, reward=1)) for observation in (1, 0, 0)]
        [1, 1, 1]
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
