"""Running a study's repeats in parallel, and keeping what they measure."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from psr_experiments.studies import Progress
from psr_experiments.studies.plots import Panel, draw
from psr_gym.storage import atomic_path

Row = dict[str, Any]


@dataclass(frozen=True)
class Repeat:
    """One independent run of a study, with what its `load` returned as `data`."""

    number: int
    seed: int
    data: Any = None

    def seeds(self, count: int) -> list[int]:
        """Independent seeds for the parts of this repeat."""
        return np.random.SeedSequence([self.seed, self.number]).generate_state(count).tolist()


@dataclass(frozen=True)
class Study:
    """An experiment.

    Attributes:
        full, quick: Its settings at each size: a dataclass with a field `repeats`.
        measure: Takes the settings and a `Repeat`, and gives rows of plain values. Each has a
            "method", and the columns that the panels name.
        load: Reads the user's data file, or is given None.
    """

    title: str
    full: Any
    quick: Any
    measure: Callable[[Any, Repeat], Iterable[Row]]
    panels: Sequence[Panel]
    load: Callable[[Any], Any] | None = None

    def run(
        self, name: str, out: Path, seed: int, quick: bool, data: Any, progress: Progress | None
    ) -> list[Path]:
        settings = self.quick if quick else self.full
        record = {"study": name, "version": version("psr-gym"), "seed": seed, "quick": quick}
        record |= asdict(settings) | ({} if data is None else {"data": joblib.hash(data)})
        description = json.dumps(record, indent=2) + "\n"
        folder = out / "repeats" / f"{name}-{joblib.hash(description)}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"cannot write to {out}: {error.strerror}") from error

        parts = [folder / f"{number}.json" for number in range(settings.repeats)]
        left = [Repeat(n, seed, data) for n, part in enumerate(parts) if not part.exists()]
        report = progress or (lambda *_: None)
        report(name, len(parts) - len(left), len(parts))
        parallel = joblib.Parallel(-1 if len(left) > 1 else 1, return_as="generator_unordered")
        results = parallel(joblib.delayed(_rows)(self.measure, settings, repeat) for repeat in left)
        for done, (number, rows) in enumerate(results, len(parts) - len(left) + 1):
            _write(parts[number], rows)
            report(name, done, len(parts))

        table = pd.DataFrame([row for part in parts for row in json.loads(part.read_text())])
        paths = [out / f"{name}.{suffix}" for suffix in ("csv", "png", "json")]
        _write(paths[0], table.to_csv(index=False, lineterminator="\n"))
        with atomic_path(paths[1]) as temporary:
            draw(table, self.title, self.panels).savefig(temporary, format="png", dpi=110)
        _write(paths[2], description)
        return paths


def _rows(
    measure: Callable[[Any, Repeat], Iterable[Row]], settings: Any, repeat: Repeat
) -> tuple[int, str]:
    rows = [{"repeat": repeat.number} | row for row in measure(settings, repeat)]
    return repeat.number, json.dumps(rows, default=np.generic.item)


def _write(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
