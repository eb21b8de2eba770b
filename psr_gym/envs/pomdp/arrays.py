"""The exact model of a tabular environment, as arrays."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from psr_gym.checks import real_number, whole_number

MAX_TABLE_ENTRIES = 2**27  # 1 GiB of float64


@dataclass(frozen=True, eq=False, repr=False)
class POMDP:
    """A partially observable Markov decision process (POMDP), given exactly as arrays.

    Action `a` takes the hidden state `s` to `s2`, which then shows observation `o`. `TabularEnv`
    simulates it, and `PSR.from_pomdp` gives its exact belief. The probabilities and rewards become
    read-only float64 views of the arrays that are given.

    Args:
        transitions: The probability of the next state, indexed `[a, s, s2]`.
        emissions: The probability of the observation, indexed `[a, s2, o]`.
        rewards: The reward, indexed `[a, s, s2, o]`, or any array that broadcasts to that shape.
        start: The probability of starting in each state, indexed `[s]`.
        reset_emissions: The probability of the observation that `reset` shows, indexed `[s, o]`.
        action_masks: 1 where an action is allowed, indexed `[s, a]`. None allows every action.
        discount: The problem's discount factor, from 0 to 1. The simulator does not use it.
        state_names: A name for each state. By default, the states' indices are their names.
        action_names: A name for each action, with the same default.
        observation_names: A name for each observation, with the same default.

    Raises:
        ValueError: If the shapes do not fit together, a distribution does not sum to 1, a reward
            is not finite, or a state allows no action.

    Examples:
        Action 0 stays and action 1 swaps two states, which a noisy sensor tells apart.

        >>> from psr_gym.envs.pomdp import POMDP
        >>> stay, sensor = np.eye(2), np.array([[0.8, 0.2], [0.2, 0.8]])
        >>> POMDP(
        ...     transitions=np.array([stay, stay[::-1]]),
        ...     emissions=np.array([sensor, sensor]),
        ...     rewards=np.array([[0.0], [1.0]]),  # By the state reached
        ...     start=np.array([0.5, 0.5]),
        ...     reset_emissions=sensor,
        ... )
        POMDP(2 states, 2 actions, 2 observations)
    """

    transitions: np.ndarray
    emissions: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    reset_emissions: np.ndarray
    action_masks: np.ndarray | None = None
    discount: float = 0.95
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    observation_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if np.ndim(self.emissions) != 3 or 0 in np.shape(self.emissions):
            raise ValueError("emissions must have the shape (actions, states, observations)")
        actions, states, observations = shape = np.shape(self.emissions)
        shapes = {
            "transitions": (actions, states, states),
            "emissions": shape,
            "start": (states,),
            "reset_emissions": (states, observations),
        }
        counts = {"state_names": states, "action_names": actions, "observation_names": observations}
        checked = {
            **{name: _distributions(name, getattr(self, name), shapes[name]) for name in shapes},
            **{name: _names(name, getattr(self, name), counts[name]) for name in counts},
            "rewards": _rewards(self.rewards, (actions, states, states, observations)),
            "action_masks": _masks(self.action_masks, (states, actions)),
            "discount": real_number("discount", self.discount, high=1),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self.emissions.shape[0]

    @property
    def n_states(self) -> int:
        """The number of hidden states."""
        return self.emissions.shape[1]

    @property
    def n_observations(self) -> int:
        """The number of observations."""
        return self.emissions.shape[2]

    def __repr__(self) -> str:
        return "POMDP({1} states, {0} actions, {2} observations)".format(*self.emissions.shape)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy would write out every entry of a broadcast view.
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return type(self), tuple((values | {"rewards": _compact(self.rewards)}).values())


def random_pomdp(
    n_states: int,
    n_actions: int,
    n_observations: int,
    seed: int | None = None,
    branching: int = 3,
) -> POMDP:
    """Draw a random POMDP with sparse transitions and emissions, for tests and benchmarks.

    The start is uniform, and `reset` always shows observation 0. Each pair of a state and an
    action pays a fixed reward, which is drawn from a standard normal distribution.

    Args:
        n_states: The number of hidden states.
        n_actions: The number of actions.
        n_observations: The number of observations.
        seed: Seeds the draw. None is unseeded.
        branching: The most next states, and the most observations, that are possible for each
            action and state.

    Returns:
        The POMDP.

    Raises:
        ValueError: If a count is not a positive integer, or a table would have more than `2**27`
            entries.

    Examples:
        >>> from psr_gym.envs.pomdp import random_pomdp
        >>> random_pomdp(n_states=12, n_actions=3, n_observations=5, seed=0)
        POMDP(12 states, 3 actions, 5 observations)
    """
    whole_number("n_states", n_states)
    whole_number("n_actions", n_actions)
    whole_number("n_observations", n_observations)
    whole_number("branching", branching)
    entries = int(n_actions) * int(n_states) * int(max(n_states, n_observations))
    whole_number("the number of entries in a table", entries, high=MAX_TABLE_ENTRIES)
    generator = np.random.default_rng(seed)

    def sparse_rows(width: int) -> np.ndarray:
        table, count = np.zeros((n_actions, n_states, width)), min(branching, width)
        for row in table.reshape(-1, width):
            row[generator.choice(width, count, replace=False)] = generator.dirichlet(np.ones(count))
        return table

    return POMDP(
        transitions=sparse_rows(n_states),
        emissions=sparse_rows(n_observations),
        rewards=generator.normal(size=(n_actions, n_states, 1, 1)),
        start=np.full(n_states, 1 / n_states),
        reset_emissions=always_shown(0, n_states, n_observations),
    )


def always_shown(observation: int, n_states: int, n_observations: int) -> np.ndarray:
    """The `reset_emissions` of a reset that tells nothing about the state."""
    return np.broadcast_to(np.eye(1, n_observations, observation), (n_states, n_observations))


def _distributions(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    table = np.asarray(values, np.float64)
    if table.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {table.shape}")
    if not (table.min() >= 0 and np.abs(table.sum(axis=-1) - 1).max() <= 1e-6):
        raise ValueError(f"{name} must hold probabilities that sum to 1 along the last axis")
    return np.broadcast_to(table, shape)


def _rewards(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    table = _compact(np.asarray(values)).astype(np.float64, copy=False)
    if not np.isfinite(table).all():
        raise ValueError("rewards must be finite")
    try:
        return np.broadcast_to(table, shape)
    except ValueError:
        raise ValueError(f"rewards must broadcast to {shape}, not be {np.shape(values)}") from None


def _masks(values: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
    if values is None:
        return None
    table = np.asarray(values, bool)
    if table.shape != shape or not table.any(axis=1).all():
        raise ValueError(
            f"action_masks must have the shape {shape}, and allow an action in each row"
        )
    return np.broadcast_to(table.astype(np.int8), shape)


def _names(name: str, names: tuple[str, ...], count: int) -> tuple[str, ...]:
    if len(names) not in (0, count):
        raise ValueError(f"{name} must hold {count} names, not {len(names)}")
    return tuple(map(str, names if len(names) else range(count)))


def _compact(table: np.ndarray) -> np.ndarray:
    """Undo broadcasting: repeated axes get length 1."""
    return table[tuple(slice(None) if stride else slice(1) for stride in table.strides)]
