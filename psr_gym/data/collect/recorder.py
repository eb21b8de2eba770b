"""Recording steps as they happen."""

import numpy as np
from gymnasium.spaces import MultiBinary

from psr_gym.data.episodes import Episodes
from psr_gym.data.readers import Reader
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, Steps, record_type

_FRESH_BYTES = 1 << 20


class Recorder:
    """Keeps the resets and steps of all copies in the order that they came, at a few bytes each.

    Args:
        observations: Whether to keep observations and masks. Returns need neither.
    """

    def __init__(self, reader: Reader, observations: bool = True) -> None:
        self._reader, self._observations = reader, observations
        sizes = reader.seen.width, reader.acted.n, reader.acted.n_amounts
        self._fresh_type = record_type(*sizes)
        narrow = record_type(*sizes, float if reader.gaps else reader.seen.dtype)
        dropped = () if observations else ("rows", "masks")
        self._type = np.dtype([field for field in narrow.descr if field[0] not in dropped])
        self._fresh, self._tape = bytearray(), bytearray()

    def add(self, steps: Steps) -> None:
        self._fresh += steps.records()
        if len(self._fresh) > _FRESH_BYTES:
            self._entries()

    def _entries(self) -> np.ndarray:
        """All that came, after the latest have been narrowed to what is kept of them."""
        fresh = np.frombuffer(self._fresh, self._fresh_type)[list(self._type.names or ())]
        self._tape += fresh.astype(self._type).tobytes()
        self._fresh = bytearray()
        return np.frombuffer(self._tape, self._type)

    def episodes(self, most_steps: int | None = None) -> Episodes:
        """The first steps that came, as episodes that stand copy by copy."""
        reader, entries = self._reader, self._entries()
        positions = _in_episodes(entries, most_steps)
        is_reset = entries["actions"][positions] == RESET
        steps = positions[~is_reset]
        lengths = np.diff(np.flatnonzero(is_reset), append=len(positions)) - 1
        ends = entries["terminated"][steps[np.cumsum(lengths) - 1]]
        taken = entries["actions"][steps], entries["rewards"][steps], lengths, ends
        if not self._observations:
            blank = np.zeros((len(positions), 1), np.int8)
            return Episodes(Layout(MultiBinary(1)), reader.acted, blank, *taken)
        rows, missing, partial = entries["rows"][positions], None, None
        if reader.gaps and (blank := np.isnan(rows)).any():
            rows, missing = np.where(blank, reader.seen.starts, rows), blank.max(axis=1)
            partial = None if blank[missing].all() else ~blank
        masks = entries["masks"][positions] if reader.masked else None
        amounts = entries["amounts"][steps] if reader.acted.n_amounts else None
        return Episodes(
            reader.seen,
            reader.acted,
            rows,
            *taken,
            masks,
            missing,
            amounts=amounts,
            partial=partial,
        )

    def episode_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the `episodes`, how many entries came before it, and its copy."""
        entries = self._entries()
        positions = _in_episodes(entries, None)
        resets = positions[entries["actions"][positions] == RESET]
        return resets, entries["copies"][resets]

    def __len__(self) -> int:
        """The number of entries: resets and steps."""
        return (
            len(self._tape) // self._type.itemsize + len(self._fresh) // self._fresh_type.itemsize
        )


def _in_episodes(entries: np.ndarray, most_steps: int | None) -> np.ndarray:
    """The entries up to a step, copy by copy, without the resets that no step follows."""
    last = np.flatnonzero(entries["actions"] != RESET)[:most_steps].max(initial=-1)
    positions = np.argsort(entries["copies"][: last + 1], kind="stable")
    is_reset = entries["actions"][positions] == RESET
    return positions[~(is_reset & np.append(is_reset[1:], True))]
