from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.learning.spectral import counts as counts_module
from psr_gym.learning.spectral.counts import Basis, Counts
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.strings import Letters, Strings

LETTERS = Letters(n_actions=2, n_outcomes=3, n_openings=2)
RESET = LETTERS.n_pairs

words = st.lists(
    st.tuples(st.integers(RESET, RESET + 1), st.lists(st.integers(0, 5), min_size=1, max_size=9)),
    min_size=1,
    max_size=12,
).map(lambda episodes: [(opening, *steps) for opening, steps in episodes])


def encoded(words):
    text = np.concatenate(words).astype(np.int32)
    actions = np.where(text >= RESET, np.int32(OPENING), text // 3)
    return Sequences(actions, np.where(text >= RESET, text - RESET, text % 3), 2, 3)


def basis_of(words, windows, size=25):
    sequences = encoded(words)
    text = LETTERS.text(sequences)
    starts = np.arange(len(text) - 1) if windows else sequences.starts
    steps = np.flatnonzero(sequences.actions != OPENING)
    histories = Strings.frequent(LETTERS, text, starts, 2, size)
    return Basis(histories, Strings.frequent(LETTERS, text, steps, 3, size), windows)


def substrings(words, windows):
    return Counter(
        word[start:stop]
        for word in words
        for start in range(len(word) if windows else 1)
        for stop in range(start + 1, len(word) + 1)
    )


def ratio_of_counts(seen, history, test):
    """The estimate and its last denominator, straight from the definition."""
    probability, tried = 1.0, 0
    for letter in test:
        tried = sum(seen[(*history, letter // 3 * 3 + outcome)] for outcome in range(3))
        history = (*history, letter)
        if not seen[history]:
            return 0.0, tried
        probability *= seen[history] / tried
    return probability, tried


@given(words, st.booleans())
def test_every_estimate_and_sample_count_matches_the_definition(words, windows):
    basis, seen = basis_of(words, windows), substrings(words, windows)
    matrix = SystemMatrix.of(Counts.of(encoded(words), basis))
    rows = basis.histories.spellings.copy()
    rows += [(*rows[row], last) for row, last in zip(matrix.parents, matrix.letters, strict=True)]
    expected = np.array([
        [ratio_of_counts(seen, row, test) for test in basis.tests.spellings[1:]] for row in rows
    ])  # fmt: skip
    by_group, groups = matrix.sample_factors
    np.testing.assert_allclose(matrix.predictions.toarray()[:, 1:], expected[..., 0])
    np.testing.assert_array_equal((by_group @ groups).toarray()[:, 1:], expected[..., 1])
    np.testing.assert_array_equal(matrix.visits[1:], [seen[row] for row in rows[1:]])
    assert set(rows[matrix.n_histories :]) == {s for s in seen if s[:-1] in basis.histories.numbers}
    for history, probability in zip(rows[1:], matrix.history_probabilities[1:], strict=False):
        if history[0] < RESET:
            assert probability == pytest.approx(ratio_of_counts(seen, (), history)[0])


@given(words, st.integers(1, 20))
def test_the_basis_holds_the_commonest_strings(words, size):
    seen = {s: count for s, count in substrings(words, True).items() if len(s) <= 2}
    kept = basis_of(words, True, size).histories.spellings[1:]
    assert sorted(seen[string] for string in kept) == sorted(seen.values())[-size:]


@given(words, st.booleans(), st.integers(2, 30))
def test_counts_add_across_episodes_and_do_not_depend_on_the_shards(words, windows, shard):
    basis = basis_of(words, windows)
    apart = [Counts.of(encoded([word]), basis) for word in words]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counts_module, "_SHARD", shard)
        together = Counts.of(encoded(words), basis)
    assert (sum(part.table for part in apart) != together.table).nnz == 0


def test_an_estimate_of_zero_is_not_a_missing_entry():
    tests = Strings(LETTERS, [(0, 3), (1, 3), (3,)])
    basis = Basis(Strings(LETTERS, [(RESET,)]), tests, windows=False)
    matrix = SystemMatrix.of(Counts.of(encoded([(RESET, 0, 0)] * 7), basis))
    found = zip(matrix.entries.toarray()[1], matrix.samples[1], strict=True)
    assert dict(zip(tests.spellings, found, strict=True)) == {
        (): (1, 7), (0,): (1, 7), (1,): (0, 7), (3,): (0, 0), (0, 3): (0, 0), (1, 3): (0, 7),
    }  # fmt: skip


def test_selecting_tests_equals_counting_only_them():
    words = [(RESET, *np.random.default_rng(0).integers(6, size=400).tolist())]
    pool, chosen = basis_of(words, True, 300), [((0, 1), (1, 2)), ((1, 0),)]
    alone = Basis(pool.histories, Strings(LETTERS, map(LETTERS.spell, chosen)), True)
    selected, direct = (
        SystemMatrix.of(Counts.of(encoded(words), basis)).select(chosen) for basis in (pool, alone)
    )
    np.testing.assert_allclose(selected.entries.toarray(), direct.entries.toarray())
    np.testing.assert_array_equal(selected.samples, direct.samples)
    with pytest.raises(ValueError, match="not among"):
        direct.select([((0, 0),)])


def test_a_matrix_past_the_limit_is_refused():
    letters = Letters(1, 30_000, 1)
    strings = Strings(letters, [(letter,) for letter in range(30_000)])
    with pytest.raises(ValueError, match="histories times letters"):
        Basis(strings, strings, True)
