import gymnasium as gym
import numba
import numpy as np
import pytest

from psr_gym.envs.base import PLACE
from psr_gym.envs.pocman import PocManEnv, RolloutPolicy, rules
from psr_gym.envs.pocman.mazes import EAST, MAZES, NORTH, SOUTH, STRIDE, WEST
from psr_gym.envs.streams import new_stream, uniform

ANY_MOVE, LEGAL_MOVE, ROLLOUT_RULE = range(3)
EPISODES = 100_000
# Mean length, return and discounted return over a million episodes of the POMCP implementation.
REFERENCE = {
    ("micro", ANY_MOVE): (25.989, -349.84, -150.832),
    ("micro", LEGAL_MOVE): (26.359, -81.02, -25.453),
    ("micro", ROLLOUT_RULE): (48.640, 74.71, 14.149),
    ("mini", ANY_MOVE): (30.118, -428.04, -182.371),
    ("mini", LEGAL_MOVE): (27.743, -78.71, -13.169),
    ("mini", ROLLOUT_RULE): (38.717, -9.70, 22.938),
    ("full", ANY_MOVE): (32.509, -428.05, -167.473),
    ("full", LEGAL_MOVE): (34.048, -77.34, -9.918),
    ("full", ROLLOUT_RULE): (81.667, 56.37, 38.760),
}
BIT_SHARES = {
    "micro": [0.0396, 0.0284, 0.0133, 0.0296, 0.6032, 0.6397, 0.4183, 0.6407, 0.6595, 0.1168],
    "mini": [0.0592, 0.0217, 0.0074, 0.0205, 0.4553, 0.6439, 0.4133, 0.6423, 0.6249, 0.2264],
    "full": [0.0483, 0.0352, 0.0058, 0.0408, 0.3925, 0.7224, 0.4445, 0.7231, 0.6273, 0.1154],
}


@numba.njit
def simulate(maze, policy, episodes, stream):
    """Each episode's length, return, discounted return, and how often each bit was set."""
    totals, state = np.zeros((episodes, 13)), np.zeros(rules.STATE_SIZE, np.int32)
    for total in totals:
        rules.restart(maze, state, stream)
        ended, weight = False, 1.0
        while not ended:
            action = int(4 * uniform(stream))
            if policy == ROLLOUT_RULE:
                action = rules.rollout_action(maze, state, stream)
            elif policy == LEGAL_MOVE and not maze["exits"][state[PLACE]] >> action & 1:
                continue
            observation, reward, ended = rules.step(maze, state, stream, action)
            total[0] += 1
            total[1] += reward
            total[2] += weight * reward
            weight *= 0.95
            for bit in range(10):
                total[3 + bit] += observation >> bit & 1
    return totals


def assert_mean_is(samples, expected, rounding=0.0):
    error = samples.std(axis=0) * np.sqrt(1 / len(samples) + 1 / 1_000_000)
    assert (np.abs(samples.mean(axis=0) - expected) <= 4 * error + rounding).all()


def staged(pocman, ghosts, food, power=0):
    """The full maze with the given (x, y) cells. Other ghosts stay at their starts."""
    env = PocManEnv(observation="integer")
    env.reset(seed=0)
    state = env.snapshot()
    state[PLACE], state[rules.POWER], state[rules.FOOD :] = cell(*pocman), power, 0
    state[rules.GHOSTS : rules.GHOSTS + len(ghosts)] = [cell(*ghost) for ghost in ghosts]
    for x, y in food:
        state[rules.FOOD + y] |= 1 << x
    env.restore(state)
    return env


def cell(x, y):
    return y * STRIDE + x


@pytest.mark.parametrize(("maze", "policy"), REFERENCE)
def test_play_matches_the_reference_statistics(maze, policy):
    totals = simulate(MAZES[maze], policy, EPISODES, new_stream(0))
    assert_mean_is(totals[:, :3], REFERENCE[maze, policy], rounding=0.005)
    if policy == ANY_MOVE:
        lengths = totals[:, :1]
        surplus = (totals[:, 3:] - lengths * BIT_SHARES[maze]) / lengths.mean()
        assert_mean_is(surplus, 0, rounding=0.00005)


