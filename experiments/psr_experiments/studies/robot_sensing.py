"""Figure 6 of Grinberg et al.: predicting the ultrasound readings of a wall-following robot."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium import spaces
from sklearn import datasets
from sklearn.metrics import pairwise_distances_argmin

from psr_experiments.studies.comparison import (
    LearnerSettings,
    gain_claims,
    models_of,
    spectral_learners,
)
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import Episodes
from psr_gym.storage import FilePath

OPENML_ID = 1497
SENSORS = 24
MIN_ROWS, MAX_ROWS = 200, 1_000_000


@dataclass(frozen=True, kw_only=True)
class Settings(LearnerSettings):
    repeats: int = 5  # each is a fold
    prototypes: int = 100
    rank: int = 40


def load(path: FilePath | None) -> np.ndarray:
    """(rows, sensors), from the first columns of a CSV file with no header, or from OpenML."""
    try:
        if path is None:
            table = datasets.fetch_openml(data_id=OPENML_ID, as_frame=True).data
        else:
            with Path(path).open(encoding="utf-8-sig") as file:
                table = pd.read_csv(file, header=None, usecols=range(SENSORS), nrows=MAX_ROWS + 1)
        readings = np.ascontiguousarray(table, float)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        if path is None:
            problem = f"cannot fetch OpenML data set {OPENML_ID} ({cause})"
            raise ValueError(f"{problem}; give sensor_readings_24.data with --data") from error
        raise ValueError(f"cannot read {SENSORS} numeric columns from {path}: {cause}") from error
    if not (MIN_ROWS <= len(readings) <= MAX_ROWS and np.isfinite(readings).all()):
        raise ValueError(f"the robot log needs {MIN_ROWS} to {MAX_ROWS:,} rows of finite readings")
    return readings


def split(
    readings: np.ndarray, fold: int, folds: int, n_prototypes: int, seed: int
) -> tuple[Episodes, Episodes]:
    """Training and test episodes, labelled by prototypes drawn from the training readings."""
    held_out = np.array_split(np.arange(len(readings)), folds)[fold]
    candidates = np.delete(readings, held_out, axis=0)
    prototypes = np.random.default_rng(seed).choice(candidates, n_prototypes, replace=False)
    labels = pairwise_distances_argmin(readings, prototypes)
    before, during, after = np.split(labels, [held_out[0], held_out[-1] + 1])
    episodes = partial(Episodes.from_arrays, observation_space=spaces.Discrete(n_prototypes))
    return episodes([part for part in (before, after) if len(part)]), episodes([during])


def measure(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    prototype_seed, seed = repeat.seeds(2)
    training, test = split(
        repeat.data, repeat.number, settings.repeats, settings.prototypes, prototype_seed
    )
    learners = spectral_learners(seed, **settings.learner)
    for method, model in models_of(learners, training, seed).items():
        yield {"method": method, "log_likelihood": model.score(test)}


STUDY = Study(
    "Robot sensing",
    Settings(),
    Settings(max_histories=200, max_tests=200),
    measure,
    [Panel(None, "log_likelihood", "nats per held-out reading")],
    gain_claims("log_likelihood", higher=True),
    load,
)
