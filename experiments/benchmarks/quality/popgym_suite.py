"""`train` on POPGym, without VelocityOnlyCartPole and the labyrinths, beside published results."""

import csv
import resource
import warnings

import numpy as np
from joblib import Parallel, delayed

import psr_agents
from benchmarks.quality.tasks import WITHOUT, popgym
from benchmarks.yardsticks import DATA, command_line, markdown, timed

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


def measure(name, steps, seed, without):
    with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        result, seconds = timed(psr_agents.train, popgym(name), steps, seed, **WITHOUT[without])
    episodes = int(TEST_STEPS / result.episodes.lengths[-10:-1].mean())
    tested = psr_agents.evaluate(popgym(name), result.policy, episodes, seed=10**6)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    best = published().get(name, np.nan)
    return name, tested.mean, tested.margin, best, seconds, gigabytes, result.method


if __name__ == "__main__":
    parser = command_line(__doc__, quick="a tenth of the steps")
    parser.add_argument("names", nargs="*", default=TASKS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1, help="runs at a time, each on one core")
    parser.add_argument("--level", default="", help="only Easy, Medium or Hard")
    parser.add_argument("--without", choices=WITHOUT, default="nothing", help="for an ablation")
    options = parser.parse_args()
    names = [name for name in options.names if name.endswith(options.level)]
    steps = 20_000 if options.quick else 200_000
    runs = (delayed(measure)(name, steps, options.seed, options.without) for name in names)
    header = ["Task", "Return", "Margin", "Best published", "Seconds", "Peak GB so far", "Won by"]
    rows = markdown(header, Parallel(options.jobs, return_as="generator")(runs))
    earned, _, best, seconds = np.array([row[1:5] for row in rows]).T
    print(f"\nThe mean is {earned.mean():.3f}, in {seconds.mean():.0f} s.")
    n_near, n_known = (earned >= best - MARGIN).sum(), np.isfinite(best).sum()
    print(f"{n_near} of {n_known} are above their published result, or within {MARGIN} of it.")
