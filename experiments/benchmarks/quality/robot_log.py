"""Held-out log-loss on the wall-following robot log, beside Markov chains on the same symbols."""

from pathlib import Path

import numpy as np

import psr_gym
from benchmarks.yardsticks import DATA, command_line, markdown
from psr_experiments.studies import robot_sensing

PROTOTYPES, FOLDS = 100, 5
WEIGHTS = (0.6, 0.25, 0.1, 0.05)


def chain_losses(training, test):
    """Frequencies, a chain, and a mixture of chains that each predict from one of the last four
    symbols. The chains get the smoothing that suits the test data best."""
    parts, symbols = [episode.observations for episode in training], test[0].observations
    frequencies = np.bincount(np.concatenate(parts), minlength=PROTOTYPES) + 0.5
    frequencies /= frequencies.sum()
    counts = np.zeros((len(WEIGHTS), PROTOTYPES, PROTOTYPES))
    for lag, table in enumerate(counts, start=1):
        for part in parts:
            np.add.at(table, (part[:-lag], part[lag:]), 1)
    steps, losses = np.arange(1, len(symbols)), []
    for strength in (0.1, 0.3, 1, 2, 3, 5, 10):
        tables = (counts + strength * frequencies) / (counts.sum(2, keepdims=True) + strength)
        odds = [
            table[symbols[np.maximum(steps - lag, 0)], symbols[steps]]
            for lag, table in enumerate(tables, start=1)
        ]
        losses.append([-np.log(odds[0]).mean(), -np.log(np.dot(WEIGHTS, odds)).mean()])
    return -np.log(frequencies[symbols[1:]]).mean(), *np.min(losses, axis=0)


def measure(readings, seed):
    losses = []
    for fold in range(FOLDS):
        training, test = robot_sensing.split(readings, fold, FOLDS, PROTOTYPES, seed)
        losses.append([*chain_losses(training, test), -psr_gym.learn(training, seed).score(test)])
    return seed, *np.mean(losses, axis=0)


if __name__ == "__main__":
    default = DATA / "wall-following" / "sensor_readings_24.data"
    parser = command_line(__doc__, quick="one draw of prototypes")
    parser.add_argument("--data", type=Path, default=default if default.exists() else None)
    options = parser.parse_args()
    readings = robot_sensing.load(options.data)
    rows = markdown(
        ["Prototype seed", "Frequencies", "Chain", "Mixture of chains", "learn"],
        (measure(readings, seed) for seed in range(1 if options.quick else 3)),
    )
    print("\nMeans:", np.mean(rows, axis=0)[1:].round(3))
