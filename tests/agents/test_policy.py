"""A policy is one file that acts on raw observations."""

import pickle
import subprocess
import sys
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest

import psr_gym
from benchmarks.quality.problems import Corridor, Maintenance
from psr_agents import Agent, FittedQ, Planning, PointBased, Policy, QLearning, Task, evaluate
from psr_gym import PredictiveState, collect


def torus(**options):
    return gym.make("psr_gym/Torus-v0", size=4, max_episode_steps=30, slip=0.2, **options)


def learned(env, method, steps=600):
    return method.learn(Task(collect(env, steps, seed=0), 0.9, np.random.default_rng(0)))


def trees(env):
    data = collect(env, 300, seed=0)
    window = psr_gym.Window.of(data, 2)
    return Policy(window, FittedQ(3, 3, random_state=0).fit(window.track(data)))


MAKERS = {
    "planner on a torus": (torus, lambda env: learned(env, Planning())),
    "planner on a machine": (Maintenance, lambda env: learned(env, Planning(effort=0.01))),
    "network on a machine": (Maintenance, lambda env: learned(env, QLearning())),
    "trees on a torus": (torus, trees),
}


@pytest.fixture(scope="module", params=MAKERS)
def case(request):
    make_env, make_policy = MAKERS[request.param]
    return make_env(), make_policy(make_env())


def control_loop(env, policy, steps):
    (observation, info), reward, actions = env.reset(seed=5), None, []
    policy.reset()
    while len(actions) < steps:
        actions.append(policy.act(observation, reward, info.get("action_mask")))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        if terminated or truncated:
            observation, info = env.reset()
            policy.reset()
    return actions


def test_it_acts_as_the_wrapped_agent_does_also_from_its_file(case, tmp_path):
    env, policy = case
    expected = collect(PredictiveState(env, policy.tracker), 100, policy.agent, seed=5)
    policy.save(tmp_path / "policy.psr")
    for each in policy, Policy.load(tmp_path / "policy.psr"), pickle.loads(pickle.dumps(policy)):
        assert control_loop(env, each, 100) == expected.action_indices.tolist()
        assert np.array_equal(
            collect(env, 100, each, seed=5).action_indices, expected.action_indices
        )


def test_loading_and_acting_import_nothing_heavy(case, tmp_path):
    case[1].save(tmp_path / "policy.psr")
    program = """import sys, psr_agents
policy = psr_agents.Policy.load("policy.psr")
for _ in range(2):
    policy.act(policy.tracker.observation_layout.space.sample(), reward=0.0)
policy.explain()
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert not {"sklearn", "pandas", "matplotlib"} & set(loaded.split())


def exact_policy(env):
    model = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp, action_mask=False)
    return Policy(model, PointBased(random_state=0).fit(model, collect(env, 300, seed=0)))


def test_it_follows_the_action_that_was_really_applied_and_bears_missing_readings():
    env = torus(concentration=1.0)
    policy, pomdp, (episode,) = exact_policy(env), env.unwrapped.pomdp, collect(env, 25, seed=3)
    belief = pomdp.start
    policy.act(episode.observations[0])
    for time, (applied, seen) in enumerate(
        zip(episode.actions, episode.observations[1:], strict=True)
    ):
        reading = (seen, None, np.nan)[time % 3]
        belief = belief @ pomdp.transitions[applied]
        belief = belief * (pomdp.emissions[applied, :, seen] if time % 3 == 0 else 1)
        belief /= belief.sum()
        assert policy.act(reading, applied=applied) == policy.agent.act(belief)


def test_a_missing_sensor_or_reward_is_carried_through():
    policy, (observation, _) = learned(Maintenance(), QLearning()), Maintenance().reset(seed=0)
    policy.act(observation)
    policy.act(observation, -1_500)
    twin = deepcopy(policy)
    for gap in observation | {"vibration": None}, observation | {"temperature": [np.nan]}, None:
        assert policy.act(gap, np.nan) == twin.act(observation, -1_500)


def test_a_policy_that_needs_rewards_says_so_and_a_refusal_changes_nothing():
    policy, (observation, _) = learned(Maintenance(), QLearning()), Maintenance().reset(seed=0)
    assert policy.needs_rewards and "It needs the reward" in policy.explain()
    assert all(name in policy.explain() for name in ("vibration", "temperature", "reward"))
    policy.act(observation)
    twin = deepcopy(policy)
    for bad, cause in [
        ((observation,), "needs the reward"),
        ((observation | {"load": 7}, 0), "'load', the value 7"),
        ((observation, 0, [1, 1]), "mask"),
        ((observation, 0, None, 9), "action 9"),
        ((observation, np.inf), "infinite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            policy.act(*bad)
    assert policy.act(observation, 0) == twin.act(observation, 0)
    assert not learned(torus(), Planning()).needs_rewards  # The colour tells the reward.


def test_an_agent_is_refused_another_model_of_the_same_width(tmp_path):
    env = torus()
    own, other = exact_policy(env), exact_policy(torus(layout_seed=1))
    own.agent.save(tmp_path / "agent")
    own.tracker.save(tmp_path / "model")
    agent = Agent.load(tmp_path / "agent")
    assert evaluate(PredictiveState(env, tmp_path / "model"), agent, 2).mean > 0
    with pytest.raises(ValueError, match="another model"):
        evaluate(PredictiveState(env, other.tracker), agent, 2)
    with pytest.raises(ValueError, match="another model"):
        Policy(other.tracker, agent)
    with pytest.raises(ValueError, match="observation space"):
        evaluate(Corridor(), own)


def test_importing_the_agents_registers_the_environments():
    program = "import gymnasium, psr_agents; gymnasium.make('psr_gym/Torus-v0')"
    subprocess.run([sys.executable, "-c", program], check=True)
