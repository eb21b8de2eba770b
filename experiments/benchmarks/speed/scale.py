"""Time and peak memory for one and ten million steps, each measured in a process of its own.

Memory is the peak resident size of the whole process, with the interpreter and the data.
"""

import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import psr_gym
from benchmarks.speed.data_speed import write_log
from benchmarks.yardsticks import command_line, markdown, seconds_of
from psr_gym import Episodes, Shards

TORUS, SHARD_EPISODES, WARM_UP_STEPS = "psr_gym/Torus-v0", 2_500, 10_000


def collected(steps):
    return psr_gym.collect(gym.make_vec(TORUS, 50), steps, seed=0, episode_steps=100)


def prepare(folder, steps):
    many = collected(steps)
    many.save(folder / "many")
    firsts = range(0, len(many), SHARD_EPISODES)
    Shards.write(folder / "shards", (many[first : first + SHARD_EPISODES] for first in firsts))
    # One episode, in which the agent is moved elsewhere every 100 steps.
    seen = many.observation_rows[np.r_[0, many.step_positions + 1], 0]
    Episodes.from_arrays([seen], [many.action_indices], [many.rewards]).save(folder / "one")
    write_log(folder / "log.csv", steps)


def learning(learn, name):
    def job(folder, steps):
        return partial(learn, (Shards if name == "shards" else Episodes.load)(folder / name))

    return job


def filtering(folder, steps):
    episodes = Episodes.load(folder / "many")
    model = psr_gym.SpectralLearner(rank=20, smoothing=0.01).fit(episodes[:100]).model_
    return partial(model.score, episodes)


def counting(data):
    psr_gym.SpectralLearner(rank=20, smoothing=0.01, random_state=0).fit(data)


def training(data):
    psr_gym.LikelihoodLearner(effort=0.1, random_state=0).fit(data)


JOBS = {
    "Collection, 50 copies": lambda folder, steps: partial(collected, steps),
    "Log reading": lambda folder, steps: partial(psr_gym.read_log, folder / "log.csv"),
    "Counting, in memory": learning(counting, "many"),
    "Counting, shards": learning(counting, "shards"),
    "Likelihood, in memory": learning(training, "many"),
    "Likelihood, one episode": learning(training, "one"),
    "Likelihood, shards": learning(training, "shards"),
    "Filtering": filtering,
}
LONG_JOBS = {
    "`learn`, in memory": learning(partial(psr_gym.learn, seed=0), "many"),
    "`learn`, one episode": learning(partial(psr_gym.learn, seed=0), "one"),
    "`learn`, shards": learning(partial(psr_gym.learn, seed=0), "shards"),
}


def measure(name, root, steps):
    job = (JOBS | LONG_JOBS)[name]
    job(root / str(WARM_UP_STEPS), WARM_UP_STEPS)()
    work = job(root / str(steps), steps)
    taken = seconds_of(work)
    # Linux's own count: that of getrusage starts from the size of the parent.
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return taken, int(peak[1]) * 1024 / 1e6


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rows(names, root, sizes):
    for name in names:
        seconds, megabytes = np.transpose([apart(measure, name, root, steps) for steps in sizes])
        figures = (*seconds, seconds[1] / seconds[0], *megabytes, megabytes[1] / megabytes[0])
        yield name, *map(format, figures, (".2f", ".2f", ".1f", ".0f", ".0f", ".1f"), strict=True)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--learn", action="store_true", help="measure `learn`, at full effort")
    options = parser.parse_args()
    sizes = (20_000, 200_000) if options.quick else (1_000_000, 10_000_000)
    header = [
        column
        for unit in ("Seconds", "MB")
        for column in (*(f"{unit}, {steps:,} steps" for steps in sizes), "Ratio")
    ]
    with tempfile.TemporaryDirectory() as root:
        for steps in WARM_UP_STEPS, *sizes:
            apart(prepare, Path(root, str(steps)), steps)
        markdown(["Work", *header], rows(LONG_JOBS if options.learn else JOBS, Path(root), sizes))
