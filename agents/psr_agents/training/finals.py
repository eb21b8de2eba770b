"""The end of a run: choosing a policy, and measuring it on episodes that chose nothing."""

from collections.abc import Iterator
from dataclasses import asdict

from psr_agents.rewards import avoidable_losses
from psr_agents.training.evidence import Scores, clearly_beats, has_changed
from psr_agents.training.practice import Span
from psr_agents.training.run import Run
from psr_agents.training.state import RANDOM


def choose(run: Run, learns: bool) -> int:
    """The last policies and the best earlier ones play, and then the best two of them."""
    practice, schedule, known_from = run.practice, run.schedule, run.state.first_batch
    limit = schedule.budget - schedule.reserves[1]
    room = limit - practice.steps
    places = min(schedule.affordable(room), run.settings.finalists)
    fresh = {}
    if learns or not run.has_learned:
        fresh = run.learn(max(places - 1, 1), is_last=True)  # One place is the best's so far.
    if not run.has_learned:
        raise run.learning.failure
    finalists = list(dict.fromkeys([*fresh.values(), *run.contest.ranked()]))[: max(places, 1)]
    if len(finalists) > 2 and schedule.cost(len(finalists)) + schedule.cost(2) <= room:
        enough = practice.steps + room // 2 - schedule.cost(len(finalists)) // 2
        finalists = _placed(run, finalists, Span(enough, limit))[:2]
    if run.state.first_batch != known_from and practice.can_play(limit):
        # The environment has just changed, so some of the room goes to learning it anew.
        practice.explore(Span((practice.steps + limit) // 2, limit), run.rng())
        return choose(run, learns)
    if len(finalists) > 1:
        enough = limit - schedule.cost(len(finalists)) + 1
        finalists = _placed(run, finalists, Span(enough, limit))
    return finalists[0]


def _placed(run: Run, finalists: list[int], span: Span) -> list[int]:
    scores = run.compare(finalists, span)
    return run.contest.placed(scores) if scores else run.contest.ranked(finalists)


def measure(run: Run, chosen: int) -> None:
    """Spend what is left on the chosen policy's value, and note what that shows."""
    state, objective, budget = run.state, run.schedule.objective, run.schedule.budget
    policy, span = state.policies[chosen], Span(budget, budget)
    played = run.practice.compare([policy], objective.longest, span, run.rng(1))
    state.steps, episodes = run.practice.steps, run.episodes()
    known = episodes.rewards[episodes.rewards >= avoidable_losses(episodes)[0]]
    state.value = asdict(objective.value(played[0] if played else episodes[:0], known))
    scores = run.scores(chosen, played[0]) if played else None
    state.verdicts = list(_verdicts(run, scores, was_paid=bool(episodes.rewards.any())))


def _verdicts(run: Run, scores: Scores | None, was_paid: bool) -> Iterator[str]:
    evidence = run.state.evidence
    random = evidence.of(evidence.contenders.index(RANDOM))
    if not was_paid:
        yield (
            "No reward was ever seen, so no policy could be told from another. Try more steps, "
            "episodes= with some that succeed, or a reward for progress."
        )
    elif scores is None:
        yield (
            "The value is unknown, because no whole episode fitted in what was left. Try more "
            "steps or seconds, fewer copies, or a step limit."
        )
    elif has_changed(evidence.of(scores.policy), scores):
        yield "The environment changed after the policy was chosen. Try training on."
    elif random and not clearly_beats(scores, random[0], paired=False):
        yield (
            f"No policy clearly beat random play, whose {run.schedule.objective.scale} was "
            f"{random[0].mean:.4g}. Try more steps, check that the observations hold what a "
            "good choice depends on, or start from episodes= of better play."
        )
