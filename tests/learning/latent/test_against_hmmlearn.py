import numpy as np
import pytest

from psr_gym import Episodes
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.counts import SHARED
from psr_gym.learning.latent.expectation import Corpus


@pytest.mark.parametrize("n_states", [3, 16, 37])
def test_likelihood_and_emission_update_agree_with_hmmlearn(n_states):
    hmm = pytest.importorskip("hmmlearn.hmm")
    rng = np.random.default_rng(n_states)
    symbols = rng.integers(5, size=(30, 101))
    episodes = Episodes.from_arrays(symbols)
    codec = fit_codec(episodes, OBSERVATIONS_ONLY)
    counts = starts.scattered(codec, n_states, SHARED, rng)
    transitions, emissions, openings, _ = (array.astype(float) for array in counts.parameters)
    peer = hmm.CategoricalHMM(n_states, n_iter=1, init_params="", n_features=5)
    # hmmlearn's first state emits a symbol, so its start is one transition further on.
    peer.startprob_, peer.transmat_, peer.emissionprob_ = (
        array / array.sum(axis=-1, keepdims=True)
        for array in (openings[0] @ transitions[0], transitions[0], emissions[0].T)
    )
    data = symbols[:, 1:].reshape(-1, 1), episodes.lengths

    expected, likelihood = Corpus(codec.encode(episodes)).expectation(counts)
    assert likelihood == pytest.approx(peer.score(*data) / 3_000, abs=1e-4)
    assert counts.model().score(episodes) == pytest.approx(peer.score(*data) / 3_000, abs=1e-6)
    updated = expected.emissions[0] / expected.emissions[0].sum(axis=0)
    np.testing.assert_allclose(updated.T, peer.fit(*data).emissionprob_, atol=1e-3)
