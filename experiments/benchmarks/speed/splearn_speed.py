"""Spectral learning without actions, beside scikit-splearn at the same basis and rank.

The peer needs NumPy 1, so it runs in a virtual environment that this script makes. Both learn
from every substring of hidden Markov sequences (the peer's "factor" version). Either may predict
a zero, so the predictions of each are mixed with the symbols' frequencies at its best weight.

The peer is handed symbols that are already numbered; our `fit` also finds and numbers them. Each
time is the best of three.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

import psr_gym
from benchmarks.yardsticks import best_seconds, command_line, markdown

MEAN_LENGTH = 30
# States (which is also the rank), symbols, and the length of histories and tests.
CASES = [(5, 4, 3), (10, 8, 2), (20, 20, 2)]

PEER = """
import sys, timeit
import numpy as np
from splearn import Spectral
from splearn.datasets.data_sample import SplearnArray

folder, (rank, symbols, length) = sys.argv[1], map(int, sys.argv[2:])
words = np.load(folder + "/words.npy")
words = SplearnArray(words, nbL=symbols, nbEx=len(words))
learner = Spectral(rank=rank, lrows=length, lcolumns=length, version="factor", mode_quiet=True)
seconds = min(timeit.repeat(lambda: learner.fit(words), number=1, repeat=3))
model = learner.automaton
np.savez(folder + "/peer.npz", seconds=seconds, initial=model.initial, final=model.final,
         operators=model.transitions)
"""


def sample(n_states: int, n_symbols: int, n_words: int) -> np.ndarray:
    """A row per sequence, padded with -1. Lengths are geometric, as the peer's model assumes."""
    rng = np.random.default_rng(n_states)
    moves, emissions = (
        rng.dirichlet(np.full(size, 0.2), n_states).cumsum(axis=1) for size in (n_states, n_symbols)
    )
    lengths, states = rng.geometric(1 / MEAN_LENGTH, n_words), np.zeros(n_words, int)
    words = np.full((n_words, lengths.max()), -1)
    for step in range(lengths.max()):
        live = np.flatnonzero(lengths > step)
        states[live] = (moves[states[live], :-1] < rng.random((len(live), 1))).sum(axis=1)
        words[live, step] = (emissions[states[live], :-1] < rng.random((len(live), 1))).sum(axis=1)
    return words


def episodes(words: np.ndarray, n_symbols: int) -> psr_gym.Episodes:
    observations = [np.r_[0, word[word >= 0]] for word in words]
    return psr_gym.Episodes.from_arrays(observations, observation_space=spaces.Discrete(n_symbols))


def peer_log_loss(peer: dict[str, np.ndarray], words: np.ndarray) -> float:
    """Of each symbol, given those before it and that the sequence goes on."""
    operators = peer["operators"]
    any_ending = np.linalg.solve(np.eye(operators.shape[1]) - operators.sum(axis=0), peer["final"])
    readout, likelihoods = operators @ any_ending, []
    for word in words:
        state = peer["initial"]
        for symbol in word[word >= 0]:
            weights = (readout @ state / (state @ any_ending)).clip(1e-300)
            likelihoods.append(weights[symbol] / weights.sum())
            state = state @ operators[symbol]
            state /= np.linalg.norm(state)
    return smoothed_log_loss(np.array(likelihoods), words)


def smoothed_log_loss(likelihoods: np.ndarray, words: np.ndarray) -> float:
    symbols = words[words >= 0]
    frequencies = (np.bincount(symbols) / len(symbols))[symbols]
    shares = np.geomspace(1e-6, 1, 60)[:, None]
    return -np.log((1 - shares) * likelihoods + shares * frequencies).mean(axis=1).max()


def compare(python: Path, folder: Path, case: tuple[int, int, int], n_words: int) -> tuple:
    rank, n_symbols, length = case
    test, words = np.split(sample(rank, n_symbols, 1_000 + n_words), [1_000])
    np.save(folder / "words.npy", words)
    subprocess.run([python, "-c", PEER, folder, *map(str, case)], check=True)
    peer = dict(np.load(folder / "peer.npz"))

    training, everything = episodes(words, n_symbols), 2 * n_symbols**length
    learner = psr_gym.SpectralLearner(
        rank, length, length, max_histories=everything, max_tests=everything, smoothing=0
    )
    learner.set_params(random_state=0).fit(training[:50])  # loads the compiled kernels
    seconds = best_seconds(lambda: learner.fit(training), runs=3)
    model = learner.model_
    likelihoods = model.dynamics.outcome_likelihoods(model.codec.encode(episodes(test, n_symbols)))
    losses = f"{peer_log_loss(peer, test):.4f}", f"{smoothed_log_loss(likelihoods, test):.4f}"
    slow = peer["seconds"]
    return *case, f"{training.n_steps:,}", f"{slow:.2f} s", f"{slow / seconds:.1f}", *losses


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--python", default="python3.12", help="the peer's: 3.12 or earlier")
    options = parser.parse_args()
    sizes = [2_000] if options.quick else [2_000, 20_000]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([options.python, "-m", "venv", folder / "peer"], check=True)
        python = folder / "peer" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        install = [python, "-m", "pip", "install", "--quiet", "scikit-splearn==1.2.1", "numpy<2"]
        subprocess.run(install, check=True, stdout=sys.stderr)
        header = ["Rank", "Symbols", "Length", "Steps", "scikit-splearn", "Times faster"]
        rows = (compare(python, folder, case, n_words) for n_words in sizes for case in CASES)
        markdown([*header, "Its log-loss", "Our log-loss"], rows)
