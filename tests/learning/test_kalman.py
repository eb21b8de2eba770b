"""The Kalman filter against Gaussian conditioning by brute force, and what is learned for it."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psr_gym
from benchmarks.quality.problems import Maintenance, only
from psr_gym import Episodes, KalmanFilter, KalmanLearner, PredictiveState, collect
from psr_gym.learning.linear.maximisation import Signals, expected_states
from psr_gym.learning.samples import moves_smoothly
from psr_gym.trackers.kalman import LinearSystem, run_filter


@settings(deadline=None, max_examples=25)
@given(st.integers(0, 1_000))
def test_filtering_and_smoothing_are_gaussian_conditioning(seed):
    rng, n, rank = np.random.default_rng(seed), 6, 2
    roots = rng.normal(size=(3, rank, rank))
    dynamics, emission = rng.normal(size=(3, rank, rank + 2)) / 2, rng.normal(size=(2, rank + 2))
    dynamics[0, :, :rank] = 0
    system = LinearSystem(dynamics, roots @ roots.mT + np.eye(rank), emission, np.array([2.0, 3]))
    regimes, inputs = np.r_[0, rng.integers(3, size=n - 1)], rng.normal(size=(n, 2))

    # All states are one linear function of all the noises.
    means, mixing = np.zeros((n + 1, rank)), np.zeros((n + 1, rank, n * rank))
    for at, regime in enumerate(regimes):
        means[at + 1] = dynamics[regime] @ np.r_[means[at], inputs[at]]
        mixing[at + 1] = dynamics[regime, :, :rank] @ mixing[at]
        mixing[at + 1, :, at * rank :][:, :rank] = np.linalg.cholesky(system.noises[regime])
    mixing, sensing = mixing[1:].reshape(n * rank, -1), np.kron(np.eye(n), emission[:, :rank])
    prior, surprises = mixing @ mixing.T, rng.uniform(-1, 1, 2 * n)
    surprises[rng.random(2 * n) < 0.2] = np.nan
    readings = np.hstack([means[1:], inputs]) @ emission.T + surprises.reshape(n, 2)

    def conditioned(steps):
        known = np.flatnonzero(~np.isnan(surprises[: 2 * steps]))
        rows = sensing[known]
        spread = rows @ prior @ rows.T + np.diag(np.tile(system.errors, n)[known])
        gain = prior @ rows.T @ np.linalg.inv(spread)
        mean = means[1:] + (gain @ surprises[known]).reshape(n, rank)
        return mean, (prior - gain @ rows @ prior).reshape(n, rank, n, rank)

    signals = Signals(regimes, inputs, readings)
    beliefs = run_filter(*system, system.start(1), np.zeros(n, np.int32), *signals)[1]
    states, (mean, covariance) = expected_states(system, signals)[0], conditioned(n)
    np.testing.assert_allclose(states.means, mean, atol=1e-8)
    for at in range(1, n):
        np.testing.assert_allclose(beliefs[at, rank], conditioned(at + 1)[0][at], atol=1e-8)
        np.testing.assert_allclose(states.covariances[at], covariance[at, :, at], atol=1e-8)
        np.testing.assert_allclose(states.crosses[at], covariance[at, :, at - 1], atol=1e-8)


def explained(features, truth):
    design = np.column_stack([features, np.ones(len(truth))])
    return 1 - np.var(truth - design @ np.linalg.lstsq(design, truth)[0]) / truth.var()


def drifting(seed, unit=1.0, level=0.0):
    """A slow drift of variance 1, and readings of it whose errors have a variance of 4."""
    rng, truth = np.random.default_rng(seed), np.zeros((20, 300))
    truth[:, 0] = rng.normal(size=20)
    for at in range(1, 300):
        truth[:, at] = 0.99 * truth[:, at - 1] + rng.normal(size=20) * np.sqrt(1 - 0.99**2)
    return truth.ravel(), level + unit * (truth + 2 * rng.normal(size=truth.shape))


@pytest.mark.parametrize(
    ("unit", "level", "outlier"),
    [(1, 0, None), (1e-6, 0, None), (10, 1e9, None), (1e20, 0, None), (1, 0, -999)],
)
def test_evidence_adds_up_whatever_the_scale_and_the_outliers(unit, level, outlier):
    (_, learned), (truth, tested) = drifting(0, unit, level), drifting(1, unit, level)
    if outlier:
        learned[::2, 100] = tested[::2, 100] = outlier
    tracker = KalmanLearner(random_state=0).fit(Episodes.from_arrays(learned)).tracker_
    assert tracker.rank == 1
    features = tracker.transform(Episodes.from_arrays(tested))
    assert explained(features, truth) > 0.67  # One reading explains 0.2, and the true filter 0.75.


def test_a_slow_sensor_and_a_huge_clock_beside_it_are_no_obstacle():
    held = drifting(0)[1][:, ::4].repeat(4, axis=1)
    clock = 1.8e15 + 1e6 * np.arange(held.size).reshape(held.shape)
    episodes = Episodes.from_arrays(np.stack([held, clock], axis=2))
    tracker = KalmanLearner(random_state=0).fit(episodes).tracker_
    assert np.isfinite(tracker.transform(episodes)).all()


def test_placeholders_of_missing_readings_do_not_make_noise_look_smooth():
    noise = Episodes.from_arrays(100 + np.random.default_rng(0).normal(size=(300, 10)))
    gaps = np.arange(3_000) % 10 == 9
    rows = noise.observation_rows * ~gaps[:, None]
    assert not moves_smoothly(replace(noise, observation_rows=rows, missing=gaps))


def test_exact_readings_and_pure_noise_need_no_filter():
    noise = Episodes.from_arrays(np.random.default_rng(0).normal(size=(20, 100, 2)))
    exact, discrete = only("CartPole-v1", [0, 2]), gym.make("FrozenLake-v1")
    for episodes in noise, collect(exact, 2_000, seed=0), collect(discrete, 100, seed=0):
        assert KalmanLearner(random_state=0).fit(episodes).tracker_ is None


class Careless:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, observation, info):
        return self.rng.choice(3, p=[0.96, 0.02, 0.02])


@pytest.fixture(scope="module")
def of_wear():
    episodes = collect(Maintenance(), 8_000, Careless(), seed=0)
    return KalmanLearner(random_state=0).fit(episodes).tracker_, episodes


def test_a_saved_filter_follows_wear_through_repairs_and_failures(of_wear, tmp_path):
    of_wear[0].save(tmp_path / "filter")
    env, policy = PredictiveState(Maintenance(), tmp_path / "filter"), Careless()
    env.reset(seed=1)
    steps = [(env.step(policy(None, None))[0], env.unwrapped.wear) for _ in range(3_000)]
    features, wear = map(np.array, zip(*steps, strict=True))
    assert explained(features, wear) > 0.85
    assert "behind temperature, vibration" in psr_gym.load(tmp_path / "filter").describe()[0]


def test_only_a_filter_that_may_read_rewards_needs_them(of_wear):
    blind = KalmanLearner(rewards=False, random_state=0).fit(of_wear[1]).tracker_
    assert of_wear[0].needs_rewards and not blind.needs_rewards


def test_uncertainty_grows_while_readings_are_missing():
    episodes = Episodes.from_arrays(drifting(0)[1])
    tracker, steps = KalmanLearner(random_state=0).fit(episodes).tracker_, episodes[:1].all_steps()
    steps.rows[200:] = np.nan
    features = tracker.update(tracker.start(1), steps)
    assert np.isfinite(features).all() and (np.diff(features[199:, -1]) > 0).all()


def test_a_damaged_filter_is_refused(of_wear):
    sensors, system = of_wear[0].sensors, of_wear[0].system
    for parts in (
        (sensors._replace(measured=sensors.measured + 2), system),
        (sensors._replace(switches=sensors.switches[1:]), system),
        (sensors, system._replace(errors=0 * system.errors)),
    ):
        with pytest.raises(ValueError, match=r"range|shape|positive"):
            KalmanFilter(*parts)
