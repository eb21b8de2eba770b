import tracemalloc
from dataclasses import replace

import gymnasium as gym
import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psr_gym
from psr_gym import Episodes, Shards, Signals
from psr_gym.data.symbols import fitting
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.expectation import Corpus
from psr_gym.learning.spectral.counts import Counts

SPACES = {
    "observation_space": gym.spaces.MultiDiscrete([9, 3]),
    "action_space": gym.spaces.Discrete(2),
}


def random_part(rng, symbols=9, lengths=(3, 8, 1)):
    return Episodes.from_arrays(
        [rng.integers([symbols, 3], size=(length + 1, 2)) for length in lengths],
        [rng.integers(2, size=length) for length in lengths],
        [rng.integers(3, size=length) / 2 for length in lengths],
        rng.random(len(lengths)) < 0.5,
        [rng.integers(2, size=(length + 1, 2)) for length in lengths],
        **SPACES,
    )


def assert_same_codec(found, expected):
    for name in "masks", "outcomes", "openings":
        np.testing.assert_array_equal(getattr(found, name).rows, getattr(expected, name).rows)
    for name in "alphabet", "contexts":
        np.testing.assert_allclose(getattr(found, name).decode(), getattr(expected, name).decode())
    for name in "reward_edges", "counts", "rewards", "resets", "reset_counts":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), err_msg=name)


@pytest.fixture(scope="module")
def torus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torus")
    shards = psr_gym.collect_shards(
        folder, "psr_gym/Torus-v0", 3_000, seed=0, episode_steps=20, n_jobs=1, shard_steps=1_000
    )
    return shards, Episodes.concatenate(list(shards))


@settings(max_examples=20)
@given(
    seed=st.integers(0, 99),
    flags=st.tuples(*[st.booleans()] * 4),
    context=st.sampled_from([(), (1,)]),
    sampled=st.sampled_from([2, 1_000]),
)
def test_the_codec_of_shards_is_that_of_all_their_episodes(
    tmp_path_factory, seed, flags, context, sampled
):
    rng, signals = np.random.default_rng(seed), Signals(*flags, given=context)
    parts = [random_part(rng, symbols) for symbols in (2, 9, 4)]
    parts[1] = replace(parts[1], missing=rng.random(15) < 0.2)
    parts[2] = replace(parts[2], action_masks=None)
    shards = Shards.write(tmp_path_factory.mktemp("parts"), parts)
    with pytest.MonkeyPatch.context() as patch, joblib.parallel_config(n_jobs=1):
        patch.setattr(fitting, "_SAMPLED_ROWS", sampled)
        found = fitting.fit_codec(shards, signals)
    assert_same_codec(found, fit_codec(Episodes.concatenate(parts), signals))


def test_a_rare_measurement_and_reward_keep_their_own_symbols(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_SAMPLED_ROWS", 100)
    values = np.tile([0.0, 1.0], (3, 2_000))
    values[2, 777] = 0.4
    parts = [Episodes.from_arrays([row], rewards=[row[1:]]) for row in values]
    codec = fitting.fit_codec(Shards.write(tmp_path, parts), Signals())
    np.testing.assert_allclose(codec.alphabet.decode().ravel(), [0, 0.4, 1])
    np.testing.assert_allclose(codec.reward_edges, [0.2, 0.7])


@pytest.mark.parametrize(
    "learner",
    [
        psr_gym.SpectralLearner(random_state=0),
        psr_gym.DenoisedLearner(rank=3, random_state=0),
        psr_gym.LikelihoodLearner(effort=0.02, random_state=0),
        psr_gym.AutoLearner(effort=0.02, random_state=0),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_every_learner_finds_in_shards_what_it_finds_in_memory(torus, learner):
    shards, episodes = torus
    expected = learner.fit(episodes).model_
    found = learner.fit(shards).model_
    np.testing.assert_allclose(
        found.predict_proba(episodes), expected.predict_proba(episodes), atol=1e-4
    )
    assert (found.origin["steps"], found.origin["episodes"]) == (3_000, len(episodes))
    assert learner.score(shards) == pytest.approx(found.score(episodes))


def test_statistics_cover_the_steps_that_the_sample_leaves_out(torus, monkeypatch):
    monkeypatch.setattr(fitting, "_SAMPLED_STEPS", 500)
    shards, episodes = torus
    codec = fitting.fit_codec(shards, Signals())
    sample, whole = fitting.fit_encode(shards, codec.signals)[1], codec.encode(episodes)
    assert 200 < sample.n_steps < 1_000
    basis = psr_gym.SpectralLearner().basis(sample, codec)
    assert (Counts.of(sample, basis).table != Counts.of(whole, basis).table).nnz == 0
    counts, _ = Corpus(sample).expectation(starts.frequencies(sample, codec))
    np.testing.assert_allclose(counts.emissions[..., 0], codec.counts, rtol=1e-5)
    assert sum(Corpus(part).n_steps for part in sample.split()) == sample.n_steps


def test_memory_does_not_grow_with_the_number_of_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_SAMPLED_STEPS", 5_000)
    monkeypatch.setattr(fitting, "_SAMPLED_ROWS", 1_000)
    rng, peaks = np.random.default_rng(0), []
    learner = psr_gym.SpectralLearner(rank=2, max_histories=5, max_tests=5, smoothing=0.1)
    for run, n_shards in enumerate((2, 3, 30)):
        parts = (random_part(rng, 2, [500] * 40) for _ in range(n_shards))
        shards = Shards.write(tmp_path / str(run), parts)
        tracemalloc.start()
        with joblib.parallel_config(n_jobs=1):
            learner.fit(shards)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_collected_shards_hold_the_episodes_of_parallel_collection(torus):
    expected = psr_gym.collect_in_parallel(
        "psr_gym/Torus-v0", 3_000, seed=0, episode_steps=20, n_jobs=1, shard_steps=1_000
    )
    assert len(torus[0].paths) == 3
    np.testing.assert_array_equal(torus[1].observation_rows, expected.observation_rows)


def test_an_unfinished_write_is_not_a_shard(tmp_path):
    (tmp_path / ".1f.episodes").write_bytes(b"PK")
    assert Shards.write(tmp_path, [random_part(np.random.default_rng(0))]).n_steps == 12


def test_bad_folders_are_refused_by_cause(tmp_path):
    part = random_part(np.random.default_rng(0))
    with pytest.raises(ValueError, match="is not a folder with"):
        Shards(tmp_path / "absent")
    with pytest.raises(ValueError, match="must be Episodes"):
        Shards.write(tmp_path / "one", part)
    with pytest.raises(ValueError, match="has no episodes"):
        psr_gym.learn(Shards.write(tmp_path / "empty", [part[:0]]))
    mixed = Shards.write(tmp_path, [part, Episodes.from_arrays([[0, 1]])])
    with pytest.raises(ValueError, match="observation"):
        psr_gym.learn(mixed)
    with pytest.raises(ValueError, match="already holds shards"):
        Shards.write(tmp_path, [part])
    mixed.paths[1].write_bytes(b"damaged")
    with pytest.raises(ValueError, match=f"cannot load .*{mixed.paths[1].name}"):
        psr_gym.learn(Shards(tmp_path))
