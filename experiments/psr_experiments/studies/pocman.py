"""Figures 1 and 2 of Liu and Zhu: spectral learning of PocMan with selected tests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np

from psr_experiments.studies.comparison import DEFAULT, default_model
from psr_experiments.studies.harness import Repeat, Row, Study
from psr_experiments.studies.plots import Panel
from psr_experiments.studies.pocman_errors import HORIZONS, Yardstick
from psr_gym import HeldOutLikelihood, LocalSearch, ModelEntropy, OperatorBound, SpectralLearner
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.learning.base import best_smoothing
from psr_gym.learning.basis.criteria import Criterion, spectral_models
from psr_gym.learning.basis.rollouts import Simulator
from psr_gym.learning.basis.selector import Round
from psr_gym.learning.spectral.counts import Basis

ENTROPY, BOUND = "entropy-based", "bound-based"
LOGGED, LIKELIHOOD = "entropy from the log", "likelihood-based"


@dataclass(frozen=True)
class Settings:
    """`sizes` pairs each number of tests with its entropy threshold."""

    sizes: tuple[tuple[int, float], ...]
    repeats: int = 10
    training_steps: int = 200_000
    entropy_steps: int = 5_000
    rollouts: int = 100
    rounds: int = 10
    iterations: int = 10
    swap: int = 20
    test_steps: int = 20_000
    # The paper leaves the rest open.
    maze: str = "full"
    candidates: int = 1_000
    test_length: int = 2
    histories: int = 1_000
    history_length: int = 2
    rank: int = 60
    validation_steps: int = 5_000
    truth_rollouts: int = 500


class Trial:
    """One repeat's data, and the counts and rollouts that all of its searches share."""

    def __init__(self, settings: Settings, repeat: Repeat, methods: list[str]) -> None:
        walks, self._basis_seed, self._learner_seed, self._search_seed = repeat.seeds(4)
        env = gym.make("psr_gym/PocMan-v0", maze=settings.maze, observation="integer")
        simulator, rng = Simulator(env, walks), np.random.default_rng(self._basis_seed)
        self._settings, self._training = settings, simulator.walk(settings.training_steps)[0]
        self.yardstick = Yardstick(simulator, settings.test_steps, settings.truth_rollouts)

        codec = fit_codec(self._training, OBSERVATIONS_ONLY)
        self._validation = codec.encode(simulator.walk(settings.validation_steps)[0])
        self._sequences, self._codec = codec.encode(self._training), codec
        sequences, basis = self._sequences, self._basis(settings.candidates)
        criteria: dict[str, Criterion] = {
            ENTROPY: ModelEntropy(env, settings.entropy_steps, settings.rollouts),
            BOUND: OperatorBound(settings.rank),
            LOGGED: ModelEntropy(),
            LIKELIHOOD: HeldOutLikelihood(settings.rank),
        }
        self.costs = {m: criteria[m].prepare(basis, sequences, codec, rng) for m in methods}
        self.candidates = np.arange(1, len(basis.tests))
        self._model_of = spectral_models(basis, sequences, codec, settings.rank)
        self._numbers = basis.tests.numbers
        self._measured: dict[tuple[int, ...], Row] = {}

    def search(self, method: str, n_tests: int, threshold: float) -> list[Round]:
        """All methods start from the same tests. Only the paper's entropy has a threshold."""
        settings, rng = self._settings, np.random.default_rng([self._search_seed, n_tests])
        search = LocalSearch(
            settings.rounds, settings.iterations, settings.swap, threshold * (method == ENTROPY)
        )
        initial = rng.permutation(self.candidates)[:n_tests]
        return search.run(self.costs[method], initial, self.candidates, rng)

    def commonest(self, n_tests: int) -> list[int]:
        """The tests that `SpectralLearner` takes when it is given none."""
        return [self._numbers[spelling] for spelling in self._basis(n_tests).tests.spellings[1:]]

    def _basis(self, n_tests: int) -> Basis:
        learner = SpectralLearner(
            history_length=self._settings.history_length,
            test_length=self._settings.test_length,
            max_histories=self._settings.histories,
            max_tests=n_tests,
            random_state=self._basis_seed,
        )
        return learner.basis(self._sequences, self._codec)

    def spectral(self, tests: list[int]) -> Row:
        """Errors are the plain model's. Log-loss needs smoothing, or it would be infinite."""
        if tuple(tests) not in self._measured:
            model = self._model_of(np.array(tests))
            smoothed = replace(model, smoothing=best_smoothing(model, self._validation)[0])
            loss = {"log_loss": -smoothed.score(self.yardstick.episodes)}
            self._measured[tuple(tests)] = self.yardstick.errors(model) | loss
        return self._measured[tuple(tests)]

    def default_learner(self) -> Row:
        model = default_model(self._training, self._learner_seed)
        loss = {"log_loss": -model.score(self.yardstick.episodes)}
        return {"method": DEFAULT} | self.yardstick.errors(model) | loss


def measure_rounds(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    costs = {ENTROPY: "entropy", BOUND: "largest_singular_value"}
    costs |= {LOGGED: "logged_entropy", LIKELIHOOD: "held_out_loss"}
    trial = Trial(settings, repeat, list(costs))
    for method, column in costs.items():
        for number, entry in enumerate(trial.search(method, *settings.sizes[0])):
            row = {"method": method, "round": number, "swaps_tried": entry.tried}
            yield row | trial.spectral(entry.tests) | {column: entry.cost}
    default = trial.default_learner()
    for number in range(settings.rounds + 1):
        yield default | {"round": number}


def measure_tests(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    trial = Trial(settings, repeat, [ENTROPY, BOUND])
    default = trial.default_learner()
    for n_tests, threshold in settings.sizes:
        records = {method: trial.search(method, n_tests, threshold) for method in trial.costs}
        chosen = {method: record[-1].tests for method, record in records.items()}
        chosen |= {"initial": records[ENTROPY][0].tests, "commonest": trial.commonest(n_tests)}
        for method, tests in chosen.items():
            entropy = {"entropy": trial.costs[ENTROPY](np.array(tests))}
            yield {"method": method, "tests": n_tests} | trial.spectral(tests) | entropy
        yield default | {"tests": n_tests}


def _quick(settings: Settings) -> Settings:
    return replace(
        settings,
        sizes=settings.sizes[::2],
        repeats=2,
        training_steps=10_000,
        entropy_steps=1_000,
        rounds=3,
        iterations=4,
        test_steps=2_000,
        rank=20,
        validation_steps=1_000,
        truth_rollouts=100,
    )


_MEASURES = (*HORIZONS, "log_loss")
_ROUNDS = Settings(sizes=((100, 0.06),))
_TESTS = Settings(sizes=((100, 0.06), (150, 0.06), (200, 0.04), (250, 0.04), (300, 0.02)))

ROUNDS = Study(
    "PocMan: basis selection by round, at 100 tests",
    _ROUNDS,
    _quick(_ROUNDS),
    measure_rounds,
    [
        Panel("round", y)
        for y in (*_MEASURES, "entropy", "largest_singular_value", "logged_entropy")
    ],
)
TESTS = Study(
    "PocMan: basis selection by number of tests",
    _TESTS,
    _quick(_TESTS),
    measure_tests,
    [Panel("tests", y) for y in (*_MEASURES, "entropy")],
)
