"""What the evaluations of a run say about its policies. No rule here knows a method by name."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_BORROWED = (
    1.0,
    0.5,
    0.25,
)  # The weight of a policy's own scores, and of its neighbours' by distance.
_DIFFERENT = 3.0  # Standard errors past which two evaluations are not pooled.
_CONFIDENCE = 0.95  # One-sided, for a clear loss or gain.
_CHANGE_P = 1e-4  # A run tests a dozen times, and a false alarm costs it its data.
FEW_EPISODES = 3  # Fewer say too little of their own variance.
CHANGE_EPISODES = 10  # With fewer on each side, a rank test cannot reach `_CHANGE_P`.

NEAR, FAR, MIDDLE = range(3)


class Contender(NamedTuple):
    """A method at one of the planning horizons: `NEAR`, `MIDDLE` or `FAR`."""

    method: str
    horizon: int


@dataclass
class Scores:
    """One policy's scores in one comparison, in the order of the seeds that all there shared.

    Attributes:
        policy: Its number in the run.
        steps: Those taken when the comparison was over.
        noise: A score's variance, as far as other things than these scores show it.
    """

    policy: int
    steps: int
    scores: list[float]
    noise: float

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def variance(self) -> float:
        """That of `mean`."""
        return _variance(np.array(self.scores), np.ones(len(self.scores)), self.noise)


class Estimate(NamedTuple):
    """A score's mean, the standard error of that, and the range of the scores behind it."""

    mean: float
    error: float
    span: float

    @property
    def assured(self) -> float:
        """The mean less one standard error, so that a few lucky episodes do not win."""
        return self.mean - self.error


@dataclass
class Evidence:
    """The evaluations that still hold, and the contender behind each policy, by its number."""

    contenders: list[Contender] = field(default_factory=list)
    evaluations: list[Scores] = field(default_factory=list)

    def of(self, policy: int) -> list[Scores]:
        return [each for each in self.evaluations if each.policy == policy]

    def known_variance(self, policy: int) -> float | None:
        """A score's variance among the evaluations of this policy's contender that show it."""
        own = self.contenders[policy]
        shown = [it.scores for it in self.evaluations if self.contenders[it.policy] == own]
        freedom = sum(len(scores) - 1 for scores in shown)
        squares = sum(len(scores) * np.var(np.subtract(scores, scores[0])) for scores in shown)
        return float(squares / freedom) if freedom >= FEW_EPISODES - 1 else None

    def estimate(self, policy: int) -> Estimate | None:
        """A policy's score by "test, then pool" with a power prior; None if nothing bears on it.

        Its latest evaluation is pooled with its earlier ones and, at falling weights, with those
        of its contender's policies just before and after it, unless they clearly differ.
        """
        own = self.contenders[policy]
        evaluated = {
            each.policy for each in self.evaluations if self.contenders[each.policy] == own
        }
        line = sorted(evaluated | {policy})
        known = self.known_variance(policy)
        weighted = [
            (_BORROWED[distance], each if known is None else replace(each, noise=known))
            for place, other in enumerate(line)
            if (distance := abs(place - line.index(policy))) < len(_BORROWED)
            for each in self.of(other)
        ]
        if not weighted:
            return None
        anchor = max(weighted, key=lambda pair: (pair[0], pair[1].steps))[1]
        pooled = [
            (weight, each)
            for weight, each in weighted
            if (each.mean - anchor.mean) ** 2 <= _DIFFERENT**2 * (each.variance + anchor.variance)
        ]
        scores = np.concatenate([each.scores for _, each in pooled])
        weights = np.concatenate([np.full(len(each.scores), weight) for weight, each in pooled])
        mean = anchor.mean + float(np.average(scores - anchor.mean, weights=weights))
        return Estimate(
            mean, math.sqrt(_variance(scores, weights, anchor.noise)), float(np.ptp(scores))
        )

    def ranked(self, policies: list[int]) -> list[int]:
        """Best first. A tie keeps the given order, and policies with no estimate come last."""
        estimates = {policy: self.estimate(policy) for policy in policies}
        assured = {at: -math.inf if it is None else it.assured for at, it in estimates.items()}
        return sorted(policies, key=lambda policy: -assured[policy])

    def outplayed(self, comparison: list[Scores]) -> set[int]:
        """The policies that another clearly beat on common seeds. A win counts only if the
        winner's scores there ranged about as widely as its record, which may show rare losses."""
        estimates = [self.estimate(own.policy) for own in comparison]
        telling = [
            own
            for own, estimate in zip(comparison, estimates, strict=True)
            if estimate and estimate.span <= _DIFFERENT * np.ptp(own.scores)
        ]
        return {
            it.policy for it in comparison if any(clearly_beats(own, it, True) for own in telling)
        }


def _variance(scores: np.ndarray, weights: np.ndarray, noise: float) -> float:
    """That of a weighted mean. Among few scores, `noise` counts as one more squared deviation."""
    deviations = scores - scores[0]  # Equal scores then give exactly zero.
    deviations -= np.average(deviations, weights=weights)
    spread, count = np.average(deviations**2, weights=weights), len(scores)
    spread = spread + noise / count if count < FEW_EPISODES else spread * count / (count - 1)
    return float(spread / weights.sum())


def clearly_beats(one: Scores, other: Scores, paired: bool) -> bool:
    """A one-sided t-test: paired on common seeds where they are enough, or else Welch's."""
    gain, counts = one.mean - other.mean, (len(one.scores), len(other.scores))
    if paired and counts[0] >= FEW_EPISODES:
        variance = np.subtract(one.scores, other.scores).var(ddof=1) / counts[0]
        freedom = counts[0] - 1.0
    else:
        variance = one.variance + other.variance
        shares = one.variance**2 / counts[0] + other.variance**2 / counts[1]
        freedom = variance**2 / shares if shares else 1.0
    return bool(gain > stdtrit(freedom, _CONFIDENCE) * math.sqrt(variance))


def has_changed(earlier: list[Scores], latest: Scores) -> bool:
    """Whether one policy now scores otherwise than it did, by a rank test, which rare large
    losses cannot mislead."""
    from scipy.stats import mannwhitneyu

    before = [score for each in earlier for score in each.scores]
    if min(len(before), len(latest.scores)) < CHANGE_EPISODES:
        return False
    return bool(mannwhitneyu(before, latest.scores).pvalue < _CHANGE_P)
