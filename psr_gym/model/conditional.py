"""Complete, conditional and tensor PSRs of a process over pairs (Grinberg et al., 2018).

Both variables are components of the observation. Within a step, the first comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import Steps
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS, Alphabet
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY, Signals
from psr_gym.model.operators import Operators
from psr_gym.model.psr import PSR
from psr_gym.trackers.side_by_side import SideBySide


@dataclass(frozen=True)
class Pair:
    """Two variables, the paper's A and B, each a list of the observation's components by number
    or by name.
    """

    first: Sequence[Any]
    second: Sequence[Any]

    def __post_init__(self) -> None:
        for name in ("first", "second"):
            given = getattr(self, name)
            if np.ndim(given) != 1 or not len(given):
                raise ValueError(f"{name} must list at least one component, not {given!r}")
            for key in given:
                if not isinstance(key, str):
                    checks.whole_number("a component", key, low=0)
            object.__setattr__(self, name, list(given))
        if len(set(self._components)) < len(self._components):
            raise ValueError(f"a component is listed twice in {self.first} and {self.second}")

    @property
    def _components(self) -> list[int]:
        return [*self.first, *self.second]

    def _numbered(self, layout: Layout) -> "Pair":
        return Pair(layout.components(self.first), layout.components(self.second))

    @property
    def complete(self) -> Signals:
        """The signals of the model of both variables."""
        return replace(OBSERVATIONS_ONLY, components=self._components)

    @property
    def first_given_second(self) -> Signals:
        """The signals of the model of A given the previous step's B."""
        return replace(OBSERVATIONS_ONLY, components=self.first, given=self.second)

    @property
    def second_given_first(self) -> Signals:
        """The signals of the model of B given the same step's A, for episodes from `align`."""
        return replace(OBSERVATIONS_ONLY, components=self.second, given=self.first)

    def align(self, episodes: Episodes) -> Episodes:
        """The episodes with each A moved one position earlier, where it is known before its B."""
        first = episodes.observation_layout.components(self.first)
        if not episodes.observed.all():
            raise ValueError("align needs episodes in which every observation is recorded")
        rows, before = episodes.observation_rows.copy(), episodes.step_positions
        rows[before[:, None], first] = rows[before[:, None] + 1, first]
        return replace(episodes, observation_rows=rows)

    def predict_first(self, model: PSR, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """From a complete model: the values of A, and their distribution at each step."""
        return self._predict(model, episodes, self.first, [])

    def predict_second(self, model: PSR, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """From a complete model: the values of B, and their distribution given each step's A."""
        return self._predict(model, episodes, self.second, self.first)

    def _predict(
        self, model: PSR, episodes: Episodes, wanted: Sequence[int], given: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        codec, columns, layout = model.codec, model.columns.rows, model.observation_layout
        if not set(layout.components(self._components)) <= set(codec.alphabet.components):
            raise ValueError(f"the model must predict the components {self._components}")
        self._require_discrete(codec)
        episodes = aligned(episodes, layout, model.action_layout)
        variable, conditions = (Alphabet.fit(layout, each, columns) for each in (wanted, given))
        rows, numbers = variable.decode(), variable.encode(columns)
        values = np.column_stack([layout.labelled(at, rows[:, at]) for at in variable.components])
        checks.allocation("the predictions", episodes.n_steps, len(values))
        sequences, after = codec.encode(episodes), episodes.step_positions + 1
        happened = conditions.encode(episodes.observation_rows, episodes.observed)[after]
        predicted = np.zeros((episodes.n_steps, len(values)))
        for steps, outcomes in model.dynamics.predictions(sequences):
            joint = model.columns.distribution(outcomes)[:, : len(columns)]
            matching = joint * (happened[steps, None] == conditions.encode(columns))
            # A condition that is unknown, or that the model rules out, tells nothing.
            joint = np.where(matching.any(axis=1, keepdims=True), matching, joint)
            np.add.at(predicted[steps].T, numbers, joint.T)
        return values, predicted / predicted.sum(axis=1, keepdims=True)

    def _require_discrete(self, codec: Codec) -> None:
        layout = codec.observation_layout
        if not layout.sizes[layout.components(self._components)].all():
            raise ValueError(f"the components {self._components} must be discrete")

    def tensor(self, first: PSR, second: PSR) -> PSR:
        """The complete model that two conditional ones define (Definition 5).

        The paper alternates C_ba = M_ba ⊗ I with C_ab = I ⊗ M_ab. Here a step applies both, so
        the state must hold the last b. It has a block per value of B, and the block of the last
        one holds the paper's state, the Kronecker product of the two models' states.

        Args:
            first: A model with the signals `first_given_second`.
            second: A model with the signals `second_given_first`.
        """
        pair = self._numbered(first.observation_layout)
        _require_signals("first", first.codec, pair.first_given_second)
        _require_signals("second", second.codec, pair.second_given_first)
        SideBySide([first, second]).start(1)  # Refuses models of other spaces or labels.
        if first.observation_layout.order_in(second.observation_layout) is not None:
            raise ValueError("the two models must have their components in the same order")
        self._require_discrete(first.codec)
        codec = pair._joint_codec(first.codec, second.codec)
        rows, masks = codec.alphabet.decode(), codec.masks.rows.repeat(len(codec.alphabet), axis=0)
        blocks = np.eye(len(second.codec.alphabet))[second.codec.alphabet.encode(rows)]
        operators = _tensor_operators(codec, first, second)

        def product(block: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.kron(block, np.kron(one, other))

        resets = Steps.resets(rows, masks)
        starts = (m.dynamics.start_states[m.codec.happenings(resets)] for m in (first, second))
        openings = np.array([product(*parts) for parts in zip(blocks, *starts, strict=True)])
        usual = codec.counts[0] @ blocks[codec.symbols] / codec.counts[0].sum()
        every = np.ones_like(usual)
        corners = [product(every, a, b) for a in first.state_bounds for b in second.state_bounds]
        return PSR(
            codec,
            operators,
            normalizer=product(every, first.normalizer, second.normalizer),
            initial_state=np.average(openings, axis=0, weights=codec.reset_counts),
            opening_states=openings,
            resting_state=product(usual, first.resting_state, second.resting_state),
            state_bounds=np.array([np.min(corners, 0).clip(max=0), np.max(corners, 0).clip(min=0)]),
            smoothing=max(first.smoothing, second.smoothing),
            origin={"learner": "tensor"},
        )

    def _joint_codec(self, first: Codec, second: Codec) -> Codec:
        """Every pair of values, counted as if the two variables were independent."""
        sizes = len(first.alphabet), len(second.alphabet)
        checks.whole_number("the number of pairs of values", sizes[0] * sizes[1], high=MAX_SYMBOLS)
        ones, others = np.indices(sizes).reshape(2, -1)
        rows = first.alphabet.decode()[ones]
        rows[:, self.second] = second.alphabet.decode()[others][:, self.second]
        layout = first.observation_layout
        # Symbols are sorted by A and then by B, which is the order of `rows`.
        alphabet = Alphabet.fit(layout, self._components, rows)

        def together(weights: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
            one, other = (np.bincount(*w, size) for w, size in zip(weights, sizes, strict=True))
            return np.outer(one, other / other.sum()).ravel()

        counts = together([(c.symbols, c.counts.sum(axis=0) + 0.5) for c in (first, second)])
        resets = together([(c.resets[:, 0], c.reset_counts) for c in (first, second)])
        symbols, zeros, n_actions = np.arange(len(rows)), 0 * ones, first.action_layout.n
        return Codec(
            replace(self.complete, reset=True),
            alphabet,
            Alphabet(layout, [], np.zeros((1, 1))),
            first.action_layout,
            reward_edges=np.zeros(0),
            masks=np.ones((1, n_actions)),
            outcomes=np.column_stack([symbols, zeros, zeros, zeros])[counts > 0],
            openings=np.column_stack([symbols, zeros]),
            resets=np.column_stack([symbols, zeros, symbols]),
            reset_counts=resets,
            counts=np.tile(counts[counts > 0] / n_actions, (n_actions, 1)),
        )


def _require_signals(name: str, codec: Codec, signals: Signals) -> None:
    fits = (set(codec.alphabet.components), set(codec.contexts.components)) == (
        set(signals.components or ()),
        set(signals.given),
    )
    if not fits or codec.outcomes.rows[:, 1:].any() or not codec.alphabet.observed.all():
        raise ValueError(
            f"{name} must predict the components {signals.components} and nothing else, "
            f"given {signals.given}, with every observation recorded"
        )


def _tensor_operators(codec: Codec, first: PSR, second: PSR) -> Operators:
    """After b', the pair (a, b) applies M_b'a ⊗ M_ab and moves the state to the block of b."""
    n_actions, size = codec.n_inputs, first.rank * second.rank
    rank = len(second.codec.alphabet) * size
    checks.allocation("the tensor model's operators", n_actions, codec.n_outcomes, rank, rank)
    rows = codec.alphabet.decode()[codec.symbols]
    ones, others = (model.codec.alphabet.encode(rows) for model in (first, second))
    after_b = first.codec.row_contexts(second.codec.alphabet.decode()) * n_actions
    after_a = second.codec.row_contexts(rows) * n_actions
    of_first = first.operators.to_dense()[:, first.codec.symbols.searchsorted(ones)]
    of_second = second.operators.to_dense()[:, second.codec.symbols.searchsorted(others)]
    matrices = np.zeros((n_actions, codec.n_outcomes, rank, rank))
    for action, outcome in np.ndindex(matrices.shape[:2]):
        stacked = np.vstack(of_first[after_b + action, outcome])
        block = slice(others[outcome] * size, (others[outcome] + 1) * size)
        matrices[action, outcome, :, block] = np.kron(
            stacked, of_second[after_a[outcome] + action, outcome]
        )
    return Operators.dense(matrices)
