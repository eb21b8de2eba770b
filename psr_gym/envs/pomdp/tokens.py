"""The words and numbers of a .POMDP file, each with its line."""

import math
import re
import reprlib
from collections.abc import Iterable, Iterator

_TOKEN = re.compile(r"[:*]|[^\s:*]+")
_WORD = re.compile(r"\w")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_INDEX = re.compile(r"[0-9]{1,18}")
_ROUNDING = 1e-6  # how far arithmetic in single precision may take a probability past 0 or 1


class Tokens:
    """A cursor. `current` is the token on `line`, `following` the next; "" is the file's end."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._rest = _split(lines)
        self.following, self._following_line = next(self._rest, ("", 1))
        self.current, self.line = "", 1
        self.take()

    def take(self) -> str:
        taken, self.current, self.line = self.current, self.following, self._following_line
        self.following, self._following_line = next(self._rest, ("", self.line))
        return taken

    def accept(self, token: str) -> bool:
        """Take the token if it is the current one."""
        found = self.current == token
        if found:
            self.take()
        return found

    def colon_after(self, word: str) -> None:
        if not self.accept(":"):
            raise self.expected(f"':' after {word}")

    def at_name(self) -> bool:
        """Programs print almost anything as a name, so a keyword is known by what follows it."""
        start_list = self.current == "start" and self.following in ("include", "exclude")
        is_keyword = self.following == ":" or start_list
        return bool(_WORD.search(self.current)) and self.current.isprintable() and not is_keyword

    def at_index(self) -> bool:
        return bool(_INDEX.fullmatch(self.current))

    def number(self, is_probability: bool) -> float:
        """Take the current token, which `is_number` has approved."""
        value = float(self.current)
        if is_probability and not 0 <= value <= 1:
            if not -_ROUNDING <= value <= 1 + _ROUNDING:
                raise self.expected("a number from 0 to 1")
            value = float(round(value))
        if not math.isfinite(value):
            raise self.expected("a finite number")
        self.take()
        return value

    @property
    def quoted(self) -> str:
        """The current token, short and with control characters escaped."""
        return reprlib.repr(self.current) if self.current else "the end of the file"

    def expected(self, wanted: str) -> ValueError:
        return self.error(f"expected {wanted}, found {self.quoted}")

    def error(self, cause: str, line: int | None = None) -> ValueError:
        return ValueError(f"line {line or self.line}: {cause}")


def is_number(token: str) -> bool:
    return bool(_NUMBER.fullmatch(token))


def _split(lines: Iterable[str]) -> Iterator[tuple[str, int]]:
    for number, line in enumerate(lines, start=1):
        for token in _TOKEN.finditer(line.partition("#")[0]):
            yield token[0], number
