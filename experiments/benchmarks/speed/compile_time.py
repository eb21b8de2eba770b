"""The time that the first `psr-gym run` after an install spends compiling."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.yardsticks import command_line, markdown, timed

ROOT = Path(__file__).parents[3]
TIMED_COMMAND = """
import runpy
from numba.core import event

timer = event.TimingListener()
event.register("numba:compile", timer)
try:
    runpy.run_module("psr_experiments", run_name="__main__")
finally:
    print(timer.duration)
"""


def first_run(checkout, steps):
    """The seconds of the command with an empty cache, and those in which Numba was compiling."""
    with tempfile.TemporaryDirectory() as folder:
        paths = os.pathsep.join(str(checkout / it) for it in (".", "agents", "experiments"))
        variables = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache", "PYTHONPATH": paths}
        command = [sys.executable, "-c", TIMED_COMMAND, "run", "psr_gym/Torus-v0"]
        command += ["--seed", "0", "--steps", str(steps), "--episodes", "2", "--out", "run"]
        done, seconds = timed(
            subprocess.run, command, env=variables, cwd=folder, check=True, capture_output=True
        )
    return checkout.name, seconds, float(done.stdout.split()[-1])


if __name__ == "__main__":
    parser = command_line(__doc__, quick="one run of fewer steps")
    parser.add_argument("--beside", type=Path, help="another checkout of the project")
    options = parser.parse_args()
    checkouts = [it.resolve() for it in (ROOT, options.beside) if it]
    steps, repeats = (2_000, 1) if options.quick else (10_000, 3)
    rows = (first_run(it, steps) for it in checkouts * repeats)
    markdown(["Checkout", "First run, s", "Compiling, s"], rows)
