import itertools

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from psr_gym import PSR, collect
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.envs.pomdp.arrays import POMDP, always_shown, random_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.learning.basis.criteria import (
    HeldOutLikelihood,
    ModelEntropy,
    OperatorBound,
    largest_singular_value,
)
from psr_gym.learning.basis.entropy import Trace
from psr_gym.learning.basis.rollouts import Simulator
from psr_gym.learning.basis.selector import BasisSelector, LocalSearch, candidate_basis, encoded
from psr_gym.learning.spectral.counts import Counts
from psr_gym.learning.spectral.denoised import DenoisedLearner
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.standard import SpectralLearner

STEP, HOME = 0, 1
CORE_TESTS = [((STEP, 1),), ((STEP, 0), (STEP, 1)), ((STEP, 0), (STEP, 0))]


@pytest.fixture(scope="module")
def ring():
    """Three cells. STEP goes to the next, HOME to cell 0, and only cell 0 shows a 1.

    Only cell 2 passes the first core test, only cell 1 the second, and only cell 0 the third.
    """
    moves = np.array([np.roll(np.eye(3), 1, axis=1), np.eye(3)[[0, 0, 0]]])
    shows = np.tile(np.eye(2)[[1, 0, 0]], (2, 1, 1))
    env = TabularEnv(POMDP(moves, shows, np.zeros(1), np.eye(3)[0], always_shown(0, 3, 2)))
    episodes = collect(env, 4_000, seed=0, episode_steps=50)
    codec = fit_codec(episodes, OBSERVATIONS_ONLY)
    return env, episodes, codec.encode(episodes), codec


def entropy_of(ring, source):
    """A function from tests to their entropy."""
    env, episodes, sequences, codec = ring
    basis = candidate_basis(sequences, codec, 100, 2, seed=0)
    candidates = encoded(basis, range(len(basis.tests)))
    if source == "exact":
        model = PSR.from_pomdp(env.pomdp)
        states, estimates = np.unique(model.filter(episodes), axis=0, return_inverse=True)
        exact = np.array([[model.probability(t, state) for state in states] for t in candidates])
        cost = Trace.of(sequences, estimates, exact).entropy
    else:
        criterion = ModelEntropy(env if source == "rollouts" else None, steps=1_000)
        cost = criterion.prepare(basis, sequences, codec, np.random.default_rng(0))
    return lambda tests: cost(np.array([candidates.index(test) for test in tests]))


@pytest.mark.parametrize("source", ["exact", "rollouts", "log"])
def test_entropy_is_zero_for_core_tests_and_positive_once_two_states_merge(ring, source):
    entropy = entropy_of(ring, source)
    assert entropy(CORE_TESTS) == 0
    # Cells 0 and 1 merge. Cell 0 has 2/3 of their visits, and they lead to different states.
    expected = -(np.log(2 / 3) * 2 / 3 + np.log(1 / 3) / 3)
    assert entropy(CORE_TESTS[:1]) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("rollouts", [False, True])
def test_dropping_one_core_test_makes_entropy_positive(rollouts):
    """A ring of four cells with noisy colours, which the actions alone still track."""
    chances = np.array([0.05, 0.95, 0.05, 0.05])
    shows = np.column_stack([1 - chances, chances])[None]
    turn = np.roll(np.eye(4), 1, axis=1)[None]
    pomdp = POMDP(turn, shows, np.zeros(1), np.eye(4)[0], always_shown(0, 4, 2))
    episodes, hidden = Simulator(TabularEnv(pomdp), 0).walk(400)
    codec, model = fit_codec(episodes, OBSERVATIONS_ONLY), PSR.from_pomdp(pomdp)
    sequences = codec.encode(episodes)
    basis = candidate_basis(sequences, codec, 100, 3, seed=0)
    tests = encoded(basis, range(len(basis.tests)))
    if rollouts:
        shares = Simulator(TabularEnv(pomdp), 1).test_probabilities(hidden, basis.tests, codec, 100)
    else:
        shares = np.array([[model.probability(t, s) for s in np.eye(4)] for t in tests])
        shares = shares[:, hidden[:, 0]]
    trace = Trace.of(sequences, np.arange(len(hidden)), shares, 100)
    # The empty test is the fourth core test.
    core = np.array([tests.index(((0, 0),) * waits + ((0, 1),)) for waits in range(3)])
    assert trace.entropy(core) == 0
    assert trace.entropy(core[:2]) > 0.1


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=60))
def test_entropy_is_equation_4(steps):
    actions, outcomes, states = np.array([(OPENING, 0, 0), *steps]).T
    trace = Trace.of(Sequences(actions, outcomes, 3, 3), np.arange(len(states)), states[None] / 2)
    counts = np.zeros((3, 3, 3, 3))
    np.add.at(counts, (actions[1:], outcomes[1:], states[:-1], states[1:]), 1)
    tables = [table[table.any(axis=1)] for table in counts.reshape(9, 3, 3) if table.any()]
    expected = sum(scipy.stats.entropy(table, axis=1).mean() for table in tables)
    assert trace.entropy(np.array([0])) == pytest.approx(expected)


