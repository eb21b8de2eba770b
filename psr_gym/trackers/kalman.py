"""A memory in which noisy measurements add up: a Kalman filter whose dynamics switch."""

from typing import NamedTuple, Self

import numpy as np

from psr_gym import checks
from psr_gym.data.steps import RESET, Steps
from psr_gym.jit import kernel
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker, listed
from psr_gym.trackers.window import Window

_HUBER = 4.0  # Standard deviations. A reading that surprises by more is trusted the less.
_LARGEST = 1e6  # Bounds a state and its variance, which can grow while readings are missing.


class Sensors(NamedTuple):
    """Turns steps into a linear system's regimes, inputs and readings.

    Attributes:
        window: Shows the latest step.
        shown: Its features that are inputs. A last input is always 1.
        measured: The observation's components that are readings.
        scales: (4, inputs + readings): each one's centre, spread and two fences.
        switches: (regimes - 1, 2): the action and the reward of each regime but the first, which
            is a reset. NaN stands for any, and the last regime that fits a step is taken.
    """

    window: Window
    shown: np.ndarray
    measured: np.ndarray
    scales: np.ndarray
    switches: np.ndarray

    def read(self, memory: np.ndarray, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        latest = self.window.update(memory, steps)
        return _read(*self[1:], latest, steps.actions, steps.rewards, steps.rows)


class LinearSystem(NamedTuple):
    """state' = dynamics[regime] @ [state, inputs] + noise; readings = emission @ [state', inputs]
    + error.

    Attributes:
        noises: (regimes, states, states), covariances.
        errors: The variance of each reading's error. They are independent.
    """

    dynamics: np.ndarray
    noises: np.ndarray
    emission: np.ndarray
    errors: np.ndarray

    def start(self, n_copies: int) -> np.ndarray:
        """For each copy, the state's covariance with its mean as one more row."""
        rank = self.noises.shape[1]
        return np.zeros((n_copies, rank + 1, rank))


class KalmanFilter(Tracker):
    """A memory in which noisy measurements add up, as `KalmanLearner` fits it.

    Its features are the expected hidden state of a linear system behind the continuous readings.
    The last feature is how uncertain that state is.

    Args:
        sensors: How steps become the system's inputs and readings.
        system: The matrices of the linear system.

    Examples:
        >>> wave = np.sin(np.arange(2_000) / 30)
        >>> readings = np.random.default_rng(0).normal(wave)[:, None]
        >>> episodes = psr_gym.Episodes.from_arrays([readings])
        >>> kalman = psr_gym.KalmanLearner(most=1, random_state=0).fit(episodes).tracker_
        >>> state = kalman.transform(episodes)[:, 0]
        >>> bool(abs(np.corrcoef(state, wave)[0, 1]) > 0.8 > np.corrcoef(readings.T, wave)[0, 1])
        True
    """

    def __init__(self, sensors: Sensors, system: LinearSystem) -> None:
        window, frozen = sensors.window, checks.frozen
        self.observation_layout = window.observation_layout
        self.action_layout = window.action_layout
        shown = frozen("the inputs", sensors.shown, np.int64, None)
        measured = frozen("the readings", sensors.measured, np.int64, None)
        checks.indices("the inputs", shown[:, None], window.feature_space.shape[0])
        checks.indices("the readings", measured[:, None], self.observation_layout.width)
        scales = frozen("the scales", sensors.scales, float, 4, len(shown) + len(measured))
        switches = np.array(sensors.switches, float).reshape(-1, 2)
        self.sensors = Sensors(window, shown, measured, scales, switches)
        self.rank = rank = np.shape(system.noises)[-1]
        n_regimes, width = len(switches) + 1, rank + len(shown) + 1
        self.system = LinearSystem(
            frozen("the dynamics", system.dynamics, float, n_regimes, rank, width),
            frozen("the noises", system.noises, float, n_regimes, rank, rank),
            frozen("the emission", system.emission, float, len(measured), width),
            frozen("the errors", system.errors, float, len(measured)),
        )
        if not ((scales[1] > 0).all() and (self.system.errors > 0).all()):
            raise ValueError("a filter's spreads and errors must be positive")

    @property
    def feature_names(self) -> list[str]:
        return [*(f"filtered state {at}" for at in range(self.rank)), "the filter's uncertainty"]

    @property
    def needs_rewards(self) -> bool:
        return not np.isnan(self.sensors.switches[:, 1]).all()

    def describe(self) -> list[str]:
        names = listed([self.observation_layout.titles[at] for at in self.sensors.measured])
        quantities = f"{self.rank} hidden quantities" if self.rank > 1 else "one hidden quantity"
        return [f"a Kalman filter's estimate of {quantities} behind {names}"]

    def _identity(self) -> list[bytes]:
        return [part.tobytes() for part in (*self.sensors[1:], *self.system)]

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.rank + 1, -_LARGEST), np.full(self.rank + 1, _LARGEST)

    def start(self, n_copies: int) -> tuple[np.ndarray, np.ndarray]:
        return self.sensors.window.start(n_copies), self.system.start(n_copies)

    def update(self, memory: tuple[np.ndarray, np.ndarray], steps: Steps) -> np.ndarray:
        signals = self.sensors.read(memory[0], steps)
        return _features(run_filter(*self.system, memory[1], steps.copies, *signals)[1])

    def to_record(self) -> Record:
        return {"sensors": self.sensors, "system": self.system}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(Sensors(*record["sensors"]), LinearSystem(*record["system"]))

    def __repr__(self) -> str:
        return f"KalmanFilter({self.rank} states, {len(self.sensors.measured)} readings)"


