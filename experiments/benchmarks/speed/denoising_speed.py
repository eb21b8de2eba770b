"""How soon L-BFGS reaches the objective of the paper's gradient descent at its best step size.

Both minimise the same objective from the same SVD start. The search for the step size is free.
"""

from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

import psr_gym
from benchmarks.yardsticks import command_line, markdown, timed
from psr_gym.data.symbols.fitting import fit_codec
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.learning.spectral.counts import Counts
from psr_gym.learning.spectral.low_rank import Factors, Objective, gradient_descent, lbfgs
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.standard import leading_directions
from psr_gym.workers import one_blas_thread

RANK = 15
CASES = {
    "Torus, 4 colours, 6-step episodes": ("Torus-v0", {"n_actions": 8, "n_colours": 4}, 6),
    "Torus, 20 colours, 6-step episodes": ("Torus-v0", {"n_actions": 8, "n_colours": 20}, 6),
    "Torus, 1,000-step episodes": ("Torus-v0", {}, None),
    "PocMan": ("PocMan-v0", {}, None),
}


def problem(episodes: psr_gym.Episodes) -> tuple[Objective, Factors]:
    learner, codec = psr_gym.DenoisedLearner(random_state=0), fit_codec(episodes, OBSERVATIONS_ONLY)
    sequences = codec.encode(episodes)
    matrix = SystemMatrix.of(Counts.of(sequences, learner.basis(sequences, codec)))
    directions = leading_directions(matrix.entries, RANK)
    objective = Objective(matrix, learner.equality_penalty, learner.sum_penalty)
    return objective, (matrix.entries @ directions, directions)


def descend(
    optimizer: Callable[..., Factors], objective: Objective, *arguments: object
) -> tuple[float, float]:
    """The objective that a run reaches, and its seconds."""
    factors, seconds = timed(optimizer, objective, *arguments)
    return objective(*factors)[0], seconds


def rows(steps: int, budgets: list[int]) -> Iterator[tuple[object, ...]]:
    for name, (env_id, options, episode_steps) in CASES.items():
        env = gym.make(f"psr_gym/{env_id}", **options)
        objective, start = problem(psr_gym.collect(env, steps, seed=0, episode_steps=episode_steps))
        steepest = max(curvature.max() for curvature in objective.curvatures(*start))
        sizes = np.geomspace(0.1, 10, 13) / steepest
        for budget in budgets:
            runs = [descend(gradient_descent, objective, start, budget, size) for size in sizes]
            target, slow = min(runs)[0], np.median([seconds for _, seconds in runs])
            for iterations in range(1, budget + 1):
                value, fast = descend(lbfgs, objective, start, iterations)
                if value <= target:
                    break
            ratio = f"{slow / fast:.1f}" if value <= target else "not reached"
            times = f"{slow:.3f} s", iterations, f"{fast:.3f} s"
            yield name, f"{budget:,}", f"{target:,.1f}", *times, ratio


if __name__ == "__main__":
    quick = command_line(__doc__).parse_args().quick
    steps, budgets = (6_000, [100]) if quick else (60_000, [300, 3_000])
    header = ["Data", "Descent steps", "Objective", "Descent", "L-BFGS steps", "L-BFGS"]
    with one_blas_thread():  # As in `fit`
        markdown([*header, "Times faster"], rows(steps, budgets))
