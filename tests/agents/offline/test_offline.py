"""Policies from logs, and estimates of their values against the true ones."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import psr_gym
from psr_agents import Planning, Policy, TrainingWarning, estimate, evaluate, train_offline
from psr_gym import collect, read_log


class Tiger(gym.Env):
    """Listening costs 1 and is right 85% of the time. A door pays 10; the tiger's costs 100."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = int(self.np_random.integers(2)), 0
        return 2, {}

    def step(self, action):
        self.time += 1
        if action == 2:
            return self.side ^ int(self.np_random.random() > 0.85), -1.0, False, self.time == 40, {}
        reward, self.side = -100.0 if action == self.side else 10.0, int(self.np_random.integers(2))
        return 2, reward, False, self.time == 40, {}


def mostly_listening(seed):
    rng = np.random.default_rng(seed)
    return lambda seen, info: rng.choice(3, p=[0.15, 0.15, 0.7])


@pytest.fixture(scope="module")
def log():
    return collect(Tiger(), 8_000, mostly_listening(0), seed=0)


@pytest.mark.slow
def test_the_policy_is_good_and_its_interval_holds(log, tmp_path):
    result = train_offline(log, seed=0, discount=0.95)
    result.policy.save(tmp_path / "policy.psr")
    earned = evaluate(
        Tiger(), Policy.load(tmp_path / "policy.psr"), 500, seed=1, discount=0.95
    ).mean
    assert earned > 8  # The optimum over 40 steps is 16.4, and the log earns about -250.
    assert result.value.interval[0] < earned < result.value.interval[1] < earned + 80
    assert result.logged_value.mean == pytest.approx(log.returns(0.95).mean())
    assert "is better than the logged" in str(result) and "assumes that the log holds" in str(
        result
    )


def test_estimates_hold_the_exact_values_of_simple_policies(log):
    for policy, exact in (None, 40 * (-1 - 45 - 45) / 3), (lambda seen, info: 2, -40):
        value = estimate(policy, log[:60])
        assert value.interval[0] < exact < value.interval[1] < exact + 300
        assert "assumes" in repr(value)


def test_a_policy_that_leaves_the_logs_support_gets_no_figure():
    rng = np.random.default_rng(0)
    cautious = collect(Tiger(), 2_000, lambda seen, info: rng.choice([0, 2]), seed=0)
    value = estimate(lambda seen, info: 1, cautious)
    assert np.isnan(value.mean) and "support" in repr(value)


def test_an_action_that_the_log_never_tried_in_a_state_is_not_taken_there():
    """Each action costs 1 or 2, so one that was never tried could pass for the best."""
    rng = np.random.default_rng(0)
    rooms = rng.integers(2, size=3_000)
    actions = np.where(rooms, rng.choice(["a", "b", "c"], 3_000), rng.choice(["a", "b"], 3_000))
    costs = {"a": -2, "b": -1, "c": 5}
    table = {"episode": np.arange(3_000) // 10, "observation": rooms, "action": actions}
    episodes = read_log(pd.DataFrame(table | {"reward": [*map(costs.get, actions)]}))
    policy = train_offline(episodes, seed=0, discount=0.5, methods=[Planning()]).policy
    running = {
        "episode": [0, 0, 1, 1],
        "observation": [1, 0, 0, 1],
        "action": ["a", None] * 2,
        "reward": [-2, None] * 2,
    }
    advice = policy.advise(read_log(pd.DataFrame(running), like=episodes))
    assert advice["action"].tolist() == ["b", "c"]
    assert advice["value of c"].isna().tolist() == [True, False]
    one_ended = pd.DataFrame(running | {"action": ["a"] * 3 + [None], "reward": [-2] * 3 + [None]})
    one_ended["terminated"] = [False, True, False, False]
    assert policy.advise(read_log(one_ended, like=episodes)).index.tolist() == [1]
    named = pd.DataFrame(running).assign(episode=["old", "old", "new", "newer"], action=None)
    named = named.assign(action=["a", None, None, None], reward=[-2, None, None, None])
    by_name = policy.advise(named, like=episodes)["action"]
    assert by_name.to_dict() == {"old": "b", "new": "b", "newer": "c"}


@pytest.mark.slow
def test_a_policy_that_remembers_more_than_the_model_wins_but_gets_no_false_figure():
    rng = np.random.default_rng(0)
    cards, guesses = rng.integers(4, size=(150, 41)), rng.integers(4, size=(150, 40))
    paid = (guesses == np.roll(cards, 9, axis=1)[:, :40]) * (np.arange(40) >= 9)
    with pytest.warns(TrainingWarning, match="fails its check"):
        result = train_offline(psr_gym.Episodes.from_arrays(cards, guesses, paid), seed=0)
    assert "9 steps ago" in result.policy.explain()
    assert np.isnan(result.value.mean) and "cannot say" in result.verdict


def test_a_log_that_cannot_tell_policies_apart_says_so():
    rng = np.random.default_rng(0)
    table = {
        "observation": 0,
        "action": rng.integers(2, size=1_500),
        "reward": rng.integers(2, size=1_500),
    }
    with pytest.warns(TrainingWarning, match="stretches"):
        result = train_offline(read_log(pd.DataFrame(table)), seed=0, methods=[Planning()])
    assert result.value.scale == "reward per step" and "cannot tell" in result.verdict


def test_logs_that_are_unfit_are_refused(log):
    with pytest.raises(ValueError, match="at least 10 steps"):
        train_offline(log[:1].beginnings(np.array([9])))
    with pytest.raises(ValueError, match="with rewards"):
        train_offline(read_log(pd.DataFrame({"observation": [0, 1], "action": [0, 1]})))


def test_inputs_count_if_they_matter_and_do_no_harm_if_not():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"episode": np.arange(800) // 8, "observation": rng.integers(2, size=800)})
    log["action"], log["age"] = rng.integers(2, size=800), rng.normal(50, 10, 800)
    log["kind"] = rng.integers(2, size=100).repeat(8)
    log["reward"] = (log.action == log.kind) * 1
    episodes = read_log(log, inputs="age,kind", complete=True)
    result = train_offline(episodes, seed=0, methods=[Planning()])
    values = result.policy.action_values(episodes)[episodes.step_positions]
    assert np.isfinite(values).all() and np.mean(values.argmax(axis=1) == log.kind) > 0.98
    assert result.value.interval[0] < 8 < result.value.interval[1] + 0.5


class Contrary(Planning):
    def learn(self, task):
        upside_down = replace(task.episodes, rewards=-task.episodes.rewards)
        return super().learn(replace(task, episodes=upside_down))


def test_a_policy_that_is_worse_than_its_log_gives_way_to_the_logged_behaviour(tmp_path):
    actions = (np.random.default_rng(0).random((200, 5)) < 0.7) * 1
    log = psr_gym.Episodes.from_arrays(np.zeros((200, 6), int), actions, rewards=actions)
    with pytest.warns(TrainingWarning, match="worse than the log"):
        result = train_offline(log, seed=0, methods=[Contrary()])
    result.policy.save(tmp_path / "policy.psr")
    policy = Policy.load(tmp_path / "policy.psr")
    assert np.mean([policy.act(0) for _ in range(1_000)]) == pytest.approx(0.7, abs=0.1)
    assert result.value.interval[0] < 3.5 < result.value.interval[1]
