"""What the loop asks of a method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psr_agents.policy import Policy
from psr_agents.training.evidence import FAR, NEAR
from psr_gym.checks import LimitError
from psr_gym.data.episodes import Episodes

SETBACKS = (LimitError, np.linalg.LinAlgError, FloatingPointError)
"""The errors of a method that other methods, or other data, may well not meet."""

LATE = 2
"""From this precedence on, a horizon sits out the first rounds."""


@dataclass(frozen=True, eq=False)
class Task:
    """What a `Method` is asked to solve in one round of `train`.

    Attributes:
        episodes: All the data so far. The episodes of earlier rounds come first, unchanged.
        discount: The discount factor to plan with. A round may ask for several, with the very same
            `episodes`.
        rng: The source of all the method's randomness, so that a seed repeats a run.
        reward_input: Whether the policy may read the rewards that it gets.
        endless: Whether episodes never end, so that a policy must work for longer than any so far.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("psr_gym/Torus-v0", size=3), 300, seed=0)
        >>> task = psr_agents.Task(episodes, 0.9, np.random.default_rng(0))
        >>> type(psr_agents.Planning().learn(task)).__name__
        'Policy'
    """

    episodes: Episodes
    discount: float
    rng: np.random.Generator
    reward_input: bool = True
    endless: bool = False


class Method:
    """The base class of the ways to turn episodes into a policy, which `train` compares.

    A subclass implements `learn`. `train` works on a deep copy, which may keep what it has learned
    from round to round. A method raises `psr_gym.LimitError` if the problem is too large for it,
    and is then left out.

    Attributes:
        looks_ahead: Whether it plans with the task's discount.
        starts_slowly: Whether it learns poorly from random play alone. Its first loss to a method
            that does not look ahead is then forgiven.

    Examples:
        >>> class TreesOnAFrameStack(psr_agents.Method):
        ...     def learn(self, task):
        ...         window = psr_gym.Window.of(task.episodes, 2)
        ...         trees = psr_agents.FittedQ(10, 3, task.discount, random_state=0)
        ...         return psr_agents.Policy(window, trees.fit(window.track(task.episodes)))
        >>> env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10)
        >>> psr_agents.train(env, 1_000, seed=0, methods=[TreesOnAFrameStack()]).method
        'TreesOnAFrameStack'
    """

    looks_ahead = True
    starts_slowly = False

    @property
    def name(self) -> str:
        """What the curve and the result call it."""
        return type(self).__name__

    def precedence(self, episodes: Episodes) -> dict[int, int]:
        """Say at which planning horizons the method is worth trying, and how soon.

        Args:
            episodes: The first episodes of the run.

        Returns:
            A rank for each horizon, where lower ranks are tried sooner. With no horizon, the method
            takes part only if no other method does.
        """
        return {NEAR: 0, FAR: 1} if self.looks_ahead else {NEAR: 1}

    def learn(self, task: Task) -> Policy:
        """Learn a policy. Each subclass implements this.

        Args:
            task: The data so far, and the discount to plan with.

        Returns:
            A policy that later calls do not change.
        """
        raise NotImplementedError

    def explorer(self, task: Task, learned: Policy) -> Policy | None:
        """Choose the policy that collects the next data, with some random actions mixed in.

        Args:
            task: The latest task.
            learned: The policy that `learn` returned for it.

        Returns:
            By default `learned`. Another policy shares the steps with `learned`. None asks for
            random play alone.
        """
        return learned


def learned_by(method: Method, task: Task) -> Policy:
    """The method's policy, checked against the task."""
    policy = method.learn(task)
    if not isinstance(policy, Policy):
        raise ValueError(f"{method.name}.learn must return a Policy, not {policy!r:.60}")
    if policy.needs_rewards and not task.reward_input:
        raise ValueError(
            f"{method.name} made a policy that needs rewards, but reward_input is False"
        )
    return policy


def checked_methods(methods: Sequence[Method]) -> Sequence[Method]:
    is_list = isinstance(methods, list | tuple) and methods
    if not (is_list and all(isinstance(method, Method) for method in methods)):
        raise ValueError(
            f"methods must be a list such as [Planning(), QLearning()], not {methods!r:.60}"
        )
    if len({method.name for method in methods}) < len(methods):
        raise ValueError("each method needs a name of its own")
    return methods
