"""`train` on PocMan and on other people's environments, beside fixed memories."""

import resource
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import psr_agents
from benchmarks.quality import problems
from benchmarks.yardsticks import command_line, markdown, timed


class Task(NamedTuple):
    make: object
    steps: int
    episodes: int
    baselines: bool = False


def popgym(name):
    import popgym.envs

    return getattr(popgym.envs, name)()


def minigrid(name):
    return gym.make(f"minigrid:MiniGrid-{name}-v0")


def cart_pole_positions():
    return problems.only("CartPole-v1", [0, 2])


def without_velocities(name, components):
    return lambda: problems.only(name, components)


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
    "RepeatFirstEasy": Task(lambda: popgym("RepeatFirstEasy"), 20_000, 300, True),
    "RepeatPreviousEasy": Task(lambda: popgym("RepeatPreviousEasy"), 20_000, 300, True),
    "FrozenLake": Task(lambda: gym.make("FrozenLake-v1"), 50_000, 10_000, True),
    "CliffWalking": Task(lambda: gym.make("CliffWalking-v1"), 50_000, 3, True),
    "CartPole": Task(cart_pole_positions, 50_000, 100, True),
    "Pendulum": Task(without_velocities("Pendulum-v1", [0, 1]), 50_000, 200),
    "MountainCar": Task(without_velocities("MountainCar-v0", [0]), 100_000, 100),
    "MountainCarContinuous": Task(without_velocities("MountainCarContinuous-v0", [0]), 100_000, 50),
    "LunarLander": Task(without_velocities("LunarLander-v3", [0, 1, 4, 6, 7]), 500_000, 100),
    "LunarLanderContinuous": Task(
        without_velocities("LunarLanderContinuous-v3", [0, 1, 4, 6, 7]), 500_000, 100
    ),
    "DoorKey-5x5": Task(lambda: minigrid("DoorKey-5x5"), 100_000, 100),
    "MemoryS7": Task(lambda: minigrid("MemoryS7"), 100_000, 100),
    "MemoryS11": Task(lambda: minigrid("MemoryS11"), 500_000, 100),
    "TMaze50": Task(lambda: problems.TMaze(50), 20_000, 50),
    "TMaze200": Task(lambda: problems.TMaze(200), 200_000, 50),
    "Errand": Task(problems.Errand, 50_000, 100),
    "PocMan": Task(lambda: gym.make("psr_gym:psr_gym/PocMan-v0"), 1_000_000, 1_000),
}


WITHOUT = {
    "nothing": {},
    "latent": {"methods": [psr_agents.QLearning(latent=False), psr_agents.Scoring()]},
    "history": {"methods": [psr_agents.Planning(), psr_agents.QLearning(history=False)]},
    "search": {"settings": psr_agents.Settings(search_share=0)},
}
"""The arguments of `train` that leave one part out."""


def measure(name, seed, baselines, without):
    task = TASKS[name]
    env = task.make()

    def earned(training):
        result = psr_agents.evaluate(env, training.policy, task.episodes, seed=1)
        return f"{result.mean:.3f} ± {result.margin:.3f}"

    result, seconds = timed(psr_agents.train, env, task.steps, seed, **WITHOUT[without])
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    others = ["", ""]
    if baselines and task.baselines:
        methods = ([psr_agents.QLearning(frames)] for frames in (0, 4))
        others = [earned(psr_agents.train(env, task.steps, seed, methods=own)) for own in methods]
    random = psr_agents.evaluate(env, None, min(task.episodes, 300), seed=1).mean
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
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--without", choices=WITHOUT, default="nothing", help="for an ablation")
    options = parser.parse_args()
    header = ["Task", "Seed", "Steps", "Return", "Won by", "Seconds", "Peak GB so far"]
    markdown(
        [*header, "Random", "Memoryless", "Frame stack"],
        (
            measure(name, seed, not options.quick and seed == 0, options.without)
            for name in options.names
            for seed in range(options.first_seed, options.first_seed + options.seeds)
        ),
    )
    print(f"\nFrozenLake's optimum is {frozen_lake_optimum():.3f}.")
