import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import psr_gym
from psr_agents import Agent, FittedQ, evaluate
from psr_gym import Episodes


def single_steps(states, actions, rewards, following=None, terminated=True, **options):
    following = states if following is None else following
    return Episodes.from_arrays(
        [np.array(pair) for pair in zip(states, following, strict=True)],
        np.reshape(actions, (-1, 1)),
        np.reshape(rewards, (-1, 1)),
        np.broadcast_to(terminated, len(states)),
        **options,
    )


def small(**options):
    return FittedQ(**{"n_estimators": 3, "n_jobs": 1, "random_state": 0} | options)


@given(seed=st.integers(0, 10**6), n_builds=st.sampled_from([None, 1, 2]))
def test_values_equal_value_iteration_on_the_empirical_model(seed, n_builds):
    rng = np.random.default_rng(seed)
    states, actions = np.divmod(np.arange(15).repeat(3), 3)
    following, ended = rng.integers(5, size=45), rng.random(45) < 0.2
    rewards, masks = rng.integers(-1, 2, 45), rng.random((5, 3)) < 0.6
    masks[np.arange(5), rng.integers(3, size=5)] = True
    pairs = masks[np.column_stack([states, following])]
    episodes = single_steps(states, actions, rewards, following, ended, action_masks=pairs)
    agent = small(n_iterations=4, discount=0.9, n_builds=n_builds, min_samples_split=2)
    agent.fit(episodes)

    exact = np.zeros((5, 3))
    for _ in range(4):
        ahead = np.where(masks, exact, -np.inf).max(axis=1)[following] * ~ended
        exact = (rewards + 0.9 * ahead).reshape(5, 3, 3).mean(axis=2)
    np.testing.assert_allclose([agent.q_values([state]) for state in range(5)], exact, atol=1e-7)


@pytest.mark.parametrize(("terminated", "value"), [(True, 1.0), (False, 2.0)])
def test_values_stop_at_termination_but_not_at_truncation(terminated, value):
    agent = small(discount=0.5).fit(single_steps([0], [0], [1.0], terminated=terminated))
    assert agent.q_values([0]) == pytest.approx([value])


def test_finds_the_shortest_path_when_every_step_pays_the_same():
    env = gym.make("FrozenLake-v1", desc=["SFF", "FFF", "FFG"], is_slippery=False)
    env = gym.wrappers.TransformReward(env, lambda _: -1.0)
    agent = small().fit(psr_gym.collect(env, 3_000, seed=0))
    assert evaluate(env, agent, episodes=1).mean == -4


def test_plans_on_predictive_states_far_better_than_on_observations():
    env = gym.make("psr_gym/Torus-v0", max_episode_steps=200, layout_seed=3)
    model = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp)
    wrapped, episodes = psr_gym.PredictiveState(env, model), psr_gym.collect(env, 3_000, seed=0)
    with_memory = evaluate(wrapped, small().fit(model.track(episodes)), 5, seed=0)
    without = evaluate(env, small().fit(episodes), 5, seed=0)
    assert with_memory.interval[0] > without.interval[1]


def test_never_takes_a_masked_action_unless_none_is_allowed():
    space = spaces.Discrete(4, start=5)
    agent = small().fit(single_steps([0] * 3, [5, 6, 7], [1, 3, 2], action_space=space))
    masks = None, [1, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]
    assert [agent.act(0, mask) for mask in masks] == [6, 7, 8, 6]


@pytest.mark.parametrize("width", [1, 20])
def test_does_not_prefer_an_action_untried_in_like_states(width):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(600, width))
    actions = (states[:, 0] > 0).astype(int)
    episodes = single_steps(states, actions, np.where(actions, -1.0, 10.0))
    fresh = rng.normal(size=(200, width))
    fresh[:, 0] = np.abs(fresh[:, 0]) + 0.7
    cautious, bold = small().fit(episodes), small(cautious=False).fit(episodes)
    assert np.mean([cautious.act(state) for state in fresh]) > 0.9
    assert not any(bold.act(state) for state in fresh)


def test_one_demonstration_is_followed_although_quitting_looks_cheaper():
    route = [0] + [1] * 11 + [2]
    cells = [36, *range(24, 36), 47]
    env = gym.make("CliffWalking-v1")
    given_spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    log = Episodes.from_arrays([cells], [route], [[-1] * 13], [True], **given_spaces)
    assert evaluate(env, small().fit(log), episodes=1, max_steps=50).mean == -13


