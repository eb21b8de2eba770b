"""The time of `train` beside RecurrentPPO's, for the same steps on POPGym."""

import warnings

import gymnasium as gym
import numpy as np
from sb3_contrib import RecurrentPPO

import psr_agents
from benchmarks.quality.popgym_suite import FAMILIES
from benchmarks.quality.tasks import popgym
from benchmarks.yardsticks import command_line, markdown, timed

_TIMED_STEPS = 4_096  # RecurrentPPO does the same work for each 128 steps, so this is scaled up.


def on_popgym(name, steps):
    ours = timed(psr_agents.train, popgym(name), steps, 0)[1]
    model = RecurrentPPO("MlpLstmPolicy", gym.wrappers.FlattenObservation(popgym(name)), seed=0)
    theirs = timed(model.learn, _TIMED_STEPS)[1] * steps / _TIMED_STEPS
    return name, ours, theirs, theirs / ours


if __name__ == "__main__":
    steps = (
        10_000 if command_line(__doc__, "a twentieth of the steps").parse_args().quick else 200_000
    )
    warnings.simplefilter("ignore", psr_agents.TrainingWarning)
    psr_agents.train(popgym("RepeatFirstEasy"), 2_000, 0)  # Loads the compiled kernels.
    header = ["Task", "Seconds", "RecurrentPPO's seconds", "Ratio"]
    rows = markdown(header, (on_popgym(family + "Medium", steps) for family in FAMILIES))
    ours, theirs = np.mean([row[1:3] for row in rows], axis=0)
    print(f"\nOn average {ours:.0f} s beside {theirs:.0f} s, a ratio of {theirs / ours:.1f}.")
