"""The papers' method: explore at random, learn a model, and plan on its states."""

from dataclasses import dataclass, replace

from sklearn.base import clone

from psr_agents.fitted_q.agent import FittedQ
from psr_agents.point_based.agent import PointBased
from psr_agents.policy import Policy
from psr_agents.training.methods.base import Method, Task
from psr_gym import checks
from psr_gym.learning.base import Learner


@dataclass
class Pipeline(Method):
    """The papers' method: explore at random, learn a PSR, and plan on its states.

    Use it to try one particular learner in `train`. It learns anew in each round.

    Args:
        learner: Any learner of a PSR, such as `psr_gym.SpectralLearner()`.
        agent: "fitted-q" for `FittedQ`, or "point-based" for `PointBased`.

    Raises:
        ValueError: If `agent` is neither.

    Examples:
        >>> method = psr_agents.Pipeline(psr_gym.LikelihoodLearner(effort=0.1), "point-based")
        >>> env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10)
        >>> psr_agents.train(env, 1_000, seed=0, methods=[method]).method
        'LikelihoodLearner and point-based'
    """

    learner: Learner
    agent: str = "fitted-q"

    def __post_init__(self) -> None:
        checks.one_of("agent", self.agent, "fitted-q", "point-based")
        self._modelled: object = None

    @property
    def name(self) -> str:
        return f"{type(self.learner).__name__} and {self.agent}"

    def learn(self, task: Task) -> Policy:
        episodes, seed = task.episodes, int(task.rng.integers(2**31))
        if episodes is not self._modelled:
            learner = clone(self.learner).set_params(random_state=seed)
            if not task.reward_input:
                learner.signals = replace(learner.signals or learner.default_signals, reward=False)
            self._model, self._modelled = learner.fit(episodes).model_, episodes
        model = self._model
        if self.agent == "point-based":
            return Policy(model, PointBased(task.discount, random_state=seed).fit(model, episodes))
        trees = FittedQ(discount=task.discount, random_state=seed)
        # Values must look as far ahead as the discount does.
        ahead = min(round(1 / max(1 - task.discount, 1e-9)), int(episodes.lengths.max()))
        trees.set_params(n_iterations=max(trees.n_iterations, ahead))
        return Policy(model, trees.fit(model.track(episodes)))

    def explorer(self, task: Task, learned: Policy) -> None:
        return None
