import json

import duckdb
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

from psr_gym import PSR, Episodes, PredictiveState, SpectralLearner, collect, read_log, to_pandas

CLEAN = """episode,observation,action,reward,terminated
a,café,left,0.5,false
b,NA,007,-1.25,false
a,None,left,2,true
b,café,left,0,false
"""


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, **options)

    return read


def contents(episodes):
    seen, acted = episodes.observation_layout, episodes.action_layout
    arrays = ("observation_rows", "action_indices", "rewards", "lengths", "terminated", "observed")
    layouts = [seen.space, seen.names, repr(seen.labels), acted.space, repr(acted.labels)]
    return layouts + [getattr(episodes, name).tolist() for name in arrays]


def test_each_row_is_a_step_of_its_episode(read):
    episodes = read(CLEAN)
    assert episodes.observation_layout.labels == [["NA", "None", "café"]]
    assert episodes.action_layout.labels == [["007", "left"]]
    assert episodes.observation_rows[episodes.observed, 0].tolist() == [2, 1, 0, 2]
    assert episodes.missing.tolist() == [False, False, True] * 2
    assert episodes.action_indices.tolist() == [1, 1, 0, 1]
    assert episodes.rewards.tolist() == [0.5, 2, -1.25, 0]
    assert episodes.terminated.tolist() == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("0.5", '"0,5"').replace("-1.25", '"-1,25"'),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("-", "\N{MINUS SIGN}").replace("left,2", "left\N{NO-BREAK SPACE},2"),
        CLEAN.replace("observation,action", " Observation ,ACTION"),
        CLEAN.replace("false", "0").replace("true", "1.0"),
        CLEAN.replace("false", "No").replace("true", "TRUE"),
        "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        "Trials of May, 2024\n\n" + CLEAN,
        "Reward,,,,\n,,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(read, content):
    assert contents(read(content)) == contents(read(CLEAN))


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.sampled_from(["NA", "None", "007", "7", "a,b", 'say "x"', "two\nlines", "é"]),
            st.integers(-2, 2),
            st.floats(-1e6, 1e6),
            st.booleans(),
        ),
        min_size=1,
        max_size=30,
    )
)
def test_csv_parquet_and_frames_give_the_same_steps(tmp_path_factory, rows):
    seen = {row[1] for row in rows}
    assume(seen - {"NA", "None"} != {"7"} or seen == {"7"})  # Among numbers, those are missing.
    frame = pd.DataFrame(rows, columns=["episode", "observation", "action", "reward", "terminated"])
    folder = tmp_path_factory.mktemp("log")
    frame.to_csv(folder / "log.csv", index=False)
    duckdb.from_df(frame).write_parquet(str(folder / "log.parquet"))
    episodes = read_log(frame)
    for source in folder / "log.csv", folder / "log.parquet", frame.astype("category"):
        assert contents(read_log(source)) == contents(episodes)
    ids = [row[0] for row in rows]
    expected = sorted(rows, key=lambda row: ids.index(row[0]))
    steps = to_pandas(episodes)
    assert steps["observation"].astype(str).tolist() == [row[1] for row in expected]
    assert steps[["action", "reward", "terminated"]].to_numpy().tolist() == [
        list(row[2:]) for row in expected
    ]


def test_next_observation_alone_leaves_the_first_missing(read):
    episodes = read("Next Observation,action\nx,0\ny,1\n")
    assert episodes.missing.tolist() == [True, False, False]
    assert episodes.observation_rows[1:, 0].tolist() == [0, 1]


def test_both_observations_give_every_position(read):
    text = "observation,next_observation,truncated\nx,y,0\ny,z,1\nx,x,0\n"
    episodes = read(text)
    assert episodes.missing is None
    assert [episode.observations.tolist() for episode in episodes] == [list("xyz"), list("xx")]
    with pytest.raises(ValueError, match="on line 4 is not the next_observation on line 3"):
        read(text, truncated=[])


def test_a_log_without_observations_observes_its_reward(read):
    episodes = read("choice,payoff\nA,5\nB,0\n", action="choice", reward="payoff")
    assert episodes.observation_layout.labels == [[0, 5]]
    assert episodes.observation_rows[1:, 0].tolist() == [1, 0]
    assert episodes.rewards.tolist() == [5, 0]


def test_a_log_without_rewards_leaves_them_unknown(read):
    assert read(CLEAN).rewarded.all()
    assert not read(CLEAN, reward=[]).rewarded.any()


