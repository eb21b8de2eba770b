"""What the studies share: the learners compared, and the errors measured."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym import PSR, AutoLearner, DenoisedLearner, Episodes, Signals, SpectralLearner
from psr_gym.learning.spectral.counts import Counts, exact_entries
from psr_gym.learning.spectral.matrix import SystemMatrix

DEFAULT = "default learner"
Models = dict[str, PSR]


@dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    """The part of a study's settings that goes to the paper's learners."""

    rank: int = 15
    history_length: int = 2
    test_length: int = 2
    max_histories: int = 1_100
    max_tests: int = 1_100
    smoothing: float | None = None

    @property
    def learner(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(LearnerSettings)}


def paper_learners(seed: int, **settings: Any) -> dict[str, SpectralLearner]:
    return {
        "standard": SpectralLearner(random_state=seed, **settings),
        "denoised": DenoisedLearner(random_state=seed, **settings),
    }


def default_model(training: Episodes, seed: int) -> PSR:
    """The paper's learners do not see the action mask, so neither does the default one here."""
    return AutoLearner(signals=Signals(action_mask=False), random_state=seed).fit(training).model_


def models_of(learners: Mapping[str, SpectralLearner], training: Episodes, seed: int) -> Models:
    """Each learner's model, and the default one's."""
    models = {method: learner.fit(training).model_ for method, learner in learners.items()}
    return models | {DEFAULT: default_model(training, seed)}


class Truth:
    """The exact model of a tabular environment, and how far an estimate is from it."""

    def __init__(self, env: gym.Env, test: Episodes) -> None:
        pomdp = env.get_wrapper_attr("pomdp")
        self._model, self._unrestricted = (
            PSR.from_pomdp(pomdp, reset=False, action_mask=False, valid_actions_only=valid_only)
            for valid_only in (True, False)
        )
        self._test, self._predictions = test, self._model.predict_proba(test)

    def prediction_error(self, model: PSR) -> float:
        """The mean L1 distance between the predicted and true distributions of the next step."""
        return float(np.abs(model.predict_proba(self._test) - self._predictions).sum(axis=1).mean())

    def errors(self, learner: SpectralLearner, training: Episodes, reference: Episodes) -> dict:
        """The prediction error, and the Frobenius distance of the low-rank matrix from the truth.

        The basis comes from `reference`, so that it is the same at every training size. Entries
        that take an action which is not allowed have no true value, and are left out.
        """
        codec = self._model.codec
        basis = learner.basis(codec.encode(reference), codec)
        matrix = SystemMatrix.of(Counts.of(codec.encode(training), basis))
        true = exact_entries(self._model, basis)
        allowed = np.isclose(true, exact_entries(self._unrestricted, basis), atol=0)
        estimate = learner.approximation(matrix, learner.get_params()["rank"])
        return {
            "prediction_error": self.prediction_error(learner.fit(training).model_),
            "matrix_error": float(np.linalg.norm((estimate - true)[allowed])),
        }
