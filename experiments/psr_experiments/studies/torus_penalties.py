"""Figure 8 of Grinberg et al.: what each structure penalty does, at the paper's two weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from psr_experiments.studies import torus_prediction
from psr_experiments.studies.claims import Claim
from psr_experiments.studies.comparison import STANDARD
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import DenoisedLearner, SpectralLearner

NO_PENALTY = "no penalty"
_PENALTIES = {"λ1": "equality_penalty", "λ2": "sum_penalty"}
_OPERATOR_STEPS = ("plain", "reweighted")  # The paper's is the plain one.


@dataclass(frozen=True, kw_only=True)
class Settings(torus_prediction.Settings):
    colours: tuple[int, ...] = (4,)
    weights: tuple[float, ...] = (0.005, 10)


def _penalties(weights: tuple[float, ...]) -> dict[str, dict[str, float]]:
    """By name, the arguments for no penalty, and for each penalty alone at each weight."""
    none = dict.fromkeys(_PENALTIES.values(), 0.0)
    return {NO_PENALTY: none} | {
        f"{symbol} = {weight}": none | {argument: weight}
        for symbol, argument in _PENALTIES.items()
        for weight in weights
    }


def measure(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    (colours,) = settings.colours
    data, truth, seed = torus_prediction.explore(settings, colours, repeat)
    shared: dict[str, Any] = settings.learner | {"random_state": seed}
    for size in settings.trajectories:
        training, case = data[:size], {"trajectories": size}
        error = truth.prediction_error(SpectralLearner(**shared).fit(training).model_)
        yield case | {"method": STANDARD, "prediction_error": error}
        yield case | torus_prediction.default_row(settings, colours, repeat, training, truth, seed)
        for operators in _OPERATOR_STEPS:
            learner = DenoisedLearner(reweight_operators=operators == "reweighted", **shared)
            errors = {
                method: truth.prediction_error(learner.set_params(**weights).fit(training).model_)
                for method, weights in _penalties(settings.weights).items()
            }
            for method, error in errors.items():
                row = case | {"method": method, "operators": operators, "prediction_error": error}
                if method != NO_PENALTY:
                    row["change_in_error"] = error - errors[NO_PENALTY]
                yield row


def _claims() -> Iterator[Claim]:
    for operators in _OPERATOR_STEPS:
        unpenalised = {"operators": operators, "method": NO_PENALTY}
        for method in _penalties(Settings.weights):
            if method != NO_PENALTY:
                text = f"{method} beats no penalty, with {operators} operators"
                in_paper = (method, operators) == ("λ1 = 10", "plain")
                penalised = unpenalised | {"method": method}
                yield Claim(text, "prediction_error", penalised, unpenalised, in_paper=in_paper)
        heavy = {"operators": operators, "method": "λ1 = 10"}
        text = f"λ1 = 10 helps more with the least data than the most, with {operators} operators"
        least, most = (heavy | {"trajectories": end} for end in (min, max))
        yield Claim(text, "change_in_error", least, most)


STUDY = Study(
    "Torus: structure penalties",
    Settings(),
    torus_prediction.quick(Settings()),
    measure,
    [
        Panel(
            "trajectories",
            y,
            f"{step} operators",
            f"operators == '{step}' or operators.isna()",
            log_x=True,
        )
        for step in _OPERATOR_STEPS
        for y in ("prediction_error", "change_in_error")
    ],
    list(_claims()),
)
