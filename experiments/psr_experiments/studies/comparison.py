"""What the studies share: the learners compared, and the errors measured."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import gymnasium as gym
import numpy as np

from psr_experiments.studies.claims import Claim
from psr_gym import PSR, AutoLearner, DenoisedLearner, Episodes, Signals, SpectralLearner
from psr_gym.learning.spectral.counts import Counts, exact_entries
from psr_gym.learning.spectral.matrix import SystemMatrix

STANDARD = "standard"
DENOISING = "denoising only"  # The paper's method.
REWEIGHTING = "reweighting only"  # This package's operator step, after a plain SVD.
BOTH = "denoising and reweighting"  # What `DenoisedLearner` does by default.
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


def spectral_learners(seed: int, **settings: Any) -> dict[str, SpectralLearner]:
    """Spectral learning with and without denoising, and with and without reweighted operators."""
    settings["random_state"] = seed
    return {
        STANDARD: SpectralLearner(**settings),
        DENOISING: DenoisedLearner(reweight_operators=False, **settings),
        REWEIGHTING: DenoisedLearner(iterations=0, **settings),
        BOTH: DenoisedLearner(**settings),
    }


def gain_claims(measure: str, case: str = "", higher: bool = False, **where: Any) -> list[Claim]:
    """What denoising gains, what reweighting gains, and what each adds to the other.

    Args:
        measure: The column that is compared.
        case: Words that end each claim's sentence, and say what `where` selects.
        higher: Whether more of the measure is better.
        where: The values that other columns must have.
    """
    comparisons = [
        ("Denoising alone beats the standard method", DENOISING, STANDARD),
        ("Reweighting alone beats the standard method", REWEIGHTING, STANDARD),
        ("Both together beat reweighting alone", BOTH, REWEIGHTING),
        ("Both together beat denoising alone", BOTH, DENOISING),
        ("The default learner beats both together", DEFAULT, BOTH),
    ]
    claims = []
    for text, subject, baseline in comparisons:
        # The default learner chooses its own rank.
        own = {key: value for key, value in where.items() if (subject, key) != (DEFAULT, "rank")}
        rows = own | {"method": subject}, where | {"method": baseline}
        claims.append(Claim(f"{text} {case}".strip(), measure, *rows, higher, subject == DENOISING))
    return claims


def matrix_claim(case: str, **where: Any) -> Claim:
    """That denoising brings the matrix nearer the truth. Reweighting does not touch the matrix."""
    rows = where | {"method": DENOISING}, where | {"method": STANDARD}
    text = f"Denoising gives a truer matrix than the SVD {case}"
    return Claim(text, "matrix_error", *rows, in_paper=True)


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

    def errors(
        self, learners: Mapping[str, SpectralLearner], training: Episodes, reference: Episodes
    ) -> dict[str, dict[str, float]]:
        """Each learner's prediction error, and the matrix error of the paper's two methods.

        The matrix error is the Frobenius distance of the low-rank matrix from the true one. Its
        basis comes from `reference`, so that it is the same at every training size. Entries that
        take an action which is not allowed have no true value, and are left out.
        """
        errors = {
            method: {"prediction_error": self.prediction_error(learner.fit(training).model_)}
            for method, learner in learners.items()
        }
        codec = self._model.codec
        basis = learners[STANDARD].basis(codec.encode(reference), codec)
        matrix = SystemMatrix.of(Counts.of(codec.encode(training), basis))
        true = exact_entries(self._model, basis)
        allowed = np.isclose(true, exact_entries(self._unrestricted, basis), atol=0)
        for method in STANDARD, DENOISING:
            estimate = learners[method].approximation(matrix, learners[method].get_params()["rank"])
            errors[method]["matrix_error"] = float(np.linalg.norm((estimate - true)[allowed]))
        return errors
