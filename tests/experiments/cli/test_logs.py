import io
import math
from dataclasses import replace
from pathlib import Path

import duckdb
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import psr_gym
from psr_experiments.cli.app import main
from psr_experiments.cli.logs.arrows import Arrows
from psr_experiments.cli.logs.held_out import held_out_losses
from psr_experiments.cli.logs.state_diagram import Described, main_moves

LABELS = np.array(["=1+1", "[red]$x_$\x1b[2J"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsysbinary):
    def run(line, status=0):
        assert main(line.split()) == status
        captured = capsysbinary.readouterr()
        return (captured.err if status else captured.out).decode()

    return run


def delay_log(n_episodes, length, seed=0):
    """The result shows the move before the last, and it pays to repeat that move."""
    moves = np.random.default_rng(seed).integers(2, size=(n_episodes, length))
    earlier = np.pad(moves, ((0, 0), (1, 0)))[:, :-1]
    columns = {
        "episode": np.arange(n_episodes)[:, None] + 0 * moves,
        "move": np.array(["+up", "@down"])[moves],
        "result": LABELS[earlier],
        "reward": (moves == earlier) * 1,
    }
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()})


def test_a_log_goes_to_predictions_and_a_policy_in_its_own_labels(command):
    delay_log(40, 20).to_csv("log.csv", index=False)
    said = command("fit log.csv --action move --next-observation result --out m --agent a")
    assert "800 steps in 40 episodes" in said
    assert r"2 labels: =1+1, [red]$x_$\x1b[2J" in said
    losses = psr_gym.PSR.load("m").origin["held_out"]["losses"]
    assert losses["model"] < 0.05 < 0.6 < losses["first-order chain"]
    assert f"{losses['frequencies']:.3f}" in said

    other = delay_log(3, 6, seed=1)
    duckdb.from_df(other).write_parquet("other.parquet")
    command("predict m other.parquet --agent a --out next.csv")
    assert command("predict m other.parquet --agent a") == Path("next.csv").read_text()
    table = pd.read_csv("next.csv")
    assert table["episode"].equals(other["episode"])
    assert table["move"].tolist() == ("'" + other["move"]).tolist()
    assert table["most likely"].tolist() == other["result"].replace("=1+1", "'=1+1").tolist()
    np.testing.assert_allclose(table["P(=1+1)"], other["result"] == "=1+1", atol=0.05)
    np.testing.assert_allclose(table["expected reward"], other["reward"], atol=0.05)
    assert (table["policy action"] == table["move"]).equals(other["reward"] == 1)

    shown = command("inspect m --out plots")
    assert all(fact in shown for fact in ("log.csv", "Discrete(2)", "(chosen)", "+up, @down"))
    assert imread("plots/m.png").std() > 0.1

    other.loc[4, "move"] = "sideways"
    other.to_csv("other.csv", index=False)
    assert "line 6: column 'move' has the action 'sideways'" in command("predict m other.csv", 1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_log_without_rewards_is_predicted_and_fitted_with_a_word(command, capsysbinary):
    delay_log(40, 20).to_csv("log.csv", index=False)
    command("fit log.csv --action move --next-observation result --out m")
    other = delay_log(3, 6, seed=1)
    other.drop(columns="reward").to_csv("other.csv", index=False)
    assert main(["predict", "m", "other.csv"]) == 0
    written, said = capsysbinary.readouterr()
    assert b"no column 'reward', so its rewards are unknown" in said and b"sum over" in said
    table = pd.read_csv(io.BytesIO(written))
    np.testing.assert_allclose(table["P(=1+1)"], other["result"] == "=1+1", atol=0.05)
    np.testing.assert_allclose(table["expected reward"], other["reward"], atol=0.05)
    assert "no column, so rewards are unknown" in command("fit other.csv --like m --out n")


@pytest.mark.filterwarnings("error::UserWarning")
def test_notes_are_sentences_and_not_warnings(command):
    Path("log.csv").write_text("observation\nok\nOK\nok\n")
    assert "\nIn column 'observation', labels that differ only" in command("fit log.csv")


@pytest.mark.parametrize("moves", [["left", "right"], [0, 1], ["+up", "+up2"]])
def test_an_agent_with_other_actions_is_refused(command, moves):
    log, options = delay_log(10, 10), "--action move --next-observation result"
    log.to_csv("log.csv", index=False)
    log.assign(move=np.where(log["move"] == "+up", *moves)).to_csv("other.csv", index=False)
    command(f"fit log.csv {options} --out m")
    command(f"fit other.csv {options} --out n --agent a")
    assert "are not the model's, ['+up', '@down']" in command("predict m log.csv --agent a", 1)


def test_a_log_of_choices_and_payoffs_predicts_the_payoff(command):
    delay_log(1, 300)[["move", "reward"]].to_csv("log.csv", index=False)
    assert "the reward is observed" in command("fit log.csv --action move")
    table = pd.read_csv(io.StringIO(command("predict model.psr log.csv")))
    assert (table["most likely"] == pd.read_csv("log.csv")["reward"]).mean() > 0.95


def test_one_step_episodes_predict_their_reward(command):
    frame = pd.DataFrame({"episode": range(200), "observation": list("xxyy") * 50})
    frame["action"], frame["reward"] = [0, 1] * 100, [1, 0, 0, 1] * 50
    frame.to_csv("log.csv", index=False)
    assert "No held-out log-loss" in command("fit log.csv")
    table = pd.read_csv(io.StringIO(command("predict model.psr log.csv")))
    np.testing.assert_allclose(table["expected reward"], frame["reward"], atol=0.1)
    assert "Wrote" in command("inspect model.psr")


def test_a_headerless_sensor_log_takes_two_commands(command):
    angles = np.arange(400) * math.pi / 4
    np.savetxt("log.data", np.c_[np.sin(angles), np.cos(angles), angles * 0], "%.3f", ",")
    assert "1, 2 (continuous)" in command("fit log.data --observation 1-2 --action 3")
    table = pd.read_csv(io.StringIO(command("predict model.psr log.data")))
    np.testing.assert_allclose(table["E(1)"], np.sin(angles + math.pi / 4), atol=0.05)


@pytest.mark.slow
def test_the_robot_log_is_predicted_better_than_by_a_chain(command, data_dir):
    Path("robot").symlink_to(data_dir / "wall-following" / "sensor_readings_24.data")
    command("fit robot --observation 1-24 --action 25")
    losses = psr_gym.PSR.load("model.psr").origin["held_out"]["losses"]
    assert losses["model"] < losses["first-order chain"] < losses["frequencies"]
    table = pd.read_csv(io.StringIO(command("predict model.psr robot")))
    np.testing.assert_allclose(table.filter(like="P(").sum(axis=1), np.ones(5456), 1e-5)


def test_a_model_of_an_environment_reads_a_log_of_it(command):
    env = gym.make("psr_gym/Torus-v0")
    model, episodes = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp), psr_gym.collect(env, 6, seed=0)
    model.save("m")
    psr_gym.to_pandas(episodes).to_csv("log.csv", index=False)
    table = pd.read_csv(io.StringIO(command("predict m log.csv")))
    np.testing.assert_allclose(table.filter(like="P("), model.predict_proba(episodes), atol=1e-6)
    assert "Discrete(8)" in command("inspect m")


