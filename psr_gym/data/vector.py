"""The steps of a vector environment, told apart from its resets in every autoreset mode."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from psr_gym.data.spaces import ActionLayout, Layout


class Arrivals(NamedTuple):
    """Some copies, each with the observation and the action mask that it has come to."""

    copies: np.ndarray
    rows: np.ndarray
    masks: np.ndarray


class VectorReader:
    """Follows the results of `reset` and `step`.

    Attributes:
        masks: The action mask that each copy acts under next.
        masked: Whether the environment has given any mask.
        waiting: The copies whose next `step` is a reset.
    """

    def __init__(self, envs: VectorEnv) -> None:
        self.seen = Layout(envs.single_observation_space)
        self.acted = ActionLayout(envs.single_action_space)
        self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.masks, self.masked = np.ones((envs.num_envs, self.acted.n), np.int8), False
        self.waiting = np.zeros(envs.num_envs, bool)
        self._rows: np.ndarray | None = None
        self._resets_in_part = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)

    def reset(self, observations: Any, info: dict, chosen: np.ndarray | None = None) -> Arrivals:
        """The copies that were reset: those flagged in `chosen`, or all."""
        rows = self.seen.flatten_batch(observations)
        chosen = np.ones(len(rows), bool) if chosen is None else chosen
        # Some natively batched environments ignore the mask and restart every copy.
        if not (self._resets_in_part or chosen.all()) and (
            self._rows is None or (rows != self._rows)[~chosen].any()
        ):
            raise ValueError('this vector environment ignores reset_mask; use its "sync" mode')
        self._rows = rows
        self.masks[chosen], self.waiting[chosen] = self._read_masks(info)[chosen], False
        return _arrivals(chosen, rows, self.masks)

    def step(self, observations: Any, ended: np.ndarray, info: dict) -> tuple[Arrivals, Arrivals]:
        """The copies that took a step, and those that were reset. Under same-step autoreset a
        copy may be both, in that order."""
        self._rows = rows = self.seen.flatten_batch(observations)
        self.masks, restarted = self._read_masks(info), self.waiting
        stepped = _arrivals(~restarted, rows, self.masks)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.waiting = ended & ~restarted
        elif self.mode == AutoresetMode.SAME_STEP and ended.any():
            restarted = ended
            stepped.rows[ended] = [self.seen.flatten(last) for last in info["final_obs"][ended]]
            stepped.masks[ended] = self._read_masks(info.get("final_info", {}))[ended]
        return stepped, _arrivals(restarted, rows, self.masks)

    def _read_masks(self, info: dict) -> np.ndarray:
        masks = np.ones_like(self.masks)
        if "action_mask" in info:
            given = np.flatnonzero(info.get("_action_mask", np.ones(len(masks))))
            masks[given], self.masked = self.acted.masks(info["action_mask"][given]), True
        return masks


def _arrivals(chosen: np.ndarray, rows: np.ndarray, masks: np.ndarray) -> Arrivals:
    copies = np.flatnonzero(chosen)
    return Arrivals(copies, rows.take(copies, axis=0), masks.take(copies, axis=0))


def info_of(info: dict, copy: int) -> dict:
    """One copy's part of a vector environment's info."""
    return {
        key: info_of(value, copy) if isinstance(value, dict) else value[copy]
        for key, value in info.items()
        if f"_{key}" in info and info[f"_{key}"][copy]
    }
