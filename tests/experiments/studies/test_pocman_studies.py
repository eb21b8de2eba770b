from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from psr_experiments.studies import pocman
from psr_experiments.studies.harness import Repeat
from psr_experiments.studies.pocman_errors import HORIZONS, Yardstick
from psr_gym import PSR
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.learning.basis.rollouts import Simulator

TINY = {"maze": "micro", "training_steps": 1_500, "entropy_steps": 200, "test_steps": 300}
TINY |= {"rounds": 2, "iterations": 2, "candidates": 100, "rank": 8, "swap": 5}


def test_errors_are_the_distance_from_the_hidden_state_s_predictions():
    pomdp = random_pomdp(3, 2, 2, seed=0)
    env, model = TabularEnv(pomdp), PSR.from_pomdp(pomdp)
    yardstick = Yardstick(Simulator(env, 0), steps=40, rollouts=20_000)
    episodes, hidden = Simulator(env, 0).walk(40)
    steps = list(zip(episodes[0].actions, episodes[0].observations[1:], strict=True))
    beliefs, errors = model.filter(episodes), yardstick.errors(model)
    for name, horizon in HORIZONS.items():
        gaps = [
            model.probability(steps[t : t + horizon], beliefs[t])
            - model.probability(steps[t : t + horizon], np.eye(3)[hidden[t, 0]])
            for t in range(41 - horizon)
        ]
        assert errors[name] == pytest.approx(np.abs(gaps).mean(), abs=0.002)


def test_every_search_starts_alike_and_never_raises_its_own_cost():
    settings = replace(pocman.ROUNDS.quick, sizes=((20, 0.0),), **TINY)
    table = pd.DataFrame(pocman.measure_rounds(settings, Repeat(0, 0)))
    searches = table[table.method != "default learner"]
    assert searches[searches["round"] == 0].one_step_error.nunique() == 1
    costs = searches.filter(regex="entropy|singular|held_out").sum(axis=1)
    changes = costs.groupby(searches.method).diff().dropna()
    assert changes.max() <= 0 > changes.min()
    assert np.isfinite(table[[*HORIZONS, "log_loss"]]).all(axis=None)


def test_each_size_uses_its_own_entropy_threshold():
    settings = replace(pocman.TESTS.quick, sizes=((20, 0.0), (30, 1e6)), **TINY)
    table = pd.DataFrame(pocman.measure_tests(replace(settings, iterations=10), Repeat(0, 0)))
    entropy = table.pivot(index="tests", columns="method", values="entropy")
    assert (entropy["entropy-based"] < entropy["initial"]).tolist() == [True, False]