def test_the_rollout_policy_earns_its_reference_return_through_gymnasium():
    env = gym.make("psr_gym/PocMan-v0")
    policy, returns = RolloutPolicy(env, seed=0), np.zeros(500)
    for episode in range(len(returns)):
        (observation, info), ended = env.reset(seed=episode), False
        while not ended:
            assert np.array_equal(info["action_mask"], observation[4:8])
            observation, reward, ended, _, info = env.step(policy(observation, info))
            returns[episode] += reward
        assert info["action_mask"].any()
    assert_mean_is(returns, REFERENCE["full", ROLLOUT_RULE][1])


@pytest.mark.parametrize(
    ("maze", "counts"), [("micro", [40, 40, 0]), ("mini", [66, 62, 0]), ("full", [189, 153, 4])]
)
def test_mazes_have_their_passages_food_and_pills(maze, counts):
    cells = MAZES[maze]["exits"] > 0, MAZES[maze]["food"], MAZES[maze]["pills"]
    assert [np.bitwise_count(sets).sum() for sets in cells] == counts


def test_the_last_food_is_smelled_then_ends_the_game():
    observation, reward, terminated, *_ = staged((0, 0), [], food=[(1, 0)]).step(EAST)
    assert (observation, reward, terminated) == (0b01_1010_0000, 999, True)


def test_death_comes_before_eating_and_adds_to_a_bump():
    assert staged((0, 0), [(1, 0)], food=[(1, 0)]).step(EAST)[:3] == (0, -101, True)
    assert staged((0, 0), [(0, 0)], food=[(1, 0)]).step(SOUTH)[:3] == (0, -126, True)


def test_a_pill_protects_for_fourteen_steps():
    env = staged((0, 4), [], food=[(0, 4), (16, 0)], power=5)
    assert env.step(WEST)[1] == -16
    for step in range(1, 16):
        state = env.snapshot()
        state[rules.GHOSTS] = state[PLACE]
        env.restore(state)
        assert env.step(WEST)[1:3] == ((-1, False) if step < 15 else (-126, True))


def test_only_the_last_touching_ghost_is_eaten_and_goes_to_the_shared_home():
    env = staged((0, 0), [(0, 1), (0, 1)], food=[(16, 0)], power=5)
    assert env.step(NORTH)[1] == 24
    first, second = env.snapshot()[rules.GHOSTS : rules.GHOSTS + 2]
    assert (first, second) == (cell(0, 0), cell(8, 10))


def test_the_tunnel_carries_pocman_but_not_his_sight():
    env = staged((0, 10), [(1, 10)], food=[(16, 0)], power=5)
    assert env.step(WEST)[:2] == (0b00_1010_0000, -1)
    assert env.snapshot()[PLACE] == cell(16, 10)


def test_a_snapshot_restores_the_game_but_not_the_dice():
    env = PocManEnv(render_mode="ansi")
    env.reset(seed=0)
    observation = env.step(EAST)[0]
    snapshot, scene, futures = env.snapshot(), env.render(), set()
    for _ in range(10):
        assert np.array_equal(env.restore(snapshot)[0], observation)
        assert env.render() == scene
        for _ in range(3):
            env.step(EAST)
        futures.add(env.render())
    assert len(futures) > 1


def test_foreign_snapshots_are_refused():
    small, large = PocManEnv("micro"), PocManEnv("full")
    small.reset(seed=0)
    large.reset(seed=0)
    own = small.snapshot()
    for snapshot in large.snapshot(), own[:-1], own + 0.0, own - 999, None:
        with pytest.raises(ValueError, match="same maze"):
            small.restore(snapshot)
