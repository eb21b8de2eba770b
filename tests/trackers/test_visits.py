from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from psr_gym import PSR, PredictiveState, VectorPredictiveState, Visits, collect


def torus(**options):
    env = gym.make("psr_gym/Torus-v0", size=5, max_episode_steps=40, **options)
    return env, PSR.from_pomdp(env.unwrapped.pomdp)


def test_features_match_a_breadth_first_search_of_the_true_grid():
    env, model = torus()
    successors = env.unwrapped.pomdp.transitions.argmax(axis=2).T
    distances = np.full((25, 25), np.inf)
    for source in range(25):
        frontier = {source}
        for distance in range(25):
            for cell in frontier:
                distances[source, cell] = min(distances[source, cell], distance)
            frontier = set(successors[list(frontier)].ravel())

    data = collect(env, 100, seed=0)
    features = Visits(model).transform(data)
    np.testing.assert_allclose(features[:, :25], model.transform(data), atol=1e-6)
    for episode in np.split(features, data.first_positions[1:]):
        unvisited = np.ones(25, bool)
        for row in episode:
            cell = row[:25].argmax()
            unvisited[cell] = False
            ahead = distances[successors[cell]][:, unvisited]
            per_action = row[25:-1].reshape(4, 5)
            fullest = (0.8**distances).sum(axis=1).max()
            np.testing.assert_allclose(per_action[:, 0], unvisited[successors[cell]], atol=0.01)
            np.testing.assert_allclose(per_action[:, 2], (0.8**ahead).sum(1) / fullest, atol=1e-5)
            np.testing.assert_allclose(per_action[:, 4], 0.9 ** ahead.min(axis=1), atol=1e-5)
            assert row[-1] == pytest.approx(unvisited.mean())


def test_a_saved_tracker_steps_as_it_transforms_when_the_state_is_unsure(tmp_path):
    env, model = torus(uniform_start=True, slip=0.2, concentration=1.0)
    tracker = Visits(model)
    tracker.save(tmp_path / "model")
    stepped = collect(PredictiveState(env, tmp_path / "model"), 100, seed=0).observation_rows
    np.testing.assert_allclose(stepped, tracker.transform(collect(env, 100, seed=0)), atol=1e-6)
    assert all(row in tracker.feature_space for row in stepped)


def test_each_copy_has_its_own_visits():
    tracker = Visits(torus()[1])
    envs = gym.make_vec("psr_gym/Torus-v0", 3, size=5, max_episode_steps=40)
    shown = collect(VectorPredictiveState(envs, tracker), 200, seed=0).observation_rows
    np.testing.assert_allclose(shown, tracker.transform(collect(envs, 200, seed=0)), atol=1e-6)


def test_a_model_whose_state_is_no_belief_is_refused():
    _, model = torus()
    with pytest.raises(ValueError, match="belief"):
        Visits(replace(model, normalizer=2 * model.normalizer))


def test_the_trace_of_a_first_visit_fades_and_is_not_renewed(tmp_path):
    env, model = torus()
    episode = collect(env, 40, seed=0)[:1]
    Visits(model, recent=True).save(tmp_path / "visits")
    features = Visits.load(tmp_path / "visits").transform(episode)
    np.testing.assert_array_equal(features[:, :-25], Visits(model).transform(episode))
    cells, firsts = np.unique(features[:, :25].argmax(axis=1), return_index=True)
    ages = np.arange(len(features))[:, None] - firsts
    expected = np.where((ages >= 0) & (0.9**ages > 0.1), 0.9**ages, 0)
    np.testing.assert_allclose(features[:, -25:][:, cells], expected, atol=1e-5)
