"""`psr-gym run --seeds`: the same run on several seeds, each in a folder of its own."""

import json
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from psr_experiments.cli.control.failure import EnvironmentFailedError
from psr_experiments.cli.control.run import FILES, Job, run_experiment
from psr_experiments.cli.control.seeds_report import SEEDS_FILES, SeedsReport
from psr_experiments.cli.terminal import console, progress_bar, say
from psr_experiments.spreading import spread
from psr_experiments.staging import staged

Opener = Callable[[], AbstractContextManager[gym.Env]]


def run_seeds(
    opened: Opener, job: Job, n_seeds: int, jobs: int, out: Path, afresh: bool, tensorboard: bool
) -> bool:
    """Print and write the results, from `job.seed` on. Returns False if Ctrl-C cut them short."""
    seeds = {f"seed-{seed}": seed for seed in range(job.seed, job.seed + n_seeds)}
    runs = {
        name: partial(_run_one, opened, replace(job, seed=seed), tensorboard)
        for name, seed in seeds.items()
    }
    shared = {name: value for name, value in asdict(job).items() if name != "seed"}
    results = spread(runs, out, shared, jobs, afresh, FILES)
    if afresh:
        for name in sorted(FILES, key="results.json".__eq__):  # The record goes last.
            (out / name).unlink(missing_ok=True)
    report = SeedsReport(asdict(job) | {"seeds": n_seeds})
    try:
        with suppress(KeyboardInterrupt), progress_bar("Running seeds", n_seeds) as advance_to:
            for name, result in results:
                report.runs[seeds[name]] = result
                say(f"Seed {seeds[name]} is done.", stderr=True)
                advance_to(len(report.runs))
    finally:
        if report.runs:
            with staged(out, "results.json") as folder:
                report.save(folder)
            console().print(report.table())
            say(
                *report.remarks(), f"Wrote {', '.join(SEEDS_FILES)} and each seed's folder to {out}"
            )
    if not report.finished:
        say(
            f"Interrupted after {len(report.runs)} of {n_seeds} seeds. The same command carries on."
        )
    return report.finished


def _run_one(opened: Opener, job: Job, tensorboard: bool, out: Path) -> Any:
    try:
        with opened() as env:
            if not run_experiment(env, job, out, False, tensorboard, quiet=True):
                raise KeyboardInterrupt
    except EnvironmentFailedError as carrier:
        (failure,) = carrier.args  # Its traceback would not survive the way out of a worker.
        frames = "".join(traceback.format_tb(failure.__traceback__)).rstrip()
        failure.add_note(f"It was raised in the run of seed {job.seed}, from:\n{frames}")
        raise
    return json.loads((out / "results.json").read_bytes())
