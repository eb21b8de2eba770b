"""Recording steps as they happen."""

import numpy as np
from gymnasium.spaces import MultiBinary

from psr_gym.data.episodes import Episodes
from psr_gym.data.readers import Reader
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, Steps


class Recorder:
    """Keeps the resets and steps of all copies in the order that they came, at a few bytes each.

    Args:
        observations: Whether to keep observations and masks. Returns need neither.
    """

    def __init__(self, reader: Reader, observations: bool = True) -> None:
        self._reader, self._observations = reader, observations
        self._tapes = [bytearray() for _ in Steps._fields]
        is_narrow = reader.seen.dtype.itemsize < 8 and not reader.gaps
        self._narrow_type = reader.seen.dtype if is_narrow else None

    def add(self, steps: Steps) -> None:
        copies, actions, rewards, terminated, rows, masks = self._tapes
        copies += steps.copies.tobytes()
        actions += steps.actions.tobytes()
        rewards += steps.rewards.tobytes()
        terminated += steps.terminated.tobytes()
        if self._observations:
            narrow = self._narrow_type
            rows += (steps.rows if narrow is None else steps.rows.astype(narrow)).tobytes()
            masks += steps.masks.tobytes()

    def episodes(self, most_steps: int | None = None) -> Episodes:
        """The first steps that came, as episodes that stand copy by copy."""
        reader, types = self._reader, (np.int32, np.int32, float, bool, self._narrow_type, np.int8)
        copies, actions, rewards, terminated, rows, masks = map(np.frombuffer, self._tapes, types)
        last = np.flatnonzero(actions != RESET)[:most_steps].max(initial=-1)
        positions = np.argsort(copies[: last + 1], kind="stable")
        is_reset = actions[positions] == RESET
        kept = ~(is_reset & np.append(is_reset[1:], True))  # A reset counts if a step follows.
        positions, is_reset = positions[kept], is_reset[kept]
        steps = positions[~is_reset]
        lengths = np.diff(np.flatnonzero(is_reset), append=len(positions)) - 1
        ends = terminated[steps[np.cumsum(lengths) - 1]]
        taken = actions[steps], rewards[steps], lengths, ends
        if not self._observations:
            return Episodes(
                Layout(MultiBinary(1)), reader.acted, np.zeros((len(positions), 1), bool), *taken
            )
        rows, missing = rows.reshape(-1, reader.seen.width)[positions], None
        if reader.gaps and np.isnan(rows).any():
            missing = np.isnan(rows).any(axis=1)
            rows[missing] = reader.seen.starts
        allowed = masks.reshape(-1, reader.acted.n)[positions] if reader.masked else None
        return Episodes(reader.seen, reader.acted, rows, *taken, allowed, missing)

    def episode_copies(self) -> np.ndarray:
        """The copy that played each of the `episodes`."""
        copies, actions = (np.frombuffer(tape, np.int32) for tape in self._tapes[:2])
        order = np.argsort(copies, kind="stable")
        is_reset = actions[order] == RESET
        return copies[order[:-1][is_reset[:-1] & ~is_reset[1:]]]
