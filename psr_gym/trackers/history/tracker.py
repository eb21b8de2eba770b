"""The tracker that shows some statistics as features."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import Steps
from psr_gym.jit import kernel
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker, listed
from psr_gym.trackers.history.program import Program, arguments, evaluate
from psr_gym.trackers.history.statistics import Kind, Namer, Statistic
from psr_gym.trackers.window import MAX_FEATURES, MAX_MAGNITUDE

_FLAG, _NUMBER, _LOGARITHM, _KNOWN = range(4)


class Shown(NamedTuple):
    """How a statistic becomes features.

    Attributes:
        flags: The values that each get a flag.
        ends: If given, it is also shown as a number that is clipped to these, or 0 if unknown.
        logarithm: Whether that number is shown again on a scale that tells small ones apart.
        known: Whether a flag shows that it is known.
    """

    statistic: Statistic
    flags: Sequence[float] = ()
    ends: tuple[float, float] | None = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    logarithm: bool = False
    known: bool = False

    def columns(self) -> list[tuple[int, float, float]]:
        """The form of each feature, and its value or ends."""
        columns = [(_FLAG, flag, flag) for flag in self.flags]
        if self.ends is not None:
            columns += [(form, *self.ends) for form in (_NUMBER, _LOGARITHM)[: 1 + self.logarithm]]
        return columns + [(_KNOWN, 0, 0)] * self.known


class History(Tracker):
    """A memory made of running statistics of the episode, such as lags, counts and averages.

    Get one as the `tracker_` of a `HistoryLearner`, which selects the statistics from data.
    `describe()` and `feature_names` say in words what it remembers.

    The features that all actions share come first. Then, action by action, come `n_own` features
    that describe that action, such as how often it was tried.

    Args:
        observation_layout: The `observation_layout` of the episodes that it will read.
        action_layout: Their `action_layout`.
        shown: The statistics, each with the way in which it becomes features.
        fences: The lowest and the highest value of each component, of shape `(2, components)`.
            Continuous readings beyond them are clipped as outliers. None clips only at ±1e15.

    Attributes:
        n_shared: The number of features that all actions share.
        n_own: The number of further features for each action.

    Raises:
        LimitError: If there would be more than a million features.

    Examples:
        This history is built without a learner, and shows the sum of the episode's rewards.

        >>> from psr_gym.trackers.history.statistics import REWARD, Kind, Statistic
        >>> from psr_gym.trackers.history.tracker import Shown
        >>> episodes = psr_gym.Episodes.from_arrays([[0, 1, 0, 1]], rewards=[[1, 2, 3]])
        >>> shown = [Shown(Statistic(Kind.SUM, REWARD))]
        >>> history = psr_gym.History(episodes.observation_layout, episodes.action_layout, shown)
        >>> history.feature_names
        ['the sum of reward']
        >>> history.transform(episodes).ravel().tolist()
        [0.0, 1.0, 3.0, 6.0]
    """

    def __init__(
        self,
        observation_layout: Layout,
        action_layout: ActionLayout,
        shown: Sequence[Shown],
        fences: np.ndarray | None = None,
    ) -> None:
        self.observation_layout, self.action_layout = seen, acted = (
            observation_layout,
            action_layout,
        )
        self.shown = sorted(shown, key=lambda each: each.statistic.uses(Kind.CONSIDERED))
        fences = no_fences(seen.width) if fences is None else fences
        self.fences = checks.frozen("the fences", fences, float, 2, seen.width)
        self._program = program = Program(self.statistics, seen, acted, self.fences)
        columns = [
            (program.nodes[each.statistic], *column)
            for each in self.shown
            for column in each.columns()
        ]
        table = checks.frozen("the shown features", np.array(columns), float, None, 4)
        self._columns = table[:, :2].astype(np.int64), table[:, 2:].astype(np.float32)
        self.n_own = int(program.varies[self._columns[0][:, 0]].sum())
        self.n_shared = len(table) - self.n_own
        checks.within_limit("a history's features", len(table) + self.n_own * acted.n, MAX_FEATURES)
        starts = np.r_[0, np.cumsum(np.where(program.varies, acted.n, 1))]
        self._tables = *program.tables, starts, *self._columns, self.n_shared
        self._every_action = np.arange(acted.n, dtype=np.int32)[None]

    @property
    def statistics(self) -> list[Statistic]:
        """The statistics, in the order of their features."""
        return [each.statistic for each in self.shown]

    @cached_property
    def needs_rewards(self) -> bool:
        return any(statistic.uses(Kind.REWARD) for statistic in self.statistics)

    @cached_property
    def feature_names(self) -> list[str]:
        namer, names = Namer(self.observation_layout, self.action_layout), []
        for each in self.shown:
            name = namer.name(each.statistic)
            for form, value, _ in each.columns():
                label = namer.label(each.statistic, value) if form == _FLAG else ""
                forms = f"{name} = {label}", name, f"{name} (logarithm)", f"{name} is known"
                names.append(forms[form])
        actions = map(self.action_layout.value, range(self.action_layout.n * bool(self.n_own)))
        own = [f"{name}, for {action}" for action in actions for name in names[self.n_shared :]]
        return names[: self.n_shared] + own

    def describe(self) -> list[str]:
        name = Namer(self.observation_layout, self.action_layout).name
        now, past = list[str](), list[str]()
        around = Counter(it._replace(at=None) for it in self.statistics if it.at and it.at.offset)
        for statistic in self.statistics:
            if (count := around[content := statistic._replace(at=None)]) > 1:
                past.append(f"{name(content)}, read at {count} neighbours of the action considered")
            else:
                (now if is_latest(statistic) else past).append(name(statistic))
        return [f"the latest step: {listed(now)}"] * bool(now) + list(dict.fromkeys(past))

    def _identity(self) -> list[bytes]:
        return [part.tobytes() for part in (*self._program.tables, *self._columns)]

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        forms, ends = self._columns[0][:, 1:], self._columns[1]
        ends = np.where(forms == _LOGARITHM, _squashed(ends), ends)
        ends = np.where((forms == _FLAG) | (forms == _KNOWN), [0, 1], ends)
        ends = np.vstack([ends[: self.n_shared], *[ends[self.n_shared :]] * self.action_layout.n])
        return np.minimum(ends[:, 0], 0), np.maximum(ends[:, 1], 0)

    def start(self, n_copies: int) -> np.ndarray:
        return self._program.start(n_copies)

    def update(self, memory: np.ndarray, steps: Steps) -> np.ndarray:
        return _features(*self._tables, memory, *arguments(steps, self._every_action))

    def transform_taken(self, episodes: Episodes) -> np.ndarray:
        episodes, memory, program = self._aligned(episodes), self.start(1), self._program
        checks.allocation("the features", episodes.n_steps, len(self._columns[0]), item_bytes=4)
        tables = *program.tables, np.arange(len(program.nodes) + 1), *self._columns, self.n_shared
        taken = next_actions(episodes)[:, None]
        runs = [
            _features(*tables, memory, *arguments(steps, taken[run].clip(0)))[taken[run, 0] >= 0]
            for run, steps in episodes.as_steps(len(program.nodes))
        ]
        return np.concatenate(runs)

    def to_record(self) -> Record:
        names = "observation_layout", "action_layout", "shown", "fences"
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        shown = [Shown(Statistic.from_list(first), *rest) for first, *rest in record.pop("shown")]
        return cls(shown=shown, **record)

    def __repr__(self) -> str:
        width = self.n_shared + self.n_own * self.action_layout.n
        return f"History({len(self.shown)} statistics, {width} features)"


def no_fences(width: int) -> np.ndarray:
    return np.repeat([[-MAX_MAGNITUDE], [MAX_MAGNITUDE]], width, axis=1)


def latest(stream: Statistic) -> Statistic:
    """A stream's value, or while that is missing, the one before it."""
    return Statistic(Kind.LAG, stream)


