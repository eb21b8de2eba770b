"""A log's forecasts use its inputs and its history where the latent states fall short."""

import numpy as np
import pandas as pd
import pytest

import psr_gym
from psr_gym import read_log
from psr_gym.model.scoring import ngram_forecasts, scores


def pupils(count, seed):
    """A pupil knows each of 12 skills or not, and is also wrong whenever they hurry."""
    rng, rows = np.random.default_rng(seed), []
    for pupil in range(count):
        knows = rng.random(12) < 0.5
        for skill in rng.integers(12, size=40):
            seconds = rng.lognormal(3, 1)
            rows.append((pupil, skill, seconds, int(knows[skill] and seconds > 8)))
    return pd.DataFrame(rows, columns=["episode", "action", "seconds", "next_observation"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("refined") / "model.psr"
    psr_gym.learn(read_log(pupils(120, 0), inputs="seconds"), seed=0).save(path)
    return psr_gym.PSR.load(path)


def test_forecasts_use_a_record_for_each_skill_and_the_inputs(model):
    log = pupils(40, 1)
    episodes = read_log(log, like=model)
    right = model.predict_proba(episodes)[:, 1]
    has_shown = (
        log.groupby(["episode", "action"]).next_observation.transform(
            lambda it: it.shift().cummax()
        )
        == 1
    )
    assert right[has_shown & (log.seconds > 12)].mean() > 0.8
    assert right[has_shown & (log.seconds < 5)].mean() < 0.2
    own = scores(model, episodes, model.predict_outcomes(episodes))
    assert own.log_loss == pytest.approx(-model.score(episodes))
    assert own.log_loss < scores(model, episodes, ngram_forecasts(model, episodes)).log_loss - 0.2


def test_scores_are_those_of_scikit_learn(model):
    from sklearn.metrics import log_loss, roc_auc_score

    log = pupils(10, 2)
    episodes, truth = read_log(log, like=model), log.next_observation
    own, right = (
        scores(model, episodes, model.predict_outcomes(episodes)),
        model.predict_proba(episodes)[:, 1],
    )
    expected = log_loss(truth, right), np.mean((right > 0.5) == truth), roc_auc_score(truth, right)
    assert (own.log_loss, own.accuracy, own.auc) == pytest.approx(expected, abs=1e-3)


def test_a_forecast_does_not_see_the_outcome_that_it_is_about(model):
    log = pupils(1, 3)
    whole = model.predict_proba(read_log(log, like=model))
    open_case = read_log(
        log.assign(next_observation=[*log.next_observation[:-1], None]), like=model
    )
    np.testing.assert_allclose(model.predict_proba(open_case), whole, atol=1e-6)
    assert model.forecast(open_case).loc[1, "P(1)"] == pytest.approx(whole[-1, 1], abs=1e-6)


def test_pure_noise_gets_no_network():
    log = pd.DataFrame(
        {
            "episode": np.arange(3_000) // 30,
            "observation": np.random.default_rng(0).integers(3, size=3_000),
        }
    )
    assert psr_gym.learn(read_log(log), seed=0).refinement is None


def test_a_sample_keeps_the_inputs_of_its_prefix(model):
    log = pupils(1, 4)[:3].assign(next_observation=[1, 0, None])
    drawn = model.sample(5, seed=0, prefix=read_log(log, like=model))
    np.testing.assert_array_equal(drawn.readings([1]), log.seconds[2])
