"""Rewards and endings that a model does not have as signals."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import psr_agents
import psr_gym
from psr_gym import Episodes, Shards, Signals
from psr_gym.envs.pomdp import POMDP
from psr_gym.envs.tabular import TabularEnv

SURE = 0.85**3 / (0.85**3 + 0.15**3)
AFTER_THREE_LEFTS = [-1, 10 - 110 * SURE, 110 * SURE - 100]
NO_REWARD = Signals(reward=False, termination=False)
LEARNERS = {
    "spectral": lambda: psr_gym.SpectralLearner(random_state=0),
    "denoised": lambda: psr_gym.DenoisedLearner(random_state=0),
    "likelihood": lambda: psr_gym.LikelihoodLearner(2, 0.1, signals=NO_REWARD, random_state=0),
    "auto": lambda: psr_gym.AutoLearner(0.02, NO_REWARD, random_state=0),
}


def tiger():
    """The actions are to listen, to open the left door and to open the right one."""
    even = np.full((2, 2), 0.5)
    pomdp = POMDP(
        transitions=np.array([np.eye(2), even, even]),
        emissions=np.array([[[0.85, 0.15], [0.15, 0.85]], even, even]),
        rewards=np.array([[-1, -1], [-100, 10], [10, -100]])[:, :, None, None],
        start=even[0],
        reset_emissions=even,
    )
    return gym.wrappers.TimeLimit(TabularEnv(pomdp), 100)


@pytest.fixture(scope="module")
def played():
    return psr_gym.collect(tiger(), 50_000, seed=0)


def rewards_after_three_lefts(model):
    spaces = {"observation_space": gym.spaces.Discrete(2), "action_space": gym.spaces.Discrete(3)}
    heard = Episodes.from_arrays([[0, 0, 0, 0]], [[0, 0, 0]], **spaces)
    return model.expected_rewards(model.filter(heard)[-1])


@pytest.mark.parametrize("name", LEARNERS)
def test_expected_rewards_follow_the_state_and_a_plan_uses_them(name, played):
    model = LEARNERS[name]().fit(played).model_
    np.testing.assert_allclose(rewards_after_three_lefts(model), AFTER_THREE_LEFTS, atol=6)
    agent = psr_agents.PointBased(random_state=0).fit(model, played)
    wrapped = psr_gym.PredictiveState(tiger(), model)
    # The optimum is 19.4, and listening for ever earns -20.
    assert psr_agents.evaluate(wrapped, agent, 100, seed=1, discount=0.95).mean > 12


@pytest.mark.parametrize("seed", range(3, 8))
def test_a_plan_does_not_exploit_the_errors_of_a_spectral_model(seed, data_dir):
    env = gym.make("psr_gym/POMDP-v0", path=data_dir / "pomdp/tiger.95.POMDP")
    episodes = psr_gym.collect(env, 20_000, seed=seed, episode_steps=100)
    model = psr_gym.SpectralLearner(random_state=0).fit(episodes).model_
    agent = psr_agents.PointBased(random_state=0).fit(model, episodes)
    wrapped = psr_gym.PredictiveState(gym.wrappers.TimeLimit(env, 100), model)
    assert psr_agents.evaluate(wrapped, agent, 100, seed=1, discount=0.95).mean > 5


def test_shards_give_the_rewards_too(played, tmp_path):
    shards = Shards.write(tmp_path, (played[start::20] for start in range(20)))
    model = psr_gym.SpectralLearner(random_state=0).fit(shards).model_
    np.testing.assert_allclose(rewards_after_three_lefts(model), AFTER_THREE_LEFTS, atol=6)


def test_unrecorded_rewards_do_not_count_as_zero(played):
    unknown = np.random.default_rng(0).random(played.n_steps) < 0.5
    partial = replace(played, rewards=played.rewards * ~unknown, missing_rewards=unknown)
    model = psr_gym.SpectralLearner(random_state=0).fit(partial).model_
    np.testing.assert_allclose(rewards_after_three_lefts(model), AFTER_THREE_LEFTS, atol=8)


def test_a_constant_added_to_every_reward_is_added_to_every_expectation(played):
    plain, raised = (
        psr_gym.SpectralLearner(random_state=0).fit(episodes).model_.predict_rewards(played[:3])
        for episodes in (played, replace(played, rewards=played.rewards + 1e6))
    )
    np.testing.assert_allclose(raised - 1e6, plain, atol=0.1)


def test_minimising_keeps_the_rewards_and_sampling_pays_them(played):
    model = psr_gym.SpectralLearner(random_state=0).fit(played).model_
    small = rewards_after_three_lefts(psr_gym.minimise(model))
    np.testing.assert_allclose(small, rewards_after_three_lefts(model), atol=1e-6)
    drawn = model.sample(3_000, seed=0)
    truth = psr_gym.PSR.from_pomdp(tiger().unwrapped.pomdp)
    assert np.abs(drawn.rewards - truth.predict_rewards(drawn)).mean() < 3


@pytest.mark.parametrize("noise", [0, 1])
def test_rewards_that_the_observation_tells_stay_with_it(noise):
    rng = np.random.default_rng(0)
    seen, actions = rng.integers(4, size=(100, 31)), rng.integers(10, size=(100, 30))
    rewards = 10.0 * seen[:, 1:] + noise * rng.normal(size=(100, 30))
    episodes = Episodes.from_arrays(seen, actions, rewards)
    model = psr_gym.SpectralLearner(rank=1, random_state=0).fit(episodes).model_
    assert (model.reward_vectors is None) == (noise == 0)
    drawn = model.sample(300, seed=0)
    assert np.abs(drawn.rewards - 10 * drawn.observation_rows[1:, 0]).mean() < 1


def test_noise_is_not_taken_for_an_effect_of_the_state():
    rng = np.random.default_rng(0)
    seen = np.cumsum(rng.integers(2, size=(40, 51)), axis=1) % 30
    episodes = Episodes.from_arrays(
        seen, rng.integers(20, size=(40, 50)), rng.normal(size=(40, 50))
    )
    learner = psr_gym.LikelihoodLearner(effort=0, signals=NO_REWARD, random_state=0)
    model = learner.fit(episodes).model_
    assert model.rank > 20
    by_outcome = replace(model, reward_vectors=None).predict_rewards(episodes)
    assert (model.predict_rewards(episodes) - by_outcome).std() < 0.15


class Lights(gym.Env):
    """A light is green or red at random. Action 0 pays 1, and action 1 pays 2, but at a red light
    it ends the episode with this chance. The last observation looks like any other."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, risk):
        self.risk = risk

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.red = int(self.np_random.integers(2))
        return self.red, {}

    def step(self, action):
        ended = bool(action and self.red and self.np_random.random() < self.risk)
        self.red = int(self.np_random.random() < (0.8 if self.red else 0.2))
        return self.red, 1.0 + action, ended, False, {}


