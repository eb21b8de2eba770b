"""Actions as vectors, so that what a network learns about one carries to those like it."""

from itertools import combinations

import numpy as np
from numpy.polynomial.legendre import legvander

from psr_gym.data.actions import ActionLayout

_DEGREE = 4  # Of the polynomial in each continuous component: enough for two peaks.
_MOST_PAIRED = 8  # Components whose products are terms too.
_MOST_APART = 64  # Actions of several components that each get a term of their own as well.


def action_basis(acted: ActionLayout) -> np.ndarray:
    """(actions, terms). The last term is a constant, which all actions share."""
    if acted.n_amounts:
        amounts = 2 * acted.fractions.T - 1
        degree = min(_DEGREE, len(np.unique(amounts)) - 1)
        terms = [legvander(amount, degree)[:, 1:] / np.arange(1, degree + 1) for amount in amounts]
        terms += [one * other / 2 for one, other in combinations(amounts[:_MOST_PAIRED], 2)]
    else:
        terms = [
            np.eye(size)[places] for size, places in zip(acted.shape, acted.places.T, strict=True)
        ]
        terms += [np.eye(acted.n)] if acted.width > 1 and acted.n <= _MOST_APART else []
    return np.column_stack([*terms, np.ones(acted.n)]).astype(np.float32)
