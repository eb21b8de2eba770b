"""What a plan expects of a step: the model's dynamics, mended from episodes where they fail."""

from typing import NamedTuple, Self

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.learning.rewards import known_steps, sample_for
from psr_gym.model.operators import Operators
from psr_gym.model.psr import PSR


class Outlook(NamedTuple):
    """Operators, and the chance that a step does not end its episode.

    Attributes:
        going_on: (actions, outcomes), that chance.
        by_state: (actions, rank), a factor on it for each latent state of a belief.
    """

    operators: Operators
    going_on: np.ndarray
    by_state: np.ndarray

    @classmethod
    def of(cls, model: PSR, episodes: Episodes) -> Self:
        codec, by_state = model.codec, np.ones((model.codec.n_inputs, model.rank))
        going_on = np.tile(1.0 - codec.terminal, (codec.n_inputs, 1))
        if not codec.signals.termination and episodes.terminated.any():
            going_on = _survival(model, episodes)
        elif model.is_belief or np.allclose(model.dynamics.readout.sum(axis=2), model.normalizer):
            return cls(model.operators, going_on, by_state)

        sample = sample_for(model, episodes)
        steps, actions, outcomes = known_steps(model, sample)
        states, positions = model.filter(sample), sample.step_positions[steps]
        survived, expected = ~sample.terminal_steps[steps], going_on[actions, outcomes]
        if model.is_belief:
            found, usual = np.ones((2, *by_state.shape))  # One step's worth of no correction.
            np.add.at(found, actions, states[positions] * survived[:, None])
            np.add.at(usual, actions, states[positions] * expected[:, None])
            return cls(model.operators, going_on, found / usual)
        after = states[positions + 1] * (survived / expected.clip(1e-9))[:, None]
        operators = _regressed(model, states[positions], actions, outcomes, after)
        return cls(operators, going_on, by_state)


def _survival(model: PSR, episodes: Episodes) -> np.ndarray:
    """How often each pair went on. One that never occurred goes on as its outcome usually does."""
    steps, actions, outcomes = known_steps(model, episodes)
    tries, endings = np.zeros((2, *model.codec.counts.shape))
    np.add.at(tries, (actions, outcomes), 1)
    np.add.at(endings, (actions, outcomes), episodes.terminal_steps[steps])
    usual = (endings.sum(axis=0) + 1e-9 * episodes.terminal_steps.mean()) / (tries.sum(0) + 1e-9)
    return 1 - np.where(tries > 0, endings / tries.clip(1), usual)


def _regressed(
    model: PSR, before: np.ndarray, actions: np.ndarray, outcomes: np.ndarray, after: np.ndarray
) -> Operators:
    """Dense operators, fitted to the filter's own steps and shrunk towards the model's.

    A spectral model's operators create and lose probability. The filter corrects that at each
    step, but a planner would exploit it.
    """
    same, rest = np.eye(model.rank), np.outer(model.normalizer, before.mean(axis=0))
    matrices, table = [0 * same], np.zeros_like(model.operators.table)
    for action in range(len(table)):
        seen, following, shown = (array[actions == action] for array in (before, after, outcomes))
        known = np.flatnonzero(model.dynamics.readout[action].any(axis=0))
        moments = np.zeros((len(known), *same.shape))
        for moment, outcome in zip(moments, known.tolist(), strict=True):
            columns, values = model.operators.block(action, outcome)
            moment[:, columns] = values
            moment += seen[shown == outcome].T @ following[shown == outcome]
        fitted = np.linalg.inv(seen.T @ seen + same) @ moments
        # No real action makes a state grow on average. One that would must forget as much.
        kept = 1 / np.abs(np.linalg.eigvals(fitted.sum(axis=0))).max(initial=1)
        table[action, known] = len(matrices) + np.arange(len(known))
        matrices += list((kept * same + (1 - kept) * rest) @ fitted)
    return Operators.dense(np.array(matrices), table).checked(*table.shape)
