"""The reader of Cassandra's .POMDP format."""

import math
from array import array
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from psr_gym.envs.pomdp.arrays import MAX_TABLE_ENTRIES, POMDP, always_shown
from psr_gym.envs.pomdp.tokens import Tokens, is_number

MAX_FILE_BYTES = 2**27
MAX_ITEMS = 100_000  # states, actions or observations
NOTHING_YET = "nothing yet"
_KINDS = ("states", "actions", "observations")
_PREAMBLE = ("discount", "values", *_KINDS)
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_KEYWORDS = (*_PREAMBLE, "start", "uniform", "identity", *_AXES)

_Head = tuple[int | slice, ...]
_Data = tuple[float | np.ndarray, int | np.ndarray]  # an entry's values, and each row's line
_EVERY = slice(None)


def read_pomdp(path: str | PathLike[str]) -> POMDP:
    """The model in a file, with the last observation "nothing yet" added for `reset` to show.

    Probabilities are rescaled to sum to exactly 1. Any fault is a ValueError that names its line.
    """
    file = Path(path)
    try:
        if not file.is_file():
            raise ValueError("no such file")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
        with file.open(encoding="utf-8-sig", errors="replace") as lines:
            tokens = Tokens(lines)
            if file.suffix.lower() == ".pomdpx" or tokens.current.startswith(("<?xml", "<pomdpx")):
                raise ValueError("POMDPX (XML) is not supported; give the problem as a .POMDP file")
            return _Reader(tokens).read()
    except (OSError, ValueError) as error:
        raise ValueError(f"{file}: {error}") from None


def _tolerance(n_terms: int) -> float:
    """How far a sum may be from 1. Terms written with six decimals are each off by up to 5e-7."""
    return max(1e-5, 5e-7 * n_terms) + 1e-12


