"""Forecasts on two public logs, a help desk and pupils' answers, beside gradient boosting."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score

import psr_gym
from benchmarks.yardsticks import DATA, command_line, markdown, timed

END = 0  # The help desk's activities count from 1.


def answers(part):
    """The file has three lines for each pupil: a count, the skills, and whether each was right."""
    lines = (DATA / "logs" / f"assist2009_updated_{part}.csv").read_text().split()
    pupils = zip(lines[1::3], lines[2::3], strict=True)
    rows = [
        (pupil, int(skill), int(right))
        for pupil, (skills, rights) in enumerate(pupils)
        for skill, right in zip(
            skills.strip(",").split(","), rights.strip(",").split(","), strict=True
        )
    ]
    return pd.DataFrame(rows, columns=["episode", "action", "next_observation"])


def assistments():
    training, test = psr_gym.read_log(answers("train")), answers("test")
    model, seconds = timed(psr_gym.learn, training, 0)
    right = model.predict_proba(psr_gym.read_log(test, like=model))[:, 1]
    truth = test.next_observation
    figures = (
        np.mean((right > 0.5) == truth),
        log_loss(truth, right),
        f"{roc_auc_score(truth, right):.4f}",
    )
    yield "ASSISTments", "learn", *figures, seconds


def help_desk():
    """The next activity or the end, from the third event on. Two thirds of the cases train."""
    log = pd.read_csv(DATA / "logs" / "helpdesk.csv", parse_dates=["CompleteTimestamp"])
    cases, activities = log.groupby("CaseID", sort=False), np.arange(log.ActivityID.max() + 1)
    following = cases.ActivityID.shift(-1).fillna(END).astype(int)
    trains = cases.ngroup() < cases.ngroups * 2 // 3
    judged = ~trains & (cases.cumcount() >= 1)

    def figures(probabilities):
        chosen, truth = probabilities[judged[~trains]].clip(1e-6), following[judged]
        chosen /= chosen.sum(axis=1, keepdims=True)
        return (
            f"{np.mean(chosen.argmax(axis=1) == truth):.4f}",
            log_loss(truth, chosen, labels=activities),
            "",
        )

    columns = {"episode": "CaseID", "observation": "ActivityID", "elapsed": "CompleteTimestamp"}
    model, seconds = timed(
        psr_gym.learn, psr_gym.read_log(log[trains], complete=True, **columns), 0
    )
    test, probabilities = (
        psr_gym.read_log(log[~trains], like=model),
        np.zeros((sum(~trains), len(activities))),
    )
    probabilities[:, END] = model.predict_end(test)
    seen = [column[0] for column in model.columns if column is not None]
    probabilities[:, seen] = model.predict_proba(test)[:, : len(seen)] * (
        1 - probabilities[:, [END]]
    )
    yield "Help desk", "learn", *figures(probabilities), seconds

    gaps = cases.CompleteTimestamp.diff().dt.total_seconds()
    lags = [cases.ActivityID.shift(lag) for lag in range(4)]
    features = np.column_stack([*lags, gaps, gaps.groupby(log.CaseID).shift(), cases.cumcount()])
    for name, options in (
        ("Gradient boosting, as it comes", {}),
        (
            "Gradient boosting, regularised",
            {"learning_rate": 0.05, "max_depth": 4, "l2_regularization": 10},
        ),
    ):
        booster = HistGradientBoostingClassifier(random_state=0, **options)
        seconds = timed(booster.fit, features[trains], following[trains])[1]
        probabilities[:] = 0
        probabilities[:, booster.classes_] = booster.predict_proba(features[~trains])
        yield "Help desk", name, *figures(probabilities), seconds


if __name__ == "__main__":
    quick = command_line(__doc__, quick="only the help desk").parse_args().quick
    rows = [*help_desk(), *([] if quick else assistments())]
    markdown(["Log", "Method", "Accuracy", "Log-loss", "AUC", "Seconds"], rows)
