"""Statistics as a table that one kernel runs."""

import zlib
from collections.abc import Sequence

import numpy as np

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, Steps
from psr_gym.jit import inner_kernel, kernel
from psr_gym.trackers.history.statistics import EXACT, Kind, Statistic

MAX_MEMORY = 1 << 24  # Numbers, for one copy of an environment.
_FAR_OFF = 100  # Readings so many ranges from zero count from their middle, for float32's sake.
# The columns of a node. Inputs are the numbers of earlier nodes, or -1.
_KIND, _OF, _OTHER, _WHEN, _SINCE, _PER, _AT, _SLOTS, _CELLS, _PLACE, _LOOKUP, _VARIES = range(12)


class Program:
    """Computes some statistics, and each part that they share only once.

    Args:
        fences: (2, components), beyond which a continuous reading is clipped.

    Attributes:
        nodes: The number of each statistic and of each of its parts.
        varies: For each node, whether it has a value per action.
    """

    def __init__(
        self, statistics: Sequence[Statistic], seen: Layout, acted: ActionLayout, fences: np.ndarray
    ) -> None:
        self.nodes: dict[Statistic, int] = {}
        self._seen, self._acted, self.size = seen, acted, 0
        self._rows: list[list[int]] = []
        self._lookups = [np.arange(acted.n)]
        for statistic in statistics:
            self._add(statistic)
        checks.within_limit("the numbers that a history keeps", self.size, MAX_MEMORY)
        table = np.array(self._rows, np.int64).reshape(-1, _VARIES + 1)
        self.varies = table[:, _VARIES].copy()
        numbers = np.array([node.number for node in self.nodes], float)
        # A discrete component's weight in the hash goes by its key, however a Dict lists it.
        keys = [(leaf.path, at) for leaf in seen.leaves for at in range(leaf.size)]
        weights = np.array([zlib.crc32(repr(key).encode()) | 1 for key in keys])
        middles = fences.mean(axis=0)
        origins = np.where(np.abs(middles) > _FAR_OFF * np.ptp(fences, axis=0), middles, 0)
        readings = np.vstack([fences, weights * (seen.sizes > 0), origins])
        self.tables = table, numbers, np.array(self._lookups, float), readings

    def _add(self, node: Statistic | None) -> int:
        if node is None or node in self.nodes:
            return -1 if node is None else self.nodes[node]
        inputs = [self._add(part) for part in node.inputs]
        varying = [at >= 0 and self._rows[at][_VARIES] for at in inputs]
        self._check(node, any(varying[:-1] if node.kind >= Kind.LAG else varying[2:]))
        cells = int(node.kind >= Kind.LAG)
        if node.kind in (Kind.LAG, Kind.STACK, Kind.QUEUE):
            cells = checks.whole_number("a memory's length", int(node.number), 0, MAX_MEMORY) + 1
        varies = any(varying) or node.kind == Kind.CONSIDERED
        memory = [node.slots, cells, self.size]
        self._rows.append([node.kind, *inputs, *memory, self._lookup(node), varies])
        self.size += node.slots * (cells + 2) * bool(cells)
        self.nodes[node] = len(self.nodes)
        return self.nodes[node]

    def _check(self, node: Statistic, misuses_a_choice: bool) -> None:
        checks.whole_number("a statistic's slots", node.slots, 1, MAX_MEMORY)
        checks.real_number("a statistic's number", node.number, -np.inf)
        if node.kind in (Kind.READING, Kind.ACTION_PART):
            width = (self._seen if node.kind == Kind.READING else self._acted).width
            checks.whole_number("a statistic's component", int(node.number), 0, width - 1)
        if node.kind == Kind.TRACE:
            checks.real_number("a trace's rate", node.number, high=1)
        needed = (node.kind >= Kind.POINTED) + (node.kind in (Kind.EQUAL, Kind.DIFFERENCE))
        if None in node.inputs[:needed] or misuses_a_choice:
            raise ValueError(f"a statistic of the kind {node.kind.name} has the wrong inputs")

    def _lookup(self, node: Statistic) -> int:
        """The number of a row that gives the node's value for each action."""
        acted = self._acted
        if node.kind == Kind.ACTION_PART:
            self._lookups.append(acted.rows[:, int(node.number)])
        elif node.offset:
            moved = acted.places + np.reshape(node.offset, len(acted.shape))
            indices = np.ravel_multi_index(tuple(moved.T), acted.shape, "clip")
            self._lookups.append(np.where((acted.places[indices] == moved).all(1), indices, np.nan))
        else:
            return 0
        return len(self._lookups) - 1

    def start(self, n_copies: int) -> np.ndarray:
        return np.zeros((n_copies, self.size))

    def run(self, memory: np.ndarray, steps: Steps, taken: np.ndarray) -> np.ndarray:
        """(nodes, entries): the values after each entry, for the action that is taken next."""
        starts = np.arange(len(self.nodes) + 1)
        return evaluate(*self.tables, starts, memory, *arguments(steps, taken[:, None]))


def arguments(steps: Steps, considered: np.ndarray) -> tuple[np.ndarray, ...]:
    """What the kernel reads of some steps, and the actions to consider after each."""
    return *steps[:3], steps.rows, steps.amounts_or_empty, considered