def test_one_column_is_enough(read):
    assert read("My diary\nobservation\nsun\nrain\n").n_steps == 2
    episodes = read("observation\n1,5\n2,25\n")
    assert episodes.observation_rows[:2, 0].tolist() == [1.5, 2.25]
    assert episodes.action_space == spaces.Discrete(1)
    assert read("action\nup\ndown\n").observation_space == spaces.Discrete(1)


@pytest.mark.parametrize(
    "times",
    [
        ["10", "9", "100"],
        ["1700000000000000002", "1700000000000000001", "1700000000000000003"],
        ["2024-01-10", "2024-01-09T23:00:00", "2024-01-10T01:00:00+00:30"],
        ["01.04.2024", "14.03.2024", "02.01.2025"],
        ["4/1/2024 9:00", "3/14/2024 10:00", "1/2/2025 8:00"],
        ["1 Apr 2024", "14 Mar 2024", "2 Jan 2025"],
        ["10:00", "9:59", "10:01"],
        ["10:00:00", "9:59:59", "10:00:01"],
        ["1:05:00 PM", "9:00:00 AM", "11:00:00 PM"],
        ["12:05 pm", "12:10 am", "1:00\N{NARROW NO-BREAK SPACE}p.m."],
        ["11am", "9 AM", "1pm"],
        ["3/14/2024 1:05:00 PM", "3/14/2024 9:00:00 AM", "3/15/2024 12:00:00 AM"],
        ["2024-03-14 12:05 PM", "2024-03-14 12:30 AM", "2024-03-14 1:00 PM"],
    ],
)
def test_rows_are_sorted_by_the_value_of_order(read, times):
    rows = "".join(f"{time},{reward}\n" for reward, time in enumerate(times))
    assert read("t,reward\n" + rows, order="t").rewards.tolist() == [1, 0, 2]


def test_several_columns_name_an_episode(read):
    text = "who,day,reward\nA,1,0\nA,2,1\nB,1,2\nA,1,3\n"
    episodes = read(text, episode=["who", "day"])
    assert [episode.rewards.tolist() for episode in episodes] == [[0, 3], [1], [2]]


def test_columns_go_by_number_with_or_without_a_header(read):
    rows = "0.5,1.5,go\n0.25,2.5,stop\n"
    for text in rows, "front,back,command\n" + rows:
        episodes = read(text, observation="1-2", action=3)
        assert episodes.observation_rows[:2].tolist() == [[0.5, 1.5], [0.25, 2.5]]
    with pytest.raises(ValueError, match="may be a header or a step"):
        read("a,b\nc,d\n", observation=1)
    assert read("a,b\nc,d\n", observation=1, header=False).n_steps == 2


def test_numbers_are_labels_unless_fractional_or_too_many():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({
        "colour": rng.integers(3, 8, 400) * 1.0,
        "range": rng.integers(1024, size=400),
        "speed": rng.integers(4, size=400) / 2,
        "code": [f"{code:04}" for code in rng.integers(1024, size=400)],
    })  # fmt: skip
    episodes = read_log(frame, observation="1-4")
    assert (episodes.observation_layout.sizes > 0).tolist() == [True, False, False, True]
    assert episodes.observation_space[0] == spaces.Discrete(5, start=3)
    overridden = read_log(frame, observation="1-3", labels="range,speed", continuous="colour")
    assert (overridden.observation_layout.sizes > 0).tolist() == [False, True, True]
    assert overridden.observation_layout.labels[2] == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"reward": "pay"}, "no column 'pay'.*'reward'"),
        (CLEAN, {"action": "9-99999999"}, "count from 1 to 5"),
        (
            "Title\n\n" + CLEAN.replace("\nb,NA", "\n\n,NA"),
            {},
            "line 6, column 'episode' is emp",
        ),
        ("action,reward\na,1\n,\n,2\nb,3\n", {}, "line 4, column 'action' is empty.*only the last"),
        ("action,reward\na,1\n,2\n", {}, "line 3 has an outcome, but its action is empty"),
        ("t,reward\n2,1\n1,2\n", {"elapsed": "t"}, "line 3, column 't'.*sort the log"),
        ("observation,x\n1,\n2,\n", {"inputs": "x"}, "column 'x' has no values"),
        (CLEAN.replace("2,true", "inf,true"), {}, "line 4, column 'reward': 'inf' is not a finite"),
        (CLEAN.replace("2,true", "2,maybe"), {}, "line 4, column 'terminated': 'maybe'"),
        (CLEAN.replace(",2,true", ""), {}, "line 4 has 3 cells"),
        ('reward,note\n1,"two\nlines"\nsome,x\n', {}, "line 4, column 'reward'"),
        ('reward,note\n1,"open\n2,x\n', {}, "line 2: a quote"),
        (CLEAN + CLEAN, {}, "line 6 repeats the header"),
        ('action,reward\na,"1,234"\nb,5\n', {}, "line 2.*thousands"),
        ("observation\n" + "0.5\n1.5\n" + "off\n" * 9, {}, "line 4.*'off'.*labels"),
        ("order,reward\n01/02/2024,1\n02/01/2024,1\n", {}, "line 2, column 'order'.*day or month"),
        ("order,reward\n2024-01-01,1\nsoon,1\n", {}, "line 3, column 'order'"),
        ("reward,reward\n1,2\n", {}, "2 columns are named"),
        ("x,y\n1,2\n", {}, "say which columns"),
        ("reward\n", {}, "no rows"),
        ("\n", {}, "empty"),
        (b"PK\x03\x04\0\0", {}, "not CSV"),
        (b"PAR1 and no more", {}, "cannot be read"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, options, message):
    with pytest.raises(ValueError, match=f"log.csv: .*{message}"):
        read(content, **options)


