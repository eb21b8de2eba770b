import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import psr_gym
from psr_gym import PSR, AutoLearner, Episodes, LikelihoodLearner, Signals
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.counts import SEPARATE
from psr_gym.learning.latent.expectation import Corpus


def error(model, truth, episodes):
    return np.abs(model.predict_proba(episodes) - truth.predict_proba(episodes)).sum(1).mean()


def cue_episodes(count, seed, where):
    """A cue at the reset is needed four blank steps later, for the reward or for the ending."""
    rng = np.random.default_rng(seed)
    cues, actions = rng.integers(2, size=count), rng.integers(2, size=(count, 5))
    right = actions[:, -1] == cues
    return Episodes.from_arrays(
        [[1 + cue, 0, 0, 0, 0, 3] for cue in cues],
        actions,
        [[0, 0, 0, 0, float(won and where == "reward")] for won in right],
        right & (where == "termination"),
    )


def tiny_case(seed, n_states=3):
    rng = np.random.default_rng(seed)
    episodes = Episodes.from_arrays(rng.integers(3, size=(2, 5)), rng.integers(2, size=(2, 4)))
    codec = fit_codec(episodes, Signals())
    return codec.encode(episodes), starts.scattered(codec, n_states, SEPARATE, rng)


@given(st.integers(0, 10_000))
def test_expected_counts_equal_a_sum_over_all_state_paths(seed):
    sequences, model = tiny_case(seed)
    parameters, log_likelihood = model.parameters, 0.0
    transitions, emissions = (
        np.zeros(parameters.transitions.shape),
        np.zeros(parameters.emissions.shape),
    )
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    for start in sequences.starts:
        actions, outcomes = (
            a[start + 1 : start + 5] for a in (sequences.actions, sequences.outcomes)
        )
        moves, shows = (actions, paths[:, :-1], paths[:, 1:]), (actions, outcomes, paths[:, 1:])
        weights = parameters.starts[sequences.outcomes[start], paths[:, 0]].astype(float)
        weights *= (parameters.transitions[moves] * parameters.emissions[shows]).prod(axis=1)
        log_likelihood += np.log(weights.sum())
        np.add.at(transitions, moves, weights[:, None] / weights.sum())
        np.add.at(emissions, shows, weights[:, None] / weights.sum())
    counts, mean = Corpus(sequences).expectation(model)
    assert mean == pytest.approx(log_likelihood / 8, abs=1e-3)
    np.testing.assert_allclose(counts.transitions, transitions, atol=5e-3)
    np.testing.assert_allclose(counts.emissions, emissions, atol=5e-3)


