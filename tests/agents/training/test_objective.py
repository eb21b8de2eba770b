"""`train` maximises what users look at, and says truly what it reached."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psr_gym
from benchmarks.quality.problems import Corridor, FirstChoice, Maintenance, late_bill, patience
from psr_agents import TrainingWarning, Value, evaluate, train
from psr_agents.rewards import conditioner, usual_wait
from psr_agents.training.objective import Objective

pytestmark = pytest.mark.filterwarnings("ignore::psr_agents.TrainingWarning")


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.999, None])
def test_a_bill_at_the_end_of_long_episodes_counts(discount):
    result = train(late_bill(), 20_000, seed=0, discount=discount)
    assert evaluate(late_bill(), result.policy, 2).mean == 100
    assert result.value.mean == pytest.approx(100 * (discount or 1) ** 499)


@pytest.mark.slow
@pytest.mark.parametrize(("discount", "earned"), [(None, 10), (0.9, 1)])
def test_it_waits_for_a_larger_reward_unless_told_to_discount(discount, earned):
    result = train(patience(), 5_000, seed=0, discount=discount)
    assert evaluate(patience(), result.policy, 20).mean == earned == result.value.mean
    assert result.method != "Random play"


@pytest.mark.slow
def test_the_horizon_covers_a_small_gain_far_ahead():
    env = FirstChoice([(1, 0, 1), (0, 1.3, 150)])
    assert evaluate(env, train(env, 10_000, seed=0).policy, 3).mean == 1.3


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"offset": 1e5}, {"offset": -1e5}, {"pitfall": 1e6}], ids=str)
def test_huge_rewards_do_not_drown_the_one_that_matters(options):
    env = Corridor(**options)
    returns = evaluate(env, train(env, 4_000, seed=0).policy, 50, seed=1).returns
    assert (returns - 5 * env.offset == 1).all()


@pytest.mark.slow
def test_on_an_endless_machine_it_returns_the_best_that_it_found():
    result = train(Maintenance(), 20_000, seed=0)
    truth = evaluate(Maintenance(), result.policy, 1, seed=1, max_steps=20_000).mean / 20_000
    assert result.value.scale == "reward per step"
    assert truth > -200  # Never maintaining costs 436 a step.
    assert result.value.interval[0] < truth < result.value.interval[1]


@pytest.mark.slow
def test_the_curve_and_the_value_share_the_scale_of_whole_episodes():
    env = gym.make("psr_gym/Torus-v0", size=6)
    result = train(env, 20_000, seed=0)
    truth = evaluate(env, result.policy, 5, seed=1).mean
    assert max(point.mean_return for point in result.curve) == pytest.approx(truth, rel=0.05)
    assert result.value.mean == pytest.approx(truth, rel=0.05)


class Swapping(Corridor):
    def __init__(self, at):
        super().__init__()
        self.left = at

    def step(self, action):
        self.left -= 1
        self.swapped = self.left < 0
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("at", [4_000, 6_000])
def test_after_a_change_the_latest_behaviour_decides_and_it_is_said(at):
    with pytest.warns(TrainingWarning, match="environment changed"):
        result = train(Swapping(at), 8_000, seed=0)
    assert evaluate(Swapping(0), result.policy, 50, seed=1).mean == 1 == result.value.mean


@pytest.mark.parametrize(("reward", "said"), [(0, "No reward was ever seen"), (1, "random play")])
def test_a_run_that_found_nothing_says_so_and_what_to_try(reward, said):
    env = FirstChoice([(0, reward, 3)] * 2)
    with pytest.warns(TrainingWarning, match=f"{said}.* Try "):
        assert any(said in note for note in train(env, 300, seed=0).notes)


def test_a_value_that_no_episode_fitted_in_is_unknown():
    result = train(gym.make("psr_gym/Torus-v0", size=3), 300, seed=0)
    assert np.isnan(result.value.mean) and "unknown" in repr(result.value)
    assert result.method != "Random play" and "value is unknown" in result.notes[0]


@pytest.mark.parametrize("rate", [0.003, 0.01, 0.03, 0.3])
def test_the_interval_holds_the_mean_although_a_large_loss_is_rare(rate):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(400, 60)) - 500 * (rng.random((400, 60)) < rate)
    ends = np.array([Value.of(s, "return", (500 + s.min(), 0)).interval for s in samples])
    assert np.mean((ends[:, 0] <= -500 * rate) & (-500 * rate <= ends[:, 1])) > 0.93


rewards = st.lists(st.lists(st.integers(-2, 2), min_size=1, max_size=9), min_size=1, max_size=4)


def paying(stories, actions=None, terminated=None):
    seen = [[0] * (len(story) + 1) for story in stories]
    return psr_gym.Episodes.from_arrays(seen, actions, stories, terminated)


@given(rewards)
def test_scores_and_waits_equal_brute_force(stories):
    episodes = paying(stories)
    for objective, score in [
        (Objective(None, False, 9), sum),
        (Objective(0.5, False, 9), lambda story: sum(r / 2**t for t, r in enumerate(story))),
        (Objective(None, True, 9), lambda story: np.mean(story[len(story) // 4 :])),
    ]:
        np.testing.assert_allclose(objective.scores(episodes), [*map(score, stories)], atol=1e-12)
    runs = [
        [b - a for b in range(10) for a in range(b) if len({*s[a:b]}) == 1 and b <= len(s)]
        for s in stories
    ]
    assert [usual_wait(episodes[[at]]) for at in range(len(runs))] == [*map(max, runs)]


def test_rewards_keep_their_size_where_the_best_policy_may_depend_on_it():
    rare = np.arange(5_000) % 2.0
    rare[77] = -2_000
    lives = [[1e5, 1e5 + 1], [1e5]]
    for episodes in paying([rare]), paying(lives, terminated=[True, True]):
        assert np.array_equal(conditioner(episodes)(episodes.rewards), episodes.rewards)
