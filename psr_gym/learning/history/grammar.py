"""The statistics that are worth trying on some episodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows
from psr_gym.learning.samples import FEW_VALUES
from psr_gym.trackers.history.statistics import (
    ACTION,
    CLOCK,
    CONSIDERED,
    ONE,
    REWARD,
    SYMBOL,
    Kind,
    Statistic,
)

_MOST_SLOTS = 512  # Of a memory per label. Each is cleared at every reset.
_MOST_EVENTS = 8  # Of one stream: its commonest values.
_LONGEST_LAG = 256  # Each lag is a candidate of its own.
_NEAR_LAGS = range(1, 9)
_RATES = (0.5, 0.25, 0.1, 0.03)  # Of traces, which so span about 2, 4, 10 and 30 steps.
_REACH = 2  # How far an action's neighbours lie on the grid of actions.
_DEEPEST = 4_096  # Of a stack or a queue.
_USUAL_SHARE = 0.3  # A continuous stream that has one value so often has unusual ones too.


class Stream(NamedTuple):
    """A signal that statistics are made of.

    Attributes:
        values: Those that occur, commonest first, if it is labels or has a usual value.
        weight: Its chance of being drawn. The components of one array share theirs.
    """

    statistic: Statistic
    values: list[float]
    is_label: bool
    weight: float


Weighted = list[tuple[Any, float]]
Family = tuple[Callable[..., Statistic | None], Sequence[Weighted]]
"""A way to build a statistic, and the choices for each of its arguments."""


def sources(episodes: Episodes, rewards: bool) -> dict[Statistic, float]:
    """The signals of the episodes, each with its weight. Components stand in the order of their
    keys, however a `Dict` lists them."""
    seen, acted, found = episodes.observation_layout, episodes.action_layout, {}
    for leaf in sorted(seen.leaves, key=lambda leaf: repr(leaf.path)):
        for at in range(seen.width)[leaf.columns]:
            found[Statistic(Kind.READING, number=at)] = leaf.size**-0.5
        if leaf.size == acted.n > 2 and not acted.n_amounts:
            found[Statistic(Kind.POINTED, ACTION, leaf.columns.start)] = 1
    if np.count_nonzero(seen.sizes) > 1:
        found[SYMBOL] = 1
    if not acted.n_amounts:
        found[ACTION] = 1
    if acted.width > 1 or acted.n_amounts:
        found |= {Statistic(Kind.ACTION_PART, number=at): 1 for at in range(acted.width)}
    return found | ({REWARD: 1} if rewards else {})


class Grammar:
    """Draws statistics of some streams, and varies those that proved useful.

    Args:
        values: (streams, steps), what each of the `signals` was.
        per_action: Whether a statistic may describe the action that is being considered.
    """

    def __init__(
        self,
        episodes: Episodes,
        signals: dict[Statistic, float],
        values: np.ndarray,
        per_action: bool,
        rng: np.random.Generator,
    ) -> None:
        self._seen, self._acted = episodes.observation_layout, episodes.action_layout
        self._longest, self._per_action, self._rng = int(episodes.lengths.max()), per_action, rng
        distinct = set(number_rows(np.nan_to_num(values, nan=np.inf))[0].tolist())
        streams = [
            self._stream(*signal, values[at])
            for at, signal in enumerate(signals.items())
            if at in distinct
        ]
        self.streams = [it for it in streams if len(it.values) > 1 or not it.is_label]
        self._labels = [it for it in self.streams if it.is_label]
        self._events = [
            (event, it.weight / len(events))
            for it in self.streams
            for events in [_events(it)]
            for event in events
        ]
        self._quantities = [(it.statistic, it.weight) for it in self.streams if _is_quantity(it)]

    def _stream(self, statistic: Statistic, weight: float, values: np.ndarray) -> Stream:
        occurring, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        is_discrete = statistic in (ACTION, SYMBOL) or (
            statistic.kind in (Kind.READING, Kind.POINTED)
            and self._seen.sizes[int(statistic.number)] > 0
        )
        is_amount = statistic.kind == Kind.ACTION_PART and self._acted.n_amounts
        is_label = len(counts) <= (_MOST_SLOTS if is_discrete else FEW_VALUES * (not is_amount))
        common = occurring[np.argsort(-counts, kind="stable")].tolist()
        has_usual = len(counts) and counts.max() > _USUAL_SHARE * counts.sum()
        return Stream(statistic, common[: None if is_label else int(has_usual)], is_label, weight)

    def draw(self, count: int) -> list[Statistic]:
        """About so many, shared out evenly among the families that have more to give."""
        families, drawn = sorted(self._families(), key=_size), [CLOCK]
        for place, family in enumerate(families):
            drawn += self._members(family, (count - len(drawn)) // (len(families) - place))
        return drawn

    def _members(self, family: Family, most: int) -> list[Statistic]:
        build, arguments = family
        if _size(family) <= most:
            picks: Any = product(*(range(len(choices)) for choices in arguments))
        else:
            weights = [np.array([weight for _, weight in choices]) for choices in arguments]
            draws = [self._rng.choice(len(each), 4 * most, p=each / each.sum()) for each in weights]
            picks = list(dict.fromkeys(zip(*(each.tolist() for each in draws), strict=True)))[:most]
        built = (
            build(*(choices[at][0] for choices, at in zip(arguments, pick, strict=True)))
            for pick in picks
        )
        return [statistic for statistic in built if statistic is not None]

    def _families(self) -> Iterator[Family]:
        streams = [(it.statistic, it.weight) for it in self.streams]
        labels = [(it.statistic, it.weight) for it in self._labels]
        measured = [(it.statistic, it.weight) for it in self.streams if not it.is_label]
        events, summable = self._events, self._quantities + self._events
        averages = _alike([(Kind.SUM, 0), (Kind.MEAN, 0), *((Kind.TRACE, it) for it in _RATES)])
        far_lags = range(_NEAR_LAGS.stop, min(self._longest, _LONGEST_LAG))

        def lag(of: Statistic, steps: int) -> Statistic:
            return Statistic(Kind.LAG, of, steps)

        def average(of: Statistic, how: tuple, since: Statistic | None = None) -> Statistic:
            return Statistic(how[0], of, how[1], since=since)

        def departure(of: Statistic, how: tuple) -> Statistic:
            return Statistic(Kind.DIFFERENCE, of, other=average(of, how))

        def last(of: Statistic | None, when: Statistic) -> Statistic:
            return Statistic(Kind.LAG, of, when=when)

        def stored(kind: Kind, of: Statistic, when: Statistic, delay: int) -> Statistic:
            store = Statistic(kind, of, min(self._longest, _DEEPEST), when=when)
            return lag(store, delay) if delay else store

        yield lag, (streams, _alike(_NEAR_LAGS))
        yield lag, (streams, [(steps, steps**-0.5) for steps in far_lags])
        yield (lambda of: Statistic(Kind.FIRST, of)), (streams,)
        unusual, ends = [it for it in events if _is_unusual(it[0])], _alike([Kind.LAG, Kind.FIRST])
        yield (lambda event, kind: Statistic(kind, event.of, when=event)), (unusual, ends)
        yield (lambda event: Statistic(Kind.SUM, ONE, since=event)), (events,)
        yield average, (summable, averages)
        changes = [(Kind.LAG, steps) for steps in (1, 2, 4)] + [(Kind.TRACE, it) for it in _RATES]
        yield departure, (measured, _alike(changes))
        yield last, (streams, events)
        yield average, (summable, averages, events)
        yield stored, (_alike([Kind.STACK, Kind.QUEUE]), streams, events, _alike([0, 1]))

        def keyed(content: Statistic, key: tuple) -> Statistic | None:
            per, at, slots = key
            return None if content.of == per else content._replace(per=per, at=at, slots=slots)

        def recognised(of: Statistic, key: tuple) -> Statistic | None:
            recalled = keyed(Statistic(Kind.LAG, of), key)
            return recalled and Statistic(Kind.EQUAL, recalled, other=of)

        contents = [(CLOCK, 1.0)] + [(Statistic(Kind.LAG, of), weight) for of, weight in streams]
        for kind in Kind.SUM, Kind.MEAN:
            contents += [(Statistic(kind, of), weight) for of, weight in self._quantities]
        keys = list(self._keys())
        yield keyed, (contents, keys)
        if self._per_action and not self._acted.n_amounts:
            own = _alike([(ACTION, CONSIDERED, self._acted.n)])
            near = [((ACTION, at, self._acted.n), 1.0) for at in self.neighbours()]
            traces = [
                (Statistic(Kind.TRACE, of, rate), weight)
                for of, weight in self._quantities
                for rate in _RATES[:3]
            ]
            yield keyed, (contents + traces, own)
            yield keyed, (contents, near)
            yield recognised, (labels, own)
            chosen = [
                (of, CONSIDERED, self._acted.n)
                for of, _ in labels
                if of != ACTION and self._values_of(of) <= set(range(self._acted.n))
            ]
            yield keyed, (contents, _alike(chosen))
            pointed = [it for it in streams if it[0].kind == Kind.POINTED]
            yield (lambda it: it._replace(of=CONSIDERED)), (pointed,)
            yield (lambda it: Statistic(Kind.EQUAL, it, other=CONSIDERED)), (labels,)

    def _values_of(self, statistic: Statistic) -> set[float]:
        return next(set(it.values) for it in self._labels if it.statistic == statistic)

    def _keys(self) -> Iterator[tuple[tuple, float]]:
        """A label, one of the same values to read at, and the slots. What followed a label is
        kept under that of the step before."""
        whole = [it for it in self._labels if all(value % 1 == 0 for value in it.values)]
        whole = sorted(whole, key=lambda it: -it.weight)[:FEW_VALUES]
        for per, at in product(whole, whole):
            if 2 * len({*per.values} & {*at.values}) > len(at.values):
                slots = int(min(np.ptp(per.values + at.values) + 1, _MOST_SLOTS))
                yield (per.statistic, at.statistic, slots), per.weight * at.weight
                if per is at:
                    earlier = Statistic(Kind.LAG, per.statistic, 1)
                    yield (earlier, at.statistic, slots), per.weight

    def neighbours(self) -> Iterator[Statistic]:
        shape = self._acted.shape
        if self._acted.n <= _MOST_EVENTS:  # So few actions are seldom places.
            return iter(())
        steps = range(-_REACH, _REACH + 1)
        offsets: Any = product(steps, repeat=len(shape))
        if len(shape) > _REACH:  # In more dimensions, only along the axes.
            offsets = (
                tuple((step * axis).tolist())
                for axis in np.eye(len(shape), dtype=int)
                for step in steps
            )
        return (CONSIDERED._replace(offset=offset) for offset in offsets if any(offset))

    def variants(self, useful: Sequence[Statistic], count: int) -> list[Statistic]:
        """About so many that each differ from a useful one in one respect."""
        memories = _alike([it for it in useful if it.kind >= Kind.LAG])
        plain = [it for it in memories if it[0].kind < Kind.STACK]
        stores = [part for it in useful for part in it.parts() if part.kind >= Kind.STACK]
        shared = _alike([it for it in useful if not it.uses(Kind.CONSIDERED)])
        others = [(it.statistic, it.weight) for it in self.streams]
        families: list[Family] = [
            ((lambda it, event: it._replace(when=event)), (plain, self._events)),
            ((lambda it, event: it._replace(since=event)), (memories, self._events)),
            ((lambda it, event: it._replace(other=event)), (_alike(stores), self._events)),
            ((lambda it, of: it._replace(of=of)), (memories, others)),
            ((lambda it, other: Statistic(Kind.EQUAL, it, other=other)), (memories, others)),
            ((lambda it, steps: Statistic(Kind.LAG, it, steps)), (shared, _alike([1, 2]))),
        ]
        if self._per_action and not self._acted.n_amounts:
            families.append(
                ((lambda it: Statistic(Kind.DIFFERENCE, it, other=CONSIDERED)), (shared,))
            )
        return [it for family in families for it in self._members(family, count // len(families))]


def _events(stream: Stream) -> list[Statistic]:
    """That it has a value, and that it has not. Of two values, one says it all."""
    common = stream.values[:_MOST_EVENTS]
    is_not = [Statistic(Kind.IS_NOT, stream.statistic, value) for value in common[:2]]
    if len(common) <= 2:
        return is_not
    return is_not + [Statistic(Kind.IS, stream.statistic, value) for value in common]


def _is_unusual(event: Statistic) -> bool:
    return event.kind == Kind.IS_NOT


def _is_quantity(stream: Stream) -> bool:
    return stream.statistic not in (ACTION, SYMBOL)


def _alike(choices: Any) -> Weighted:
    return [(choice, 1.0) for choice in choices]


def _size(family: Family) -> int:
    return math.prod(map(len, family[1]))
