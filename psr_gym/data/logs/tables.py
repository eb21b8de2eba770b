"""Tables from files and DataFrames: finding the header, the columns, and the line of a row."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd
from charset_normalizer import from_path

from psr_gym import checks
from psr_gym.data.labels import NUMBER
from psr_gym.data.logs.cells import Cells

_SEPARATORS = "\t;|, "  # In a tie the comma loses, because it may be a decimal mark.
_GZIP, _ZSTANDARD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_NATIVE = re.compile(r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DOUBLE|TIMESTAMP(_NS)?")
_RANGE = re.compile(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?")

Record = tuple[int, list[str]]
"""A row of text, with the line on which it starts."""


@dataclass(frozen=True)
class Table:
    """Columns that are fetched when needed.

    Attributes:
        names: The header, with "" for a column that has no name.
        fetch: Given {index: whether a fraction's spelling matters}, the cells of those columns.
        place: Where a row stands in its source, for messages.
        header_line: In a text file, the line of the header, or 0.
    """

    names: list[str]
    fetch: Callable[[dict[int, bool]], dict[int, Cells]]
    place: Callable[[int], str]
    separator: str | None = None
    header_line: int | None = None

    def find(self, wanted: Any) -> list[tuple[str, int]]:
        """The name and index of each column in a name, a number, a range, or a list of them."""
        if not isinstance(wanted, str):
            return [found for part in _parts(wanted) for found in self.find(part)]
        wanted, named = wanted.strip(), [(at, name) for at, name in enumerate(self.names) if name]
        matches = [at for at, name in named if name == wanted]
        matches = matches or [at for at, name in named if plain(name) == plain(wanted)]
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are named {wanted!r}; give its number")
        if matches:
            return [(wanted, matches[0])]
        if "," in wanted:
            return self.find(wanted.split(","))
        if numbers := _RANGE.fullmatch(wanted):
            first, last, width = int(numbers[1]), int(numbers[2] or numbers[1]), len(self.names)
            if not 1 <= first <= last <= width:
                raise ValueError(f"there is no column {wanted}; they count from 1 to {width}")
            return [(self.name(at), at) for at in range(first - 1, last)]
        raise ValueError(f"there is no column {wanted!r}; {self.summary}")

    def has(self, name: str) -> bool:
        """Whether there is a column of this name or number."""
        numbered = name.isdecimal() and int(name) <= len(self.names)
        return numbered or plain(name) in map(plain, self.names)

    def name(self, index: int) -> str:
        """A name that `find` takes back to this column."""
        name = self.names[index]
        return name if name and self.names.count(name) == 1 else str(index + 1)

    @property
    def summary(self) -> str:
        if not any(self.names):
            return f"with no header, columns go by their numbers, 1 to {len(self.names)}"
        return f"the header has {', '.join(map(repr, self.names)):.300}"


def plain(name: str) -> str:
    """A column's name, whatever its letter case and spacing, and without a comment's mark."""
    return re.sub(r"[\s_-]+", "_", name.lstrip("#").strip().casefold())


def _parts(wanted: Any) -> list[str]:
    if isinstance(wanted, str | int | np.integer):
        return [str(wanted)]
    if not np.iterable(wanted) or isinstance(wanted, bytes):
        raise ValueError(f"a column is given by its name or number, not by {wanted!r}")
    return [name for part in wanted for name in _parts(part)]


@contextmanager
def workspace() -> Iterator[tuple[Any, Path]]:
    """A DuckDB connection that fetches no extensions, and a temporary folder."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        TemporaryDirectory() as home,
        duckdb.connect(config={**offline, "temp_directory": home}) as db,
    ):
        db.execute("set enable_progress_bar = false")
        yield db, Path(home)


@contextmanager
def open_table(source: Any, expected: list[Any], header: bool | None) -> Iterator[Table]:
    """The table in a DataFrame or a file. The `expected` columns help to find a text's header."""
    if isinstance(source, pd.DataFrame):
        if not len(source):
            raise ValueError("the log has no rows")
        columns = [column for _, column in source.items()]
        levels = [name for name in source.index.names if name is not None and name not in source]
        columns += [source.index.get_level_values(name) for name in levels]
        yield Table(
            [str(column.name).strip() for column in columns],
            lambda wanted: {index: Cells.of(columns[index]) for index in wanted},
            lambda row: f"row {row + 1:,} (index {source.index[row]})",
        )
        return
    try:
        with workspace() as (db, folder):
            yield _file_table(db, Path(source).absolute(), folder, _parts(expected), header)
    except (OSError, EOFError, zlib.error, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise ValueError(f"the log cannot be read: {cause}") from error


def _blocks(path: Path) -> Iterator[bytes]:
    checks.allocation("the log", path.stat().st_size, item_bytes=1)
    with path.open("rb") as file:
        # DuckDB reads gzip only as UTF-8, and loses blank lines, which messages must count.
        stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP) else file
        yield from iter(partial(stream.read, 1 << 20), b"")


