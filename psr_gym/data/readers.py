"""Reading what single and vector environments return as `Steps`.

An action mask is taken from the first of these that an environment has: `info["action_mask"]`,
`observation["action_mask"]` as in RLlib, and `action_masks()` as in sb3-contrib. Both of those
libraries list the flags of a `MultiDiscrete` action by component.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from psr_gym.data.actions import ActionLayout
from psr_gym.data.leaves import MASK_KEY
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, OneStep, Steps

Layouts = tuple[Layout, ActionLayout]


def spaces_of(env: gym.Env | VectorEnv) -> tuple[gym.Space, gym.Space]:
    """The observation space and the action space of one copy."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be an environment, as gym.make returns it, not {env!r:.60}")
    return env.observation_space, env.action_space


class Reader:
    """What the readers share. By default the layouts are those of the environment's spaces.

    Attributes:
        rows, masks: The observation and the action mask that each copy acts on next.
        masked: Whether the environment has given any mask.
        info: The latest info as a dictionary, with masks under "action_mask" wherever they were.
        masks_by_component: Whether the masks came from the observation or the method.
        gaps: Whether an observation may be None, for missing.
    """

    gaps = masks_by_component = False
    info: dict[str, Any]

    def __init__(self, env: Any, layouts: Layouts | None = None) -> None:
        seen, acted = spaces_of(env)
        self.env, self.n_copies = env, env.num_envs if isinstance(env, VectorEnv) else 1
        self.seen, self.acted = layouts or (Layout(seen), ActionLayout(acted))
        self.rows = np.zeros((self.n_copies, self.seen.width))
        self.masks, self.masked = np.ones((self.n_copies, self.acted.n), np.int8), False


class SingleReader(Reader):
    """Each call overwrites the `Steps` that the previous one returned."""

    def __init__(self, env: gym.Env, layouts: Layouts | None = None) -> None:
        super().__init__(env, layouts)
        self.info, self._ask = {}, _mask_method(env)
        self._new_step()

    def _new_step(self) -> None:
        self._steps = steps = OneStep.blank(self.seen.width, self.acted.n, self.acted.n_amounts)
        steps.rows[:], steps.masks[:] = self.rows, self.masks
        self.rows, self.masks = steps.rows, steps.masks

    def __setstate__(self, state: dict) -> None:
        """A copy of views is no longer views."""
        vars(self).update(state)
        self._new_step()

    def before_step(self, action: Any) -> int:
        """Check an action and give its index. A continuous one is kept for the step."""
        if not self.acted.n_amounts:
            return self.acted.index(action)
        self.acted.write(action, self._steps.amounts)
        return int(self.acted.indices(self._steps.amounts)[0])

    def after_reset(self, observation: Any, info: dict) -> Steps:
        return self.after_step(RESET, observation, 0.0, False, False, info)

    def after_step(
        self, action: int, observation: Any, reward: Any, ended: Any, cut: Any, info: dict
    ) -> Steps:
        """From the action's index, and the five things that `step` returned."""
        steps = self._steps
        steps.actions[0], steps.terminated[0] = action, bool(ended)
        steps.rewards[0] = reward if type(reward) is float else (reward := scalar_reward(reward))
        if not math.isfinite(reward):
            raise ValueError("the reward is NaN or infinite")
        self.seen.write(observation, self.rows, self.gaps)
        if (mask := info.get(MASK_KEY)) is not None:
            self.masks[0], self.masked = self.acted.mask(mask), True
        elif (mask := self._other_mask(ended or cut)) is not None:
            self.masks[0], self.masked, self.masks_by_component = mask, True, True
            info = {**info, MASK_KEY: self.masks[0].copy()}
        elif self.masked:
            self.masks[0] = 1
        self.info = info
        return steps

    def _other_mask(self, is_over: bool) -> np.ndarray | None:
        if (shown := self.acted.masks_shown(self.seen, self.rows)) is not None:
            return shown[0]
        try:
            mask = None if self._ask is None else self._ask()
        except Exception:
            if is_over:  # MaskablePPO never asks then, so an environment need not answer.
                return None
            raise
        return None if mask is None else self.acted.mask(mask, by_component=True)