@given(st.integers(0, 10_000))
def test_merging_undoes_splitting(seed):
    _, model = tiny_case(seed)
    split = model.split(np.array([True, False, True]), np.random.default_rng(seed), keep=0.9)
    merged = split.merge(np.array([0, 0, 2, 3, 3]))
    np.testing.assert_allclose(merged.emissions, model.emissions, rtol=1e-5)
    np.testing.assert_allclose(merged.starts, model.starts, rtol=1e-5)
    np.testing.assert_allclose(merged.transitions[:, 1], model.transitions[:, 1], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("episode_steps", [30, None], ids=["short episodes", "one long episode"])
def test_it_recovers_a_random_pomdp(episode_steps):
    pomdp = random_pomdp(6, 2, 4, seed=3, branching=2)
    env = TabularEnv(replace(pomdp, rewards=0 * pomdp.rewards))
    training = psr_gym.collect(env, 15_000, seed=0, episode_steps=episode_steps)
    model = LikelihoodLearner(random_state=0).fit(training).model_
    assert error(model, PSR.from_pomdp(pomdp), psr_gym.collect(env, 1_000, seed=1)) < 0.06


@pytest.mark.slow
def test_the_default_halves_the_denoised_error_on_a_torus():
    env = gym.make("psr_gym/Torus-v0", size=5, n_colours=4, layout_seed=7)
    training, test = (psr_gym.collect(env, n, seed=n, episode_steps=30) for n in (9_000, 1_500))
    truth = PSR.from_pomdp(env.unwrapped.pomdp)
    default = AutoLearner(signals=Signals(action_mask=False), random_state=0).fit(training).model_
    denoised = psr_gym.DenoisedLearner(random_state=0).fit(training).model_
    assert error(default, truth, test) < min(0.1, error(denoised, truth, test) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_memory_that_predicts_only_the_reward_is_kept(seed):
    test = cue_episodes(40, 99, "reward")
    model = psr_gym.learn(cue_episodes(400, seed, "reward"), seed)
    np.testing.assert_allclose(model.predict_rewards(test), test.rewards, atol=0.05)


def test_memory_that_predicts_only_the_ending_is_kept():
    model = psr_gym.learn(cue_episodes(400, 0, "termination"), 0)
    sequences = model.codec.encode(cue_episodes(40, 1, "termination"))
    assert model.dynamics.outcome_likelihoods(sequences).min() > 0.9


def test_without_the_reset_signal_the_cue_is_unknown():
    learner = LikelihoodLearner(signals=Signals(reset=False), random_state=0)
    model = learner.fit(cue_episodes(400, 0, "reward")).model_
    last = model.predict_rewards(cue_episodes(40, 1, "reward"))[4::5]
    assert ((last > 0.25) & (last < 0.75)).all()


def test_many_valued_rewards_reveal_a_hidden_state():
    rng = np.random.default_rng(0)
    levels = rng.choice([-5.0, 5.0], size=(200, 1)).repeat(8, axis=1)
    episodes = Episodes.from_arrays(np.zeros((200, 9), int), None, rng.normal(levels))
    predicted = psr_gym.learn(episodes, 0).predict_rewards(episodes).reshape(200, 8)
    assert np.abs(predicted - levels)[:, 2:].mean() < 0.5


def ring(n_symbols, steps, seed):
    """A walk round a ring, which keeps its direction nine times in ten."""
    turns = np.random.default_rng(seed).random(steps) < 0.1
    return np.cumsum(np.where(np.cumsum(turns) % 2, 1, -1)) % n_symbols


@pytest.mark.slow
def test_blocks_handle_a_thousand_symbols():
    space = spaces.Discrete(1_000)
    walks = [(ring(1_000, 200, seed) + seed) % 1_000 for seed in range(1_010)]
    episodes = Episodes.from_arrays(walks, observation_space=space)
    learner = LikelihoodLearner(effort=0.05, random_state=0).fit(episodes[:1_000])
    assert learner.model_.rank > 1_500
    assert learner.score(episodes[1_000:]) > -0.45  # The truth has -0.325, and a chain -0.693.


@pytest.mark.parametrize("n_symbols", [6, 150])
def test_a_warm_start_keeps_its_model_when_new_symbols_appear(n_symbols):
    space = spaces.Discrete(n_symbols + 1)
    walks = [1 + (ring(n_symbols, 100, seed) + seed) % n_symbols for seed in range(300)]
    learner = LikelihoodLearner(effort=0.3, warm_start=True, random_state=0)
    earlier = Episodes.from_arrays(walks, observation_space=space)
    before = learner.fit(earlier).score(earlier)
    later = Episodes.from_arrays([*walks, [0, 0, 1]], observation_space=space)
    assert before > -0.45
    assert learner.set_params(effort=0).fit(later).score(earlier) > before - 0.03


def test_n_states_bounds_the_rank():
    episodes = Episodes.from_arrays([ring(6, 2_000, 0)])
    assert LikelihoodLearner(n_states=3, random_state=0).fit(episodes).model_.rank <= 3


def test_the_same_seed_gives_the_same_model():
    episodes = Episodes.from_arrays([ring(4, 3_000, 0)])
    first, second = (psr_gym.learn(episodes, 5).predict_proba(episodes) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("order", [0, 1])
def test_the_default_matches_frequencies_and_chains_where_they_are_the_truth(order):
    rng = np.random.default_rng(order)
    table = rng.dirichlet(np.ones(8) / 2, size=8 if order else 1).repeat(1 if order else 8, axis=0)
    symbols = [0]
    for _ in range(8_000):
        symbols.append(rng.choice(8, p=table[symbols[-1]]))
    training, test = np.split(np.array(symbols), [2_000])
    counts = np.full((8, 8), 0.5)
    np.add.at(counts, (training[:-1] * order, training[1:]), 1)
    chain = np.log((counts / counts.sum(1, keepdims=True))[test[:-1] * order, test[1:]]).mean()
    episodes = [
        Episodes.from_arrays([s], observation_space=spaces.Discrete(8)) for s in (training, test)
    ]
    learner = AutoLearner(random_state=0).fit(episodes[0])
    assert learner.score(episodes[1]) > chain - 0.005
    assert {"spectral", "denoised", "likelihood"} <= {row["learner"] for row in learner.comparison_}
    assert sum(row["chosen"] for row in learner.comparison_) == 1


@pytest.mark.parametrize("setting", [{"n_states": 0}, {"n_states": 10**6}, {"effort": -1}], ids=str)
def test_a_nonsensical_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LikelihoodLearner(**setting).fit(cue_episodes(5, 0, "reward"))


@pytest.mark.parametrize("size", [300, 3_000])
def test_unseen_observations_get_their_share(size):
    symbols, space = (
        np.random.default_rng(0).integers(size, size=(2, 1, 1_000)),
        spaces.Discrete(size),
    )
    training, test = (Episodes.from_arrays(part, observation_space=space) for part in symbols)
    assert psr_gym.learn(training, 0).score(test) > -np.log(size) - 0.15
