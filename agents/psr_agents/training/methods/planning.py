"""The model-based method: a PSR of the observation, and a plan on it."""

import weakref
from dataclasses import dataclass, replace

from psr_agents.noise import telling_components
from psr_agents.point_based.agent import PointBased
from psr_agents.policy import Policy
from psr_agents.training.evidence import NEAR
from psr_agents.training.methods.base import LATE, Method, Task
from psr_gym.checks import LimitError
from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import first_distinct
from psr_gym.data.symbols.clusters import MAX_CLUSTERS
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.latent.likelihood import LikelihoodLearner, is_blocked
from psr_gym.learning.rewards import outcome_rewards
from psr_gym.learning.samples import moves_smoothly
from psr_gym.model.psr import PSR


@dataclass
class Planning(Method):
    """The model-based method of `train`: it learns a model with latent states, and plans on it.

    The model is `LikelihoodLearner`'s input-output HMM, continued from the previous round, and the
    planner is `PointBased`. It is the most data-efficient method where observations are discrete
    and a few hundred states describe the problem.

    Args:
        effort: The learner's effort in one round. It is low because the search adds up over rounds.
        extra_states: The most latent states beyond one per observation. Planning time grows
            with their square. Continuous observations get a tenth, or their noise would become
            states.
        most_transitions: The largest table of actions and pairs of observations to plan on.
        recurrences: Where observations are many, each must occur this often on average, or the
            model would only repeat its data.
        points: The fewest and the most states to plan at. More data tell more of them apart.
        steps_per_point: The steps of data that add one point.
        planning_work: The multiplications that one plan may take, which bounds how far ahead a
            large model looks.
        fewest_iterations: The planner's iterations, however large the model is.
        caution: `PointBased`'s optimism for the policy. Being negative, it avoids what the model
            only guesses.
        optimism: The same for exploring. At 1, an untried action is worth the range of the rewards.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10)
        >>> result = psr_agents.train(env, 1_000, seed=0, methods=[psr_agents.Planning()])
        >>> type(result.model).__name__, type(result.agent).__name__
        ('PSR', 'PointBased')
    """

    name = "PSR and point-based planning"

    effort: float = 0.15
    extra_states: int = 600
    most_transitions: int = 10_000_000
    recurrences: float = 3
    points: tuple[int, int] = (50, 500)
    steps_per_point: int = 200
    planning_work: float = 3e10
    fewest_iterations: int = 35
    caution: float = -0.02
    optimism: float = 1.0

    def __post_init__(self) -> None:
        self._learner = LikelihoodLearner(effort=self.effort, warm_start=True)
        self._modelled: weakref.ref[Episodes] | None = None

    def precedence(self, episodes: Episodes) -> dict[int, int]:
        if _is_discrete(episodes):
            return super().precedence(episodes)
        # Clusters seldom model measurements well, and never a smooth motion. A far plan is dear.
        return {} if moves_smoothly(episodes) else {NEAR: LATE}

    def learn(self, task: Task) -> Policy:
        if self._modelled is None or self._modelled() is not task.episodes:
            self._model, self._modelled = self._fit(task), weakref.ref(task.episodes)
        n_points = self.points[0] + task.episodes.n_steps // self.steps_per_point
        return self._plan(task, min(n_points, self.points[1]), self.caution)

    def explorer(self, task: Task, learned: Policy) -> Policy:
        return self._plan(task, self.points[0], self.optimism)

    def _fit(self, task: Task) -> PSR:
        episodes = task.episodes
        # Noise would multiply the symbols, and so divide the data for each.
        signals = Signals(components=telling_components(episodes))
        codec, sequences = fit_encode(episodes, signals)
        n_symbols = len(codec.alphabet)
        seldom_recur = is_blocked(codec) and n_symbols * self.recurrences > episodes.n_steps
        if seldom_recur or codec.n_inputs * n_symbols**2 > self.most_transitions:
            raise LimitError(f"{n_symbols:,} distinct observations are too many to plan on")
        extra = self.extra_states if _is_discrete(episodes) else self.extra_states // 10
        self._learner.set_params(n_states=n_symbols + extra, random_state=task.rng)
        model = self._learner.fit_sequences(sequences, codec)
        if not task.reward_input:  # Rewards still shape the states, though the filter reads none.
            blind, sequences = fit_encode(episodes, replace(signals, reward=False))
            paid = outcome_rewards(model, codec.rewards)
            model = self._learner.refit(self._learner.counts_.without_rewards(blind), sequences)
            model = replace(model, reward_vectors=paid)
        return replace(model, origin={"learner": "LikelihoodLearner", "steps": episodes.n_steps})

    def _plan(self, task: Task, n_points: int, optimism: float) -> Policy:
        rank = self._model.rank
        work = (n_points + rank) * rank**2 * self._model.action_layout.n
        n_iterations = max(int(self.planning_work / work), self.fewest_iterations)
        planner = PointBased(task.discount, n_points, optimism, task.rng, n_iterations)
        return Policy(self._model, planner.fit(self._model, task.episodes))


def _is_discrete(episodes: Episodes) -> bool:
    """Whether the continuous components, if any, take few enough values to be kept exactly."""
    measured = episodes.observation_rows[:, episodes.observation_layout.sizes == 0]
    most = min(MAX_CLUSTERS, episodes.n_steps // 4)
    return not measured.size or len(first_distinct(measured, most + 1)) <= most
