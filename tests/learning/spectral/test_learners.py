from functools import reduce
from itertools import combinations, product

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV

from psr_gym import PSR, DenoisedLearner, Episodes, Signals, SpectralLearner, collect
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.envs.one_state import TwoModePolicy
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.learning.spectral.counts import Basis, Counts, exact_entries
from psr_gym.learning.spectral.low_rank import Objective, gradient_descent, lbfgs
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.realisation import _regression, forgetful
from psr_gym.learning.spectral.standard import leading_directions
from psr_gym.learning.spectral.strings import Letters, Strings

both = pytest.mark.parametrize("learner", [SpectralLearner, DenoisedLearner])


def full_basis(model, windows):
    letters = Letters.of(model.codec)
    pairs = list(product(range(letters.n_pairs), repeat=2))
    histories = pairs if windows else [(letters.n_pairs, *pair) for pair in pairs]
    return Basis(Strings(letters, histories), Strings(letters, pairs), windows)


def known_system(seed):
    pomdp = random_pomdp(4, 2, 3, seed=seed)
    return TabularEnv(pomdp), PSR.from_pomdp(pomdp, reset=False)


def endless_counts(model, basis):
    """The counts that endless data from a known model, with one opening, would give."""
    histories, tests, letters = basis.histories, basis.tests, basis.tests.letters
    operators = model.operators.to_dense()
    steps, any_outcome = operators.reshape(-1, model.rank, model.rank), operators.sum(axis=1)

    def through(spelling):
        return reduce(np.matmul, steps[list(spelling)], np.eye(model.rank))

    start, skip = (model.resting_state, 0) if basis.windows else (model.opening_states[0], 1)
    states = np.array([start @ through(history[skip:]) for history in histories.spellings])
    states[0] *= basis.windows
    opened = np.zeros_like(states)
    opened[0] = model.opening_states[0]
    rows = np.vstack([states, *(states @ steps), opened])
    tried = [tests.spellings[number] for number in tests.trials[0][1:]]
    columns = [through(test) for test in tests.spellings] + [0 * steps[0]]
    columns += [through(test[:-1]) @ any_outcome[letters.actions(test[-1])] for test in tried]
    return Counts(basis, csr_array(1e14 * (rows @ (columns @ model.normalizer).T).clip(0)))


def sampled_matrix(steps=600):
    env, true = known_system(0)
    sequences = true.codec.encode(collect(env, steps, seed=0))
    return SystemMatrix.of(Counts.of(sequences, full_basis(true, windows=True)))


def error(model, env, test):
    true = PSR.from_pomdp(env.unwrapped.pomdp, False, False, valid_actions_only=True)
    return np.abs(model.predict_proba(test) - true.predict_proba(test)).sum(axis=1).mean()


@both
@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_exact_matrix_gives_the_exact_predictions(learner, windows, seed):
    env, true = known_system(seed)
    basis = full_basis(true, windows)
    matrix = SystemMatrix.of(endless_counts(true, basis))
    np.testing.assert_allclose(matrix.entries.toarray(), exact_entries(true, basis), atol=1e-12)
    model, test = learner().fit_matrix(matrix, true.codec, 10), collect(env, 500, seed=1)
    assert model.rank <= 4
    np.testing.assert_allclose(model.predict_proba(test), true.predict_proba(test), 0, 1e-8)


@pytest.mark.parametrize("penalties", [(0, 0), (30, 0), (0, 30)])
def test_the_gradient_matches_finite_differences(penalties):
    objective, rng = Objective(sampled_matrix(), *penalties), np.random.default_rng(0)
    factors = [rng.normal(size=(size, 3)) for size in objective.entries.shape]
    gradients = objective(*factors)[1]
    for side in (0, 1) * 5:
        step = [rng.normal(size=f.shape) * 1e-5 * (n == side) for n, f in enumerate(factors)]
        up, down = (
            objective(factors[0] + sign * step[0], factors[1] + sign * step[1])[0]
            for sign in (1, -1)
        )
        assert (up - down) / 2 == pytest.approx(np.vdot(gradients[side], step[side]), rel=1e-5)