def _file_table(db: Any, path: Path, folder: Path, expected: list[str], header: Any) -> Table:
    # DuckDB gets a copy, unless the file is plain and its path cannot pass for a pattern or a URL.
    simple = path.is_file() and re.fullmatch(r"/[\w/. -]+", str(path))
    if not simple or np.fromfile(path, "S2", 1).tobytes() == _GZIP:
        with (folder / "copy").open("wb") as copy:
            copy.writelines(_blocks(path))
        path = folder / "copy"
    start = next(_blocks(path), b"")
    if start.startswith(b"PAR1"):
        file = db.read_parquet(str(path))
        casts = ["" if _NATIVE.fullmatch(str(kind)) else "::varchar" for kind in file.types]
        columns = [f"#{at + 1}{cast} as c{at}" for at, cast in enumerate(casts)]
        file.select(", ".join(columns)).create_view("log")
        names = [name.strip() for name in file.columns]
        return Table(names, partial(_fetch, db), lambda row: f"row {row + 1:,}")
    if start.startswith(_ZSTANDARD):  # DuckDB would read a file that was cut short, and not say so.
        raise ValueError("the log is compressed with Zstandard; unpack it, or use gzip")
    if not all(block.isascii() and b"\0" not in block for block in _blocks(path)):
        # With no text to weigh, the first encoding that fits wins. Short files mislead the weights.
        match = from_path(path, 1, 1, np.inf, _ENCODINGS, preemptive_behaviour=False).best()
        if match is None or "\0" in str(match):
            raise ValueError("the log is not CSV, TSV or Parquet in a known encoding")
        (path := folder / "text").write_text(str(match), "utf-8", newline="")
    return _text_table(db, path, folder, expected, header)


def _csv(db: Any, path: Path, width: int, **options: Any) -> None:
    """The view `log`, as text. DuckDB's own guess at a dialect skips rows that do not fit it."""
    columns = {f"c{index}": "varchar" for index in range(width)}
    options |= {"header": False, "compression": "none", "quotechar": '"', "escapechar": '"'}
    # With a text for null that no cell has, an empty cell too many is an error.
    rows = db.read_csv(str(path), auto_detect=False, columns=columns, na_values="\n", **options)
    rows.create_view("log")


def _fetch(db: Any, wanted: dict[int, bool]) -> dict[int, Cells]:
    """Each column in the narrow form that its first rows suggest, or where that fails, as text."""
    head = db.sql(f"select {', '.join(f'c{at}' for at in wanted)} from log limit 2000").df()
    if head.empty:
        raise ValueError("the log has no rows")
    forms = {at: _narrow(f"c{at}", head[f"c{at}"], spelled) for at, spelled in wanted.items()}
    forms = {at: form for at, form in forms.items() if form[0]}
    cells = {}
    if forms:
        labels = [known for _, known in forms.values() if known]
        query = ", ".join(f"{sql} as c{at}" for at, (sql, _) in forms.items())
        arrays = db.execute(f"select {query} from log", labels).fetchnumpy().values()
        for (at, (_, known)), array in zip(forms.items(), arrays, strict=True):
            if not np.ma.is_masked(array) and np.isfinite(array := np.asarray(array)).all():
                cells[at] = Cells(np.array(known, object), array) if known else Cells(array)
    if rest := [at for at in wanted if at not in cells]:
        db.execute(f"select {', '.join(f'c{at}::varchar' for at in rest)} from log")
        chunks = []
        while len(chunk := db.fetch_df_chunk(100)):
            chunks.append([Cells.of(column) for _, column in chunk.items()])
        cells |= {at: Cells.join(parts) for at, *parts in zip(rest, *chunks, strict=True)}
    return cells


def _narrow(column: str, head: pd.Series, spelled: bool) -> tuple[str, list[str]]:
    """SQL that is null for a cell that it would alter, and the labels that it numbers, if any."""
    if head.dtype.kind != "O":
        return column, []
    texts = head.dropna().unique().tolist()
    if all(re.fullmatch(r"0|-?[1-9]\d{0,18}", text) for text in texts[:100]):
        whole = f"try_cast({column} as {'int' if all(len(t) < 9 for t in texts) else 'bigint'})"
        return f"case when {whole}::varchar = {column} then {whole} end", []
    numbers = [float(text) for text in texts[:100] if "," not in text and NUMBER.fullmatch(text)]
    if not spelled and len(numbers) == len(texts[:100]) and any(value % 1 for value in numbers):
        return f"try_cast({column} as double)", []
    return (f"(list_position(?, {column}) - 1)::tinyint", texts) if len(texts) < 100 else ("", [])


