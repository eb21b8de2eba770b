"""Value iteration at a fixed set of states of a PSR."""

import numpy as np

from psr_agents.point_based.outlook import Outlook
from psr_gym import checks
from psr_gym.data.rows import number_rows
from psr_gym.data.symbols.codec import MASK_FIELD
from psr_gym.jit import kernel
from psr_gym.model.filtering import apply_operator
from psr_gym.model.operators import Operators
from psr_gym.model.psr import PSR

_MAX_HORIZON = 200  # Steps. It bounds the work, and the lower bound, at a discount near 1.
_HORIZONS = 5  # Of backups, after which less than 1% of the starting error is left.
_EXTRA_ITERATIONS = 10  # So that plans can improve several times even at a short horizon.
_SWEEPS = 3  # For each iteration. They are cheaper, since they choose no plans.
_FEW_ACTIONS = 16  # Of more, a point weighs only its favourites between reviews of them all.
_FAVOURITES = 3  # The best at the latest review.
_REVIEW = 12  # Iterations between reviews. A standstill brings one sooner.
_TOLERANCE = 1e-5  # Of the largest reward. Smaller gains are near float32's rounding.
_SUCCESSORS = 6_000  # So many outcomes get a plan of their own, which bounds an iteration's work.
_UNLIKELY = (1e-4, 2e-2)  # Whatever that number, a rarer one never does and a commoner one always.
_NOTABLE = 5e-3  # Of a successor's largest entry. Dropping smaller ones keeps it sparse.
_NEGLIGIBLE = 1e-12  # Less becomes 0, since products that are subnormal are slow.
_BARRED = -1e30  # Below any value, and finite in float32.

SparseRows = tuple[np.ndarray, np.ndarray, np.ndarray]  # offsets, entries and values


def value_vectors(
    model: PSR,
    outlook: Outlook,
    points: np.ndarray,
    masks: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    most_iterations: int,
) -> np.ndarray:
    """(actions, rank, vectors): an action's value is its largest product with the state.

    Each point holds a plan: an action, and for each outcome the point whose plan to follow next.
    Iterations improve the plans, and cheap sweeps between them refresh the plans' values.

    Args:
        points: (points, rank). Where an outcome is unlikely, plans follow that of the first.
        masks: (points, actions), what each point may do.
        rewards: (actions, rank).
    """
    codec, n_actions = model.codec, len(rewards)
    # The first point has a copy for each action, so that every mask allows some plan.
    is_free = n_actions > _FEW_ACTIONS and codec.masks.rows.all()
    firsts = masks[:1] if is_free else np.eye(n_actions, dtype=bool)
    points = np.vstack([points[:1].repeat(len(firsts), axis=0), points[1:]])
    masks = np.vstack([firsts, masks[1:]])
    checks.allocation("the plans", len(points), n_actions, codec.n_outcomes + model.rank)
    odds = (points @ model.dynamics.readout).transpose(1, 0, 2)
    affordable = np.quantile(odds, max(0, 1 - _SUCCESSORS / odds.size))
    likely = odds > np.clip(affordable, *_UNLIKELY)
    likely &= masks[:, :, None] | (n_actions <= _FEW_ACTIONS)
    likely[0], likely[:, outlook.going_on == 0] = True, False
    triples = np.argwhere(likely)
    successors = _successors(outlook.operators, points, triples)
    barred = np.where(codec.masks.rows != 0, 0, _BARRED).astype(np.float32)
    successor_masks = codec.outcomes.rows[triples[:, 2], MASK_FIELD]
    back_up, everyone = _Backup(outlook, rewards, discount), np.arange(len(points))

    horizon = 1 / max(1 - discount, 1 / _MAX_HORIZON)
    worst = np.where(masks, points @ rewards.T, -np.inf).max(axis=1)[len(firsts) :].min()
    floor = horizon * (min(worst, 0) if outlook.going_on.min() < 1 else worst) * model.normalizer
    vectors, actions = np.tile(floor.astype(np.float32), (len(points), 1)), masks.argmax(axis=1)
    follow, values = np.zeros(likely.shape, np.int32), points @ floor

    def adopt(at: np.ndarray, action: np.ndarray, offered: np.ndarray) -> None:
        """Values rise from a lower bound and never fall, which rules out cycles."""
        worth = np.vecdot(offered, points[at])
        better = worth > values[at]
        at = at[better]
        vectors[at], values[at], actions[at] = offered[better], worth[better], action[better]

    options = np.zeros((n_actions, *vectors.shape), np.float32)
    n_iterations = min(
        _EXTRA_ITERATIONS + int(_HORIZONS * horizon / (1 + _SWEEPS)), most_iterations
    )
    favourites, has_gained = np.ones_like(masks), True
    for iteration in range(n_iterations):
        is_review = n_actions <= _FEW_ACTIONS or not has_gained or iteration % _REVIEW == 1
        is_review |= iteration == n_iterations - 1
        weighed = favourites | is_review
        distinct = _distinct(vectors, actions)
        columns, penalties = vectors[distinct].T.copy(), barred[:, actions[distinct]].copy()
        rows = np.flatnonzero(weighed[triples[:, 0], triples[:, 1]])
        best = distinct[_best_columns(successors, rows, columns, penalties, successor_masks)]
        follow[0][likely[0] & weighed[0, :, None]] = best[triples[rows, 0] == 0]
        follow[:] = follow[0]
        follow[tuple(triples[rows].T)] = best
        for action in np.flatnonzero(weighed.any(axis=0)).tolist():
            at = np.flatnonzero(weighed[:, action])
            options[action, at] = back_up(vectors, action, follow[at, action])
        worth = np.where((masks & weighed).T, np.vecdot(options, points), -np.inf)
        chosen, before = worth.argmax(0), values.copy()
        adopt(everyone, chosen, options[chosen, everyone])
        has_gained = (values - before).max() > _TOLERANCE * np.abs(rewards).max()
        if is_review and not has_gained:
            break
        if weighed.all() and n_actions > _FEW_ACTIONS:
            favourites[:] = False
            np.put_along_axis(favourites, np.argsort(-worth.T)[:, :_FAVOURITES], True, axis=1)
        for action in np.tile(np.unique(chosen), _SWEEPS):
            at = np.flatnonzero(chosen == action)
            adopt(at, chosen[at], back_up(vectors, action, follow[at, action]))
    kept = [_distinct(option, 0) for option in options]
    padded = [np.resize(numbers, max(map(len, kept))) for numbers in kept]
    return np.stack([option[numbers].T for option, numbers in zip(options, padded, strict=True)])


