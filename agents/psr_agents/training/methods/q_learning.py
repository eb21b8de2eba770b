"""The model-free method: a Q-network on a learned memory, or on a fixed one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from psr_agents.policy import Policy
from psr_agents.q_network.agent import QNetwork
from psr_agents.q_network.inputs import FeatureStore
from psr_agents.q_network.learner import QLearner
from psr_agents.rewards import usual_wait
from psr_agents.training.evidence import FAR, MIDDLE, NEAR
from psr_agents.training.methods.base import LATE, Method, Task
from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.learning.history.parts import PartsLearner
from psr_gym.learning.history.selection import HistoryLearner
from psr_gym.learning.linear.kalman import KalmanLearner
from psr_gym.learning.samples import moves_smoothly
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.visits import Visits
from psr_gym.trackers.window import Window
from psr_gym.workers import one_blas_thread


@dataclass
class QLearning(Method):
    """The model-free method of `train`: Q-learning of a small network on a learned memory.

    The memory holds the running statistics that `HistoryLearner` selects, the latent states of each
    predictable part of the observation, and a Kalman filter of noisy measurements. It needs no
    model of the whole observation, so it suits large and continuous ones.

    Args:
        frames: Makes a baseline that differs in memory alone: the network sees only this many of
            the latest steps, or with 0 only the observation. None learns the memory.
        history: Whether the memory has the selected statistics.
        latent: Whether the memory has the latent states and the Kalman filter.
        few_actions: With more actions, no statistic is kept for each action, since those would
            outweigh all other features.
        most_actions: With more actions, the memory has no `Visits`, for the same reason.
        refit_growth: The memory is learned again once the data have grown by this factor.
        long_wait: If the reward stays the same for so many steps, a far horizon is tried too.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("CartPole-v1"), 200, seed=0)
        >>> task = psr_agents.Task(episodes, 0.9, np.random.default_rng(0))
        >>> frame_stack = psr_agents.QLearning(frames=4)
        >>> type(frame_stack.learn(task).tracker).__name__
        'Window'
    """

    starts_slowly = True

    frames: int | None = None
    history: bool = True
    latent: bool = True
    few_actions: int = 8
    most_actions: int = 32
    refit_growth: float = 1.9
    long_wait: int = 50

    def __post_init__(self) -> None:
        if self.frames is not None:
            checks.whole_number("frames", self.frames, low=0)
        self._parts = PartsLearner(warm_start=True)
        self._history = HistoryLearner(warm_start=True)
        self._learners: dict[float, QLearner] = {}
        self._store, self._modelled_steps = FeatureStore(), 0

    @property
    def name(self) -> str:
        if self.frames is None:
            return "Selected history and Q-network"
        return "Frame stack and Q-network" if self.frames else "Memoryless Q-network"

    def precedence(self, episodes: Episodes) -> dict[int, int]:
        # Where the reward changes at most steps, what an action earns mostly shows soon.
        if usual_wait(episodes) > self.long_wait:
            return {MIDDLE: 0, FAR: 0, NEAR: LATE}
        # A smooth motion is predictable far ahead, and with no ends there is only the long run.
        if moves_smoothly(episodes) or not episodes.terminated.any():
            return {MIDDLE: 0, NEAR: LATE}
        return {NEAR: 0, MIDDLE: LATE}

    def learn(self, task: Task) -> Policy:
        if task.episodes.n_steps >= self.refit_growth * self._modelled_steps:
            self._tracker, self._modelled_steps = self._memory(task), task.episodes.n_steps
        if task.discount not in self._learners:
            # The loop's far horizon can grow; a network for an outgrown one is not asked for again.
            kept = sorted(self._learners.items())[:2]
            self._learners = dict(kept) | {
                task.discount: QLearner(task.discount, task.rng, task.endless, self._store)
            }
        return Policy(
            self._tracker, self._learners[task.discount].fit(self._tracker, task.episodes)
        )

    def _memory(self, task: Task) -> Tracker:
        episodes = task.episodes
        if self.frames is not None:
            return Window.of(episodes, max(self.frames, 1), actions=self.frames > 0)
        n_actions, seed = episodes.action_layout.n, int(task.rng.integers(2**31))
        options: dict[str, Any] = {"random_state": seed, "rewards": task.reward_input}
        latent: list[Tracker] = []
        if self.latent:
            latent += self._parts.set_params(**options).fit(episodes).models_
            latent += filter(None, [KalmanLearner(**options).fit(episodes).tracker_])
        if self.history:
            self._history.set_params(
                endless=task.endless, per_action=n_actions <= self.few_actions, **options
            )
            shown: Tracker = self._history.fit(episodes, beside=latent).tracker_
        else:
            shown = Window.of(episodes, rewards=task.reward_input)
        # In an episode that never ends, every state has soon been visited.
        can_visit = n_actions <= self.most_actions and not task.endless
        if self.latent and self._parts.models_ and can_visit:
            latent[0] = Visits(latent[0])
        return SideBySide([shown, *latent]) if latent else shown


class FeatureLearning:
    """The method `QLearning` on its own, for a loop in which you gather the episodes yourself.

    Args:
        discount: The discount factor.
        rng: The source of all its randomness.

    Examples:
        >>> env = gym.make("CartPole-v1")
        >>> learning = psr_agents.FeatureLearning(0.9, np.random.default_rng(0))
        >>> episodes = psr_gym.collect(env, 200, seed=0)
        >>> policy = psr_agents.Policy(*learning.improve(episodes))
        >>> more = psr_gym.collect(env, 100, policy, seed=1)
        >>> tracker, network = learning.improve(psr_gym.Episodes.concatenate([episodes, more]))
        >>> type(network).__name__
        'QNetwork'
    """

    def __init__(self, discount: float, rng: np.random.Generator) -> None:
        self._discount, self._rng = checks.real_number("discount", discount, high=1), rng
        self._method = QLearning()

    def improve(self, episodes: Episodes) -> tuple[Tracker, QNetwork]:
        """Continue to learn from more data.

        Args:
            episodes: All the episodes so far, with those of the previous call first.

        Returns:
            The memory, and the network that acts on it. What an earlier call returned stays as it
            was.
        """
        with one_blas_thread():
            policy = self._method.learn(Task(episodes, self._discount, self._rng))
        assert isinstance(policy.agent, QNetwork)
        return policy.tracker, policy.agent
