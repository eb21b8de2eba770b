"""Latent states against enumeration of all paths, and forecasts against sampling."""

from itertools import product

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psr_agents
import psr_gym
from psr_gym import PSR, Episodes, collect, read_log
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.pomdp.reader import read_pomdp
from psr_gym.envs.tabular import TabularEnv


def known(seed, steps=4):
    pomdp = random_pomdp(3, 2, 3, seed)
    return pomdp, PSR.from_pomdp(pomdp), gym.wrappers.TimeLimit(TabularEnv(pomdp), steps)


@settings(deadline=None, max_examples=20)
@given(st.integers(0, 1_000))
def test_smoothing_and_decoding_agree_with_all_paths(seed):
    pomdp, model, env = known(seed)
    episodes = collect(env, 8, seed=seed)
    smoothed, decoded = model.latent.smooth(episodes), model.latent.decode(episodes)
    paths = np.array([*product(range(3), repeat=5)])
    for first, (seen, actions, *_) in zip(episodes.first_positions, episodes, strict=True):
        odds = pomdp.start[paths[:, 0]] * pomdp.reset_emissions[paths[:, 0], seen[0]]
        odds *= pomdp.transitions[actions, paths[:, :-1], paths[:, 1:]].prod(axis=1)
        odds *= pomdp.emissions[actions, paths[:, 1:], seen[1:]].prod(axis=1)
        marginals = np.tensordot(odds / odds.sum(), np.eye(3)[paths], 1)
        np.testing.assert_allclose(smoothed[first : first + 5], marginals, atol=1e-9)
        assert odds[(paths == decoded[first : first + 5]).all(axis=1)] == pytest.approx(odds.max())


def test_tables_and_the_exported_file_hold_the_model(tmp_path):
    pomdp, model, _ = known(0)
    np.testing.assert_allclose(model.latent.transitions().loc["1"], pomdp.transitions[1])
    np.testing.assert_allclose(
        model.latent.emissions().loc["1"].iloc[:, :3], pomdp.emissions[1], atol=1e-12
    )
    model.latent.save_pomdp(tmp_path / "model.POMDP", 0.9)
    again = read_pomdp(tmp_path / "model.POMDP")
    np.testing.assert_allclose(again.transitions, pomdp.transitions, atol=1e-8)
    np.testing.assert_allclose(again.emissions[..., :3], pomdp.emissions, atol=1e-8)
    np.testing.assert_allclose(again.rewards[..., 0, 0], model.reward_vectors, atol=1e-8)


def test_a_model_without_latent_states_says_how_to_get_them():
    model = psr_gym.SpectralLearner(rank=2).fit(collect(known(0, 20)[2], 500, seed=0)).model_
    with pytest.raises(ValueError, match="states="):
        model.latent.transitions()


def test_a_forecast_under_given_actions_is_the_true_one():
    pomdp, model, env = known(1)
    case, actions = collect(env, 3, seed=0), [1, 0, 1]
    belief, table = model.filter(case)[-1], model.forecast(case, actions)
    for step, action in enumerate(actions, 1):
        assert table.loc[step, "expected reward"] == pytest.approx(
            belief @ model.reward_vectors[action]
        )
        belief = belief @ pomdp.transitions[action]
        np.testing.assert_allclose(
            table.loc[step, "P(0)":"P(2)"], belief @ pomdp.emissions[action], atol=1e-9
        )
    sampled = model.forecast(case, policy=lambda seen, info: 1, steps=3, seed=0)
    np.testing.assert_allclose(sampled, model.forecast(case, [1] * 3), atol=0.04)


@pytest.fixture(scope="module")
def tickets():
    """A ticket is opened, waits a while, and is closed. One in ten closings is not the last."""
    rng, rows = np.random.default_rng(0), []
    for case in range(400):
        steps = ["open", *["wait"] * rng.geometric(0.5), *["close"] * rng.geometric(0.9)]
        rows += [(case, step) for step in steps]
    log = pd.DataFrame(rows, columns=["episode", "observation"])
    return psr_gym.learn(read_log(log, complete=True), seed=0, states=4)


def running(model, *steps):
    return read_log(pd.DataFrame({"episode": 0, "observation": steps}), like=model)


def test_the_end_and_the_steps_left_of_a_running_case(tickets):
    case = running(tickets, "open", "wait", "close")
    np.testing.assert_allclose(tickets.predict_end(case), [0, 0, 0.9], atol=0.04)
    np.testing.assert_allclose(tickets.predict_length(case), [4.11, 3.11, 1.11], atol=0.2)
    table = tickets.forecast(running(tickets, "open", "wait"), steps=60)
    assert table.loc[1, "P(close)"] == pytest.approx(0.5, abs=0.05)
    assert table["P(running)"].sum() == pytest.approx(tickets.predict_length(case)[1], rel=0.01)


def test_samples_go_on_from_a_prefix(tickets):
    drawn = tickets.sample(1_000, seed=0, prefix=running(tickets, "open", "wait", "close"))
    assert {episode.observations[0] for episode in drawn} == {"close"}
    assert drawn.lengths.mean() == pytest.approx(1.11, abs=0.07)


def test_an_exported_model_ends_in_a_state_of_its_own(tickets, tmp_path):
    tickets.latent.save_pomdp(tmp_path / "tickets.POMDP")
    pomdp = read_pomdp(tmp_path / "tickets.POMDP")
    assert pomdp.state_names[-1] == "ended"
    going_on = pomdp.transitions[0, :-1, :-1]
    steps = pomdp.start[:-1] @ np.linalg.solve(
        np.eye(len(going_on)) - going_on, np.ones(len(going_on))
    )
    assert steps == pytest.approx(4.11, abs=0.2)


@pytest.mark.parametrize("planner", ["point-based", "fitted-q", "policy"])
def test_a_planner_acts_in_its_own_model(planner):
    _, model, env = known(2, 30)
    data = collect(env, 2_000, seed=0)
    agent = psr_agents.PointBased(0.9, 30, random_state=0).fit(model, data)
    if planner == "fitted-q":
        agent = psr_agents.FittedQ(10, 5, 0.9, random_state=0).fit(model.track(data))
    drawn = model.sample(200, psr_agents.Policy(model, agent) if planner == "policy" else agent, 0)
    expected = agent.q_values(model.transform(drawn)[drawn.step_positions]).argmax(axis=1)
    np.testing.assert_array_equal(drawn.action_indices, expected)


@pytest.mark.parametrize(
    "learn",
    [psr_gym.learn, lambda data, seed: psr_gym.GaussianLearner(random_state=seed).fit(data).model_],
)
def test_the_states_behind_gaussian_readings_are_counted_and_found(learn, tmp_path):
    rng = np.random.default_rng(0)
    states = (rng.random((10, 200)) < 0.1).cumsum(axis=1) % 3
    readings = np.array([[0, 0], [3, 0], [0, 3]])[states] + rng.normal(size=(10, 200, 2))
    episodes = Episodes.from_arrays(1e4 + readings * [1, 1e-3])
    learn(episodes, 0).save(tmp_path / "model")
    model = psr_gym.load(tmp_path / "model")
    assert model.rank == 3
    counts = pd.crosstab(model.latent.decode(episodes), states.ravel())
    assert counts.max(axis=1).sum() > 0.98 * states.size  # A reading alone tells 0.91 of them.
