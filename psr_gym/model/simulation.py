"""A model run as an environment, in many copies at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psr_gym.data.collect.actors import Actor
from psr_gym.data.collect.players import Player
from psr_gym.data.episodes import Episodes
from psr_gym.data.steps import RESET, Steps
from psr_gym.model.dynamics import Dynamics


class Simulation(Player):
    """Draws each outcome from the model's prediction, and pays that outcome's mean reward, shifted
    to the state's expected reward if the model has `reward_vectors`. It speaks the model's own
    labels.

    Args:
        prefix: One episode's resets and steps, and the state after them. Each episode then begins
            there, and not at a reset.

    Attributes:
        states: Each copy's.
        unmodelled: Rows of the observation. What the model does not predict is drawn from them at
            each step. By default it stays as the prefix left it, or is missing.
        predicted, expected: For the latest step, the outcomes' probabilities and the mean reward.
    """

    gaps = True

    def __init__(
        self,
        model: Dynamics,
        n_copies: int = 1,
        trackers: Sequence[Any] = (),
        prefix: tuple[Steps, np.ndarray] | None = None,
    ) -> None:
        codec = model.codec
        if codec.signals.given:
            raise ValueError("only a model that is given only the actions can be sampled")
        self._model, self.trackers, self._prefix = model, trackers, prefix
        self.seen, self.acted, self.n_copies = (
            codec.observation_layout,
            codec.action_layout,
            n_copies,
        )
        self._shown = np.full((len(codec.alphabet), self.seen.width), np.nan)
        known = np.ix_(codec.alphabet.observed, np.array(codec.alphabet.components, int))
        self._shown[known] = codec.alphabet.decode()[known]
        self._others = np.setdiff1d(np.arange(self.seen.width), codec.alphabet.components)
        self.unmodelled = np.full((1, self.seen.width), np.nan)
        if prefix is not None:  # A label that the model never saw has no number here.
            last, sizes = prefix[0].rows[-1:], self.seen.sizes
            self.unmodelled = np.where(
                (sizes > 0) & (last >= self.seen.starts + sizes), np.nan, last
            )
        self._recorded = codec.recorded
        self.masked = not codec.masks.rows.all()
        self.rows, self.states = (
            np.zeros((n_copies, self.seen.width)),
            np.zeros((n_copies, model.rank)),
        )
        self.masks, self.ages = np.ones((n_copies, self.acted.n), np.int8), np.zeros(n_copies, int)

    def _reset(self, seed: Any) -> Sequence[Steps]:
        self._rng, self.over = np.random.default_rng(seed), np.ones(self.n_copies, bool)
        return self.restart()

    def restart(self) -> Sequence[Steps]:
        if not (due := self.over).any():
            return ()
        codec, self.over, self.ages[due] = self._model.codec, np.zeros(self.n_copies, bool), 0
        if self._prefix is None:
            drawn = drawn_from(np.tile(codec.reset_counts, (due.sum(), 1)), self._rng)
            symbols, masks, openings = codec.resets[drawn].T
            self.rows[due], self.masks[due] = self._rows_showing(symbols), codec.masks.rows[masks]
            self.states[due] = self._model.start_states[openings]
        else:
            steps, self.states[due] = self._prefix
            self.rows[due], self.masks[due] = self.unmodelled[0], np.abs(steps.masks[-1])
        return (Steps.resets(self.rows, self.masks, self.acted.n_amounts).where(due),)

    def step(self, actions: Any) -> Sequence[Steps]:
        model, codec, rows = self._model, self._model.codec, self._rows_of(actions)
        inputs = self.acted.indices(rows) if self.acted.n_amounts else np.array(actions, np.int32)
        self.predicted = model.predict_outcomes(self.states, inputs)
        odds = self.predicted[:, :-1]
        outcomes = drawn_from(odds * self._recorded + 1e-100 * odds, self._rng)
        self.expected = model.mean_rewards(self.predicted, inputs)
        rewards = codec.rewards[inputs, outcomes]
        if model.reward_vectors is not None:
            usual, self.expected = self.expected, model.predict_rewards(self.states, inputs)
            rewards += self.expected - usual
        self.states = model.advance(self.states, inputs, outcomes)
        symbols, _, _, masks = codec.outcomes.rows[outcomes].T
        self.rows, self.masks = self._rows_showing(symbols), codec.masks.rows[masks].astype(np.int8)
        self.n_steps, self.ages = self.n_steps + self.n_copies, self.ages + 1
        ended = codec.terminal[outcomes]
        self.over = ended | (self.ages >= self.episode_steps)
        self.n_episodes += int(self.over.sum())
        copies = np.arange(self.n_copies, dtype=np.int32)
        amounts = rows.astype(float) if self.acted.n_amounts else None
        return (
            Steps(copies, inputs, rewards, ended, self.rows.copy(), self.masks.copy(), amounts),
        )

    def _rows_showing(self, symbols: np.ndarray) -> np.ndarray:
        rows = self._shown[symbols]
        if len(self._others):
            drawn = self._rng.integers(len(self.unmodelled), size=(len(rows), 1))
            rows[:, self._others] = self.unmodelled[drawn, self._others]
        return rows

    def shown(self, copy: int) -> tuple[Any, dict]:
        row, info = self.rows[copy], {"action_mask": self.masks[copy].copy()} if self.masked else {}
        return None if np.isnan(row).any() else self.seen.value_of(row), info

    def primed(self, actor: Actor) -> Actor:
        """The actor, with the prefix in its memory at the start of each episode."""
        return actor if self._prefix is None else _Primed(actor, self._prefix[0])


class _Primed(Actor):
    def __init__(self, actor: Actor, prefix: Steps) -> None:
        self._actor, self._prefix = actor, prefix

    def choose(self) -> Any:
        return self._actor.choose()

    def observe(self, steps: Steps) -> None:
        if steps.actions[0] != RESET:
            self._actor.observe(steps)
            return
        for at in range(len(self._prefix.rows)):
            repeated = (part[[at] * len(steps.rows)] for part in self._prefix if part is not None)
            self._actor.observe(Steps(*repeated)._replace(copies=steps.copies))


def drawn_from(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, a column with a chance in proportion to its weight."""
    totals = weights.cumsum(axis=1)
    return (totals[:, :-1] <= rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)


def so_far(case: Episodes) -> Steps:
    """One running episode's resets and steps, up to where its next action is chosen."""
    steps = case.all_steps()
    return steps.where(np.arange(len(steps.rows)) <= case.current_positions[0])
