"""How `train` spends environment steps: exploring, and measuring policies."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from psr_agents.agent import Agent
from psr_gym.data.actions import best_allowed, draw_allowed
from psr_gym.data.collect.actors import Actor
from psr_gym.data.collect.loop import play
from psr_gym.data.collect.players import Player, player_of
from psr_gym.data.collect.recorder import Recorder
from psr_gym.data.episodes import Episodes
from psr_gym.data.steps import Steps
from psr_gym.trackers.base import Tracker
from psr_gym.wrappers.single import PredictiveState

_RANDOM_RATES = (0.3, 0.05)
_SHORT_HORIZONS = 3


class Policy(NamedTuple):
    """An agent and its memory. With no agent it acts at random."""

    model: Tracker | None = None
    agent: Agent | None = None

    def wrap(self, env: gym.Env) -> gym.Env:
        return env if self.model is None else PredictiveState(env, self.model)


@dataclass
class Trial:
    """A policy and what it has earned in each episode.

    Its `scores` discount over ten times the planning horizon. They tell a long life from a short
    one, which the planning discount may not, and a quick success from a slow one.
    """

    name: str
    policy: Policy
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    discounted: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    reward_noise: float = 0.0

    @property
    def score(self) -> float:
        return float(np.mean(self.scores))

    @property
    def error(self) -> float:
        """The standard error of `score`. With few episodes, that of independent rewards."""
        spread = np.std(self.scores, ddof=1) if len(self.scores) > 2 else self.reward_noise
        return float(spread / math.sqrt(len(self.scores)))

    def beats(self, other: "Trial") -> bool:
        return self.score - other.score > 1.5 * math.hypot(self.error, other.error)


class _Explorer(Actor):
    """A policy that takes a random action at the given rate."""

    def __init__(
        self, player: Player, policy: Policy, rate: float, rng: np.random.Generator
    ) -> None:
        self._player, self._policy, self._rate, self._rng = player, policy, rate, rng
        self._memory = policy.model and policy.model.start(1)

    def observe(self, steps: Steps) -> None:
        if self._policy.model is not None:
            self._features = self._policy.model.update(self._memory, steps)[0]

    def choose(self) -> np.ndarray:
        if self._policy.agent is None or self._rng.random() < self._rate:
            return draw_allowed(self._rng.random(1), self._player.masks)
        values = self._policy.agent.q_values(self._features).astype(float)
        return best_allowed(values[None], self._player.masks)


class Practice:
    """Takes steps in an environment, counts them and keeps them all."""

    def __init__(
        self,
        env: gym.Env,
        discount: float,
        rng: np.random.Generator,
        progress: Callable[[int], None] | None,
    ) -> None:
        self._env, self._discount, self._rng, self._progress = env, discount, rng, progress
        self._short = max(20, math.ceil(_SHORT_HORIZONS / max(1 - discount, 1e-6)))
        self._batches: list[Episodes] = []
        self.steps = 0

    @property
    def episodes(self) -> Episodes:
        self._batches = [Episodes.concatenate(self._batches)]
        return self._batches[0]

    def explore(self, policy: Policy | None, steps: int) -> None:
        """Half in short episodes, since a discounted return is decided near the start, and half
        in whole ones with fewer random actions, which reach further."""
        shares = (steps // 2, steps - steps // 2)
        for share, rate, longest in zip(shares, _RANDOM_RATES, (self._short, None), strict=True):
            if share > 0:
                self.play(policy or Policy(), rate, share, longest)

    def measure(self, trial: Trial, steps: int, longest: int, budget: int) -> None:
        """Add the returns of `steps` steps of a trial's policy, in episodes cut at `longest`."""
        steps = min(steps, budget - self.steps)
        if steps < 1:
            return
        played = self.play(trial.policy, 0.0, steps, longest)
        # The last episode counts only if it ended, or ran as long as any could.
        whole = len(played) - (not played.terminated[-1] and played.lengths[-1] < longest)
        if trial.returns and not whole:
            return
        played = played[: max(whole, 1)]
        trial.returns += played.returns().tolist()
        trial.discounted += played.returns(self._discount).tolist()
        trial.scores += played.returns(0.9 + self._discount / 10).tolist()
        counted = min(played.lengths.mean(), 5 / max(1 - self._discount, 1e-6))
        trial.reward_noise = float(played.rewards.std() * math.sqrt(counted))
        trial.steps = trial.steps or self.steps

    def play(self, policy: Policy, rate: float, steps: int, longest: int | None) -> Episodes:
        player, seed = player_of(self._env), int(self._rng.integers(2**31))
        player.episode_steps, recorder = longest or steps, Recorder(player)
        actor = _Explorer(player, policy, rate, self._rng)
        play(player, actor, recorder, seed, lambda: player.n_steps >= steps)
        self._batches.append(recorder.episodes())
        self.steps += steps
        if self._progress is not None:
            self._progress(self.steps)
        return self._batches[-1]
