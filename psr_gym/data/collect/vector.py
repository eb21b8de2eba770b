"""Gathering episodes from the copies of a vector environment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from psr_gym.data.episodes import Episodes
from psr_gym.data.vector import Arrivals, VectorReader, info_of

_RESET = -1


class CopyPolicy:
    """The policy of one copy, with the observation and info that it acts on next."""

    def __init__(self, choose: Callable[[Any, dict], Any], reset: Callable[[], Any] | None) -> None:
        self.choose, self.reset = choose, reset
        self.shown: tuple[Any, dict] = (None, {})


class _Tape:
    """The positions of all copies in the order that they came, at a few bytes each."""

    def __init__(self, reader: VectorReader) -> None:
        self._reader, self._data = reader, bytearray()
        self._dtype = np.dtype([
            ("copy", np.int32),
            ("action", np.int32),
            ("reward", float),
            ("terminated", bool),
            ("row", reader.seen.dtype, (reader.seen.width,)),
            ("mask", np.int8, (reader.acted.n,)),
        ])  # fmt: skip

    def add(
        self, arrivals: Arrivals, actions: Any = _RESET, rewards: Any = 0, terminated: Any = False
    ) -> None:
        entries = np.empty(len(arrivals.copies), self._dtype)
        entries["copy"], entries["row"], entries["mask"] = arrivals
        entries["action"], entries["reward"], entries["terminated"] = actions, rewards, terminated
        self._data += entries.tobytes()

    def episodes(self) -> Episodes:
        entries = np.frombuffer(self._data, self._dtype)
        positions = np.argsort(entries["copy"], kind="stable")
        is_reset = entries["action"][positions] == _RESET
        kept = ~(is_reset & np.append(is_reset[1:], True))  # A reset counts if a step follows.
        positions, is_reset = positions[kept], is_reset[kept]
        steps = positions[~is_reset]
        lengths = np.diff(np.flatnonzero(is_reset), append=len(positions)) - 1
        return Episodes(
            self._reader.seen,
            self._reader.acted,
            entries["row"][positions],
            entries["action"][steps],
            entries["reward"][steps],
            lengths,
            entries["terminated"][steps[np.cumsum(lengths) - 1]],
            entries["mask"][positions] if self._reader.masked else None,
        )


def collect_copies(
    envs: VectorEnv,
    steps: int,
    policies: Sequence[CopyPolicy],
    seed: int | None,
    rng: np.random.Generator,
    episode_steps: int,
) -> Episodes:
    """Exactly `steps` steps, copy by copy. Without policies, actions are uniform."""
    reader = VectorReader(envs)
    tape, ages = _Tape(reader), np.zeros(envs.num_envs, np.int64)

    def show(arrivals: Arrivals, info: dict) -> None:
        for copy, row in zip(arrivals.copies, arrivals.rows, strict=True) if policies else ():
            policies[copy].shown = reader.seen.unflatten(row), info_of(info, copy)

    def begin(arrivals: Arrivals, info: dict) -> None:
        tape.add(arrivals)
        ages[arrivals.copies] = 0
        show(arrivals, info)
        for copy in arrivals.copies if policies else ():
            if (reset := policies[copy].reset) is not None:
                reset()

    observations, info = envs.reset(seed=seed)
    begin(reader.reset(observations, info), info)
    while True:
        actions = _choose(reader, policies, rng)
        batch = reader.acted.unflatten(reader.acted.rows[actions])
        observations, rewards, terminated, truncated, info = envs.step(batch)
        ended = terminated | truncated
        stepped, restarted = reader.step(observations, ended, info)
        stepped = Arrivals(*(part[:steps] for part in stepped))
        copies = stepped.copies
        tape.add(stepped, actions[copies], rewards[copies], terminated[copies])
        steps -= len(copies)
        if not steps:
            return tape.episodes()
        ages[copies] += 1
        show(stepped, info)
        if len(restarted.copies):
            begin(restarted, info)
        due = (ages >= episode_steps) & ~reader.waiting
        if reader.mode == AutoresetMode.DISABLED:
            due |= ended
        if due.any():
            observations, info = envs.reset(options={"reset_mask": due})
            begin(reader.reset(observations, info, due), info)


def _choose(
    reader: VectorReader, policies: Sequence[CopyPolicy], rng: np.random.Generator
) -> np.ndarray:
    if policies:
        return np.array([
            0 if waiting else reader.acted.index(policy.choose(*policy.shown))
            for policy, waiting in zip(policies, reader.waiting, strict=True)
        ])  # fmt: skip
    if not reader.masked:
        return rng.integers(reader.acted.n, size=len(reader.masks))
    return (rng.random(reader.masks.shape) + (reader.masks != 0)).argmax(axis=1)
