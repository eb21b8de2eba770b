import io
import math
from dataclasses import replace
from pathlib import Path

import duckdb
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import psr_gym
from psr_experiments.cli.app import main
from psr_experiments.cli.logs.held_out import held_out_losses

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
