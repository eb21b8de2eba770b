"""What the cells of a log's column mean: labels, numbers, flags or times."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from psr_gym.data.labels import NUMBER, label_value

EMPTY = ("", "NaN", "nan", "NAN")
NOT_AVAILABLE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "?")
"""Among numbers, these stand for a missing one. Among other texts they are labels."""

_FLAGS = {"true": True, "yes": True, "false": False, "no": False, 1: True, 0: False}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_ARRAY = re.compile(r"(array\()?\[[-+\de\s,]*\.[-+\de\s,.]*\]\)?")  # of fractions
_HALF_DAY = re.compile(r"(?<![\d:.])(\d\d?)((?::[\d.]+)*)\s*([ap])\.?m\b\.?", re.IGNORECASE)
_sorting = partial(np.argsort, kind="stable")


class Cells(NamedTuple):
    """A column as `entries[at]`, so that a text is held once however often it stands."""

    entries: np.ndarray  # in order of appearance
    at: Any = slice(None)

    @staticmethod
    def of(column: Any) -> "Cells":
        """From pandas. Types other than NumPy's are the text that a CSV file would hold."""
        kind = column.dtype
        if isinstance(kind, np.dtype) and (kind.kind in "biumM" or kind == np.float64):
            return Cells(column.to_numpy())
        if kind == np.object_ and pd.api.types.is_list_like(column.array[0]):
            raise ValueError(f"column {column.name!r} holds lists; give each value its own column")
        column = column.astype("string") if kind == np.object_ else column
        at, distinct = pd.factorize(column, use_na_sentinel=False)
        if kind.kind == "f":  # NumPy prints a narrow float without its rounding error.
            distinct = pd.Index(distinct.to_numpy(kind.type, na_value=np.nan).astype(str))
        return Cells(distinct.astype("string").fillna("").to_numpy(object), at.astype(np.int32))

    @staticmethod
    def join(parts: Sequence["Cells"]) -> "Cells":
        if len(parts) == 1:
            return parts[0]
        if np.result_type(*(part.entries for part in parts)).kind != "O":
            return Cells(np.concatenate([part.entries for part in parts]))
        texts = [pd.Series(part.entries, dtype="string") for part in parts]
        merged = Cells.of(pd.concat(texts))
        codes = np.split(merged.at, np.cumsum([len(each) for each in texts[:-1]]))
        at = [own[part.at] for own, part in zip(codes, parts, strict=True)]
        return Cells(merged.entries, np.concatenate(at))

    @property
    def are_numbers(self) -> bool:
        """Whether some are numbers, and all the others stand for a missing one. `007` is none."""
        if self.entries.dtype != object:
            return True
        texts = {text.strip() for text in self.entries}.difference(EMPTY, NOT_AVAILABLE)
        if not texts or not all(NUMBER.fullmatch(_comparable(text)) for text in texts):
            return False
        is_code = all(map(str.isdecimal, texts)) and any(re.match(r"0\d", text) for text in texts)
        return not is_code

    def holds(self, *texts: str) -> bool:
        return self.entries.dtype == object and any(text.strip() in texts for text in self.entries)


