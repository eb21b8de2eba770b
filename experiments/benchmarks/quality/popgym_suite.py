"""`train` on POPGym, without VelocityOnlyCartPole and the labyrinths, beside published results."""

import csv
import resource
import tempfile
import warnings
from collections import Counter
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import psr_agents
from benchmarks.quality.tasks import WITHOUT, popgym
from benchmarks.yardsticks import DATA, command_line, markdown, timed
from psr_agents.evaluation import student_margin
from psr_experiments.cli.options import workers
from psr_experiments.fingerprint import source_hash
from psr_experiments.spreading import CHECKPOINT, spread

FAMILIES = (
    "Autoencode",
    "Battleship",
    "Concentration",
    "CountRecall",
    "HigherLower",
    "MineSweeper",
    "MultiarmedBandit",
    "NoisyPositionOnlyCartPole",
    "NoisyPositionOnlyPendulum",
    "PositionOnlyCartPole",
    "PositionOnlyPendulum",
    "RepeatFirst",
    "RepeatPrevious",
)
TASKS = [family + level for family in FAMILIES for level in ("Easy", "Medium", "Hard")]
TEST_STEPS, MARGIN = 40_000, 0.05


def published():
    path = DATA / "popgym-published.csv"
    if not path.exists():
        return {}
    with path.open(encoding="utf-8") as table:
        return {row["task"]: float(row["best"]) for row in csv.DictReader(table)}


def measure(name, steps, seed, without, folder):
    """The seconds of a run that was resumed are unknown, since only its last part is timed."""
    is_resumed = (folder / CHECKPOINT).exists()
    options = WITHOUT[without] | {"checkpoint": folder / CHECKPOINT}
    with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        result, seconds = timed(psr_agents.train, popgym(name), steps, seed, **options)
    if result.interrupted:
        raise KeyboardInterrupt
    episodes = int(TEST_STEPS / result.episodes.lengths[-10:-1].mean())
    tested = psr_agents.evaluate(popgym(name), result.policy, episodes, seed=10**6)
    return {
        "return": tested.mean,
        "margin": tested.margin,
        "seconds": None if is_resumed else seconds,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "method": result.method,
    }


def summary(name, runs):
    """A task's row. The margin is that of the test for one seed, and over the seeds for more."""
    earned = np.array([run["return"] for run in runs])
    margin = student_margin(earned) if len(runs) > 1 else runs[0]["margin"]
    seconds = [run["seconds"] for run in runs if run["seconds"] is not None] or [np.nan]
    winners = Counter(run["method"] for run in runs).most_common()
    won_by = "; ".join(method + f" ({count})" * (len(runs) > 1) for method, count in winners)
    best, gigabytes = published().get(name, np.nan), max(run["gigabytes"] for run in runs)
    return name, earned.mean(), margin, best, np.mean(seconds), gigabytes, won_by


def measured(names, seeds, steps, without, folder, jobs, afresh):
    """The tasks' rows in order, each as soon as its seeds are done."""
    runs = {
        f"{name}-seed-{seed}": partial(measure, name, steps, seed, without)
        for name in names
        for seed in seeds
    }
    settings = {"steps": steps, "without": without, "popgym": version("popgym")}
    settings["benchmark code"] = source_hash([Path(__file__).parents[1]])
    results, done = spread(runs, folder, settings, jobs, afresh), {}
    for name in names:
        own = [f"{name}-seed-{seed}" for seed in seeds]
        while not all(key in done for key in own):
            done.update([next(results)])
        yield summary(name, [done[key] for key in own])
    done.update(results)  # Nothing is left, and joblib is let to finish.


if __name__ == "__main__":
    parser = command_line(__doc__, quick="a tenth of the steps")
    parser.add_argument("names", nargs="*", default=TASKS)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each task")
    parser.add_argument("--jobs", type=int, default=-1, help="runs at a time, each on one core")
    parser.add_argument("--results", type=Path, help="a folder to keep runs in, and resume from")
    parser.add_argument("--force", action="store_true", help="discard the runs in that folder")
    parser.add_argument("--scheduler", help="a Dask scheduler, whose workers all see --results")
    parser.add_argument("--level", default="", help="only Easy, Medium or Hard")
    parser.add_argument("--without", choices=WITHOUT, default="nothing", help="for an ablation")
    options = parser.parse_args()
    names = [name for name in options.names if name.endswith(options.level)]
    if not names or options.seeds < 1:
        parser.error("there is no task or no seed to run")
    if options.scheduler and not options.results:
        parser.error("--scheduler needs --results, a folder that all workers share")
    steps = 20_000 if options.quick else 200_000
    seeds = range(options.seed, options.seed + options.seeds)
    header = ["Task", "Return", "Margin", "Best published", "Seconds", "Peak GB so far", "Won by"]
    try:
        with tempfile.TemporaryDirectory() as scratch, workers(options.scheduler):
            where = options.results or Path(scratch), options.jobs, options.force
            rows = markdown(header, measured(names, seeds, steps, options.without, *where))
    except ValueError as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    earned, _, best, seconds = np.array([row[1:5] for row in rows]).T
    print(f"\nThe mean is {earned.mean():.3f}, in {np.nanmean(seconds):.0f} s.")
    n_near, n_known = (earned >= best - MARGIN).sum(), np.isfinite(best).sum()
    print(f"{n_near} of {n_known} are above their published result, or within {MARGIN} of it.")