def test_the_penalties_are_those_of_the_paper():
    matrix, rng = sampled_matrix(), np.random.default_rng(0)
    histories, tests = matrix.basis.histories, matrix.basis.tests
    left, right = rng.normal(size=(len(histories), 2)), rng.normal(size=(len(tests), 2))
    by_string = {}
    for (history, q), (test, r) in product(
        zip(histories.spellings, left, strict=True), zip(tests.spellings, right, strict=True)
    ):
        by_string.setdefault(history + test, []).append(q @ r)
    unequal = sum((a - b) ** 2 for same in by_string.values() for a, b in combinations(same, 2))
    column = dict(zip(tests.spellings, right, strict=True))
    unsummed = sum(
        ((sum(column[(*test, 3 * action + seen)] for seen in range(3)) - column[test]) ** 2).sum()
        for test, action in product(tests.spellings, range(2))
        if len(test) < 2
    )
    plain, first, second = (
        Objective(matrix, *weights)(left, right)[0] for weights in [(0, 0), (2, 0), (0, 3)]
    )
    assert (first - plain, second - plain) == pytest.approx((2 * unequal, 3 * unsummed))


def test_both_optimizers_descend_and_lbfgs_gets_further_in_fewer_steps():
    matrix = sampled_matrix(5_000)
    objective, directions = Objective(matrix, 1, 1), leading_directions(matrix.entries, 3)
    start = (matrix.entries @ directions, directions)
    descended = objective(*gradient_descent(objective, start, 200))[0]
    assert objective(*lbfgs(objective, start, 20))[0] < descended < objective(*start)[0]
    assert objective(*gradient_descent(objective, start, 50, 1e3))[0] < objective(*start)[0]


@pytest.mark.parametrize("colours", [4, 20])
def test_denoising_lowers_the_error_on_the_torus(colours):
    env = gym.make("psr_gym/Torus-v0", n_actions=8, n_colours=colours, layout_seed=1)
    training = collect(env, 12_000, seed=0, episode_steps=6)
    test = collect(env, 2_000, seed=1, episode_steps=4)
    standard, denoised = (
        error(learner(rank=15).fit(training).model_, env, test)
        for learner in (SpectralLearner, DenoisedLearner)
    )
    assert denoised < 0.85 * standard


def test_with_no_denoising_and_no_reweighting_the_standard_model_remains():
    env, true = known_system(0)
    matrix, test = sampled_matrix(5_000), collect(env, 200, seed=1)

    def predictions(learner):
        return learner.fit_matrix(matrix, true.codec, 2).predict_proba(test)

    def change(**arguments):
        return np.abs(predictions(DenoisedLearner(**arguments)) - predictions(SpectralLearner()))

    assert change(iterations=0, reweight_operators=False).max() < 1e-9
    assert change(reweight_operators=False).max() > 1e-4
    assert change(iterations=0).max() > 1e-4


@pytest.mark.parametrize("true_rank", [2, 6])
@pytest.mark.parametrize("rank", [3, 10])
def test_the_shortcuts_for_many_histories_agree_with_the_svd(true_rank, rank):
    rng = np.random.default_rng(0)
    tall, weights = rng.normal(size=(300, true_rank)) @ rng.random((true_rank, 6)), rng.random(300)
    directions = leading_directions(csr_array(tall), rank)
    expected = np.linalg.svd(tall)[2][: min(rank, true_rank)]
    np.testing.assert_allclose(np.abs(expected @ directions), np.eye(len(expected)), atol=1e-8)
    for states in tall, tall @ directions:
        solver = np.linalg.pinv(states * weights[:, None], rtol=1e-12) * weights
        np.testing.assert_allclose(_regression(states, weights**2), solver, atol=1e-10)


def test_missing_entries_do_not_run_wild_when_data_outgrows_the_rank():
    env = gym.make("psr_gym/Torus-v0", n_actions=8, n_colours=20, layout_seed=6)
    training = collect(env, 120_000, seed=0, episode_steps=6)
    learner = DenoisedLearner(15, max_histories=800, max_tests=600, smoothing=0)
    test = collect(env, 2_000, seed=1, episode_steps=4)
    assert error(learner.fit(training).model_, env, test) < 0.4


def test_denoising_finds_one_state_enough():
    env = gym.make("psr_gym/OneState-v0")
    training = collect(env, 20_000, TwoModePolicy(seed=0), seed=0)
    test = collect(env, 2_000, seed=1, episode_steps=2)
    model = DenoisedLearner().fit(training).model_
    assert model.rank == 1
    assert error(model, env, test) < 0.03


@both
def test_one_long_episode_is_enough(learner):
    env, true = known_system(1)
    model, test = learner().fit(collect(env, 30_000, seed=0)).model_, collect(env, 3_000, seed=1)
    assert model.rank > 1
    assert model.score(test) > true.score(test) - 0.03


