"""FittedQ beside a plain loop that refits scikit-learn's ExtraTreesRegressor every iteration.

Both get the same transitions, tree settings, iterations and cores, and the plain loop does without
threads where a trial shows that to be quicker. The states are exact predictive states of Torus with
a uniform start and slipping moves, so few repeat. Each seed has its own layout.
FittedQ runs with its default of two builds, and with the textbook's build in every iteration.
Run `--sizes 200000 --seeds 1` for the largest size.
"""

from functools import cache
from itertools import product
from timeit import timeit

import gymnasium as gym
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor

import psr_gym
from benchmarks.yardsticks import command_line, markdown, timed
from psr_agents import Agent, FittedQ, evaluate
from psr_agents.fitted_q.forest import Forest


def plain_loop(episodes, settings, seed):
    """The textbook algorithm: a forest per action, asked only about the allowed next actions."""
    before = episodes.step_positions
    states, following = episodes.observation_rows[before], episodes.observation_rows[before + 1]
    actions = range(episodes.action_layout.n)
    taken = [episodes.action_indices == action for action in actions]
    allowed = [episodes.allowed[before + 1, action] != 0 for action in actions]
    inputs, queries = [states[rows] for rows in taken], [following[rows] for rows in allowed]
    rng, targets = np.random.RandomState(seed), episodes.rewards
    shared = ("n_estimators", "min_samples_split", "n_jobs")
    options = {name: getattr(settings, name) for name in shared}
    for iteration in range(1, settings.n_iterations + 1):
        forests = [
            ExtraTreesRegressor(**options, random_state=rng).fit(rows, targets[own])
            for rows, own in zip(inputs, taken, strict=True)
        ]
        if iteration < settings.n_iterations:
            best = np.full(len(states), -np.inf)
            for forest, query, rows in zip(forests, queries, allowed, strict=True):
                best[rows] = np.maximum(best[rows], forest.predict(query))
            targets = episodes.rewards + settings.discount * best * ~episodes.terminal_steps
    return forests


class PlainAgent(Agent):
    """Plays the plain loop's policy. Its trees are flattened only to make evaluation quick."""

    def __init__(self, forests, episodes):
        self.observation_layout = episodes.observation_layout
        self.action_layout = episodes.action_layout
        trees = [[each.tree_ for each in forest] for forest in forests]
        values = np.vstack([tree.value[:, 0] for group in trees for tree in group])
        self.forest = Forest.from_trees(trees, values)

    def q_values(self, observation):
        return self.forest.predict(np.atleast_2d(observation)).reshape(*observation.shape[:-1], -1)


@cache
def quickest_threads(transitions, side):
    """On small data, starting threads for every forest costs more than they save."""
    episodes = problem(transitions, 0, side)[1]
    trials = [FittedQ(n_iterations=2, n_jobs=n_jobs) for n_jobs in (-1, 1)]
    return min(trials, key=lambda trial: timed(plain_loop, episodes, trial, 0)[1]).n_jobs


def problem(transitions, seed, side):
    env = gym.make("psr_gym/Torus-v0", size=side, layout_seed=seed, uniform_start=True, slip=0.1)
    env = psr_gym.PredictiveState(env, psr_gym.PSR.from_pomdp(env.unwrapped.pomdp))
    return env, psr_gym.collect(env, transitions, seed=seed)


def compare(transitions, seed, side, iterations, builds):
    """Seconds to fit, mean return, and seconds to act: the plain loop's, then FittedQ's."""
    env, episodes = problem(transitions, seed, side)
    agent = FittedQ(n_iterations=iterations, n_builds=builds, random_state=seed)
    settings = clone(agent).set_params(n_jobs=quickest_threads(transitions, side))
    forests, plain_seconds = timed(plain_loop, episodes, settings, seed)
    _, seconds = timed(agent.fit, episodes)
    players = PlainAgent(forests, episodes), agent
    returns = [evaluate(env, player, episodes=20, seed=1_000 + seed).mean for player in players]

    states = episodes.observation_rows[:200]
    for forest in forests:
        forest.set_params(n_jobs=1)  # Threads only slow a single prediction down.
    predict = timeit(lambda: [forest.predict(states[:1]) for forest in forests], number=5) / 5
    act = timeit(lambda: [agent.act(state) for state in states], number=5) / (5 * len(states))
    return (plain_seconds, seconds), returns, (predict, act)


def row(size, seeds, side, iterations, builds):
    results = [compare(size, seed, side, iterations, builds) for seed in range(seeds)]
    (plain, fit), (plain_return, own_return), (predict, act) = np.mean(results, axis=0)
    fitting = f"{plain:.2f} s", f"{fit:.2f} s", f"{plain / fit:.1f}"
    returns = f"{plain_return:,.0f}", f"{own_return:,.0f}", f"{own_return / plain_return:.1%}"
    acting = f"{predict * 1e3:.1f} ms", f"{act * 1e6:.0f} us", f"{predict / act:.0f}"
    return f"{size:,}", builds or "All", *fitting, *returns, *acting


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_500, 20_000])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--side", type=int, default=5, help="of the grid; a state has side^2 parts")
    options = parser.parse_args()
    sizes, seeds = ([300], 1) if options.quick else (options.sizes, options.seeds)
    iterations = 5 if options.quick else FittedQ().n_iterations

    compare(200, 0, side=2, iterations=2, builds=1)  # Compile first.
    header = ["Transitions", "Builds", "Plain fit", "`FittedQ.fit`", "Speed-up", "Plain return"]
    header += ["`FittedQ` return", "Share", "`predict`", "`act`", "Speed-up"]
    cases = product(sizes, (FittedQ().n_builds, None))
    markdown(header, (row(size, seeds, options.side, iterations, it) for size, it in cases))
