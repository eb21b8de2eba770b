"""The time that the first `psr-gym run` after an install spends compiling."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.yardsticks import command_line, markdown, seconds_of

ROOT = Path(__file__).parents[3]


def first_and_second(checkout, steps):
    """The same command twice with a new cache. They differ in the compiling alone."""
    with tempfile.TemporaryDirectory() as folder:
        paths = os.pathsep.join(str(checkout / it) for it in (".", "agents", "experiments"))
        variables = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache", "PYTHONPATH": paths}
        command = [sys.executable, "-m", "psr_experiments", "run", "psr_gym/Torus-v0"]
        command += ["--seed", "0", "--steps", str(steps), "--episodes", "2", "--out"]

        def run(out):
            subprocess.run(
                [*command, out], env=variables, cwd=folder, check=True, capture_output=True
            )

        first, second = (seconds_of(run, out) for out in ("first", "second"))
    return checkout.name, first, second, first - second


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--beside", type=Path, help="another checkout of the project")
    options = parser.parse_args()
    checkouts = [it.resolve() for it in (ROOT, options.beside) if it]
    rows = (first_and_second(it, 2_000 if options.quick else 10_000) for it in checkouts)
    markdown(["Checkout", "First run, s", "Second run, s", "Compiling, s"], rows)
