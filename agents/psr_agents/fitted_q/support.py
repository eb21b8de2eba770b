"""Which actions the data tried in states like a given one.

A regressor gives a value to an action even far from where it was taken. So trees are grown that
tell states apart by the actions taken there, and states that share a leaf count as alike.
"""

import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.tree import ExtraTreeClassifier

from psr_agents.fitted_q.forest import Forest
from psr_agents.fitted_q.transitions import Transitions
from psr_gym.data.spaces import Layout

_TREES = 6
_STEPS_PER_ACTION = 12  # Fewer cannot tell an action that is avoided from one missed by chance.


def fit_support(
    data: Transitions, layout: Layout, rng: np.random.Generator, parallel: Parallel
) -> Forest:
    """A forest whose leaves flag the actions taken in them."""
    alike = max(2, min(_STEPS_PER_ACTION * len(data.actions), len(data.pairs) // 4))
    if layout.width == 1 and layout.sizes[0]:
        alike = 2  # One symbol is no more like the next than like any other.
    pairs, weights = data.samples(np.arange(len(data.pair_counts)), alike)
    states = np.asfortranarray(data.states[data.pair_states[pairs]])
    learners = [
        ExtraTreeClassifier(min_samples_split=alike, max_features=None, random_state=seed)
        for seed in rng.integers(2**31, size=_TREES)
    ]
    sample = states, data.pair_actions[pairs], weights
    with warnings.catch_warnings():
        # Many actions in few steps look to scikit-learn like a regression given by mistake.
        warnings.filterwarnings("ignore", "The number of unique classes")
        trees = [tree.tree_ for tree in parallel(delayed(each.fit)(*sample) for each in learners)]
    return Forest.from_trees([trees], np.vstack([tree.value[:, 0] > 0 for tree in trees]))


def tried(support: Forest, rows: np.ndarray) -> np.ndarray:
    """(rows, actions): whether the action was taken in a like state. One always was."""
    return support.predict(rows) > 0
