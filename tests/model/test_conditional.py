"""A process is an array [a, b, state, next state] and a start; brute force gives the truth."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import PSR, Episodes
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.learning.spectral.standard import SpectralLearner
from psr_gym.model.algebra import minimise
from psr_gym.model.conditional import Pair
from psr_gym.model.operators import Operators

PAIR = Pair(first=[0], second=[1])
PAIRS = list(itertools.product(range(2), repeat=2))
seeds = st.integers(0, 10_000)


def episodes_of(runs):
    rows = [np.array([(0, 0), *run]) for run in runs]
    return Episodes.from_arrays(rows, observation_space=spaces.MultiDiscrete([2, 2]))


def words(length):
    return list(itertools.product(PAIRS, repeat=length))


def model_of(matrices, start, signals):
    codec, rank = fit_codec(episodes_of(words(2)), signals), len(start)
    bounds = np.array([np.zeros(rank), np.ones(rank)])
    return PSR(codec, Operators.dense(matrices), np.ones(rank), start, start[None], start, bounds)


def complete_model(steps, start):
    return model_of(steps.reshape(1, 4, *steps.shape[2:]), start, PAIR.complete)


def machine(rng, size):
    """[input, output, state, next state], and a start."""
    table = rng.dirichlet(np.full(2 * size, 0.5), (2, size)).reshape(2, size, 2, size)
    return table.transpose(0, 2, 1, 3), rng.dirichlet(np.ones(size))


def coupled(seed, first_size, second_size):
    """Two hidden machines, each driven by the other's output, and the process that they make."""
    rng = np.random.default_rng(seed)
    (one, one_start), (other, other_start) = machine(rng, first_size), machine(rng, second_size)
    # The first machine's state is taken after it has read b, with its next output chosen.
    size = 2 * first_size * second_size
    steps = np.einsum("ac,bdxy,abuv->abcxudyv", np.eye(2), one, other).reshape(2, 2, size, size)
    start = np.einsum("x,dxy,u->dyu", one_start, one[0], other_start).ravel()
    first = model_of(one, one_start, PAIR.first_given_second)
    return steps, start, first, model_of(other, other_start, PAIR.second_given_first)


def factors(steps, start, word):
    """P(a | past) and P(b | past, a) at each step."""
    state, found = start, []
    for a, b in word:
        joint = (state @ steps).sum(axis=-1)
        found.append((joint[a].sum(), joint[a, b] / joint[a].sum()))
        state = state @ steps[a, b] / joint[a, b]
    return np.reshape(found, (-1, 2))


def singular_values(steps, start, longest=2):
    """Of the complete matrix, of that of A given B, and of that of B given A (Eq. 2)."""
    parts = [word for length in range(longest + 1) for word in words(length)]
    whole = {h + t for h in parts for t in parts}
    products = {word: factors(steps, start, word).prod(axis=0) for word in whole}
    table = np.array([[products[h + t] for t in parts] for h in parts])
    # A's model steps from b to the next a, so its histories end with an a.
    pasts = [h for h in parts if h and h[-1][1] == 0]
    futures = [(b, t) for b in range(2) for t in parts]
    shifted = [[products[(*h[:-1], (h[-1][0], b), *t)][0] for b, t in futures] for h in pasts]
    return [np.linalg.svdvals(m) for m in (table.prod(axis=2), np.array(shifted), table[..., 1])]


def ranks(steps, start):
    return [int((values > 1e-11).sum()) for values in singular_values(steps, start)]


def noisy_copies(first_accuracy):
    persist = np.array([[0.9, 0.1], [0.1, 0.9]])
    a, b = (np.array([[p, 1 - p], [1 - p, p]]) for p in (first_accuracy, 0.8))
    return np.einsum("sa,sb,st->abst", a, b, persist), np.full(2, 0.5)


@given(seeds, st.integers(1, 3), st.integers(1, 3))
def test_the_tensor_model_gives_the_joint_probability_and_the_product_state(seed, n, m):
    """Proposition 6."""
    steps, start, first, second = coupled(seed, n, m)
    tensor = PAIR.tensor(first, second)
    word = [PAIRS[i] for i in np.random.default_rng(seed).integers(4, size=6)]
    test = [(0, np.array(pair)) for pair in word]
    assert tensor.probability(test) == pytest.approx(factors(steps, start, word).prod())

    episodes = episodes_of([word])
    own = first.filter(episodes), second.filter(PAIR.align(episodes))
    blocks = tensor.filter(episodes).reshape(7, 2, n * m)
    last = blocks[np.arange(7), episodes.observation_rows[:, 1]]
    np.testing.assert_allclose(last, list(map(np.kron, *own, strict=True)), atol=1e-12)


