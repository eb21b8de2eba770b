"""The rounds of `train`: which candidate learns, which explores, and which policy wins."""

import math

import numpy as np

from psr_agents.random_agent import RandomAgent
from psr_agents.training.feature_learning import FeatureLearning
from psr_agents.training.model_planning import ModelPlanning
from psr_agents.training.trials import Policy, Practice, Trial
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.trackers.window import Window

_MAX_ROUNDS = 12
_FIRST_SHARE, _TRIAL_SHARE, _PLAYOFF_SHARE = 0.12, 0.25, 0.06
RANDOM = "Random play"
PLANNING, FEATURES = "PSR and point-based planning", "Parts, window and Q-network"


class Rounds:
    """Spends a budget of steps on the candidates.

    Attributes:
        trials: Every policy measured so far, starting with random play.
    """

    def __init__(
        self, practice: Practice, steps: int, discount: float, rng: np.random.Generator
    ) -> None:
        self._practice, self._budget, self._rng = practice, steps, rng
        self._planning = ModelPlanning(discount, rng.spawn(1)[0])
        self._candidates: dict[str, ModelPlanning | FeatureLearning] = {
            PLANNING: self._planning,
            FEATURES: FeatureLearning(discount, rng.spawn(1)[0]),
        }
        count = int(np.clip(math.log2(steps / 64), 1, _MAX_ROUNDS))
        self._challenges = {0, count // 3, 2 * count // 3}
        # The last round's model has seen all the exploration, so only trials follow it.
        shares = np.linspace(_FIRST_SHARE if count > 1 else 0.7, 1 - _PLAYOFF_SHARE, count)
        self._ends = [int(share * steps) for share in shares]
        self._trial_steps = math.ceil(_TRIAL_SHARE * steps / (count + len(self._challenges)))
        self.trials: list[Trial] = []

    def play(self) -> None:
        self._practice.explore(None, max(1, self._ends[0] - self._trial_steps))
        self._try(RANDOM, _random_policy(self._practice.episodes, self._rng))
        leader = PLANNING
        for number in range(len(self._ends)):
            if latest := self._improve(leader, challenged=number in self._challenges):
                leader = _winner(latest)
                if number + 1 < len(self._ends):
                    self._explore(latest[leader], until=self._ends[number + 1])
        self._play_off()

    def ranked(self) -> list[Trial]:
        """Best first. Returns are noisy, and an agent that has seen more data is usually better, so
        any but a candidate's latest must win by a margin, and so must the planner's rivals."""
        trials = self.trials
        noise = float(np.median([trial.error for trial in trials[-4:]]))

        def merit(trial: Trial) -> tuple[float, bool, int]:
            later = any(other.steps > trial.steps for other in trials if other.name == trial.name)
            doubt = 2 * (later + (trial.name != PLANNING))
            return trial.score - doubt * noise, trial.name == PLANNING, trial.steps

        return sorted(trials, key=merit, reverse=True)

    def _improve(self, leader: str, challenged: bool) -> dict[str, Trial]:
        """A new trial of the leader, and of its rival if that challenges or must step in."""
        latest: dict[str, Trial] = {}
        for name in sorted(self._candidates, key=lambda name: name != leader):
            if (latest and not challenged) or self._practice.steps >= self._budget:
                break
            try:
                policy = Policy(*self._candidates[name].improve(self._practice.episodes))
            except ValueError:  # The problem is past one of this candidate's limits.
                del self._candidates[name]
                if not self._candidates and len(self.trials) == 1:
                    raise
            else:
                latest[name] = self._try(name, policy)
        return latest

    def _try(self, name: str, policy: Policy) -> Trial:
        trial = Trial(name, policy)
        self._practice.measure(trial, self._trial_steps, self._trial_steps, self._budget)
        self.trials.append(trial)
        return trial

    def _explore(self, leader: Trial, until: int) -> None:
        policy = leader.policy
        if leader.name == PLANNING:
            policy = Policy(policy.model, self._planning.explorer(self._practice.episodes))
        self._practice.explore(policy, until - self._practice.steps)

    def _play_off(self) -> None:
        """The best two share the steps that are left."""
        finalists = self.ranked()[:2]
        for place, trial in enumerate(finalists):
            share = (self._budget - self._practice.steps) // (len(finalists) - place)
            self._practice.measure(trial, share, self._trial_steps, self._budget)


def _winner(latest: dict[str, Trial]) -> str:
    """Planning is the better bet, and its model can be queried, so it wins when in doubt."""
    if len(latest) == 1:
        return next(iter(latest))
    return FEATURES if latest[FEATURES].beats(latest[PLANNING]) else PLANNING


def _random_policy(episodes: Episodes, rng: np.random.Generator) -> Policy:
    window = Window.of(episodes)
    seed = int(rng.integers(2**31))
    return Policy(window, RandomAgent(Layout(window.feature_space), window.action_layout, seed))