def test_a_rare_history_gives_way_to_a_shorter_one(ring):
    _, _, sequences, codec = ring
    basis = candidate_basis(sequences, codec, 100, 2, seed=0)
    matrix = SystemMatrix.of(Counts.of(sequences, basis))
    trusting, wary = (Trace.logged(sequences, matrix, visits) for visits in (1, 10**6))
    assert trusting.low.shape[1] > wary.low.shape[1] == (basis.histories.lengths == 1).sum()
    assert trusting.moves.shape == wary.moves.shape


def test_rollouts_match_the_exact_probabilities_from_each_hidden_state():
    pomdp = random_pomdp(4, 2, 3, seed=1)
    simulator, model = Simulator(TabularEnv(pomdp), 0), PSR.from_pomdp(pomdp)
    episodes, hidden = simulator.walk(2_000)
    codec = fit_codec(episodes, OBSERVATIONS_ONLY)
    basis = candidate_basis(codec.encode(episodes), codec, 60, 3, seed=0)
    shares = simulator.test_probabilities(hidden[:6], basis.tests, codec, 20_000)
    tests = encoded(basis, range(len(basis.tests)))
    exact = [[model.probability(t, np.eye(4)[state]) for state in hidden[:6, 0]] for t in tests]
    np.testing.assert_allclose(shares, exact, atol=0.015)


def test_a_walk_restarts_at_death_and_at_the_step_limit():
    env = gym.make("psr_gym/PocMan-v0", maze="micro", max_episode_steps=20)
    episodes, hidden = Simulator(env, 0).walk(3_000)
    last = episodes.observation_rows[episodes.first_positions + episodes.lengths]
    assert len(hidden) == len(episodes.observation_rows)
    assert (episodes.terminated == ~last.any(axis=1)).all()
    assert set(episodes.lengths[:-1][~episodes.terminated[:-1]]) == {20}


@given(st.integers(0, 1_000), st.sampled_from([0.0, 8.0]))
def test_each_round_keeps_the_first_swap_that_gains_enough(seed, threshold):
    asked = []

    def cost(tests):
        asked.append(tests.tolist())
        return float(tests.sum())

    search = LocalSearch(rounds=5, iterations=3, swap=2, threshold=threshold)
    record = search.run(cost, np.arange(10, 16), np.arange(30), np.random.default_rng(seed))
    proposals = iter(asked[1:])
    assert len(record) == 6
    for before, after in itertools.pairwise(record):
        tried = list(itertools.islice(proposals, after.tried))
        assert all(len(tests) == 6 and len({*tests} - {*before.tests}) == 2 for tests in tried)
        gains = [before.cost - sum(tests) > threshold for tests in tried]
        assert not any(gains[:-1])
        assert gains[-1] or after.tried == 3
        assert after.tests == (tried[-1] if gains[-1] else before.tests)
        assert after.cost == sum(after.tests)


@given(st.integers(0, 1_000))
def test_the_largest_singular_value_is_that_of_the_whole_stack(seed):
    matrices = np.random.default_rng(seed).normal(size=(seed % 9 + 1, 4, 4))
    assert largest_singular_value(matrices) == pytest.approx(np.linalg.svdvals(matrices).max())


@pytest.mark.parametrize("learner", [SpectralLearner, DenoisedLearner])
@pytest.mark.parametrize("name", ["rollouts", "log", "bound", "likelihood"])
def test_a_cloned_learner_selects_the_same_tests(ring, learner, name):
    env, episodes, *_ = ring
    criteria = {"rollouts": ModelEntropy(env, 200, 20), "bound": OperatorBound(3)}
    criterion = (criteria | {"log": ModelEntropy()}).get(name)
    selector = BasisSelector(3, criterion, LocalSearch(rounds=2, iterations=2), random_state=0)
    first = learner(rank=3, tests=selector, smoothing=0.01).fit(episodes)
    second = clone(first)
    assert not hasattr(second.tests, "rounds_")
    assert second.fit(episodes).tests.rounds_ == selector.rounds_
    assert [len(entry.tests) for entry in selector.rounds_] == [3, 3, 3]


def test_likelihood_finds_tests_that_make_the_model_exact(ring):
    _, episodes, *_ = ring
    selector = BasisSelector(2, HeldOutLikelihood(3), random_state=1)
    learner = SpectralLearner(rank=3, tests=selector).fit(episodes)
    assert selector.rounds_[0].cost > 0.1
    assert learner.score(episodes) > -0.02


def test_all_candidates_are_chosen_when_there_are_too_few(ring):
    tests = BasisSelector(50, test_length=1).select(*ring[2:])
    assert sorted(tests) == [((STEP, 0),), ((STEP, 1),), ((HOME, 1),)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_tests": 0}, "n_tests"),
        ({"criterion": "entropy"}, "criterion"),
        ({"criterion": ModelEntropy}, "criterion"),
        ({"criterion": ModelEntropy(min_visits=0)}, "min_visits"),
        ({"search": 3}, "search"),
        ({"n_candidates": 10**9}, "n_candidates"),
        ({"criterion": OperatorBound(0)}, "rank"),
        ({"criterion": ModelEntropy(gym.make("FrozenLake-v1"))}, "simulator"),
        ({"criterion": ModelEntropy(gym.make("psr_gym/Torus-v0"), 10)}, "space"),
        ({"criterion": ModelEntropy(gym.make("psr_gym/Torus-v0"), 10**10)}, "limit"),
    ],
)
def test_bad_settings_are_named(ring, arguments, message):
    with pytest.raises(ValueError, match=message):
        BasisSelector(**arguments).select(*ring[2:])
