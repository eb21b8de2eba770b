"""A model's latent states, in the forms that a person or another program can read."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from psr_gym import checks
from psr_gym.data.episodes import Episodes, ranges
from psr_gym.data.labels import aligned
from psr_gym.data.symbols.gaps import members_of
from psr_gym.envs.pomdp import POMDP
from psr_gym.envs.pomdp.writer import write_pomdp
from psr_gym.model.dynamics import TINY, Dynamics
from psr_gym.model.names import action_names, column_names
from psr_gym.model.parameters import Parameters
from psr_gym.model.smoothing import likeliest_path, smooth
from psr_gym.storage import FilePath, atomic_path

if TYPE_CHECKING:
    import pandas as pd


class LatentStates:
    """A model seen as a hidden Markov model (HMM), for reading it and for exporting it.

    Get it as `model.latent`. At each step, the action moves the system from one latent state to
    another, and the state reached emits the observation, the reward and perhaps the episode's
    end. States are numbered from 0, in the order of the entries of the model's state vector.

    Args:
        model: A model whose `has_latent_states` is True.
        dynamics: That model's `dynamics`.

    Raises:
        ValueError: If the model has no latent states.

    Examples:
        A light is off for two steps and on for one, so the likeliest path cycles through
        three states.

        >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
        >>> latent = psr_gym.learn(episodes, seed=0, states=3).latent
        >>> path = latent.decode(episodes[[0]]).tolist()
        >>> len(set(path[3:6])), path[3:6] == path[6:9]
        (3, True)
        >>> latent.transitions().shape
        (3, 3)
    """

    def __init__(self, model: Parameters, dynamics: Dynamics) -> None:
        if not model.has_latent_states:
            raise ValueError(
                "this model's state is not a belief over latent states; "
                "learn one with states=, or with LikelihoodLearner"
            )
        # A copy, since a circle with the model would delay freeing its arrays.
        self._model, self._dynamics, self._codec = replace(model), dynamics, model.codec
        operators = model.operators
        self._moves, self._matrix_of = operators.matrices, operators.table[:, 0]

    def smooth(self, episodes: Episodes) -> np.ndarray:
        """Infer each latent state's probability in hindsight, by the forward-backward algorithm.

        This uses the whole episode, including later steps. `PSR.filter` uses only the past.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            Probabilities of shape `(episodes.n_steps + len(episodes), states)`, with a row for
            each reset and each step.

        Raises:
            ValueError: If the episodes do not fit the model's spaces or labels.
            LimitError: If the result would take more than 4 GiB.
        """
        return smooth(self._moves, *self._evidence(episodes))[0]

    def decode(self, episodes: Episodes) -> np.ndarray:
        """Find the likeliest sequence of latent states in each episode, by the Viterbi algorithm.

        Args:
            episodes: Episodes in the model's spaces.

        Returns:
            Integers of shape `(episodes.n_steps + len(episodes),)`: the state after each reset and
            each step.

        Raises:
            ValueError: If the episodes do not fit the model's spaces or labels.
            LimitError: If the states' probabilities would take more than 4 GiB.
        """
        return likeliest_path(self._moves, *self._evidence(episodes))

    def transitions(self) -> "pd.DataFrame":
        """Tabulate the probabilities of moving between latent states.

        Returns:
            A DataFrame with a row for each action and state, and a column for each next state.

        Raises:
            ValueError: If the model was learned with `given` components.
        """
        return self._table(
            self._moves[self._matrix_of], "state", range(self._model.rank), "next state"
        )

    def emissions(self) -> "pd.DataFrame":
        """Tabulate what each latent state emits when an action leads to it.

        Returns:
            A DataFrame with a row for each action and state reached. It has a column for the
            probability of each observation, then `P(end)`, and then the mean `reward` if the data
            had rewards. The observations' columns are NaN for a state that emits no observation,
            such as one that stands for the end of a logged episode.

        Raises:
            ValueError: If the model was learned with `given` components.
            LimitError: If the table would take more than 4 GiB.
        """
        columns, codec = self._dynamics.columns, self._codec
        checks.allocation("the emissions", codec.n_inputs, self._model.rank, len(columns))
        tables = []
        for action, emitted in enumerate(self.emitted):
            outcomes = np.pad(emitted.T.toarray(), [(0, 0), (0, 1)])
            seen = columns.distribution(outcomes)
            seen[codec.alphabet.observed[codec.symbols] @ emitted < 1e-3] = np.nan
            tables.append(np.c_[seen, codec.terminal @ emitted, codec.rewards[action] @ emitted])
        names = [*column_names(columns), "P(end)", "reward"]
        table = self._table(np.array(tables), "state reached", names, "observation")
        return table if codec.rewards.any() else table.iloc[:, :-1]

    def to_pomdp(self, discount: float = 0.95) -> POMDP:
        """Convert the model to the arrays of a POMDP, for a planner or for `TabularEnv`.

        A `POMDP` has no terminal states, so if episodes can end, an extra last state named `ended`
        absorbs them. The observations are those that the data showed, and each reward is the
        expected one of its action and state. Action masks are left out.

        Args:
            discount: The discount factor to store with the arrays, from 0 to 1.

        Returns:
            The POMDP.

        Raises:
            ValueError: If the model was learned with `given` components, or `discount` is out of
                range.
            LimitError: If the arrays would take more than 4 GiB.
        """
        codec, rank, names = (
            self._codec,
            self._model.rank,
            column_names(self._dynamics.columns, seen_only=True),
        )
        if codec.signals.given:
            raise ValueError("a POMDP needs a model that is given only the actions")
        checks.allocation("the POMDP", codec.n_inputs, rank + 1, rank + len(names) + 2)
        moves, ends = self._moves[self._matrix_of], int(codec.terminal.any())
        symbols = np.flatnonzero(codec.alphabet.observed)
        shown = (codec.symbols == symbols[:, None]) & ~codec.terminal
        seen = np.array([(csr_array(shown) @ it).toarray().T for it in self.emitted]) + TINY
        paid = np.array([own @ it for own, it in zip(codec.rewards, self.emitted, strict=True)])
        rewards = self._model.reward_vectors
        rewards = np.einsum("ast,at->as", moves, paid) if rewards is None else rewards
        transitions = np.pad(self.survival, [(0, 0), (0, ends), (0, ends)])
        emissions = np.pad(seen / seen.sum(axis=2, keepdims=True), [(0, 0), (0, ends), (0, ends)])
        if ends:
            transitions[..., -1], emissions[:, -1, -1] = (1 - transitions.sum(axis=2)).clip(0), 1
        start = np.pad(self._model.initial_state, (0, ends))
        return POMDP(
            transitions / transitions.sum(axis=2, keepdims=True).clip(TINY),
            emissions,
            np.pad(rewards, [(0, 0), (0, ends)])[..., None, None],
            start,
            emissions.mean(axis=0),
            discount=discount,
            state_names=(*(f"s{state}" for state in range(rank)), *["ended"] * ends),
            action_names=_distinct(action_names(codec.action_layout)),
            observation_names=_distinct([*names, *["ended"] * ends]),
        )

    def save_pomdp(self, path: FilePath, discount: float = 0.95) -> None:
        """Write `to_pomdp` as a `.POMDP` file, the format that SARSOP and pomdp-solve read.

        Args:
            path: The file to write. An existing file is replaced.
            discount: The discount factor to state in the file, from 0 to 1.

        Raises:
            ValueError: If `path` is a folder, or as for `to_pomdp`.
        """
        pomdp = self.to_pomdp(discount)
        with atomic_path(path) as temporary, temporary.open("w", encoding="ascii") as file:
            write_pomdp(pomdp, file)

    @property
    def survival(self) -> np.ndarray:
        """The probability of making each transition without terminating the episode.

        Its shape is `(actions, states, states)`.
        """
        going_on = np.array([~self._codec.terminal @ emitted for emitted in self.emitted])
        return self._moves[self._matrix_of] * going_on[:, None]

    @cached_property
    def emitted(self) -> list[csr_array]:
        """For each action, a sparse `(outcomes, states)` matrix of emission probabilities."""
        _, _, first, stop, weights, offsets = self._model.operators
        widths, shape = stop - first, (len(first), self._model.rank)
        places = ranges(first, widths), np.r_[0, np.cumsum(widths)]
        return [csr_array((own[ranges(offsets, widths)], *places), shape) for own in weights]

    def _evidence(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """The transition matrix before each position, and how well each state explains it."""
        codec, gaussians = self._codec, self._model.gaussians
        episodes = aligned(episodes, codec.observation_layout, codec.action_layout)
        checks.allocation("the states", len(episodes.observation_rows), self._model.rank)
        likelihoods = np.ones((len(episodes.observation_rows), self._model.rank))
        if gaussians is not None:  # They weigh the measurements exactly, so the clusters must not.
            measured = codec.alphabet.continuous
            densities = gaussians.log_densities(episodes.readings(measured))
            likelihoods = np.exp(densities - densities.max(axis=1, keepdims=True))
            recorded = episodes.recorded.copy()
            recorded[:, measured] = False
            episodes = replace(episodes, missing=np.ones(len(recorded), bool), partial=recorded)
        sequences = codec.encode(episodes)
        inputs, events, members = (
            sequences.actions,
            sequences.outcomes,
            members_of(codec, sequences.gaps),
        )
        likelihoods[sequences.starts] *= self._dynamics.starts_for(sequences.gaps)[
            events[sequences.starts]
        ]
        for action in np.unique(inputs[inputs >= 0]):
            steps = np.flatnonzero(inputs == action)
            distinct, kinds = np.unique(events[steps], return_inverse=True)
            likelihoods[steps] *= (members[distinct] @ self.emitted[action]).toarray()[kinds]
        return np.where(inputs < 0, -1, self._matrix_of[inputs]), likelihoods

    def _table(self, values: np.ndarray, rows: str, columns: object, name: str) -> "pd.DataFrame":
        import pandas as pd

        if self._codec.signals.given:
            raise ValueError("tables need a model that is given only the actions")
        levels = action_names(self._codec.action_layout), range(self._model.rank)
        index = pd.MultiIndex.from_product(levels, names=["action", rows])
        return pd.DataFrame(values.reshape(len(index), -1), index, pd.Index(columns, name=name))


def _distinct(names: list[str]) -> tuple[str, ...]:
    is_unique = len(set(names)) == len(names)
    return tuple(name if is_unique else f"{name} {at}" for at, name in enumerate(names))
