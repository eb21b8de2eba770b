"""Figure 3 of Grinberg et al.: a system of rank 1, explored by a policy that rarely goes right."""

from collections.abc import Iterator
from dataclasses import dataclass

import gymnasium as gym

from psr_experiments.studies.claims import Claim
from psr_experiments.studies.comparison import (
    DEFAULT,
    DENOISING,
    Truth,
    default_model,
    gain_claims,
    matrix_claim,
    spectral_learners,
)
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import collect
from psr_gym.envs.one_state import TwoModePolicy


@dataclass(frozen=True)
class Settings:
    repeats: int = 20  # The paper's five leave most comparisons to luck.
    trajectories: tuple[int, ...] = (100, 300, 1_000, 3_000, 10_000)
    k: int = 100
    ranks: tuple[int, ...] = (1, 2)
    history_length: int = 1
    test_length: int = 2
    test_trajectories: int = 3_000
    test_steps: int = 2


def measure(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    data_seed, policy_seed, test_seed, reference_seed, seed = repeat.seeds(5)
    lengths = {"history_length": settings.history_length, "test_length": settings.test_length}
    length = sum(lengths.values()) + 1
    env = gym.make("psr_gym/OneState-v0", episode_length=length)
    policy = TwoModePolicy(settings.k, policy_seed)
    data = collect(env, length * max(settings.trajectories), policy, data_seed)
    test_steps = settings.test_steps * settings.test_trajectories
    truth = Truth(env, collect(env, test_steps, seed=test_seed, episode_steps=settings.test_steps))
    every_string = collect(env, test_steps, seed=reference_seed)

    for size in settings.trajectories:
        training = data[:size]
        for rank in settings.ranks:
            learners = spectral_learners(seed, rank=rank, smoothing=0, **lengths)
            for method, errors in truth.errors(learners, training, every_string).items():
                yield {"method": method, "trajectories": size, "rank": rank} | errors
        error = truth.prediction_error(default_model(training, seed))
        yield {"method": DEFAULT, "trajectories": size, "prediction_error": error}


def _claims() -> Iterator[Claim]:
    for rank in Settings.ranks:
        yield from gain_claims("prediction_error", f"at rank {rank}", rank=rank)
        yield matrix_claim(f"at rank {rank}", rank=rank)
    most_data = {"method": DENOISING, "trajectories": max}
    text = "With the most data, the denoised matrix is truer at rank 1 than at rank 2"
    yield Claim(
        text, "matrix_error", most_data | {"rank": 1}, most_data | {"rank": 2}, in_paper=True
    )


STUDY = Study(
    "One-state environment",
    Settings(),
    Settings(repeats=2, trajectories=(100, 300, 1_000), test_trajectories=500),
    measure,
    [
        Panel("trajectories", y, f"rank {rank}", f"rank == {rank} or rank.isna()", log_x=True)
        for rank in Settings.ranks
        for y in ("prediction_error", "matrix_error")
    ],
    list(_claims()),
)
