"""Fitted Q-iteration on extremely randomized trees (Ernst, Geurts and Wehenkel, 2005)."""

from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.tree import ExtraTreeRegressor

from psr_agents.fitted_q.forest import Forest
from psr_agents.fitted_q.support import fit_support, tried
from psr_agents.fitted_q.transitions import Transitions
from psr_agents.fitted_q.trees import Trees
from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.jit import kernel
from psr_gym.storage import Record

MAX_ITERATIONS = 1_000_000
MAX_ESTIMATORS = 10_000


class FittedQ(Trees, BaseEstimator):
    """Learns action values from stored episodes by fitted Q-iteration.

    It regresses Q(s, a) on r + discount * max Q(s', a') again and again, with a forest of extremely
    randomized trees for each action. It needs no model. To give it a memory, fit it on
    `tracker.track(episodes)`.

    Args:
        n_iterations: The number of regressions, which is how many steps ahead the values look.
        n_estimators: The number of trees for each action.
        discount: The discount factor.
        n_builds: In how many of the iterations the trees are grown anew. The others refit only
            the leaves. None grows them in every iteration, which is the textbook algorithm.
        min_samples_split: A node with fewer steps is a leaf.
        cautious: Whether to consider only the actions that the episodes tried in a similar state.
        n_jobs: The number of threads, as joblib counts them. The result does not depend on it.
        random_state: Seeds the trees.

    Examples:
        >>> episodes = psr_gym.Episodes.from_arrays(
        ...     [[0, 1], [0, 1]], actions=[[0], [1]], rewards=[[0], [5]], terminated=[True, True]
        ... )
        >>> agent = psr_agents.FittedQ(n_estimators=3, random_state=0).fit(episodes)
        >>> int(agent.act(0))
        1
    """

    def __init__(
        self,
        n_iterations: int = 50,
        n_estimators: int = 25,
        discount: float = 0.95,
        n_builds: int | None = 2,
        min_samples_split: int = 10,
        cautious: bool = True,
        n_jobs: int = -1,
        random_state: int | None = None,
    ) -> None:
        self.n_iterations = n_iterations
        self.n_estimators = n_estimators
        self.discount = discount
        self.n_builds = n_builds
        self.min_samples_split = min_samples_split
        self.cautious = cautious
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, episodes: Episodes, y: Any = None) -> Self:
        """Learn the values. They stop at a termination, and carry on through a truncation.

        Args:
            episodes: The data, whose observations are what the agent will see.
            y: Ignored. It is there for scikit-learn's conventions.

        Returns:
            This agent.

        Raises:
            ValueError: If a parameter is out of range, or the episodes have no rewards.
            LimitError: If the trees would take too much memory.
        """
        self._check_parameters()
        if not isinstance(episodes, Episodes):
            raise ValueError(f"FittedQ is fitted on Episodes, not on {type(episodes).__name__}")
        data, rng = Transitions.of(episodes), np.random.default_rng(self.random_state)
        seen, acted = episodes.observation_layout, episodes.action_layout
        shape = len(data.actions), self.n_estimators, len(data.states)
        checks.allocation("the trees' leaves", *shape, item_bytes=4)
        leaves = np.empty(shape, np.int32)
        builds = self._build_iterations()
        with Parallel(self.n_jobs, require="sharedmem") as parallel:
            support = fit_support(data, seen, rng, parallel) if self.cautious else None
            choices = _next_choices(data, support)
            q_values = np.zeros((len(data.actions), len(data.states)))
            for iteration in range(self.n_iterations):
                targets = _targets(data, q_values, choices, self.discount)
                if iteration in builds:
                    reused = iteration + 1 not in builds and iteration + 1 < self.n_iterations
                    trees = self._grow(data, targets, leaves, reused, rng, parallel)
                    sizes = np.array([[tree.node_count for tree in group] for group in trees])
                values, q_values = _fit_leaves(
                    leaves, sizes, data.pair_actions, data.pair_states, data.pair_counts, targets
                )
        forest = Forest.from_trees(trees, values[:, None])
        return self._adopt(seen, acted, data.actions, forest, support)

    def _check_parameters(self) -> None:
        checks.whole_number("n_iterations", self.n_iterations, high=MAX_ITERATIONS)
        checks.whole_number("n_estimators", self.n_estimators, high=MAX_ESTIMATORS)
        checks.real_number("discount", self.discount, high=1)
        checks.whole_number("min_samples_split", self.min_samples_split, low=2, high=2**31)
        if self.n_builds is not None:
            checks.whole_number("n_builds", self.n_builds)
        if self.random_state is not None:
            checks.whole_number("random_state", self.random_state, low=0)

    def _build_iterations(self) -> set[int]:
        builds = min(self.n_builds or self.n_iterations, self.n_iterations)
        return {build * self.n_iterations // builds for build in range(builds)}

    def _grow(
        self,
        data: Transitions,
        targets: np.ndarray,
        leaves: np.ndarray,
        reused: bool,
        rng: np.random.Generator,
        parallel: Parallel,
    ) -> list[list[Any]]:
        """New trees for each action. Writes the leaf of every state into `leaves`."""
        scaled = (targets - targets.mean()) / (np.ptp(targets) or 1)
        if reused:
            # A tree stops splitting where its targets are equal, but later targets may differ.
            scaled += rng.normal(0, 1e-5, len(scaled))

        def grow(action: int, number: int, seed: int, sample: tuple) -> Any:
            learner = ExtraTreeRegressor(
                min_samples_split=self.min_samples_split, max_features=None, random_state=seed
            )
            tree = learner.fit(*sample, check_input=False).tree_
            leaves[action, number] = tree.apply(data.states)
            return tree

        def sample_of(action: int) -> tuple:
            own = np.flatnonzero(data.pair_actions == action)
            pairs, weights = data.samples(own, self.min_samples_split)
            return np.asfortranarray(data.states[data.pair_states[pairs]]), scaled[pairs], weights

        size = self.n_estimators
        trees = parallel(
            delayed(grow)(action, number, seed, sample)
            for action, sample in enumerate(map(sample_of, range(len(data.actions))))
            for number, seed in enumerate(rng.integers(2**31, size=size))
        )
        return [trees[start : start + size] for start in range(0, len(trees), size)]

    def to_record(self) -> Record:
        return {"parameters": self.get_params(), **super().to_record()}


def _next_choices(data: Transitions, support: Forest | None) -> np.ndarray:
    """(steps, actions): what the agent would choose among after each step."""
    choices = data.next_allowed | ~data.next_allowed.any(axis=1, keepdims=True)
    if support is None:
        return choices
    known = choices & tried(support, data.states)[data.next_states]
    return np.where(known.any(axis=1, keepdims=True), known, choices)


def _targets(
    data: Transitions, q_values: np.ndarray, choices: np.ndarray, discount: float
) -> np.ndarray:
    """The mean of r + discount * max Q(s', a') over the steps of each pair.

    A next state that was not recorded counts as an average one.
    """
    best = _best_values(q_values, data.next_states, choices)
    known = (data.next_states >= 0) & ~data.terminal
    ahead = np.where(known, best, best[known].mean() if known.any() else 0.0)
    ahead[data.terminal] = 0.0
    return np.bincount(data.pairs, data.rewards + discount * ahead) / data.pair_counts


@kernel
def _best_values(q_values: np.ndarray, states: np.ndarray, choices: np.ndarray) -> np.ndarray:
    best = np.full(len(states), -np.inf)
    for step, state in enumerate(states):
        for action in range(len(q_values)):
            if choices[step, action]:
                best[step] = max(best[step], q_values[action, state])
    return best


@kernel
def _fit_leaves(
    leaves: np.ndarray,
    sizes: np.ndarray,
    actions: np.ndarray,
    states: np.ndarray,
    counts: np.ndarray,
    targets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each leaf's mean target, with the trees end to end, and (actions, states) predictions."""
    n_actions, n_trees, n_states = leaves.shape
    values, q_values = np.zeros(sizes.sum()), np.zeros((n_actions, n_states))
    edges = np.searchsorted(actions, np.arange(n_actions + 1))
    root = 0
    for action in range(n_actions):
        predicted = q_values[action]
        for tree in range(n_trees):
            size, leaf_of = sizes[action, tree], leaves[action, tree]
            means, weights = values[root : root + size], np.zeros(size)
            for pair in range(edges[action], edges[action + 1]):
                leaf = leaf_of[states[pair]]
                means[leaf] += counts[pair] * targets[pair]
                weights[leaf] += counts[pair]
            for node in range(size):
                means[node] /= max(weights[node], 1.0)
            for state in range(n_states):
                predicted[state] += means[leaf_of[state]]
            root += size
    return values, q_values / n_trees
