import gymnasium as gym
import numpy as np
import pytest

import psr_agents
import psr_gym

pytestmark = pytest.mark.slow


class Counted(gym.Wrapper):
    """Counts steps, and presses Ctrl-C at one of them."""

    def __init__(self, env, interrupt_at=None):
        super().__init__(env)
        self.steps, self.interrupt_at = 0, interrupt_at

    def step(self, action):
        self.steps += 1
        if self.steps == self.interrupt_at:
            raise KeyboardInterrupt
        return self.env.step(action)


class RepeatFirst(gym.Env):
    """Pays at the tenth step for naming the first of ten random symbols."""

    observation_space = gym.spaces.Discrete(3, start=-1)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first, self.time = int(self.np_random.integers(-1, 2)), 0
        return self.first, {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.first) / 10
        return int(self.np_random.integers(-1, 2)), reward, self.time == 10, False, {}


def earned(env, result, episodes=20):
    return psr_agents.evaluate(result.wrap(env), result.agent, episodes, seed=1).mean


def test_it_finds_the_best_route_on_a_torus():
    env = gym.make("psr_gym/Torus-v0", size=6, layout_seed=11, max_episode_steps=200)
    pomdp, values = env.unwrapped.pomdp, np.zeros(36)
    rewards = np.einsum("ast,ato,asto->as", pomdp.transitions, pomdp.emissions, pomdp.rewards)
    for _ in range(200):
        values = np.where(pomdp.action_masks.T, rewards + pomdp.transitions @ values, -1e9).max(0)
    assert earned(env, psr_agents.train(env, 6_000, seed=0)) > 0.9 * pomdp.start @ values


def test_it_remembers_the_first_observation():
    env = RepeatFirst()
    assert earned(env, psr_agents.train(env, 4_000, seed=0)) == pytest.approx(1)


def test_memory_costs_nothing_without_a_step_limit():
    env = gym.make("CliffWalking-v1")
    assert earned(env, psr_agents.train(env, 15_000, seed=0), 1) >= -15


@pytest.mark.parametrize("steps", [10, 11, 37, 450, 2_001])
@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CartPole-v1"])
def test_it_stays_within_its_budget(env_id, steps):
    env, seen = Counted(gym.make(env_id)), []
    result = psr_agents.train(env, steps, seed=0, progress=seen.append)
    assert 0.9 * steps <= env.steps == result.episodes.n_steps == seen[-1] <= steps
    assert [point.steps for point in result.curve] == sorted(point.steps for point in result.curve)
    assert np.isfinite(earned(env, result, 1))


def test_the_same_seed_gives_the_same_result():
    env = gym.make("psr_gym/Torus-v0", size=5, max_episode_steps=50)
    first, second = (psr_agents.train(env, 1_000, seed=3) for _ in range(2))
    assert first.curve == second.curve


def test_ctrl_c_keeps_the_best_so_far(tmp_path):
    result = psr_agents.train(Counted(RepeatFirst(), interrupt_at=3_000), 6_000, seed=0)
    assert result.interrupted
    result.model.save(tmp_path / "model")
    wrapped = psr_gym.PredictiveState(RepeatFirst(), tmp_path / "model")
    assert psr_agents.evaluate(wrapped, result.agent, 20, seed=1).mean > 0.85


def test_ctrl_c_before_any_result_is_passed_on():
    with pytest.raises(KeyboardInterrupt):
        psr_agents.train(Counted(RepeatFirst(), interrupt_at=5), 6_000)


class Noise(gym.Env):
    """Forty random bits, of which the first says what pays."""

    observation_space = gym.spaces.MultiBinary(40)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=40, dtype=np.int8)
        return self.bits, {}

    def step(self, action):
        reward = float(action == self.bits[0])
        return self.reset()[0], reward, False, False, {}


def test_observations_that_never_repeat_leave_the_network_to_it():
    env = gym.wrappers.TimeLimit(Noise(), 10)
    result = psr_agents.train(env, 20_000, seed=0, discount=0.5)
    assert earned(env, result) > 9


class Unpredictable(gym.Env):
    """Pays for each action not yet taken in the episode, which is too much to learn quickly."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(60)

    def reset(self, *, seed=None, options=None):
        self.taken = []
        return 0, {}

    def step(self, action):
        self.taken.append(action)
        return 0, float(self.taken.count(action) == 1), len(self.taken) == 40, False, {}


def test_it_is_no_worse_than_random_play(tmp_path):
    env = Unpredictable()
    result = psr_agents.train(env, 2_500, seed=0)
    result.agent.save(tmp_path / "agent")
    agent = psr_agents.Agent.load(tmp_path / "agent")
    assert psr_agents.evaluate(result.wrap(env), agent, 30).mean > 28  # Random play earns 29.4.
