"""The one rule for which steps are held out from training."""

import numpy as np

N_FOLDS = 5
_SHORTEST_STRETCH = 20
_STRETCH_SHARE = 1 / 30
_LONG_SHARE = 1 / 10


def held_out_steps(lengths: np.ndarray) -> np.ndarray:
    """For each step of episodes of these lengths, whether it is in the first of the `folds`."""
    held_out, n_steps = folds(lengths) == 0, int(lengths.sum())
    if n_steps > 1 and not held_out.any():
        held_out[-max(1, n_steps // N_FOLDS) :] = True
    return held_out


def folds(lengths: np.ndarray) -> np.ndarray:
    """For each step of episodes of these lengths, which of five folds it is in.

    An episode that is short beside all before it goes whole, and each five of like length go to
    different folds. Longer ones are dealt out in stretches of steps. Nothing depends on later
    episodes, so appending some never holds out a step that was trained on.
    """
    n_steps, before = int(lengths.sum()), np.cumsum(lengths) - lengths
    whole = lengths <= np.maximum(_SHORTEST_STRETCH, _LONG_SHARE * before)
    octaves, chosen = np.log2(lengths).astype(int), np.zeros(len(lengths), int)
    for octave in np.flatnonzero(np.bincount(octaves[whole])):
        alike = np.flatnonzero(whole & (octaves == octave))
        chosen[alike] = _dealt(len(alike))

    edges = [0]
    while edges[-1] < n_steps:
        edges.append(edges[-1] + max(_SHORTEST_STRETCH, int(_STRETCH_SHARE * edges[-1])))
    stretches = _dealt(len(edges) - 1).repeat(np.diff(edges))[:n_steps]
    return np.where(whole.repeat(lengths), chosen.repeat(lengths), stretches)


def _dealt(count: int) -> np.ndarray:
    """Each five in a row start at a random fold; a fixed one would fall in step with a period."""
    groups, places = np.divmod(np.arange(count), N_FOLDS)
    draws = np.random.default_rng(0).random(count // N_FOLDS + 1)
    return (places - (N_FOLDS * draws[groups]).astype(int)) % N_FOLDS
