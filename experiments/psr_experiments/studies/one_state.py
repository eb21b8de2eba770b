"""Figure 3 of Grinberg et al.: a system of rank 1, explored by a policy that rarely goes right."""

from collections.abc import Iterator
from dataclasses import dataclass

import gymnasium as gym

from psr_experiments.studies.comparison import DEFAULT, Truth, default_model, paper_learners
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import collect
from psr_gym.envs.one_state import TwoModePolicy


@dataclass(frozen=True)
class Settings:
    repeats: int = 5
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
            learners = paper_learners(seed, rank=rank, smoothing=0, **lengths)
            for method, learner in learners.items():
                case = {"method": method, "trajectories": size, "rank": rank}
                yield case | truth.errors(learner, training, every_string)
        error = truth.prediction_error(default_model(training, seed))
        yield {"method": DEFAULT, "trajectories": size, "prediction_error": error}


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
)
