"""The model-based candidate of `train`: a PSR of the whole observation, and a plan on it."""

from dataclasses import replace

import numpy as np

from psr_agents.agent import Agent
from psr_agents.point_based.agent import PointBased
from psr_gym.data.episodes import Episodes
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.latent.likelihood import LikelihoodLearner, is_blocked
from psr_gym.model.psr import PSR

_EFFORT = 0.15
_OPTIMISM = 1.0
_CAUTION = -0.02
_MAX_POINTS = 500
_MAX_EXTRA_STATES = 600
_MAX_TRANSITIONS = 10_000_000


class ModelPlanning:
    """Each round continues from the previous model, so the search adds up over rounds."""

    def __init__(self, discount: float, rng: np.random.Generator) -> None:
        self._discount, self._rng = discount, rng
        self._learner = LikelihoodLearner(effort=_EFFORT, warm_start=True, random_state=rng)

    def improve(self, episodes: Episodes) -> tuple[PSR, Agent]:
        codec, sequences = fit_encode(episodes, Signals())
        n_symbols = len(codec.alphabet)
        seldom_repeat = is_blocked(codec) and n_symbols > episodes.n_steps / 3
        if seldom_repeat or codec.n_inputs * n_symbols**2 > _MAX_TRANSITIONS:
            raise ValueError(f"{n_symbols:,} distinct observations are too many to plan on")
        self._learner.set_params(n_states=n_symbols + _MAX_EXTRA_STATES)
        origin = {"learner": "LikelihoodLearner", "steps": episodes.n_steps}
        self._model = model = replace(self._learner.fit_sequences(sequences, codec), origin=origin)
        points = min(50 + episodes.n_steps // 200, _MAX_POINTS)
        planner = PointBased(self._discount, points, _CAUTION, self._rng)
        return model, planner.fit(model, episodes)

    def explorer(self, episodes: Episodes) -> Agent:
        """An agent on the latest model that is drawn to what it has rarely tried."""
        planner = PointBased(self._discount, 30, _OPTIMISM, self._rng)
        return planner.fit(self._model, episodes)
