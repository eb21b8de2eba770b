"""`train` on a folder of .POMDP files, beside the optimal values in its reference.csv."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import psr_agents
from benchmarks.yardsticks import (
    DATA,
    command_line,
    exact_return,
    expected_rewards,
    markdown,
    share,
    timed,
)


def best_constant_return(pomdp, steps):
    rewards, values = expected_rewards(pomdp), np.zeros((pomdp.n_actions, pomdp.n_states))
    for _ in range(steps):
        values = rewards + pomdp.discount * np.einsum("ast,at->as", pomdp.transitions, values)
    return (values @ pomdp.start).max()


def measure(path, optimum, episodes, seed):
    steps = 200_000 if path.name.startswith("hallway") else 50_000
    env = gym.make("psr_gym:psr_gym/POMDP-v0", path=str(path))
    pomdp, limit = env.unwrapped.pomdp, env.spec.max_episode_steps
    random = exact_return(pomdp, limit, pomdp.discount, np.nanmean)
    floor = max(random, best_constant_return(pomdp, limit))
    result, seconds = timed(psr_agents.train, env, steps, seed=seed, discount=pomdp.discount)
    earned = psr_agents.evaluate(result.wrap(env), result.agent, episodes, 1, pomdp.discount)
    margin = earned.margin / (optimum - floor)
    reached = share(earned.mean, floor, optimum)
    return path.name, steps, earned.mean, optimum, reached, margin, seconds


if __name__ == "__main__":
    parser = command_line(__doc__, quick="evaluate on fewer episodes")
    parser.add_argument("--folder", type=Path, default=DATA / "pomdp")
    parser.add_argument("--only", default="", help="a pattern that file names must hold")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    files = pd.read_csv(options.folder / "reference.csv").dropna(subset="optimal_lower")
    files = files[files.file.str.contains(options.only)]
    episodes = 500 if options.quick else 4_000
    markdown(
        ["File", "Steps", "Return", "Optimum", "Share", "95% margin", "Seconds"],
        (
            measure(options.folder / row.file, row.optimal_lower, episodes, options.seed)
            for row in files.itertuples()
        ),
    )