@kernel
def evaluate(
    table: np.ndarray,
    numbers: np.ndarray,
    lookups: np.ndarray,
    readings: np.ndarray,
    starts: np.ndarray,
    memory: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    rows: np.ndarray,
    amounts: np.ndarray,
    considered: np.ndarray,
) -> np.ndarray:
    """The values of all nodes at all entries. Node i fills the rows `starts[i]:starts[i + 1]`,
    one for each column of `considered`, whose last row also serves the entries past it."""
    values = np.empty((starts[-1], len(copies)), np.float32)
    for node in range(len(table)):
        kind, number, first = table[node, _KIND], numbers[node], starts[node]
        if kind >= Kind.LAG:
            _remember(table[node], number, first, starts, memory, copies, actions, values)
            continue
        of, other, lookup = table[node, _OF], table[node, _OTHER], table[node, _LOOKUP]
        of_varies, other_varies = table[of, _VARIES], table[other, _VARIES]
        for choice in range(starts[node + 1] - first):
            of_row, other_row = (
                starts[of] + choice * of_varies,
                starts[other] + choice * other_varies,
            )
            for at in range(len(copies)):
                value = values[of_row, at] if kind >= Kind.POINTED else 1.0
                if kind in (Kind.READING, Kind.POINTED):
                    column = number + value * (kind == Kind.POINTED)
                    value = np.nan
                    if 0 <= column < rows.shape[1]:
                        place = int(column)
                        value = rows[at, place]
                        if readings[2, place] and abs(value) >= EXACT:
                            value %= EXACT
                        elif not np.isnan(value):
                            value = min(max(value, readings[0, place]), readings[1, place])
                            value -= readings[3, place]
                elif kind == Kind.SYMBOL:
                    value = _symbol(rows, at, readings)
                elif kind == Kind.CONSIDERED:
                    value = lookups[lookup, considered[min(at, len(considered) - 1), choice]]
                elif kind <= Kind.REWARD and actions[at] == RESET:
                    value = np.nan
                elif kind == Kind.REWARD:
                    value = rewards[at]
                elif kind == Kind.ACTION_PART and len(amounts):
                    value = amounts[at, int(number)]
                elif kind <= Kind.ACTION_PART:
                    value = lookups[lookup, actions[at]]
                elif kind == Kind.DIFFERENCE:
                    value -= values[other_row, at]
                elif kind >= Kind.IS:
                    wanted = values[other_row, at] if kind == Kind.EQUAL else np.float32(number)
                    is_met = (value == wanted) != (kind == Kind.IS_NOT)
                    value = np.nan if np.isnan(value + wanted) else 1.0 * is_met
                values[first + choice, at] = value
    return values


@inner_kernel
def _remember(
    node: np.ndarray,
    number: float,
    first: int,
    starts: np.ndarray,
    memory: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    values: np.ndarray,
) -> None:
    """Run one node that has a memory. For each slot, that holds how many values came and how
    many were popped, and then the slots' cells, which for several values are a ring."""
    kind, slots, cells, place = node[_KIND], node[_SLOTS], node[_CELLS], node[_PLACE]
    of, other, when, since, per, read = node[_OF : _AT + 1]
    n_choices = 1 if not node[_VARIES] else starts[read + 1] - starts[read]
    for at in range(len(copies)):
        copy, value = copies[at], float(values[starts[of], at])
        if actions[at] == RESET or (since >= 0 and values[starts[since], at] == 1):
            for cell in range(place, place + 2 * slots):
                memory[copy, cell] = 0
        slot = 0 if per < 0 else _slot(values[starts[per], at], slots)
        is_open = slot >= 0 and (when < 0 or values[starts[when], at] == 1)
        counted, own = place + slot, place + 2 * slots + slot * cells
        count, popped = int(memory[copy, counted]) if slot >= 0 else 0, np.nan
        if is_open and kind == Kind.LAG and count and np.isnan(value):
            value = memory[copy, own + (count - 1) % cells]  # A gap must not shift the others.
        if is_open and not np.isnan(value):
            if kind == Kind.LAG or kind >= Kind.STACK or not count:
                memory[copy, own + (count % cells if cells > 1 else 0)] = value
            elif kind == Kind.SUM:
                memory[copy, own] += value
            elif kind != Kind.FIRST:
                rate = max(1 / (count + 1), number * (kind == Kind.TRACE))
                memory[copy, own] += rate * (value - memory[copy, own])
            memory[copy, counted] += 1
        elif kind >= Kind.STACK and slot >= 0 and (other < 0 or values[starts[other], at] == 1):
            gone = max(int(memory[copy, counted + slots]), count - cells)
            if gone < count:
                popped = memory[copy, own + (count - 1 if kind == Kind.STACK else gone) % cells]
                memory[copy, counted] -= kind == Kind.STACK
                memory[copy, counted + slots] = gone + (kind == Kind.QUEUE)
        for choice in range(n_choices):
            if read >= 0:
                slot = _slot(values[starts[read] + choice, at], slots)
            shown, count = popped, int(memory[copy, place + slot]) if slot >= 0 else 0
            if kind < Kind.STACK and count >= cells:
                ring = count % cells if cells > 1 else 0
                shown = memory[copy, place + 2 * slots + slot * cells + ring]
            elif kind == Kind.SUM and slot >= 0:
                shown = 0.0
            values[first + choice, at] = shown


@inner_kernel
def _symbol(rows: np.ndarray, row: int, readings: np.ndarray) -> float:
    code, n_missing = 0, 0
    for place in range(rows.shape[1]):
        value, weight = rows[row, place], readings[2, place]
        n_missing += np.isnan(value) & (weight > 0)
        code += int(value if abs(value) < 2**62 else 0) * int(weight)
    return np.nan if n_missing else code % EXACT


@inner_kernel
def _slot(key: float, slots: int) -> int:
    if not abs(key) <= EXACT:
        return -1
    return int(key) if 0 <= key < slots else int(key) % slots