@pytest.mark.parametrize("name", ["denoised", "likelihood"])
@pytest.mark.parametrize("risk", [1.0, 0.3])
def test_a_plan_counts_the_chance_of_an_ending_in_each_state(name, risk):
    moves, values = np.array([[0.8, 0.2], [0.2, 0.8]]), np.zeros((2, 2))
    for _ in range(200):
        values = [1, 2] + 0.9 * np.array([[1, 1], [1, 1 - risk]]) * (moves @ values.max(1))[:, None]
    episodes = psr_gym.collect(Lights(risk), 20_000, seed=0)
    model = LEARNERS[name]().set_params(signals=NO_REWARD).fit(episodes).model_
    agent = psr_agents.PointBased(0.9, random_state=0).fit(model, episodes)
    states, before = model.filter(episodes[:50]), episodes[:50].step_positions
    planned = np.array([agent.q_values(state) for state in states[before]])
    assert np.abs(planned - values[episodes.observation_rows[before, 0]]).mean() < 1


@pytest.mark.parametrize("name", ["spectral", "likelihood"])
def test_a_plan_stops_at_an_ending_that_the_observation_shows(name):
    env = gym.wrappers.TransformReward(gym.make("FrozenLake-v1", is_slippery=False), lambda _: 1.0)
    episodes = psr_gym.collect(env, 10_000, seed=0)
    learner = LEARNERS[name]()
    model = (
        learner.set_params(**{"n_states": None} if name == "likelihood" else {})
        .fit(episodes)
        .model_
    )
    agent = psr_agents.PointBased(0.9, random_state=0).fit(model, episodes)
    assert psr_agents.evaluate(psr_gym.PredictiveState(env, model), agent, 2).mean == 100