def test_binned_and_mixed_columns_of_a_frame_are_labels():
    frame = pd.DataFrame({"observation": pd.cut([2, 1], [0, 1, 2]), "action": [1, "a"]})
    episodes = read_log(frame)
    assert episodes.observation_layout.labels == [["(0, 1]", "(1, 2]"]]
    assert episodes.action_layout.labels == [["1", "a"]]


@pytest.mark.parametrize("kind", ["float32", "Float32", "Float64", "object"])
def test_a_frames_fractions_are_those_that_it_shows(kind):
    frame = pd.DataFrame({"reward": [0.1, 0.7]}, dtype=kind)
    assert read_log(frame).rewards.tolist() == [0.1, 0.7]


def test_a_frame_names_the_row_of_a_gap():
    with pytest.raises(ValueError, match=r"row 2 \(index 20\), column 'episode'"):
        read_log(pd.DataFrame({"episode": [1, None], "reward": 1}, index=[10, 20]))


def test_the_robot_log_is_read_from_its_raw_file(data_dir):
    path = data_dir / "wall-following" / "sensor_readings_24.data"
    episodes = read_log(path, observation="1-24", action=25)
    expected = np.loadtxt(path, delimiter=",", usecols=range(24))
    assert np.array_equal(episodes.observation_rows[:-1], expected)
    assert np.bincount(episodes.action_indices).tolist() == [2205, 2097, 328, 826]


def echo_log(actions, columns=("x", "y")):
    """Each action is followed by its own name, and by whether that is the last letter."""
    frame = pd.DataFrame({"do": list(actions)})
    frame["x"], frame["y"] = frame["do"].str.upper(), (frame["do"] == "c") * 5
    return frame, {"action": "do", "next_observation": list(columns)}


@pytest.fixture(scope="module")
def echo_model():
    frame, options = echo_log(np.random.default_rng(0).choice(list("abc"), 600))
    return SpectralLearner().fit(read_log(frame, **options)).model_


def test_a_log_with_fewer_labels_and_other_column_order_is_aligned(echo_model, tmp_path):
    echo_model.save(tmp_path / "model")
    model = PSR.load(tmp_path / "model")
    frame, options = echo_log("cbbcc", columns=("y", "x"))
    for episodes in read_log(frame, **options), read_log(frame, like=model):
        assert model.predict_proba(episodes).argmax(axis=1).tolist() == [2, 1, 1, 2, 2]
        assert model.score(episodes) > -0.05
        assert model.track(episodes).action_indices.tolist() == [2, 1, 1, 2, 2]


@pytest.mark.parametrize("columns", [["x"], ["x", "y"]])
def test_a_new_observation_is_unlikely_but_possible(columns):
    frame, options = echo_log(np.random.default_rng(0).choice(list("abc"), 600), columns)
    model = SpectralLearner().fit(read_log(frame, **options)).model_
    frame, _ = echo_log("a")
    frame["x"] = "0 new"
    assert -30 < model.score(read_log(frame, **options)) < -5
    assert model.score(read_log(frame, like=model)) == model.score(read_log(frame, **options))


