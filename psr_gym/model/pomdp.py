"""A known POMDP as the parameters of a PSR."""

from typing import Any

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.rows import RowTable
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.alphabet import Alphabet, distinct
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.signals import Signals
from psr_gym.envs.pomdp import POMDP
from psr_gym.model.operators import Operators


def pomdp_parameters(
    pomdp: POMDP, reset: bool, action_mask: bool, valid_actions_only: bool
) -> dict[str, Any]:
    """The arguments of the PSR whose state is the belief. See `PSR.from_pomdp`."""
    n_actions, n_states, n_symbols = pomdp.emissions.shape
    allowed = np.ones((n_states, n_actions)) if pomdp.action_masks is None else pomdp.action_masks
    shown = allowed if action_mask else np.ones_like(allowed)
    masks = distinct(shown.astype(np.int8), "action masks")
    state_masks = RowTable(masks).index(shown.astype(np.int8))
    symbols, mask_numbers = np.indices((n_symbols, len(masks))).reshape(2, -1)
    checks.allocation("the model's emissions", n_actions, n_states, len(symbols))
    fits_mask = mask_numbers[:, None] == state_masks

    emissions = pomdp.emissions.transpose(0, 2, 1)[:, symbols] * fits_mask
    possible = emissions.any(axis=(0, 2))
    outcomes = np.column_stack([symbols, 0 * symbols, 0 * symbols, mask_numbers])[possible]
    transitions = pomdp.transitions * (allowed.T[:, :, None] if valid_actions_only else 1)
    first = np.zeros(len(outcomes), int)

    resets = np.column_stack([symbols, mask_numbers, np.arange(len(symbols)) * reset])
    joint = pomdp.start * pomdp.reset_emissions.T[symbols] * fits_mask
    odds = joint.sum(axis=1, keepdims=True)
    beliefs = np.where(odds > 0, joint / odds.clip(1e-300), pomdp.start)

    layout = Layout(spaces.Discrete(n_symbols))
    codec = Codec(
        Signals(reset=reset, reward=False, termination=False, action_mask=action_mask),
        Alphabet(layout, [0], np.column_stack([np.zeros(n_symbols), np.arange(n_symbols)])),
        Alphabet(layout, [], np.zeros((1, 1))),
        ActionLayout(spaces.Discrete(n_actions)),
        np.zeros(0),
        masks,
        outcomes,
        resets[:, :2] if reset else np.zeros((1, 2)),
        resets=resets,
        reset_counts=odds[:, 0],
    )
    return {
        "codec": codec,
        "operators": Operators.factored(
            transitions, emissions[:, possible].reshape(n_actions, -1), first, first + n_states
        ),
        "normalizer": np.ones(n_states),
        "initial_state": pomdp.start,
        "opening_states": beliefs if reset else pomdp.start[None],
        "resting_state": np.full(n_states, 1 / n_states),
        "state_bounds": np.array([np.zeros(n_states), np.ones(n_states)]),
        "reward_vectors": np.einsum(
            "ast,ato,asto->as", pomdp.transitions, pomdp.emissions, pomdp.rewards
        ),
        "origin": {"learner": "exact"},
    }
