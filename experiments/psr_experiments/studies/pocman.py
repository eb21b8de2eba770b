"""Figures 1 and 2 of Liu and Zhu: spectral learning of PocMan with selected tests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
from scipy import stats

from psr_experiments.studies.claims import Claim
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
from psr_gym.learning.spectral.strings import MAX_STRINGS, Strings

ENTROPY = "entropy-based"  # The paper's method: a state is the predictions given the history.
ROLLOUTS = "entropy from rollouts"  # The same search, on predictions given the hidden state.
UNGUARDED = "entropy with rare histories"  # Also trusts the predictions of a history seen once.
BOUND, LIKELIHOOD = "bound-based", "likelihood-based"
INITIAL, COMMONEST = "initial", "commonest"

_COST_COLUMNS = {
    ENTROPY: "entropy",
    BOUND: "largest_singular_value",
    ROLLOUTS: "rollout_entropy",
    LIKELIHOOD: "held_out_loss",
}


@dataclass(frozen=True)
class Settings:
    """`sizes` pairs each number of tests with its entropy threshold."""

    sizes: tuple[tuple[int, float], ...]
    repeats: int = 10
    training_steps: int = 200_000
    rollout_steps: int = 5_000
    rollouts: int = 100
    rounds: int = 10
    iterations: int = 10
    swap: int = 20
    test_steps: int = 20_000
    # The paper leaves the rest open.
    maze: str = "full"
    candidates: int = 1_000
    test_length: int = 2
    history_length: int = 2
    min_visits: int = 30
    rank: int = 60
    validation_steps: int = 5_000
    truth_rollouts: int = 500
    random_bases: int = 40


class Trial:
    """One repeat's data, and the counts and rollouts that all of its searches share."""

    def __init__(self, settings: Settings, repeat: Repeat, methods: list[str]) -> None:
        walks, self._basis_seed, self._learner_seed, self._search_seed = repeat.seeds(4)
        env = gym.make("psr_gym/PocMan-v0", maze=settings.maze, observation="integer")
        simulator, rng = Simulator(env, walks), np.random.default_rng(self._basis_seed)
        self._settings, self._training = settings, simulator.walk(settings.training_steps)[0]
        self._repeat = repeat
        self.yardstick = Yardstick(simulator, settings.test_steps, settings.truth_rollouts)

        codec = fit_codec(self._training, OBSERVATIONS_ONLY)
        self._validation = codec.encode(simulator.walk(settings.validation_steps)[0])
        self._sequences, self._codec = codec.encode(self._training), codec
        sequences, basis = self._sequences, self._basis()
        self.n_histories = len(basis.histories)
        criteria: dict[str, Criterion] = {
            ENTROPY: ModelEntropy(min_visits=settings.min_visits),
            UNGUARDED: ModelEntropy(min_visits=1),
            BOUND: OperatorBound(settings.rank),
            ROLLOUTS: ModelEntropy(env, settings.rollout_steps, settings.rollouts),
            LIKELIHOOD: HeldOutLikelihood(settings.rank),
        }
        self.costs = {m: criteria[m].prepare(basis, sequences, codec, rng) for m in methods}
        self.candidates = np.arange(1, len(basis.tests))
        self._model_of = spectral_models(basis, sequences, codec, settings.rank)
        self._numbers = basis.tests.numbers
        self._measured: dict[tuple[int, ...], Row] = {}

    def search(self, method: str, n_tests: int, threshold: float) -> list[Round]:
        """All methods start from the same tests. Only the two entropies have a threshold."""
        settings, rng = self._settings, np.random.default_rng([self._search_seed, n_tests])
        threshold = threshold if method in (ENTROPY, ROLLOUTS) else 0.0
        search = LocalSearch(settings.rounds, settings.iterations, settings.swap, threshold)
        initial = rng.permutation(self.candidates)[:n_tests]
        return search.run(self.costs[method], initial, self.candidates, rng)

    def commonest(self, n_tests: int) -> list[int]:
        """The tests that `SpectralLearner` takes when it is given none."""
        return [self._numbers[spelling] for spelling in self._tests(n_tests).spellings[1:]]

    def correlations(self, n_tests: int) -> dict[str, float]:
        """For each method, how well its cost ranks random sets of tests by their one-step error."""
        rng = np.random.default_rng(self._search_seed)
        bases = [
            np.sort(rng.choice(self.candidates, n_tests, replace=False))
            for _ in range(self._settings.random_bases)
        ]
        errors = [self.yardstick.errors(self._model_of(tests))["one_step_error"] for tests in bases]
        return {
            method: _rank_correlation([cost(tests) for tests in bases], errors)
            for method, cost in self.costs.items()
        }

    def _tests(self, n_tests: int) -> Strings:
        learner = SpectralLearner(
            test_length=self._settings.test_length, max_tests=n_tests, random_state=self._basis_seed
        )
        return learner.basis(self._sequences, self._codec).tests

    def _basis(self) -> Basis:
        """The candidate tests, and as in the paper's section 3, all the training data's histories.

        `SpectralLearner` would take only the commonest histories of a sample of the data.
        """
        tests, length = self._tests(self._settings.candidates), self._settings.history_length
        text, everywhere = (
            tests.letters.text(self._sequences),
            np.arange(len(self._sequences.actions)),
        )
        histories = Strings.frequent(tests.letters, text, everywhere, length, MAX_STRINGS - 1)
        return Basis(histories, tests, windows=True)

    def spectral(self, tests: list[int]) -> Row:
        """Errors are the plain model's. Log-loss needs smoothing, or it would be infinite."""
        if tuple(tests) not in self._measured:
            model = self._model_of(np.array(tests))
            smoothed = replace(model, smoothing=best_smoothing(model, self._validation)[0])
            loss = {"log_loss": -smoothed.score(self.yardstick.episodes)}
            self._measured[tuple(tests)] = self.yardstick.errors(model) | loss
        return self._measured[tuple(tests)]

    def default_learner(self) -> Row:
        """Its errors, which take longer than all the searches and are the same in both studies."""
        key = "pocman", replace(self._settings, sizes=())
        return self._repeat.shared(key, self._measure_default_learner)

    def _measure_default_learner(self) -> Row:
        model = default_model(self._training, self._learner_seed)
        loss = {"log_loss": -model.score(self.yardstick.episodes)}
        return {"method": DEFAULT} | self.yardstick.errors(model) | loss


