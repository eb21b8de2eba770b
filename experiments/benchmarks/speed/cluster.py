"""Compute and bytes per round over shards, and the round's time on a Dask cluster on loopback.

The last column is an estimate, from the model of a round in docs/scale.md.
"""

import pickle
import tempfile
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import joblib
import numpy as np
from distributed import Client, LocalCluster

import psr_gym
from benchmarks.yardsticks import best_seconds, command_line, markdown
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.counts import SHARED
from psr_gym.learning.latent.expectation import Corpus
from psr_gym.learning.spectral.counts import Counts
from psr_gym.workers import Distributed

WORKERS, LINK_BYTES_PER_SECOND, ESTIMATED_WORKERS, RUNS = 2, 1.25e9, 100, 4


def estimated_speed_up(compute, n_bytes, dispatch):
    """With a shard for each worker."""
    through_the_caller = ESTIMATED_WORKERS * (dispatch + n_bytes / LINK_BYTES_PER_SECOND)
    return ESTIMATED_WORKERS * compute / (compute + through_the_caller)


def rounds(shards):
    """Each kind of round, as a call that makes one."""
    codec, sample = fit_encode(shards, psr_gym.Signals())
    basis = psr_gym.SpectralLearner(random_state=0).basis(sample, codec)
    yield "Counting", partial(Counts.of, sample, basis)
    for n_states in 16, 64, 128:
        model = starts.scattered(codec, n_states, SHARED, np.random.default_rng(0))
        yield f"E-step, {n_states} states", partial(Corpus(sample).expectation, model)


def first_task(one_round):
    """The function that a round sends to the workers, and the first shard that it meets there."""
    with patch.object(Distributed, "map", autospec=True, side_effect=Distributed.map) as spy:
        one_round()
    parts, function = spy.call_args.args
    shard, *_ = parts.map(lambda shard: shard)
    return function, shard


def rows(shards, client):
    cluster = partial(joblib.parallel_config, backend="dask", client=client)
    with cluster():
        idle = Distributed([int] * ESTIMATED_WORKERS)
        dispatch = best_seconds(lambda: list(idle.map(abs)), RUNS) / ESTIMATED_WORKERS
    for name, one_round in rounds(shards):
        function, shard = first_task(one_round)
        compute = best_seconds(partial(function, shard), RUNS)
        sent, returned, held = (len(pickle.dumps(x)) for x in (function, function(shard), shard))
        with cluster():
            seconds = best_seconds(one_round, RUNS)
        figures = (
            *(1e3 * compute, 1e3 * dispatch, held / 1e3, sent / 1e3, returned / 1e3),
            len(shards.paths) * compute / seconds,
            estimated_speed_up(compute, sent + returned, dispatch),
        )
        yield name, *(f"{figure:,.1f}" for figure in figures)


if __name__ == "__main__":
    quick = command_line(__doc__).parse_args().quick
    shard_steps = 20_000 if quick else 1_000_000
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
