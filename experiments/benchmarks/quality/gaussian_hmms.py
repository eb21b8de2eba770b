"""The likeliest path in random Gaussian HMMs, beside hmmlearn, which is told their size."""

import logging

import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy.optimize import linear_sum_assignment

import psr_gym
from benchmarks.yardsticks import command_line, markdown, timed

EPISODES, LENGTH = 20, 500


def drawn(n_states, width, rng):
    truth = GaussianHMM(n_states, "full")
    truth.startprob_ = np.full(n_states, 1 / n_states)
    stay = rng.uniform(0.6, 0.95)
    truth.transmat_ = stay * np.eye(n_states) + (1 - stay) * rng.dirichlet(
        [0.5] * n_states, n_states
    )
    truth.means_ = rng.normal(size=(n_states, width)) * 1.2 * n_states ** (1 / width)
    roots = np.eye(width) + rng.normal(size=(n_states, width, width)) * 0.25
    truth.covars_ = roots @ roots.mT
    runs = [truth.sample(LENGTH, int(rng.integers(2**31))) for _ in range(EPISODES)]
    return truth, np.array([run[0] for run in runs]), np.concatenate([run[1] for run in runs])


def accuracy(path, states):
    """Under the best matching of one state to one. A spare state's steps all count as wrong."""
    counts = np.zeros((path.max() + 1, states.max() + 1))
    np.add.at(counts, (path, states), 1)
    return counts[linear_sum_assignment(-counts)].sum() / len(path)


def ours(readings):
    episodes = psr_gym.Episodes.from_arrays(readings)
    model = psr_gym.GaussianLearner(random_state=0).fit(episodes).model_
    return model.latent.decode(episodes), model.rank


def theirs(readings, n_states):
    data = np.vstack(readings), [LENGTH] * EPISODES
    fits = [
        GaussianHMM(n_states, "full", n_iter=100, random_state=seed, implementation="scaling").fit(
            *data
        )
        for seed in range(5)
    ]
    return max(fits, key=lambda fit: fit.score(*data)).predict(*data)


def measure(n_states, width, seed):
    truth, readings, states = drawn(n_states, width, np.random.default_rng([seed, n_states, width]))
    (path, rank), seconds = timed(ours, readings)
    peer, peer_seconds = timed(theirs, readings, n_states)
    best = accuracy(truth.predict(np.vstack(readings), [LENGTH] * EPISODES), states)
    return (
        n_states,
        width,
        rank,
        accuracy(path, states),
        accuracy(peer, states),
        best,
        seconds,
        peer_seconds,
    )


if __name__ == "__main__":
    parser = command_line(__doc__, quick="only two readings")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    ours(np.random.default_rng(0).normal(size=(2, 100, 1)))  # Loads the compiled kernels.
    header = [
        "States",
        "Readings",
        "Found",
        "Right",
        "hmmlearn",
        "True model",
        "Seconds",
        "hmmlearn's",
    ]
    widths = (2,) if options.quick else (1, 2, 4)
    rows = markdown(
        header, (measure(n, width, options.seed) for width in widths for n in (3, 5, 7, 10))
    )
    means = zip(header[3:], np.mean(rows, axis=0)[3:], strict=True)
    print("\nMeans:", ", ".join(f"{name} {mean:.3f}" for name, mean in means))
