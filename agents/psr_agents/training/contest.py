"""Which method learns, which leads and which policy wins, by the evidence alone."""

from collections.abc import Sequence

from psr_agents.policy import Policy
from psr_agents.training.evidence import FAR, NEAR, Contender, Evidence, Scores, clearly_beats
from psr_agents.training.settings import Settings
from psr_agents.training.state import RANDOM, Standing, State


class Contest:
    """Reads and updates a run's state. Where the evidence is silent, the later policy goes first,
    and then the method that was listed first."""

    def __init__(self, state: State, methods: Sequence[str], settings: Settings) -> None:
        self._state, self._settings = state, settings
        self._all = [Contender(name, at) for at in (NEAR, FAR) for name in methods]

    @property
    def contenders(self) -> list[Contender]:
        """Those that are not left out: the leader, and then the rest by when they are due."""
        state = self._state
        present = [each for each in self._all if each.method not in state.dropped]
        if not state.far_horizon:
            present = [each for each in present if each.horizon == NEAR]
        return sorted(present, key=lambda it: (it != state.leader, self._standing(it).next_round))

    def due(self, is_last: bool) -> list[Contender]:
        """Who should learn now. In the last round, that is all who are not behind."""
        leader, *rivals = self.contenders
        standings = [self._standing(rival) for rival in rivals]
        return [leader] + [
            rival
            for rival, standing in zip(rivals, standings, strict=True)
            if standing.losses < self._settings.losses
            and (
                standing.next_round <= self._state.round
                or (is_last and not self._is_behind(standing))
            )
        ]

    def explorers(self, learned: list[Contender]) -> list[Contender]:
        """The leader, and a contender of each other method that has just kept up with it. Such a
        method may lack only the data that its own play would bring."""
        leader = self.contenders[0]
        rivals = {it.method: it for it in learned if not self._standing(it).losses}
        return [leader, *(rival for name, rival in rivals.items() if name != leader.method)]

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
        best, leader = max(assured, key=lambda each: assured[each].assured), next(iter(scores))
        if assured[best].assured > assured[leader].mean or clearly_beats(
            scores[best], scores[leader], True
        ):
            leader = best
        state.leader, state.standings[leader] = leader, Standing()
        for rival in scores.keys() - {leader}:
            standing = self._standing(rival)
            has_lost = clearly_beats(scores[leader], scores[rival], paired=True)
            # A method needs only its better horizon, so a loss of the other counts double.
            is_worse = any(
                each.method == rival.method and own.mean > scores[rival].mean
                for each, own in scores.items()
            )
            standing.losses = standing.losses + 1 + is_worse if has_lost else 0
            standing.tries += 1
            standing.next_round = state.round + self._settings.rests[self._is_behind(standing)]

    def ranked(self, policies: Sequence[int] | None = None) -> list[int]:
        """The policies that may still be chosen, or the given ones, best first."""
        state, order = self._state, [*self.contenders, *self._all, RANDOM]

        def precedence(policy: int) -> tuple:
            contender = state.evidence.contenders[policy]
            return contender == RANDOM, -state.learned[policy][0], order.index(contender)

        ranked = state.evidence.ranked(sorted(policies or state.policies, key=precedence))
        # Random play is a last resort: it goes ahead of a learned policy only on evidence.
        unknown = [policy for policy in ranked if state.evidence.estimate(policy) is None]
        if len(unknown) == sum(state.evidence.contenders[policy] != RANDOM for policy in ranked):
            return sorted(ranked, key=precedence)
        return ranked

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

    def _is_behind(self, standing: Standing) -> bool:
        return standing.losses > 0 or standing.tries >= self._settings.losses

    def _standing(self, contender: Contender) -> Standing:
        return self._state.standings.setdefault(contender, Standing())
