"""A run in progress, and the two things that each of its stages does: learn, and compare."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from psr_agents.evaluation import step_limit
from psr_agents.training.contest import Contest
from psr_agents.training.evidence import Contender, Scores, has_changed
from psr_agents.training.learning import Learning
from psr_agents.training.methods.base import Method
from psr_agents.training.practice import Practice, Span
from psr_agents.training.schedule import Schedule
from psr_agents.training.settings import Settings
from psr_agents.training.state import CurvePoint, State
from psr_agents.training.wandering import Wandering
from psr_gym.data.episodes import Episodes

_KEPT_ENDINGS = 1_000  # The latest are enough for a median, and show the current policies.


class Run:
    """It can stop after any round, and carry on from `state` and the practice's episodes."""

    def __init__(
        self,
        practice: Practice,
        state: State,
        methods: Sequence[Method],
        budget: int,
        discount: float | None,
        reward_input: bool,
        settings: Settings,
    ) -> None:
        self.practice, self.state, self.budget, self.settings = practice, state, budget, settings
        self._new_learning = lambda: Learning(deepcopy(methods), state, reward_input, settings)
        self.learning, player = self._new_learning(), practice.player
        self.contest = Contest(state, methods, settings)
        self._myopic = {method.name for method in methods if not method.looks_ahead}
        self.wandering: Wandering | None = None
        limit = step_limit(player.env)
        self.schedule = Schedule(budget, discount, limit, player.n_copies, settings, state)
        if state.learned:
            self.contest.line_up(practice.batches[0], discount)

    @property
    def has_learned(self) -> bool:
        """Whether there is any policy besides random play."""
        return len(self.state.learned) > 1

    @property
    def best(self) -> int | None:
        """The number of the policy to return now; None if none has been learned."""
        if self.state.chosen is None and self.has_learned:
            return self.contest.ranked()[0]
        return self.state.chosen

    def episodes(self) -> Episodes:
        """Those that show the environment as it is now."""
        return self.practice.episodes(self.state.first_batch)

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A generator that depends on the seed and the steps so far, and so needs no storing."""
        return np.random.default_rng([self.state.entropy, self.practice.steps, stream])

    def sync(self) -> None:
        """Bring the state up to date with what was played, and with the objective that implies."""
        state, practice = self.state, self.practice
        state.steps = practice.steps
        state.endings, practice.endings = (state.endings + practice.endings)[-_KEPT_ENDINGS:], []
        per_step = self.schedule.objective.per_step
        if state.per_step not in (None, per_step):  # An episode has ended after all.
            self.contest.start_over()
            state.curve, state.episode_steps = [], 0
        state.per_step = per_step

    def learn(self, most: int, is_last: bool = False) -> dict[Contender, int]:
        """New policies of the first contenders that are due, with others for those that fail."""
        episodes, practice = self.episodes(), self.practice
        self.state.far_horizon = self.schedule.far_horizon(episodes)
        fresh, tried = dict[Contender, int](), list[Contender]()
        while True:
            untried = [each for each in self.contest.due(is_last) if each not in tried]
            if not (due := untried[: most - len(fresh)]):
                return fresh
            tried += due
            discounts = {each: self.schedule.planning_discount(each.horizon) for each in due}
            learned = self.learning.learn(episodes, discounts, self.rng(len(tried)))
            for each, policy in learned.items():
                policy.masks_by_component = practice.player.masks_by_component
                planned = None if each.method in self._myopic else discounts[each]
                fresh[each] = self.contest.enter(each, policy, planned, practice.steps)

    def compare(self, numbers: list[int], span: Span) -> list[Scores]:
        """The policies' scores on common seeds, unless they were cut short or no longer hold."""
        state, objective = self.state, self.schedule.objective
        policies = [state.policies[number] for number in numbers]
        played = self.practice.compare(policies, objective.longest, span, self.rng())
        self.sync()
        if not played or objective.per_step != state.per_step:
            return []
        scores = self.add_evidence(numbers, played)
        if any(has_changed(state.evidence.of(own.policy)[:-1], own) for own in scores):
            self._start_over(scores)
        return scores

    def add_evidence(self, numbers: list[int], played: list[Episodes]) -> list[Scores]:
        """Score each policy's episodes. Its first scores are its point on the curve."""
        state, evidence = self.state, self.state.evidence
        lengths = np.concatenate([own.lengths for own in played])
        # Copies play in step, so the longest of their episodes sets what all of them cost.
        state.episode_steps = float(lengths.max() if self.schedule.n_copies > 1 else lengths.mean())
        for number, own in zip(numbers, played, strict=True):
            scores = self.scores(number, own)
            if not evidence.of(number):
                made_by = evidence.contenders[number].method, state.learned[number][1]
                state.curve.append(CurvePoint(scores.steps, scores.mean, *made_by, len(own)))
            evidence.evaluations.append(scores)
        return evidence.evaluations[-len(numbers) :]

    def scores(self, number: int, played: Episodes) -> Scores:
        objective, steps = self.schedule.objective, self.practice.steps
        return Scores(number, steps, objective.scores(played).tolist(), objective.noise(played))

    def _start_over(self, latest: list[Scores]) -> None:
        """Keep only the latest comparison, as evidence and as data."""
        state = self.state
        state.notes.append(
            f"The environment changed before step {state.steps:,}: an unchanged policy scored "
            "otherwise than before. From there on, only later episodes were learned from."
        )
        self.contest.start_over()
        state.evidence.evaluations += latest
        state.policies = {own.policy: state.policies[own.policy] for own in latest}
        state.first_batch, self.learning = len(self.practice.batches) - 1, self._new_learning()
