"""The compiled pass over a text that counts histories and tests."""

import numpy as np
from scipy.sparse import csr_array

from psr_gym.jit import kernel
from psr_gym.learning.spectral.strings import NO_LETTER, Strings


def tally(
    text: np.ndarray, n_starts: int, histories: Strings, tests: Strings, windows: bool
) -> csr_array:
    """The table of `Counts`, for the histories that begin in the first `n_starts` positions.

    Tests and trials form one tree, in which a test's parent is its trial, and a trial's is the
    test before it. So all that begins at a position is one leaf and its ancestors.
    """
    letters, (members, trial_of) = tests.letters, tests.trials
    text, children = np.append(text, np.int32(NO_LETTER)), tests.children()
    trial_columns = np.zeros((len(children), letters.n_actions + 1), np.int32)
    trials = tests.parents[members[1:]], letters.actions(tests.last[members[1:]])
    trial_columns[trials] = len(tests) + np.arange(1, len(members))
    actions = letters.actions(np.arange(len(letters) + 1))
    leaves = _leaves(text, actions, children, trial_columns)

    starts = np.flatnonzero(text[:n_starts] >= (0 if windows else letters.n_pairs))
    rows, ends = _occurrences(
        text, starts, histories.children(), len(histories), len(histories.levels), letters.n_pairs
    )
    column_parents = np.r_[-1, len(tests) + trial_of[1:], tests.parents[members]].astype(np.int32)
    shape = (len(histories) * (1 + len(letters)), len(column_parents))
    return csr_array(_add_up(*_by_row(rows, ends, leaves, shape[0]), column_parents), shape)


@kernel
def _leaves(
    text: np.ndarray, actions: np.ndarray, children: np.ndarray, trial_columns: np.ndarray
) -> np.ndarray:
    """The column of the longest test or trial that begins at each position."""
    leaves = np.empty(len(text), np.int32)
    for start in range(len(text)):
        node, at, trial = 0, start, 0
        while node < len(children):
            child = children[node, text[at]]
            if child == 0:
                trial = trial_columns[node, actions[text[at]]]
                break
            node, at = child, at + 1
        leaves[start] = max(node, trial)
    return leaves


@kernel
def _occurrences(
    text: np.ndarray,
    starts: np.ndarray,
    children: np.ndarray,
    n_histories: int,
    longest: int,
    n_pairs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The row of each history or extension that begins at a start, and the position after it."""
    rows = np.empty(2 * (longest + 1) * len(starts), np.int32)
    ends, found = np.empty_like(rows), 0
    for start in starts:
        node, at = 0, start
        while True:
            letter = text[at]
            is_step = 0 <= letter < n_pairs
            # Only the empty history is extended by a reset, and it is not counted before one.
            if is_step or node > 0:
                rows[found], ends[found], found = node, at, found + 1
            if is_step or node == 0:
                rows[found], ends[found] = (1 + letter) * n_histories + node, at + 1
                found += 1
            if node >= len(children) or children[node, letter] == 0:
                break
            node, at = children[node, letter], at + 1
    return rows[:found], ends[:found]


@kernel
def _by_row(
    rows: np.ndarray, ends: np.ndarray, leaves: np.ndarray, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The leaves that follow each row, end to end, and where each row's begin: a counting sort."""
    offsets = np.zeros(n_rows + 2, np.int32)
    for row in rows:
        offsets[row + 2] += 1
    for row in range(n_rows):
        offsets[row + 2] += offsets[row + 1]
    ordered = np.empty(len(rows), np.int32)
    for number, row in enumerate(rows):
        ordered[offsets[row + 1]] = leaves[ends[number]]
        offsets[row + 1] += 1
    return ordered, offsets[:-1]


@kernel
def _add_up(
    leaves: np.ndarray, offsets: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays that count, for each row, its leaves and all their ancestors."""
    counts, columns = np.empty(len(parents)), np.empty(len(parents), np.int32)
    pointers, size = np.zeros(len(offsets), np.int32), 0
    repeats, totals = np.zeros(len(parents), np.int32), np.zeros(len(parents), np.int32)
    for row in range(len(offsets) - 1):
        if size + len(parents) > len(counts):
            counts, columns = np.concatenate((counts, counts)), np.concatenate((columns, columns))
        for number in range(offsets[row], offsets[row + 1]):
            repeats[leaves[number]] += 1
        for number in range(offsets[row], offsets[row + 1]):
            column = leaves[number]
            times, repeats[column] = repeats[column], 0
            while times and column >= 0:
                if totals[column] == 0:
                    columns[size], size = column, size + 1
                totals[column] += times
                column = parents[column]
        for number in range(pointers[row], size):
            counts[number], totals[columns[number]] = totals[columns[number]], 0
        pointers[row + 1] = size
    return counts[:size].copy(), columns[:size].copy(), pointers
