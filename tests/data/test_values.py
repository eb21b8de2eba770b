"""Users' values go in and come back as they are, or are refused by name."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformObservation
from gymnasium.wrappers.vector import DictInfoToList

import psr_agents
import psr_gym
from psr_gym import PredictiveState, Signals, Window, collect, read_log


class Cycle(gym.Env):
    """Shows some values in turn, and pays for the parity of the next one's place."""

    action_space = Discrete(2)

    def __init__(self, space, values, length=30):
        self.observation_space, self.values, self.length = space, values, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.integers(len(self.values)), 0
        return self.values[self.place], {}

    def step(self, action):
        self.place, self.time = (self.place + 1) % len(self.values), self.time + 1
        reward = float(action == self.place % 2)
        return self.values[self.place], reward, False, self.time == self.length, {}


def chain(episodes, **signals):
    learner = psr_gym.LikelihoodLearner(effort=0, signals=Signals(**signals), random_state=0)
    return learner.fit(episodes).model_


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool])
def test_a_box_of_whole_numbers_is_learned_as_multi_discrete(dtype):
    size = 2 if dtype is bool else 10
    cells = np.random.default_rng(0).integers(size, size=(3_000, 2))
    cells[:, 0] = np.arange(3_000) % size
    both = Box(0, size - 1, (2,), dtype), MultiDiscrete([size, size])
    box, multi = (
        psr_gym.Episodes.from_arrays([cells.astype(space.dtype)], observation_space=space)
        for space in both
    )
    model = psr_gym.SpectralLearner(random_state=0).fit(box).model_
    assert len(model.columns) == size**2
    assert model.score(box) == psr_gym.SpectralLearner(random_state=0).fit(multi).score(multi)
    assert psr_gym.find_parts(box) == psr_gym.find_parts(multi)
    assert psr_gym.find_parts(box)[0].components == (0,)


def test_whole_measurements_that_never_recur_are_clustered():
    readings = np.arange(2_000)[:, None] % 2 * 50_000 + np.random.default_rng(0).integers(
        900, size=(2_000, 2)
    )
    episodes = psr_gym.Episodes.from_arrays([readings], observation_space=Box(0, 10**5, (2,), int))
    model = chain(episodes)
    assert len(model.columns) == 2
    assert model.score(episodes) > -0.01


def test_readings_outside_their_box_are_used_as_they_are():
    env = Cycle(Box(-1, 1, (1,)), np.float32([[20], [30]]))
    data = collect(env, 60, seed=0)
    shown = collect(
        PredictiveState(env, Window(env.observation_space, env.action_space)), 60, seed=0
    )
    assert np.array_equal(shown.observation_rows[:, :1], data.observation_rows)
    assert np.ravel(chain(data).columns[:]).tolist() == [20, 30]


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("bad", "cause"), [(0.5, "0.5 is not a whole"), (12, "12 is outside")])
def test_what_a_box_of_integers_cannot_hold_is_refused_by_name(vector, bad, cause):
    space = Dict(level=Box(0, 9, (2,), int), other=Discrete(2))
    env = Cycle(space, [{"level": np.array([1, bad]), "other": 0}])
    if vector:  # Gymnasium's own vector environments refuse to cast.
        env = gym.wrappers.vector.TransformObservation(
            SyncVectorEnv([lambda: Cycle(space, [space.sample()])]),
            lambda seen: seen | {"level": np.array([[1, bad]])},
        )
    with pytest.raises(ValueError, match=rf"'level\.1', the value {cause}"):
        collect(env, 5)