def is_latest(statistic: Statistic) -> bool:
    return statistic.of is not None and statistic == latest(statistic.of)


def next_actions(episodes: Episodes) -> np.ndarray:
    """For each position, the action that was taken from it, or -1 at an episode's end."""
    return np.insert(episodes.action_indices, np.cumsum(episodes.lengths), -1)


@kernel
def _squashed(value: np.ndarray) -> np.ndarray:
    return np.sign(value) * np.log1p(np.abs(value))


@kernel
def _features(
    table: np.ndarray,
    numbers: np.ndarray,
    lookups: np.ndarray,
    readings: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    ends: np.ndarray,
    n_shared: int,
    memory: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    rows: np.ndarray,
    amounts: np.ndarray,
    considered: np.ndarray,
) -> np.ndarray:
    steps = copies, actions, rewards, rows, amounts, considered
    values = evaluate(table, numbers, lookups, readings, starts, memory, *steps)
    n_own = len(columns) - n_shared
    features = np.empty((len(copies), n_shared + n_own * considered.shape[1]), np.float32)
    for at in range(len(copies)):
        for column in range(len(columns)):
            first, form = starts[columns[column, 0]], columns[column, 1]
            low, high = ends[column, 0], ends[column, 1]
            for choice in range(1 if column < n_shared else considered.shape[1]):
                value = values[first + choice, at]
                if form == _FLAG or np.isnan(value):
                    value = np.float32(value == low)
                elif form == _KNOWN:
                    value = np.float32(1)
                else:
                    value = min(max(value, low), high)
                    value = _squashed(value) if form == _LOGARITHM and value else value
                features[at, column + choice * n_own] = value
    return features
