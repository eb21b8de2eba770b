"""The same results on threads, processes and a real Dask scheduler on loopback."""

import os
import threading
import time
from contextlib import contextmanager
from functools import partial

import gymnasium as gym
import joblib
import numpy as np
import pytest

import psr_agents
import psr_gym
from psr_gym import workers
from psr_gym.data.symbols import fitting
from psr_gym.learning.latent import expectation, starts
from psr_gym.learning.latent.counts import SHARED
from psr_gym.learning.latent.expectation import Corpus

pytestmark = pytest.mark.slow
TORUS = "psr_gym/Torus-v0"


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    import dask

    # Stealing copies shards when the timing suits it, which would blur the counts of transfers.
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def on(client):
    client.wait_for_workers(2)
    with joblib.parallel_config(backend="dask", client=client):
        yield


def collected(folder, make_env=TORUS, n_jobs=-1):
    return psr_gym.collect_shards(
        folder, make_env, 6_000, seed=0, episode_steps=30, n_jobs=n_jobs, shard_steps=1_000
    )


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return collected(tmp_path_factory.mktemp("shards"), n_jobs=1)


def predictions(shards):
    learners = (
        psr_gym.LikelihoodLearner(effort=0.02, random_state=0),
        psr_gym.SpectralLearner(rank=4, random_state=0),
    )
    return [learner.fit(shards).model_.predict_proba(next(iter(shards))) for learner in learners]


@pytest.fixture(scope="module")
def alone(shards):
    with joblib.parallel_config(n_jobs=1):
        return predictions(shards)


def first_model(shards):
    codec = fitting.fit_codec(shards, psr_gym.Signals())
    return starts.scattered(codec, 4, SHARED, np.random.default_rng(0))


def once_fatal(marker, function):
    """`function`, but the first worker process to call it dies on the spot."""
    caller = os.getpid()

    def call(*arguments):
        assert os.getpid() != caller
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return function(*arguments)
        os._exit(1)

    return call


BACKENDS = [{}] + [{"backend": b} for b in ("loky", "multiprocessing", "threading", "sequential")]


@pytest.mark.parametrize("config", BACKENDS, ids=str)
def test_local_workers_change_no_model(alone, config, tmp_path):
    with joblib.parallel_config(**config):
        shards = collected(tmp_path, lambda: gym.make(f"psr_gym:{TORUS}"))
        np.testing.assert_allclose(predictions(shards), alone, atol=1e-6)


def from_collection_to_values():
    episodes = psr_gym.collect_in_parallel("FrozenLake-v1", 600, seed=0, shard_steps=200)
    tracked = psr_gym.learn(episodes, seed=0).track(episodes)
    agent = psr_agents.FittedQ(n_iterations=3, random_state=0).fit(tracked)
    return [agent.q_values(state) for state in tracked.observation_rows[:100]]


@pytest.mark.parametrize("config", BACKENDS[1:], ids=str)
def test_local_workers_change_no_agent(config):
    with joblib.parallel_config(**config, n_jobs=2):
        found = from_collection_to_values()
    np.testing.assert_allclose(found, from_collection_to_values(), atol=1e-6)


def test_a_worker_process_starts_no_threads_of_its_own(client):
    def threads_used():
        return len(set(workers.on_threads(lambda _: threading.get_ident(), [0, 1])))

    assert threads_used() == 2
    assert joblib.Parallel(2)(joblib.delayed(threads_used)() for _ in range(2)) == [1, 1]
    with on(client):
        assert list(workers.run([threads_used] * 2)) == [1, 1]


def test_a_cluster_collects_and_learns_what_one_core_does(client, alone, tmp_path):
    with on(client):
        np.testing.assert_allclose(predictions(collected(tmp_path)), alone, atol=1e-6)


def test_restarts_run_on_the_cluster(client, shards):
    def tasks_done():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_done()
    with on(client):
        psr_gym.LikelihoodLearner(effort=0.02, random_state=0).fit(next(iter(shards)))
    assert tasks_done() - before == 3


def test_shards_stay_with_their_workers_between_rounds(client, tmp_path):
    def transfers():
        return client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)

    shards = collected(tmp_path, n_jobs=1)
    model = first_model(shards)
    with on(client):
        corpus = Corpus(fitting.fit_encode(shards, model.codec.signals)[1])
        first, before = corpus.score(model), transfers()
        for path in shards.paths:
            path.unlink()
        assert [corpus.expectation(model)[1] for _ in range(3)] == [first] * 3
    assert transfers() == before


def test_a_worker_killed_during_collection_loses_nothing(client, shards, tmp_path):
    marker = tmp_path / "killed"
    with on(client):
        found = collected(tmp_path, once_fatal(marker, partial(gym.make, gym.spec(TORUS))))
    assert marker.exists()
    for part, expected in zip(found, shards, strict=True):
        np.testing.assert_array_equal(part.observation_rows, expected.observation_rows)


@pytest.mark.parametrize("stored", [True, False], ids=["files", "memory"])
def test_a_worker_killed_with_its_shards_loses_nothing(
    client, shards, tmp_path, monkeypatch, stored
):
    monkeypatch.setattr(expectation, "_SHARD_STEPS", 1_000)
    model, marker = first_model(shards), tmp_path / "killed"
    whole = model.codec.encode(psr_gym.Episodes.concatenate(list(shards)))
    corpus = Corpus(fitting.fit_encode(shards, model.codec.signals)[1] if stored else whole)
    expected, likelihood = corpus.expectation(model)
    with on(client):
        corpus.score(model)
        # A copy by value, since the patched name no longer leads pickle to the function.
        fatal = once_fatal(marker, lambda *given: expectation._statistics(*given))
        monkeypatch.setattr(expectation, "_statistics", fatal)
        found, reached = corpus.expectation(model)
    assert marker.exists()
    assert reached == pytest.approx(likelihood)
    np.testing.assert_allclose(found.transitions, expected.transitions, rtol=1e-6)


def test_a_cluster_of_one_core_still_does_the_work(client):
    items = workers.Distributed([os.getpid] * 3)
    with on(client):
        client.cluster.scale(1)
        while len(client.ncores()) > 1:
            time.sleep(0.05)
        assert list(items.map(lambda made_by: made_by == os.getpid())) == [True] * 3
        assert os.getpid() not in items.map(int)
    client.cluster.scale(2)