@both
def test_predictions_do_not_decay_over_a_long_episode(learner):
    env = gym.make("psr_gym/Torus-v0", max_episode_steps=-1)
    model = learner().fit(collect(env, 20_000, seed=0)).model_
    test = collect(env, 10_000, seed=1)
    losses = -np.log(model.dynamics.outcome_likelihoods(model.codec.encode(test)))
    assert losses[5_000:].mean() < min(losses[:2_000].mean() + 0.1, np.log(8) - 0.25)
    low, high = model.feature_space.low, model.feature_space.high
    assert ((low <= model.filter(test)) & (model.filter(test) <= high)).all()


def test_forgetting_everything_predicts_from_the_resting_state():
    env, _ = known_system(1)
    data = collect(env, 2_000, seed=0)
    model = SpectralLearner(rank=3, smoothing=0).fit(data).model_
    resting = model.dynamics.predict_outcomes(
        np.tile(model.resting_state, (2_000, 1)), data.action_indices
    )
    np.testing.assert_allclose(forgetful(model, 1).predict_proba(data), resting[:, :-1], atol=1e-9)


@both
def test_a_cue_at_the_reset_is_remembered(learner):
    cued = Episodes.from_arrays([[cue, 2, 2, cue] for cue in (0, 1, 1)] * 30)
    model = learner(signals=Signals(), history_length=2, test_length=3).fit(cued).model_
    assert learner(history_length=2).fit(cued).score(cued) < -0.2
    assert model.score(cued) > -0.05


@both
@settings(max_examples=15)
@given(
    env_id=st.sampled_from(["FrozenLake-v1", "psr_gym/PocMan-v0", "CartPole-v1"]),
    steps=st.integers(1, 150),
    episode_steps=st.integers(1, 30),
)
def test_any_data_gives_valid_predictions(learner, env_id, steps, episode_steps):
    env = gym.make(env_id)
    training = collect(env, steps, seed=steps, episode_steps=episode_steps)
    model, test = learner(signals=Signals()).fit(training).model_, collect(env, 100, seed=0)
    np.testing.assert_allclose(model.predict_proba(test).sum(axis=1), 1)
    assert -15 < model.score(test) <= 0
    assert np.isfinite(model.filter(test)).all()


@both
def test_a_selector_stands_for_the_tests_it_selects(learner):
    tests = [((0, 1),), ((1, 0), (0, 2))]

    class Selector:
        def select(self, sequences, codec, seed):
            return tests

    data = collect(known_system(0)[0], 2_000, seed=0)
    listed, selected = (learner(5, tests=given).fit(data).model_ for given in (tests, Selector()))
    assert listed.rank == 3  # with the empty test
    np.testing.assert_array_equal(listed.predict_proba(data), selected.predict_proba(data))


def test_histories_slide_only_over_long_episodes():
    for episode_steps, windows in (6, False), (7, True):
        data = collect(known_system(0)[0], 420, seed=0, episode_steps=episode_steps)
        codec = fit_codec(data, OBSERVATIONS_ONLY)
        assert SpectralLearner().basis(codec.encode(data), codec).windows == windows


def test_grid_search_finds_that_memory_helps():
    data = collect(known_system(1)[0], 10_000, seed=0, episode_steps=100)
    search = GridSearchCV(DenoisedLearner(), {"rank": [1, 4]}, cv=2).fit(data)
    assert search.best_params_ == {"rank": 4}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rank": 0}, "rank"),
        ({"history_length": 10**6}, "history_length"),
        ({"test_length": 1.5}, "test_length"),
        ({"max_tests": 10**9}, "max_tests"),
        ({"smoothing": 2}, "smoothing"),
        ({"tests": 3}, "tests"),
        ({"tests": [(0, 1)]}, "pairs"),
        ({"tests": [((0, 9),)]}, "outcome"),
        ({"sum_penalty": -1}, "sum_penalty"),
        ({"equality_penalty": np.nan}, "equality_penalty"),
        ({"optimizer": "adam"}, "optimizer"),
        ({"reweight_operators": "no"}, "reweight_operators"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        DenoisedLearner(**arguments).fit(Episodes.from_arrays([[0, 1, 0]]))


@pytest.mark.parametrize("learner", [SpectralLearner, DenoisedLearner])
@pytest.mark.parametrize("seed", range(3))
def test_sure_predictions_do_not_count_as_lost_states(learner, seed):
    moves = np.random.default_rng(seed).integers(2, size=(40, 20))
    echoes = Episodes.from_arrays(np.pad(moves, ((0, 0), (2, 0)))[:, :-1], moves)
    assert learner(random_state=0).fit(echoes).score(echoes) > -0.05
