"""Blank cells are summed out: in the filter, and in learning."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import psr_gym
from psr_gym import read_log

N_STATES, COLUMNS = 4, ["colour", "shape", "size"]


class Truth:
    """An HMM with two actions, whose states show three columns of three values."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.moves = rng.dirichlet([0.3] * N_STATES, (2, N_STATES))
        self.shows = rng.dirichlet([0.4] * 3, (3, N_STATES))
        self.joint = np.einsum("si,sj,sk->sijk", *self.shows).reshape(N_STATES, -1)

    def log(self, episodes, blank, seed):
        """The log, and for each row that has a next one, the exact forecast of that."""
        rng, rows, forecasts = np.random.default_rng(seed), [], []
        for episode in range(episodes):
            state, belief = rng.integers(N_STATES), np.full(N_STATES, 1 / N_STATES)
            for _ in range(25):
                cells, action = [rng.choice(3, p=it[state]) for it in self.shows], rng.integers(2)
                cells = [None if rng.random() < blank else cell for cell in cells]
                for table, cell in zip(self.shows, cells, strict=True):
                    belief = belief * (1 if cell is None else table[:, cell])
                belief = belief / belief.sum() @ self.moves[action]
                state = rng.choice(N_STATES, p=self.moves[action, state])
                rows.append((episode, action, *cells))
                forecasts.append(belief @ self.joint)
        return pd.DataFrame(rows, columns=["episode", "action", *COLUMNS]), np.array(forecasts)


def excess(model, log, exact):
    """The mean divergence of the model's forecasts from the exact ones, in nats."""
    predicted = model.predict_proba(read_log(log, like=model))
    places = {tuple(it): at for at, it in enumerate(model.columns) if it is not None}
    unseen = 27 - len(places)
    own = [
        predicted[:, places[it]] if it in places else predicted[:, -1] / unseen
        for it in product(range(3), repeat=3)
    ]
    return (exact * np.log(exact / np.transpose(own))).sum(axis=1).mean()


@pytest.mark.slow
@pytest.mark.parametrize("blank_in_training", [0, 0.2])
def test_with_a_fifth_blank_forecasts_are_near_the_exact_filters(blank_in_training):
    truth = Truth(0)
    model = psr_gym.learn(read_log(truth.log(600, blank_in_training, 1)[0], observation=COLUMNS), 0)
    assert excess(model, *truth.log(80, 0.2, 2)) < 0.02


@pytest.fixture(scope="module")
def small():
    log = Truth(1).log(60, 0.2, 1)[0]
    return psr_gym.LikelihoodLearner(3, 0.1, random_state=0).fit(
        read_log(log, observation=COLUMNS)
    ).model_, log


def test_a_blank_is_the_mixture_of_all_that_it_may_have_been(small):
    model = small[0]
    seen = [it for it in model.columns if it is not None and it[0] == 0]

    def case(middle):
        rows = [(1, *seen[0]), (0, *middle), (0, *seen[0])]
        return read_log(
            pd.DataFrame(rows, columns=["action", *COLUMNS]).assign(episode=0), like=model
        )

    odds = [model.probability([(1, it)], model.filter(case(it))[0]) for it in seen]
    states = [model.filter(case(it))[1] for it in seen]
    np.testing.assert_allclose(
        model.filter(case([0, None, None]))[1], np.average(states, 0, odds), atol=2e-3
    )


def test_stepping_saving_and_converting_keep_the_blanks(small, tmp_path):
    model, log = small
    episodes = read_log(log, like=model)
    lasts = episodes.first_positions + episodes.lengths
    assert (~np.delete(episodes.recorded, lasts, 0) == log[COLUMNS].isna()).all(axis=None)
    np.testing.assert_allclose(model.transform(episodes), model.filter(episodes), atol=1e-6)
    episodes.save(tmp_path / "episodes")
    for again in psr_gym.load(tmp_path / "episodes"), read_log(psr_gym.to_pandas(episodes)):
        np.testing.assert_array_equal(model.filter(again), model.filter(episodes))


@pytest.mark.parametrize(
    "learner", ["SpectralLearner", "DenoisedLearner", "GaussianLearner", "AutoLearner"]
)
def test_every_learner_takes_blank_readings_and_rewards(learner):
    rng = np.random.default_rng(0)
    levels = np.tile([0.0, 0, 10, 10], 100)
    log = pd.DataFrame(
        {"x": levels + rng.normal(size=400), "y": levels + rng.normal(size=400), "reward": levels}
    )
    episodes = read_log(log.mask(rng.random(log.shape) < 0.1), observation="x,y")
    model = getattr(psr_gym, learner)(random_state=0).fit(episodes).model_
    np.testing.assert_allclose(model.predict_proba(episodes).sum(axis=1), 1)
    assert np.isfinite(model.score(episodes))
