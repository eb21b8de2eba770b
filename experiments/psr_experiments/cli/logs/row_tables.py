"""Tables with a row for each row of a log, and their CSV files."""

import re
import shutil
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from psr_experiments.cli.terminal import say
from psr_gym.data.labels import NUMBER
from psr_gym.data.logs.arranging import Log
from psr_gym.data.logs.tables import workspace
from psr_gym.storage import atomic_path


def by_row(log: Log, columns: list[tuple[str, Any]]) -> pd.DataFrame:
    """The row's number, episode, order and action, and then its step's entry in each column."""
    steps = np.argsort(log.rows)
    table: list[tuple[str, Any]] = [("row", np.arange(len(steps)) + 1)]
    table += [(title, cells) for _, title, cells in log.identifying_cells()]
    table += [(title, np.asarray(values)[steps]) for title, values in columns]
    titles, values = zip(*table, strict=True)
    return pd.DataFrame(dict(enumerate(values))).set_axis(titles, axis=1)


def save_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        write_csv(table, stream)
    say(f"Wrote {path}: {len(table):,} rows.")


def write_csv(table: pd.DataFrame, stream: IO[bytes]) -> None:
    """Text is quoted, and gets an apostrophe where a spreadsheet would take it for a formula."""
    titles = ('"' + _inert(title).replace('"', '""') + '"' for title in table.columns)
    stream.write(f"{','.join(titles)}\n".encode())
    table = table.set_axis([f"c{index}" for index in range(table.shape[1])], axis=1)
    texts = [name for name, column in table.items() if column.dtype.kind not in "iuf"]
    for name in texts:
        codes, distinct = pd.factorize(table[name])
        inert = np.array([*(_inert(str(cell)) for cell in distinct), None], object)
        table[name] = pd.Series(inert[codes], dtype=object)
    quoted = f", force_quote ({', '.join(texts)})" if texts else ""
    with workspace() as (db, folder):
        path = folder / "rows"
        db.register("predictions", table)
        literal = str(path).replace("'", "''")
        db.execute(f"copy predictions to '{literal}' (format csv, header false{quoted})")
        with path.open("rb") as rows:
            shutil.copyfileobj(rows, stream)


def _inert(text: str) -> str:
    return f"'{text}" if re.match(r"\s*[-=+@]", text) and not NUMBER.fullmatch(text) else text
