"""Probabilities of tests, estimated by running a compiled simulator from its hidden state."""

from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.data.symbols.codec import Codec
from psr_gym.envs.base import PLACE, RESTART, SYMBOL, CompiledEnv
from psr_gym.learning.spectral.strings import Strings, look_up

_BATCH = 1 << 14


class Copies(NamedTuple):
    """Rollouts under way: each one's hidden state, and the number of the state it began in."""

    states: np.ndarray
    origins: np.ndarray

    def keep(self, chosen: np.ndarray) -> "Copies":
        return Copies(self.states.take(chosen, axis=0), self.origins[chosen])


class Simulator:
    """Steps many copies of one of this package's environments, without its wrappers."""

    def __init__(self, env: gym.Env, seed: int | np.random.Generator | None = None) -> None:
        game = getattr(env, "unwrapped", None)
        if not isinstance(game, CompiledEnv):
            raise ValueError(f"the simulator must be one of psr_gym's environments, not {env!r}")
        self._game, self._rng = game, np.random.default_rng(seed)
        self._step_limit = env.spec.max_episode_steps if env.spec else None

    def walk(self, steps: int) -> tuple[Episodes, np.ndarray]:
        """Episodes of uniformly random actions, and the hidden state at each position."""
        game = self._game
        checks.whole_number("steps", steps)
        checks.allocation("the walk's states", 2 * steps, game.state_size, item_bytes=4)
        actions, rewards = self._rng.integers(game.n_actions, size=steps), np.zeros(steps)
        states, stream = np.zeros((2 * steps, game.state_size), np.int32), self._streams(1)
        state, position = states[:1].copy(), 0
        lengths: list[int] = []
        terminated: list[bool] = []
        for step in range(steps):
            if not lengths or terminated[-1] or lengths[-1] == self._step_limit:
                game.advance_batch(state, stream, np.array([RESTART]))
                states[position], position = state, position + 1
                lengths.append(0)
                terminated.append(False)
            paid, ended = game.advance_batch(state, stream, actions[step : step + 1])
            states[position], position = state, position + 1
            rewards[step], terminated[-1], lengths[-1] = paid[0], ended[0], lengths[-1] + 1
        rows, masks = self._shown(states[:position])
        layouts = Layout(game.observation_space), ActionLayout(game.action_space)
        ends = np.array(lengths), np.array(terminated)
        return Episodes(*layouts, rows, actions, rewards, *ends, masks), states[:position]

    def copies(self, states: np.ndarray, rollouts: int) -> Iterator[tuple[slice, Copies]]:
        """Batches of `rollouts` copies of each state, and which states each batch holds."""
        size = max(1, _BATCH // checks.whole_number("rollouts", rollouts, high=1_000_000))
        for start in range(0, len(states), size):
            batch = slice(start, start + size)
            origins = np.arange(len(states[batch])).repeat(rollouts)
            yield batch, Copies(states[batch].take(origins, axis=0), origins)

    def step(self, copies: Copies, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance the copies in place. Gives their rewards, and whether they ended."""
        return self._game.advance_batch(copies.states, self._streams(len(actions)), actions)

    def test_probabilities(
        self, states: np.ndarray, tests: Strings, codec: Codec, rollouts: int
    ) -> np.ndarray:
        """(tests, states): the share of `rollouts` runs of each test's actions that pass it.

        Tests with the same actions share their runs, and longer tests carry those runs on.
        """
        if codec.signals.given:
            raise ValueError("rollouts need a model that is given only the actions")
        checks.allocation("the estimates of the tests", len(tests), len(states), item_bytes=12)
        width, actions = len(tests.letters), tests.letters.actions(tests.last[1:])
        keys = tests.parents[1:] * width + tests.last[1:]
        extends = np.zeros((codec.n_inputs, len(tests)), bool)
        extends[actions, tests.parents[1:]] = True
        unfinished = extends.sum(axis=0) > 0

        def run(copies: Copies, passed: np.ndarray, counts: np.ndarray) -> None:
            for action in np.flatnonzero(extends[:, np.unique(passed)].any(axis=1)):
                chosen = np.flatnonzero(extends[action, passed])
                moved = copies.keep(chosen)
                rewards, ended = self.step(moved, np.full(len(chosen), action))
                rows, masks = self._shown(moved.states)
                outcomes = codec.step_events(rows, rewards, ended, masks)
                wanted = passed[chosen] * width + action * codec.n_outcomes + outcomes
                wanted[outcomes >= codec.n_outcomes] = -1
                matched, places = look_up(keys, wanted, np.arange(len(chosen)))
                np.add.at(counts.reshape(-1), moved.origins[matched] * len(tests) + places + 1, 1)
                going_on = ~ended[matched] & unfinished[places + 1]
                run(moved.keep(matched[going_on]), places[going_on] + 1, counts)

        shares = np.ones((len(tests), len(states)), np.float32)
        for batch, copies in self.copies(states, rollouts):
            counts = np.zeros((len(states[batch]), len(tests)), np.int64)
            run(copies, np.zeros(len(copies.origins), np.int64), counts)
            shares[1:, batch] = counts[:, 1:].T / rollouts
        return shares

    def _streams(self, count: int) -> np.ndarray:
        return self._rng.integers(2**64, size=(count, 1), dtype=np.uint64)

    def _shown(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observation rows and action masks of some states."""
        game, symbols = self._game, states[:, SYMBOL].astype(np.int64)
        rows = symbols[:, None] if game.observations is None else game.observations[symbols]
        if game.masks is None:
            return rows, np.ones((len(states), game.n_actions), np.int8)
        return rows, game.masks.take(states[:, PLACE], axis=0)
