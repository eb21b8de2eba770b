"""Looking several steps ahead of a running episode."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from psr_gym import checks
from psr_gym.data.collect.actors import Actor, actor_of
from psr_gym.data.collect.loop import split_seed
from psr_gym.data.collect.players import Player
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.rows import UNSEEN
from psr_gym.model.dynamics import TINY, Dynamics
from psr_gym.model.names import column_names
from psr_gym.model.simulation import Simulation, drawn_from, so_far

if TYPE_CHECKING:
    import pandas as pd

    from psr_gym.model.psr import PSR

RUNS = 2_000
"""The rollouts behind a forecast under a policy. A probability is then right to about 0.01."""
_MOST_STEPS = 100_000  # Of a forecast under a policy.
_FADING = 1 - 1e-9  # Keeps the length finite in a state from which no episode ends.

Ahead = Iterator[tuple[np.ndarray, float]]
"""For each step, given that the episode reaches it: the outcomes' probabilities, and the reward."""


def forecast_table(
    model: "PSR",
    case: Episodes,
    actions: Sequence[Any] | None,
    policy: Any,
    steps: int,
    seed: int | None,
) -> "pd.DataFrame":
    """The table that `PSR.forecast` describes."""
    case, rng = _running(model, case), split_seed(seed)[1]
    if actions is None:
        steps = checks.whole_number("steps", steps, high=_MOST_STEPS)
        plan = [0] * steps if model.action_layout.n == 1 else []  # One action needs no rollouts.
    elif policy is not None or isinstance(actions, str) or not len(actions):
        raise ValueError("give a list of actions, or a policy, but not both")
    else:
        steps, plan = len(actions), [model.action_layout.index(it) for it in actions]

    first: int | None
    if plan:
        first, ahead = plan[0], under_actions(model.dynamics, _state_of(model, case), plan)
    else:
        awaits_outcome = case.current_positions[0] < case.n_steps
        first = int(case.action_indices[-1]) if awaits_outcome else None
        policy = model.usual_policy(rng) if policy is None else policy
        ahead = under_policy(simulation_of(model, RUNS, case), policy, first, rng)
    outcomes, rewards = map(np.array, zip(*islice(ahead, steps), strict=True))

    # The refinement reads the real history, so it can improve only the first step.
    if first is not None and model.refinement is not None:
        *_, (_, refined) = model.predict_outcomes(with_open_step(case, first))
        outcomes[0] = refined[-1]
        rewards[0] = model.dynamics.mean_rewards(refined[-1:], np.array([first]))[0]
    return _table(model, outcomes, rewards)


