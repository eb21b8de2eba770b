"""The seconds and steps that `train` and a tuned RecurrentPPO need to reach the same return.

Each run has one core. Testing is left out of both sides' seconds. `train` is run anew for each of
some budgets, and its own evaluations count in its steps and seconds.
"""

import json
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from joblib import Parallel, delayed
from stable_baselines3.common.callbacks import BaseCallback

import psr_agents
from benchmarks.quality.tasks import TASKS, popgym
from benchmarks.recurrent_ppo import SEARCHED, ZOO_CART_POLE, ZOO_PENDULUM, Peer
from benchmarks.yardsticks import command_line, markdown, timed

CURVES = Path(__file__).parents[3] / "docs" / "plots" / "headline.json"
TEST_SEED, SEARCH_SEED = 10**6, 999
N_TESTS = 20  # Along each of the peer's runs.
BUDGETS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # Of `train`'s steps.
NEAR = 0.02  # Of the way from random play: a return this close to another counts as reaching it.


class Contest(NamedTuple):
    make: object
    steps: int
    peer_steps: int
    settings: list
    episodes: int


CONTESTS = {
    "CartPole": Contest(TASKS["CartPole"].make, 50_000, 100_000, [ZOO_CART_POLE], 30),
    "Pendulum": Contest(TASKS["Pendulum"].make, 50_000, 100_000, [ZOO_PENDULUM], 100),
    "Torus": Contest(
        partial(gym.make, "psr_gym:psr_gym/Torus-v0", layout_seed=2_000),
        20_000,
        200_000,
        SEARCHED,
        5,
    ),
    "RepeatPreviousEasy": Contest(
        partial(popgym, "RepeatPreviousEasy"), 20_000, 200_000, SEARCHED, 50
    ),
}


class Testing(BaseCallback):
    """Collects (steps, seconds, return) at intervals, with the clock stopped while it tests."""

    def __init__(self, peer, interval, episodes):
        super().__init__()
        self.peer, self.interval, self.episodes = peer, interval, episodes
        self.curve, self.began = [], time.perf_counter()

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        if self.model.num_timesteps >= self.interval * (len(self.curve) + 1):
            self._on_training_end()

    def _on_training_end(self):
        seconds = time.perf_counter() - self.began
        earned, spent = timed(self.peer.mean_return, self.episodes, TEST_SEED)
        self.curve.append((self.model.num_timesteps, seconds, earned))
        self.began += spent


def peer_curve(contest, settings, steps, seed, n_tests=N_TESTS):
    torch.set_num_threads(1)
    peer = Peer(contest.make, settings, seed)
    testing = Testing(peer, steps / n_tests, contest.episodes)
    peer.model.learn(steps, testing)
    return testing.curve


def own_curve(contest, seed):
    warnings.simplefilter("ignore", psr_agents.TrainingWarning)
    psr_agents.train(contest.make(), 2_000, seed)  # Loads the compiled kernels.
    curve = []
    for steps in (int(share * contest.steps) for share in BUDGETS):
        result, seconds = timed(psr_agents.train, contest.make(), steps, seed)
        envs = gym.vector.SyncVectorEnv([contest.make] * contest.episodes)
        tested = psr_agents.evaluate(envs, result.policy, contest.episodes, TEST_SEED)
        curve.append((steps, seconds, tested.mean))
    return curve


def run(contest, seeds, parallel):
    settings = contest.settings[0]
    if len(contest.settings) > 1:
        trial = partial(delayed(peer_curve), contest, steps=2 * contest.steps, seed=SEARCH_SEED)
        trials = parallel(trial(settings=it, n_tests=4) for it in contest.settings)
        settings = contest.settings[np.argmax([np.mean(it, axis=0)[2] for it in trials])]
        print("The search chose", settings, flush=True)
    runs = [delayed(peer_curve)(contest, settings, contest.peer_steps, seed) for seed in seeds]
    curves = parallel(runs + [delayed(own_curve)(contest, seed) for seed in seeds])
    random = psr_agents.evaluate(contest.make(), None, 100, TEST_SEED).mean
    return {"random": random, "RecurrentPPO": curves[: len(seeds)], "psr-gym": curves[len(seeds) :]}


def row(name, curves):
    """Each side's curve is its mean over the seeds. The goal is the peer's best point on it."""
    ours, theirs = np.array(curves["psr-gym"]), np.array(curves["RecurrentPPO"])
    best = theirs.mean(axis=0)[:, 2].argmax()
    goal = theirs[:, best, 2].mean()
    enough = goal - NEAR * abs(goal - curves["random"])

    def reached(side):
        means = side.mean(axis=0)
        return next((point[:2] for point in means if point[2] >= enough), (np.nan, np.nan))

    def spread(returns):
        return f"{returns.mean():.4g} ({returns.min():.4g} to {returns.max():.4g})"

    (own_steps, own_seconds), (steps, seconds) = reached(ours), reached(theirs)
    needs = f"{own_steps:,.0f}", f"{own_seconds:.1f}", f"{steps:,.0f}", f"{seconds:.0f}"
    returns = spread(ours[:, -1, 2]), spread(theirs[:, best, 2])
    return name, f"{curves['random']:.4g}", *returns, *needs, f"{seconds / own_seconds:.1f}"


if __name__ == "__main__":
    parser = command_line(__doc__, quick="a twentieth of the peer's steps; saves no curves")
    parser.add_argument("names", nargs="*", default=list(CONTESTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=-1, help="runs at a time, each on one core")
    options, results = parser.parse_args(), {}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.names:
        contest = CONTESTS[name]
        if options.quick:
            contest = contest._replace(steps=4_000, peer_steps=contest.peer_steps // 20)
        results[name] = run(contest, seeds, Parallel(options.jobs))
        if not options.quick:
            earlier = json.loads(CURVES.read_text("utf-8")) if CURVES.exists() else {}
            CURVES.write_text(json.dumps(earlier | results) + "\n", "utf-8")
    header = ["Task", "Random", "psr-gym", "RecurrentPPO's best", "Our steps to reach it"]
    header += ["Our seconds", "Its steps", "Its seconds", "Times sooner"]
    markdown(header, (row(*it) for it in results.items()))