def test_a_second_log_may_bring_episodes_that_the_first_had_not(echo_model):
    frame = echo_log("abc")[0].assign(episode=[1, 1, 2])
    assert read_log(frame, like=echo_model).lengths.tolist() == [2, 1]


def test_a_second_log_may_lack_the_rewards():
    frame, options = echo_log(np.random.default_rng(0).choice(list("abc"), 300))
    frame["pay"], frame["tip"] = (frame["do"] == "a") * 1, 2
    first = read_log(frame, reward=["pay", "tip"], **options)
    model, unpaid = SpectralLearner().fit(first).model_, frame.drop(columns=["pay", "tip"])
    with pytest.warns(UserWarning, match="no column 'pay', 'tip', so its rewards are unknown"):
        episodes = read_log(unpaid, like=model)
    assert episodes.missing_rewards.all()
    assert model.score(episodes) == model.score(read_log(unpaid, **options))

    observed = read_log(frame, action="do", reward="pay")
    for log, keywords in (
        (frame.drop(columns="pay"), {"like": model}),
        (unpaid, {"like": model, "reward": "pay"}),
        (unpaid, {"like": observed}),
    ):
        with pytest.raises(ValueError, match="there is no column 'pay'"):
            read_log(log, **keywords)


def test_a_new_action_is_refused(echo_model):
    frame, options = echo_log("abz")
    with pytest.raises(ValueError, match=r"row 3 .*the action 'z'"):
        read_log(frame, like=echo_model)
    with pytest.raises(ValueError, match="the action 'z'"):
        echo_model.score(read_log(frame, **options))
    with pytest.raises(ValueError, match="action space"):
        echo_model.score(read_log(frame, next_observation=["x", "y"]))


def test_logs_with_different_labels_are_not_joined():
    (first, options), (second, _) = echo_log("ac"), echo_log("bc")
    with pytest.raises(ValueError, match="different observation labels"):
        Episodes.concatenate([read_log(first, **options), read_log(second, **options)])


def test_a_log_takes_an_environments_spaces():
    env = gym.make("psr_gym/Torus-v0")
    own = collect(env, 2_000, seed=0)
    names = [f"go {letter}" for letter in "zyxwvuts"[: env.action_space.n]]
    frame = to_pandas(own)
    frame["action"] = np.array(names)[frame["action"]]
    with pytest.raises(ValueError, match=r"row \d+.*'go .'.*mapping=\{'action': \{'go .': 0, "):
        read_log(frame, like=env)

    mapping = {"action": dict(zip(names, np.arange(len(names)), strict=True))}
    for like in gym.make_vec("psr_gym/Torus-v0", 2), env:
        episodes = read_log(frame, like=like, mapping=mapping)
        assert episodes.observation_space == env.observation_space
        assert episodes.action_space == env.action_space
        assert np.array_equal(episodes.action_indices, own.action_indices)
        assert np.array_equal(episodes.observation_rows, own.observation_rows)
    assert json.loads(json.dumps(episodes.origin))["log"]["mapping"] == mapping

    model, expected = (SpectralLearner(rank=5).fit(each).model_ for each in (episodes, own))
    for second in frame, to_pandas(own):
        assert np.array_equal(read_log(second, like=model).action_indices, own.action_indices)
    states = []
    for wrapped in PredictiveState(env, model), PredictiveState(env, expected):
        wrapped.reset(seed=1)
        states.append(wrapped.step(1)[0])
    np.testing.assert_allclose(*states, atol=1e-4)


def room(observation_space):
    env = gym.Env()
    env.observation_space, env.action_space = observation_space, spaces.Discrete(3, start=1)
    return env


def test_the_columns_of_a_dict_go_by_key(read):
    env = room(spaces.Dict(load=spaces.Discrete(4), speed=spaces.Box(0, 9, ())))
    text = "observation.speed,observation.Load,action\n2,3,1\n1,0,2\n"
    episodes = read(text, like=env)
    assert episodes.observation_space == env.observation_space
    assert episodes[0].observations["speed"][:2].tolist() == [2, 1]
    assert episodes[0].observations["load"][:2].tolist() == [3, 0]
    with pytest.raises(ValueError, match=r"as the keys \['load', 'speed'\]"):
        read(text.replace("speed", "pace"), like=env)