@given(seeds)
def test_a_complete_model_predicts_conditionally(seed):
    rng = np.random.default_rng(seed)
    steps = rng.dirichlet(np.ones(12), 3).reshape(3, 2, 2, 3).transpose(1, 2, 0, 3)
    start, word = rng.dirichlet(np.ones(3)), [PAIRS[i] for i in rng.integers(4, size=8)]
    model, episodes = complete_model(steps, start), episodes_of([word])
    for variable, predict in enumerate((PAIR.predict_first, PAIR.predict_second)):
        values, predicted = predict(model, episodes)
        assert values.tolist() == [[0], [1]]
        seen = predicted[np.arange(8), np.array(word)[:, variable]]
        np.testing.assert_allclose(seen, factors(steps, start, word)[:, variable])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(1, 3), (2, 1), (2, 2), (2, 3)])
def test_conditionals_are_no_larger_when_variables_meet_only_through_observations(seed, sizes):
    """Theorem 1, where each variable depends on the other's past."""
    steps, start, *_ = coupled(seed, *sizes)
    complete, of_first, of_second = ranks(steps, start)
    assert (of_first, of_second) == sizes
    assert complete >= max(sizes)
    assert minimise(complete_model(steps, start)).rank == complete


def test_minimising_a_tensor_model_gives_the_complete_dimension():
    steps, start, first, second = coupled(0, 2, 2)
    tensor = PAIR.tensor(first, second)
    tensor = replace(tensor, opening_states=np.tile(tensor.initial_state, (4, 1)))
    assert minimise(tensor).rank == ranks(steps, start)[0]


def test_theorem_1_fails_when_both_variables_read_one_hidden_state():
    complete, _, conditional = singular_values(*noisy_copies(0.8), longest=3)
    assert complete[2] < 1e-12
    np.testing.assert_allclose(conditional[:5], [4.8, 1.3, 0.31, 0.023, 0.0075], rtol=0.05)
    assert ranks(*noisy_copies(0.5)) == [2, 1, 2]


def test_theorem_1_needs_the_number_of_states_rather_than_the_linear_dimension():
    """A Markov chain on pairs hides nothing, yet its rank can be below its conditional's."""
    ends = np.array([[0.7, 0.1, 0.1, 0.1], [0.05, 0.15, 0.2, 0.6]])
    mixes = np.array([0, 0.3, 0.6, 1])
    chain = np.column_stack([mixes, 1 - mixes]) @ ends
    steps = np.einsum("sp,pt->pst", chain, np.eye(4)).reshape(2, 2, 4, 4)
    complete, _, conditional = ranks(steps, np.eye(4)[0])
    assert (complete, conditional) == (2, 3)


def test_learned_conditionals_have_the_right_timing():
    """B copies the same step's A, and A mostly negates the previous B."""
    rng = np.random.default_rng(0)
    flips = rng.random((400, 10)) < 0.9
    first = np.cumsum(flips, axis=1) % 2
    episodes = episodes_of(np.stack([first, first], axis=2))
    entropy = -(0.9 * np.log(0.9) + 0.1 * np.log(0.1))
    aligned = PAIR.align(episodes)
    one = SpectralLearner(rank=1, signals=PAIR.first_given_second).fit(episodes).model_
    other = SpectralLearner(rank=1, signals=PAIR.second_given_first).fit(aligned).model_
    assert one.score(episodes) == pytest.approx(-entropy, abs=0.03)
    assert other.score(aligned) > -0.01
    assert PAIR.tensor(one, other).score(episodes) == pytest.approx(-entropy, abs=0.03)


@pytest.mark.parametrize("parts", [([], [1]), ([0], [0]), (0, [1]), ([-1], [1]), ([0.5], [1])])
def test_a_pair_needs_distinct_components(parts):
    with pytest.raises(ValueError, match="component"):
        Pair(*parts)


def test_models_of_the_wrong_signals_are_refused():
    _, _, first, second = coupled(0, 1, 1)
    with pytest.raises(ValueError, match="first must predict"):
        PAIR.tensor(second, first)
    with pytest.raises(ValueError, match="must predict"):
        PAIR.predict_second(second, episodes_of(words(1)))
    with pytest.raises(ValueError, match="component"):
        Pair([2], [1]).align(episodes_of(words(1)))
