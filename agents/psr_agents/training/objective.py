"""What `train` maximises, and the value of a policy on that scale."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from psr_agents.evaluation import play_episodes, student_margin
from psr_gym import checks
from psr_gym.data.episodes import Episodes

_NEGLIGIBLE = 1e-4  # The discount's weight at which an episode counts as played out.
_WARM_UP = 0.25  # The share of an endless run that still shows its start, and is not scored.
_BATCHES = 4  # In an episode. Each must be long enough to hold the rewards' ups and downs.


@dataclass(frozen=True)
class Value:
    """A policy's expected return, or reward per step, with its 95% confidence interval.

    Attributes:
        mean: The estimate. It is NaN if no episode could measure it, or a log could not give it.
        interval: The lower and the upper end. With fewer than two episodes both are infinite.
        n_episodes: How many episodes stand behind it.
        scale: What was measured, such as "return" or "reward per step".
        remark: What an estimate from a log assumes, or why there is none.

    Examples:
        >>> value = psr_agents.Value.of(np.array([9.0, 10.0, 11.0]), "return")
        >>> print(value)
        return 10 (95% interval 7.51586 to 12.4841, 3 episodes)
    """

    mean: float
    interval: tuple[float, float]
    n_episodes: int
    scale: str
    remark: str = ""

    @classmethod
    def unknown(cls, scale: str, reason: str) -> Self:
        return cls(math.nan, (-math.inf, math.inf), 0, scale, reason)

    @classmethod
    def of(cls, scores: np.ndarray, scale: str, surprises: tuple[float, float] = (0, 0)) -> Self:
        """Summarise the scores of some episodes.

        The interval is Student's, with each end computed as if one more episode had been extreme.
        Episodes that miss a rare event vary too little. The added one widens the interval to about
        three such events, which is the most that can well be missed.

        Args:
            scores: Each episode's score.
            scale: What the scores are, such as "return".
            surprises: How far below and above the mean an event unseen here would put a score.

        Returns:
            Their mean, with its interval.
        """
        mean = float(scores.mean()) if len(scores) else math.nan
        if len(scores) < 2:
            return cls(mean, (-math.inf, math.inf), len(scores), scale)
        low = np.append(scores, min(scores.min(), mean - surprises[0]))
        high = np.append(scores, max(scores.max(), mean + surprises[1]))
        margin = student_margin(scores)
        ends = (
            min(mean - margin, float(low.mean()) - student_margin(low)),
            max(mean + margin, float(high.mean()) + student_margin(high)),
        )
        return cls(mean, ends, len(scores), scale)

    @property
    def margin(self) -> float:
        """The distance from the mean to the farther end of the interval."""
        low, high = self.interval
        return max(self.mean - low, high - self.mean) if self.n_episodes else math.inf

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        return self.figures + f". {self.remark}" * bool(self.n_episodes and self.remark)

    @property
    def figures(self) -> str:
        if not self.n_episodes:
            return f"{self.scale} unknown ({self.remark or 'no episode was left to measure it'})"
        ends = f"{self.interval[0]:.6g} to {self.interval[1]:.6g}"
        return f"{self.scale} {self.mean:.6g} (95% interval {ends}, {self.n_episodes:,} episodes)"


@dataclass(frozen=True)
class Objective:
    """The score of an episode.

    Attributes:
        discount: The user's, or None for the plain sum of rewards.
        per_step: Whether episodes never end, so that runs are scored by their reward per step.
        longest: The steps at which an episode that is being scored is cut.
    """

    discount: float | None
    per_step: bool
    longest: int

    @staticmethod
    def steps_that_count(discount: float) -> int:
        return max(1, math.ceil(math.log(_NEGLIGIBLE) / math.log(max(discount, _NEGLIGIBLE))))

    @property
    def scale(self) -> str:
        if self.discount is not None:
            return f"return discounted by {self.discount:g}"
        return "reward per step" if self.per_step else "return"

    @property
    def step_weights(self) -> np.ndarray:
        """What each reward of an episode that is not cut sooner counts in its score."""
        return self._weights_at(np.arange(self.longest), self.longest)

    def scores(self, episodes: Episodes) -> np.ndarray:
        return np.add.reduceat(episodes.rewards * self.weights(episodes), episodes.first_steps)

    def noise(self, episodes: Episodes) -> float:
        """A score's variance as batch means show it, for when episodes are too few to tell."""
        batches = np.array_split(episodes.rewards, min(_BATCHES * len(episodes), episodes.n_steps))
        per_step = (
            np.var([batch.mean() for batch in batches])
            * episodes.n_steps
            / max(len(batches) - 1, 1)
        )
        return float(per_step * (self.weights(episodes) ** 2).sum() / len(episodes))

    def value(self, episodes: Episodes, known_rewards: np.ndarray | None = None) -> Value:
        """The value that some episodes show, allowing for known rewards that they did not meet."""
        if not len(episodes):
            return Value.of(np.zeros(0), self.scale)
        met = episodes.rewards
        known = met if known_rewards is None else known_rewards
        unmet = np.clip([met.min() - known.min(), known.max() - met.max()], 0, None)
        if self.discount is not None and episodes.lengths.max() >= self.steps_that_count(
            self.discount
        ):
            # What a cut episode would still have earned shifts every score, not just one.
            beyond = self.discount**self.longest / (1 - self.discount) * np.abs(met).max()
            unmet += beyond * len(episodes)
        low, high = unmet * self.weights(episodes).max()
        return Value.of(self.scores(episodes), self.scale, (low, high))

    def measure(self, env: Any, policy: Any, episodes: int, seed: int | None = None) -> Value:
        """A policy's value in new episodes. `policy` is whatever `evaluate` takes."""
        return self.value(play_episodes(env, policy, episodes, seed, self.longest)[0])

    def weights(self, episodes: Episodes) -> np.ndarray:
        """What each step's reward counts in its episode's score."""
        times = np.arange(episodes.n_steps) - np.repeat(episodes.first_steps, episodes.lengths)
        return self._weights_at(times, np.repeat(episodes.lengths, episodes.lengths))

    def _weights_at(self, times: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
        if not self.per_step:
            return (1.0 if self.discount is None else self.discount) ** times
        skipped = np.floor(_WARM_UP * lengths)
        return (times >= skipped) / (lengths - skipped)


def checked_discount(discount: float | None) -> float | None:
    """A user's discount, or None for none. Discounting by 1 is not discounting."""
    if discount is None or checks.real_number("discount", discount, high=1) == 1:
        return None
    return float(discount)
