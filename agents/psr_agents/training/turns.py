"""How a round's exploring steps are shared among the ways to explore."""

import math
from typing import NamedTuple

import numpy as np

from psr_agents.policy import Policy
from psr_agents.training.evidence import Contender
from psr_agents.training.exploring import Way, routes_to_rare_places
from psr_agents.training.practice import Span
from psr_agents.training.run import Run
from psr_agents.training.wandering import Places, Wandering

_LONGEST_TURN = 0.05  # Of the budget: how far a search may overrun to see an episode out.
_TOP_SHARE, _EXCEPTIONAL = 0.125, 0.25  # Of the rewards' range, and of the steps.
_WELL_KNOWN = 20  # Times that a prize has been met.
_AFTER_A_PRIZE = 0.1  # Scales the search.

Turn = tuple[Policy | Wandering | None, Way | None, int]
"""Who explores and how, and their share of the steps."""


def has_signal(run: Run) -> bool:
    """Whether anything so far tells one policy from another. Until then, a round only searches."""
    episodes = run.episodes()
    return bool(np.ptp(episodes.rewards) or (episodes.terminated.any() and episodes.rewards[0]))


class Plight(NamedTuple):
    """How the leader fares: no better than others, or well in some episodes and badly in others.
    Either may be for want of something that only a search would find."""

    is_stuck: bool = False
    gambles: bool = False


def search_share(run: Run, plight: Plight) -> float:
    """The share of exploring that goes to searching. It is small once a prize is well known: a
    reward near the highest that is the exception, as the mere absence of a cost is not."""
    settings, rewards = run.settings, run.episodes().rewards
    if plight.is_stuck:
        return settings.search_share
    share = settings.search_share * (1 - run.practice.steps / run.schedule.last_learning)
    is_top = rewards >= rewards.max() - _TOP_SHARE * np.ptp(rewards)
    has_prize = is_top.sum() >= _WELL_KNOWN and is_top.mean() < _EXCEPTIONAL
    if has_prize and plight.gambles:
        return share
    return share * min(_AFTER_A_PRIZE if has_prize else 1, settings.search_steps / run.budget)


def explore(run: Run, contenders: list[Contender], end: int, plight: Plight) -> None:
    """Search, less and less as the run goes on. Then explore around the policies: half with many
    random actions, and half with few, which reaches further. Where only the near future counts,
    or nothing ever ends, the first half is in short episodes."""
    practice, settings, limit = run.practice, run.settings, run.schedule.last_learning
    if not practice.can_play(limit):
        return
    end = min(end, limit)
    explorers = [run.learning.explorers(each, run.episodes()) for each in contenders]
    share = search_share(run, plight) if has_signal(run) else 1
    search(run, explorers[0][0], Span(practice.steps + int(share * (end - practice.steps)), limit))
    short, (often, seldom) = run.schedule.short_episode(run.episodes()), settings.random_rates
    is_cut = run.schedule.discount is not None or not run.episodes().terminated.any()
    ways = Way(often, short) if is_cut else Way(often / 2), Way(seldom)
    turns: list[Turn] = [(*it, 1) for own in explorers for it in zip(own, ways, strict=True)]
    _take_turns(run, turns, Span(end, limit), short)


def search(run: Run, policy: Policy | None, span: Span) -> None:
    """Look for what play near a policy would not find."""
    if span.enough <= run.practice.steps or not run.practice.can_play(span.limit):
        return
    episodes, near = run.episodes(), run.settings.near_horizon
    hold = min(int(episodes.lengths.max()), run.settings.longest_hold)
    routes, often = routes_to_rare_places(episodes, run.rng(2)), run.settings.random_rates[0]
    run.wandering = run.wandering or Wandering(run.practice.player, Places(episodes), run.rng(3))
    turns: list[Turn] = [(run.wandering, None, 6), (None, Way(longest_hold=hold), 2)]
    turns.append((None, Way(restarts=True), 2))
    if routes:
        turns.append((None, Way(1, math.inf, near, True, routes), 1))
        turns.append((policy, Way(often, math.inf, near, False, routes), 2))
    telling = min(run.schedule.short_episode(episodes), int(_LONGEST_TURN * span.limit))
    _take_turns(run, turns, span, max(hold, telling))


def _take_turns(run: Run, turns: list[Turn], span: Span, telling: int) -> None:
    """A turn may overrun to end an episode, so they come in a random order that favours the
    larger shares."""
    practice, rng = run.practice, run.rng()
    turns = sorted(turns, key=lambda turn: rng.exponential() / turn[2])
    shares = np.cumsum([share for *_, share in turns])
    ends = practice.steps + (span.enough - practice.steps) * shares // shares[-1]
    for until, (policy, way, _) in zip(ends.tolist(), turns, strict=True):
        if practice.steps < until and practice.can_play(span.limit):
            practice.explore(Span(until, span.limit), rng, policy, way, telling)