def test_the_log_is_never_overwritten(command):
    Path("log.csv").write_text("reward\n1\n")
    assert "already used" in command("fit log.csv --out ./log.csv", 1)
    assert Path("log.csv").read_text() == "reward\n1\n"


@pytest.mark.parametrize("n_episodes", [1, 3, 50])
def test_held_out_steps_are_hidden_from_the_learner_and_scored_alone(n_episodes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(3000) % n_episodes, "reward": np.arange(3000)})
    frame["next_observation"] = (
        np.cumsum(rng.random(3000).reshape(-1, n_episodes) < 0.1, 0).ravel() % 2
    )
    episodes, fitted = psr_gym.read_log(frame), {}

    def learn(part):
        fitted["steps"] = part.rewards
        fitted["model"] = psr_gym.learn(replace(part, rewards=0 * part.rewards), 0, states=2)
        return fitted["model"]

    result = held_out_losses(episodes, {"model": learn})
    hidden = ~np.isin(episodes.rewards, fitted["steps"])
    assert hidden.sum() == result["steps"] == pytest.approx(600, abs=90)
    following = episodes.observation_rows[episodes.step_positions + 1, 0]
    likelihoods = fitted["model"].predict_proba(episodes)[hidden, following[hidden]]
    assert result["losses"]["model"] == pytest.approx(-np.log(likelihoods).mean())
    changed = following != episodes.observation_rows[episodes.step_positions, 0]
    true_loss = -np.log(np.where(changed, 0.1, 0.9))[hidden].mean()
    assert result["losses"]["first-order chain"] == pytest.approx(true_loss, abs=0.03)
    assert result["losses"]["frequencies"] == pytest.approx(math.log(2), abs=0.06)