def _distinct(vectors: np.ndarray, actions: np.ndarray | int) -> np.ndarray:
    beside = np.broadcast_to(np.float32(actions), len(vectors))
    return number_rows(np.column_stack([vectors, beside]))[0]


class _Backup:
    """The vector of taking an action and then following other vectors: r_a + g sum_o M_ao v_o."""

    def __init__(self, outlook: Outlook, rewards: np.ndarray, discount: float) -> None:
        self._operators, self._rewards = outlook.operators, rewards.astype(np.float32)
        self._matrices = (discount * outlook.operators.matrices).astype(np.float32)
        self._matrices[np.abs(self._matrices) < _NEGLIGIBLE] = 0
        self._going_on, self._by_state = (array.astype(np.float32) for array in outlook[1:])
        # Outcomes that share a matrix, as all do in a factored model, share its product too.
        self._groups = [
            [(matrix, np.flatnonzero((row == matrix) & going_on)) for matrix in np.unique(row)]
            for row, going_on in zip(outlook.operators.table, self._going_on > 0, strict=True)
        ]

    def __call__(self, vectors: np.ndarray, action: int, follow: np.ndarray) -> np.ndarray:
        future = np.zeros((len(follow), vectors.shape[1]), np.float32)
        for matrix, outcomes in self._groups[action]:
            mixed = _mix(
                self._operators, self._going_on, int(action), outcomes, vectors, follow.copy()
            )
            future += mixed @ self._matrices[matrix].T
        return self._rewards[action] + self._by_state[action] * future


@kernel
def _mix(
    operators: Operators,
    going_on: np.ndarray,
    action: int,
    outcomes: np.ndarray,
    vectors: np.ndarray,
    follow: np.ndarray,
) -> np.ndarray:
    mixed = np.zeros((len(follow), vectors.shape[1]), np.float32)
    weights = operators.weights[action].astype(np.float32)
    for plan in range(len(follow)):
        for outcome in outcomes:
            first, chance = np.uint64(operators.first[outcome]), going_on[action, outcome]
            offset = np.uint64(operators.offsets[outcome])
            followed = np.uint64(follow[plan, outcome])
            for column in range(np.uint64(operators.stop[outcome]) - first):
                mixed[plan, first + column] += (
                    chance * weights[offset + column] * vectors[followed, first + column]
                )
    return mixed


@kernel
def _successors(operators: Operators, points: np.ndarray, triples: np.ndarray) -> SparseRows:
    """The unnormalised state after each (point, action, outcome), as sparse rows."""
    offsets, state = np.zeros(len(triples) + 1, np.int64), np.zeros(points.shape[1])
    entries, values = [0], [0.0]
    for row in range(len(triples)):
        point, action, outcome = triples[row]
        apply_operator(operators, points[point], action, outcome, state)
        block, largest = range(operators.first[outcome], operators.stop[outcome]), 0.0
        for entry in block:
            largest = max(largest, abs(state[entry]))
        for entry in block:
            if abs(state[entry]) > _NOTABLE * largest:
                entries.append(entry)
                values.append(state[entry] / largest)
        offsets[row + 1] = len(entries)
    return offsets, np.array(entries), np.array(values, np.float32)


@kernel
def _best_columns(
    rows: SparseRows,
    chosen: np.ndarray,
    columns: np.ndarray,
    penalties: np.ndarray,
    masks: np.ndarray,
) -> np.ndarray:
    """For each chosen sparse row, the column with the largest product that its mask allows."""
    best, products = np.zeros(len(chosen), np.int64), np.empty(columns.shape[1], np.float32)
    (offsets, entries, values), bits = rows, products.view(np.int32)
    for place, row in enumerate(chosen):
        mask = np.uint64(masks[row])
        for column in range(len(products)):
            products[column] = penalties[mask, column]
        for index in range(offsets[row], offsets[row + 1]):
            entry, value = np.uint64(entries[index]), values[index]
            for column in range(len(products)):
                products[column] += value * columns[entry, column]
        # An argmax as a maximum of integers that sort like the products, since that vectorises.
        top = np.int64(-(2**63))
        for column in range(len(bits)):
            key = np.int64(bits[column])
            top = max(top, (key ^ (key >> 32 & 0x7FFFFFFF)) << 32 | column)
        best[place] = top & 0xFFFFFFFF
    return best
