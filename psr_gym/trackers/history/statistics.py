"""Running statistics of a history, as expressions that nest."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout


class Kind(IntEnum):
    """What a statistic is. Files hold these numbers, so new kinds go at the end."""

    READING = 0  # The observation's component `number`.
    SYMBOL = 1  # A hash of all its discrete components.
    ACTION = 2  # The index of the latest action.
    ACTION_PART = 3  # Its component `number`.
    CONSIDERED = 4  # The index of the action that is being considered, moved by `offset`.
    REWARD = 5
    ONE = 6
    POINTED = 7  # The observation's component `number + of`.
    IS = 8  # Whether `of` is `number`.
    IS_NOT = 9
    EQUAL = 10  # Whether `of` is `other`.
    DIFFERENCE = 11
    LAG = 12  # The value of `of`, `number` updates ago. From here on, kinds have a memory.
    FIRST = 13
    SUM = 14
    MEAN = 15
    TRACE = 16  # An exponential average at the rate `number`.
    STACK = 17  # Holds `number` values. `when` pushes, and `other` or any other step pops.
    QUEUE = 18


class Statistic(NamedTuple):
    """One number at each step, or one for each action if it depends on `Kind.CONSIDERED`.
    It is NaN while unknown. An *event* is a statistic that is 1 when it happens.

    Attributes:
        of, other: What it is made of.
        when: An event. The memory changes only at steps where it happens.
        since: An event at which the memory starts anew, as it does at each reset.
        per: There is a memory for each value of this, folded into `slots` of them.
        at: The value whose memory is read.
        offset: Steps along each axis of the grid of actions.
    """

    kind: Kind
    of: "Statistic | None" = None
    number: float = 0
    other: "Statistic | None" = None
    when: "Statistic | None" = None
    since: "Statistic | None" = None
    per: "Statistic | None" = None
    at: "Statistic | None" = None
    slots: int = 1
    offset: tuple[int, ...] = ()

    @property
    def inputs(self) -> tuple["Statistic | None", ...]:
        return self.of, self.other, self.when, self.since, self.per, self.at

    def parts(self) -> Iterator["Statistic"]:
        """All that it is made of, each after its own inputs, and last itself."""
        for part in self.inputs:
            if part is not None:
                yield from part.parts()
        yield self

    @property
    def source(self) -> "Statistic":
        """The statistic whose values it only holds for later; itself, if it computes its own."""
        holds = self.kind in (Kind.LAG, Kind.FIRST, Kind.STACK, Kind.QUEUE)
        return self.of.source if self.of and holds else self

    def uses(self, kind: Kind) -> bool:
        return any(part.kind == kind for part in self.parts())

    @property
    def forgets(self) -> bool:
        """Whether it comes to depend less and less on when its episode began."""
        lasting = (Kind.FIRST, Kind.SUM, Kind.MEAN, Kind.STACK, Kind.QUEUE)
        return not any(part.kind in lasting and not part.since for part in self.parts())

    @classmethod
    def from_list(cls, stored: list) -> "Statistic":
        kind, of, number, *inputs, slots, offset = stored
        of, *inputs = (None if part is None else cls.from_list(part) for part in (of, *inputs))
        return cls._make([Kind(kind), of, float(number), *inputs, slots, tuple(offset)])


ONE, REWARD, SYMBOL = Statistic(Kind.ONE), Statistic(Kind.REWARD), Statistic(Kind.SYMBOL)
ACTION, CONSIDERED = Statistic(Kind.ACTION), Statistic(Kind.CONSIDERED)
CLOCK = Statistic(Kind.SUM, ONE)

_FORMS = {
    Kind.SYMBOL: "whole observation",
    Kind.ACTION: "action",
    Kind.REWARD: "reward",
    Kind.ONE: "1",
    Kind.POINTED: "the component that {of} points at",
    Kind.IS: "{of} = {value}",
    Kind.IS_NOT: "{of} is not {value}",
    Kind.EQUAL: "whether {of} equals {other}",
    Kind.DIFFERENCE: "{of} minus {other}",
    Kind.LAG: "{of}, {number:g} {unit} ago",
    Kind.FIRST: "the first {of}",
    Kind.SUM: "the sum of {of}",
    Kind.MEAN: "the mean of {of}",
    Kind.TRACE: "the recent mean of {of} over about {span:.0f} steps",
    Kind.STACK: "the next from a stack of {of}",
    Kind.QUEUE: "the next from a queue of {of}",
}
_CLAUSES = {"when": "taken when", "since": "since", "per": "kept per", "at": "read at"}


class Namer(NamedTuple):
    """Says what a statistic is, in the user's own names and labels."""

    seen: Layout
    acted: ActionLayout

    def name(self, statistic: Statistic) -> str:
        kind, number = statistic.kind, statistic.number
        if kind in (Kind.READING, Kind.ACTION_PART):
            return (self.seen if kind == Kind.READING else self.acted).titles[int(number)]
        if kind == Kind.CONSIDERED:
            moved = f" moved by {', '.join(map(str, statistic.offset))}"
            return "the action considered" + moved * any(statistic.offset)
        form, clauses = _FORMS[kind], _CLAUSES
        if kind == Kind.LAG and not number:
            form = "the latest {of}" if statistic.inputs.count(None) < 5 else "{of}"
        elif kind == Kind.SUM and statistic.of == ONE:
            form = "the count of steps"
        elif kind >= Kind.STACK:
            clauses = {"when": "filled when", "other": "emptied when"} | {"since": "since"}
        text = form.format(
            of=self._operand(statistic.of),
            other=self._operand(statistic.other),
            number=number,
            value=self.label(statistic.of, number) if kind in (Kind.IS, Kind.IS_NOT) else "",
            unit=("time" if statistic.when or statistic.per else "step") + "s" * (number != 1),
            span=1 / (number or 1),
        )
        parts = {words: getattr(statistic, field) for field, words in clauses.items()}
        return ", ".join([text, *(f"{words} {self.name(it)}" for words, it in parts.items() if it)])

    def label(self, statistic: Statistic | None, value: float) -> Any:
        """One of its values, as the user would write it."""
        statistic = statistic and statistic.source
        if statistic == ACTION and 0 <= value < self.acted.n:
            return self.acted.value(int(value))
        if statistic and statistic.kind == Kind.READING:
            at = int(statistic.number)
            if self.seen.is_text(at):
                return next((v for k, v in self.seen.texts.items() if k % EXACT == value), "")
            if 0 < self.seen.sizes[at] <= EXACT:  # Then its folded values are all distinct.
                value = self.seen.starts[at] + (int(value) - self.seen.starts[at]) % EXACT
            if 0 <= value - self.seen.starts[at] < self.seen.sizes[at]:
                return self.seen.labelled(at, value)  # type: ignore[arg-type]
        return "pattern " * (statistic == SYMBOL) + f"{value + 0.0:.7g}"

    def _operand(self, statistic: Statistic | None) -> str:
        name = "" if statistic is None else self.name(statistic)
        return f"({name})" if statistic and statistic.of else name


EXACT = 2**24
"""float32 holds the whole numbers up to here. Larger labels and hashes are folded below it."""
