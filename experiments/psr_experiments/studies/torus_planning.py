"""Figure 7 of Grinberg et al.: fitted Q-iteration on the states of each learner's model."""

from collections.abc import Iterator
from dataclasses import dataclass

import gymnasium as gym

from psr_agents import FittedQ, evaluate
from psr_experiments.studies.claims import Claim
from psr_experiments.studies.comparison import (
    DENOISING,
    STANDARD,
    LearnerSettings,
    gain_claims,
    models_of,
    spectral_learners,
)
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_gym import PredictiveState, collect
from psr_gym.learning.spectral.counts import Counts
from psr_gym.learning.spectral.matrix import SystemMatrix

RANDOM, MATRIX = "random policy", "the matrix"


@dataclass(frozen=True, kw_only=True)
class Settings(LearnerSettings):
    repeats: int = 10
    training_steps: tuple[int, ...] = (1_000, 4_000, 15_000, 50_000)
    agent_steps: int = 1_500
    evaluation_steps: int = 1_000


def measure(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    layout_seed, data_seed, agent_seed, test_seed, seed = repeat.seeds(5)
    env = gym.make("psr_gym/Torus-v0", layout_seed=layout_seed)
    unlimited = gym.make("psr_gym/Torus-v0", layout_seed=layout_seed, max_episode_steps=-1)
    learners = spectral_learners(seed, **settings.learner)

    def total_reward(seen: gym.Env, agent: FittedQ | None) -> float:
        return evaluate(seen, agent, 1, test_seed, max_steps=settings.evaluation_steps).mean

    for size in settings.training_steps:
        training, case = collect(env, size, seed=data_seed), {"training_steps": size}
        models = models_of(learners, training, seed)
        for method, model in models.items():
            wrapped = PredictiveState(unlimited, model)
            trajectory = collect(wrapped, settings.agent_steps, seed=agent_seed)
            agent = FittedQ(random_state=seed).fit(trajectory)
            yield case | {"method": method, "total_reward": total_reward(wrapped, agent)}
        yield case | {"method": RANDOM, "total_reward": total_reward(env, None)}

        codec = models[STANDARD].codec
        sequences = codec.encode(training)
        basis = learners[STANDARD].basis(sequences, codec)
        missing = SystemMatrix.of(Counts.of(sequences, basis)).samples == 0
        counts = {"missing_entries": missing.sum(), "entries": missing.size}
        yield case | {"method": MATRIX} | counts | {"missing_share": missing.mean()}


def _with_more_data(text: str, measure: str, method: str, **options: bool) -> Claim:
    most, least = ({"method": method, "training_steps": end} for end in (max, min))
    return Claim(f"With the most data against the least, {text}", measure, most, least, **options)


_CLAIMS = [
    *gain_claims("total_reward", higher=True),
    Claim(
        "Denoising alone beats the random policy",
        "total_reward",
        {"method": DENOISING},
        {"method": RANDOM},
        higher=True,
        in_paper=True,
    ),
    _with_more_data("the standard method returns less", "total_reward", STANDARD, in_paper=True),
    _with_more_data(
        "more entries are missing", "missing_entries", MATRIX, higher=True, in_paper=True
    ),
    _with_more_data("a smaller share of the entries is missing", "missing_share", MATRIX),
]

STUDY = Study(
    "Torus: planning",
    Settings(),
    Settings(repeats=2, training_steps=(1_000, 4_000)),
    measure,
    [
        Panel("training_steps", "total_reward", log_x=True),
        Panel("training_steps", "missing_entries", log_x=True),
    ],
    _CLAIMS,
)
