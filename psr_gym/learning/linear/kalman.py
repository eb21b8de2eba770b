"""Learning a Kalman filter for the continuous components of an observation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.signal import lfilter
from sklearn.base import BaseEstimator

from psr_gym import checks
from psr_gym.data.episodes import Episodes, require_episodes
from psr_gym.data.symbols.clusters import fences_of
from psr_gym.learning.linear.maximisation import Signals, maximised
from psr_gym.learning.samples import FEW_VALUES, is_noisy, sample_of, whitening
from psr_gym.trackers.kalman import KalmanFilter, Sensors
from psr_gym.trackers.window import Window
from psr_gym.workers import one_blas_thread

_WIDEST = 96  # Features of the latest step. The time of a fit grows with their square.
_FARTHEST = 1e4  # Spreads from its middle, at which any value is clipped.
_FEW_ACTIONS = 8  # Up to here, each has dynamics of its own.
_MOST_EVENTS, _FEWEST_EVENTS = 8, 3  # Unusual rewards that get a regime, and the steps of each.
_RATES = (1, 0.5, 0.25, 0.1, 0.03)  # Of the traces that sum up the past and the future.
_CORRELATED = 0.2  # The least canonical correlation of a state, with ample data.


@dataclass(eq=False, repr=False)
class KalmanLearner(BaseEstimator):
    """Learns a Kalman filter for the noisy continuous components of an observation.

    It fits a linear system whose dynamics switch with the action and with unusual rewards. The
    states start as the canonical correlates of past and future, as in subspace identification, and
    expectation-maximisation then refines the system.

    Args:
        most: The most hidden quantities.
        iterations: The most iterations of expectation-maximisation.
        sampled_steps: The most steps to learn from, which bounds the time.
        rewards: Whether the dynamics may switch with the reward.
        random_state: Seeds the sample of steps.

    Attributes:
        tracker_: The `KalmanFilter`, which `fit` sets. It is None unless some continuous readings
            are noisy and yet say something about later ones.

    Examples:
        >>> noise = np.random.default_rng(0).normal(size=(2_000, 1))
        >>> episodes = psr_gym.Episodes.from_arrays([noise])
        >>> print(psr_gym.KalmanLearner(random_state=0).fit(episodes).tracker_)
        None
    """

    most: int = 8
    iterations: int = 30
    sampled_steps: int = 20_000
    rewards: bool = True
    random_state: Any = None

    def fit(self, episodes: Episodes, y: Any = None) -> Self:
        """Fit the filter, and store it as `tracker_`.

        Args:
            episodes: The training data.
            y: Ignored. It is there for scikit-learn's conventions.

        Returns:
            This learner.

        Raises:
            ValueError: If there are no episodes, or a parameter is out of range.
        """
        require_episodes(episodes)
        for name in "most", "iterations", "sampled_steps":
            checks.whole_number(name, getattr(self, name))
        with one_blas_thread():
            self.tracker_ = self._fit(episodes)
        return self

    def _fit(self, episodes: Episodes) -> KalmanFilter | None:
        if episodes.observation_layout.sizes.all():
            return None
        episodes = sample_of(episodes, self.sampled_steps, np.random.default_rng(self.random_state))
        if (sensors := _sensors(episodes, self.rewards)) is None:
            return None
        signals = Signals(*sensors.read(sensors.window.start(1), episodes.all_steps()))
        centres, spreads, *fences = sensors.scales[:, len(sensors.shown) :]
        low, high = (fences - centres) / spreads
        signals.readings[(signals.readings <= low) | (signals.readings >= high)] = np.nan
        if not any(map(is_noisy, signals.readings.T)):
            return None
        means, n_regimes = _canonical_states(signals), len(sensors.switches) + 1
        tracker, best = None, -np.inf
        for rank in range(1, min(means.shape[1], self.most) + 1):
            system, likelihood = maximised(means[:, :rank], signals, n_regimes, self.iterations)
            # By Schwarz's criterion. A spare state would drift in episodes longer than these.
            n_weights = system.dynamics.size + system.emission.size
            merit = likelihood - n_weights * np.log(len(means)) / (2 * len(means))
            if merit <= best:
                break
            tracker, best = KalmanFilter(sensors, system), merit
        return tracker


def _sensors(episodes: Episodes, rewards: bool) -> Sensors | None:
    if episodes.observation_layout.width > _WIDEST or not episodes.observed.any():
        return None
    window = Window.of(episodes)
    latest, rows = (
        it[episodes.observed] for it in (window.transform(episodes), episodes.observation_rows)
    )
    numbers = window.numbers.items()
    measured = {at: it for at, it in numbers if len(np.unique(rows[:, it])) > FEW_VALUES}
    if not measured or latest.shape[1] > _WIDEST:
        return None
    shown = [at for at in np.flatnonzero(np.ptp(latest, axis=0)) if at not in measured]
    values = np.hstack([latest[:, shown], rows[:, [*measured.values()]]]).astype(float)
    # Quantiles, since a mean would follow the outliers, and a variance may overflow.
    low, middle, high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
    spreads = np.where(high > low, (high - low) / 2, np.ptp(values, axis=0))
    reach = middle + np.outer([-_FARTHEST, _FARTHEST], spreads)
    scales = np.vstack([middle, spreads, fences_of(values).clip(*reach)])
    columns = np.array(shown, int), np.array([*measured.values()])
    return Sensors(window, *columns, scales, _switches(episodes, rewards))


def _switches(episodes: Episodes, rewards: bool) -> np.ndarray:
    """A regime for each action, and one for each reward that is unusual for its action, since
    that may be the only sign of a breakdown, say."""
    is_few = episodes.action_layout.n <= _FEW_ACTIONS
    actions = episodes.action_indices * is_few
    switches = np.array([(action, np.nan) for action in np.unique(actions)])
    if rewards and episodes.rewarded.all() and len(np.unique(episodes.rewards)) <= FEW_VALUES:
        going_on = np.column_stack([actions, episodes.rewards])[~episodes.terminal_steps]
        pairs, counts = np.unique(going_on, axis=0, return_counts=True)
        pairs = pairs[np.argsort(-counts, kind="stable")[: np.sum(counts >= _FEWEST_EVENTS)]]
        usual = np.unique(pairs[:, 0], return_index=True)[1]
        switches = np.vstack([switches, np.delete(pairs, usual, axis=0)[:_MOST_EVENTS]])
    # The first serves any action that was not met.
    switches[: 1 if is_few else None, 0] = np.nan
    return switches


def _canonical_states(signals: Signals) -> np.ndarray:
    """(positions, states): the mixtures of the past that say most about the readings to come."""
    readings = np.nan_to_num(signals.readings)
    readings = _rest(readings, signals.inputs)
    starts = np.flatnonzero(signals.regimes == 0)[1:]
    joint = np.split(np.hstack([readings, signals.inputs]), starts)
    past = np.vstack([_traces(own) for own in joint])
    # What comes after a position, and then the same of the inputs, which explain some of that.
    ahead = np.vstack([_traces(np.vstack([own[:1] * 0, own[:0:-1]]))[::-1] for own in joint])
    is_reading = np.arange(ahead.shape[1]) % joint[0].shape[1] < readings.shape[1]
    given = np.hstack([ahead[:, ~is_reading], signals.inputs])
    axes = whitening(left := _rest(past, given))
    future = _rest(ahead[:, is_reading], given)
    mixtures, correlations, _ = np.linalg.svd((left @ axes).T @ future @ whitening(future))
    by_chance = 4 * np.sqrt(past.shape[1] / len(past))
    n_states = np.count_nonzero(correlations > max(_CORRELATED, by_chance))
    states = past @ axes @ mixtures[:, :n_states]
    return states @ whitening(states) * np.sqrt(len(states)) if n_states else states


def _traces(values: np.ndarray) -> np.ndarray:
    return np.hstack([lfilter([rate], [1, rate - 1], values, axis=0) for rate in _RATES])


def _rest(targets: np.ndarray, given: np.ndarray) -> np.ndarray:
    basis = given @ whitening(given)
    return targets - basis @ (basis.T @ targets)
