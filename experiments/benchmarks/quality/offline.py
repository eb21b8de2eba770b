"""`train_offline` on logs of mediocre play in .POMDP files: its policies, and its intervals."""

import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import psr_agents
import psr_gym
from benchmarks.yardsticks import (
    DATA,
    action_values,
    command_line,
    exact_return,
    markdown,
    share,
    timed,
)
from psr_gym.data.collect.actors import Actor
from psr_gym.envs.base import PLACE

DEVELOPED_ON = ("tiger-reset.pomdp", "4x3-terminal.POMDP", "light_maze.POMDP", "parr95.95.POMDP")
FILES = (
    *(f"{name}.95.POMDP" for name in ("tiger", "cheese", "4x3", "shuttle", "paint", "4x4")),
    *("1d.POMDP", "loadunload.pomdp", "tmaze5.POMDP", "network.POMDP"),
)


def mediocre_log(env, steps, seed, peeks):
    """Half of the actions are random. The others are QMDP's on the true belief, or if the logged
    policy `peeks`, the best for the hidden state itself."""
    pomdp, rng = env.unwrapped.pomdp, np.random.default_rng(seed)
    values, model = action_values(pomdp, 300, pomdp.discount), psr_gym.PSR.from_pomdp(pomdp)
    memory = model.start(1)

    class Logged(Actor):
        def actor(self, player):
            return self

        def observe(self, steps):
            self.belief = model.update(memory, steps)[0]

        def choose(self):
            best = values[:, env.unwrapped._state[PLACE]] if peeks else values @ self.belief
            return [rng.integers(len(best)) if rng.random() < 0.5 else best.argmax()]

    return psr_gym.collect(env, steps, Logged(), seed)


def measure(name, optimum, seed, peeks):
    path = str(DATA / "pomdp" / name)
    env = gym.make("psr_gym:psr_gym/POMDP-v0", path=path)
    discount = env.unwrapped.pomdp.discount
    with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        log = mediocre_log(env, 12_000, seed, peeks)
        result, seconds = timed(psr_agents.train_offline, log, seed, discount)
    earned = psr_agents.evaluate(env, result.policy, 600, 10**6, discount)
    random = exact_return(env.unwrapped.pomdp, 100, discount, np.nanmean)
    values = earned.mean, result.logged_value.mean, *result.value.interval
    is_worse = earned.interval[1] < result.logged_value.interval[0]
    shares = (share(value, random, optimum) for value in values)
    return (
        name,
        seed,
        *shares,
        is_worse,
        seconds,
        result.method,
        "" if result.value.n_episodes else result.value.remark,
    )


if __name__ == "__main__":
    parser = command_line(__doc__, quick="one log of each of the four files that shaped the design")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peek", action="store_true", help="the logged policy sees the state")
    parser.add_argument("--jobs", type=int, default=-1, help="runs at a time, each on one core")
    options = parser.parse_args()
    optima = pd.read_csv(DATA / "pomdp" / "reference.csv", index_col="file").optimal_lower
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    names, seeds = (DEVELOPED_ON, [100]) if options.quick else (FILES, seeds)
    runs = (
        delayed(measure)(name, optima[name], seed, options.peek) for seed in seeds for name in names
    )
    header = [
        "File",
        "Seed",
        "Share",
        "Logged",
        "Lowest estimate",
        "Highest",
        "Clearly worse",
        "Seconds",
    ]
    rows = markdown(
        [*header, "Won by", "No figure, since"], Parallel(options.jobs, return_as="generator")(runs)
    )
    earned, _, low, high, is_worse, seconds = np.array([row[2:8] for row in rows]).T
    given = np.isfinite(high - low)
    n_held = ((low <= earned) & (earned <= high))[given].sum()
    print(f"\nThe mean share is {earned.mean():.3f}, in {seconds.mean():.1f} s.")
    print(f"{is_worse.sum():.0f} policies are clearly worse than their logs.")
    print(f"{given.sum()} of {len(rows)} logs give a figure, and {n_held} of those intervals hold.")
    print(f"The median width is {np.median(high - low):.3f} of the gap from random to the optimum.")
