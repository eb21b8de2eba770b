"""The one rule for which steps are held out from training."""

import numpy as np

_ONE_IN = 5
_SHORTEST_STRETCH = 20
_STRETCH_SHARE = 1 / 30
_LONG_SHARE = 1 / 10


def held_out_steps(lengths: np.ndarray) -> np.ndarray:
    """For each step of episodes of these lengths, whether it is among the fifth held out.

    An episode that is short beside all before it is held out whole or not at all: one in five
    of those of like length. Longer ones lose one in five stretches of steps. Nothing depends on
    later episodes, so appending some never holds out a step that was trained on.
    """
    n_steps, before = int(lengths.sum()), np.cumsum(lengths) - lengths
    whole = lengths <= np.maximum(_SHORTEST_STRETCH, _LONG_SHARE * before)
    octaves, chosen = np.log2(lengths).astype(int), np.zeros(len(lengths), bool)
    for octave in np.flatnonzero(np.bincount(octaves[whole])):
        alike = np.flatnonzero(whole & (octaves == octave))
        chosen[alike] = _one_in_five(len(alike))

    edges = [0]
    while edges[-1] < n_steps:
        edges.append(edges[-1] + max(_SHORTEST_STRETCH, int(_STRETCH_SHARE * edges[-1])))
    stretches = _one_in_five(len(edges) - 1).repeat(np.diff(edges))[:n_steps]
    held_out = np.where(whole.repeat(lengths), chosen.repeat(lengths), stretches)
    if n_steps > 1 and not held_out.any():
        held_out[-max(1, n_steps // _ONE_IN) :] = True
    return held_out


def _one_in_five(count: int) -> np.ndarray:
    """A random one of each five in a row, since a fixed place would fall in step with a period."""
    groups, places = np.divmod(np.arange(count), _ONE_IN)
    draws = np.random.default_rng(0).random(count // _ONE_IN + 1)
    return places == (_ONE_IN * draws[groups]).astype(int)
