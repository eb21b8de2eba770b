"""Choosing what to remember."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from psr_gym import checks
from psr_gym.data.episodes import Episodes, require_episodes
from psr_gym.learning.history.grammar import Grammar, sources
from psr_gym.learning.history.greedy import ALL_TARGETS, CLEAR_REWARDS, select
from psr_gym.learning.history.showing import as_departure, shown_as
from psr_gym.learning.history.survey import Survey
from psr_gym.learning.samples import FEW_VALUES, is_noisy, sample_of
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.history.statistics import ACTION, CONSIDERED, ONE, Kind, Statistic
from psr_gym.trackers.history.tracker import History, latest
from psr_gym.workers import one_blas_thread

_TOLD = 0.2  # The share of a change's variance that the previous change may leave unexplained.
_FEW_COMPONENTS = 3  # What so few tell together, the selection finds one by one.
_NARROW = 64  # Features of the latest step, up to which all are shown though none is asked for.


@dataclass(eq=False, repr=False)
class HistoryLearner(BaseEstimator):
    """Chooses what to remember, as running statistics of the history that a person can read.

    The statistics are such things as an observation of three steps ago, the first observation, a
    count, a moving average, or the last reward of each action. One is kept if it improves
    held-out predictions of rewards, values and observations beyond what the latest step gives.
    This suits a memory that would take a `PSR` too many states, such as a count of cards seen.

    Each generation of the search draws candidate statistics from a grammar, along with variants
    of those kept so far, and selects among them greedily. A last pass drops those that later ones
    made redundant.

    Args:
        most: The most statistics of the past to select. The latest step is shown besides.
        candidates: How many new candidate statistics each generation draws.
        generations: The most generations. The search stops sooner if one adds nothing.
        sampled_steps: The most steps of the data to select on, which bounds the time.
        per_action: Whether a statistic may have a value for each action, such as how often that
            action was tried.
        rewards: Whether a statistic may read past rewards. Use False if rewards will not be
            available in deployment.
        rewards_only: Whether to select only for predicting the next reward. An observation of more
            than 64 features is then shown only as far as it helps.
        endless: Whether to keep only statistics that forget the distant past. Use True if the
            memory must run for longer than any training episode did.
        warm_start: Whether to begin with the statistics that the previous `fit` selected.
        random_state: An integer or a NumPy generator that seeds the search. None is unseeded.

    Attributes:
        tracker_: The `History` that shows the latest step and the selected statistics.
        selected_: The selected statistics. It is empty if nothing was worth remembering.

    Examples:
        Each reward here is the observation of two steps earlier, so it pays to remember.

        >>> seen = np.random.default_rng(0).integers(2, size=(50, 21))
        >>> rewards = np.pad(seen[:, :-2], [(0, 0), (1, 0)])
        >>> episodes = psr_gym.Episodes.from_arrays(seen, rewards=rewards)
        >>> learner = psr_gym.HistoryLearner(candidates=200, generations=1, random_state=0)
        >>> tracker = learner.fit(episodes).tracker_
        >>> any("1 step ago" in name for name in tracker.feature_names)
        True
    """

    most: int = 32
    candidates: int = 1_200
    generations: int = 3
    sampled_steps: int = 25_000
    per_action: bool = True
    rewards: bool = True
    rewards_only: bool = False
    endless: bool = False
    warm_start: bool = False
    random_state: Any = None

    def fit(
        self,
        episodes: Episodes,
        y: Any = None,
        beside: Sequence[Tracker] = (),
        always: Sequence[Statistic] = (),
    ) -> Self:
        """Select statistics on some episodes, and store the result as `tracker_`.

        Args:
            episodes: The training data.
            y: Ignored. It is there for scikit-learn's conventions.
            beside: Other trackers that the agent will also see, such as a `PSR`. What they already
                know is not selected again. They do not become a part of `tracker_`.
            always: Statistics to show whether or not they help, such as another learner's
                `selected_`.

        Returns:
            This learner.

        Raises:
            ValueError: If there are no episodes, or if `most`, `candidates`, `generations` or
                `sampled_steps` is not a positive integer.
        """
        require_episodes(episodes)
        for name in "most", "candidates", "generations", "sampled_steps":
            checks.whole_number(name, getattr(self, name))
        with one_blas_thread():
            self.tracker_ = self._fit(
                episodes, beside, always, np.random.default_rng(self.random_state)
            )
        return self

    def _fit(
        self,
        episodes: Episodes,
        beside: Sequence[Tracker],
        always: Sequence[Statistic],
        rng: np.random.Generator,
    ) -> History:
        layouts = episodes.observation_layout, episodes.action_layout
        sample = sample_of(episodes, self.sampled_steps, rng)
        survey = Survey(sample)
        signals = sources(episodes, self.rewards and bool(episodes.rewarded.all()))
        grammar = Grammar(sample, signals, survey.values([*signals]), self.per_action, rng)

        def tracker(statistics: list[Statistic]) -> History:
            pairs = zip(statistics, survey.values(statistics), strict=True)
            return History(*layouts, [shown_as(*it, episodes) for it in pairs], survey.fences)

        readings = [latest(it) for it in signals if it.kind == Kind.READING]
        present = [latest(it) for it in signals if _is_shown(it, episodes)]
        present = list(dict.fromkeys([*present, *always]))
        predicted = [it for it in readings if it.source.number not in episodes.inputs]
        at_first, observed = tracker(present), tracker(predicted or readings)
        if self.rewards_only and at_first.n_shared > _NARROW:
            present = [it for it in present if it not in readings] or [latest(ONE)]
            at_first = tracker(present)
        residuals = survey.residuals(at_first, observed, beside, self.rewards_only, rng)
        streams = [latest(it.statistic) for it in grammar.streams]
        changes = [] if self.rewards_only else _changes(grammar, survey)
        is_narrow = at_first.n_shared <= _NARROW and not self.rewards_only
        shown = changes + (_step_before(grammar, present) if is_narrow else [])
        varying, present = [it for it in streams if it in present] + shown, present + shown
        select(survey, residuals, varying, varying, self.most)

        kinds = CLEAR_REWARDS if changes and _tell_the_next(changes, survey) else ALL_TARGETS
        earlier = getattr(self, "selected_", []) if self.warm_start else []
        searched, kept = copy(residuals), list[Statistic]()
        for generation in range(-bool(earlier), self.generations - bool(earlier)):
            pool = earlier
            if generation >= 0:
                pool = grammar.draw(self.candidates) + grammar.variants(kept, self.candidates // 2)
            pool = [it for it in pool if it.forgets or not self.endless]
            pool = list(dict.fromkeys(streams + kept + pool))
            added = select(survey, searched, pool, present + kept, self.most // 2, kinds)
            kept += added
            if generation >= 0 and not added:
                break
        kept = select(survey, residuals, varying + kept, present, self.most, kinds)
        # Those that stay keep their places, so that a network on them keeps its weights.
        self.selected_ = [it for it in dict.fromkeys(earlier + kept) if it in kept]
        chosen = [as_departure(it, survey) for it in self.selected_] + _around(kept, grammar)
        return tracker(list(dict.fromkeys(present + chosen)))


def _changes(grammar: Grammar, survey: Survey) -> list[Statistic]:
    """The latest change of each reading that moves smoothly. No other statistic tells a velocity
    as exactly, although several others together may predict as well."""
    readings = [it.statistic for it in grammar.streams if not it.is_label]
    readings = [it for it in readings if it.kind == Kind.READING][:_NARROW]
    return [
        Statistic(Kind.DIFFERENCE, it, other=Statistic(Kind.LAG, it, 1))
        for it, values in zip(readings, survey.values(readings), strict=True)
        if not is_noisy(values)
    ]


def _step_before(grammar: Grammar, present: list[Statistic]) -> list[Statistic]:
    """The labels of the step before the latest, where an observation has several. They show what
    has just moved, but only all together, so none of them would be selected alone."""
    labels = [it.statistic for it in grammar.streams if it.is_label]
    labels = [it for it in labels if latest(it) in present]
    is_composite = sum(it.kind == Kind.READING for it in labels) > _FEW_COMPONENTS
    return [Statistic(Kind.LAG, it, 1) for it in labels] if is_composite else []


def _tell_the_next(changes: list[Statistic], survey: Survey) -> bool:
    """Whether all readings move smoothly, and each change is mostly the one before it, given the
    action and the readings."""
    episodes = survey.episodes
    if len(changes) < sum(len(np.unique(it)) > FEW_VALUES for it in episodes.observation_rows.T):
        return False
    values = survey.values([*changes, *(it.of for it in changes if it.of)]).T
    steps = np.flatnonzero(~np.isnan(values[:-1] + values[1:]).any(axis=1))
    given = np.c_[values[steps], episodes.action_layout.fractions[episodes.action_indices[steps]]]
    given, following = np.c_[given, np.ones(len(steps))], values[steps + 1, : len(changes)]
    errors = following - given @ np.linalg.lstsq(given, following)[0]
    return bool(len(steps) > 2 * len(given.T) and (errors.var(0) < _TOLD * following.var(0)).all())


def _around(kept: list[Statistic], grammar: Grammar) -> list[Statistic]:
    """What was most often worth knowing of an action's neighbours, for all of them. One by one,
    the farther ones would fall short, since they matter only together with the nearer."""
    contents = Counter(it._replace(at=None) for it in kept if it.at and it.at.offset)
    return [
        content._replace(at=at)
        for content, _ in contents.most_common(1)
        for at in (CONSIDERED, *grammar.neighbours())
    ]


def _is_shown(signal: Statistic, episodes: Episodes) -> bool:
    """Whether it belongs to the latest step. Of many actions, their components stand for them."""
    is_few = episodes.action_layout.n <= FEW_VALUES
    if signal.kind == Kind.ACTION_PART:
        return bool(episodes.action_layout.n_amounts) or not is_few
    return is_few if signal == ACTION else signal.kind != Kind.SYMBOL
