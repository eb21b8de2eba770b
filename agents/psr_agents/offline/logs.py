"""A log as a sample of scored episodes."""

import math
from dataclasses import replace

import numpy as np
from scipy.stats import entropy

from psr_agents.training.objective import Objective, Value, checked_discount
from psr_gym.data.episodes import Episodes, require_episodes
from psr_gym.data.rows import number_rows

_SHUFFLES, _CLEARLY = 20, 4  # Standard deviations.
FEWEST_EPISODES = 20  # For a fit, a choice and a value, each on episodes of its own.
_FEWEST_STEPS = 10
_STRETCHES = (10, 60)  # Into which a log of a few long episodes is cut: the fewest and the most.
_STRETCH_STEPS = 20  # Shorter ones show little memory.


def prepared(episodes: Episodes, discount: float | None) -> tuple[Episodes, Objective]:
    """The episodes without a last step that is still unpaid, and how to score one. A few long
    ones are cut into stretches, whose score without a discount is their reward per step."""
    require_episodes(episodes)
    discount = checked_discount(discount)
    if not episodes.rewards.any() or episodes.action_layout.n < 2:
        raise ValueError("a policy needs a log with rewards and with more than one action")
    if episodes.rewarded.sum() < _FEWEST_STEPS:
        raise ValueError(f"a policy needs a log of at least {_FEWEST_STEPS} steps with a reward")
    # A model must predict the inputs that matter. The others would only split its states.
    idle = [
        episodes.observation_layout.names[at] for at in episodes.inputs if _is_idle(episodes, at)
    ]
    episodes = replace(episodes, origin={"log": {"inputs": idle}})
    is_stretched = len(episodes) < FEWEST_EPISODES
    unpaid_last = ~episodes.rewarded[np.cumsum(episodes.lengths) - 1] & ~episodes.terminated
    episodes = episodes.beginnings(episodes.lengths - unpaid_last)
    if is_stretched:
        count = np.clip(episodes.n_steps // _STRETCH_STEPS, *_STRETCHES)
        episodes = episodes.stretches(math.ceil(episodes.n_steps / count))
    ends = episodes.terminated
    longest = int(episodes.lengths.max() if ends.any() else np.median(episodes.lengths))
    if discount is not None:
        longest = min(longest, Objective.steps_that_count(discount))
    return episodes, Objective(discount, is_stretched and discount is None, longest)


def _is_idle(episodes: Episodes, component: int) -> bool:
    """Whether an input says nothing of the action, the reward, the end or the next observation,
    beyond what the observation says, by a permutation test of their mutual information."""
    before, width = episodes.step_positions, episodes.observation_layout.width
    seen = _coarse(episodes.readings([at for at in range(width) if at not in episodes.inputs]))
    own, rng = _coarse(episodes.readings([component]))[before], np.random.default_rng(0)
    acted = _coarse(np.column_stack([seen[before], episodes.action_indices]), np.inf)
    paid = np.where(episodes.rewarded, episodes.rewards, np.nan)
    outcomes = _coarse(paid[:, None]), episodes.terminal_steps, seen[before + 1]
    for given, target in (seen[before], episodes.action_indices), *((acted, it) for it in outcomes):
        order = np.argsort(given, kind="stable")
        shuffles = (own[np.lexsort([rng.random(len(own)), given])] for _ in range(_SHUFFLES))
        told, *by_chance = (
            _entropy(given[order], it) - _entropy(given[order], it, target[order])
            for it in (own[order], *shuffles)
        )
        if told > np.mean(by_chance) + _CLEARLY * np.std(by_chance) + 1e-9:
            return False
    return True


def _coarse(values: np.ndarray, most: float = 12) -> np.ndarray:
    """A number for each row, in which a column of many values counts by its quartiles."""
    columns: list = [np.zeros(len(values))]
    for own in values.T:
        is_fine = len(np.unique(own)) > most
        edges = np.nanquantile(own, [0.25, 0.5, 0.75, 1]) if is_fine else None
        columns.append(own if edges is None else edges.searchsorted(own))
    return number_rows(np.nan_to_num(np.column_stack(columns), nan=np.inf))[1]


def _entropy(*columns: np.ndarray) -> float:
    return entropy(np.bincount(number_rows(np.column_stack(columns))[1]))


def observed_value(episodes: Episodes, objective: Objective) -> Value:
    """That of the logged behaviour, from the episodes that are whole and have all their rewards."""
    episodes = episodes.beginnings(np.full(len(episodes), objective.longest))
    is_whole = episodes.terminated | (episodes.lengths == objective.longest)
    is_whole &= np.logical_and.reduceat(episodes.rewarded, episodes.first_steps)
    if not is_whole.any():
        return Value.unknown(objective.scale, "no episode is whole and has all its rewards")
    return objective.value(episodes[is_whole])
