"""A log as a sample of scored episodes."""

import math
from dataclasses import replace

import numpy as np

from psr_agents.noise import is_idle
from psr_agents.training.objective import Objective, Value, checked_discount
from psr_gym.data.episodes import Episodes, require_episodes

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
    names, inputs = episodes.observation_layout.names, episodes.inputs
    idle = [names[at] for at in inputs if is_idle(episodes, at, inputs)]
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


def observed_value(episodes: Episodes, objective: Objective) -> Value:
    """That of the logged behaviour, from the episodes that are whole and have all their rewards."""
    episodes = episodes.beginnings(np.full(len(episodes), objective.longest))
    is_whole = episodes.terminated | (episodes.lengths == objective.longest)
    is_whole &= np.logical_and.reduceat(episodes.rewarded, episodes.first_steps)
    if not is_whole.any():
        return Value.unknown(objective.scale, "no episode is whole and has all its rewards")
    return objective.value(episodes[is_whole])
