import numpy as np
import pandas as pd
import pytest

import psr_gym
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.cues import remembering, telling_cues
from psr_gym.learning.latent.expectation import Corpus

BLANK, DOORS, END = 3, 4, 5


def corridors(n_episodes, n_signs, seed, is_told=True):
    """A sign at a random place in a long corridor says which of the doors at its end pays."""
    rng, seen, actions, rewards = np.random.default_rng(seed), [], [], []
    for _ in range(n_episodes):
        length, (sign, other) = rng.integers(30, 60), rng.integers(n_signs, size=2)
        seen.append([BLANK] * (length - 1) + [DOORS, END])
        seen[-1][rng.integers(5)] = sign
        actions.append(rng.integers(n_signs, size=length))
        rewards.append([0] * (length - 1) + [int(actions[-1][-1] == (sign if is_told else other))])
    return psr_gym.Episodes.from_arrays(seen, actions, rewards, [True] * n_episodes)


def chain_of(episodes, blocked=False):
    codec, sequences = fit_encode(episodes, psr_gym.Signals())
    return starts.chain(sequences, codec, blocked), sequences


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_signs", [2, 3])
def test_a_distant_sign_is_remembered_from_few_episodes(n_signs, seed):
    learner = psr_gym.LikelihoodLearner(effort=0.15, random_state=seed)
    model = learner.fit(corridors(30 * n_signs, n_signs, seed)).model_
    new = corridors(100, n_signs, seed + 100)
    errors = (model.predict_rewards(new) - new.rewards)[new.terminal_steps]
    assert np.abs(errors).mean() < 0.3  # With no memory, it is 0.44 or more.


@pytest.mark.parametrize("seed", range(10))
def test_a_sign_that_tells_nothing_is_no_cue(seed):
    assert telling_cues(*chain_of(corridors(60, 2, seed, is_told=False))).symbols == ()


@pytest.mark.parametrize("blocked", [False, True])
def test_a_memory_that_is_in_place_adds_no_states(blocked):
    counts, sequences = chain_of(corridors(200, 2, 0), blocked)
    once = remembering(counts, (0, 1), Corpus(sequences))
    twice = remembering(once, (0, 1), Corpus(sequences))
    assert counts.n_states < once.n_states < 3 * counts.n_states
    assert twice.n_states <= once.n_states + 2
    assert not telling_cues(once, sequences).are_news
    assert Corpus(sequences).score(once) > Corpus(sequences).score(counts) + 0.01


def test_a_sign_counts_although_another_cell_of_its_first_row_is_blank():
    rng = np.random.default_rng(0)
    signs, actions = rng.integers(2, size=200), rng.integers(2, size=(200, 4))
    log = pd.DataFrame({"episode": np.arange(200).repeat(4), "action": actions.ravel()})
    log["x"] = np.column_stack([signs, np.full((200, 3), [2, 2, 3])]).ravel()
    log["y"] = np.where((log.index % 8 == 0), np.nan, rng.integers(2, size=800))
    log["reward"] = (log.index % 4 == 3) * (log.action == signs.repeat(4)) * 1.0
    episodes = psr_gym.read_log(log, observation="x,y", labels="x,y", complete=True)
    model = psr_gym.LikelihoodLearner(random_state=0).fit(episodes).model_
    assert np.abs(model.predict_rewards(episodes) - episodes.rewards)[3::4].mean() < 0.08


def test_a_warm_start_keeps_to_a_lowered_cap():
    learner = psr_gym.LikelihoodLearner(effort=0.15, warm_start=True, random_state=0)
    assert learner.fit(corridors(60, 2, 0)).model_.rank > 4
    assert learner.set_params(n_states=4).fit(corridors(60, 2, 0)).model_.rank <= 4