@kernel
def _read(
    shown: np.ndarray,
    measured: np.ndarray,
    scales: np.ndarray,
    switches: np.ndarray,
    latest: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    regimes, inputs = np.zeros(len(rows), np.int64), np.ones((len(rows), len(shown) + 1))
    readings = np.empty((len(rows), len(measured)))
    for at in range(len(rows)):
        for switch in range(len(switches) * (actions[at] != RESET)):
            action, reward = switches[switch, 0], switches[switch, 1]
            if (np.isnan(action) or action == actions[at]) and (
                np.isnan(reward) or reward == rewards[at]
            ):
                regimes[at] = switch + 1
        for column in range(scales.shape[1]):
            place = column - len(shown)
            value = latest[at, shown[column]] if place < 0 else rows[at, measured[place]]
            if not np.isnan(value):
                value = min(max(value, scales[2, column]), scales[3, column])
            value = (value - scales[0, column]) / scales[1, column]
            if place < 0:
                inputs[at, column] = value
            else:
                readings[at, place] = value
    return regimes, inputs, readings


@kernel
def run_filter(
    dynamics: np.ndarray,
    noises: np.ndarray,
    emission: np.ndarray,
    errors: np.ndarray,
    beliefs: np.ndarray,
    copies: np.ndarray,
    regimes: np.ndarray,
    inputs: np.ndarray,
    readings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The belief before and after each entry's readings, and their log-likelihood less a constant.
    Readings are taken one by one, which needs no matrix inverse and skips the missing ones."""
    rank, n_inputs = noises.shape[1], inputs.shape[1]
    priors = np.zeros((len(copies), rank + 1, rank))
    posteriors, likelihoods = np.empty_like(priors), np.zeros(len(copies))
    moved, gains = np.empty((rank, rank)), np.empty(rank)
    for at in range(len(copies)):
        belief, prior, rule = beliefs[copies[at]], priors[at], dynamics[regimes[at]]
        if not regimes[at]:
            belief[:] = 0
        for row in range(rank):
            for column in range(rank):
                prior[rank, row] += rule[row, column] * belief[rank, column]
                moved[row, column] = 0
                for inner in range(rank):
                    moved[row, column] += rule[row, inner] * belief[column, inner]
            for column in range(n_inputs):
                prior[rank, row] += rule[row, rank + column] * inputs[at, column]
        largest = _LARGEST
        for row in range(rank):
            for column in range(row + 1):
                total = noises[regimes[at], row, column]
                for inner in range(rank):
                    total += moved[row, inner] * rule[column, inner]
                prior[row, column] = prior[column, row] = total
            largest = max(largest, prior[row, row], abs(prior[rank, row]))
        for row in range(rank + 1):
            for column in range(rank):
                belief[row, column] = prior[row, column] * (_LARGEST / largest)

        for sensor in range(len(errors)):
            surprise, variance = readings[at, sensor], errors[sensor]
            if np.isnan(surprise):
                continue
            for column in range(n_inputs):
                surprise -= emission[sensor, rank + column] * inputs[at, column]
            for row in range(rank):
                gains[row] = 0
                for column in range(rank):
                    gains[row] += belief[row, column] * emission[sensor, column]
                surprise -= emission[sensor, row] * belief[rank, row]
                variance += emission[sensor, row] * gains[row]
            variance = max(variance, errors[sensor], (surprise / _HUBER) ** 2)
            likelihoods[at] -= (surprise**2 / variance + np.log(variance)) / 2
            for row in range(rank):
                belief[rank, row] += gains[row] * surprise / variance
                for column in range(rank):
                    belief[row, column] -= gains[row] * gains[column] / variance
        for row in range(rank + 1):
            for column in range(rank):
                posteriors[at, row, column] = belief[row, column]
    return priors, posteriors, likelihoods


@kernel
def _features(beliefs: np.ndarray) -> np.ndarray:
    rank = beliefs.shape[2]
    features = np.empty((len(beliefs), rank + 1), np.float32)
    for at in range(len(beliefs)):
        variance = 0.0
        for row in range(rank):
            features[at, row] = min(max(beliefs[at, rank, row], -_LARGEST), _LARGEST)
            variance += beliefs[at, row, row]
        features[at, rank] = np.sqrt(max(variance, 0))
    return features
