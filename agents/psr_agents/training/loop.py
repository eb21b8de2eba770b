"""The one training loop, which names no method."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from psr_agents.training import finals, rounds
from psr_agents.training.run import Run

_FIRST_TIMED_BUDGET = 4_000  # For each copy. Small enough for a first policy to come soon.
_TIMED_GROWTH = 4  # Against a clock, the plan covers this many times the steps so far.
_ROUNDS_TO_FINISH = 3  # The time of another, longer round, and of the last comparisons.


def complete(run: Run, after_round: Callable[[], bool]) -> str | None:
    """Play to the end, or until `after_round` or the clock stops it. Says which did, if any."""
    practice, state = run.practice, run.state
    if state.finished >= run.budget:
        return None
    state.chosen, state.value, state.verdicts, state.finished = None, None, [], 0
    stopped_by = _play_rounds(run, after_round)
    if stopped_by:  # The policies at hand get the usual share of the steps taken so far.
        budget = math.ceil(practice.steps / (1 - 2 * run.settings.final_share))
        run.schedule = replace(run.schedule, budget=min(budget, run.schedule.budget))
    # A run that is resumed in its last comparison already has its last policies.
    is_learned = state.learned[-1][0] + run.schedule.n_copies > run.schedule.last_learning
    state.chosen = finals.choose(run, learns=not (stopped_by or is_learned))
    finals.measure(run, state.chosen)
    stopped_by = stopped_by or ("clock" if time.monotonic() > practice.deadline else None)
    state.finished = 0 if stopped_by else run.budget
    return stopped_by


def _play_rounds(run: Run, after_round: Callable[[], bool]) -> str | None:
    practice, first_budget = run.practice, _FIRST_TIMED_BUDGET * run.schedule.n_copies
    while True:
        began = time.monotonic()
        if practice.deadline < math.inf:
            planned = max(_TIMED_GROWTH * practice.steps, first_budget)
            run.schedule = replace(run.schedule, budget=min(planned, run.budget))
        if not run.state.learned:
            rounds.play_at_random(run)
            continue
        if not practice.can_play(run.schedule.last_learning):
            return None
        rounds.play_round(run)
        if not after_round():
            return "callback"
        now = time.monotonic()
        if now + _ROUNDS_TO_FINISH * (now - began) > practice.deadline:
            return "clock"