class Column:
    """Cells, and what they mean. `place` says where one stands, for messages.

    Args:
        blanks: The texts that stand for a missing value. With none, no cell may be empty or NaN.

    Attributes:
        known: For each cell, whether it has a value; None if all have. The other members describe
            only the cells that have one, and `spread` puts their results back in place.
    """

    def __init__(
        self,
        cells: Cells,
        place: Callable[[int], str],
        separator: str | None,
        blanks: Sequence[str] = (),
    ) -> None:
        (self._entries, self._at), self._place, self._separator = cells, place, separator
        self._is_text, absent = self._entries.dtype == object, pd.isna(self._entries)
        if self._is_text:  # Differences that the eye cannot see do not count.
            self._entries = np.array([_comparable(text) for text in self._entries], object)
            absent = np.isin(self._entries, blanks or EMPTY)
        self.known: np.ndarray | None = None
        if not absent.any():
            return
        if not blanks:
            raise ValueError(f"{place(int(absent[self._at].argmax()))} is empty or NaN")
        self.known = known = ~absent[self._at]
        self._entries, self._place = (
            self._entries[~absent],
            lambda at: place(known.nonzero()[0][at]),
        )
        if not isinstance(self._at, slice):
            self._at = (np.cumsum(~absent) - 1)[self._at[known]]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each cell that has one, as one for every cell, with 0 for the rest."""
        if self.known is None:
            return values
        spread = np.zeros(len(self.known), values.dtype)
        spread[self.known] = values
        return spread

    def refuse(self, wrong: np.ndarray, problem: str) -> NoReturn:
        """Raise for the first cell that is flagged in `wrong`."""
        at = int(wrong.argmax())
        raise ValueError(f"{self._place(at)}: {str(self._entries[self._at][at])!r:.60} {problem}")

    @cached_property
    def _encoded(self) -> tuple[np.ndarray, np.ndarray]:
        """A code for each cell, and the distinct cells in order of appearance."""
        codes, distinct = pd.factorize(self._entries, size_hint=1_000)
        return codes.astype(np.min_scalar_type(len(distinct)))[self._at], distinct

    @property
    def n_distinct(self) -> int:
        return len(self._encoded[1])

    @cached_property
    def _values(self) -> np.ndarray:
        """The entries as numbers, with NaN for one that is not a number."""
        return self._entries if self._entries.dtype.kind in "biuf" else _numbers(self._entries)

    @property
    def has_fractions(self) -> bool:
        values = self._values
        return any((np.floor(part) < part).any() for part in (values[:100], values))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of its distinct cells are numbers. `007` is a code, not a number."""
        if not self._is_text:
            return self._entries.dtype.kind in "iuf"
        is_code = not self.has_fractions and any(re.match(r"0\d", text) for text in self._entries)
        return not is_code and 2 * np.isnan(self._values).sum() < len(self._values)

    @property
    def strays(self) -> list[str]:
        """The texts in a column that is mostly numbers."""
        # The first few entries spare a long column of names from being parsed.
        if not self._is_text or np.isnan(_numbers(self._entries[:20])).all() or not self.is_numeric:
            return []
        return self._entries[np.isnan(self._values)].tolist()

    def numbers(self, advice: str = "") -> np.ndarray:
        if not (finite := np.isfinite(self._values)).all():
            self.refuse(~finite[self._at], f"is not a finite number{advice}")
        if self._is_text and (commas := np.array(["," in text for text in self._entries])).any():
            grouped = all(map(_THOUSANDS.fullmatch, self._entries[commas]))
            decimal = self._separator == ";" or (commas.all() and self._separator != ",")
            if any("." in text for text in self._entries) or (grouped and not decimal):
                problem = "may have a decimal or a thousands comma; write it without"
                self.refuse(commas[self._at], problem)
        return self._values[self._at]

    def labels(self) -> tuple[np.ndarray, list]:
        """A code for each cell, and the sorted labels: all numbers, all booleans, or all text."""
        codes, texts = self._encoded[0], [str(entry) for entry in self._encoded[1]]
        if texts and all(map(_ARRAY.fullmatch, texts)):
            self.refuse(codes == 0, "is an array; give each number its own column")
        labels = [label_value(text) for text in texts]
        kinds = {type(label) for label in labels}
        # 1 and 1.0 are one count, but 1.1 and 1.10 may be two versions.
        if kinds not in ({bool}, {int}) and (kinds - {int, float} or len(set(labels)) < len(texts)):
            labels = texts
        numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
        return np.array([numbers[label] for label in labels], codes.dtype)[codes], list(numbers)

    def flags(self) -> np.ndarray:
        codes, labels = self.labels()
        flags = [_FLAGS.get(label_value(str(label).lower())) for label in labels]
        if None in flags:
            self.refuse(codes == flags.index(None), "is not true, false, yes, no, 1 or 0")
        return np.array(flags, bool)[codes]

    def mapped(self, mapping: dict[str, float]) -> "Column":
        """With a value for each label. A number stands for itself, unless numbers are mapped."""
        codes, labels = self.labels()
        known = {label_value(label): value for label, value in mapping.items()}
        if all(isinstance(label, str) for label in known):
            known |= {n: n for n in map(label_value, labels) if not isinstance(n, str)}
        values = [mapping.get(str(label), known.get(label_value(label))) for label in labels]
        if None in values:
            self.refuse(codes == values.index(None), f"is not in mapping, {mapping!s:.200}")
        column = Column(Cells(np.array(values)[codes]), self._place, None)
        column.known = self.known
        return column

    def groups(self, ranked: bool = False) -> np.ndarray:
        """A code for each cell. Codes follow first appearance, or if `ranked`, the cells' order."""
        codes, distinct = self._encoded
        if not ranked:
            return codes
        if self._is_text and not np.isnan(self._values).any():
            distinct = _numbers(distinct)
        return np.argsort(distinct.argsort(kind="stable")).astype(codes.dtype)[codes]

    def times(self, use: Callable[[np.ndarray], np.ndarray] = _sorting) -> np.ndarray:
        """The cells as numbers, dates, or times of day.

        Args:
            use: What is made of the times. Dates that may have the day or the month first are
                refused if that changes its result.
        """
        if not self._is_text:
            return self._entries
        if NUMBER.fullmatch(self._entries[0]):
            if np.abs(numbers := self.numbers()).max() < 2**53:  # Past this, floats merge.
                return numbers
            return pd.to_numeric([text.replace(",", ".") for text in self._entries])[self._at]
        readings = [times[self._at] for times in _time_readings(self._entries)]
        complete = [times for times in readings if not np.isnat(times).any()]
        if not complete:
            wrong = min(map(np.isnat, readings), key=np.sum)
            self.refuse(wrong, "is not a number, a date as 2024-12-31 or a time as 23:59:00")
        if len(complete) > 1 and (use(complete[0]) != use(complete[1])).any():
            self.refuse(complete[0] != complete[1], "may be day or month first; write 2024-12-31")
        return complete[0]


