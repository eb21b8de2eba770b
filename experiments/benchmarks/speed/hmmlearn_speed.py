"""One iteration of likelihood training (E and M step) beside hmmlearn's, with one action.

Both get the same sequences and parameters. hmmlearn runs its faster implementation, "scaling",
which uses one core; psr-gym runs on one and on all. Each time is the best of several, taken
in turns.
"""

import logging
from dataclasses import replace

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from joblib import parallel_config

import psr_gym
from benchmarks.yardsticks import command_line, markdown, seconds_of
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.counts import SHARED
from psr_gym.learning.latent.expectation import Corpus
from psr_gym.workers import one_blas_thread

SYMBOLS, LENGTH, TRAINING_ITERATIONS = 16, 200, 100


def sampled(n_states, steps, rng):
    """Episodes of a random hidden Markov model, in which a state has a few likely successors."""
    source = CategoricalHMM(n_states, n_features=SYMBOLS, random_state=0)
    source.startprob_ = np.full(n_states, 1 / n_states)
    source.transmat_ = rng.dirichlet(np.full(n_states, 2 / n_states), n_states)
    source.emissionprob_ = rng.dirichlet(np.full(SYMBOLS, 0.2), n_states)
    symbols = source.sample(steps // LENGTH * (LENGTH + 1))[0]
    return psr_gym.Episodes.from_arrays(symbols.reshape(-1, LENGTH + 1))


def peer_of(counts):
    """hmmlearn's first state emits a symbol, so its start is one transition further on."""
    transitions, emissions, openings, _ = (array.astype(float) for array in counts.parameters)
    peer = CategoricalHMM(
        counts.n_states, n_iter=1, init_params="", implementation="scaling", n_features=SYMBOLS
    )
    peer.startprob_, peer.transmat_, peer.emissionprob_ = (
        array / array.sum(axis=-1, keepdims=True)
        for array in (openings[0] @ transitions[0], transitions[0], emissions[0].T.copy())
    )
    return peer


def compare(corpus, counts, repeats):
    sequences = corpus.sequences
    data = sequences.outcomes[sequences.actions >= 0, None], sequences.lengths
    gap = abs(peer_of(counts).score(*data) / corpus.n_steps - corpus.score(counts))
    ours, alone, theirs = [], [], []
    for _ in range(repeats):
        theirs.append(seconds_of(peer_of(counts).fit, *data))
        # A copy has no cached factors, so each call makes them: that is the M step.
        ours += [seconds_of(corpus.expectation, replace(counts)) for _ in range(3)]
        with parallel_config(n_jobs=1), one_blas_thread():
            alone += [seconds_of(corpus.expectation, replace(counts)) for _ in range(3)]
    ratios = (f"{min(theirs) / min(own):.1f}" for own in (alone, ours))
    return 1e3 * min(alone), 1e3 * min(theirs), *ratios, f"{gap:.0e}"


def rows(sizes, steps, repeats):
    for n_states in sizes:
        rng = np.random.default_rng(n_states)
        episodes = sampled(n_states, steps, rng)
        codec = fit_codec(episodes, OBSERVATIONS_ONLY)
        corpus = Corpus(codec.encode(episodes))
        counts = starts.scattered(codec, n_states, SHARED, rng)
        yield n_states, "random, dense", *compare(corpus, counts, repeats)
        for _ in range(TRAINING_ITERATIONS):
            counts, _ = corpus.expectation(counts)
        yield n_states, "trained", *compare(corpus, counts, repeats)


if __name__ == "__main__":
    quick = command_line(__doc__).parse_args().quick
    size = ((16, 64), 20_000, 3) if quick else ((16, 64, 128, 256), 50_000, 3)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    header = ["States", "HMM", "psr-gym on one core, ms", "hmmlearn, ms", "Times faster"]
    header.append("On all cores")
    markdown([*header, "Gap in log-likelihood per step"], rows(*size))
