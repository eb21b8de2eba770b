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
    """Two variables of the observation, A and B, to be modelled together or one given the other.

    Within a step A comes first: A may depend on the previous step's B, and B on the same step's
    A. A pair provides the `signals` with which a learner fits the *complete* model of both
    variables, or a *conditional* model that predicts one and takes the other as an input. The
    terms are those of Grinberg et al. (2018).

    Args:
        first: The components of the observation that make up A, each by number or by name.
        second: The components that make up B.

    Raises:
        ValueError: If a list is empty, or a component is listed twice.

    Examples:
        Here A is a coin toss and B copies it. So A cannot be predicted, but B given A can.

        >>> tosses = np.random.default_rng(0).integers(2, size=(50, 20))
        >>> episodes = psr_gym.Episodes.from_arrays(np.stack([tosses, tosses], axis=2))
        >>> pair = psr_gym.Pair(first=[0], second=[1])
        >>> learner = psr_gym.SpectralLearner(signals=pair.complete, random_state=0)
        >>> values, probabilities = pair.predict_second(learner.fit(episodes).model_, episodes)
        >>> guesses = values[probabilities.argmax(axis=1), 0]
        >>> bool((guesses == tosses[:, 1:].ravel()).all())
        True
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
        """The `signals` with which a learner models both variables."""
        return replace(OBSERVATIONS_ONLY, components=self._components)

    @property
    def first_given_second(self) -> Signals:
        """The `signals` with which a learner models A given the previous step's B."""
        return replace(OBSERVATIONS_ONLY, components=self.first, given=self.second)

    @property
    def second_given_first(self) -> Signals:
        """The `signals` with which a learner models B given the same step's A; see `align`."""
        return replace(OBSERVATIONS_ONLY, components=self.second, given=self.first)

    def align(self, episodes: Episodes) -> Episodes:
        """Move each value of A one step earlier, so that a model reads it before it predicts B.

        A model with the signals `second_given_first` needs such episodes for fitting, scoring and
        filtering alike.

        Args:
            episodes: Episodes as they were recorded.

        Returns:
            The shifted episodes. The A of each reset is dropped, and the last A appears twice.

        Raises:
            ValueError: If an observation is missing.
        """
        first = episodes.observation_layout.components(self.first)
        if not episodes.observed.all():
            raise ValueError("align needs episodes in which every observation is recorded")
        rows, before = episodes.observation_rows.copy(), episodes.step_positions
        rows[before[:, None], first] = rows[before[:, None] + 1, first]
        return replace(episodes, observation_rows=rows)

    def predict_first(self, model: PSR, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Predict A at each step from a complete model.

        Args:
            model: A model that predicts both variables.
            episodes: Episodes as they were recorded.

        Returns:
            The values of A that training showed, of shape `(values, components of A)`, and their
            probabilities at each step, of shape `(episodes.n_steps, values)`.

        Raises:
            ValueError: If the model does not predict both variables, or one is continuous.
        """
        return self._predict(model, episodes, self.first, [])

    def predict_second(self, model: PSR, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Predict B at each step from a complete model, given the A of that same step.

        Args:
            model: A model that predicts both variables.
            episodes: Episodes as they were recorded.

        Returns:
            The values of B that training showed, of shape `(values, components of B)`, and their
            probabilities at each step, of shape `(episodes.n_steps, values)`.

        Raises:
            ValueError: If the model does not predict both variables, or one is continuous.
        """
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
        """Combine the two conditional models into a complete one (the paper's Definition 5).

        The probability that it gives a sequence is the product of theirs. The paper alternates
        `C_ba = M_ba ⊗ I` with `C_ab = I ⊗ M_ab`. Here one step applies both, so the state must
        hold the last B. It has a block for each value of B, and the block of the last value holds
        the paper's state, which is the Kronecker product of the two models' states.

        Args:
            first: A model learned with the signals `first_given_second`.
            second: A model learned with the signals `second_given_first`.

        Returns:
            A model without rewards. Its rank is the product of the two ranks and the number of
            values of B.

        Raises:
            ValueError: If the models have other signals, spaces or labels than these, or a
                variable is continuous.
            LimitError: If the model's matrices would take more than 4 GiB.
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
