"""Writing a POMDP in Cassandra's format, in the plain forms that its first parser reads."""

import re
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from psr_gym.envs.pomdp.arrays import POMDP

HEADING = "# Written by psr-gym.\n"
_RESERVED = re.compile(
    "discount|values|states|actions|observations|start|include|exclude|T|O|R|uniform|identity|"
    "reset|reward|cost"
)
_UNITS = 10**9  # Probabilities are whole multiples of its inverse, so that each row adds up to 1.


def write_pomdp(pomdp: POMDP, file: TextIO) -> None:
    """Each reward is written as the expected one of its action and state."""
    states = _names(pomdp.state_names, "s")
    actions, seen = _names(pomdp.action_names, "a"), _names(pomdp.observation_names, "o")
    file.write(f"{HEADING}discount: {pomdp.discount:.9f}\nvalues: reward\n")
    for title, names in ("states", states), ("actions", actions), ("observations", seen):
        file.write(f"{title}: {' '.join(names)}\n")
    file.write(f"start: {' '.join(f'{it:.9f}' for it in _rounded(pomdp.start))}\n")
    for title, table, targets in ("T", pomdp.transitions, states), ("O", pomdp.emissions, seen):
        table = _rounded(table)
        for a, s, to in np.argwhere(table):
            file.write(
                f"{title}: {actions[a]} : {states[s]} : {targets[to]} {table[a, s, to]:.9f}\n"
            )
    rewards = np.einsum("ast,ato,asto->as", pomdp.transitions, pomdp.emissions, pomdp.rewards)
    for (a, s), reward in np.ndenumerate(rewards):
        amount = np.format_float_positional(reward, 12, trim="0")
        file.write(f"R: {actions[a]} : {states[s]} : * : * {amount}\n")


def _names(names: Sequence[str], prefix: str) -> list[str]:
    """A name is a letter and then letters, digits, `_` or `-`. If two clash, all get numbers."""
    plain = [re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:40] for name in names]
    plain = [
        it if it[:1].isalpha() and not _RESERVED.fullmatch(it) else prefix + it for it in plain
    ]
    return plain if len(set(plain)) == len(plain) else [f"{it}_{at}" for at, it in enumerate(plain)]


def _rounded(distributions: np.ndarray) -> np.ndarray:
    return np.diff(np.round(distributions.cumsum(axis=-1) * _UNITS), prepend=0) / _UNITS
