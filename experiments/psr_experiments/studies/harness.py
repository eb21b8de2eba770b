"""Running a study's repeats in parallel, and keeping what they measure."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from psr_experiments.fingerprint import code_fingerprint
from psr_experiments.staging import staged
from psr_experiments.studies import Progress, result_files
from psr_experiments.studies.plots import Panel, draw
from psr_gym import __version__, workers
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
        code = code_fingerprint()
        record = {"study": name, "version": __version__, "code": code, "seed": seed, "quick": quick}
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
        tasks = [partial(_rows, self.measure, settings, repeat, code) for repeat in left]
        results = workers.stream(tasks, -1 if len(left) > 1 else 1, ordered=False)
        for done, (number, rows) in enumerate(results, len(parts) - len(left) + 1):
            with atomic_path(parts[number]) as temporary:
                temporary.write_text(rows)
            report(name, done, len(parts))

        table = pd.DataFrame([row for part in parts for row in json.loads(part.read_text())])
        with staged(out, f"{name}.json") as scratch:
            table_file, plot_file, record_file = result_files(name, scratch)
            table.to_csv(table_file, index=False, lineterminator="\n")
            draw(table, self.title, self.panels).savefig(plot_file, dpi=110)
            record_file.write_text(description)
        return result_files(name, out)


def _rows(
    measure: Callable[[Any, Repeat], Iterable[Row]], settings: Any, repeat: Repeat, code: str
) -> tuple[int, str]:
    if code_fingerprint() != code:
        raise ValueError(
            "a worker has other psr-gym code than this process; install the same code everywhere,"
            " and do not edit it during a study"
        )
    rows = [{"repeat": repeat.number} | row for row in measure(settings, repeat)]
    return repeat.number, json.dumps(rows, default=np.generic.item)
