"""Point-based value iteration on a learned model."""

import math
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psr_agents.agent import Agent
from psr_agents.point_based.backups import value_vectors
from psr_agents.point_based.outlook import Outlook
from psr_agents.rewards import conditioner
from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.sequences import OPENING
from psr_gym.jit import kernel
from psr_gym.learning.rewards import outcome_rewards
from psr_gym.model.psr import PSR
from psr_gym.storage import Record

_SAMPLED_STEPS = 20_000  # Enough to meet the states that matter, at a bounded cost.
_LEVELS = 40  # States that agree to one part in so many would get the same plan.


class PointBased(Agent):
    """Plans on a PSR by point-based value iteration, and then acts on the PSR's states.

    The value of a state is the largest of its products with a set of vectors. Each iteration
    improves one vector at each of a sample of states (Pineau, Gordon and Thrun, 2003). The plan
    takes account of what an action reveals, and not only of what it pays.

    Args:
        discount: The discount factor.
        n_points: How many of the states met in the episodes to plan at.
        optimism: Adds this many times the range of the rewards, over the square root of how often
            an action was tried in a state, to its reward. Positive explores; negative is cautious.
        random_state: Seeds the sample of states.
        n_iterations: The most iterations, each of which looks four steps further ahead.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=3)
        >>> episodes = psr_gym.collect(env, 500, seed=0)
        >>> model = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp)
        >>> policy = psr_agents.Policy(model, psr_agents.PointBased().fit(model, episodes))
        >>> planned, random = (psr_agents.evaluate(env, it, 3, seed=0) for it in (policy, None))
        >>> planned.mean > random.mean
        True
    """

    description = "a point-based plan"

    def __init__(
        self,
        discount: float = 0.95,
        n_points: int = 300,
        optimism: float = 0.0,
        random_state: Any = None,
        n_iterations: int = 1_000,
    ) -> None:
        self.discount, self.n_points, self.n_iterations = discount, n_points, n_iterations
        self.optimism, self.random_state = optimism, random_state

    def fit(self, model: PSR, episodes: Episodes) -> Self:
        """Make the plan.

        Args:
            model: The model to plan on.
            episodes: Episodes of the bare environment. They give the states to plan at, and the
                chance of termination if the model lacks it.

        Returns:
            This agent.

        Raises:
            ValueError: If there are no rewards to plan for, the model is conditional on
                observations, or its values diverge.
        """
        checks.real_number("discount", self.discount, high=1)
        checks.real_number("optimism", self.optimism, low=-math.inf)
        checks.whole_number("n_points", self.n_points)
        checks.whole_number("n_iterations", self.n_iterations)
        if not isinstance(model, PSR) or model.codec.signals.given:
            raise ValueError("PointBased needs a PSR that is given only the actions")
        if (
            not episodes.rewarded.any()
            and model.reward_vectors is None
            and not model.codec.rewards.any()
        ):
            raise ValueError("neither the model nor the episodes have rewards to plan for")
        rng = np.random.default_rng(self.random_state)
        points, masks, tries = _points(model, episodes, self.n_points, rng)
        conditioned = conditioner(episodes)
        if model.reward_vectors is None:
            rewards = outcome_rewards(model, conditioned(model.codec.rewards))
        else:
            rewards = conditioned(model.reward_vectors) if model.is_belief else model.reward_vectors
        if model.is_belief:
            spread = np.ptp(conditioned(episodes.rewards)) or 1
            rewards = rewards + self.optimism * spread / np.sqrt(1 + tries)
        outlook = Outlook.of(model, episodes)
        vectors = value_vectors(
            model, outlook, points, masks, rewards, self.discount, self.n_iterations
        )
        unused = model.feature_space.shape[0] - model.rank  # What a history beside it shows.
        vectors = np.pad(vectors, [(0, 0), (0, unused), (0, 0)])
        self._set(Layout(model.feature_space), model.action_layout, vectors)
        return self

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        if observation.ndim == 1:
            return self.q_values(observation[None])[0]
        return _best_products(self.vectors_, np.ascontiguousarray(observation, float))

    def _set(
        self, observation_layout: Layout, action_layout: ActionLayout, vectors: np.ndarray
    ) -> None:
        if vectors.shape[:2] != (action_layout.n, observation_layout.width) or vectors.ndim != 3:
            raise ValueError("the value vectors do not fit the agent's spaces")
        if not (vectors.size and np.isfinite(vectors).all()):
            raise ValueError("the model's values diverge; plan on it with FittedQ")
        self.observation_layout, self.action_layout = observation_layout, action_layout
        self.vectors_ = np.ascontiguousarray(vectors, np.float32)

    def to_record(self) -> Record:
        return {
            "settings": [self.discount, self.n_points, self.optimism],
            "fitted": [self.observation_layout, self.action_layout, self.vectors_],
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        agent = cls(*record["settings"])
        agent._set(*record["fitted"])
        return agent


def _points(
    model: PSR, episodes: Episodes, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states to plan at, the actions that each allows, and (actions, rank) tries.

    The first is the resting state. A belief model adds certainty of each latent state.
    """
    codec = model.codec
    sequences = codec.encode(episodes).sample(_SAMPLED_STEPS)
    states = np.concatenate([chunk for _, chunk in model.dynamics.filter_chunks(sequences)])
    before = np.flatnonzero(sequences.actions != OPENING) - 1
    states, taken = states[before], sequences.actions[before + 1]
    tries = (
        csr_array(
            (np.ones(len(taken)), (taken, np.arange(len(taken)))), (codec.n_inputs, len(taken))
        )
        @ states
    )
    tries *= episodes.n_steps / len(taken)

    opened, events = sequences.actions[before] == OPENING, sequences.outcomes[before]
    masks = np.ones((len(before), codec.n_inputs), bool)
    known = ~opened & (events < codec.n_outcomes)
    masks[known] = codec.next_masks[events[known]]
    known = opened & (events >= 0) & (events < len(codec.openings)) & codec.signals.reset
    masks[known] = codec.masks.rows[codec.openings.rows[events[known], 1]]

    # States that round alike are one point, and the commoner ones are likelier to be kept.
    cells = np.round(states / np.ptp(model.state_bounds, axis=0).clip(1e-9) * _LEVELS)
    first, numbers = number_rows(cells)
    repeats = np.bincount(numbers)
    chosen = first[np.argsort(rng.exponential(size=len(first)) / repeats)[:count]]
    points, allowed = [model.resting_state, states[chosen]], [masks[:1] | True, masks[chosen]]
    if model.is_belief:
        points.append(np.eye(model.rank))
        usually = states.T @ masks > 0.5 * states.sum(axis=0)[:, None]
        allowed.append(usually | ~usually.any(axis=1, keepdims=True))
    return np.vstack(points), np.vstack(allowed), tries


@kernel
def _best_products(vectors: np.ndarray, states: np.ndarray) -> np.ndarray:
    best, products = np.empty((len(states), len(vectors))), np.empty(vectors.shape[2], np.float32)
    for row in range(len(states)):
        for action in range(len(vectors)):
            products[:] = 0
            for entry in range(states.shape[1]):
                share = np.float32(states[row, entry])
                if abs(share) > 1e-7:
                    for vector in range(len(products)):
                        products[vector] += share * vectors[action, entry, vector]
            highest = products[0]
            for product in products:
                highest = max(highest, product)
            best[row, action] = highest
    return best
