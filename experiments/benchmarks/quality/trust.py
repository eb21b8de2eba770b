"""Whether `train` returns the best policy that it measured, and whether its interval holds."""

import warnings

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed

import psr_agents
from benchmarks.quality import problems
from benchmarks.quality.tasks import cart_pole_positions
from benchmarks.yardsticks import command_line, markdown
from psr_agents.evaluation import play_episodes
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv

STEPS = 20_000
PROBLEMS = {
    "Maintenance": problems.Maintenance,
    "Corridor with a pitfall": lambda: problems.Corridor(5, pitfall=1e6),
    "Late bill": problems.late_bill,
    "Patience": problems.patience,
    "Ice": problems.Ice,
    "Harvest": problems.Harvest,
    "Torus": lambda: gym.make("psr_gym/Torus-v0", size=8, slip=0.1, layout_seed=500),
    "Random POMDP": lambda: gym.wrappers.TimeLimit(TabularEnv(random_pomdp(8, 3, 4, 500, 2)), 50),
    "FrozenLake": lambda: gym.make("FrozenLake-v1"),
    "CartPole without velocities": cart_pole_positions,
}


def measure(name, seed, test_steps):
    """The returned policy's true value, whether the interval holds it, and whether it is no more
    than noise below the best point of the curve: that policy's 95% margin for so many episodes."""
    env, policies = PROBLEMS[name](), {}

    class Kept(psr_agents.Method):
        """Runs a default method, and keeps its policies, so that any can be tested afterwards."""

        def __init__(self, method):
            self.method, self.explorer = method, method.explorer
            self.precedence, self.looks_ahead = method.precedence, method.looks_ahead

        name = property(lambda self: self.method.name)

        def learn(self, task):
            policy = self.method.learn(task)
            policies[
                task.episodes.n_steps, self.name, task.discount if self.looks_ahead else None
            ] = policy
            return policy

    with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        methods = [
            *map(Kept, (psr_agents.Planning(), psr_agents.QLearning(), psr_agents.Scoring()))
        ]
        result = psr_agents.train(env, STEPS, seed, methods=methods)
    objective = result.objective

    def scores(policy):
        # Where episodes never end, the truth is that of a long run.
        longest = test_steps // 5 if objective.per_step else objective.longest
        length = longest if objective.per_step else result.episodes.lengths[-5:].mean()
        count = max(int(test_steps / length), 5)
        return play_episodes(env, policy, count, 10**6, longest)[0]

    truth = objective.scores(scores(result.policy)).mean()
    best = max(result.curve, key=lambda point: point.mean_return)
    keys = [key for key in policies if key[0] < best.steps and key[1:] == best[2:4]]
    played = scores(policies[max(keys)] if keys else None)
    rival, length = objective.scores(played), played.lengths.mean()
    spread = rival.std() * np.sqrt(length / objective.longest if objective.per_step else 1)
    noise = 1.96 * spread / np.sqrt(best.n_episodes)
    low, high = result.value.interval
    is_held = low - 1e-9 <= truth <= high + 1e-9
    return truth, rival.mean(), high - low, truth >= rival.mean() - noise - 1e-9, is_held


if __name__ == "__main__":
    parser = command_line(__doc__, quick="one seed, and shorter tests")
    parser.add_argument("names", nargs="*", default=list(PROBLEMS), help=", ".join(PROBLEMS))
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + (1 if options.quick else 5))
    test_steps = 20_000 if options.quick else 100_000

    def row(name):
        runs = np.array(Parallel(-1)(delayed(measure)(name, seed, test_steps) for seed in seeds))
        return name, *runs[:, :3].mean(axis=0), *runs[:, 3:].sum(axis=0).astype(int)

    header = ["Problem", "True value", "That of the curve's best", "Interval's width"]
    rows = markdown([*header, "Within noise of it", "Interval holds"], map(row, options.names))
    within, held = np.sum([each[-2:] for each in rows], axis=0)
    print(f"\nOf {len(rows) * len(seeds)} runs, {within} are within noise and {held} are held.")