def _comparable(text: str) -> str:
    if not text.isascii():
        text = re.sub(r"^\s*\N{MINUS SIGN}(?=\d)", "-", text.replace("\N{NO-BREAK SPACE}", " "))
    return text.strip()


def _numbers(entries: np.ndarray) -> np.ndarray:
    texts = map(str, entries)
    return np.array([float(t.replace(",", ".")) if NUMBER.fullmatch(t) else np.nan for t in texts])


def _time_readings(texts: np.ndarray) -> list[np.ndarray]:
    """The times under each format that the first text may have, with NaT where one fails."""

    def on_24_hours(time: re.Match) -> str:  # Some versions of pandas overlook AM and PM.
        return f"{int(time[1]) % 12 + 12 * (time[3] in 'pP'):02}{time[2] or ':00'}"

    text = pd.Series([_HALF_DAY.sub(on_24_hours, t) if "m" in t.lower() else t for t in texts])
    formats: set[Any] = {"ISO8601"}
    if pd.isna(pd.to_datetime(text[0], format="ISO8601", errors="coerce")):
        with warnings.catch_warnings(action="ignore"):  # of the order that did not fit
            formats = {guess_datetime_format(text[0], day_first) for day_first in (False, True)}
        formats = {form for form in formats if form and not re.match("%Y.%d", form)}
    if not formats:
        seconds = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        return [pd.to_timedelta(seconds, errors="coerce").to_numpy()]
    dates = (pd.to_datetime(text, format=it, utc=True, errors="coerce") for it in sorted(formats))
    return [times.dt.tz_convert(None).to_numpy() for times in dates]