def test_a_mapping_covers_both_sides_and_may_renumber_numbers(read):
    text = "observation,action,next_observation\ndark,0,lit\nlit,1,lit\n"
    mapping = {"Observation": {"lit": 0, "dark": 4}, 2: {0: 3, 1: 1}}
    episodes = read(text, like=room(spaces.Discrete(5)), mapping=mapping)
    assert episodes[0].observations.tolist() == [4, 0, 0]
    assert episodes[0].actions.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"action": {"up": 1}}, "line 3, column 'action': 'down' is not in mapping"),
        ({"action": {"up": 1, "down": 0}}, "line 3: column 'action' has the action 0"),
        ({"action": {"up": 1, "down": "2"}}, "the value of 'down' must be a number"),
        ({"up": 1, "down": 2}, "write mapping as"),
        ({"note": {"x": 1}}, "'note', which is not read"),
        ({"move": {"up": 1}}, "no column 'move'"),
    ],
)
def test_a_mapping_that_does_not_fit_is_refused(read, mapping, message):
    text = "observation,action,note\n0,up,x\n1,down,x\n"
    with pytest.raises(ValueError, match=message):
        read(text, like=room(spaces.Discrete(2)), mapping=mapping)


@pytest.mark.parametrize(
    "times", [["1", "2", "1", "2"], ["2", "1", "2", "1"], ["9:00 AM", "1:00 PM", "9:00", "13:00"]]
)
def test_an_order_that_starts_again_is_refused(read, times):
    text = "block,trial,reward\n" + "".join(f"{n // 2},{t},{n}\n" for n, t in enumerate(times))
    with pytest.raises(ValueError, match=r"line 4, column 'trial'.* comes again.*episode or order"):
        read(text, order="trial")
    expected = [1, 0, 3, 2] if times[0] == "2" else [0, 1, 2, 3]
    assert read(text, order=["block", "trial"]).rewards.tolist() == expected
    assert read(text, order="trial", episode="block").rewards.tolist() == expected


def test_ties_keep_their_order(read):
    text = "episode,order,reward\na,2,0\nb,2,1\na,2,2\na,1,3\nb,1,4\na,1,5\n"
    assert read(text).rewards.tolist() == [3, 5, 0, 2, 4, 1]


@pytest.mark.parametrize("clock", ["2024-05-01 10:00:0{}", "171455760{}", "2024-05-0{},9:00"])
def test_unsorted_timestamps_may_tie(read, clock):
    order = ["day", "hour"] if "," in clock else ["time"]
    rows = "".join(f"{clock.format(time)},{n}\n" for n, time in enumerate([2, 1, 2, 1]))
    assert read(f"{','.join(order)},reward\n{rows}", order=order).rewards.tolist() == [1, 3, 0, 2]


def test_labels_that_may_be_one_are_said_and_kept_apart(read):
    with pytest.warns(UserWarning) as caught:
        episodes = read("observation,action\nok,Left\nok.,left \nno,left\n")
    first, second = episodes.origin["log"]["notes"]
    assert [str(warning.message) for warning in caught] == [first, second]
    assert "'observation'" in first and "'ok' and 'ok.'" in first
    assert "'action'" in second and "'Left' and 'left'" in second
    assert episodes.action_indices.tolist() == [0, 1, 1]
    assert read(CLEAN).origin["log"]["notes"] == []


@pytest.mark.parametrize("blank", ["", "NaN", "NA", "n/a", "null"])
def test_a_blank_among_numbers_is_a_missing_value(read, blank):
    episodes = read(f"x,y,reward\n0.5,1,1\n{blank},2,{blank}\n1.5,{blank},3\n", observation="x,y")
    np.testing.assert_array_equal(
        episodes.readings([0, 1])[:3], [[0.5, 1], [np.nan, 2], [1.5, np.nan]]
    )
    assert episodes.rewarded.tolist() == [True, False, True]


def test_a_next_observation_fills_the_blank_observation_after_it(read):
    episodes = read("action,observation,next_observation\n0,a,b\n0,,\n0,c,a\n")
    assert episodes.missing is None and episodes[0].observations.tolist() == ["a", "b", "c", "a"]


def test_inputs_and_the_time_since_the_last_row_are_known_before_the_action(read):
    text = "episode,age,at,next_observation\n1,old,9:00,a\n2,new,9:00,b\n1,old,9:02,b\n"
    episodes = read(text, inputs="age", elapsed="at", complete=True)
    nan = np.nan
    expected = [[nan, 1, nan], [0, 1, 120], [1, nan, nan], [nan, 0, nan], [1, nan, nan]]
    np.testing.assert_array_equal(episodes.readings([0, 1, 2]), expected)
    assert episodes.inputs == [1, 2] and episodes.terminated.all()