def _rank_correlation(costs: list[float], errors: list[float]) -> float:
    """Spearman's, and zero for a cost that is always the same and so ranks nothing."""
    return float(stats.spearmanr(costs, errors).statistic) if np.ptp(costs) else 0.0


def measure_rounds(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    trial, (n_tests, threshold) = (
        Trial(settings, repeat, [*_COST_COLUMNS, UNGUARDED]),
        settings.sizes[0],
    )
    for method, column in _COST_COLUMNS.items():
        for number, entry in enumerate(trial.search(method, n_tests, threshold)):
            row = {"method": method, "round": number, "swaps_tried": entry.tried}
            yield row | trial.spectral(entry.tests) | {column: entry.cost}
    commonest = {"method": COMMONEST} | trial.spectral(trial.commonest(n_tests))
    for unsearched in commonest, trial.default_learner():
        for number in range(settings.rounds + 1):
            yield unsearched | {"round": number}
    for method, correlation in trial.correlations(n_tests).items():
        yield {"method": method, "rank_correlation": correlation}


def measure_tests(settings: Settings, repeat: Repeat) -> Iterator[Row]:
    trial = Trial(settings, repeat, [ENTROPY, BOUND, ROLLOUTS])
    default = trial.default_learner()
    for n_tests, threshold in settings.sizes:
        records = {method: trial.search(method, n_tests, threshold) for method in trial.costs}
        chosen = {method: record[-1].tests for method, record in records.items()}
        chosen |= {INITIAL: records[ENTROPY][0].tests, COMMONEST: trial.commonest(n_tests)}
        for method, tests in chosen.items():
            row = {"method": method, "tests": n_tests, "histories": trial.n_histories}
            yield row | trial.spectral(tests) | {"entropy": trial.costs[ENTROPY](np.array(tests))}
        yield default | {"tests": n_tests}


def _round_claims() -> Iterator[Claim]:
    def final(method: str) -> Row:
        return {"method": method, "round": max}

    start = {"method": ENTROPY, "round": 0}  # Every search has the same start.
    for error in HORIZONS:
        yield Claim(
            "The entropy search improves on its start", error, final(ENTROPY), start, in_paper=True
        )
        yield Claim(
            "The entropy search beats the bound-based search",
            error,
            final(ENTROPY),
            final(BOUND),
            in_paper=True,
        )
        yield Claim("The bound-based search improves on its start", error, final(BOUND), start)
    for text, subject, baseline in [
        ("Entropy given the history beats entropy from rollouts", ENTROPY, ROLLOUTS),
        ("The likelihood-based search beats the entropy search", LIKELIHOOD, ENTROPY),
        ("The commonest tests beat the likelihood-based search", COMMONEST, LIKELIHOOD),
    ]:
        yield Claim(text, "one_step_error", final(subject), final(baseline))
    for method, cost in [
        (ENTROPY, "entropy"),
        (UNGUARDED, "entropy with rare histories"),
        (ROLLOUTS, "entropy from rollouts"),
        (BOUND, "largest singular value"),
        (LIKELIHOOD, "held-out loss"),
    ]:
        text = f"Random tests with a higher {cost} have a higher error"
        yield Claim(
            text,
            "rank_correlation",
            {"method": method},
            None,
            higher=True,
            in_paper=method == ENTROPY,
        )
    text = "Entropy ranks random tests better than the largest singular value does"
    yield Claim(
        text, "rank_correlation", {"method": ENTROPY}, {"method": BOUND}, higher=True, in_paper=True
    )


def _size_claims() -> Iterator[Claim]:
    entropy = {"method": ENTROPY}
    most, fewest = entropy | {"tests": max}, entropy | {"tests": min}
    for error in HORIZONS:
        for rival, name in (INITIAL, "its initial tests"), (BOUND, "the bound-based search"):
            yield Claim(
                f"The entropy search beats {name}", error, entropy, {"method": rival}, in_paper=True
            )
        text = "The entropy search does better with the most tests than with the fewest"
        yield Claim(text, error, most, fewest, in_paper=True)
    text = "Entropy given the history beats entropy from rollouts"
    yield Claim(text, "one_step_error", entropy, {"method": ROLLOUTS})
    text = "The commonest tests beat the entropy search"
    yield Claim(text, "one_step_error", {"method": COMMONEST}, entropy)
    for measure in _MEASURES:
        text = "The default learner beats the entropy search with the most tests"
        yield Claim(text, measure, {"method": DEFAULT}, most)


def _quick(settings: Settings) -> Settings:
    return replace(
        settings,
        sizes=settings.sizes[::2],
        repeats=2,
        training_steps=10_000,
        rollout_steps=1_000,
        rounds=3,
        iterations=4,
        test_steps=2_000,
        min_visits=10,
        rank=20,
        validation_steps=1_000,
        truth_rollouts=100,
        random_bases=10,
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
        *(Panel("round", y) for y in (*_MEASURES, *_COST_COLUMNS.values())),
        Panel(None, "rank_correlation", "cost against error, on random tests"),
    ],
    list(_round_claims()),
)
TESTS = Study(
    "PocMan: basis selection by number of tests",
    _TESTS,
    _quick(_TESTS),
    measure_tests,
    [Panel("tests", y) for y in (*_MEASURES, "entropy")],
    list(_size_claims()),
)
