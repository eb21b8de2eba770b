"""Compute and bytes per round over shards, and the round's time on a Dask cluster on loopback.

The last column is an estimate, from the model of a round in docs/scale.md.
"""

import argparse
import math
import pickle
import tempfile
from functools import partial

import gymnasium as gym
import joblib
import numpy as np
from distributed import Client, LocalCluster

import psr_gym
from benchmarks.yardsticks import markdown, seconds_of
from psr_gym.data.symbols import fitting
from psr_gym.learning.latent import expectation, starts
from psr_gym.learning.latent.counts import SHARED
from psr_gym.learning.spectral import counts
from psr_gym.workers import Distributed

WORKERS, LINK_BYTES_PER_SECOND, ESTIMATED_WORKERS = 2, 1.25e9, 100


def best_seconds(work):
    return min(seconds_of(work) for _ in range(4))


def one_round(parts, function):
    return list(parts.map(function))


def estimated_speed_up(compute, n_bytes, dispatch, n_shards=ESTIMATED_WORKERS):
    through_the_caller = n_shards * (dispatch + n_bytes / LINK_BYTES_PER_SECOND)
    seconds = math.ceil(n_shards / ESTIMATED_WORKERS) * compute + through_the_caller
    return n_shards * compute / seconds


def rounds(shards):
    codec = fitting.fit_codec(shards, psr_gym.Signals())
    sample, first = fitting.fit_encode(shards, codec.signals)[1], codec.encode(next(iter(shards)))
    basis = psr_gym.SpectralLearner(random_state=0).basis(sample, codec)
    yield "Counting", sample.shards, partial(counts._table, basis), first
    for n_states in 16, 64, 128:
        model = starts.scattered(codec, n_states, SHARED, np.random.default_rng(0))
        function = partial(expectation._statistics, model.parameters, True)
        parts = sample.shards.then(expectation._runs)
        yield f"E-step, {n_states} states", parts, function, expectation._runs(first)


def rows(shards, client):
    cluster = partial(joblib.parallel_config, backend="dask", client=client)
    with cluster():
        idle = Distributed([int] * ESTIMATED_WORKERS)
        dispatch = best_seconds(partial(one_round, idle, abs)) / ESTIMATED_WORKERS
    for name, parts, function, shard in list(rounds(shards)):
        compute = best_seconds(partial(function, shard))
        sent, returned, held = (len(pickle.dumps(x)) for x in (function, function(shard), shard))
        with cluster():
            seconds = best_seconds(partial(one_round, parts, function))
        figures = (
            *(1e3 * compute, 1e3 * dispatch, held / 1e3, sent / 1e3, returned / 1e3),
            len(shards.paths) * compute / seconds,
            estimated_speed_up(compute, sent + returned, dispatch),
        )
        yield name, *(f"{figure:,.1f}" for figure in figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    shard_steps = 20_000 if parser.parse_args().quick else 1_000_000
    header = [f"Round, per shard of {shard_steps:,} steps", "Compute, ms", "Dispatch, ms"]
    header += ["Held, kB", "Sent, kB", "Returned, kB", f"Speed-up, {WORKERS} workers"]
    header += [f"Estimate, {ESTIMATED_WORKERS} workers"]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=WORKERS, scheduler_kwargs=no_dashboard, **options) as cluster,
        Client(cluster) as client,
    ):
        make_env = partial(gym.make_vec, "psr_gym/Torus-v0", 100)
        shards = psr_gym.collect_shards(
            folder, make_env, WORKERS * shard_steps, seed=0, n_jobs=1, shard_steps=shard_steps
        )
        markdown(header, rows(shards, client))


if __name__ == "__main__":
    main()
