"""One-step L1 error against the true model: `learn` beside the papers' learners."""

from dataclasses import replace

import gymnasium as gym
import numpy as np

import psr_gym
from benchmarks.yardsticks import command_line, markdown, timed
from psr_experiments.studies.comparison import Truth, default_model
from psr_gym.envs.pomdp import random_pomdp
from psr_gym.envs.tabular import TabularEnv

STEPS, EPISODE_STEPS = 50_000, 50


def torus(colours):
    options = {"n_actions": 8, "n_colours": colours}
    return lambda seed: gym.make("psr_gym/Torus-v0", layout_seed=seed, **options)


def sparse(states, actions, observations, branching, shared):
    def make(seed):
        pomdp = random_pomdp(states, actions, observations, seed, branching)
        if shared:
            pomdp = replace(pomdp, emissions=pomdp.emissions[:1].repeat(actions, axis=0))
        # Rewards would give the state away to the one learner that reads them.
        return TabularEnv(replace(pomdp, rewards=0 * pomdp.rewards))

    return make


PROBLEMS = {
    "Torus, 4 colours": torus(4),
    "Torus, 20 colours": torus(20),
    "Random: 10 states, 3 successors, emissions per action": sparse(10, 3, 5, 3, False),
    "Random: 20 states, 3 successors, emissions per action": sparse(20, 3, 6, 3, False),
    "Random: 20 states, 3 successors": sparse(20, 3, 6, 3, True),
    "Random: 40 states, 2 successors": sparse(40, 4, 8, 2, True),
}


def errors(env, seed):
    data = psr_gym.collect(env, STEPS, seed=seed, episode_steps=EPISODE_STEPS)
    truth = Truth(env, psr_gym.collect(env, 10_000, seed=seed + 1, episode_steps=EPISODE_STEPS))
    papers = psr_gym.SpectralLearner, psr_gym.DenoisedLearner
    models = [learner(random_state=seed).fit(data).model_ for learner in papers]
    default, seconds = timed(default_model, data, seed)
    return *map(truth.prediction_error, [*models, default]), seconds


def measure(name, seeds):
    results = np.array([errors(PROBLEMS[name](seed), seed) for seed in seeds])
    spectral, denoised, default, seconds = results.mean(axis=0)
    return name, spectral, denoised, default, results[:, 2].max(), default / denoised, seconds


if __name__ == "__main__":
    quick = command_line(__doc__, quick="one problem of each kind").parse_args().quick
    seeds = range(1_000, 1_001 if quick else 1_003)
    header = ["Problem", "Spectral", "Denoised", "Default", "Its worst", "Default / denoised"]
    markdown([*header, "Seconds"], (measure(name, seeds) for name in PROBLEMS))
