"""The ways of getting a policy that `psr-gym run` compares, each within a budget of steps."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

import psr_agents
import psr_gym
from psr_agents.training.trials import Policy, Practice
from psr_gym.data.episodes import Episodes
from psr_gym.trackers.window import Window

_BASELINE_ROUNDS = 5
_EXPLORATION = 0.2


def open_loop(episodes: Episodes, learner: str, agent: str, discount: float, seed: int) -> Policy:
    """The papers' pipeline: learn a model of given episodes, then plan on its states."""
    estimator = getattr(psr_gym, f"{learner.capitalize()}Learner")()
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    model = estimator.fit(episodes).model_
    options: dict = {"discount": discount, "random_state": seed}
    if agent == "point-based":
        return Policy(model, psr_agents.PointBased(**options).fit(model, episodes))
    return Policy(model, psr_agents.FittedQ(**options).fit(model.track(episodes)))


def fixed_memory(
    env: gym.Env,
    frames: int,
    steps: int,
    discount: float,
    seed: int,
    progress: Callable[[int], None],
) -> Policy:
    """Fitted Q-iteration on a memory that is not learned, or on the bare observation.

    Like `train`, it explores with its latest agent, so the memory is what they differ in.
    """
    practice, policy = Practice(env, discount, np.random.default_rng(seed), progress), Policy()
    for size in np.diff(np.unique(np.linspace(0, steps, _BASELINE_ROUNDS + 1).astype(int))):
        practice.play(policy, _EXPLORATION, size, None)
        memory = Window.of(practice.episodes, max(frames, 1), actions=frames > 0)
        agent = psr_agents.FittedQ(discount=discount, random_state=seed)
        policy = Policy(memory, agent.fit(memory.track(practice.episodes)))
    return policy
