import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import psr_gym
from psr_gym import PSR, PredictiveState

COIN = """discount: 0.9 values: reward states: 2 actions: 2 observations: 2
T: * uniform
O: * uniform
R: 0 : * : * : * 1
"""


@pytest.fixture
def env():
    return gym.make("psr_gym/Torus-v0", size=4, slip=0.1, max_episode_steps=20)


@pytest.fixture
def model(env):
    return PSR.from_pomdp(env.unwrapped.pomdp)


@pytest.mark.parametrize("name", ["OneState", "Torus", "PocMan", "POMDP"])
@pytest.mark.parametrize("learner", ["SpectralLearner", "LikelihoodLearner"])
def test_check_env_gives_only_its_notice_about_wrappers(name, learner, tmp_path):
    (path := tmp_path / "coin.POMDP").write_text(COIN)
    env = gym.make(f"psr_gym/{name}-v0", **({"path": str(path)} if name == "POMDP" else {}))
    fitted = getattr(psr_gym, learner)(random_state=0).fit(psr_gym.collect(env, 200, seed=0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_env(PredictiveState(env, fitted.model_), skip_render_check=True)
    assert ["different from the unwrapped" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize("beside", [False, True])
def test_the_wrapper_shows_what_the_model_filters(env, model, beside):
    tracker = model.beside_observation() if beside else model
    shown = psr_gym.collect(PredictiveState(env, tracker), 100, seed=0).observation_rows
    assert shown.dtype == np.float32
    np.testing.assert_array_equal(shown, tracker.transform(psr_gym.collect(env, 100, seed=0)))


def test_named_tests_are_shown_as_their_probabilities(env, model):
    tests = [[(0, colour)] for colour in range(8)] + [[(1, 2), (0, 3)]]
    states, chances = (
        psr_gym.collect(PredictiveState(env, model, named), 10, seed=0).observation_rows
        for named in (None, tests)
    )
    expected = [[model.probability(test, state) for test in tests] for state in states]
    np.testing.assert_allclose(chances, expected, atol=1e-6)
    np.testing.assert_allclose(chances[:, :8].sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("spell", [str, lambda path: path])
def test_a_wrapper_with_a_path_is_rebuilt_from_json(env, model, tmp_path, spell):
    model.save(tmp_path / "model")
    wrapped = PredictiveState(env, spell(tmp_path / "model"))
    copies = (
        gym.make(EnvSpec.from_json(wrapped.spec.to_json())),
        pickle.loads(pickle.dumps(wrapped)),
    )
    expected = psr_gym.collect(wrapped, 30, seed=0).observation_rows
    for other in copies:
        np.testing.assert_array_equal(psr_gym.collect(other, 30, seed=0).observation_rows, expected)


def test_the_raw_observation_and_the_mask_stay_available(env, model):
    raw, info = env.reset(seed=0)
    wrapped = PredictiveState(env, model)
    assert wrapped.reset(seed=0)[1]["raw_observation"] == raw
    assert wrapped.action_masks().tolist() == info["action_mask"].astype(bool).tolist()


def test_misuse_is_refused(env, model):
    with pytest.raises(ValueError, match=r"space Discrete\(8\), but got Discrete\(4\)"):
        PredictiveState(gym.make("psr_gym/Torus-v0", n_colours=4), model)
    with pytest.raises(ValueError, match="action space"):
        PredictiveState(gym.make("psr_gym/Torus-v0", n_actions=8), model)
    with pytest.raises(ValueError, match="VectorPredictiveState"):
        PredictiveState(gym.make_vec("psr_gym/Torus-v0", 2), model)
    with pytest.raises(ValueError, match="or its path, not SpectralLearner"):
        PredictiveState(env, psr_gym.SpectralLearner())
    wrapped = PredictiveState(env, model)
    with pytest.raises(gym.error.ResetNeeded):
        wrapped.step(0)
    wrapped.reset(seed=0)
    with pytest.raises(ValueError, match="action -1 is outside"):
        wrapped.step(-1)


@pytest.mark.parametrize("bad", [99, -1])
def test_an_observation_outside_the_space_is_refused_at_a_reset(env, model, bad):
    broken = gym.wrappers.TransformObservation(env, lambda _: bad, env.observation_space)
    with pytest.raises(ValueError, match=f"value {bad} is outside"):
        PredictiveState(broken, model).reset(seed=0)
