"""Episodes as transitions between distinct states, so that a repeated state costs little."""

from typing import NamedTuple, Self

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows


class Transitions(NamedTuple):
    """The steps with a recorded observation and reward, grouped in (action, state) pairs.

    Attributes:
        states: (states, features), the distinct observations as float32.
        actions: The indices of the actions that were ever taken. Other arrays number these from 0.
        pair_actions, pair_states, pair_counts: (pairs,), sorted by action.
        pairs: (steps,), each step's pair.
        rewards, terminal: (steps,).
        next_states: (steps,), or -1 where the next observation was not recorded.
        next_allowed: (steps, actions).
    """

    states: np.ndarray
    actions: np.ndarray
    pair_actions: np.ndarray
    pair_states: np.ndarray
    pair_counts: np.ndarray
    pairs: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    next_states: np.ndarray
    next_allowed: np.ndarray

    @classmethod
    def of(cls, episodes: Episodes) -> Self:
        observed = episodes.observed
        kept = observed[episodes.step_positions] & episodes.rewarded
        if not kept.any():
            raise ValueError("no step has a reward and starts from a recorded observation")
        before = episodes.step_positions[kept]
        state_at = np.full(len(observed), -1)
        states, state_at[observed] = _distinct_rows(episodes.observation_rows[observed])
        actions, taken = np.unique(episodes.action_indices[kept], return_inverse=True)
        keys, pairs, counts = np.unique(
            taken * len(states) + state_at[before], return_inverse=True, return_counts=True
        )
        return cls(
            states,
            actions,
            keys // len(states),
            keys % len(states),
            counts,
            pairs,
            episodes.rewards[kept].astype(float),
            episodes.terminal_steps[kept],
            state_at[before + 1],
            episodes.allowed[np.ix_(before + 1, actions)] != 0,
        )

    def samples(self, pairs: np.ndarray, copies: int) -> tuple[np.ndarray, np.ndarray]:
        """Each pair as often as it occurred, up to `copies` times, with weights for the rest.

        A tree with `min_samples_split=copies` splits these as it would split all the steps.
        """
        counts = self.pair_counts[pairs]
        repeats = counts.clip(max=copies)
        return pairs.repeat(repeats), (counts / repeats).repeat(repeats)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if max(-float(rows.min()), float(rows.max())) > float(np.finfo(np.float32).max):
        raise ValueError("an observation is too large for the trees, which work in float32")
    rows = np.ascontiguousarray(rows, np.float32)
    first, numbers = number_rows(rows)
    return rows[first], numbers
