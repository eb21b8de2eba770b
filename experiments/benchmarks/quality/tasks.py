"""`train` on PocMan and on other people's environments, beside fixed memories."""

import resource
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import psr_agents
from benchmarks.yardsticks import command_line, markdown, timed


class Task(NamedTuple):
    make: object
    steps: int
    episodes: int
    baselines: bool = True


def popgym(name):
    import popgym.envs

    return getattr(popgym.envs, name)()


def cart_pole_positions():
    env = gym.make("CartPole-v1")
    low, high = env.observation_space.low[::2], env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::2], gym.spaces.Box(low, high))


def frozen_lake_optimum():
    """The best chance of reaching the goal within the step limit, by dynamic programming."""
    env = gym.make("FrozenLake-v1")
    table, values = env.unwrapped.P, np.zeros(16)
    for _ in range(env.spec.max_episode_steps):
        values = [
            max(
                sum(p * (r + values[to] * (not end)) for p, to, r, end in moves)
                for moves in row.values()
            )
            for row in table.values()
        ]
    return values[0]


TASKS = {
    "RepeatFirstEasy": Task(lambda: popgym("RepeatFirstEasy"), 20_000, 300),
    "RepeatPreviousEasy": Task(lambda: popgym("RepeatPreviousEasy"), 20_000, 300),
    "FrozenLake": Task(lambda: gym.make("FrozenLake-v1"), 50_000, 10_000),
    "CliffWalking": Task(lambda: gym.make("CliffWalking-v1"), 50_000, 3),
    "CartPole": Task(cart_pole_positions, 100_000, 100),
    "PocMan": Task(lambda: gym.make("psr_gym:psr_gym/PocMan-v0"), 1_000_000, 1_000, False),
}


def measure(name, seed, baselines):
    task = TASKS[name]
    env = task.make()

    def earned(training):
        result = psr_agents.evaluate(env, training.policy, task.episodes, seed=1)
        return f"{result.mean:.3f} ± {result.margin:.3f}"

    result, seconds = timed(psr_agents.train, env, task.steps, seed=seed)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    others = ["", ""]
    if baselines and task.baselines:
        methods = ([psr_agents.QLearning(frames)] for frames in (0, 4))
        others = [earned(psr_agents.train(env, task.steps, seed, methods=own)) for own in methods]
    random = psr_agents.evaluate(env, None, task.episodes, seed=1).mean
    return (
        name,
        seed,
        task.steps,
        earned(result),
        result.method,
        seconds,
        gigabytes,
        random,
        *others,
    )


if __name__ == "__main__":
    parser = command_line(__doc__, quick="leave out the fixed memories")
    parser.add_argument("names", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    header = ["Task", "Seed", "Steps", "Return", "Won by", "Seconds", "Peak GB so far"]
    markdown(
        [*header, "Random", "Memoryless", "Frame stack"],
        (
            measure(name, seed, not options.quick and seed == 0)
            for name in options.names
            for seed in range(options.seeds)
        ),
    )
    print(f"\nFrozenLake's optimum is {frozen_lake_optimum():.3f}.")
