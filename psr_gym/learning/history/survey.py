"""A sample of episodes, laid out for trying statistics on it."""

from collections.abc import Sequence

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import folds
from psr_gym.data.rows import number_rows
from psr_gym.data.symbols.clusters import fences_of
from psr_gym.jit import kernel
from psr_gym.learning.history.residuals import Context, Residuals
from psr_gym.learning.samples import FEW_VALUES, whitening
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.history.program import Program
from psr_gym.trackers.history.statistics import Statistic
from psr_gym.trackers.history.tracker import History, next_actions, no_fences
from psr_gym.trackers.window import MAX_MAGNITUDE

_DISCOUNTS = (0.8, 0.97)  # Of the values that are targets: about 5 and 30 steps ahead.
_OUTLOOK_DISCOUNT = 0.8  # A mean of the next few readings shows a state that noise hides in one.
_WIDEST_DESIGN = 384  # Bounds the time of a regression on the latest step.
_BLOCK_STEPS = 64  # Longer episodes are cut into blocks whose errors count as independent.
N_TARGETS = 16  # As many as one vector instruction adds.
REWARD, VALUES, OBSERVATIONS = slice(0, 2), slice(2, 4), slice(4, N_TARGETS)
"""The targets: the reward and the episode's end, two values, and the next observation."""


class Survey:
    """Computes any statistics before each step of some episodes."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes, measured = episodes, episodes.observation_layout.sizes == 0
        self.fences = no_fences(len(measured))
        if (readings := episodes.observation_rows[:, measured][episodes.observed]).size:
            self.fences[:, measured] = fences_of(readings).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        self._steps = episodes.all_steps()
        self._taken, self._before = next_actions(episodes).clip(0), episodes.step_positions

    def values(self, statistics: list[Statistic]) -> np.ndarray:
        """(statistics, steps)."""
        layouts = self.episodes.observation_layout, self.episodes.action_layout
        program = Program(statistics, *layouts, self.fences)
        values = program.run(program.start(1), self._steps, self._taken)
        nodes = np.array([program.nodes[each] for each in statistics], np.int64)
        return _gathered(values, nodes, self._before)

    def residuals(
        self,
        present: History,
        observed: History,
        beside: Sequence[Tracker],
        rewards_only: bool,
        rng: np.random.Generator,
    ) -> Residuals:
        """What a regression on the `present` step, the action and other models' states and
        predictions leaves of the targets."""
        episodes, acted = self.episodes, self.episodes.action_layout
        actions = episodes.action_indices
        chosen = [acted.fractions[actions], np.ones((len(actions), 1))]
        if acted.n <= FEW_VALUES:
            chosen.append(np.eye(acted.n)[actions])
        known = [each for tracker in (present, *beside) for each in tracker.regressors(episodes)]
        known = [_narrowed(_standardised(each), _WIDEST_DESIGN, rng) for each in known]
        columns = np.hstack([*known, *chosen])
        design = (whitening(columns).T @ columns.T).astype(np.float32)

        def errors_of(targets: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
            targets = _standardised(targets)
            errors = targets - design.T @ (design @ targets)
            errors *= True if known is None else known[:, None]
            return _standardised(errors * (errors.std(axis=0) > 1e-3))

        errors = np.zeros((len(actions), 1 if rewards_only else N_TARGETS), np.float32)
        errors[:, :1] = errors_of(episodes.rewards[:, None], episodes.rewarded)
        if not rewards_only:
            errors[:, 1:2] = errors_of(episodes.terminal_steps[:, None])
            paid = episodes.rewards[:, None].astype(float)
            returns = [_ahead(paid, episodes.lengths, episodes.terminated, it) for it in _DISCOUNTS]
            errors[:, VALUES] = errors_of(np.hstack(returns))
            following = observed.transform(episodes)[self._before + 1]
            measured = following[:, observed.feature_space.low < 0].astype(float)
            going_on = np.zeros(len(episodes), bool)
            outlook = _ahead(measured, episodes.lengths, going_on, _OUTLOOK_DISCOUNT)
            seen = _narrowed(_standardised(np.hstack([following, outlook])), _WIDEST_DESIGN, rng)
            has_news = episodes.recorded[self._before + 1].any(axis=1)
            seen = _narrowed(errors_of(seen, has_news), N_TARGETS - OBSERVATIONS.start, rng)
            errors[:, OBSERVATIONS][:, : seen.shape[1]] = seen
        times = np.arange(len(actions)) - np.repeat(episodes.first_steps, episodes.lengths)
        blocks = np.flatnonzero(times % _BLOCK_STEPS == 0)
        return Residuals(errors, design, self._contexts(), folds(episodes.lengths), blocks)

    def _contexts(self) -> list[Context]:
        """No grouping, the action, and the action with the discrete part of the observation."""
        episodes, acted = self.episodes, self.episodes.action_layout
        actions = episodes.action_indices
        if acted.n_amounts:
            actions = number_rows((acted.fractions[actions, :2] * 2).round())[1]
        groupings = [actions * 0, actions]
        rows = episodes.observation_rows[self._before]
        few = [len(np.unique(column[:2_000])) <= FEW_VALUES for column in rows.T]
        few = (episodes.observation_layout.sizes > 0) | few
        if few.any():
            groupings.append(number_rows(np.column_stack([rows[:, few], actions]))[1])
        # Groups that are small on average leave nothing to hold out.
        return [Context.of(each) for each in groupings if each.max() * 8 <= len(actions)]


def _standardised(columns: np.ndarray) -> np.ndarray:
    if columns.dtype != np.float32:
        columns = columns.astype(float)
    columns = columns - columns.mean(axis=0, dtype=float).astype(columns.dtype)
    spreads = np.sqrt(np.einsum("ij,ij->j", columns, columns, dtype=float) / len(columns))
    return (columns / np.where(spreads > 0, spreads, 1).astype(columns.dtype)).astype(np.float32)


def _narrowed(columns: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The columns that vary, or if they are too many, random mixtures of them."""
    columns = columns[:, columns.any(axis=0)]
    if columns.shape[1] <= most:
        return columns
    return _standardised(columns @ rng.standard_normal((columns.shape[1], most), np.float32))


@kernel
def _gathered(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    gathered = np.empty((len(rows), len(columns)), np.float32)
    for row in range(len(rows)):
        for column in range(len(columns)):
            gathered[row, column] = values[rows[row], columns[column]]
    return gathered


@kernel
def _ahead(
    values: np.ndarray, lengths: np.ndarray, terminated: np.ndarray, discount: float
) -> np.ndarray:
    """The discounted mean of each column from each step on. Past an episode's end it is 0, and
    past a cut it is unknown, so that the cut itself is nothing to predict."""
    means, stop = np.empty(values.shape), 0
    for episode in range(len(lengths)):
        stop += lengths[episode]
        for column in range(values.shape[1]):
            total, weight = 0.0, terminated[episode] / (1 - discount)
            for step in range(stop - 1, stop - lengths[episode] - 1, -1):
                total, weight = values[step, column] + discount * total, 1 + discount * weight
                means[step, column] = total / weight
    return means
