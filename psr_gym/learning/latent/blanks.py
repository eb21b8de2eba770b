"""Baum-Welch on steps that were not all recorded."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from psr_gym.data.symbols.gaps import members_of
from psr_gym.data.symbols.sequences import OPENING, Sequences
from psr_gym.learning.latent.counts import LatentCounts
from psr_gym.learning.latent.forward_backward import HMM


class Blanks:
    """Such a step is an event: a set of outcomes. The passes take each event for one more outcome,
    whose probability is the sum of its members', and its counts are then shared out among them.

    Attributes:
        renumbered: The sequences, with the events that occur numbered on from the outcomes.
    """

    def __init__(self, sequences: Sequences) -> None:
        is_event = (sequences.actions != OPENING) & (sequences.outcomes >= sequences.n_outcomes)
        self._events, numbers = np.unique(sequences.outcomes[is_event], return_inverse=True)
        self.renumbered, self._members = sequences, csr_array((0, sequences.n_outcomes))
        if len(self._events):
            self.renumbered = replace(sequences, outcomes=sequences.outcomes.copy())
            self.renumbered.outcomes[is_event] = sequences.n_outcomes + numbers

    def extended(self, model: LatentCounts) -> HMM:
        """The model's probabilities, with those of the events."""
        parameters = model.parameters
        if not len(self._events):
            return parameters
        if not self._members.shape[0]:
            self._members = members_of(model.codec, self.renumbered.gaps)[self._events].astype("f4")
        sums = np.stack([self._members @ own for own in parameters.emissions])
        sums[:, np.diff(self._members.indptr) == 0] = 1  # What fits nothing says nothing.
        everywhere = np.tile([0, model.n_states], (len(self._events), 1))
        return parameters._replace(
            emissions=np.hstack([parameters.emissions, sums]),
            blocks=np.vstack([parameters.blocks, everywhere]),
        )

    def shared_out(self, counts: np.ndarray, model: LatentCounts) -> np.ndarray:
        """Counts of the outcomes alone, from those of the outcomes and the events."""
        if not len(self._events):
            return counts
        own, of_events = np.split(counts, [model.codec.n_outcomes], axis=1)
        chances, sums = np.split(self.extended(model).emissions, [own.shape[1]], axis=1)
        ratios = of_events / np.where(sums > 0, sums, 1)
        return own + chances * np.stack([self._members.T @ each for each in ratios])