def _table(model: "PSR", outcomes: np.ndarray, rewards: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    ends = outcomes[:, :-1] @ model.codec.terminal
    table = {"P(running)": np.cumprod(np.r_[1, 1 - ends[:-1]]), "P(end)": ends}
    if model.knows_rewards:
        table["expected reward"] = rewards
    titles = [*table, *(f"P({name})" for name in column_names(model.columns))]
    values = np.column_stack([*table.values(), model.columns.distribution(outcomes)])
    return pd.DataFrame(values, pd.RangeIndex(1, len(values) + 1, name="step"), titles)


def remaining_steps(model: "PSR", episodes: Episodes) -> np.ndarray:
    """The lengths that `PSR.predict_length` describes: expected times to absorption in the Markov
    chain that the latent states form under the training data's own choice of actions."""
    if not model.codec.terminal.any():
        raise ValueError("no episode of this model's data ended, so it knows no lengths")
    survival = model.latent.survival
    usual = np.einsum("as,ast->st", shares_of(model.tries), survival)
    ahead = survival @ np.linalg.solve(np.eye(model.rank) - usual * _FADING, np.ones(model.rank))
    chunks = model.dynamics.step_chunks(model.codec.encode(episodes))
    return 1 + np.concatenate([np.vecdot(states, ahead[at]) for _, states, at in chunks])


def simulation_of(model: "PSR", n_copies: int, case: Episodes | None) -> Simulation:
    """The model as an environment. If a `case` is given, every episode continues it."""
    prefix = None
    if case is not None:
        case = _running(model, case)
        prefix = so_far(case), _state_of(model, case)
    return Simulation(model.dynamics, n_copies, [model, model.beside_observation()], prefix)


def _running(model: "PSR", case: Episodes) -> Episodes:
    """The case in the model's numbering, once it is known to be one episode that has not ended."""
    case = aligned(case, model.observation_layout, model.action_layout)
    if len(case) != 1:
        raise ValueError(f"expected one running episode, as in episodes[[0]], not {len(case):,}")
    if case.terminated[0] and case.current_positions[0] == case.n_steps:
        raise ValueError("this episode has ended, so nothing lies ahead of it")
    return case


def _state_of(model: "PSR", case: Episodes) -> np.ndarray:
    return model.filter(case)[case.current_positions[0]]


def under_actions(model: Dynamics, state: np.ndarray, actions: list[int]) -> Ahead:
    """The exact forecast of fixed actions. Between steps, the state is conditioned only on the
    episode not having ended."""
    state, going_on = state[None], model.codec.symbol_events(np.array([UNSEEN]))
    for action in np.array(actions)[:, None]:
        yield model.predict_outcomes(state, action)[0], model.predict_rewards(state, action)[0]
        state = model.advance(state, action, going_on)


def under_policy(
    player: Simulation, policy: Any, first: int | None, rng: np.random.Generator
) -> Ahead:
    """The forecast under a policy, as the mean over the rollouts that are still running. It stops
    when none is. The `first` action, if given, has already been chosen."""
    actor, running = player.primed(actor_of(policy, player, rng)), np.ones(player.n_copies, bool)
    arrivals = player.reset(rng)
    while running.any():
        actor.observe(arrivals[0])
        arrivals = player.step(actor.choose() if first is None else [first] * player.n_copies)
        yield player.predicted[running].mean(axis=0), player.expected[running].mean()
        running, first = running & ~player.over, None


class Habits:
    """A policy for a `Simulation`, which takes each action as often as a log did in like states."""

    def __init__(self, tries: np.ndarray, rng: np.random.Generator) -> None:
        self._odds, self._rng = shares_of(tries), rng

    def actor(self, player: Player) -> Actor:
        if not isinstance(player, Simulation):
            raise ValueError("a model's usual policy can act only in that model's simulations")
        return _HabitActor(player, self._odds, self._rng)


class _HabitActor(Actor):
    def __init__(self, player: Simulation, odds: np.ndarray, rng: np.random.Generator) -> None:
        self._player, self._odds, self._rng = player, odds, rng

    def choose(self) -> np.ndarray:
        return drawn_from(self._player.states @ self._odds.T, self._rng)


def shares_of(tries: np.ndarray) -> np.ndarray:
    """(inputs, states): the share of each action in each state, from its counts. A state that was
    never visited gets the shares over all states."""
    tries = tries + 1e-6 * (tries.sum(axis=1, keepdims=True) + TINY) / (tries.sum() + TINY)
    return tries / tries.sum(axis=0)


def with_open_step(case: Episodes, action: int) -> Episodes:
    """A running episode whose last step takes this action, and has no outcome yet."""
    positions = case.current_positions[0] + 1

    def padded(values: np.ndarray, kept: int, blank: Any) -> np.ndarray:
        return np.concatenate([values[:kept], np.broadcast_to(blank, values[:1].shape)]).astype(
            values.dtype
        )

    recorded, steps = padded(case.recorded, positions, False), positions - 1
    return replace(
        case,
        observation_rows=padded(case.observation_rows, positions, case.observation_layout.starts),
        action_indices=padded(case.action_indices, steps, action),
        rewards=padded(case.rewards, steps, 0),
        lengths=np.array([positions]),
        terminated=np.array([False]),
        action_masks=None if case.action_masks is None else padded(case.action_masks, positions, 1),
        missing=~recorded.min(axis=1),
        partial=recorded,
        missing_rewards=padded(~case.rewarded, steps, True),
        amounts=None
        if case.amounts is None
        else padded(case.amounts, steps, case.action_layout.rows[action]),
    )
