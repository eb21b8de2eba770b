from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from psr_experiments.studies import pocman
from psr_experiments.studies.harness import Repeat
from psr_experiments.studies.pocman_errors import HORIZONS, Yardstick
from psr_gym import PSR, SpectralLearner
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.learning.basis.rollouts import Simulator

TINY = {"maze": "micro", "training_steps": 1_500, "rollout_steps": 200, "test_steps": 300}
TINY |= {"rounds": 2, "iterations": 2, "candidates": 100, "rank": 8, "swap": 5, "min_visits": 3}


def assert_claims_find_their_rows(study, table):
    for claim in study.claims:
        assert np.isfinite(claim.compare(table.assign(repeat=0)).difference)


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


def test_a_spectral_model_s_four_step_error_is_that_of_its_four_step_predictions():
    env = TabularEnv(random_pomdp(3, 2, 2, seed=0))
    yardstick = Yardstick(Simulator(env, 0), steps=40, rollouts=100)
    model = SpectralLearner(3, smoothing=0).fit(Simulator(env, 1).walk(2_000)[0]).model_
    episode, states = yardstick.episodes[0], model.filter(yardstick.episodes)
    steps = list(zip(episode.actions, episode.observations[1:], strict=True))
    predicted = [model.probability(steps[t : t + 4], states[t]) for t in range(37)]
    expected = np.abs(predicted - yardstick.truth[:37, 3]).mean()
    assert yardstick.errors(model)["four_step_error"] == pytest.approx(expected, abs=1e-6)


def test_the_entropy_search_has_every_training_history_and_needs_no_rollouts(monkeypatch):
    monkeypatch.delattr(Simulator, "test_probabilities")
    trial = pocman.Trial(replace(pocman.ROUNDS.quick, **TINY), Repeat(0, 0), [pocman.ENTROPY])
    windows = {()}
    for episode in trial._training:
        steps = ["reset", *zip(episode.actions, episode.observations[1:], strict=True)]
        windows |= {tuple(steps[t : t + n]) for t in range(len(steps)) for n in (1, 2)}
    assert trial.n_histories == len(windows)
    assert len(trial.search(pocman.ENTROPY, 20, 0.0)) == 3


def test_every_search_starts_alike_and_never_raises_its_own_cost():
    settings = replace(pocman.ROUNDS.quick, sizes=((20, 0.0),), **TINY)
    table = pd.DataFrame(pocman.measure_rounds(settings, Repeat(0, 0)))
    assert_claims_find_their_rows(pocman.ROUNDS, table)
    table = table.dropna(subset="round")
    searches = table.dropna(subset="swaps_tried")
    assert searches[searches["round"] == 0].one_step_error.nunique() == 1
    costs = searches.filter(regex="entropy|singular|held_out").sum(axis=1)
    changes = costs.groupby(searches.method).diff().dropna()
    assert changes.max() <= 0 > changes.min()
    assert np.isfinite(table[[*HORIZONS, "log_loss"]]).all(axis=None)


def test_each_size_uses_its_own_entropy_threshold():
    settings = replace(pocman.TESTS.quick, sizes=((20, 0.0), (30, 1e6)), **TINY)
    table = pd.DataFrame(pocman.measure_tests(replace(settings, iterations=10), Repeat(0, 0)))
    assert_claims_find_their_rows(pocman.TESTS, table)
    entropy = table.pivot(index="tests", columns="method", values="entropy")
    assert (entropy["entropy-based"] < entropy["initial"]).tolist() == [True, False]
