"""Actions as indices, and action masks in every convention as a flag per action."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.spaces import INTEGERS, Layout
from psr_gym.jit import kernel

MAX_ACTIONS = 4_096
_GRID_LEVELS = (17, 11, 7, 5, 3, 3)  # By dimensions; odd, so that the middle is among them.
_SCATTERED_POINTS = 1_024  # Stand for a Box of more dimensions, whose grid would be too large.


class TextAction(str):
    """A log's name for an action. As an index it is that name's place among the labels."""

    place: int

    @classmethod
    def at(cls, place: int, name: str) -> Self:
        action = cls(name)
        action.place = place
        return action

    def __index__(self) -> int:
        return self.place


class ActionLayout(Layout):
    """An action space whose values are numbered from 0 to `n - 1` in row-major order.

    In a continuous one, the numbers stand for the points of a grid, and any other action has the
    number of the nearest point. Its own values are then kept as *amounts*.

    Attributes:
        shape: That of the grid of actions.
        n_amounts: The number of continuous components.
    """

    role = "action"

    def __init__(self, space: spaces.Space, *arguments: Any, **keywords: Any) -> None:
        super().__init__(space, *arguments, **keywords)
        leaf, self.shape, self.n_amounts = self.leaves[0], tuple(self.sizes.tolist()), 0
        if leaf.path or leaf.kind == "text":
            raise ValueError(
                f"the action space {space} is not Discrete, MultiDiscrete, MultiBinary or Box"
            )
        if leaf.kind == "real":
            if not np.isfinite(leaf.ends).all():
                raise ValueError(f"the action space {space} needs finite bounds")
            levels = _GRID_LEVELS[self.width - 1 : self.width] * self.width
            self.shape, self.n_amounts = levels or (_SCATTERED_POINTS,), self.width
        self.n = math.prod(self.shape)
        if not 0 < self.n <= MAX_ACTIONS:
            raise ValueError(f"the action space {space} has more than {MAX_ACTIONS:,} actions")

    @cached_property
    def places(self) -> np.ndarray:
        """(actions, axes): where each action stands on the grid."""
        return np.column_stack(np.unravel_index(np.arange(self.n), self.shape))

    @cached_property
    def fractions(self) -> np.ndarray:
        """(actions, components): how far each value lies from its lowest to its highest."""
        if len(self.shape) == self.width:
            return self.places / np.maximum(np.subtract(self.shape, 1), 1)
        checks.allocation("the grid of actions", self.n, self.width)
        # The legacy generator's stream is frozen, so a stored policy keeps its actions.
        points = np.random.RandomState(0).randint(3, size=(self.n, self.width)) / 2
        points[:3] = np.array([0.5, 0, 1])[:, None]
        return points

    @cached_property
    def rows(self) -> np.ndarray:
        """Every action as a row, in order."""
        if not self.n_amounts:
            return self.places + self.starts
        low, high = self.leaves[0].ends
        return (
            np.clip(low + (high - low) * self.fractions, low, high).astype(self.dtype).astype(float)
        )

    @cached_property
    def _values(self) -> Any:
        values = self.value_of(self.rows)
        if not isinstance(self.space, spaces.Discrete):
            return values
        listed = enumerate(values.tolist())
        return [TextAction.at(at, each) if isinstance(each, str) else each for at, each in listed]

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {_key(action): index for index, action in enumerate(self._values)}

    def value(self, index: int) -> Any:
        """The action with this index, as the environment or the log spells it."""
        values = self._values
        return values[index] if type(values) is list else values[index, ...].copy()

    def index(self, action: Any) -> int:
        if self.n_amounts:
            return int(self.indices(self.row(action))[0])
        index = self._indices.get(action if isinstance(action, INTEGERS) else _key(action))
        if index is None:
            raise ValueError(f"the action {action!s:.60} is outside {self._expected}")
        return index

    def indices(self, rows: np.ndarray) -> np.ndarray:
        if self.n_amounts:
            low, high = self.leaves[0].ends
            return _nearest((rows - low) / np.where(high > low, high - low, 1), self.fractions)
        digits = (rows - self.starts).astype(np.intp)
        return np.ravel_multi_index(tuple(digits.T), self.sizes).astype(np.int32)

    def masks(self, masks: Any, by_component: bool = False) -> np.ndarray:
        """(masks, actions) int8 flags, from a batch of masks in any convention.

        A mask is a flag per action, the flags of each component's values end to end, or what the
        space's `sample` takes. Where its length fits both of the first two, `by_component` says
        which it is.
        """
        if self._is_plain(masks, 2, by_component):
            return masks.astype(np.int8, order="C")
        if not (isinstance(masks, np.ndarray) and masks.dtype != object):
            if all(map(_is_nested, masks)):
                masks, by_component = [_end_to_end(mask) for mask in masks], True
            masks = np.array(list(masks))
        flags = masks.reshape(len(masks), math.prod(masks.shape[1:]))
        if isinstance(self.space, spaces.MultiBinary) and flags.shape[1] == self.width:
            flags = np.stack([flags != 1, flags != 0], axis=2)  # 0 or 1 fixes a bit, 2 frees it.
            flags, by_component = flags.reshape(len(masks), -1), True
        if flags.dtype != bool and ((flags != 0) & (flags != 1)).any():
            raise ValueError("an action mask holds 1 or True where allowed, and else 0 or False")
        if flags.shape[1] == self.sizes.sum() and (by_component or flags.shape[1] != self.n):
            flags = flags[:, self._places].all(axis=2)
        if flags.shape[1] != self.n:
            raise ValueError(f"an action mask of shape {masks.shape[1:]} does not fit {self.space}")
        return flags.astype(np.int8, order="C")

    def mask(self, mask: Any, by_component: bool = False) -> np.ndarray:
        """`masks` for one, which may be the very array that was given."""
        return (
            mask if self._is_plain(mask, 1, by_component) else self.masks([mask], by_component)[0]
        )

    def _is_plain(self, flags: Any, ndim: int, by_component: bool) -> bool:
        """Whether these are int8 or boolean flags, one for each action."""
        fits = type(flags) is np.ndarray and flags.ndim == ndim and flags.shape[-1] == self.n
        return fits and flags.dtype.char in "b?" and not (by_component and self.width > 1)

    def masks_shown(self, seen: Layout, rows: np.ndarray) -> np.ndarray | None:
        """The masks that observations hold under the key "action_mask", if they have it."""
        columns = seen.mask_columns
        return None if columns is None else self.masks(rows[:, columns], by_component=True)

    def component_flags(self, mask: np.ndarray) -> np.ndarray:
        """The flags of each component's values end to end, from a flag per action."""
        if self.width == 1 or self.n_amounts:
            return mask != 0
        return np.bincount(self._places[mask != 0].ravel(), minlength=self.sizes.sum()) > 0

    @cached_property
    def _places(self) -> np.ndarray:
        """(actions, components): where each action's values stand among the components' flags."""
        return self.rows - self.starts + np.cumsum(self.sizes) - self.sizes