class _Reader:
    """Collects all entries before it builds a table, so limits come before allocations."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.declared: dict[str, int] = {}  # the line of each part of the preamble
        self.items: dict[str, dict[str, int]] = {}
        self.discount, self.sign = 1.0, 1.0
        self.entries: dict[str, dict[str, tuple[_Head, _Data]]] = {table: {} for table in _AXES}
        self.reward_shape = [1, 1, 1, 1]
        self.faults: list[tuple[int, str]] = []  # those that do not stop the reading

    def read(self) -> POMDP:
        self.read_preamble()
        self.start = self.read_start()
        while self.tokens.current:
            self.read_entry()
        transitions, emissions = self.distributions("T"), self.distributions("O")
        if self.faults:
            raise ValueError("; ".join(f"line {line}: {cause}" for line, cause in self.faults))
        n_states, n_observations = emissions.shape[1:]
        return POMDP(
            transitions=transitions,
            emissions=emissions,
            rewards=self.rewards(),
            start=self.start,
            reset_emissions=always_shown(n_observations - 1, n_states, n_observations),
            discount=self.discount,
            state_names=tuple(self.items["states"]),
            action_names=tuple(self.items["actions"]),
            observation_names=(*self.items["observations"], NOTHING_YET),
        )

    def shape(self, table: str) -> list[int]:
        return [len(self.items[kind]) for kind in _AXES[table]]

    def check_size(self, table: str, shape: list[int], line: int) -> None:
        if math.prod(shape) > MAX_TABLE_ENTRIES:
            size = f"{math.prod(shape):,} entries; the limit is {MAX_TABLE_ENTRIES:,}"
            raise self.tokens.error(f"the {table} table would have {size}", line)

    def read_preamble(self) -> None:
        tokens = self.tokens
        while (keyword := tokens.current) in _PREAMBLE:
            if keyword in self.declared:
                raise tokens.error(f"{keyword} is already on line {self.declared[keyword]}")
            self.declared[keyword] = tokens.line
            tokens.colon_after(tokens.take())
            if keyword in _KINDS:
                self.items[keyword] = self.read_items(keyword)
            elif keyword == "values":
                if tokens.current not in ("reward", "cost"):
                    raise tokens.expected("reward or cost")
                self.sign = 1.0 if tokens.take() == "reward" else -1.0
            elif is_number(tokens.current):
                self.discount = tokens.number(is_probability=True)
            else:
                raise tokens.expected("a discount from 0 to 1")
        if tokens.current not in ("", "start", *_AXES):
            raise self.stray_token()
        for keyword in _PREAMBLE:
            if keyword not in self.declared:
                cause = f"'{keyword}:' is missing from the preamble"
                if keyword in _KINDS:
                    raise tokens.error(cause)
                self.faults.append((tokens.line, cause))
        self.check_size("T", self.shape("T"), self.declared["states"])
        self.check_size("O", self.shape("O"), self.declared["observations"])

    def read_items(self, kind: str) -> dict[str, int]:
        """A lone whole number is a count. Several numbers are names."""
        tokens, line = self.tokens, self.declared[kind]
        if tokens.at_index() and not is_number(tokens.following):
            if not 1 <= int(tokens.current) <= MAX_ITEMS:
                raise tokens.expected(f"from 1 to the limit of {MAX_ITEMS:,} {kind}")
            return {str(index): index for index in range(int(tokens.take()))}
        names: dict[str, int] = {}
        while tokens.at_name():
            # Further down, these are more likely an entry that lacks its colon.
            if tokens.line > line and (tokens.current in _KEYWORDS or is_number(tokens.current)):
                raise tokens.error(f"{tokens.quoted} is among the {kind}; is a ':' missing?")
            if tokens.current in names:
                raise tokens.error(f"{tokens.quoted} is twice among the {kind}")
            if len(names) == MAX_ITEMS:
                raise tokens.error(f"more than the limit of {MAX_ITEMS:,} {kind}")
            names.setdefault(tokens.take(), len(names))
        if not names:
            raise tokens.expected(f"the number of {kind} or their names")
        return names

    def read_item(self, kind: str) -> int:
        tokens, items = self.tokens, self.items[kind]
        if tokens.current in items:
            return items[tokens.take()]
        if not tokens.at_index():
            raise tokens.expected(f"one of the {kind}")
        if int(tokens.current) >= len(items):
            raise tokens.error(f"index {tokens.current} is out of range for {len(items)} {kind}")
        return int(tokens.take())

    def read_start(self) -> np.ndarray:
        tokens, line, n_states = self.tokens, self.tokens.line, len(self.items["states"])
        uniform = np.full(n_states, 1 / n_states)
        if not tokens.accept("start"):
            return uniform
        form = tokens.take() if tokens.current in ("include", "exclude") else ""
        tokens.colon_after("start")
        if not form and tokens.accept("uniform"):
            return uniform
        lone_index = n_states > 1 and tokens.at_index() and not is_number(tokens.following)
        if not form and is_number(tokens.current) and not lone_index:
            belief = np.asarray(self.read_numbers("start", [n_states])[0])
            if abs(belief.sum() - 1) > _tolerance(n_states):
                raise tokens.error(f"the start belief sums to {belief.sum():.7g}, not 1", line)
            return belief / belief.sum()
        listed = np.zeros(n_states, bool)
        listed[self.read_item("states")] = True
        while tokens.at_name():
            listed[self.read_item("states")] = True
        chosen = ~listed if form == "exclude" else listed
        if not chosen.any():
            raise tokens.error("start excludes every state", line)
        return chosen / chosen.sum()

    def read_entry(self) -> None:
        tokens, table, line = self.tokens, self.tokens.current, self.tokens.line
        if table not in _AXES:
            raise self.stray_token()
        tokens.colon_after(tokens.take())
        axes, shape = _AXES[table], self.shape(table)
        head: _Head = ()
        while not head or (len(head) < len(axes) and tokens.accept(":")):
            head += (_EVERY if tokens.accept("*") else self.read_item(axes[len(head)]),)
        if len(head) == len(axes):
            tokens.accept(":")  # as POMDPFiles.jl writes it
        if table == "R":
            if len(head) == 1:
                raise tokens.expected("':' and a state after the action of R")
            for axis, size in enumerate(shape):
                if axis >= len(head) or head[axis] is not _EVERY:
                    self.reward_shape[axis] = size
            self.check_size(table, self.reward_shape, line)
        # Dropping an entry that is overwritten whole bounds the work by the size of the table.
        key = repr(head)
        self.entries[table].pop(key, None)
        self.entries[table][key] = head, self.read_data(table, shape[len(head) :])

    def read_data(self, table: str, shape: list[int]) -> _Data:
        tokens, line = self.tokens, self.tokens.line
        if table != "R" and shape and tokens.accept("uniform"):
            return 1 / shape[-1], line
        if table == "T" and len(shape) == 1 and tokens.accept("reset"):
            return self.start, line
        if table != "R" and len(shape) == 2 and tokens.accept("identity"):
            if shape[0] != shape[1]:
                raise tokens.error("identity needs as many observations as states", line)
            return self.identity, line
        return self.read_numbers(table, shape)

    @cached_property
    def identity(self) -> np.ndarray:
        return np.eye(len(self.items["states"]), dtype=bool)

    def read_numbers(self, owner: str, shape: list[int]) -> _Data:
        tokens, first_line, count = self.tokens, self.tokens.line, math.prod(shape)
        width = shape[-1] if shape else 1
        values, lines = array("d"), []
        while is_number(tokens.current):
            if len(values) == count:
                raise tokens.error(f"too many numbers: {owner} takes {count} here")
            if len(values) % width == 0:
                lines.append(tokens.line)
            values.append(tokens.number(is_probability=owner != "R"))
        if len(values) < count:
            raise tokens.error(
                f"too few numbers: {owner} takes {count} here, but has {len(values)} "
                f"before {tokens.quoted} on line {tokens.line}",
                first_line,
            )
        if not shape:
            return values[0], first_line
        return np.reshape(values, shape), np.reshape(lines, shape[:-1])

    def stray_token(self) -> ValueError:
        tokens = self.tokens
        if tokens.current in (*_PREAMBLE, "start"):
            return tokens.error(f"{tokens.quoted} is out of place: preamble, start, then entries")
        if tokens.current.isidentifier():
            return tokens.error(f"unknown keyword {tokens.quoted}")
        return tokens.expected("a keyword")

    def distributions(self, table: str) -> np.ndarray:
        actions, states, width = self.shape(table)
        padded = np.zeros((actions, states, width + (table == "O")))  # for "nothing yet"
        values, lines = padded[..., :width], np.zeros((actions, states), np.int64)
        for head, data in self.entries[table].values():
            values[head], lines[head[:2]] = data
        sums = values.sum(axis=-1)
        wrong = np.abs(sums - 1) > _tolerance(width)
        if wrong.any():
            action, state = row = np.unravel_index(wrong.argmax(), wrong.shape)
            names = list(self.items["actions"])[action], list(self.items["states"])[state]
            fault = f"sums to {sums[row]:.7g}, not 1" if lines[row] else "is never set"
            cause = f"the {table} row of action {names[0]} and state {names[1]} {fault}"
            self.faults.append((int(lines[row]) or self.tokens.line, cause))
        else:
            values /= sums[..., None]
        return padded

    def rewards(self) -> np.ndarray:
        *others, width = self.reward_shape
        padded = np.zeros((*others, width + (width > 1)))  # for "nothing yet", unless it broadcasts
        for head, (values, _) in self.entries["R"].values():
            padded[..., :width][head] = self.sign * values
        return padded
