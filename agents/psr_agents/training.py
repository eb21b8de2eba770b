"""The closed loop: explore, learn and plan in rounds, within a budget of steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from psr_agents.agent import Agent
from psr_agents.feature_learning import FeatureLearning
from psr_agents.model_planning import ModelPlanning
from psr_agents.random_agent import RandomAgent
from psr_agents.trials import Policy, Practice, Trial
from psr_gym import checks
from psr_gym.data.collection import MAX_STEPS, split_seed
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.data.workers import one_blas_thread
from psr_gym.model.tracker import Tracker
from psr_gym.model.window import Window
from psr_gym.wrappers.single import PredictiveState

MIN_STEPS = 10
_MAX_ROUNDS = 12
_FIRST_SHARE, _TRIAL_SHARE, _PLAYOFF_SHARE = 0.12, 0.25, 0.06
RANDOM = "Random play"
PLANNING, FEATURES = "PSR and point-based planning", "Parts, window and Q-network"


class CurvePoint(NamedTuple):
    """What one round's greedy agent earned, after `steps` steps all told."""

    steps: int
    mean_return: float
    discounted_return: float
    candidate: str


@dataclass(frozen=True)
class Training:
    """The result of `train`.

    Attributes:
        model: The tracker whose features the agent acts on.
        episodes: Every step taken, unwrapped.
        interrupted: Whether Ctrl-C ended the training early.
    """

    model: Tracker
    agent: Agent
    curve: list[CurvePoint] = field(repr=False)
    episodes: Episodes
    interrupted: bool

    def wrap(self, env: gym.Env) -> PredictiveState:
        """`env` with the observations that the agent needs."""
        return PredictiveState(env, self.model)


def train(
    env: gym.Env,
    steps: int,
    seed: int | None = None,
    discount: float = 0.95,
    progress: Callable[[int], None] | None = None,
) -> Training:
    """The best agent that `steps` steps in `env` can find.

    Two candidates learn from the same episodes: planning on a PSR of the whole observation, and
    Q-learning on PSRs of its parts beside the latest steps. The one with the better measured
    return explores, and the other challenges it now and then. Ctrl-C returns the best so far.

    Args:
        discount: What the agents plan with.
        progress: Called now and then with the number of steps taken.
    """
    checks.whole_number("steps", steps, MIN_STEPS, MAX_STEPS)
    checks.real_number("discount", discount, high=1)
    rng = split_seed(seed)[1]
    practice = Practice(env, discount, rng, progress)
    trials: list[Trial] = []
    interrupted = False
    try:
        with one_blas_thread():
            _play_rounds(practice, steps, discount, rng, trials)
    except KeyboardInterrupt:
        if len(trials) < 2:  # Only random play so far
            raise
        interrupted = True
    curve = [CurvePoint(t.steps, fmean(t.returns), fmean(t.discounted), t.name) for t in trials]
    model, agent = _ranked(trials)[0].policy
    assert model is not None and agent is not None
    return Training(model, agent, curve, practice.episodes, interrupted)


def _play_rounds(
    practice: Practice, steps: int, discount: float, rng: np.random.Generator, trials: list[Trial]
) -> None:
    planning = ModelPlanning(discount, rng.spawn(1)[0])
    candidates: dict[str, Any] = {
        PLANNING: planning,
        FEATURES: FeatureLearning(discount, rng.spawn(1)[0]),
    }
    rounds = int(np.clip(math.log2(steps / 64), 1, _MAX_ROUNDS))
    challenges = {0, rounds // 3, 2 * rounds // 3}
    # The last round's model has seen all the exploration, so only trials follow it.
    ends = np.linspace(_FIRST_SHARE if rounds > 1 else 0.7, 1 - _PLAYOFF_SHARE, rounds) * steps
    trial_steps = math.ceil(_TRIAL_SHARE * steps / (rounds + len(challenges)))
    practice.explore(None, max(1, int(ends[0]) - trial_steps))
    chance = Trial(RANDOM, _random_policy(practice.episodes, rng))
    practice.measure(chance, trial_steps, trial_steps, steps)
    trials.append(chance)
    leader = PLANNING
    for number in range(rounds):
        latest: dict[str, Trial] = {}
        for name in sorted(candidates, key=lambda name: name != leader):
            # A challenger also steps in for a leader that has just dropped out.
            if (not latest or number in challenges) and practice.steps < steps:
                try:
                    policy = Policy(*candidates[name].improve(practice.episodes))
                except ValueError:  # The problem is past one of this candidate's limits.
                    del candidates[name]
                    if not candidates and len(trials) == 1:
                        raise
                    continue
                latest[name] = Trial(name, policy)
                practice.measure(latest[name], trial_steps, trial_steps, steps)
                trials.append(latest[name])
        if len(latest) == 1:
            (leader,) = latest
        elif latest:
            # Planning is the better bet, and its model can be queried, so it wins when in doubt.
            leader = FEATURES if latest[FEATURES].beats(latest[PLANNING]) else PLANNING
        if number + 1 < rounds and latest:
            policy = latest[leader].policy
            if leader == PLANNING:
                policy = Policy(policy.model, planning.explorer(practice.episodes))
            practice.explore(policy, int(ends[number + 1]) - practice.steps)
    finalists = _ranked(trials)[:2]
    for place, trial in enumerate(finalists):
        share = (steps - practice.steps) // (len(finalists) - place)
        practice.measure(trial, share, trial_steps, steps)


def _random_policy(episodes: Episodes, rng: np.random.Generator) -> Policy:
    window = Window(episodes.observation_space, episodes.action_space)
    seed = int(rng.integers(2**31))
    return Policy(window, RandomAgent(Layout(window.feature_space), window.action_layout, seed))


def _ranked(trials: list[Trial]) -> list[Trial]:
    """Best first. Returns are noisy, and an agent that has seen more data is usually better, so
    any but a candidate's latest must win by a margin, and so must the planner's rivals."""

    def merit(trial: Trial) -> tuple[float, bool, int]:
        later = any(other.steps > trial.steps for other in trials if other.name == trial.name)
        doubt = 2 * (later + (trial.name != PLANNING))
        return trial.score - doubt * noise, trial.name == PLANNING, trial.steps

    noise = float(np.median([trial.error for trial in trials[-4:]]))
    return sorted(trials, key=merit, reverse=True)
