"""The numbers that define a PSR."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.model.gaussians import Gaussians
from psr_gym.model.operators import Operators
from psr_gym.storage import Record

if TYPE_CHECKING:
    from psr_gym.model.ngram import NGram
    from psr_gym.model.refinement import Refinement


@dataclass(frozen=True, eq=False, repr=False)
class Parameters:
    """The fields of a `PSR`, which explains each of them, and the checks that they fit together.

    They stand apart so that the code behind a PSR's queries need not import the PSR itself.
    """

    codec: Codec
    operators: Operators
    normalizer: np.ndarray
    initial_state: np.ndarray
    opening_states: np.ndarray
    resting_state: np.ndarray
    state_bounds: np.ndarray
    smoothing: float = 0.0
    reward_vectors: np.ndarray | None = None
    origin: Record = field(default_factory=dict)
    gaussians: Gaussians | None = None
    habits: np.ndarray | None = None
    ngram: "NGram | None" = None
    refinement: "Refinement | None" = None

    def __post_init__(self) -> None:
        codec, rank = self.codec, self.rank
        checks.real_number("smoothing", self.smoothing, high=1)
        shapes = dict.fromkeys(("normalizer", "initial_state", "resting_state"), (rank,)) | {
            "opening_states": (len(codec.openings), rank),
            "state_bounds": (2, rank),
        }
        optional = (it for it in ("reward_vectors", "habits") if vars(self)[it] is not None)
        shapes |= dict.fromkeys(optional, (codec.n_inputs, rank))
        vars(self).update(
            {name: checks.frozen(name, vars(self)[name], float, *shapes[name]) for name in shapes},
            operators=self.operators.checked(codec.n_inputs, codec.n_outcomes),
            origin=dict(self.origin),
        )
        if (self.state_bounds[0] > self.state_bounds[1]).any():
            raise ValueError("state_bounds must give the lowest values, and then the highest")
        readings = rank, len(codec.alphabet.continuous)
        if (
            (self.gaussians is not None and self.gaussians.means.shape != readings)
            or (self.ngram is not None and self.ngram.n_outcomes != codec.n_outcomes)
            or (self.refinement is not None and self.ngram is None)
        ):
            raise ValueError("the model's parts do not fit together")
        if self.refinement is not None:
            checks.indices("the classes", self.refinement.classes[:, None], codec.n_outcomes)

    @property
    def rank(self) -> int:
        """The length of the state vector. For a belief, it is the number of latent states."""
        return self.operators.rank

    @property
    def is_belief(self) -> bool:
        """Whether the state is a probability distribution over latent states."""
        least = min(self.operators.matrices.min(), self.operators.weights.min())
        return bool(least >= 0 and np.allclose(self.normalizer, 1))

    @property
    def has_latent_states(self) -> bool:
        """Whether the model is a hidden Markov model, which its `latent` member needs."""
        return self.is_belief and bool((self.operators.table == self.operators.table[:, :1]).all())