@pytest.mark.slow
@pytest.mark.parametrize("counter", [False, True])
def test_cost_follows_the_values_that_occur(counter):
    values = list(range(0, 2_000_000, 100_000))
    env = Cycle(Discrete(2_000_000), values)
    if counter:
        space, inner = Tuple([Discrete(2_000_000), Discrete(10**6)]), env
        env = TransformObservation(inner, lambda seen: (seen, inner.time), space)
    psr_agents.train(env, 200, seed=0)  # Loads the kernels.
    tracemalloc.start()
    result = psr_agents.train(env, 3_000, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert psr_agents.evaluate(result.wrap(env), result.agent, 5, seed=1).mean > 28


class Sentence(gym.Space):
    """A space of text as MiniGrid has it: no `Text`, and no shape."""

    def __init__(self):
        super().__init__(dtype=str)

    def __eq__(self, other):
        return isinstance(other, Sentence)

    def contains(self, value):
        return isinstance(value, str)


@pytest.mark.parametrize("text", [Text(20), Sentence()], ids=["Text", "own class"])
def test_text_is_a_label(text, tmp_path):
    missions = ["go left", "go right", "öffnen", "wait"]
    values = [{"mission": mission, "room": 0} for mission in missions]

    def make():
        return Cycle(Dict(mission=text, room=Discrete(2)), values)

    parts = [collect(SyncVectorEnv([make] * 2), steps, seed=0) for steps in (1, 400)]
    psr_gym.Episodes.concatenate(parts).save(tmp_path / "episodes")
    data = psr_gym.load(tmp_path / "episodes")
    assert set(data[1].observations["mission"]) == set(missions)
    chain(data).save(tmp_path / "model")
    model = psr_gym.load(tmp_path / "model")
    assert {column["mission"] for column in model.columns[:-1]} == set(missions)
    state = model.filter(data[[1]])[-1]
    place = missions.index(data[1].observations["mission"][-1])
    assert model.probability([(0, values[(place + 1) % 4])], state) > 0.95
    assert model.probability([(0, {"mission": "new", "room": 0})], state) < 0.01
    assert model.score(read_log(psr_gym.to_pandas(data), like=model)) == model.score(data)
    latest = model.beside_observation().transform(data)[:, model.rank]
    assert len(np.unique(latest)) == len(missions)
    assert "mission = wait" in Window.of(data).feature_names
    shown = collect(PredictiveState(make(), model), 9, seed=0).observation_rows
    assert np.array_equal(shown, model.transform(collect(make(), 9, seed=0)))


def test_minigrid_is_taken_as_it_comes():
    pytest.importorskip("minigrid")
    episodes = collect(gym.make("MiniGrid-Empty-5x5-v0"), 300, seed=0)
    assert episodes[0].observations["mission"][0] == "get to the green goal square"
    assert chain(episodes).score(episodes) > -1


def test_arrays_of_one_value_are_that_value():
    class Arrays(gym.Wrapper):
        def step(self, action):
            seen, reward, _, ended, info = self.env.step(action)
            return seen, np.array([reward]), np.array(ended), np.array([False]), info

    plain = Cycle(Discrete(2), [0, 1], length=4)
    env, window = Arrays(plain), Window(Discrete(2), Discrete(2), rewards=True)
    expected = collect(plain, 12, seed=0).rewards.tolist()
    for each in env, PredictiveState(env, window):
        episodes = collect(each, 12, seed=0)
        assert (episodes.rewards.tolist(), episodes.terminated.tolist()) == (expected, [True] * 3)
    assert psr_agents.evaluate(env, None, 3, seed=0).returns.sum() == sum(expected)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_copy_gets_its_own_raw_observation(mode):
    space = Tuple([Discrete(9), Dict(x=Discrete(9), y=Box(0, 9))])
    spelled = {
        "tuple": (space, lambda n: (n, {"x": n, "y": np.float32([n])})),
        "dict": (Dict(a=space), lambda n: {"a": (n, {"x": n, "y": np.float32([n])})}),
    }
    for space, spell in spelled.values():
        makers = [lambda n=n, s=space, spell=spell: Cycle(s, [spell(n)], 2) for n in range(3)]
        window = Window(space, Discrete(2))
        singles = [lambda make=make, w=window: PredictiveState(make(), w) for make in makers]
        ours = psr_gym.VectorPredictiveState(SyncVectorEnv(makers, autoreset_mode=mode), window)
        found, expected = (
            DictInfoToList(envs).reset(seed=0)[1] for envs in (ours, SyncVectorEnv(singles))
        )
        np.testing.assert_equal(found, expected)


def test_components_go_by_the_users_names():
    space = Dict(noise=Discrete(2), place=Dict(x=Discrete(2), y=MultiDiscrete([2, 2])))
    values = [{"noise": n // 2, "place": {"x": n % 2, "y": [0, 1]}} for n in range(4)]
    data = collect(Cycle(space, values), 200, seed=0)
    assert data.observation_layout.names == ["noise", "place.x", "place.y.0", "place.y.1"]
    assert chain(data, components=["place"], given=["noise"]).codec.signals.components == (1, 2, 3)
    pair = psr_gym.Pair(["place.x"], ["noise"])
    complete = psr_gym.SpectralLearner(signals=pair.complete).fit(data).model_
    assert pair.predict_first(complete, data)[1][5:30].max(axis=1).min() > 0.9
    assert Window.of(data, 2).feature_names[7] == "place.x = 1, 1 step ago"
    with pytest.raises(ValueError, match=r"no component 'plaice'.*'noise'"):
        chain(data, components=["plaice"])


def test_a_dict_with_tuple_keys_survives_a_file(tmp_path):
    space = Dict([((0, "b"), Discrete(2)), ((0, ("a", 1)), Discrete(3))])
    env = Cycle(space, [{(0, "b"): 1, (0, ("a", 1)): n} for n in range(3)])
    model = chain(data := collect(env, 100, seed=0))
    model.save(tmp_path / "model")
    assert psr_gym.load(tmp_path / "model").score(data) == model.score(data)
    assert PredictiveState(env, tmp_path / "model").reset()[0].shape == (model.rank,)


@pytest.mark.parametrize(
    "keys", [("goal", "next_goal"), ("observation", "desired_goal"), ("action", "a"), (1, 0)]
)
def test_a_table_of_a_dict_is_read_back_by_key_in_any_order(keys):
    space = Dict([(keys[0], MultiDiscrete([4, 4])), (keys[1], MultiDiscrete([4, 4]))])
    env = Cycle(space, [{keys[0]: [n, 0], keys[1]: [n // 2, 1]} for n in range(4)])
    model = chain(data := collect(env, 90, seed=0))
    written = psr_gym.to_pandas(data)
    for table in written, written.iloc[:, ::-1]:
        for like in None, env, model:
            assert model.score(read_log(table, like=like)) == pytest.approx(model.score(data))
    other = read_log(written.rename(columns=lambda name: name.replace(".1", ".second")))
    with pytest.raises(ValueError, match="has the columns"):
        model.score(other)


def test_logs_with_their_columns_in_another_order_are_never_mixed():
    log = pd.DataFrame({"observation.u": [0, 1, 1, 1] * 9, "observation.v": [0, 0, 0, 1] * 9})
    one, other = read_log(log), read_log(log.iloc[:, ::-1])
    with pytest.raises(ValueError, match="columns in another order"):
        psr_gym.Episodes.concatenate([one, other])
    both = psr_gym.SideBySide([Window.of(one), Window.of(other)])
    alone = Window.of(other).transform(other)
    assert np.array_equal(both.transform(one)[:, -alone.shape[1] :], alone)
    with pytest.raises(ValueError, match="different labels or columns"):
        both.start(1)


def test_a_log_with_gaps_in_its_labels_is_queried_in_them():
    log = pd.DataFrame({"observation": [0, 2, 3] * 100, "action": [5, 9] * 150})
    model = psr_gym.learn(episodes := read_log(log), seed=0)
    assert list(model.columns) == [0, 2, 3]
    assert model.probability([(5, 2)]) > 0.95 and model.probability([(5, 1)]) < 0.001
    assert model.sample(5, seed=0)[0].observations.tolist() == [0, 2, 3, 0, 2, 3]
    assert episodes[0].actions[:2].tolist() == [5, 9]
    arrays = psr_gym.Episodes.from_arrays([[0, 2, 3, 0]], [[5, 9, 5]])
    assert model.score(arrays) > -0.05
    with pytest.raises(ValueError, match=r"action 0 is outside the labels \[\[5, 9\]\]"):
        model.probability([(0, 2)])


@pytest.mark.parametrize("labels", [["right", "left"], [0, 2]])
def test_a_logs_labels_are_never_taken_for_an_environments_numbers(labels):
    env = Cycle(Discrete(2), [0, 1])
    log = psr_gym.to_pandas(data := collect(env, 300, seed=0))
    model = chain(read_log(log.assign(action=np.array(labels)[log["action"]])))
    with pytest.raises(ValueError, match="mapping"):
        PredictiveState(env, model)
    with pytest.raises(ValueError, match="action"):
        model.score(data)


class Hint(gym.Env):
    """The reward hints at a hidden coin, and so does the observation, each four times in five."""

    observation_space, action_space = Discrete(2), Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin = self.np_random.integers(2)
        return 0, {}

    def step(self, action):
        seen, paid = self.coin ^ (self.np_random.random(2) < 0.2)
        return seen, float(paid), False, False, {}


def test_rewards_that_a_log_lacks_are_summed_out():
    data = collect(TimeLimit(Hint(), 5), 20_000, seed=0)
    model = psr_gym.LikelihoodLearner(random_state=0).fit(data).model_
    log = pd.DataFrame({"observation": [0, 1, 1, 1], "next_observation": [1] * 4})
    odds = 4.0 ** np.arange(4)
    exact = 0.2 + 0.6 * odds / (1 + odds)
    arrays = psr_gym.Episodes.from_arrays([[0, 1, 1, 1, 1]])
    for unpaid in read_log(log), read_log(log, like=model), arrays:
        np.testing.assert_allclose(model.predict_proba(unpaid)[:, 1], exact, atol=0.03)
    assert "reward" not in psr_gym.to_pandas(arrays)
    with pytest.raises(ValueError, match="reward is unknown"):
        Window(Discrete(2), Discrete(1), rewards=True).transform(arrays)
    mixed = psr_gym.learn(psr_gym.Episodes.concatenate([data, arrays]), seed=0)
    np.testing.assert_allclose(mixed.predict_proba(arrays)[:, 1], exact, atol=0.03)


def test_masks_that_episodes_lack_are_summed_out():
    env = gym.make("psr_gym/Torus-v0", size=6, uniform_start=True, slip=0.2, concentration=1.0)
    data = collect(env, 30, seed=0)
    with_masks, without = (
        psr_gym.PSR.from_pomdp(env.unwrapped.pomdp, action_mask=used) for used in (True, False)
    )
    unmasked = replace(data, action_masks=None)
    np.testing.assert_allclose(with_masks.filter(unmasked), without.filter(data), atol=1e-6)


def run(program, tmp_path, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", program]
    subprocess.run(command, cwd=tmp_path, env=environment | variables, check=True, timeout=500)


@pytest.mark.slow
def test_learning_inside_forked_workers_does_not_hang(tmp_path):
    program = """
import gymnasium as gym, psr_gym
make = lambda: psr_gym.PredictiveState.learn(gym.make("CartPole-v1"), 600, seed=0)
envs = gym.vector.AsyncVectorEnv([make] * 2, context="fork")
envs.reset(seed=0)
envs.close()
"""
    run(program, tmp_path, OMP_NUM_THREADS="2")


@pytest.mark.slow
def test_everything_runs_without_the_compiler(tmp_path):
    program = """
import gymnasium as gym, psr_agents, psr_gym
env = gym.make("psr_gym/Torus-v0", size=2, n_colours=4, max_episode_steps=10)
data = psr_gym.collect(env, 60, seed=0)
model = psr_gym.AutoLearner(effort=0, random_state=0).fit(data).model_
exact = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp)
tracker = psr_gym.SideBySide([model.beside_observation(), psr_gym.Visits(exact)])
agent = psr_agents.FittedQ(2, 2).fit(tracker.track(data))
psr_agents.evaluate(psr_gym.PredictiveState(env, tracker), agent, 1)
psr_agents.train(gym.make("CartPole-v1"), 40, seed=0)
"""
    run(program, tmp_path, NUMBA_DISABLE_JIT="1")
