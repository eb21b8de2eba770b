"""The opening of a run, and its rounds: learn, compare and explore."""

import math
from itertools import product

import numpy as np

from psr_agents.policy import Policy
from psr_agents.random_agent import RandomAgent
from psr_agents.training.evidence import CHANGE_EPISODES, Contender
from psr_agents.training.practice import Span
from psr_agents.training.run import Run
from psr_agents.training.state import RANDOM
from psr_gym.data.spaces import Layout
from psr_gym.trackers.window import Window

_SCORED_SHARE = 0.25  # Of the usual random play, which given data cannot replace: it is scored.


def play_at_random(run: Run) -> None:
    """Uncut, so that the ends of episodes show if there are any."""
    practice, budget = run.practice, run.schedule.budget
    usual, given = run.settings.random_share * budget, sum(it.n_steps for it in practice.batches)
    steps = math.ceil(max(usual - given, _SCORED_SHARE * usual))
    span = Span(practice.steps + steps, max(budget // 2, practice.player.n_copies))
    practice.explore(span, run.rng(), telling=run.settings.near_horizon)
    played, ended = practice.batches[-1], practice.endings
    run.sync()

    window, objective = Window.of(played), run.schedule.objective
    agent = RandomAgent(Layout(window.feature_space), window.action_layout, run.state.entropy)
    number = run.contest.enter(RANDOM, Policy(window, agent), None, practice.steps)
    is_whole = np.isin(played.lengths, ended) | (played.lengths >= objective.longest)
    if is_whole.any():
        scored = played.lengths if objective.per_step else objective.longest
        run.add_evidence([number], [played.beginnings(is_whole * scored)])


def play_round(run: Run) -> None:
    end = run.schedule.round_end(run.practice.steps)
    allowance = run.schedule.allowance(end)
    # An episode that only the leader plays decides nothing, so dear ones wait for a rival.
    affordable = run.schedule.affordable(allowance)
    fresh = run.learn(max(affordable, 1))
    if fresh and affordable > 1:
        _compare(run, fresh, allowance if len(fresh) > 1 else allowance // 2)
    _explore(run, run.contest.explorers(list(fresh)), end)
    run.state.round += 1
    run.sync()
    run.contest.prune()


def _compare(run: Run, fresh: dict[Contender, int], allowance: int) -> None:
    schedule, numbers, before = run.schedule, list(fresh.values()), run.practice.steps
    # Where episodes are cheap, the best policy so far plays again, to show any change.
    if schedule.cost((len(numbers) + 1) * CHANGE_EPISODES) <= allowance:
        numbers += [at for at in run.contest.ranked() if run.state.evidence.of(at)][:1]
    enough = before + allowance - schedule.cost(len(numbers)) // 2
    if scores := run.compare(numbers, Span(enough, schedule.last_learning)):
        run.contest.judge(dict(zip(fresh, scores, strict=False)))
    run.state.compared_steps += run.practice.steps - before


def _explore(run: Run, contenders: list[Contender], end: int) -> None:
    """Half in short episodes, since a discounted return is decided near the start, and half in
    whole ones with fewer random actions, which reach further."""
    practice, limit, rng = run.practice, run.schedule.last_learning, run.rng()
    if not practice.can_play(limit):
        return
    short = run.schedule.short_episode(run.episodes())
    explorers = [run.learning.explorer(each) for each in contenders]
    turns = list(product(explorers, zip(run.settings.random_rates, (short, math.inf), strict=True)))
    ends = np.linspace(practice.steps, min(end, limit), len(turns) + 1).astype(int)[1:]
    for until, (policy, (rate, longest)) in zip(ends.tolist(), turns, strict=True):
        if practice.steps < until and practice.can_play(limit):
            practice.explore(Span(until, limit), rng, policy, rate, short, longest)
