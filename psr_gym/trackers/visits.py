"""A memory of which of a model's states an episode has visited."""

from typing import Any

import numpy as np

from psr_gym import checks
from psr_gym.data.steps import RESET, Steps
from psr_gym.jit import inner_kernel, kernel
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker

_DISCOUNTS = np.array([1e-3, 0.5, 0.8, 0.93])  # They look about 1, 2, 5 and 14 moves ahead.
_NEAREST_DISCOUNT = 0.9  # Gentle, so that a state tens of moves away still shows.
_LIKELY = 0.02  # Less likely states are left out, which bounds the work of a step.
_VISITED = 1e-3  # A state with less chance than this of being unvisited counts as visited.
_NEGLIGIBLE = 1e-6  # Less becomes 0, since products that are subnormal are slow.
_FADING, _FAINT = np.float32(0.9), 0.1  # A trace lasts about 20 steps, and then becomes 0.
_WHOLE = 1 << 24  # Scales a float32 up to 1 to a whole number, at its full precision near 1.


class Visits(Tracker):
    """Adds to a model's belief a memory of which latent states the episode has not yet visited.

    Where things get used up, such as food in a maze, this stands in for remembering each of them,
    which would take a model exponentially many states.

    The features begin with the belief. Then each action has five, which tell how close it leads to
    unvisited states. Four of them count those states, discounted by their distance at rates from
    myopic to far-sighted, and the fifth is the closeness of the nearest one. The next feature is
    the share of all states that is still unvisited. All features lie between 0 and 1.

    Args:
        model: A `PSR` whose state is a belief, as from `LikelihoodLearner` or `PSR.from_pomdp`.
        recent: Whether to append, for each state, a trace of its first visit that fades over about
            20 steps. This helps where using a thing up has an effect that lasts for a while.

    Raises:
        ValueError: If the model's state is not a belief, or it has `given` components.
        LimitError: If the tables of distances between states would take more than 4 GiB.

    Examples:
        After the reset, one of this grid's 25 cells has been visited.

        >>> env = gym.make("psr_gym/Torus-v0", size=5)
        >>> visits = psr_gym.Visits(psr_gym.PSR.from_pomdp(env.unwrapped.pomdp))
        >>> features, info = psr_gym.PredictiveState(env, visits).reset(seed=0)
        >>> visits.feature_names[-1], round(float(features[-1]), 2)
        ('share of states unvisited', 0.96)
    """

    def __init__(self, model: Any, recent: bool = False) -> None:
        from scipy.sparse.csgraph import shortest_path

        if not getattr(model, "is_belief", False) or model.codec.signals.given:
            raise ValueError("model must be a PSR whose state is a belief, given only the actions")
        self.model, self.recent = model.plain, bool(recent)
        self.observation_layout, self.action_layout = model.observation_layout, model.action_layout
        n_actions, rank = self.action_layout.n, model.rank
        checks.allocation("the tables of distances", n_actions + len(_DISCOUNTS), rank, rank)
        moves = np.zeros((n_actions, rank, rank), np.float32)
        for action, outcome in np.ndindex(model.operators.table.shape):
            columns, values = model.operators.block(action, outcome)
            moves[action, :, columns] += values

        # A move is as long as the number of tries that it takes on average. Zero means no move.
        odds = moves.max(axis=0)
        distances = shortest_path((odds > _LIKELY) / odds.clip(_LIKELY))
        counted = _DISCOUNTS[:, None] ** distances[:, None]
        counted /= counted.sum(axis=2, keepdims=True).max(axis=0)
        closeness = np.hstack([counted, _NEAREST_DISCOUNT ** distances[:, None]])
        closeness[closeness < _NEGLIGIBLE] = 0
        self._tables = moves, np.ascontiguousarray(closeness, np.float32)
        self._width = rank + n_actions * closeness.shape[1] + 1 + rank * self.recent

    @property
    def feature_names(self) -> list[str]:
        kinds = [f"unvisited states at discount {rate:g}" for rate in _DISCOUNTS]
        actions = map(self.action_layout.value, range(self.action_layout.n))
        kinds.append("nearest unvisited state")
        ahead = [f"{kind}, after action {action}" for action in actions for kind in kinds]
        states = self.model.feature_names
        traces = [f"trace of first visits: {state}" for state in states] * self.recent
        return [*states, *ahead, "share of states unvisited", *traces]

    @property
    def needs_rewards(self) -> bool:
        return self.model.needs_rewards

    def describe(self) -> list[str]:
        return [f"{self.model.describe()[0]}, and which of them this episode has visited"]

    def _identity(self) -> tuple[str, int]:
        return "visits", self.model.fingerprint

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self._width), np.ones(self._width)

    def start(self, n_copies: int) -> tuple:
        return self.model.start(n_copies), np.zeros((n_copies, 2, self.model.rank), np.float32)

    def update(self, memory: tuple, steps: Steps) -> np.ndarray:
        beliefs = self.model.update(memory[0], steps)
        features = np.empty((len(beliefs), self._width), np.float32)
        _visit_all(*self._tables, memory[1], steps.copies, steps.actions, beliefs, features)
        return features

    def to_record(self) -> Record:
        return {"model": self.model, "recent": self.recent or None}

    def __repr__(self) -> str:
        return f"Visits({self.model})"


