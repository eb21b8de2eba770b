"""What the cells of a log's column mean: labels, numbers, flags or times."""

import re
import warnings
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from psr_gym.data.labels import NUMBER, label_value
from psr_gym.data.logs.tables import Table, trimmed, value_type

_FLAGS = {"true": True, "yes": True, "false": False, "no": False, 1: True, 0: False}
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_ARRAY = re.compile(r"\[[-+\de\s,]*\.[-+\de\s,.]*\]")  # of fractions, as NumPy prints one
_EXACT = 2**53  # Past this, floats merge whole numbers.


class Column:
    """The cells of one or more columns of a table, end to end. None may be empty or NaN."""

    def __init__(self, table: Table, found: list[tuple[str, int]]) -> None:
        self._table, self._names = table, [name for name, _ in found]
        parts = [_comparable(table.cells(index), name) for name, index in found]
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.large_string()) for part in parts]
        self.n_rows = len(parts[0])
        if not self.n_rows:
            raise ValueError("the log has no rows")
        cells = pa.chunked_array([chunk for part in parts for chunk in part.chunks])
        self._cells, self._is_text = cells, _is_text(cells.type)
        absent = pc.is_null(cells, nan_is_null=True)
        if self._is_text:
            absent = pc.or_(absent, pc.is_in(cells, pa.array(["", "NaN", "nan", "NAN"])))
        if pc.any(absent).as_py():
            raise ValueError(f"{self._place(pc.index(absent, True).as_py())} is empty or NaN")

    def refuse(self, wrong: Any, problem: str) -> NoReturn:
        """Raise for the first cell that is flagged in `wrong`."""
        at = int(np.argmax(np.asarray(wrong)))
        raise ValueError(f"{self._place(at)}: {self._cells[at].as_py()!r:.60} {problem}")

    def _place(self, at: int) -> str:
        part, row = divmod(at, self.n_rows)
        return f"{self._table.place(row)}, column {self._names[part]!r}"

    @cached_property
    def _encoded(self) -> tuple[np.ndarray, pa.Array]:
        """A code for each cell, and the distinct cells in order of appearance."""
        chunks = pc.dictionary_encode(self._cells).chunks
        return np.concatenate([chunk.indices for chunk in chunks]), chunks[0].dictionary

    @cached_property
    def values(self) -> np.ndarray:
        """The cells as floats, with NaN for one that is not a finite number."""
        cells = self._cells
        if self._is_text and not _castable(cells):
            codes, texts = self._encoded
            numeric = pc.match_substring_regex(texts, f"^({NUMBER.pattern})$")
            texts = pc.if_else(numeric, pc.replace_substring(texts, ",", "."), "nan")
            cells = texts.cast(pa.float64()).take(codes)
        elif pa.types.is_temporal(cells.type):
            return np.full(len(cells), np.nan)
        values = cells.cast(pa.float64(), safe=False).to_numpy()
        return values if np.isfinite(values).all() else np.where(np.isinf(values), np.nan, values)

    def numbers(self, advice: str = "") -> np.ndarray:
        if np.isnan(self.values).any():
            self.refuse(np.isnan(self.values), f"is not a finite number{advice}")
        if self._is_text and pc.any(commas := pc.match_substring(self._cells, ",")).as_py():
            points = pc.any(pc.match_substring(self._cells, ".")).as_py()
            grouped = pc.all(pc.match_substring_regex(self._cells.filter(commas), _THOUSANDS))
            usual = self._table.separator == ";" or pc.all(commas).as_py()
            if points or (grouped.as_py() and (self._table.separator == "," or not usual)):
                self.refuse(commas, "may have a decimal or a thousands comma; write it without")
        return self.values

    def flags(self) -> np.ndarray:
        codes, labels = self.labels()
        flags = [_FLAGS.get(label_value(str(label).lower())) for label in labels]
        if None in flags:
            self.refuse(codes == flags.index(None), "is not true, false, yes, no, 1 or 0")
        return np.array(flags)[codes]

    def times(self) -> np.ndarray:
        """Values that sort as the cells do: numbers, dates, or times of day."""
        if not self._is_text:
            return self._cells.to_numpy()
        if not np.isnan(self.values[0]):
            huge = np.abs(self.numbers()).max() >= _EXACT and _castable(self._cells, pa.int64())
            return self._cells.cast(pa.int64()).to_numpy() if huge else self.values
        readings = _time_readings(self._cells.to_pandas())
        complete = [times for times in readings if not np.isnat(times).any()]
        if not complete:
            wrong = min(map(np.isnat, readings), key=np.sum)
            self.refuse(wrong, "is not a number, a date as 2024-12-31 or a time as 23:59:00")
        if len(complete) > 1 and np.ptp(np.argsort(complete, kind="stable"), axis=0).any():
            self.refuse(complete[0] != complete[1], "may be day or month first; write 2024-12-31")
        return complete[0]

    def groups(self, ranked: bool = False) -> np.ndarray:
        """A code for each cell. Codes follow first appearance, or if `ranked`, the cells' order."""
        codes, distinct = self._encoded
        if not ranked:
            return codes
        if _is_text(distinct.type) and _castable(distinct):
            distinct = distinct.cast(pa.float64())
        return pc.rank(distinct, tiebreaker="first").to_numpy().astype(np.int64)[codes] - 1

    @property
    def n_distinct(self) -> int:
        return len(self._encoded[1])

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of its distinct cells are numbers. `007` is a code, not a number."""
        if pa.types.is_boolean(self._cells.type):
            return False
        stray = np.isnan(self.values)
        if stray.any() and 2 * len(pd.unique(self.groups()[stray])) >= self.n_distinct:
            return False
        if self.has_fractions or not self._is_text:
            return True
        return not pc.any(pc.match_substring_regex(self._encoded[1], r"^0\d")).as_py()

    @property
    def has_fractions(self) -> bool:
        return bool((np.floor(self.values) < self.values).any())

    def labels(self) -> tuple[np.ndarray, list]:
        """A code for each cell, and the sorted labels: all numbers, all booleans, or all text."""
        codes, distinct = self._encoded
        texts = distinct.cast(pa.large_string()).to_pylist()
        if all(map(_ARRAY.fullmatch, texts)):
            self.refuse(codes == 0, "is an array; give each number its own column")
        labels = [label_value(text) for text in texts]
        kinds = {type(label) for label in labels}
        # 1 and 1.0 are one count, but 1.1 and 1.10 may be two versions.
        if kinds not in ({bool}, {int}) and (kinds - {int, float} or len(set(labels)) < len(texts)):
            labels = texts
        numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
        return np.array([numbers[label] for label in labels], np.int32)[codes], list(numbers)


def _time_readings(text: pd.Series) -> list[np.ndarray]:
    """The times under each format that the first cell may have, with NaT where one fails."""
    formats: set[Any] = {"ISO8601"}
    if pd.isna(pd.to_datetime(text[0], format="ISO8601", errors="coerce")):
        with warnings.catch_warnings(action="ignore"):  # of the order that did not fit
            formats = {guess_datetime_format(text[0], day_first) for day_first in (False, True)}
        formats = {form for form in formats if form and not re.match("%Y.%d", form)}
    if not formats:
        seconds = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        return [pd.to_timedelta(seconds, errors="coerce").to_numpy()]
    dates = (pd.to_datetime(text, format=form, utc=True, errors="coerce") for form in formats)
    return [times.dt.tz_convert(None).to_numpy() for times in dates]


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _castable(cells: Any, kind: pa.DataType | None = None) -> bool:
    try:
        cells[:64].cast(kind or pa.float64())  # Text fails here, without the cost of the rest.
        cells.cast(kind or pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _comparable(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Cells without categories, float32's rounding, or differences that the eye cannot see."""
    kind = value_type(cells)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise ValueError(f"column {name!r} holds {kind}; give each number or label its own column")
    cells = cells.cast(kind)
    simple = (pa.types.is_integer, pa.types.is_float64, pa.types.is_boolean, pa.types.is_temporal)
    if any(test(kind) for test in simple):
        return cells
    cells = cells if _is_text(kind) else cells.cast(pa.large_string())
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(cells, "\N{NO-BREAK SPACE}", " ")
        cells = pc.replace_substring_regex(cells, r"^\x{2212}(\d)", r"-\1")  # A typeset minus
    return trimmed(cells)