def test_a_last_row_with_no_action_is_where_its_episode_stands(read):
    with pytest.warns(UserWarning, match="no action yet"):
        episodes = read("episode,observation,action\n1,a,go\n1,b,\n2,a,\n")
    assert episodes.lengths.tolist() == [1] and episodes.current_positions.tolist() == [1]
    assert episodes[0].observations.tolist() == ["a", "b"]


@pytest.mark.parametrize("form", ["01/03/2024 {}:00", "1.3.2024 {}:00"])
def test_dates_that_may_be_day_or_month_first_are_refused_if_the_gaps_differ(read, form):
    text = f"at,observation\n{form.format(10)},a\n{form.format(11)},b\n"
    assert read(text, elapsed="at").readings([1])[1] == 3600
    text += f"{form.format(11).replace('1', '2', 1)},a\n"
    assert read(text, order="at").n_steps == 3  # Both readings sort alike.
    with pytest.raises(ValueError, match=r"line 2, column 'at'.* day or month first"):
        read(text, elapsed="at")


@pytest.mark.parametrize("blank", ["", "NA"])
@pytest.mark.parametrize("form", ["2024-03-01 10:00:0{}", "{}"])
def test_a_blank_time_leaves_the_gaps_on_both_sides_missing(read, blank, form):
    times = [form.format(1), form.format(3), blank, form.format(6), form.format(9)]
    text = "at,observation\n" + "".join(f"{time},a\n" for time in times)
    gaps = read(text, elapsed="at").readings([1])[:5, 0]
    np.testing.assert_array_equal(gaps, [np.nan, 2, np.nan, np.nan, 3])
    with pytest.raises(ValueError, match=r"line 7, .* lies before"):
        read(text + f"{form.format(8)},a\n", elapsed="at")


def test_elapsed_time_in_another_unit_than_the_models_is_said(read):
    first = read("at,observation\n2024-03-01,a\n2024-03-02,b\n", elapsed="at")
    with pytest.warns(UserWarning, match="column's unit, but the model's was in seconds"):
        read("at,observation\n45352,a\n45353,b\n", like=first)


@pytest.mark.parametrize("stray", ["#DIV/0!", "about 3", "inf"])
@pytest.mark.parametrize("role", ["episode", "action", "observation"])
def test_text_among_whole_numbers_is_said(read, role, stray):
    text = f"{role},reward\n1,0\n2,0\n{stray},0\n"
    with pytest.warns(UserWarning, match=f"'{role}' has '{stray}' among numbers"):
        read(text)
    if role != "episode":
        assert read(text, labels=role).origin["log"]["notes"] == []


def test_na_in_the_last_row_is_a_case_that_awaits_its_action(read):
    header = "observation,action,reward,terminated\n"
    numbered = read(header + "a,0,1,FALSE\nb,1,0,FALSE\na,NA,NA,NA\n")
    assert numbered[0].actions.tolist() == [0, 1] and numbered.action_layout.n == 2
    named = read(header + "a,go,1,FALSE\nb,stay,0,FALSE\n")
    assert read(header + "a,go,1,FALSE\nb,NA,NA,NA\n", like=named).n_steps == 1
    doses = read(header + "a,None,1,FALSE\nb,1,0,FALSE\nb,None,0,FALSE\n")
    assert doses.n_steps == read(header + "a,1,1,0\n" * 2 + "b,None,0,0\n", like=doses).n_steps == 3


def test_a_waiting_case_in_a_complete_log_is_said_to_count_as_ended(read):
    text = "episode,observation,action,truncated\n1,a,go,\n2,a,go,\n2,b,,{}\n"
    with pytest.warns(UserWarning, match="count as ended"):
        assert read(text.format(""), complete=True).terminated.tolist() == [True, True]
    flagged = read(text.format("yes"), complete=True)
    assert flagged.terminated.tolist() == [True, False] and not flagged.origin["log"]["notes"]


def test_running_cases_need_no_column_for_their_ends():
    past = pd.DataFrame({"observation": [0, 1], "action": [0, 1], "terminated": [0, 1]})
    with pytest.warns(UserWarning, match="no episode is terminated"):
        now = read_log(past.drop(columns="terminated"), like=read_log(past))
    assert now.terminated.tolist() == [False]