@inner_kernel
def _visit(
    moves: np.ndarray,
    closeness: np.ndarray,
    belief: np.ndarray,
    unvisited: np.ndarray,
    traces: np.ndarray,
    features: np.ndarray,
) -> None:
    """Mark the belief's states as visited, and write the features."""
    rank, n_kinds = closeness.shape[:2]
    zero, one = np.float32(0), np.float32(1)
    for state in range(rank):
        features[state] = belief[state] if belief[state] > _NEGLIGIBLE else zero
        trace = _FADING * traces[state] + unvisited[state] * belief[state]
        traces[state] = min(trace, one) if trace > _FAINT else zero
        left = unvisited[state] * (one - belief[state])
        unvisited[state] = left if left > _VISITED else zero
    features[rank:] = 0
    share_at = rank + len(moves) * n_kinds
    features[share_at] = unvisited.mean()
    for state in range(len(features) - share_at - 1):
        features[share_at + 1 + state] = traces[state]
    sources, arrivals = np.flatnonzero(belief > _LIKELY), np.empty(rank, np.float32)
    for action in range(len(moves)):
        arrivals[:] = 0
        for source in sources:
            for state in range(rank):
                arrivals[state] += belief[source] * moves[action, source, state]
        for state in range(rank):
            if arrivals[state] > _LIKELY:
                for kind in range(n_kinds):
                    row = closeness[state, kind]
                    ahead = _total(row, unvisited) if kind < n_kinds - 1 else _most(row, unvisited)
                    at = rank + action * n_kinds + kind
                    features[at] = min(one, features[at] + arrivals[state] * ahead)


@inner_kernel
def _total(closeness: np.ndarray, unvisited: np.ndarray) -> np.float32:
    total = np.float32(0)
    for state in range(len(closeness)):
        total += closeness[state] * unvisited[state]
    return total


@inner_kernel
def _most(closeness: np.ndarray, unvisited: np.ndarray) -> np.float32:
    # In whole numbers, because a maximum of floats does not vectorise.
    most = np.int32(0)
    for state in range(len(closeness)):
        most = max(most, np.int32(closeness[state] * unvisited[state] * np.float32(_WHOLE)))
    return np.float32(most / _WHOLE)


@kernel
def _visit_all(
    moves: np.ndarray,
    closeness: np.ndarray,
    memory: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    beliefs: np.ndarray,
    features: np.ndarray,
) -> None:
    for at in range(len(copies)):
        unvisited, traces = memory[copies[at], 0], memory[copies[at], 1]
        if actions[at] == RESET:
            unvisited[:], traces[:] = 1, 0
        _visit(moves, closeness, beliefs[at], unvisited, traces, features[at])