def test_an_untried_action_does_not_inflate_earlier_values():
    log = single_steps([0, 1, 2], [0, 0, 1], [0, 1, 100], [1, 1, 2], [False, True, True])
    agent = small(discount=0.5, min_samples_split=2).fit(log)
    assert agent.q_values([0])[0] == pytest.approx(0.5)


def test_what_stands_in_for_a_missing_observation_has_no_effect():
    def values(placeholder):
        seen = [[placeholder, 0, 1, 2, placeholder]]
        log = Episodes.from_arrays(seen, [[0, 0, 0, 0]], [[50, 1, 2, 4]])
        log = replace(log, missing=np.array([True, False, False, False, True]))
        agent = small(n_iterations=2, discount=0.5, min_samples_split=2).fit(log)
        return [agent.q_values([state])[0] for state in range(3)]

    assert values(0) == values(2) == pytest.approx([1 + 2 / 2, 2 + 4 / 2, 4 + 3 / 2])


def test_reads_nested_observations_and_returns_compound_actions():
    space = spaces.Dict(cue=spaces.Discrete(2), rest=spaces.Tuple([spaces.Box(0, 1, (2,))]))
    rng = np.random.default_rng(0)
    cues, actions = rng.integers(2, size=401), rng.integers(2, size=(400, 2))
    seen = {"cue": cues, "rest": (rng.random((401, 2)),)}
    rewards = (actions[:, 0] == cues[:-1]) + 1.0 * (actions[:, 1] != cues[:-1])
    log = Episodes.from_arrays(
        [seen], [actions], [rewards], observation_space=space, action_space=spaces.MultiBinary(2)
    )
    agent = small(discount=0).fit(log)
    chosen = [agent.act({"cue": cue, "rest": ([0.5, 0.5],)}).tolist() for cue in (0, 1)]
    assert chosen == [[0, 1], [1, 0]]


@pytest.fixture(scope="module")
def cart_pole():
    return psr_gym.collect(gym.make("CartPole-v1"), 400, seed=0)


def values_on(episodes, agent):
    return np.array([agent.q_values(row) for row in episodes.observation_rows[:40]])


def test_the_seed_alone_decides_the_result(cart_pole):
    agents = small(), clone(small(n_jobs=2)), small(random_state=1)
    first, threaded, other = (values_on(cart_pole, agent.fit(cart_pole)) for agent in agents)
    np.testing.assert_array_equal(first, threaded)
    assert not np.array_equal(first, other)


def test_a_saved_agent_acts_the_same_in_a_fresh_process(cart_pole, tmp_path):
    agent, path = small().fit(cart_pole), tmp_path / "agent.psr"
    agent.save(path)
    np.testing.assert_array_equal(
        values_on(cart_pole, Agent.load(path)), values_on(cart_pole, agent)
    )
    code = "import sys, psr_agents; print(psr_agents.Agent.load(sys.argv[1]).act([0, 0, 0.1, 1]))"
    printed = subprocess.check_output([sys.executable, "-c", code, path])
    assert int(printed) == agent.act([0, 0, 0.1, 1])


def test_refuses_a_file_whose_trees_do_not_fit_its_spaces(cart_pole, tmp_path):
    agent = small().fit(cart_pole)
    agent.actions_ = np.array([0, 2])
    agent.save(tmp_path / "agent.psr")
    with pytest.raises(ValueError, match=r"agent\.psr.*do not fit"):
        FittedQ.load(tmp_path / "agent.psr")


@pytest.mark.parametrize("observation", [[0.0] * 3, [0.0] * 5, [np.nan] * 4, "left", {}, None])
def test_refuses_an_observation_that_does_not_fit(cart_pole, observation):
    with pytest.raises(ValueError, match="observation"):
        small(n_iterations=1).fit(cart_pole).act(observation)


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_iterations", 0), ("n_estimators", 2.5), ("discount", 1.1), ("n_builds", 0)],
)
def test_names_a_nonsensical_parameter(cart_pole, name, value):
    with pytest.raises(ValueError, match=name):
        small(**{name: value}).fit(cart_pole)


def test_must_be_fitted_first(tmp_path):
    with pytest.raises(ValueError, match="call fit"):
        FittedQ().act(0)
    with pytest.raises(ValueError, match="call fit"):
        FittedQ().save(tmp_path / "agent.psr")
