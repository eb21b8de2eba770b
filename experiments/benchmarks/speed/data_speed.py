"""Reading logs beside pandas, and vector collection and filtering beside one environment."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import psr_gym
from benchmarks.yardsticks import markdown, seconds_of

COPIES = 1_024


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sizes = (50_000, 500_000) if parser.parse_args().quick else (1_000_000, 10_000_000)
    header = ["Work", "Steps", "Microseconds a step", "Beside", "Time ratio"]
    markdown(header, chain(reading(sizes), collecting(sizes[0])))


if __name__ == "__main__":
    main()
