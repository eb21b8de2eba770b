"""A model run as an environment, for sampling."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

if TYPE_CHECKING:
    from psr_gym.model.psr import PSR


class ModelEnv(gym.Env):
    """Draws each outcome from the model's prediction, and pays that outcome's mean reward."""

    def __init__(self, model: "PSR") -> None:
        codec = model.codec
        if len(codec.alphabet.components) < codec.observation_layout.width:
            raise ValueError("only a model of the whole observation can be sampled")
        self._model, self._rows = model, codec.alphabet.decode()
        self._recorded = codec.alphabet.observed[codec.symbols] | codec.terminal
        self._masks = None if codec.masks.rows.all() else codec.masks.rows.astype(np.int8)
        self.observation_space = codec.observation_layout.space
        self.action_space = codec.action_layout.space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        codec = self._model.codec
        symbol, mask, opening = codec.resets[self._draw(codec.reset_counts)]
        self._state = self._model.start_states[opening][None]
        return self._show(symbol, mask)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        model, codec = self._model, self._model.codec
        inputs = np.array([codec.action_layout.index(action)])
        predicted = model.predict_outcomes(self._state, inputs)[0, :-1]
        recorded = predicted * self._recorded
        outcome = self._draw(recorded if recorded.any() else predicted)
        reward = codec.rewards[inputs[0], outcome]
        if model.reward_vectors is not None:
            reward = self._state[0] @ model.reward_vectors[inputs[0]]
        self._state = model.advance(self._state, inputs, np.array([outcome]))
        symbol, _, terminated, mask = codec.outcomes.rows[outcome]
        observation, info = self._show(symbol, mask)
        return observation, float(reward), bool(terminated), False, info

    def _draw(self, weights: np.ndarray) -> int:
        totals = weights.cumsum()
        return int(totals[:-1].searchsorted(self.np_random.random() * totals[-1], "right"))

    def _show(self, symbol: int, mask: int) -> tuple[Any, dict]:
        info = {} if self._masks is None else {"action_mask": self._masks[mask].copy()}
        return self._model.observation_layout.unflatten(self._rows[symbol].copy()), info
