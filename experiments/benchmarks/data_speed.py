"""Reading logs beside pandas, and vector collection and filtering beside one environment."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import psr_gym

COPIES = 1_024


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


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


def report(work: str, size: int, taken: float, beside: str, ratio: float) -> None:
    print(f"| {work} | {size:,} | {1e6 * taken / size:.2f} | {beside} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sizes = (50_000, 500_000) if parser.parse_args().quick else (1_000_000, 10_000_000)
    print("| Work | Steps | Microseconds a step | Beside | Time ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        write_log(path, 1_000)
        psr_gym.read_log(path)
        for size in sizes:
            write_log(path, size)
            taken, peer = (seconds(partial(read, path)) for read in (psr_gym.read_log, pd.read_csv))
            report("`read_log`", size, taken, "`pandas.read_csv`", taken / peer)

    for name in "Torus", "PocMan":
        env, envs = gym.make(f"psr_gym/{name}-v0"), gym.make_vec(f"psr_gym/{name}-v0", COPIES)
        model = psr_gym.SpectralLearner(rank=20).fit(psr_gym.collect(env, 5_000, seed=0)).model_
        wrapped = psr_gym.PredictiveState(env, model), psr_gym.VectorPredictiveState(envs, model)
        for kind, (one, many) in ("", (env, envs)), ("wrapped ", wrapped):
            for source in one, many:
                psr_gym.collect(source, 2 * COPIES, seed=0)
            alone = seconds(partial(psr_gym.collect, one, 10_000, seed=0)) / 10_000
            taken = seconds(partial(psr_gym.collect, many, sizes[0], seed=0))
            work = f"`collect`, {COPIES:,} copies of {kind}{name}"
            report(work, sizes[0], taken, "one copy", taken / sizes[0] / alone)


if __name__ == "__main__":
    main()
