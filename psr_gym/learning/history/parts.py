"""Splitting an observation into parts that small models can track."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator

from psr_gym.data.episodes import Episodes, require_episodes
from psr_gym.data.rows import number_rows
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.latent.likelihood import LikelihoodLearner

MAX_PARTS = 3  # Each costs a fit, and a filter at every step.
MAX_PART_SYMBOLS = 128  # With more, `LikelihoodLearner` gives each symbol states of its own.
_MAX_TRANSITIONS = 1 << 20  # Actions times states squared, which bounds the work of a step.
_WARM_EFFORT = 0.4  # The search adds up over fits.
_LESSER_STATES = 16  # For every part but the first. More states would only fit noise.
_MAX_STEPS = 50_000  # Bounds the time of sorting pasts.
_MAX_COLUMNS = 32  # Bounds the time of comparing each pair.
_MAX_VALUES = 256  # A column with more is more like a measurement than a label.
_DEPTHS = 6  # Pasts of 1, 2, 4, ... 32 steps. Longer ones seldom recur.
_MIN_REPEATS = 0.2  # The share of pasts that must recur, or those that do are not typical.
_NOISE = 0.95  # A surprise this near to that of chance means that the past says nothing.
_STEADY = 0.25  # A surprise this far below it means that a column follows almost surely.
_DEPENDENT = 0.01  # The square of Cramér's V, of which 0.1 is a weak association.
_CHANCE_MARGIN = 3  # Standard errors, or multiples of what chance gives, that evidence must pass.


@dataclass(eq=False, repr=False)
class PartsLearner(BaseEstimator):
    """Learns a small model of each predictable part of the observation.

    A model of a whole observation spends its states on every combination of its components, noise
    included. A model of one part, such as the wall sensors in a maze, can track that part well
    with few states. This learner calls `find_parts`, and fits a `LikelihoodLearner` to each part.
    Join the models with `SideBySide` to use them as one memory.

    Args:
        warm_start: Whether to continue from the previous `fit`, for each part that is found again.
        random_state: An integer or a NumPy generator that seeds the learners. None is unseeded.
        rewards: Whether a part may include the reward. Use False if rewards will not be available
            in deployment.

    Attributes:
        models_: A `PSR` for each part, the most predictable first. The list is empty if
            `find_parts` finds none.
        learners_: The `LikelihoodLearner` of each part, keyed by the part's `Signals`.

    Examples:
        The first component follows a cycle, and the second is noise.

        >>> cycle = np.tile([0, 0, 1], (20, 10))
        >>> noise = np.random.default_rng(0).integers(4, size=cycle.shape)
        >>> episodes = psr_gym.Episodes.from_arrays(np.stack([cycle, noise], axis=2))
        >>> learner = psr_gym.PartsLearner(random_state=0).fit(episodes)
        >>> [signals.components for signals in learner.learners_], len(learner.models_)
        ([(0,)], 1)
    """

    warm_start: bool = False
    random_state: Any = None
    rewards: bool = True

    def fit(self, episodes: Episodes, y: Any = None) -> Self:
        """Find the parts, fit a model to each, and store the models as `models_`.

        Args:
            episodes: The training data.
            y: Ignored. It is there for scikit-learn's conventions.

        Returns:
            This learner.

        Raises:
            ValueError: If `episodes` is empty or is not `Episodes`.
        """
        earlier = getattr(self, "learners_", {}) if self.warm_start else {}
        parts, self.learners_ = find_parts(episodes), dict[Signals, LikelihoodLearner]()
        most = math.isqrt(_MAX_TRANSITIONS // episodes.action_layout.n)
        for signals in parts:
            signals = replace(signals, reward=signals.reward and self.rewards)
            fresh = LikelihoodLearner(
                warm_start=True, signals=signals, random_state=self.random_state
            )
            data = episodes if signals.termination else _without_endings(episodes)
            n_states = min(_LESSER_STATES, most) if self.learners_ else most
            effort = _WARM_EFFORT if signals in earlier else 1.0
            learner = earlier.get(signals, fresh).set_params(n_states=n_states, effort=effort)
            self.learners_[signals] = learner.fit(data)
        self.models_ = [learner.model_ for learner in self.learners_.values()]
        return self


def find_parts(episodes: Episodes) -> list[Signals]:
    """Find groups of the observation's components that are each worth a model of their own.

    It looks at the discrete components and the reward, in about the first 50,000 steps. Any of
    these that its own past and the actions do not help to predict is noise, and is left out. The
    others are split into groups that are independent of each other. If some members of a group
    follow almost surely from their joint past and the actions, as walls do in a maze, those form
    the part, so that its model spends no states on chance. Otherwise the whole group does.

    A part is dropped if it takes more than 128 distinct values. It is also dropped if it is the
    whole observation, unless that is almost surely predictable and the reward is not.

    Args:
        episodes: The data to examine.

    Returns:
        At most three parts, the most predictable first. Each is a `Signals` that names the part's
        `components`, and that a learner takes as its `signals`. The list may be empty.

    Raises:
        ValueError: If `episodes` is empty or is not `Episodes`.

    Examples:
        The first component follows a cycle, and the second is noise.

        >>> cycle = np.tile([0, 0, 1], (20, 10))
        >>> noise = np.random.default_rng(0).integers(4, size=cycle.shape)
        >>> episodes = psr_gym.Episodes.from_arrays(np.stack([cycle, noise], axis=2))
        >>> [part.components for part in psr_gym.find_parts(episodes)]
        [(0,)]
    """
    require_episodes(episodes)
    table, reward = _Table(episodes), episodes.observation_layout.width
    alone = {column: table.surprises([column])[0] for column in table.values}
    informative = sorted(
        (column for column in alone if alone[column] < _NOISE), key=alone.__getitem__
    )
    rows = episodes.observation_rows
    n_varying = np.count_nonzero(rows.min(axis=0) != rows.max(axis=0))
    parts = []
    for group in table.groups(informative):
        core = table.steady_core(group)
        components, rewarded = sorted({*(core or group)} - {reward}), reward in (core or group)
        smaller = len(components) < n_varying or (core and not rewarded and reward in alone)
        if components and smaller and _joined(rows[:, components]).max() < MAX_PART_SYMBOLS:
            signals = Signals(reward=rewarded, termination=rewarded, action_mask=False)
            parts.append(replace(signals, components=tuple(components)))
    return parts[:MAX_PARTS]


def _without_endings(episodes: Episodes) -> Episodes:
    """The episodes less the steps that terminate them, or as they are if nothing else is left.

    What ends an episode often lies outside a part, and so does what the last observation shows.
    """
    if (episodes.lengths == episodes.terminated).all():
        return episodes
    return episodes.beginnings(episodes.lengths - episodes.terminated)


class _Table:
    """The columns that vary, as small whole numbers at each position of the first episodes."""

    def __init__(self, episodes: Episodes) -> None:
        episodes = episodes[episodes.first_steps < _MAX_STEPS]
        first, width = episodes.first_steps, episodes.observation_layout.width
        self._actions = np.insert(episodes.action_indices, first, -1)[:_MAX_STEPS]
        size = len(self._actions)
        self._resets = np.repeat(episodes.first_positions, episodes.lengths + 1)[:size]
        self._steps = np.flatnonzero((self._actions >= 0) & episodes.observed[:size])
        endings = np.insert(episodes.terminal_steps, first, False)
        self._steps = self._steps[~endings[self._steps]]

        self.values: dict[int, np.ndarray] = {}
        rewards = np.insert(episodes.rewards, first, 0)
        for column in (width, *np.flatnonzero(episodes.observation_layout.sizes).tolist()):
            raw = rewards if column == width else episodes.observation_rows[:, column]
            if 1 < len(np.unique(raw[self._steps])) <= _MAX_VALUES:
                self.values[column] = _joined(raw[:size])
            if len(self.values) == _MAX_COLUMNS:
                break

    def surprises(self, columns: list[int]) -> np.ndarray:
        """For each column, how often it differs after two like pasts, relative to chance.

        A past is the latest 1, 2, 4, ... actions and values of these columns. Each column is
        judged by the length that suits it best, among those at which pasts still recur.
        """
        seen = _joined(*(self.values[column] for column in columns))
        pasts = _joined(np.roll(seen, 1) * (self._actions >= 0), self._actions + 1)
        least = np.ones(len(columns))
        for power in range(_DEPTHS):
            order = self._steps[np.argsort(pasts[self._steps], kind="stable")]
            alike = np.flatnonzero(np.diff(pasts[order]) == 0)
            if len(alike) < _MIN_REPEATS * len(order):
                break
            for at, column in enumerate(columns):
                values = self.values[column][order]
                shares = np.bincount(values[alike]) / len(alike)
                by_chance = len(alike) * (1 - shares @ shares)
                differing = np.count_nonzero(values[alike] != values[alike + 1])
                # An upper bound, so that a few lucky repeats do not pass for a rule.
                bound = differing + _CHANCE_MARGIN * np.sqrt(differing + 1)
                least[at] = min(least[at], bound / max(by_chance, 1))
            earlier = np.maximum(np.arange(len(pasts)) - 2**power, self._resets)
            pasts = _joined(pasts, pasts[earlier])
        return least

    def steady_core(self, columns: list[int]) -> list[int]:
        """What remains once the most surprising column is dropped until none surprises much."""
        core = list(columns)
        while core and (surprises := self.surprises(core)).max() > _STEADY:
            del core[surprises.argmax()]
        return core

    def groups(self, columns: list[int]) -> list[list[int]]:
        """The columns, linked wherever two depend on each other (by Cramér's V)."""
        linked = np.eye(len(columns), dtype=bool)
        values = [_joined(self.values[column][self._steps]) for column in columns]
        for one, other in zip(*np.triu_indices(len(columns), 1), strict=True):
            joint = np.zeros((values[one].max() + 1, values[other].max() + 1))
            np.add.at(joint, (values[one], values[other]), 1)
            strength = (joint**2 / np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum() - 1
            by_chance = _CHANCE_MARGIN * joint.size / len(self._steps)
            linked[one, other] = strength > by_chance + _DEPENDENT * (min(joint.shape) - 1)
        n_groups, labels = connected_components(linked, directed=False)
        return [np.array(columns)[labels == label].tolist() for label in range(n_groups)]


def _joined(*columns: np.ndarray) -> np.ndarray:
    """A number for each distinct row of some columns."""
    return number_rows(np.column_stack(columns))[1].astype(np.int64)
