import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psr_agents import Agent, FeatureLearning, QNetwork
from psr_agents.q_network import inputs as kept
from psr_agents.q_network.descent import Descent
from psr_agents.q_network.learner import QLearner
from psr_agents.q_network.targets import lambda_returns
from psr_gym import Episodes, PredictiveState, SideBySide, Window, collect
from psr_gym.model.perceptron import activations


class Echo(gym.Env):
    """Pays for naming the symbol of three steps ago."""

    observation_space = action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = [0, 0, 0]
        return 0, {}

    def step(self, action):
        reward = float(action == self.shown[-3])
        self.shown.append(int(self.np_random.integers(3)))
        return self.shown[-1], reward, False, len(self.shown) > 30, {}


def window(data, length=1):
    return Window(data.observation_space, data.action_space, length, actions=False)


def all_values(tracker, agent, data):
    return np.array([agent.q_values(row) for row in tracker.transform(data)])


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    descent = Descent([3, 5, 4], np.float32([[1, 0, 1], [0, 1, 1]]), rng)
    descent.assign([tuple(rng.normal(size=a.shape) for a in layer) for layer in descent.live])
    inputs, targets = rng.normal(size=(9, 3)), rng.normal(size=9)
    actions = rng.integers(2, size=9)
    layers = [[array.astype(float) for array in layer] for layer in descent.live]

    def loss():
        outputs = activations(layers, inputs)[-1]
        return np.mean((outputs[np.arange(9), actions] + outputs[:, -1] - targets) ** 2) / 2

    gradient = descent.gradient(inputs, actions, targets)
    for array, slopes in zip(sum(layers, []), sum(gradient, ()), strict=True):  # noqa: RUF017
        for index in np.ndindex(array.shape):
            before = loss()
            array[index] += 1e-7
            assert slopes[index] == pytest.approx((loss() - before) / 1e-7, rel=1e-3, abs=1e-3)


@given(st.integers(0, 1_000), st.floats(0, 1))
def test_lambda_returns_mix_the_few_step_returns(seed, trace):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 6, size=3)
    masks = [rng.integers(2, size=(length + 1, 2)) for length in lengths]
    data = Episodes.from_arrays(
        [np.zeros(length + 1, int) for length in lengths],
        rewards=[rng.normal(size=length) for length in lengths],
        terminated=rng.random(3) < 0.5,
        action_masks=masks,
        action_space=gym.spaces.Discrete(2),
    )
    values, expected = rng.normal(size=(lengths.sum() + 3, 2)), []
    for episode, own in zip(data, np.split(values, data.first_positions[1:]), strict=True):
        pairs = zip(own, episode.action_masks, strict=True)
        best = np.array([row[mask == mask.max()].max() for row, mask in pairs])
        best[-1] *= not episode.terminated
        for start in range(len(episode.rewards)):
            spans = np.arange(1, len(best) - start)
            paid = np.cumsum(episode.rewards[start:] * 0.9 ** (spans - 1))
            shares = trace ** (spans - 1) * np.where(spans < spans[-1], 1 - trace, 1)
            expected.append(shares @ (paid + 0.9**spans * best[start + spans]))
    np.testing.assert_allclose(lambda_returns(data, values, 0.9, trace), expected, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_values_are_the_true_ones_whatever_the_units(unit):
    actions = np.random.default_rng(0).integers(2, size=(30_000, 2))
    seen = np.tile([5.0, 6.0, 7.0], (30_000, 1)) * unit
    rewards = np.column_stack([actions[:, 0], np.full(30_000, 4)]) * unit
    data = Episodes.from_arrays(seen, actions, rewards, [True] * 30_000)
    agent = QLearner(0.5, np.random.default_rng(0)).fit(window(data), data, 150_000)
    values = all_values(window(data), agent, data[:1])[:2] / unit
    np.testing.assert_allclose(values, [[2, 3], [4, 4]], atol=0.05)


def test_values_survive_a_change_of_tracker_and_of_scales():
    data = collect(gym.make("CartPole-v1"), 3_000, seed=0)
    learning, earlier = QLearner(0.9, np.random.default_rng(0)), window(data)
    before = all_values(earlier, learning.fit(earlier, data[:30], 30_000), data)
    actions = Window(data.observation_space, data.action_space, differences=True)
    with_actions = SideBySide([window(data, 2), actions])
    after = all_values(with_actions, learning.fit(with_actions, data, 0), data)
    assert np.abs(after - before).max() < 0.01 * before.std()


def test_values_survive_when_the_features_change_places():
    data = collect(Echo(), 2_000, seed=0)
    learning = QLearner(0.5, np.random.default_rng(0))
    short, long = window(data), window(data, 3)
    earlier, later = SideBySide([short, long]), SideBySide([long, short])
    before = all_values(earlier, learning.fit(earlier, data, 30_000), data)
    after = all_values(later, learning.fit(later, data, 0), data)
    assert np.abs(after - before).max() < 0.05 * before.std()


def test_keeping_features_changes_nothing(monkeypatch):
    data, values = collect(Echo(), 500, seed=0), []
    for room in (0, 1 << 30):
        monkeypatch.setattr(kept, "_MAX_KEPT_BYTES", room)
        learning, tracker = QLearner(0.5, np.random.default_rng(0)), window(data, 2)
        learning.fit(tracker, data[:5], 1_000)
        values.append(all_values(tracker, learning.fit(tracker, data, 1_000), data))
    np.testing.assert_array_equal(*values)


def test_it_recalls_an_earlier_symbol_and_its_agents_outlive_it(tmp_path):
    learning = FeatureLearning(0.5, np.random.default_rng(0))
    data = collect(Echo(), 6_000, seed=0)
    early = learning.improve(data[:50])
    before = all_values(*early, data[:2])
    tracker, agent = learning.improve(data)
    np.testing.assert_array_equal(all_values(*early, data[:2]), before)
    tracker.save(tmp_path / "model")
    agent.save(tmp_path / "agent")
    wrapped, loaded = PredictiveState(Echo(), tmp_path / "model"), Agent.load(tmp_path / "agent")
    assert collect(wrapped, 300, loaded, seed=1).rewards.mean() > 0.95


def test_a_network_that_does_not_fit_its_spaces_is_refused():
    data = collect(Echo(), 1, seed=0)
    record = FeatureLearning(0.5, np.random.default_rng(0)).improve(data)[1].to_record()
    for damage in ({"layers": record["layers"][:-1]}, {"spread": 0 * record["spread"]}):
        with pytest.raises(ValueError, match="do not fit"):
            QNetwork.from_record(record | damage)


@pytest.mark.slow
def test_it_balances_a_pole_without_seeing_velocities():
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda seen: seen[::2], space)
    learning = FeatureLearning(0.95, np.random.default_rng(0))
    data = collect(env, 8_000, seed=0)
    for _ in range(3):
        tracker, agent = learning.improve(data)
    assert collect(PredictiveState(env, tracker), 2_000, agent, seed=1).returns().mean() > 150
