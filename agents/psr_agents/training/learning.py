"""Running a round's methods side by side, and what happens when one fails."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from psr_agents.policy import Policy
from psr_agents.training.evidence import Contender
from psr_agents.training.methods.base import SETBACKS, Method, Task, learned_by
from psr_agents.training.settings import Settings
from psr_agents.training.state import State
from psr_gym.checks import LimitError
from psr_gym.data.episodes import Episodes
from psr_gym.workers import side_by_side


class _Learned(NamedTuple):
    """A policy and its task. That only counts its episodes, whose copy would double the memory."""

    policy: Policy
    task: Task
    n_episodes: int


class Learning:
    """The methods of a run. One that meets a size limit is left out from then on. One that fails
    numerically misses a round. Both are noted, and any other error ends the run.

    Attributes:
        failure: The latest of those errors, which is raised if no method ever succeeds.
    """

    failure: Exception

    def __init__(
        self, methods: Sequence[Method], state: State, reward_input: bool, settings: Settings
    ) -> None:
        self._methods, self._state = {method.name: method for method in methods}, state
        self._reward_input, self._settings = reward_input, settings
        self._latest: dict[Contender, _Learned] = {}

    def learn(
        self, episodes: Episodes, discounts: dict[Contender, float], rng: np.random.Generator
    ) -> dict[Contender, Policy]:
        """A policy for each contender that succeeds. Each method has a thread to itself."""
        tasks: dict[str, dict[Contender, Task]] = {}
        for (contender, discount), own in zip(
            discounts.items(), rng.spawn(len(discounts)), strict=True
        ):
            task = Task(episodes, discount, own, self._reward_input, bool(self._state.per_step))
            tasks.setdefault(contender.method, {})[contender] = task
        earlier = dict(self._latest)
        failures = side_by_side([partial(self._learn, own) for own in tasks.values()])
        for name, error in zip(tasks, failures, strict=True):
            if error is not None:
                self._note_failure(name, error)
        fresh = (each for each in discounts if self._latest.get(each) is not earlier.get(each))
        return {each: self._latest[each].policy for each in fresh}

    def explorers(
        self, contender: Contender, episodes: Episodes
    ) -> tuple[Policy | None, Policy | None]:
        """The method's explorer, and the policy that it learned. An optimist alone would never end
        an episode, since that ends its bonuses. Both are None, for random play, if the method asks
        for that, has not learned yet or fails."""
        if contender not in self._latest:
            return None, None
        learned, task, n_episodes = self._latest[contender]
        task = replace(task, episodes=episodes[:n_episodes])
        try:
            explorer = self._methods[contender.method].explorer(task, learned)
        except SETBACKS as error:
            self._note_failure(contender.method, error)
            return None, None
        return explorer, explorer and learned

    def _learn(self, tasks: dict[Contender, Task]) -> Exception | None:
        try:
            for contender, task in tasks.items():
                self._catch_up(contender, task)
                policy = learned_by(self._methods[contender.method], task)
                bare = replace(task, episodes=task.episodes[:0])
                self._latest[contender] = _Learned(policy, bare, len(task.episodes))
        except SETBACKS as error:
            return error
        return None

    def _catch_up(self, contender: Contender, task: Task) -> None:
        """Learn from growing parts of the episodes, as the missed rounds would have."""
        missed = min(self._state.round, self._settings.catch_up)
        if contender in self._latest or contender not in self._state.evidence.contenders:
            return
        for part in range(1, missed + 1):
            episodes = task.episodes[
                task.episodes.first_steps < task.episodes.n_steps * part / missed
            ]
            self._methods[contender.method].learn(replace(task, episodes=episodes))

    def _note_failure(self, name: str, error: Exception) -> None:
        state, self.failure = self._state, error
        if not isinstance(error, LimitError):
            cause = f"{type(error).__name__}: {error}"
            state.notes.append(f"{name} missed the round after step {state.steps:,} ({cause}).")
            return
        if len(state.dropped) + 1 == len(self._methods):
            raise error
        state.notes.append(f"{name} was left out from step {state.steps:,} on: {error}.")
        state.dropped.append(name)
