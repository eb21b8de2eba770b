"""What benchmarks share: options, timing, their table, and exact returns of known models."""

import argparse
import os
import time
from pathlib import Path

import numpy as np

DATA = Path(os.getenv("PSR_GYM_DATA", ""))


def command_line(description, quick="a small size"):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help=quick)
    return parser


def timed(work, *arguments, **keywords):
    """What a call returns, and its seconds."""
    began = time.perf_counter()
    return work(*arguments, **keywords), time.perf_counter() - began


def seconds_of(work, *arguments):
    """The seconds of a call, with those of freeing its result."""
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def best_seconds(work, runs):
    return min(seconds_of(work) for _ in range(runs))


def markdown(header, rows):
    """Print a table, each row as soon as it is ready, and return the rows."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    done = []
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
        done.append(row)
    return done


def expected_rewards(pomdp):
    return np.einsum("ast,ato,asto->as", pomdp.transitions, pomdp.emissions, pomdp.rewards)


def action_values(pomdp, steps, discount=1.0, reduce=np.nanmax):
    """(actions, states): the return over `steps` steps of one who sees the state, and combines
    the allowed actions by `reduce`. Actions that are not allowed are NaN."""
    rewards, values = expected_rewards(pomdp), np.zeros(pomdp.n_states)
    if pomdp.action_masks is not None:
        rewards = np.where(pomdp.action_masks.T, rewards, np.nan)
    for _ in range(steps):
        options = rewards + discount * pomdp.transitions @ values
        values = reduce(options, axis=0)
    return options


def exact_return(pomdp, steps, discount=1.0, reduce=np.nanmax):
    return float(pomdp.start @ reduce(action_values(pomdp, steps, discount, reduce), axis=0))


def share(earned, floor, optimum):
    return (earned - floor) / (optimum - floor)
