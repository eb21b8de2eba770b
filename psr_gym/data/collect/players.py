"""Single and vector environments behind one interface, for the episode loop."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from psr_gym.data.readers import Layouts, Reader, SingleReader, VectorReader, info_of
from psr_gym.data.steps import Steps


class Player(Reader):
    """Steps every copy of an environment, and begins a new episode where one is over.

    Attributes:
        episode_steps: Where to cut an episode: one number, or an array with one for each copy.
        n_steps, n_episodes: The steps taken and the episodes over, in all copies since `reset`.
        steps_before: Those taken before that, so that an error can name its step.
        ended_lengths: The lengths of the episodes that the environment itself ended.
        ages: The steps of each copy's running episode.
        endings: For each copy, whether each of its past episodes ended without being cut.
        trackers: Memories that it offers to an agent which was fitted on one's features.
    """

    episode_steps: Any = math.inf
    steps_before = 0
    trackers: Sequence[Any] = ()
    ages: Any

    def reset(self, seed: Any) -> Sequence[Steps]:
        self.n_steps = self.n_episodes = 0
        self.endings: list[list[bool]] = [[] for _ in range(self.n_copies)]
        self.ended_lengths: list[int] = []
        return self._reset(seed)

    def primed(self, actor: Any) -> Any:
        """The actor to play with. A player whose episodes begin midway shows it their past."""
        return actor

    def _at_this_step(self, error: ValueError) -> ValueError:
        return ValueError(f"at step {self.steps_before + self.n_steps + 1:,}: {error}")

    def _rows_of(self, actions: Any) -> np.ndarray:
        actions = np.asarray(actions)
        return actions if actions.ndim == 2 else self.acted.rows[actions]

    def _reset(self, seed: Any) -> Sequence[Steps]:
        raise NotImplementedError

    def restart(self) -> Sequence[Steps]:
        """Reset the copies that need it before the next step, if any do."""
        raise NotImplementedError

    def step(self, actions: Any) -> Sequence[Steps]:
        """Take an action in each copy: by its index, or a continuous one as a row."""
        raise NotImplementedError

    def shown(self, copy: int) -> tuple[Any, dict] | None:
        """The observation and the info that a copy acts on; None if its action is ignored."""
        raise NotImplementedError


class SinglePlayer(Player, SingleReader):
    def _reset(self, seed: Any) -> Sequence[Steps]:
        self._observation, info = self.env.reset(seed=seed)
        self.ages, self._is_over = [0], False
        return (self.after_reset(self._observation, info),)

    def restart(self) -> Sequence[Steps]:
        return self._reset(None) if self._is_over else ()

    def step(self, actions: Any) -> Sequence[Steps]:
        if self.acted.n_amounts:
            value = np.asarray(self.acted.value_of(self._rows_of(actions)[0]))
            action = self.before_step(value)
        else:
            value = self.acted.value(action := int(actions[0]))
        self._observation, reward, ended, cut, info = self.env.step(value)
        try:
            steps = self.after_step(action, self._observation, reward, ended, cut, info)
        except ValueError as error:
            raise self._at_this_step(error) from error.__cause__
        self.n_steps += 1
        self.ages[0] += 1
        if ended or cut or self.ages[0] >= self.episode_steps:
            self.endings[0].append(bool(ended or cut))
            self.ended_lengths += self.ages * bool(ended or cut)
            self.n_episodes, self._is_over = self.n_episodes + 1, True
        return (steps,)

    def shown(self, copy: int) -> tuple[Any, dict]:
        return self._observation, self.info


class VectorPlayer(Player, VectorReader):
    def _reset(self, seed: Any) -> Sequence[Steps]:
        self.ages, self._due = np.zeros(self.n_copies, np.int64), np.zeros(self.n_copies, bool)
        resets = self.after_reset(*self.env.reset(seed=seed))
        self._step_info = self.info
        return (resets,)

    def restart(self) -> Sequence[Steps]:
        if not self._due.any():
            return ()
        due, self._due = self._due, np.zeros(self.n_copies, bool)
        self.ages[due] = 0
        observations, info = self.env.reset(options={"reset_mask": due})
        return (self.after_reset(observations, info, due),)

    def step(self, actions: Any) -> Sequence[Steps]:
        rows = self._rows_of(actions)
        actions = self.before_step(rows) if self.acted.n_amounts else np.asarray(actions, np.int32)
        result = self.env.step(self.acted.value_of(rows))
        try:
            steps, resets = self.after_step(actions, *result)
        except ValueError as error:
            raise self._at_this_step(error) from error.__cause__
        self.n_steps += len(steps.copies)
        self.ages[steps.copies] += 1
        cut = (self.ages >= self.episode_steps) & ~self.over
        for copy in np.flatnonzero(cut | self.over).tolist():
            self.endings[copy].append(not cut[copy])
            self.n_episodes += 1
            self.ended_lengths += [int(self.ages[copy])] * (not cut[copy])
        self.ages[self.over], self._step_info = 0, self.info
        self._due = cut | self.over if self.mode == AutoresetMode.DISABLED else cut
        self._restarted = self._due
        return (steps,) if resets is None else (steps, resets)

    def shown(self, copy: int) -> tuple[Any, dict] | None:
        if self.waiting[copy]:
            return None
        # A partial reset says nothing of the other copies.
        is_fresh = self.info is self._step_info or self._restarted[copy]
        info = self.info if is_fresh else self._step_info
        return self.seen.value_of(self.rows[copy]), info_of(info, copy)


def player_of(env: gym.Env | VectorEnv, layouts: Layouts | None = None) -> Player:
    return VectorPlayer(env, layouts) if isinstance(env, VectorEnv) else SinglePlayer(env, layouts)
