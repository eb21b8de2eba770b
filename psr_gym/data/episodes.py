"""Episodes of experience, over flat arrays."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, overload

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import RESET, UNKNOWN_MASK, Steps
from psr_gym.storage import Record, Storable

_RUN_ENTRIES = 1 << 17  # Few enough to stay in the processor's cache.
_OPTIONAL = "action_masks", "missing", "missing_rewards", "amounts", "partial"


class Episode(NamedTuple):
    """One episode of T steps, in the values of its spaces or the labels of its log.

    Attributes:
        observations: The T + 1 observations, starting with that of the reset. For a `Dict` or a
            `Tuple` space, it is a dict or a tuple of such sequences.
        actions: The T actions.
        rewards: The T rewards.
        terminated: Whether the last step terminated the episode. If not, it was cut short.
        action_masks: The masks that came with the observations, of shape `(T + 1, actions)`, or
            None if there were none.
    """

    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    action_masks: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class Episodes(Storable):
    """A dataset of episodes, which learners fit and models predict.

    Get one from `collect`, `read_log`, `from_minari` or `Episodes.from_arrays`; the constructor
    takes the flat arrays below. It works like a list. An integer index gives one episode, a named
    tuple of its `observations`, `actions`, `rewards`, `terminated` and `action_masks` in your own
    values. A slice or a list of indices gives `Episodes` again.

    An episode of T steps has T + 1 *positions*, at each of which there is an observation: its
    reset, and the moment after each step. Arrays with a row for each step or for each position
    hold all the episodes end to end. A *component* is one scalar of an observation or an action.

    Attributes:
        observation_layout: The observation `space`, with its components' `names` and `labels`.
        action_layout: The same for the action space, whose actions it numbers from 0 to `n - 1`.
        observation_rows: The observations as numbers, of shape `(positions, components)`.
        action_indices: The number of each action taken, of shape `(steps,)`.
        rewards: The rewards, of shape `(steps,)`.
        lengths: The number of steps in each episode, of shape `(episodes,)`.
        terminated: Whether each episode terminated, of shape `(episodes,)`. It is False for one
            that was truncated or is still running.
        action_masks: 1 for each allowed action, of shape `(positions, actions)`, or None.
        missing: True where an observation was not recorded in full, of shape `(positions,)`, or
            None. `observation_rows` holds a placeholder for what is missing.
        origin: A dict of facts about where the episodes came from, which a learned model keeps.
        missing_rewards: True where a reward was not recorded, of shape `(steps,)`, or None.
            `rewards` holds 0 there, which no model mistakes for a reward.
        amounts: Continuous actions as they were taken, of shape `(steps, components)`, or None.
            `action_indices` then holds the nearest point of a grid.
        partial: True for each component of a `missing` observation that was recorded all the same,
            of shape `(positions, components)`, or None.

    Raises:
        ValueError: If the arrays' shapes do not fit together, a value is outside its space, or a
            reward is not finite.

    Examples:
        >>> episodes = psr_gym.Episodes.from_arrays(
        ...     observations=[[0, 1, 0, 1], [1, 0, 1]],
        ...     actions=[[0, 1, 0], [1, 1]],
        ...     rewards=[[0, 0, 1], [2, 3]],
        ... )
        >>> len(episodes), episodes.n_steps
        (2, 5)
        >>> episodes[1].observations.tolist()
        [1, 0, 1]
        >>> episodes.returns().tolist()
        [1.0, 5.0]
        >>> episodes[:1]
        Episodes(1 episodes, 3 steps, observations Discrete(2), actions Discrete(2))
    """

    observation_layout: Layout
    action_layout: ActionLayout
    observation_rows: np.ndarray
    action_indices: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    action_masks: np.ndarray | None = None
    missing: np.ndarray | None = None
    origin: Record = field(default_factory=dict)
    missing_rewards: np.ndarray | None = None
    amounts: np.ndarray | None = None
    partial: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.action_layout, ActionLayout) and isinstance(self.origin, dict)):
            raise ValueError("episodes need an ActionLayout, and a dict as their origin")
        if ((self.lengths < 1) | (self.lengths > len(self.rewards))).any():
            raise ValueError("every episode needs at least one step, and a reward for each")
        self.observation_layout.check(self.observation_rows)
        positions, seen = self.n_steps + len(self), self.observation_layout
        for name, dtype, *shape in (
            ("lengths", np.int64, len(self)),
            ("observation_rows", seen.dtype, positions, seen.width),
            ("action_indices", np.int32, self.n_steps),
            ("rewards", float, self.n_steps),
            ("terminated", bool, len(self)),
            ("action_masks", np.int8, positions, self.action_layout.n),
            ("missing", bool, positions),
            ("missing_rewards", bool, self.n_steps),
            ("amounts", self.action_layout.dtype, self.n_steps, self.action_layout.n_amounts),
            ("partial", bool, positions, seen.width),
        ):
            array = getattr(self, name)
            if array is None and name in _OPTIONAL:
                continue
            if list(array.shape) != shape:
                raise ValueError(f"{name} has shape {array.shape}, not {tuple(shape)}")
            if array.dtype.kind == "f" and np.dtype(dtype).kind != "f" and (array % 1).any():
                raise ValueError(f"{name} must be whole numbers")
            object.__setattr__(self, name, array.astype(dtype, copy=False))
        if ((self.action_indices < 0) | (self.action_indices >= self.action_layout.n)).any():
            raise ValueError(f"an action is outside {self.action_space}")
        if self.amounts is not None:
            self.action_layout.check(self.amounts)
        if not np.isfinite(self.rewards).all():
            raise ValueError("a reward is NaN or infinite")

    @classmethod
    def from_arrays(
        cls,
        observations: Sequence[Any],
        actions: Sequence[Any] | None = None,
        rewards: Sequence[Any] | None = None,
        terminated: Sequence[bool] | None = None,
        action_masks: Sequence[Any] | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
    ) -> Self:
        """Build episodes from your own lists or arrays, each with one entry for each episode.

        Args:
            observations: For each episode of T steps, its T + 1 observations, starting with that
                of the reset. For a `Dict` space, an episode is a dict of such sequences.
            actions: For each episode, its T actions. None means that there is only one action, as
                in a plain time series.
            rewards: For each episode, its T rewards. None marks all rewards as missing.
            terminated: For each episode, whether its last step terminated it. None means that all
                were cut short.
            action_masks: For each episode, T + 1 masks with 1 for each allowed action. None means
                no masks, unless the observations have an `action_mask` key.
            observation_space: The Gymnasium space of the observations. None infers an unbounded
                `Box` for floats, and for integers the smallest `Discrete` or `MultiDiscrete` that
                holds them and 0. A `Dict` or a `Tuple` space must be given.
            action_space: The space of the actions. None infers it likewise, except that a `Box` is
                bounded by the smallest and the largest action.

        Returns:
            The episodes.

        Raises:
            ValueError: If there are no episodes, an episode has no step, the lengths do not fit
                together, or a value is outside its space.
        """
        if not len(observations):
            raise ValueError("there are no episodes")
        if observation_space is None and isinstance(observations[0], dict):
            raise ValueError("observations that are dicts need an observation_space")
        _lengths(observations)
        seen = Layout(_space_of(observations) if observation_space is None else observation_space)
        rows = [seen.rows_of(episode) for episode in observations]
        lengths = np.array([len(episode) - 1 for episode in rows])
        zeros = [np.zeros(max(length, 0), np.int64) for length in lengths]
        unpaid = np.ones(sum(map(len, zeros)), bool) if rewards is None else None
        actions, rewards = (zeros if given is None else given for given in (actions, rewards))
        for name, given, expected in (
            ("actions", actions, lengths),
            ("rewards", rewards, lengths),
            ("action_masks", action_masks, lengths + 1),
        ):
            if given is not None and _lengths(given) != expected.tolist():
                raise ValueError(
                    f"the lengths of {name} do not fit the observations: an episode of T steps "
                    "has T + 1 observations and action masks, and T actions and rewards"
                )
        acted = ActionLayout(_space_of(actions, True) if action_space is None else action_space)
        taken = acted.rows_of(np.concatenate(actions))
        masks = None if action_masks is None else np.vstack([*map(acted.masks, action_masks)])
        return cls(
            seen,
            acted,
            np.concatenate(rows),
            acted.indices(taken),
            np.concatenate(rewards, axis=None).astype(float),
            lengths,
            np.zeros(len(rows), bool) if terminated is None else np.asarray(terminated, bool),
            acted.masks_shown(seen, np.concatenate(rows)) if masks is None else masks,
            missing_rewards=unpaid,
            amounts=taken if acted.n_amounts else None,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join several datasets into one.

        Args:
            parts: `Episodes` with the same spaces and labels.

        Returns:
            All their episodes in order, with the `origin` of the first part.

        Raises:
            ValueError: If `parts` is empty, or the parts differ in their spaces or labels. Read
                further logs with `read_log(..., like=...)` to give them the same labels.
        """
        if not len(parts):
            raise ValueError("there are no episodes")
        first = parts[0]
        seen, acted = first.observation_layout, first.action_layout
        for part in parts:
            for own, other in (seen, part.observation_layout), (acted, part.action_layout):
                relabelled = own.labels != other.labels and (own.relabelled or other.relabelled)
                if relabelled or own.swaps_columns_of(other):
                    advice = "or columns in another order; use read_log(..., like=...)"
                    raise ValueError(f"the logs have different {own.role} labels, {advice}")
                own.order_in(other)
        parts = [part.in_order_of(seen) for part in parts]
        if texts := [text for part in parts for text in part.observation_layout.texts.values()]:
            seen = Layout(seen.space, seen.names, seen.labels, seen.whole, texts)
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("observation_rows", "action_indices", "rewards", "lengths", "terminated")
        }
        if any(part.action_masks is not None for part in parts):
            arrays["action_masks"] = np.concatenate([part.allowed for part in parts])
        if any(part.missing is not None for part in parts):
            arrays["missing"] = np.concatenate([~part.observed for part in parts])
        if any(part.partial is not None for part in parts):
            arrays["partial"] = np.concatenate([part.recorded for part in parts])
        if any(part.missing_rewards is not None for part in parts):
            arrays["missing_rewards"] = np.concatenate([~part.rewarded for part in parts])
        if acted.n_amounts:
            arrays["amounts"] = np.concatenate([part.action_rows() for part in parts])
        return cls(seen, acted, origin=first.origin, **arrays)

    def in_order_of(self, layout: Layout) -> Self:
        """Reorder the observation's components, for a `Dict` that lists its keys differently.

        Args:
            layout: The `observation_layout` whose order to take.

        Returns:
            The same episodes with their components in that order.

        Raises:
            ValueError: If the layout describes another space.
        """
        own = self.observation_layout
        if (order := layout.order_in(own)) is None:
            return self
        layout = Layout(layout.space, layout.names, layout.labels, layout.whole, own.texts.values())
        rows = self.observation_rows.take(order, axis=1)
        partial = None if self.partial is None else self.partial[:, order]
        return replace(self, observation_layout=layout, observation_rows=rows, partial=partial)

    def with_observations(self, rows: np.ndarray, space: spaces.Space) -> Self:
        """Replace the observations, and keep the actions, rewards and masks.

        Args:
            rows: The new observations, of shape `(positions, components)`.
            space: The space of the new observations.

        Returns:
            New episodes, in which no observation is missing and `origin` is empty.
        """
        seen = {"observation_layout": Layout(space), "observation_rows": rows}
        return replace(self, missing=None, partial=None, origin={}, **seen)  # type: ignore[arg-type]

    @property
    def observation_space(self) -> spaces.Space:
        """The Gymnasium space of the observations."""
        return self.observation_layout.space

    @property
    def action_space(self) -> spaces.Space:
        """The Gymnasium space of the actions."""
        return self.action_layout.space

    @property
    def n_steps(self) -> int:
        """The total number of steps. `len(episodes)` is the number of episodes."""
        return int(self.lengths.sum())

    @cached_property
    def first_steps(self) -> np.ndarray:
        """The index of each episode's first step, in arrays that have a row for each step."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def first_positions(self) -> np.ndarray:
        """The index of each episode's reset, in arrays that have a row for each position."""
        return self.first_steps + np.arange(len(self))

    @property
    def step_positions(self) -> np.ndarray:
        """For each step, the position at which its action was chosen. Its result is at the next."""
        return ranges(self.first_positions, self.lengths)

    @property
    def terminal_steps(self) -> np.ndarray:
        """For each step, whether it terminated its episode."""
        flags = np.zeros(self.n_steps, bool)
        flags[np.cumsum(self.lengths) - 1] = self.terminated
        return flags

    @property
    def allowed(self) -> np.ndarray:
        """The action masks, of shape `(positions, actions)`, or all ones if there are none."""
        if self.action_masks is not None:
            return self.action_masks
        return np.broadcast_to(np.int8(1), (len(self.observation_rows), self.action_layout.n))

    @property
    def observed(self) -> np.ndarray:
        """For each position, whether its whole observation was recorded."""
        return np.ones(len(self.observation_rows), bool) if self.missing is None else ~self.missing

    @property
    def recorded(self) -> np.ndarray:
        """Whether each component was recorded at each position, as `(positions, components)`."""
        whole = np.broadcast_to(self.observed[:, None], self.observation_rows.shape)
        return whole if self.partial is None else whole | self.partial

    def shows(self, components: Sequence[int]) -> np.ndarray:
        """Find the positions at which certain components were all recorded.

        Args:
            components: The numbers of the components.

        Returns:
            Booleans of shape `(positions,)`.
        """
        if self.partial is None or not len(components):
            return self.observed
        return self.observed | self.partial[:, components].all(axis=1)

    def readings(self, components: Any) -> np.ndarray:
        """Get some components of every observation, with NaN for what was not recorded.

        Args:
            components: A list of the components' numbers, or a slice.

        Returns:
            Floats of shape `(positions, components)`.
        """
        return np.where(
            self.recorded[:, components], self.observation_rows[:, components].astype(float), np.nan
        )

    @property
    def current_positions(self) -> np.ndarray:
        """For each episode, the position from which a forecast starts.

        It is the last position, or the one before it if the last step's result is not recorded yet.
        """
        lasts = self.first_positions + self.lengths
        return lasts - ~self.recorded[lasts].any(axis=1)

    @property
    def inputs(self) -> list[int]:
        """The numbers of the components that `read_log` took as `inputs`, not to be predicted."""
        names, marked = self.observation_layout.names, self.origin.get("log", {}).get("inputs", ())
        return [at for at, name in enumerate(names) if name in marked]

    @property
    def rewarded(self) -> np.ndarray:
        """For each step, whether its reward was recorded."""
        unknown = self.missing_rewards
        return np.ones(self.n_steps, bool) if unknown is None else ~unknown

    def action_rows(self, steps: Any = slice(None)) -> np.ndarray:
        """Get the actions as rows of numbers.

        Args:
            steps: A slice or an array of the steps' indices. The default takes all steps.

        Returns:
            An array of shape `(steps, components of the action)`.
        """
        if self.amounts is not None:
            return self.amounts[steps]
        return self.action_layout.rows[self.action_indices[steps]]

    def as_steps(self, width: int = 0) -> Iterator[tuple[slice, Steps]]:
        """Replay the episodes a chunk at a time, in the form that `Tracker.update` takes.

        Args:
            width: How many numbers the caller computes for each position. A larger width gives
                shorter chunks, so that the work stays in the processor's cache.

        Yields:
            A slice of the positions, and their resets and steps as if in one environment.
        """
        widths = width + self.observation_layout.width + self.action_layout.n
        size, resets = max(256, _RUN_ENTRIES // widths), self.first_positions
        ends = (resets + self.lengths)[self.terminated]
        for start in range(0, len(self.observation_rows), size):
            run = slice(start, start + size)
            rows = self.observation_rows[run].astype(float, order="C")
            if self.missing is not None:
                kept = False if self.partial is None else self.partial[run]
                np.copyto(rows, np.nan, where=self.missing[run, None] > kept)
            masks = np.full((len(rows), self.action_layout.n), UNKNOWN_MASK, np.int8)
            if self.action_masks is not None:
                masks[:] = self.action_masks[run]
            begun, stop = resets.searchsorted([start, run.stop])
            is_step, terminated = np.ones(len(rows), bool), np.zeros(len(rows), bool)
            is_step[resets[begun:stop] - start] = False
            terminated[ends[slice(*ends.searchsorted([start, run.stop]))] - start] = True
            taken = slice(start - begun, start + len(rows) - stop)
            actions, rewards = np.full(len(rows), RESET, np.int32), np.zeros(len(rows))
            actions[is_step], rewards[is_step] = self.action_indices[taken], self.rewards[taken]
            if self.missing_rewards is not None:
                rewards[np.flatnonzero(is_step)[self.missing_rewards[taken]]] = np.nan
            amounts = None
            if self.action_layout.n_amounts:
                amounts = np.zeros((len(rows), self.action_layout.n_amounts))
                amounts[is_step] = self.action_rows(taken)
            copies = np.zeros_like(actions)
            yield run, Steps(copies, actions, rewards, terminated, rows, masks, amounts)

    def all_steps(self) -> Steps:
        """Return all that `as_steps` yields as one chunk."""
        parts = zip(*(steps for _, steps in self.as_steps()), strict=True)
        return Steps(*(np.concatenate(part) for part in parts if part[0] is not None))

    def returns(self, discount: float = 1.0) -> np.ndarray:
        """Compute each episode's return. Missing rewards count as 0.

        Args:
            discount: The discount factor. An episode's first reward is not discounted, and the
                default of 1 gives the plain sum.

        Returns:
            The returns, of shape `(episodes,)`.
        """
        checks.real_number("discount", discount, high=1)
        times = np.arange(self.n_steps) - np.repeat(self.first_steps, self.lengths)
        return np.add.reduceat(self.rewards * discount**times, self.first_steps)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Episode]:
        return map(self._episode, range(len(self)), self.first_steps, strict=True)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Episode | Self:
        if isinstance(index, int | np.integer):
            return self._episode(range(len(self))[index], self.first_steps[index])
        chosen = np.arange(len(self))[index]
        return self._select(chosen, self.lengths[chosen])

    def beginnings(self, lengths: np.ndarray) -> Self:
        """Keep only the first steps of each episode.

        Args:
            lengths: The most steps to keep of each episode, of shape `(episodes,)`.

        Returns:
            The shortened episodes, without those that have no step left.
        """
        lengths = np.minimum(lengths, self.lengths)
        return self._select(np.flatnonzero(lengths), lengths[lengths != 0])

    def stretches(self, steps: int) -> Self:
        """Cut long episodes into shorter ones.

        Args:
            steps: The length of each piece. An episode's last piece may be shorter.

        Returns:
            The pieces, each as an episode.
        """
        counts = -(-self.lengths // checks.whole_number("steps", steps))
        chosen, skip = np.repeat(np.arange(len(self)), counts), steps * ranges(0 * counts, counts)
        return self._select(chosen, np.minimum(self.lengths[chosen] - skip, steps), skip)

    def latest(self, steps: int) -> Self:
        """Keep only the most recent episodes.

        Args:
            steps: How many of the last steps to cover.

        Returns:
            The whole episodes that contain those steps.
        """
        return self[self.first_steps + self.lengths > self.n_steps - steps]

    def where(self, steps: np.ndarray) -> Self:
        """Keep only certain steps.

        Args:
            steps: Booleans of shape `(n_steps,)`, True for each step to keep.

        Returns:
            An episode for each unbroken run of kept steps within an episode.
        """
        flags = np.insert(steps, self.first_steps, False).astype(np.int8)
        begins, ends = np.flatnonzero(np.diff(flags, append=0)).reshape(-1, 2).T
        chosen = self.first_positions.searchsorted(begins, "right") - 1
        return self._select(chosen, ends - begins, begins - self.first_positions[chosen])

    def _select(self, chosen: np.ndarray, lengths: np.ndarray, skip: np.ndarray | int = 0) -> Self:
        steps = ranges(self.first_steps[chosen] + skip, lengths)
        positions = ranges(self.first_positions[chosen] + skip, lengths + 1)
        return replace(
            self,
            observation_rows=self.observation_rows[positions],
            action_indices=self.action_indices[steps],
            rewards=self.rewards[steps],
            lengths=lengths,
            terminated=self.terminated[chosen] & (skip + lengths == self.lengths[chosen]),
            action_masks=None if self.action_masks is None else self.action_masks[positions],
            missing=None if self.missing is None else self.missing[positions],
            partial=None if self.partial is None else self.partial[positions],
            missing_rewards=None if self.missing_rewards is None else self.missing_rewards[steps],
            amounts=None if self.amounts is None else self.amounts[steps],
        )

    def _episode(self, number: Any, first_step: Any) -> Episode:
        steps = slice(first_step, first_step + self.lengths[number])
        positions = slice(steps.start + number, steps.stop + number + 1)
        return Episode(
            self.observation_layout.value_of(self.observation_rows[positions]),
            self.action_layout.value_of(self.action_rows(steps)),
            self.rewards[steps],
            bool(self.terminated[number]),
            None if self.action_masks is None else self.action_masks[positions],
        )

    @property
    def shape(self) -> tuple[int]:
        """The tuple `(len(episodes),)`, which lets scikit-learn's splitters index the episodes."""
        return (len(self),)

    def __repr__(self) -> str:
        return (
            f"Episodes({len(self):,} episodes, {self.n_steps:,} steps, "
            f"observations {self.observation_space}, actions {self.action_space})"
        )

    def to_record(self) -> Record:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def require_episodes(episodes: object) -> None:
    if not isinstance(episodes, Episodes) or not len(episodes):
        raise ValueError(
            f"expected Episodes in memory, with at least one step, not {episodes!r:.60}"
        )


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`lengths[i]` consecutive integers from each `starts[i]`, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def _lengths(episodes: Sequence[Any]) -> list[int]:
    if not all(isinstance(episode, Sized) for episode in episodes):
        raise ValueError("give a list with one array per episode, also for a single episode")
    return [len(episode) for episode in episodes]


def _space_of(episodes: Sequence[Any], bounded: bool = False) -> spaces.Space:
    if min(_lengths(episodes)) == 0:
        raise ValueError("every episode needs at least one step")
    values = np.concatenate(episodes)
    if values.dtype.kind == "f" and bounded:
        low, high = (np.asarray(end, float) for end in (values.min(axis=0), values.max(axis=0)))
        return spaces.Box(low, high, values.shape[1:], np.float64)
    if values.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)
    if values.dtype.kind not in "biu":
        raise ValueError(f"values must be numbers, not {values.dtype}; read_log reads labels")
    values = values.astype(np.int64)
    low, high = values.min(axis=0, initial=0), values.max(axis=0, initial=0)
    if values.ndim == 1:
        return spaces.Discrete(int(high - low + 1), start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)
