"""Figure 5 of Grinberg et al.: predicting the Torus, where some moves are often not allowed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import gymnasium as gym

from psr_experiments.studies.claims import Claim
from psr_experiments.studies.comparison import (
    DEFAULT,
    LearnerSettings,
    Truth,
    default_model,
    gain_claims,
    matrix_claim,
    spectral_learners,
)
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import Episodes, collect


@dataclass(frozen=True, kw_only=True)
class Settings(LearnerSettings):
    repeats: int = 6
    trajectories: tuple[int, ...] = (500, 2_000, 6_000, 20_000)
    colours: tuple[int, ...] = (4, 20)
    actions: int = 8
    history_length: int = 3
    max_histories: int = 1_500
    max_tests: int = 800
    smoothing: float | None = 0
    test_trajectories: int = 5_000
    test_steps: int = 4


def explore(settings: Settings, colours: int, repeat: Repeat) -> tuple[Episodes, Truth, int]:
    """Training trajectories in a new layout, the truth on test ones, and a seed for learners."""
    layout_seed, data_seed, test_seed, seed = repeat.seeds(4)
    env = gym.make(
        "psr_gym/Torus-v0", n_actions=settings.actions, n_colours=colours, layout_seed=layout_seed
    )
    length = settings.history_length + 1 + settings.test_length
    data = collect(env, length * max(settings.trajectories), seed=data_seed, episode_steps=length)
    test_steps = settings.test_steps * settings.test_trajectories
    test = collect(env, test_steps, seed=test_seed, episode_steps=settings.test_steps)
    return data, Truth(env, test), seed


def default_row(
    settings: Settings, colours: int, repeat: Repeat, training: Episodes, truth: Truth, seed: int
) -> Row:
    """The default learner's error on a part of what `explore` gave. Two studies report it."""

    def compute() -> Row:
        error = truth.prediction_error(default_model(training, seed))
        return {"method": DEFAULT, "prediction_error": error}

    data = settings.actions, colours, len(training), training.n_steps
    return repeat.shared(("torus", data, settings.test_trajectories, settings.test_steps), compute)


def measure(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    for colours in settings.colours:
        data, truth, seed = explore(settings, colours, repeat)
        for size in settings.trajectories:
            training, case = data[:size], {"colours": colours, "trajectories": size}
            learners = spectral_learners(seed, **settings.learner)
            for method, errors in truth.errors(learners, training, data).items():
                yield case | {"method": method} | errors
            yield case | default_row(settings, colours, repeat, training, truth, seed)


def quick(settings: Settings) -> Settings:
    smaller = replace(settings, repeats=2, trajectories=(500, 2_000), test_trajectories=500)
    return replace(smaller, max_histories=400, max_tests=300)


def _claims() -> Iterator[Claim]:
    for colours in Settings.colours:
        yield from gain_claims("prediction_error", f"with {colours} colours", colours=colours)
        yield matrix_claim(f"with {colours} colours", colours=colours)


STUDY = Study(
    "Torus: prediction",
    Settings(),
    quick(Settings()),
    measure,
    [
        Panel("trajectories", y, f"{colours} colours", f"colours == {colours}", log_x=True)
        for colours in Settings.colours
        for y in ("prediction_error", "matrix_error")
    ],
    list(_claims()),
)