def _text_table(db: Any, path: Path, folder: Path, expected: list[str], header: Any) -> Table:
    expected = [name for names in expected for name in (names, *names.split(","))]
    samples = {mark: sample for mark in _SEPARATORS if (sample := _sample(path, mark))}
    if not samples:
        raise ValueError("the log is empty")
    starts = {mark: _start(sample, expected) for mark, sample in samples.items()}
    separator = max(starts, key=lambda mark: starts[mark][0])
    ((n_named, _), top), sample = starts[separator], samples[separator]
    if header is None:
        header = n_named > 0 or _has_header(sample[top:])
    (header_line, names), width = sample[top], len(sample[top][1])
    if not header:  # Then no row is a title.
        header_line, names, top = 0, [""] * width, -1

    def rows(strict: bool = False) -> Iterator[Record]:
        with path.open(encoding="utf-8", newline="") as lines:
            yield from islice(_records(lines, separator, strict), top + 1, None)

    def fetch(wanted: dict[int, bool]) -> dict[int, Cells]:
        with path.open(encoding="utf-8", newline="") as lines:
            *title, first = islice(lines, header_line or 1)
        # A quoted line break up here would mislead DuckDB's count of lines.
        if '"' not in "".join(title) and first.count('"') % 2 == 0:
            with suppress(duckdb.InvalidInputException):  # The rows are examined below.
                _csv(db, path, width, sep=separator, skiprows=header_line)
                cells = _fetch(db, wanted)
                if not all(cells[at].holds("", names[at]) for at in wanted):
                    return cells
        # A row may be blank, a second header or malformed.
        strict = any("\n" in cell for _, row in rows() for cell in row)  # A quote may be open.
        with (folder / "tidy").open("w", encoding="utf-8", newline="") as tidy:
            writer = csv.writer(tidy, quoting=csv.QUOTE_ALL, lineterminator="\n")
            for line, row in rows(strict):
                if len(row) != width:
                    raise ValueError(f"line {line} has {len(row)} cells, but the log has {width}")
                if [row[0].removeprefix("# "), *row[1:]] == names:
                    raise ValueError(f"line {line} repeats the header")
                writer.writerow(row)
        _csv(db, Path(tidy.name), width, lineterminator="\\n")
        return _fetch(db, wanted)

    def place(row: int) -> str:
        return f"line {next(islice(rows(), row, None))[0]}"

    return Table(names, fetch, place, separator, header_line)


def _records(lines: Any, separator: str, strict: bool = False) -> Iterator[Record]:
    """The rows that are not blank. This is slow, and serves for samples and for untidy files."""
    padded = separator != " "
    reader, line = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=padded), 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: a quote is left open or misplaced ({error})") from error


def _sample(path: Path, separator: str) -> list[Record]:
    """The first rows, as far as they can be read with a separator that may be the wrong one."""
    sample: list[Record] = []
    with suppress(ValueError), path.open(encoding="utf-8", newline="") as file:
        lines = (re.sub(r"^# (?=[^\s,;|])", "", line) for line in file)  # np.savetxt's header
        sample.extend(islice(_records(lines, separator), 200))
    return sample


def _start(sample: list[Record], expected: list[str]) -> tuple[tuple[int, int], int]:
    """How well a separator fits, and the first row below any title.

    That is the row that names the most expected columns, or else the first of the usual width.
    """
    widths = [len(cells) for _, cells in sample]
    names = {plain(name) for name in expected if not _RANGE.fullmatch(name)} - {""}
    named = [len(names & {plain(cell) for cell in cells}) for _, cells in sample]
    usual = Counter(reversed(widths)).most_common(1)[0][0]
    full = [len(cells) == usual and sum(map(bool, cells)) >= min(usual, 2) for _, cells in sample]
    top = int(np.argmax(full))
    # A log that is read by number may have no header, and a cell that happens to equal a name.
    by_number = max(named) < 2 and any(map(_RANGE.fullmatch, expected))
    eligible = named[: top + 1] if by_number else named
    top = max(range(len(eligible)), key=lambda at: (named[at], full[at])) if any(eligible) else top
    fitting = widths[top:].count(widths[top]) if widths[top] > 1 or named[top] else 0
    return (named[top], fitting), top


def _has_header(sample: list[Record]) -> bool:
    """Whether the first row is names: none is a number, or comes again in its column."""
    (line, first), below = sample[0], [cells for _, cells in sample[1:]]
    like_data = above_numbers = False
    for cell, *column in zip(first, *below, strict=False):
        if NUMBER.fullmatch(cell) or cell in column:
            like_data = True
        elif cell and column and all(map(NUMBER.fullmatch, column)):
            above_numbers = True
    if like_data == above_numbers:
        raise ValueError(
            f"line {line}, {', '.join(first)!r:.100}, may be a header or a step; "
            "name its columns, or set header to true or false"
        )
    return above_numbers
