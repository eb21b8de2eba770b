import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psr_agents
import psr_gym
from psr_agents import Agent, PointBased
from psr_gym import PSR
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv


def plan(env, discount, model=None):
    model = model or PSR.from_pomdp(env.unwrapped.pomdp)
    episodes = psr_gym.collect(env, 2_000, seed=0, episode_steps=20)
    return model, PointBased(discount, random_state=0).fit(model, episodes)


def searched_values(pomdp, belief, discount, depth):
    """Each action's value, by expanding every future to `depth`."""
    values = pomdp.rewards[:, :, 0, 0] @ belief
    for action, observation in np.ndindex(pomdp.n_actions * (depth > 1), pomdp.n_observations):
        following = belief @ pomdp.transitions[action] * pomdp.emissions[action, :, observation]
        values[action] += discount * searched_values(pomdp, following, discount, depth - 1).max()
    return values


@settings(max_examples=8)
@given(st.integers(0, 1_000), st.booleans())
def test_values_equal_an_exhaustive_search(seed, dense):
    pomdp = random_pomdp(4, 2, 2, seed)
    exact = PSR.from_pomdp(pomdp)
    model, agent = plan(TabularEnv(pomdp), 0.3, psr_gym.minimise(exact) if dense else exact)
    expected = searched_values(pomdp, pomdp.start, 0.3, 6)
    np.testing.assert_allclose(agent.q_values(model.initial_state), expected, atol=0.01)


def test_it_reaches_the_published_optimum_of_tiger(data_dir):
    model, agent = plan(gym.make("psr_gym/POMDP-v0", path=data_dir / "pomdp/tiger.95.POMDP"), 0.95)
    assert agent.q_values(model.initial_state).max() == pytest.approx(19.371, abs=0.05)


def test_plans_count_only_on_allowed_actions():
    env = gym.make("psr_gym/Torus-v0", size=6, layout_seed=3)
    pomdp, values = env.unwrapped.pomdp, np.zeros(36)
    rewards = np.einsum("ast,ato,asto->as", pomdp.transitions, pomdp.emissions, pomdp.rewards)
    for _ in range(300):
        values = np.where(
            pomdp.action_masks.T, rewards + 0.9 * pomdp.transitions @ values, -99
        ).max(0)
    _, agent = plan(env, 0.9)
    planned = [
        agent.q_values(cell)[mask == 1].max()
        for cell, mask in zip(np.eye(36), pomdp.action_masks, strict=True)
    ]
    np.testing.assert_allclose(planned, values, atol=0.1)


def test_values_stop_at_termination_and_survive_saving(tmp_path):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    episodes = psr_gym.collect(env, 10_000, seed=0)
    model = psr_gym.LikelihoodLearner(effort=0.1, random_state=0).fit(episodes).model_
    PointBased(0.9, random_state=0).fit(model, episodes).save(tmp_path / "agent")
    agent, wrapped = Agent.load(tmp_path / "agent"), psr_gym.PredictiveState(env, model)
    assert agent.q_values(wrapped.reset(seed=0)[0]).max() == pytest.approx(0.9**5, abs=0.05)
    assert psr_agents.evaluate(wrapped, agent, 2, discount=0.9).mean == pytest.approx(0.9**5)