@pytest.mark.parametrize("change", [0.1, 0.5])  # At 0.5 the place predicts nothing.
@pytest.mark.parametrize("column", ["observation", "next_observation"])
def test_a_policy_from_a_log_keeps_to_the_actions_tried_in_a_like_state(command, change, column):
    rng = np.random.default_rng(0)
    places = np.where(np.cumsum(rng.random((30, 21)) < change, axis=1) % 2, "cliff", "road")
    before = places[:, :-1].ravel()
    runs = (before == "road") & (rng.random(600) < 0.5)
    log = {
        "episode": np.arange(600) // 20,
        column: before if column == "observation" else places[:, 1:].ravel(),
        "action": np.where(runs, "run", "walk"),
        "reward": np.where(runs, 5, -1),
    }
    pd.DataFrame(log).to_csv("log.csv", index=False)
    command("fit log.csv --out m --agent a")
    chosen = pd.read_csv(io.StringIO(command("predict m log.csv --agent a")))["policy action"]
    known = (np.arange(600) % 20 > 0) | (column == "observation")
    assert (chosen[known & (before == "cliff")] == "walk").all()
    assert (chosen[known & (before == "road")] == "run").mean() > 0.8

    log[column][5] = "bog"
    pd.DataFrame(log).to_csv("log.csv", index=False)
    assert len(command("predict m log.csv --agent a").splitlines()) == 601


@pytest.mark.parametrize("line", ["inspect m", "predict m log.csv", "fit log.csv --like m"])
def test_a_model_with_a_damaged_origin_is_refused_by_name(command, line):
    delay_log(2, 5).to_csv("log.csv", index=False)
    model = psr_gym.SpectralLearner().fit(psr_gym.read_log("log.csv")).model_
    replace(model, origin={"log": {"columns": 3}}).save("m")
    assert "cannot load m: the record of its origin is damaged" in command(line, 1)


def test_arrays_in_cells_are_refused_by_line(command):
    pd.DataFrame({"observation": list(np.random.default_rng(0).normal(size=(9, 2)))}).to_csv(
        "a.csv"
    )
    assert "line 2, column 'observation'" in command("fit a.csv --out m", status=1)


def test_inspect_plots_a_model_that_stands_beside_others(command):
    log = psr_gym.read_log(delay_log(20, 10), action="move", next_observation="result")
    psr_gym.learn(log, 0).beside_observation().save("both")
    assert "AutoLearner" in command("inspect both")
    assert imread("both.png").std() > 0.1
    psr_gym.SideBySide([psr_gym.learn(log, 0, states=it) for it in (1, 2)]).save("parts")
    assert "the first of 2 models" in command("inspect parts")


def test_running_cases_get_forecasts_and_advice_and_a_log_gets_scores(command):
    rng, rows = np.random.default_rng(0), []
    for case in range(150):
        for _ in range(rng.geometric(0.5)):
            rows.append((case, "open", rng.choice(["call", "mail"]), 0))
        action = rng.choice(["call", "mail"])
        rows.append((case, "=closing", action, int(action == "call")))
    columns = ["episode", "observation", "action", "reward"]
    pd.DataFrame(rows, columns=columns).to_csv("log.csv", index=False)
    fitted = command("fit log.csv --complete --states 3 --out m --agent a")
    assert "without --states" in fitted and "assumes that the log holds" in fitted

    running = [
        ("x", "open", "mail", 0),
        ("x", "=closing", "mail", None),
        ("y", "=closing", None, None),
    ]
    pd.DataFrame(running, columns=columns).to_csv("now.csv", index=False)
    table = pd.read_csv(io.StringIO(command("predict m now.csv --agent a")))
    np.testing.assert_allclose(table["P(end)"], [0, 1, np.nan], atol=0.05)
    assert table["policy action"].tolist()[1:] == ["call", "call"]
    assert table["state"][1] != table["state"][0] and pd.isna(table["most likely"][2])

    assert "on 2 steps" in command("score m now.csv")  # A row with no action is no step.
    scored = command("score m log.csv --out surprises.csv")
    surprises = pd.read_csv("surprises.csv")["surprise"]
    assert f"model                 {surprises.mean():.4f}" in scored and "n-gram" in scored
    assert surprises.mean() == pytest.approx(math.log(2) * (1 - 150 / len(rows)), abs=0.03)

    assert "Wrote m.POMDP" in command("inspect m --agent a --pomdp m.POMDP")
    assert imread("m.png").std() > 0.02
    assert "It remembers" in command("inspect a")
    assert "is already used" in command("inspect m --pomdp m", status=1)


def tickets(n_cases=200):
    """Each is opened, waits for a while, and is closed."""
    rng = np.random.default_rng(0)
    cases = (["opened", *["waiting"] * rng.geometric(0.5), "closed"] for _ in range(n_cases))
    rows = [(number, step) for number, case in enumerate(cases) for step in case]
    return pd.DataFrame(rows, columns=["episode", "observation"])


