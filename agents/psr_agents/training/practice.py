"""How `train` spends environment steps: exploring, and playing policies on common seeds."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from psr_agents.policy import Policy
from psr_agents.training.exploring import Explorer, Way
from psr_agents.training.wandering import Wandering
from psr_gym.data.collect.actors import Actor, RandomActor
from psr_gym.data.collect.loop import play
from psr_gym.data.collect.players import player_of
from psr_gym.data.collect.recorder import Recorder
from psr_gym.data.episodes import Episodes
from psr_gym.data.steps import Steps


class Span(NamedTuple):
    """Counts of steps: one that is enough, and one that must not be passed."""

    enough: int
    limit: int


class Practice:
    """Takes steps in an environment, counts them, and keeps them all, also if one raises.

    Attributes:
        batches: The episodes so far, in the order that they came.
        endings: The lengths of the episodes that the environment itself ended.
        deadline: The `time.monotonic()` at which all play stops.
    """

    def __init__(self, env: Any, progress: Callable[[int], None] | None) -> None:
        self.player, self._progress = player_of(env), progress
        self.batches: list[Episodes] = []
        self.endings: list[int] = []
        self._joined: tuple[tuple[int, int], Episodes] | None = None
        self.steps, self.deadline = 0, math.inf
        self._takes_seeds = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)

    def can_play(self, limit: int) -> bool:
        """Whether a step in every copy keeps the count within `limit`, and there is time."""
        return self.steps + self.player.n_copies <= limit and time.monotonic() < self.deadline

    def episodes(self, first: int) -> Episodes:
        """The batches from the `first` on, as one."""
        if self._joined is None or self._joined[0] != (first, len(self.batches)):
            joined = Episodes.concatenate(self.batches[first:])
            self._joined, rows = ((first, len(self.batches)), joined), joined.observation_rows
            # The batches become views, so that the observations are held only once.
            for at, batch in enumerate(self.batches[first:], first):
                own, rows = np.split(rows, [len(batch.observation_rows)])
                self.batches[at] = replace(batch, observation_rows=own)
        return self._joined[1]

    def explore(
        self,
        span: Span,
        rng: np.random.Generator,
        policy: Policy | Wandering | None = None,
        way: Way | None = None,
        telling: int = 1,
    ) -> None:
        """Explore in some way, around a policy if there is one. With neither, play at random.

        Args:
            telling: The steps that it takes to see an action's effects. Within the span, play goes
                on until each copy has ended an episode or taken so many.
        """
        player, (enough, limit) = self.player, span
        actor: Actor = RandomActor(player, rng) if policy is None else policy.actor(player)
        longest: Any = math.inf
        if way is not None:
            actor = Explorer(None if policy is None else actor, player, way, rng)
            longest = (
                actor.cuts if player.n_copies > 1 or way.restarts or way.routes else way.longest
            )

        def is_done() -> bool:
            if self.steps + player.n_steps < enough:
                return False
            return all(player.endings) or player.n_steps >= telling * player.n_copies

        with self._recording() as recorder:
            self._play(actor, recorder, int(rng.integers(2**31)), longest, limit, is_done)

    def compare(
        self, policies: Sequence[Policy], longest: int, span: Span, rng: np.random.Generator
    ) -> list[Episodes]:
        """Each policy's whole episodes on the same new seeds, in the order of the seeds."""
        player, n_policies = self.player, len(policies)
        actors, first_seed = [policy.actor(player) for policy in policies], int(rng.integers(2**31))
        jobs = ((seed, at) for seed in count(first_seed) for at in range(n_policies))
        resets: list[int] = []  # Where each job's episode begins in the recorder.

        def is_enough() -> bool:
            # One copy plays its seed out. Many would have to play a whole wave more for that.
            is_even = len(resets) % n_policies == 0 or player.n_copies > 1
            return self.steps >= span.enough and len(resets) >= n_policies and is_even

        with self._recording() as recorder:
            while self.can_play(span.limit) and not is_enough():
                seeds, owners = zip(*(next(jobs) for _ in range(player.n_copies)), strict=True)
                team = actors[owners[0]] if len({*owners}) == 1 else _Team(actors, np.array(owners))
                begun, seed = len(recorder), list(seeds) if self._takes_seeds else seeds[0]
                self._play(team, recorder, seed, longest, span.limit, lambda: all(player.endings))
                if not all(player.endings):  # Those that did end are the short ones.
                    break
                resets += range(begun, begun + player.n_copies)
        number_at = {start: number for number, start in enumerate(recorder.episode_starts()[0])}
        numbers = [number_at[start] for start in resets[: len(resets) // n_policies * n_policies]]
        return [
            self.batches[-1][numbers[at::n_policies]] for at in range(n_policies * bool(numbers))
        ]

    def _play(
        self,
        actor: Actor,
        recorder: Recorder,
        seed: Any,
        longest: float,
        limit: int,
        is_done: Callable[[], bool],
    ) -> None:
        player, room = self.player, limit - self.steps - self.player.n_copies
        player.episode_steps, player.steps_before, player.n_steps = longest, self.steps, 0

        def must_stop() -> bool:
            is_late = time.monotonic() > self.deadline
            return player.n_steps > 0 and (player.n_steps > room or is_late or is_done())

        try:
            play(player, actor, recorder, seed, must_stop)
        finally:
            self.steps += player.n_steps
        self.endings += player.ended_lengths

    @contextmanager
    def _recording(self) -> Iterator[Recorder]:
        recorder, before = Recorder(self.player), self.steps
        try:
            yield recorder
        finally:
            played = recorder.episodes()
            self.batches += [played] * bool(len(played))
            self.steps = before + played.n_steps
        if self._progress is not None:
            self._progress(self.steps)


class _Team(Actor):
    """Several actors, each in the copies that it owns."""

    def __init__(self, actors: Sequence[Actor], owners: np.ndarray) -> None:
        self._actors, self._owners = {owner: actors[owner] for owner in np.unique(owners)}, owners

    def observe(self, steps: Steps) -> None:
        for owner, actor in self._actors.items():
            actor.observe(steps.where(self._owners[steps.copies] == owner))

    def choose(self) -> np.ndarray:
        chosen = [actor.choose() * (self._owners == at) for at, actor in self._actors.items()]
        return np.sum(chosen, axis=0)
