"""The closed loop: explore, learn and plan in rounds, within a budget of steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import gymnasium as gym

from psr_agents.agent import Agent
from psr_agents.training.rounds import Rounds
from psr_agents.training.trials import Practice
from psr_gym import checks
from psr_gym.data.collect.loop import MAX_STEPS, split_seed
from psr_gym.data.episodes import Episodes
from psr_gym.trackers.base import Tracker
from psr_gym.workers import one_blas_thread
from psr_gym.wrappers.single import PredictiveState

MIN_STEPS = 10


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
    rounds = Rounds(practice, steps, discount, rng)
    interrupted = False
    try:
        with one_blas_thread():
            rounds.play()
    except KeyboardInterrupt:
        if len(rounds.trials) < 2:  # Only random play so far
            raise
        interrupted = True
    curve = [
        CurvePoint(trial.steps, fmean(trial.returns), fmean(trial.discounted), trial.name)
        for trial in rounds.trials
    ]
    model, agent = rounds.ranked()[0].policy
    assert model is not None and agent is not None
    return Training(model, agent, curve, practice.episodes, interrupted)
