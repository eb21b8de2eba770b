"""Looking several steps ahead of a running episode."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from psr_gym.data.collect.actors import Actor, actor_of
from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import UNSEEN
from psr_gym.model.dynamics import TINY, Dynamics
from psr_gym.model.simulation import Simulation, drawn_from

RUNS = 2_000
"""Of a forecast under a policy. A probability is then right to about 0.01."""

Ahead = Iterator[tuple[np.ndarray, float]]
"""For each step, given that the episode reaches it: the outcomes' probabilities, and the reward."""


def under_actions(model: Dynamics, state: np.ndarray, actions: list[int]) -> Ahead:
    """Exactly: the state moves on by "something happened, and the episode went on"."""
    state, going_on = state[None], model.codec.symbol_events(np.array([UNSEEN]))
    for action in np.array(actions)[:, None]:
        yield model.predict_outcomes(state, action)[0], model.predict_rewards(state, action)[0]
        state = model.advance(state, action, going_on)


def under_policy(
    player: Simulation, policy: Any, first: int | None, rng: np.random.Generator
) -> Ahead:
    """By the mean over runs, without end. The `first` action, if given, has already been chosen."""
    actor, running = player.primed(actor_of(policy, player, rng)), np.ones(player.n_copies, bool)
    arrivals = player.reset(rng)
    while running.any():
        actor.observe(arrivals[0])
        arrivals = player.step(actor.choose() if first is None else [first] * player.n_copies)
        yield player.predicted[running].mean(axis=0), player.expected[running].mean()
        running, first = running & ~player.over, None


class Habits:
    """A policy for a `Simulation`, which takes each action as often as a log did in like states."""

    def __init__(self, tries: np.ndarray, rng: np.random.Generator) -> None:
        self._odds, self._rng = shares_of(tries), rng

    def actor(self, player: Simulation) -> Actor:
        actor = Actor()
        vars(actor)["choose"] = lambda: drawn_from(player.states @ self._odds.T, self._rng)
        return actor


def shares_of(tries: np.ndarray) -> np.ndarray:
    """(inputs, states) shares. A state that was never met has those of all states."""
    tries = tries + 1e-6 * (tries.sum(axis=1, keepdims=True) + TINY) / (tries.sum() + TINY)
    return tries / tries.sum(axis=0)


def with_open_step(case: Episodes, action: int) -> Episodes:
    """A running episode whose last step takes this action, and has no outcome yet."""
    positions = case.current_positions[0] + 1

    def padded(values: np.ndarray, kept: int, blank: Any) -> np.ndarray:
        return np.concatenate([values[:kept], np.broadcast_to(blank, values[:1].shape)]).astype(
            values.dtype
        )

    recorded, steps = padded(case.recorded, positions, False), positions - 1
    return replace(
        case,
        observation_rows=padded(case.observation_rows, positions, case.observation_layout.starts),
        action_indices=padded(case.action_indices, steps, action),
        rewards=padded(case.rewards, steps, 0),
        lengths=np.array([positions]),
        terminated=np.array([False]),
        action_masks=None if case.action_masks is None else padded(case.action_masks, positions, 1),
        missing=~recorded.min(axis=1),
        partial=recorded,
        missing_rewards=padded(~case.rewarded, steps, True),
        amounts=None
        if case.amounts is None
        else padded(case.amounts, steps, case.action_layout.rows[action]),
    )
