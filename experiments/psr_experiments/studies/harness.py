"""Running a study's repeats in parallel, and keeping what they measure."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from psr_experiments.fingerprint import code_fingerprint
from psr_experiments.staging import staged
from psr_experiments.studies import Progress, result_files
from psr_experiments.studies.claims import Claim, claims_table, means_table
from psr_experiments.studies.plots import Panel, draw
from psr_gym import __version__, workers
from psr_gym.storage import atomic_path

Row = dict[str, Any]


@dataclass(frozen=True)
class Repeat:
    """One independent run of a study.

    Attributes:
        number: Which of the study's repeats this is.
        seed: The seed of the whole study.
        data: What the study's `load` returned.
        known: The results of `shared` so far, in any study with this code, seed and number.
    """

    number: int
    seed: int
    data: Any = None
    known: dict[str, Row] = field(default_factory=dict)

    def seeds(self, count: int) -> list[int]:
        """Independent seeds for the parts of this repeat."""
        return np.random.SeedSequence([self.seed, self.number]).generate_state(count).tolist()

    def shared(self, key: Any, compute: Callable[[], Row]) -> Row:
        """A costly result that several studies need, which only the first of them computes.

        Args:
            key: All that the result depends on, apart from the code and this repeat's seeds.
            compute: Gives the result, as plain values.
        """
        name = joblib.hash(repr(key))
        if name not in self.known:
            self.known[name] = compute()
        return self.known[name]


@dataclass(frozen=True)
class Study:
    """An experiment.

    Attributes:
        full, quick: Its settings at each size: a dataclass with a field `repeats`.
        measure: Takes the settings and a `Repeat`, and gives rows of plain values. Each has a
            "method", and the columns that the panels name.
        panels: What to plot.
        claims: What to judge by paired comparisons.
        load: Reads the user's data file, or is given None.
    """

    title: str
    full: Any
    quick: Any
    measure: Callable[[Any, Repeat], Iterable[Row]]
    panels: Sequence[Panel]
    claims: Sequence[Claim] = ()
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
        shared = out / "repeats" / f"shared-{code}-{seed}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            shared.mkdir(exist_ok=True)
        except OSError as error:
            raise ValueError(f"cannot write to {out}: {error.strerror}") from error

        parts = [folder / f"{number}.json" for number in range(settings.repeats)]
        left = [
            Repeat(number, seed, data, _known(shared / part.name))
            for number, part in enumerate(parts)
            if not part.exists()
        ]
        tell = progress or (lambda *_: None)
        tell(name, len(parts) - len(left), len(parts))
        tasks = [partial(_rows, self.measure, settings, repeat, code) for repeat in left]
        results = workers.stream(tasks, -1 if len(left) > 1 else 1, ordered=False)
        for done, (number, rows, known) in enumerate(results, len(parts) - len(left) + 1):
            if known != "{}":
                with atomic_path(shared / parts[number].name) as temporary:
                    temporary.write_text(known)
            with atomic_path(parts[number]) as temporary:
                temporary.write_text(rows)
            tell(name, done, len(parts))

        table = pd.DataFrame([row for part in parts for row in json.loads(part.read_text())])
        with staged(out, f"{name}.json") as scratch:
            table_file, plot_file, report_file, record_file = result_files(name, scratch)
            table.to_csv(table_file, index=False, lineterminator="\n")
            draw(table, self.title, self.panels).savefig(plot_file, dpi=110)
            report_file.write_text(self.report(table, record), encoding="utf-8")
            record_file.write_text(description)
        return result_files(name, out)

    def report(self, table: pd.DataFrame, record: dict[str, Any]) -> str:
        """The claims and then the plotted numbers, as Markdown."""
        command = f"psr-gym reproduce {record['study']} --seed {record['seed']}"
        command += " --quick" if record["quick"] else ""
        source = f"From `{command}`, with {record['repeats']} repeats, by code {record['code']}."
        parts = [f"# {self.title}", source, "## Claims", claims_table(table, self.claims)]
        parts += ["## Means", *(means_table(table, panel) for panel in self.panels)]
        return "\n\n".join(parts) + "\n"


def _known(path: Path) -> dict[str, Row]:
    return json.loads(path.read_text()) if path.exists() else {}


def _rows(
    measure: Callable[[Any, Repeat], Iterable[Row]], settings: Any, repeat: Repeat, code: str
) -> tuple[int, str, str]:
    """A repeat's number, and as JSON its rows and the results that it shares."""
    if code_fingerprint() != code:
        raise ValueError(
            "a worker has other psr-gym code than this process; install the same code everywhere,"
            " and do not edit it during a study"
        )
    rows = [{"repeat": repeat.number} | row for row in measure(settings, repeat)]
    as_json = partial(json.dumps, default=np.generic.item)
    return repeat.number, as_json(rows), as_json(repeat.known)
