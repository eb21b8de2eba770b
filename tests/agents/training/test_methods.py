"""One loop runs any methods, and chooses among them by the evidence alone."""

import threading
from dataclasses import dataclass, field

import gymnasium as gym
import joblib
import numpy as np
import pytest
from scipy import stats

import psr_gym
from benchmarks.quality.problems import Corridor
from psr_agents import (
    Agent,
    Method,
    Pipeline,
    Planning,
    Policy,
    QLearning,
    Settings,
    evaluate,
    train,
)
from psr_agents.training.evidence import Contender, Evidence, Scores, clearly_beats, has_changed
from psr_gym.data.spaces import Layout

pytestmark = pytest.mark.filterwarnings("ignore::psr_agents.TrainingWarning")


class Levers(gym.Env):
    """Three pulls. Each lever pays its mean, the luck of the episode, and its own noise."""

    observation_space = gym.spaces.Discrete(1)

    def __init__(self, means, noise=0.1, luck=0.0):
        self.means, self.noise, self.spread = means, np.broadcast_to(noise, len(means)), luck
        self.action_space, self.seeds = gym.spaces.Discrete(len(means)), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.luck = 0, self.np_random.normal(0, self.spread)
        self.seeds.append(seed)
        return 0, {}

    def step(self, action):
        self.time += 1
        reward = self.np_random.normal(self.means[action] + self.luck, self.noise[action])
        return 0, reward, self.time == 3, False, {}


class Always(Agent):
    def __init__(self, tracker, action):
        self.observation_layout = Layout(tracker.feature_space)
        self.action_layout, self.action = tracker.action_layout, action

    def q_values(self, observation):
        values = np.zeros((len(observation), self.action_layout.n))
        values[:, self.action] = 1
        return values


class Shared(list):
    """Survives the copy that the loop makes of a method."""

    def __deepcopy__(self, memo):
        return self


@dataclass
class Pull(Method):
    lever: int
    errors: dict = field(default_factory=dict)
    calls: list = field(default_factory=Shared)

    @property
    def name(self):
        return f"Pull {self.lever}"

    def learn(self, task):
        self.calls.append(threading.get_ident())
        if len(self.calls) in self.errors:
            raise self.errors[len(self.calls)]
        window = psr_gym.Window.of(task.episodes)
        return Policy(window, Always(window, self.lever))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_the_best_method_wins_wherever_it_is_listed_and_however_noisy_its_rivals(order):
    env = Levers([0, 1, -5], noise=[3, 0.1, 20])
    assert train(env, 5_000, seed=0, methods=[*map(Pull, order)]).method == "Pull 1"


def test_common_seeds_find_a_small_gain_under_much_luck():
    env = Levers([0, 0.05, -1], noise=0.01, luck=10)
    runs = [train(env, 2_000, seed, 0.9, methods=[Pull(0), Pull(1)]) for seed in range(8)]
    assert [run.method for run in runs] == ["Pull 1"] * 8


def test_the_value_is_not_flattered_by_the_choice():
    env, methods = Levers([0] * 4, noise=1), [*map(Pull, range(4))]
    values = [train(env, 400, seed, 0.9, methods=methods).value for seed in range(40)]
    assert stats.ttest_1samp([value.mean for value in values], 0).pvalue > 0.01
    assert np.mean([value.interval[0] < 0 < value.interval[1] for value in values]) >= 0.9


def test_a_method_that_keeps_losing_stops_getting_time():
    good, bad = Pull(1), Pull(0)
    settings = Settings(rounds=30, round_steps=1, rests=(1, 2))
    train(Levers([0, 1]), 20_000, 0, 0.9, methods=[bad, good], settings=settings)
    assert len(bad.calls) <= settings.losses < len(good.calls) / 4


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_methods_learn_side_by_side():
    meeting = threading.Barrier(2, timeout=60)

    class Meeting(Pull):
        def learn(self, task):
            if not self.calls:
                meeting.wait()
            return super().learn(task)

    train(Levers([0, 1]), 1_000, 0, 0.9, methods=[Meeting(0), Meeting(1)])
    assert not meeting.broken