def _key(action: Any) -> Any:
    values = np.array(action, object).ravel().tolist()
    return values[0] if len(values) == 1 else tuple(values)


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple) and not all(map(np.isscalar, mask))


def _end_to_end(mask: Any) -> np.ndarray:
    return np.concatenate([*map(_end_to_end, mask)]) if _is_nested(mask) else np.ravel(mask)


@kernel
def _nearest(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    nearest = np.zeros(len(rows), np.int32)
    for row in range(len(rows)):
        least = np.inf
        for point in range(len(points)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (rows[row, axis] - points[point, axis]) ** 2
            if distance < least:
                least, nearest[row] = distance, point
    return nearest


@kernel
def best_allowed(values: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For each row, the best action that its mask allows; the best of all, if it allows none."""
    best = np.zeros(len(values), np.int32)
    for row in range(len(values)):
        for action in range(1, values.shape[1]):
            rival = masks[row, action] != 0, values[row, action]
            if rival > (masks[row, best[row]] != 0, values[row, best[row]]):
                best[row] = action
    return best


@kernel
def draw_allowed(uniforms: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For each mask, a uniform draw among the actions that it allows; among all, if none."""
    drawn = np.empty(len(masks), np.int32)
    for row in range(len(masks)):
        n_allowed = 0
        for action in range(masks.shape[1]):
            n_allowed += masks[row, action] != 0
        left = int(uniforms[row] * (n_allowed or masks.shape[1]))
        for action in range(masks.shape[1]):
            left -= masks[row, action] != 0 or n_allowed == 0
            if left < 0:
                drawn[row] = action
                break
    return drawn
