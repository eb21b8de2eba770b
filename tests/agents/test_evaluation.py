import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from psr_agents import evaluate


def walk_into_the_wall(observation, info):
    return 3


def test_an_endless_episode_is_cut_and_counted():
    result = evaluate(gym.make("CliffWalking-v1"), walk_into_the_wall, episodes=2)
    assert (result.mean, result.n_cut) == (-10_000, 2)
    assert "2 cut" in str(result)


def test_the_environments_own_limit_is_respected_however_long():
    env = gym.wrappers.TimeLimit(gym.make("CliffWalking-v1"), 10_500)
    result = evaluate(gym.Wrapper(env), walk_into_the_wall, episodes=1)
    assert (result.mean, result.n_cut, result.margin) == (-10_500, 0, np.inf)


def test_the_first_reward_is_not_discounted():
    env = gym.make("CliffWalking-v1")
    result = evaluate(env, walk_into_the_wall, episodes=2, discount=0.5, max_steps=3)
    assert (result.mean, result.undiscounted.mean) == (-1.75, -3)


def test_the_interval_is_students_and_a_seed_repeats_it():
    first, again, other = (evaluate(gym.make("CartPole-v1"), None, 8, seed) for seed in (0, 0, 1))
    expected = stats.ttest_1samp(first.returns, 0).confidence_interval()
    assert first.interval == pytest.approx(tuple(expected))
    assert first.margin > 0
    assert first.returns.tolist() == again.returns.tolist() != other.returns.tolist()


def test_random_play_keeps_to_the_mask():
    result = evaluate(gym.make("Taxi-v4", max_episode_steps=20), None, episodes=5, seed=0)
    assert result.returns.min() >= -20  # A masked pick-up would cost 10.


def test_a_policy_is_reset_before_each_episode():
    class CliffAfterOneStep:
        def reset(self):
            self.moves = iter([3, 1])

        def __call__(self, observation, info):
            return next(self.moves)

    result = evaluate(gym.make("CliffWalking-v1"), CliffAfterOneStep(), 3, max_steps=2)
    assert result.returns.tolist() == [-101] * 3


@pytest.mark.parametrize("bad", [{"episodes": 0}, {"discount": 2}, {"max_steps": 0}, {"seed": -1}])
def test_names_a_nonsensical_argument(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        evaluate(gym.make("CartPole-v1"), None, **bad)