def test_a_numerical_failure_costs_a_method_one_round_and_is_said():
    best = Pull(1, {1: np.linalg.LinAlgError("SVD did not converge")})
    result = train(Levers([0, 1]), 2_000, 0, 0.9, methods=[best, Pull(0)])
    assert result.method == "Pull 1"
    assert "Pull 1 missed the round" in result.notes[0] and "SVD did not" in result.notes[0]


def test_only_a_size_limit_drops_a_method_and_that_is_said():
    huge = Pull(1, {1: psr_gym.LimitError("too many states")})
    result = train(Levers([0, 1]), 2_000, 0, 0.9, methods=[huge, Pull(0)])
    assert len(huge.calls) == 1 and "Pull 1 was left out" in result.notes[0]
    with pytest.raises(ValueError, match="a bug"):
        train(Levers([0, 1]), 2_000, methods=[Pull(1, {2: ValueError("a bug")}), Pull(0)])
    with pytest.raises(psr_gym.LimitError, match="too many"):
        train(Levers([0, 1]), 2_000, methods=[Pull(1, {1: psr_gym.LimitError("too many")})])
    with pytest.raises(np.linalg.LinAlgError):
        always = dict.fromkeys(range(99), np.linalg.LinAlgError())
        train(Levers([0, 1]), 2_000, methods=[Pull(1, always)])


def test_random_play_wins_only_by_earning_more():
    result = train(Levers([0, 1, 1]), 1_000, 0, methods=[Pull(0)])
    assert result.method == "Random play" and "random play" in result.notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "earned"),
    [
        (Planning(), 1),
        (QLearning(), 1),
        (QLearning(frames=5), 1),
        (QLearning(frames=0), 0.5),
        (Pipeline(psr_gym.LikelihoodLearner()), 0.5),  # The sign predicts nothing but the reward.
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_each_method_earns_what_its_memory_allows_without_reading_rewards(method, earned):
    result = train(Corridor(), 2_000, 0, 0.9, methods=[method], reward_input=False)
    assert evaluate(Corridor(), result.policy, 200, seed=1).mean == pytest.approx(earned, abs=0.12)
    assert not result.policy.needs_rewards


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["fitted-q", "point-based"])
def test_the_papers_pipeline_remembers_what_predicts_the_reward(agent):
    method = Pipeline(psr_gym.LikelihoodLearner(), agent)
    assert train(Corridor(), 2_000, 0, 0.9, methods=[method]).value.mean > 0.65  # 0.9 ** 4


@pytest.mark.parametrize("methods", [[], [Planning], Planning(), [Planning(), Planning()]])
def test_what_is_no_list_of_methods_is_refused(methods):
    with pytest.raises(ValueError, match="method"):
        train(Corridor(), 100, methods=methods)


def test_the_tests_agree_with_scipy():
    rng = np.random.default_rng(0)
    for _ in range(200):
        one, other = rng.normal([[0.6], [0]], 1, (2, 30))
        scores = [Scores(0, 0, each.tolist(), 0) for each in (one, other)]
        for paired, test in (True, stats.ttest_rel), (False, stats.ttest_ind):
            options = {} if paired else {"equal_var": False}
            chance = test(one, other, alternative="greater", **options).pvalue
            if abs(chance - 0.05) > 0.001:
                assert clearly_beats(*scores, paired) == (chance < 0.05)
        assert not has_changed(scores[:1], Scores(0, 1, rng.normal(0.6, 1, 30).tolist(), 0))


def test_a_loss_that_like_policies_met_is_pooled_but_a_clearly_worse_past_is_not():
    def latest(earlier):
        scores = [Scores(0, 1, earlier, 0), Scores(1, 2, [1.0] * 20, 0)]
        return Evidence([Contender("A", 0)] * 2, scores).estimate(1)

    assert latest([1.0] * 19 + [-299.0]).mean == pytest.approx(1 - 0.5 * 300 / 30)
    assert latest([-5.0] * 20) == (1, 0, 0)


@pytest.mark.parametrize(
    ("answer", "stopped_by"), [(np.False_, "callback"), (0, None), (None, None)]
)
def test_only_a_false_answer_of_the_callback_stops_a_run(answer, stopped_by):
    result = train(Levers([0, 1]), 1_000, 0, methods=[Pull(1)], callback=lambda _: answer)
    assert result.stopped_by == stopped_by
