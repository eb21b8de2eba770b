"""Probabilities of tests, estimated by running a compiled simulator from its hidden state."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.collect.loop import collect
from psr_gym.data.episodes import Episodes
from psr_gym.data.steps import Steps
from psr_gym.data.symbols.codec import Codec
from psr_gym.envs.base import PLACE, SYMBOL, CompiledEnv
from psr_gym.learning.spectral.strings import Strings

_BATCH = 1 << 14


class Copies(NamedTuple):
    """Rollouts under way: each one's hidden state, and the number of the state it began in."""

    states: np.ndarray
    origins: np.ndarray

    def keep(self, chosen: np.ndarray) -> "Copies":
        return Copies(self.states.take(chosen, axis=0), self.origins[chosen])


class _Revealed(gym.ObservationWrapper):
    """Keeps the hidden state behind each observation."""

    def __init__(self, game: CompiledEnv) -> None:
        super().__init__(game)
        self._game, self.states = game, list[np.ndarray]()

    def observation(self, observation: Any) -> Any:
        self.states.append(self._game._state.copy())
        return observation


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
        checks.whole_number("steps", steps)
        checks.allocation("the walk's states", 2 * steps, self._game.state_size, item_bytes=4)
        env = _Revealed(deepcopy(self._game))
        actions = iter(self._rng.integers(self._game.n_actions, size=steps))
        seed = int(self._rng.integers(2**31))
        episodes = collect(env, steps, lambda *_: next(actions), seed, self._step_limit)
        return episodes, np.array(env.states)

    def copies(self, states: np.ndarray, rollouts: int) -> Iterator[tuple[slice, Copies]]:
        """Batches of `rollouts` copies of each state, and which states each batch holds."""
        size = max(1, _BATCH // checks.whole_number("rollouts", rollouts, high=1_000_000))
        for start in range(0, len(states), size):
            batch = slice(start, start + size)
            origins = np.arange(len(states[batch])).repeat(rollouts)
            yield batch, Copies(states[batch].take(origins, axis=0), origins)

    def step(self, copies: Copies, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance the copies in place. Gives their rewards, and whether they ended."""
        streams = self._rng.integers(2**64, size=(len(actions), 1), dtype=np.uint64)
        return self._game.advance_batch(copies.states, streams, actions)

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
                taken = np.full(len(chosen), action)
                rewards, ended = self.step(moved, taken)
                happened = taken.astype(np.int32), rewards, ended, *self._shown(moved.states)
                outcomes = codec.happenings(Steps(taken, *happened))
                wanted = passed[chosen] * width + action * codec.n_outcomes + outcomes
                wanted[outcomes >= codec.n_outcomes] = -1
                places = keys.searchsorted(wanted)
                matched = np.flatnonzero(keys.take(places, mode="clip") == wanted)
                places = places[matched]
                np.add.at(counts.reshape(-1), moved.origins[matched] * len(tests) + places + 1, 1)
                going_on = ~ended[matched] & unfinished[places + 1]
                run(moved.keep(matched[going_on]), places[going_on] + 1, counts)

        shares = np.ones((len(tests), len(states)), np.float32)
        for batch, copies in self.copies(states, rollouts):
            counts = np.zeros((len(states[batch]), len(tests)), np.int64)
            run(copies, np.zeros(len(copies.origins), np.int64), counts)
            shares[1:, batch] = counts[:, 1:].T / rollouts
        return shares

    def _shown(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observation rows and action masks of some states."""
        game, symbols = self._game, states[:, SYMBOL].astype(np.int64)
        rows = symbols[:, None] if game.observations is None else game.observations[symbols]
        if game.masks is None:
            return rows, np.ones((len(states), game.n_actions), np.int8)
        return rows, game.masks.take(states[:, PLACE], axis=0)
