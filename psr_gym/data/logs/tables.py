"""Tables from files and DataFrames: finding the header, the columns, and the line of a row."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from psr_gym import checks
from psr_gym.data.labels import NUMBER

_SEPARATORS = "\t;|, "  # In a tie the comma loses, because it may be a decimal mark.
_ENCODINGS = ["utf-8", "windows-1252"]
_SAMPLE_ROWS = 200
_RANGE = re.compile(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?")

Records = list[tuple[int, list[str]]]
"""Rows of text, each with the line on which it starts."""


@dataclass(frozen=True)
class Table:
    """Columns that are fetched when needed.

    Attributes:
        names: The header, or None if there is none.
        place: Where a row stands in its source, for messages.
        header_line: In a text file, the line of the header, or 0.
    """

    names: list[str] | None
    width: int
    cells: Callable[[int], pa.ChunkedArray]
    place: Callable[[int], str]
    separator: str | None = None
    header_line: int | None = None

    def find(self, wanted: Any) -> list[tuple[str, int]]:
        """The name and index of each column in a name, a number, a range, or a list of them."""
        if not isinstance(wanted, str | int | np.integer):
            return [found for part in _parts(wanted) for found in self.find(part)]
        wanted, names = str(wanted).strip(), self.names or []
        matches = [at for at, name in enumerate(names) if name == wanted]
        matches = matches or [at for at, name in enumerate(names) if plain(name) == plain(wanted)]
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are named {wanted!r}; give its number")
        if matches:
            return [(wanted, matches[0])]
        if "," in wanted:
            return self.find(wanted.split(","))
        if numbers := _RANGE.fullmatch(wanted):
            first, last = int(numbers[1]), int(numbers[2] or numbers[1])
            if not 1 <= first <= last <= self.width:
                raise ValueError(f"there is no column {wanted}; they count from 1 to {self.width}")
            return [(self.name(at), at) for at in range(first - 1, last)]
        raise ValueError(f"there is no column {wanted!r}; {self.summary}")

    def name(self, index: int) -> str:
        """A name that `find` takes back to this column."""
        name = self.names[index] if self.names else ""
        return name if name and (self.names or []).count(name) == 1 else str(index + 1)

    @property
    def summary(self) -> str:
        if self.names is None:
            return f"with no header, columns go by their numbers, 1 to {self.width}"
        return f"the header has {', '.join(map(repr, self.names)):.300}"


def plain(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def value_type(cells: pa.ChunkedArray) -> pa.DataType:
    """The type of the cells, also where they are stored as categories."""
    return cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without the spaces around it. Chunks that have none are not copied."""
    pairs = ((chunk, pc.utf8_trim_whitespace(chunk)) for chunk in cells.chunks)
    return pa.chunked_array([old if new.equals(old) else new for old, new in pairs], cells.type)


def open_table(source: Any, expected: Sequence[Any], header: bool | None) -> Table:
    """The table in a DataFrame or a file. The `expected` columns help to find a text's header."""
    if isinstance(source, pd.DataFrame):
        return _frame_table(source)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"a log is a path or a DataFrame, not {type(source).__name__}")
    try:
        checks.allocation("the log", Path(source).stat().st_size, item_bytes=1)
        data = Path(source).read_bytes()
        if data.startswith(b"PAR1"):
            return _parquet_table(parquet.ParquetFile(pa.BufferReader(data)))
        data = (UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or "").encode()
        return _text_table(data, _names(expected), header)
    except (OSError, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise ValueError(f"the log cannot be read: {cause}") from error


def _parts(wanted: Any) -> list:
    if not np.iterable(wanted) or isinstance(wanted, bytes):
        raise ValueError(f"a column is given by its name or number, not by {wanted!r}")
    return list(wanted)


def _names(wanted: Any) -> list[str]:
    if isinstance(wanted, str | int | np.integer):
        return [str(wanted), *str(wanted).split(",")]
    return [name for part in _parts(wanted) for name in _names(part)]


def _frame_table(frame: pd.DataFrame) -> Table:
    columns = [column for _, column in frame.items()]
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    columns += [frame.index.get_level_values(name) for name in levels]

    def cells(index: int) -> pa.ChunkedArray:
        # Mixed objects, intervals and periods are read as the text that a CSV file would hold.
        with suppress(pa.ArrowException, OverflowError):
            typed = pa.table([pa.array(columns[index], from_pandas=True)], ["cells"])[0]
            if not isinstance(value_type(typed), pa.BaseExtensionType):
                return typed
        return pa.table([pa.array(columns[index].astype("string"))], ["cells"])[0]

    def place(row: int) -> str:
        return f"row {row + 1:,} (index {frame.index[row]})"

    return Table([str(column.name).strip() for column in columns], len(columns), cells, place)


def _parquet_table(file: parquet.ParquetFile) -> Table:
    names = file.schema_arrow.names

    def cells(index: int) -> pa.ChunkedArray:
        try:
            return file.read([names[index]])[0]
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"column {names[index]!r} of the Parquet file is damaged") from error

    return Table([name.strip() for name in names], len(names), cells, lambda n: f"row {n + 1:,}")