class VectorReader(Reader):
    """Tells steps from resets, in every autoreset mode.

    Attributes:
        over: The copies whose episode the latest step ended.
        waiting: The copies whose next `step` is a reset.
    """

    def __init__(self, envs: VectorEnv, layouts: Layouts | None = None) -> None:
        super().__init__(envs, layouts)
        self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.waiting, self._ask = np.zeros(self.n_copies, bool), _mask_method(envs)
        self._resets = Steps.resets(self.rows, self.masks, self.acted.n_amounts)
        self._resets_in_part = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)

    def after_reset(self, observations: Any, info: Any, chosen: np.ndarray | None = None) -> Steps:
        """The resets of the copies that are flagged in `chosen`, or of all."""
        rows = self.seen.rows_of(observations)
        chosen = np.ones(self.n_copies, bool) if chosen is None else chosen
        # Some natively batched environments ignore the mask and restart every copy.
        if not self._resets_in_part and (rows != self.rows)[~chosen].any():
            raise ValueError('this vector environment ignores reset_mask; use its "sync" mode')
        self.waiting = self.waiting & ~chosen
        earlier, arrivals = self.masks, self._arrive(rows, info)
        self.masks = np.where(chosen[:, None], self.masks, earlier)
        return arrivals.where(chosen)

    def before_step(self, rows: np.ndarray) -> np.ndarray:
        """The indices of actions that are given as rows. Continuous ones are kept for the step."""
        if self.acted.n_amounts:
            self._resets = self._resets._replace(amounts=rows)
        return self.acted.indices(rows)

    def after_step(
        self, actions: np.ndarray, observations: Any, rewards: Any, ended: Any, cut: Any, info: Any
    ) -> tuple[Steps, Steps | None]:
        """The steps that were taken, and then any resets. Under same-step autoreset, a copy may
        be in both. The arguments are the actions' indices and what `step` returned."""
        resets, restarted = self._arrive(self.seen.rows_of(observations), info), self.waiting
        rewards, ended = np.array(rewards, float).ravel(), np.array(ended, bool).ravel()
        if rewards.shape != actions.shape or not np.isfinite(rewards).all():
            raise ValueError("a reward is NaN or infinite, or is not one number")
        steps = resets._replace(actions=actions, rewards=rewards, terminated=ended)
        self.over = (ended | np.ravel(cut).astype(bool)) & ~restarted
        if self.mode == AutoresetMode.NEXT_STEP:
            self.waiting = self.over
        elif self.mode == AutoresetMode.SAME_STEP and self.over.any():
            rows = self.rows.copy()
            rows[self.over] = [self.seen.row(last)[0] for last in self.info["final_obs"][self.over]]
            masks, final_info = self._masks(rows, self.info.get("final_info", {}), None)
            masks = np.where(self.over[:, None], masks, self.masks)
            self.info = self.info | {"final_info": final_info}
            return steps._replace(rows=rows, masks=masks), resets.where(self.over)
        if not restarted.any():
            return steps, None
        return steps.where(~restarted), resets.where(restarted)

    def _arrive(self, rows: np.ndarray, info: Any) -> Steps:
        if isinstance(info, list):  # As DictInfoToList gives it
            listed, info = info, {}
            for copy, own in enumerate(listed):
                info = self.env._add_info(info, own, copy)
        self.rows, (self.masks, self.info) = rows, self._masks(rows, info, self._ask)
        return self._resets._replace(rows=rows, masks=self.masks)

    def _masks(self, rows: np.ndarray, info: dict, ask: Callable | None) -> tuple[np.ndarray, dict]:
        """The masks, and the info with them in it."""
        masks = np.ones_like(self.masks)
        if MASK_KEY in info:
            given = np.asarray(info[MASK_KEY])
            stated = np.flatnonzero(info.get(f"_{MASK_KEY}", masks[:, 0]))
            if given.dtype == object:
                stated = np.flatnonzero([mask is not None for mask in given])
            if len(stated) == len(masks):
                masks, self.masked = self.acted.masks(given), True
            elif len(stated):
                masks[stated], self.masked = self.acted.masks(given[stated]), True
            return masks, info
        shown = self.acted.masks_shown(self.seen, rows)
        if shown is None and ask is not None:
            shown = self.acted.masks(ask(), by_component=True)
        if shown is None:
            return masks, info
        self.masked = self.masks_by_component = True
        return shown, info | {MASK_KEY: shown.copy(), f"_{MASK_KEY}": np.ones(len(rows), bool)}


def scalar_reward(reward: Any) -> float:
    """A reward as a float, also from an array of one number."""
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the reward must be one number, not {reward!r:.60}") from error


def info_of(info: dict, copy: int) -> dict:
    """One copy's part of a vector environment's info."""
    return {
        key: info_of(value, copy) if isinstance(value, dict) else value[copy]
        for key, value in info.items()
        if (info[f"_{key}"][copy] if f"_{key}" in info else key == MASK_KEY)
    }


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """The environment's `action_masks`, unless it has none or that would only repeat the info."""
    name = "action_masks"
    if isinstance(env, gym.Env):
        method = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    elif isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        call = env.unwrapped.call
        method = partial(call, name) if any(call("has_wrapper_attr", name)) else None
    else:
        method = getattr(env, name, None) or getattr(env.unwrapped, name, None)
    return method if callable(method) and not hasattr(method, "repeats_info") else None
