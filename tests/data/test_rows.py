"""Numbering distinct rows, against NumPy's sort."""

import numpy as np
import pytest

from psr_gym.data.rows import first_distinct, number_rows


@pytest.mark.parametrize("n_rows", [1, 50, 400_000])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_chosen_columns_are_numbered_in_the_order_of_their_first_occurrence(n_rows, dtype):
    rows, columns = np.random.default_rng(0).integers(5, size=(n_rows, 6)).astype(dtype), [4, 1]
    first, numbers = number_rows(rows, columns)
    expected = np.sort(np.unique(rows[:, columns] @ [5.0, 1.0], return_index=True)[1])
    assert np.array_equal(first, expected)
    assert np.array_equal(rows[first[numbers]][:, columns], rows[:, columns])
    assert np.array_equal(first_distinct(rows, 3, columns), expected[:3])
