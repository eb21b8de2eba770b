"""The papers' experiments. Importing this package loads none of them."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from psr_gym import checks

_STUDIES = {
    "pocman-rounds": "pocman:ROUNDS",
    "pocman-tests": "pocman:TESTS",
    "one-state": "one_state:STUDY",
    "torus-prediction": "torus_prediction:STUDY",
    "robot-sensing": "robot_sensing:STUDY",
    "torus-planning": "torus_planning:STUDY",
    "torus-penalties": "torus_penalties:STUDY",
}
NAMES = tuple(_STUDIES)

Progress = Callable[[str, int, int], None]
"""Called with a study's name, the repeats that are done, and all its repeats."""


def result_files(name: str, out: Path) -> list[Path]:
    """A study's measurements, its plot, its claims, and last the record of its settings."""
    return [out / f"{name}.{suffix}" for suffix in ("csv", "png", "md", "json")]


def reproduce(
    name: str,
    out: str | os.PathLike[str],
    seed: int = 0,
    quick: bool = False,
    data: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Rerun one of the papers' experiments, or all of them.

    Repeats that the same code finished in `out`, with the same settings, are not run again.

    Args:
        name: One of `NAMES`, or "all".
        out: The folder to write to. It is made if it does not exist.
        seed: The seed from which every repeat derives its own.
        quick: Whether to run a small version in place of the paper's.
        data: The file for a study of recorded data.
        progress: Called with the study's name, its finished repeats and all its repeats.

    Returns:
        The files written. Each study has NAME.csv with its measurements, NAME.png with their
        plot, NAME.md with its claims as Markdown tables, and NAME.json with its settings.

    Raises:
        ValueError: If the name or seed is invalid, the data cannot be read, `out` cannot be
            written to, or a worker runs other code than this process.
    """
    checks.one_of("the study", name, *NAMES, "all")
    seed = checks.whole_number("seed", seed, low=0)
    studies = {}
    for chosen in NAMES if name == "all" else (name,):
        module, attribute = _STUDIES[chosen].split(":")
        studies[chosen] = getattr(import_module(f"{__name__}.{module}"), attribute)
    if data is not None and not any(study.load for study in studies.values()):
        raise ValueError(f"{name} reads no data file")
    # Data comes first, so that a bad file does not end a long run halfway.
    loaded = {chosen: study.load(data) for chosen, study in studies.items() if study.load}
    return [
        path
        for chosen, study in studies.items()
        for path in study.run(chosen, Path(out), seed, quick, loaded.get(chosen), progress)
    ]
