"""A model run as an environment, for sampling."""

from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym.data.collect.players import SinglePlayer
from psr_gym.model.dynamics import Dynamics


def simulated_player(dynamics: Dynamics) -> SinglePlayer:
    """A player of the model, in its own labels. What a log never recorded is missing here too."""
    layouts = dynamics.codec.observation_layout, dynamics.codec.action_layout
    player = SinglePlayer(ModelEnv(dynamics), layouts)
    player.gaps = True
    return player


class ModelEnv(gym.Env):
    """Draws each outcome from the model's prediction, and pays that outcome's mean reward,
    shifted to the state's expected reward if the model has `reward_vectors`."""

    def __init__(self, model: Dynamics) -> None:
        codec = model.codec
        if len(codec.alphabet.components) < codec.observation_layout.width:
            raise ValueError("only a model of the whole observation can be sampled")
        self._model, self._rows = model, codec.alphabet.decode()
        self._observed = codec.alphabet.observed
        self._recorded = self._observed[codec.symbols] | codec.terminal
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
            usual = np.average(codec.rewards[inputs[0]], weights=predicted)
            reward += model.predict_rewards(self._state, inputs)[0] - usual
        self._state = model.advance(self._state, inputs, np.array([outcome]))
        symbol, _, terminated, mask = codec.outcomes.rows[outcome]
        observation, info = self._show(symbol, mask)
        return observation, float(reward), bool(terminated), False, info

    def _draw(self, weights: np.ndarray) -> int:
        totals = weights.cumsum()
        return int(totals[:-1].searchsorted(self.np_random.random() * totals[-1], "right"))

    def _show(self, symbol: int, mask: int) -> tuple[Any, dict]:
        info = {} if self._masks is None else {"action_mask": self._masks[mask].copy()}
        layout = self._model.codec.observation_layout
        return layout.value_of(self._rows[symbol]) if self._observed[symbol] else None, info