def _records(data: bytes, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank. This is slow, and serves for samples and for messages."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    reader, line = csv.reader(text, delimiter=separator, strict=strict), 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: a quote is left open or misplaced ({error})") from error


def _sample(data: bytes, separator: str) -> Records:
    """The first rows, as far as they can be read with a separator that may be the wrong one."""
    sample: Records = []
    with suppress(ValueError):
        sample.extend(islice(_records(data, separator), _SAMPLE_ROWS))
    return sample


def _text_table(data: bytes, expected: list[str], header: bool | None) -> Table:
    if b"\0" in data:
        raise ValueError("the log is not CSV, TSV or Parquet; save it as one of these")
    samples = {mark: sample for mark in _SEPARATORS if (sample := _sample(data, mark))}
    if not samples:
        raise ValueError("the log is empty")
    starts = {mark: _start(sample, expected) for mark, sample in samples.items()}
    separator = max(starts, key=lambda mark: starts[mark][0])
    (n_named, _), top = starts[separator]
    sample = samples[separator]
    if header is None:
        header = n_named > 0 or _has_header(sample[top:])
    names = sample[top][1] if header else None
    width, first = len(sample[top][1]), top + 1 if header else 0

    def rows(strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        return islice(_records(data, separator, strict), first, None)

    def place(row: int) -> str:
        return f"line {next(islice(rows(), row, None))[0]}"

    def require_shape() -> None:
        for line, cells in rows(strict=True):
            if len(cells) != width:
                raise ValueError(f"line {line} has {len(cells)} cells, but the log has {width}")

    if (first_row := next(rows(), None)) is None:
        raise ValueError("the log has a header but no rows")
    try:
        columns = _parse(data, separator, width, skipped_lines=first_row[0] - 1)
    except pa.ArrowInvalid:
        require_shape()
        raise
    # A quote left open swallows the rows below it, and shows only as a line break in a cell.
    if b'"' in data and any(pc.any(pc.match_substring(cells, "\n")).as_py() for cells in columns):
        require_shape()
    if names:
        again = pc.index(reduce(pc.and_, map(pc.equal, columns, names)), True).as_py()
        if again >= 0:
            raise ValueError(f"{place(again)} repeats the header")
    return Table(
        names, width, columns.__getitem__, place, separator, sample[top][0] if header else 0
    )


def _start(sample: Records, expected: list[str]) -> tuple[tuple[int, int], int]:
    """How well a separator fits, and the first row below any title.

    That is the row that names the most expected columns, or else the first of the usual width.
    """
    widths = [len(cells) for _, cells in sample]
    names = {plain(name) for name in expected if not _RANGE.fullmatch(name)}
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


def _has_header(sample: Records) -> bool:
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


def _parse(data: bytes, separator: str, width: int, skipped_lines: int) -> list[pa.ChunkedArray]:
    """Columns of trimmed text, without the blank rows."""

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    breaks = list(islice(re.finditer(rb"\r\n|\r|\n", data), skipped_lines))
    names = [str(index) for index in range(width)]
    table = arrow_csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)[breaks[-1].end() if breaks else 0 :]),
        arrow_csv.ReadOptions(column_names=names, block_size=4 << 20),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    columns = [trimmed(cells) for cells in table.columns]
    filled = reduce(pc.or_, (pc.not_equal(cells, "") for cells in columns))
    return columns if pc.all(filled).as_py() else [cells.filter(filled) for cells in columns]
