"""Figure 8 of Grinberg et al.: what each structure penalty does, at the paper's two weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from psr_experiments.studies import torus_prediction
from psr_experiments.studies.comparison import models_of
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import DenoisedLearner, SpectralLearner

_PENALTIES = {"λ1": "equality_penalty", "λ2": "sum_penalty"}


@dataclass(frozen=True, kw_only=True)
class Settings(torus_prediction.Settings):
    colours: tuple[int, ...] = (4,)
    weights: tuple[float, ...] = (0.005, 10)


def measure(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    (colours,) = settings.colours
    data, truth, seed = torus_prediction.explore(settings, colours, repeat)
    shared: dict[str, Any] = settings.learner | {"random_state": seed}
    unpenalised: dict[str, Any] = shared | dict.fromkeys(_PENALTIES.values(), 0)
    learners = {"standard": SpectralLearner(**shared), "no penalty": DenoisedLearner(**unpenalised)}
    for symbol, name in _PENALTIES.items():
        for weight in settings.weights:
            penalised: dict[str, Any] = unpenalised | {name: weight}
            learners[f"{symbol} = {weight}"] = DenoisedLearner(**penalised)

    for size in settings.trajectories:
        models = models_of(learners, data[:size], seed)
        errors = {method: truth.prediction_error(model) for method, model in models.items()}
        for method, error in errors.items():
            row = {"method": method, "trajectories": size, "prediction_error": error}
            if method.startswith(tuple(_PENALTIES)):
                row["change_in_error"] = error - errors["no penalty"]
            yield row


STUDY = Study(
    "Torus: structure penalties",
    Settings(),
    torus_prediction.quick(Settings()),
    measure,
    [
        Panel("trajectories", "prediction_error", "all methods", log_x=True),
        Panel("trajectories", "change_in_error", "each penalty against none", log_x=True),
    ],
)
