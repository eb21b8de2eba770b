"""The opening of a run, and its rounds: learn, compare and explore."""

import math

import numpy as np

from psr_agents.policy import Policy
from psr_agents.random_agent import RandomAgent
from psr_agents.training.evidence import CHANGE_EPISODES, FEW_EPISODES, Contender
from psr_agents.training.practice import Span
from psr_agents.training.run import Run
from psr_agents.training.state import RANDOM
from psr_agents.training.turns import Plight, explore, has_signal, search, search_share
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.trackers.window import Window

_SCORED_SHARE = 0.25  # Of the usual random play, which given data cannot replace: it is scored.
_LUCK = 2  # Times the range of a few scores, which the best of very many can lie beyond them.
_NEAR_SHARE, _FAR_SHARE, _GAMBLING_SHARE = 0.002, 0.1, 0.5  # Of the range of all scores.


def play_at_random(run: Run) -> None:
    """Uncut, so that the ends of episodes show if there are any. A first search follows."""
    practice, budget = run.practice, run.schedule.budget
    usual, given = run.settings.random_share * budget, sum(it.n_steps for it in practice.batches)
    steps = math.ceil(max(usual - given, _SCORED_SHARE * usual))
    limit, telling = max(budget // 2, practice.player.n_copies), run.settings.near_horizon
    end, spare = practice.steps + steps, int(run.settings.search_share * steps)
    practice.explore(Span(end - spare, limit), run.rng(), telling=telling)
    played, ended = practice.batches[-1], list(practice.endings)
    searched = int(search_share(run, Plight()) * steps)
    if 2 * searched < spare and practice.steps < end - searched and practice.can_play(limit):
        practice.explore(Span(end - searched, limit), run.rng(), telling=telling)
        played, ended = Episodes.concatenate(practice.batches[-2:]), list(practice.endings)
    search(run, None, Span(end, limit))
    run.sync()
    run.contest.line_up(practice.batches[0], run.schedule.discount)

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
    affordable = run.schedule.affordable(allowance) * has_signal(run)
    fresh = run.learn(max(affordable, 1))
    if fresh and affordable > 1:
        _compare(run, fresh, allowance if len(fresh) > 1 else allowance // 2)
    plight = _review(run)
    explore(run, run.contest.explorers(list(fresh)), end, plight)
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


def _headroom(run: Run) -> tuple[float, float]:
    """How far the best episode of any learned policy, and the worst of the leader's latest, lie
    below the best that was ever met, as shares of the range of scores. NaN if that is unknown.
    The first counts only past what the leader's own luck spans, since exploring has more tries."""
    objective, evidence, episodes = run.schedule.objective, run.state.evidence, run.episodes()
    learned = [it for it in evidence.evaluations if evidence.contenders[it.policy] != RANDOM]
    leading = [it.scores for it in learned if evidence.contenders[it.policy] == run.state.leader]
    is_whole = episodes.terminated | (episodes.lengths == episodes.lengths.max())
    scores = objective.scores(episodes)[is_whole]
    if objective.per_step or not leading or not np.ptp(scores):
        return math.nan, math.nan
    best, latest = max(max(it.scores) for it in learned), np.concatenate(leading[-2:])
    best += _LUCK * np.ptp(latest)
    worst = latest.min() if len(latest) >= FEW_EPISODES else math.nan
    return (scores.max() - best) / np.ptp(scores), (scores.max() - worst) / np.ptp(scores)


def _review(run: Run) -> Plight:
    """A leader that is stuck shows nothing about its rivals: one that is no better than random
    play, or never near a reward that exploring met. One that cannot be bettered needs none."""
    at_best, at_worst = _headroom(run)
    if is_stuck := at_best > _FAR_SHARE or not run.contest.beats_random():
        run.contest.reprieve()
    elif at_worst < _NEAR_SHARE:
        run.contest.postpone()
    return Plight(is_stuck, at_worst > _GAMBLING_SHARE)
