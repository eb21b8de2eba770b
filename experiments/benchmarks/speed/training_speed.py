"""`train` on many copies of a slow environment beside one, and the time of `Policy.act`."""

import statistics
import time
from contextlib import closing

import gymnasium as gym

import psr_agents
from benchmarks.quality.problems import Corridor, Maintenance
from benchmarks.yardsticks import command_line, markdown, timed

COPIES, STEP_SECONDS, TIMED_ACTIONS = 16, 0.005, 1_000


class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


def torus():
    return gym.make("psr_gym/Torus-v0", size=5, max_episode_steps=50)


def copies_row(name, make, steps):
    alone, alone_seconds = timed(psr_agents.train, Slow(make()), steps, seed=0)
    with closing(gym.vector.AsyncVectorEnv([lambda: Slow(make())] * COPIES)) as envs:
        many, many_seconds = timed(psr_agents.train, envs, steps, seed=0)
    earned = [psr_agents.evaluate(make(), each.policy, seed=1).mean for each in (alone, many)]
    return name, alone_seconds, many_seconds, alone_seconds / many_seconds, *earned


def acting_row(name, env, steps):
    """Each call is timed in a control loop, with the environment's step left out."""
    policy, seconds = psr_agents.train(env, steps, seed=0).policy, []
    (observation, info), reward = env.reset(seed=1), None
    for _ in range(TIMED_ACTIONS):
        action, taken = timed(policy.act, observation, reward, info.get("action_mask"))
        observation, reward, *_, info = env.step(action)
        seconds.append(taken)
    width = len(policy.tracker.feature_names)
    return name, policy.agent.description, width, 1e6 * statistics.median(seconds)


if __name__ == "__main__":
    steps = 2_000 if command_line(__doc__).parse_args().quick else 20_000
    cases = ("Torus", gym.make("psr_gym/Torus-v0")), ("Maintenance", Maintenance())
    markdown(
        ["Policy", "Agent", "Features", "Microseconds to act"],
        (acting_row(*case, steps) for case in cases),
    )
    print()
    header = [
        "Problem",
        "Seconds, one copy",
        f"Seconds, {COPIES}",
        "Times faster",
        "Return, one",
        f"Return, {COPIES}",
    ]
    markdown(
        header,
        (copies_row(*case, steps) for case in (("Corridor", Corridor), ("5 x 5 Torus", torus))),
    )
