"""`train` finds sparse rewards and distant information, and shares what like actions teach."""

import gymnasium as gym
import numpy as np
import pytest

import psr_gym
from benchmarks.quality.problems import Corridor, Errand, Lock, Maintenance, TMaze, with_noise
from psr_agents import PointBased, Policy, QLearning, Scoring, evaluate, train
from psr_agents.rewards import conditioner
from psr_agents.training.exploring import routes_to_rare_places
from psr_agents.training.methods.base import Task
from psr_agents.training.wandering import Places, Wandering
from psr_gym.data.collect.players import player_of
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv

pytestmark = pytest.mark.filterwarnings("ignore::psr_agents.TrainingWarning")


class Chain(gym.Env):
    """In each of 14 rooms, one of three doors leads on and the others back to the first."""

    observation_space, action_space = gym.spaces.Discrete(15), gym.spaces.Discrete(3)
    doors = np.random.default_rng(0).integers(3, size=14)

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return 0, {}

    def step(self, action):
        self.room = (self.room + 1) * (action == self.doors[self.room])
        return int(self.room), float(self.room == 14), self.room == 14, False, {}


class Boxes(gym.Env):
    """Each of 40 boxes pays 1 the first time that it is opened."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(40)

    def reset(self, *, seed=None, options=None):
        self.opened = []
        return 0, {}

    def step(self, action):
        self.opened.append(action)
        return 0, float(self.opened.count(action) == 1), len(self.opened) == 40, False, {}


@pytest.mark.parametrize("env", [Chain(), TMaze(60)], ids=["chain", "corridor"])
def test_wandering_reaches_what_random_play_does_not_and_routes_lead_back(env):
    rng, random = np.random.default_rng(0), psr_gym.collect(env, 2_500, seed=0)

    class Wanderer:
        def actor(self, player):
            return Wandering(player, Places(random), rng)

    wandered = psr_gym.collect(env, 2_500, Wanderer(), seed=0)
    assert wandered.terminated.any() and not random.terminated.any()

    found = psr_gym.Episodes.concatenate([random] * 20 + [wandered[wandered.terminated][:1]])
    player, endings = player_of(env), []
    for route in routes_to_rare_places(found, rng):
        player.reset(0)
        endings.append([player.step([action])[0].rows[0, 0] for action in route][-1])
    assert max(endings) == env.observation_space.n - 1


def test_a_rare_jackpot_does_not_turn_all_other_rewards_into_losses():
    rewards = np.r_[np.linspace(-0.1, 0, 998), 99.95, 100]
    episodes = psr_gym.Episodes.from_arrays([np.zeros(1_001, int)], rewards=[rewards])
    np.testing.assert_array_equal(conditioner(episodes)(rewards), rewards)


def test_a_plan_among_many_actions_is_as_good_as_one_that_weighs_them_all(monkeypatch):
    pomdp = random_pomdp(8, 40, 4, 0, 3)
    env, model = gym.wrappers.TimeLimit(TabularEnv(pomdp), 30), psr_gym.PSR.from_pomdp(pomdp)
    episodes = psr_gym.collect(env, 1_000, seed=0)

    def values():
        agent = PointBased(0.9, 60, random_state=0).fit(model, episodes)
        return agent.q_values(model.filter(episodes)).max(axis=1).mean()

    shortlisted = values()
    monkeypatch.setattr("psr_agents.point_based.backups._FEW_ACTIONS", 40)
    assert shortlisted == pytest.approx(values(), rel=0.002)


@pytest.mark.slow
def test_what_is_learned_about_one_action_carries_to_the_others(tmp_path):
    train(Boxes(), 2_000, seed=0, methods=[Scoring()]).policy.save(tmp_path / "boxes.psr")
    policy = Policy.load(tmp_path / "boxes.psr")
    assert evaluate(Boxes(), policy, 1).mean == 40  # Random play gets 25.
    assert "kept per action, read at the action considered" in policy.explain()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "optimum"),
    [
        (with_noise(Corridor(12)), 5_000, 1),
        (TMaze(50), 20_000, 4),
        (Lock(), 30_000, 297),
        (Errand(4), 20_000, 1),
    ],
    ids=["noisy corridor", "T-maze", "lock", "errand"],
)
def test_train_reaches_the_optimum(env, steps, optimum):
    assert evaluate(env, train(env, steps, seed=0).policy, 20, seed=1).mean >= 0.95 * optimum


@pytest.mark.slow
def test_an_endless_task_is_planned_for_its_reward_per_step():
    policy = train(Maintenance(), 30_000, seed=0, methods=[QLearning()]).policy
    assert "Kalman filter" in policy.explain()
    # Replacing at the best fixed interval earns -127.
    assert evaluate(Maintenance(), policy, 2, seed=1, max_steps=10_000).mean > -115 * 10_000


@pytest.mark.parametrize("left_out", ["history", "latent"])
def test_a_part_of_the_memory_can_be_left_out(left_out):
    episodes = psr_gym.collect(gym.make("psr_gym/PocMan-v0", maze="micro"), 2_000, seed=0)
    task = Task(episodes, 0.9, np.random.default_rng(0))
    shown = repr(QLearning(**{left_out: False}).learn(task).tracker)
    assert ("History" in shown, "Visits" in shown) == (left_out != "history", left_out != "latent")
