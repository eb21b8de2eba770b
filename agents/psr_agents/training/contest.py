"""Which method learns, which leads and which policy wins, by the evidence alone."""

import math
from collections.abc import Sequence
from itertools import permutations

from psr_agents.policy import Policy
from psr_agents.training.evidence import (
    FAR,
    MIDDLE,
    NEAR,
    Contender,
    Evidence,
    Scores,
    clearly_beats,
)
from psr_agents.training.methods.base import LATE, Method
from psr_agents.training.settings import Settings
from psr_agents.training.state import RANDOM, Standing, State
from psr_gym.data.episodes import Episodes


class Contest:
    """Reads and updates a run's state. Where the evidence is silent, the later policy goes first,
    and then the method that was listed first."""

    def __init__(self, state: State, methods: Sequence[Method], settings: Settings) -> None:
        self._state, self._methods, self._settings = state, methods, settings
        self._all: list[Contender] = []

    def line_up(self, episodes: Episodes, discount: float | None) -> None:
        """Ask the methods for their horizons. A user's discount leaves each only one."""
        ranks: dict[Contender, int] = {}
        for method in self._methods:
            own = method.precedence(episodes)
            own = own if discount is None or not own else {NEAR: min(own.values())}
            ranks |= {Contender(method.name, horizon): rank for horizon, rank in own.items()}
        for late in (each for each, rank in ranks.items() if rank >= LATE):
            self._state.standings.setdefault(late, Standing(next_round=self._settings.rests[1]))
        self._all = sorted(ranks, key=ranks.__getitem__) or [Contender(self._methods[0].name, NEAR)]

    @property
    def contenders(self) -> list[Contender]:
        """Those that are not left out: the leader, and then the rest by when they are due."""
        state = self._state

        def is_present(each: Contender) -> bool:
            has_middle = Contender(each.method, MIDDLE) in self._all
            is_covered = state.far_horizon <= self._settings.middle_horizon * has_middle
            return each.method not in state.dropped and not (each.horizon == FAR and is_covered)

        present = filter(is_present, self._all)
        return sorted(present, key=lambda it: (it != state.leader, self._standing(it).next_round))

    def due(self, is_last: bool) -> list[Contender]:
        """Who should learn now. In the last round, that is all who have not just lost."""
        leader, *rivals = self.contenders
        standings = [self._standing(rival) for rival in rivals]
        return [leader] + [
            rival
            for rival, standing in zip(rivals, standings, strict=True)
            if standing.losses < self._settings.losses
            and (standing.next_round <= self._state.round or (is_last and not standing.losses))
        ]

    def explorers(self, learned: list[Contender]) -> list[Contender]:
        """The leader, and those that have just kept up with it: one of each other method, and one
        of its own that looks further. They may lack only the data that their own play brings."""
        leader = self.contenders[0]
        learned = sorted(learned, key=self._all.index, reverse=True)
        rivals = {
            it.method: it
            for it in learned
            if not self._standing(it).losses
            and (it.method != leader.method or _outlooks(it, leader))
        }
        return [leader, *rivals.values()]

    def enter(
        self, contender: Contender, policy: Policy, discount: float | None, steps: int
    ) -> int:
        """Give a new policy its number."""
        state = self._state
        state.policies[len(state.learned)] = policy
        state.learned.append((steps, discount))
        state.evidence.contenders.append(contender)
        return len(state.learned) - 1

    def judge(self, scores: dict[Contender, Scores]) -> None:
        """Move the lead to a contender that is a standard error ahead, and rest the others."""
        state, evidence = self._state, self._state.evidence
        estimates = {each: evidence.estimate(own.policy) for each, own in scores.items()}
        assured = {each: it for each, it in estimates.items() if it is not None}
        # A method's farther horizon learns more slowly, so it must clearly beat its nearer one.
        slower = {
            far
            for far, near in permutations(scores, 2)
            if _outlooks(far, near) and not clearly_beats(scores[far], scores[near], paired=True)
        }
        leader = next(iter(scores))
        eligible = [each for each in assured if each == leader or each not in slower]
        best = max(eligible, key=lambda each: assured[each].assured)
        is_ahead = assured[best].assured > assured[leader].mean
        if is_ahead or clearly_beats(scores[best], scores[leader], paired=True):
            leader = best
        state.leader, state.standings[leader] = leader, Standing()
        random = evidence.estimate(evidence.contenders.index(RANDOM))
        for rival in scores.keys() - {leader}:
            standing = self._standing(rival)
            has_lost = clearly_beats(scores[leader], scores[rival], paired=True)
            # A method needs only its better horizon, so a loss of another counts double.
            is_worse = any(
                each.method == rival.method and own.mean > scores[rival].mean
                for each, own in scores.items()
            )
            # So does one that leaves a rival nearer to random play than to the leader.
            is_worse |= bool(random and 2 * scores[rival].mean < scores[leader].mean + random.mean)
            is_excused = not state.round and self._starts_slowly(rival, leader)
            standing.losses = standing.losses + 1 + is_worse if has_lost and not is_excused else 0
            standing.tries += not is_excused
            is_behind = self._is_behind(standing)
            is_promising = is_excused or (_outlooks(rival, leader) and not is_behind)
            standing.next_round = state.round + (is_promising or self._settings.rests[is_behind])

    def beats_random(self) -> bool:
        """Whether the best policy is two standard errors above random play, as far as is known."""
        return not self._lead(self.ranked()[0]) <= 2

    def _lead(self, policy: int) -> float:
        """By how many standard errors a policy is ahead of random play; NaN if that is unknown."""
        evidence = self._state.evidence
        own, random = map(evidence.estimate, (policy, evidence.contenders.index(RANDOM)))
        if not (own and random):
            return math.nan
        return (own.mean - random.mean) / max(math.hypot(own.error, random.error), 1e-300)

    def postpone(self) -> None:
        """Let no rival learn in the next round, even if that is the last."""
        for each in self.contenders[1:]:
            standing = self._standing(each)
            standing.losses = max(standing.losses, 1)
            standing.next_round = max(standing.next_round, self._state.round + 2)

    def reprieve(self) -> None:
        """Forgive all losses, and try every rival again soon."""
        for standing in self._state.standings.values():
            standing.losses = standing.tries = 0
            soon = self._state.round + self._settings.rests[0]
            standing.next_round = min(standing.next_round, soon)

    def ranked(self, policies: Sequence[int] | None = None) -> list[int]:
        """The policies that may still be chosen, or the given ones, best first."""
        state, order = self._state, [*self.contenders, *self._all, RANDOM]

        def precedence(policy: int) -> tuple:
            contender = state.evidence.contenders[policy]
            return contender == RANDOM, -state.learned[policy][0], order.index(contender)

        ranked = state.evidence.ranked(sorted(policies or state.policies, key=precedence))
        # Random play is a last resort: it goes ahead of learned policies only on clear evidence.
        learned = [policy for policy in ranked if state.evidence.contenders[policy] != RANDOM]
        return (
            ranked
            if learned and self._lead(learned[0]) < -1
            else [*learned, *{*ranked} - {*learned}]
        )

    def placed(self, comparison: list[Scores]) -> list[int]:
        """The policies of one comparison, best first. Their paired scores can settle what the
        pooled ones leave to the luck of other seeds."""
        ranked = self.ranked([own.policy for own in comparison])
        return sorted(ranked, key=self._state.evidence.outplayed(comparison).__contains__)

    def prune(self) -> None:
        """Let go of the policies that are neither among the best nor a contender's latest."""
        state = self._state
        latest = {state.evidence.contenders[policy]: policy for policy in sorted(state.policies)}
        kept = {*self.ranked()[: self._settings.finalists], *latest.values()}
        state.policies = {at: policy for at, policy in state.policies.items() if at in kept}

    def start_over(self) -> None:
        """Discard the evidence, which no longer holds, and give every contender a new chance."""
        self._state.evidence = Evidence(self._state.evidence.contenders)
        self._state.standings = {}

    def _starts_slowly(self, rival: Contender, leader: Contender) -> bool:
        """Whether random play is enough for the leader, and the rival needs data of its own."""
        methods = {method.name: method for method in self._methods}
        return methods[rival.method].starts_slowly and not methods[leader.method].looks_ahead

    def _is_behind(self, standing: Standing) -> bool:
        return standing.losses > 0 or standing.tries >= self._settings.losses

    def _standing(self, contender: Contender) -> Standing:
        return self._state.standings.setdefault(contender, Standing())


def _outlooks(rival: Contender, leader: Contender) -> bool:
    """Whether it is the leader's method at a horizon that is slower to learn."""
    return rival.method == leader.method and (leader.horizon, rival.horizon) == (NEAR, MIDDLE)
