"""Reading logs beside pandas, and vector collection and filtering beside one environment."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import psr_gym
from benchmarks.yardsticks import command_line, markdown, seconds_of

COPIES = 1_024
# A small log first, so that imports are not timed. A child's `ru_maxrss` would start at its
# parent's, so the peak comes from Linux's own record.
READ_ALONE = """
import re, time, pathlib, psr_gym
psr_gym.read_log("small.csv")
began = time.perf_counter()
episodes = psr_gym.read_log("log.csv")
taken, status = time.perf_counter() - began, pathlib.Path("/proc/self/status").read_text()
print(taken, int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]) / 2**20)
"""


def write_log(path: Path, n_rows: int) -> None:
    """Interleaved episodes of 100 steps, with labels and one sensor."""
    rng = np.random.default_rng(0)
    columns = {
        "episode": rng.integers(n_rows // 100, size=n_rows),
        "observation.colour": rng.choice(["red", "green", "blue"], n_rows),
        "observation.range": rng.random(n_rows).round(4),
        "action": rng.choice(["left", "right"], n_rows),
        "reward": rng.integers(3, size=n_rows),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def row(work: str, size: int, taken: float, beside: str, ratio: float) -> tuple[str, ...]:
    return work, f"{size:,}", f"{1e6 * taken / size:.2f}", beside, f"{ratio:.2f}"


def reading(sizes: tuple[int, ...]) -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        write_log(path, 1_000)
        psr_gym.read_log(path)
        for size in sizes:
            write_log(path, size)
            taken, peer = (seconds_of(read, path) for read in (psr_gym.read_log, pd.read_csv))
            yield row("`read_log`", size, taken, "`pandas.read_csv`", taken / peer)


def reading_beside(other: Path, n_rows: int) -> Iterator[tuple]:
    """The best of three runs for this checkout and for another, each run in its own process."""

    def measured(checkout: Path) -> np.ndarray:
        variables = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        said = subprocess.check_output(
            [sys.executable, "-c", READ_ALONE], cwd=folder, env=variables
        )
        return np.array(said.split(), float)

    with tempfile.TemporaryDirectory() as folder:
        write_log(Path(folder, "small.csv"), 1_000)
        write_log(Path(folder, "log.csv"), n_rows)
        checkouts = Path(psr_gym.__file__).parents[1], other
        ours, theirs = np.min([[*map(measured, checkouts)] for _ in range(3)], axis=0)
    yield from (("this one", *ours), (other, *theirs), ("ratio", *(ours / theirs)))


def collecting(steps: int) -> Iterator[tuple[str, ...]]:
    for name in "Torus", "PocMan":
        env, envs = gym.make(f"psr_gym/{name}-v0"), gym.make_vec(f"psr_gym/{name}-v0", COPIES)
        model = psr_gym.SpectralLearner(rank=20).fit(psr_gym.collect(env, 5_000, seed=0)).model_
        wrapped = psr_gym.PredictiveState(env, model), psr_gym.VectorPredictiveState(envs, model)
        for kind, (one, many) in ("", (env, envs)), ("wrapped ", wrapped):
            for source in one, many:
                psr_gym.collect(source, 2 * COPIES, seed=0)
            alone = seconds_of(partial(psr_gym.collect, one, 10_000, seed=0)) / 10_000
            taken = seconds_of(partial(psr_gym.collect, many, steps, seed=0))
            work = f"`collect`, {COPIES:,} copies of {kind}{name}"
            yield row(work, steps, taken, "one copy", taken / steps / alone)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument(
        "--beside", type=Path, metavar="PATH", help="only read a log, beside the checkout at PATH"
    )
    options = parser.parse_args()
    sizes = (50_000, 500_000) if options.quick else (1_000_000, 10_000_000)
    if options.beside:
        if not (options.beside / "psr_gym").is_dir():
            parser.error(f"{options.beside} is not a checkout: it has no folder psr_gym")
        markdown(["Checkout", "Seconds", "Peak GiB"], reading_beside(options.beside, sizes[1]))
        return
    header = ["Work", "Steps", "Microseconds a step", "Beside", "Time ratio"]
    markdown(header, chain(reading(sizes), collecting(sizes[0])))


if __name__ == "__main__":
    main()