def test_the_commands_say_what_they_assume_about_endings(command, capsysbinary):
    tickets().to_csv("log.csv", index=False)
    assert "If they end, pass --complete" in command("fit log.csv --states 3")
    said = command("fit log.csv --states 3 --complete")
    assert "If they end" not in said and "a model with 3 hidden states" in said
    assert "pass --running" in command("score model.psr log.csv")
    assert "pass --running" not in command("score model.psr log.csv --complete")
    assert main(["predict", "model.psr", "log.csv"]) == 0
    assert b"chances hold if not" in capsysbinary.readouterr().err


def test_a_text_that_may_stand_for_a_missing_value_is_pointed_out(command):
    Path("log.csv").write_text("observation\nok\nNA\nok\n")
    assert "In 'observation', 'NA' is a label" in command("fit log.csv")


def test_a_case_with_no_step_yet_is_advised_without_a_remark(command, capsysbinary):
    delay_log(20, 10).to_csv("log.csv", index=False)
    command("fit log.csv --action move --next-observation result --out m")
    Path("new.csv").write_text("episode,move,result,reward\nnew,,,\n")
    assert main(["predict", "m", "new.csv"]) == 0
    written, said = capsysbinary.readouterr()
    assert len(written.splitlines()) == 2 and not said


def test_predict_gives_the_models_own_forecasts_from_one_pass(command, monkeypatch):
    log = delay_log(40, 10)
    log.to_csv("log.csv", index=False)
    command("fit log.csv --action move --next-observation result --complete --out m")
    model, calls = psr_gym.PSR.load("m"), []
    episodes, original = psr_gym.read_log(log, like=model), psr_gym.PSR.predict_outcomes
    monkeypatch.setattr(
        psr_gym.PSR, "predict_outcomes", lambda *both: calls.append(1) or original(*both)
    )
    table = pd.read_csv(io.StringIO(command("predict m log.csv"))).sort_values(["episode", "row"])
    assert len(calls) == 1
    np.testing.assert_allclose(table["P(end)"], model.predict_end(episodes), atol=1e-6)
    np.testing.assert_allclose(table["expected reward"], model.predict_rewards(episodes))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("fit log.csv --next-observation result --agent a", "--action"),
        ("fit log.csv --action move --observation result --reward= --agent a", "--reward"),
        ("inspect spectral --pomdp m.POMDP", "--states"),
        ("inspect spectral --out picture.svg", "picture.png"),
        ("inspect episodes", "not a model"),
        ("predict spectral log.csv --agent spectral", "spectral holds a model"),
        ("score both log.csv", "not a PSR"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_the_work(command, line, named):
    delay_log(10, 10).to_csv("log.csv", index=False)
    episodes = psr_gym.read_log("log.csv", action="move", next_observation="result")
    model = psr_gym.SpectralLearner().fit(episodes).model_
    episodes.save("episodes"), model.save("spectral"), model.beside_observation().save("both")
    before = set(Path().iterdir())
    (message,) = command(line, status=1).splitlines()
    assert named in message and set(Path().iterdir()) == before


def test_every_state_says_what_it_shows_also_where_episodes_begin():
    model = psr_gym.learn(psr_gym.read_log(tickets(), complete=True), 0, states=3)
    texts = [Described(model, None).text(state) for state in range(3)]
    first, waiting, last = (
        next(text for text in texts if f"shows observation {name}" in text)
        for name in ("opened", "waiting", "closed")
    )
    assert "start here" in first and "stays in this state" in waiting and "ends" in last


def test_arrows_show_how_a_state_is_left_and_reached_however_seldom():
    cycle = 0.98 * np.eye(3) + 0.02 * np.roll(np.eye(3), 1, axis=1)
    assert main_moves(cycle[None], np.ones(3)).tolist() == [[0, 0, 1], [0, 1, 2], [0, 2, 0]]
    side_road = np.array([[[0, 0.97, 0.03], [1, 0, 0], [1, 0, 0]]])
    assert [0, 0, 2] in main_moves(side_road, np.ones(3)).tolist()


def test_an_arrow_goes_around_a_box_in_its_way():
    figure = Figure((8, 6))
    axes = figure.add_subplot()
    frame = {"ha": "center", "va": "center", "bbox": {"boxstyle": "round"}}
    boxes = [axes.text(x, 0.5, "a\nlarge\nbox\nof text", **frame) for x in (0.1, 0.5, 0.9)]
    figure.draw_without_rendering()
    arrows = Arrows(axes, boxes)
    arrows.draw(0, 2, "50%", "black", 1)
    arrows.label()
    assert not axes.texts[-1].get_window_extent().overlaps(boxes[1].get_window_extent())
