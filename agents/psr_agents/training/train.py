"""`train`: its arguments, its life cycle and its result."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from psr_agents.agent import Agent
from psr_agents.forecaster import Forecaster
from psr_agents.policy import Policy
from psr_agents.training.loop import complete
from psr_agents.training.methods.base import Method, checked_methods
from psr_agents.training.methods.planning import Planning
from psr_agents.training.methods.q_learning import QLearning
from psr_agents.training.methods.scoring import Scoring
from psr_agents.training.objective import Objective, Value, checked_discount
from psr_agents.training.practice import Practice
from psr_agents.training.run import Run
from psr_agents.training.settings import Settings
from psr_agents.training.state import Checkpoint, CurvePoint, State
from psr_gym import checks
from psr_gym.data.collect.loop import MAX_STEPS, split_seed
from psr_gym.data.collect.players import Player
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.storage import FilePath
from psr_gym.trackers.base import Tracker
from psr_gym.workers import one_blas_thread
from psr_gym.wrappers.single import PredictiveState
from psr_gym.wrappers.vector import VectorPredictiveState

MIN_STEPS = 10


class TrainingWarning(UserWarning):
    """One of a result's `notes`."""


class Round(NamedTuple):
    """What a callback is told after each round.

    Attributes:
        curve: All of it so far. It starts anew if episodes turn out to end after all.
        scale: What the curve's figures are, such as "return" or "reward per step".
        policy: The best so far, if one has been learned.
    """

    number: int
    steps: int
    seconds: float
    curve: list[CurvePoint]
    scale: str
    policy: Policy | None


@dataclass(frozen=True)
class Training:
    """The result of `train`.

    Attributes:
        policy: The best that was found, ready to deploy.
        value: What it earns, measured on episodes that took no part in choosing it.
        method: The name of the method that made it.
        objective: What was maximised. `value` and `curve` are on its scale.
        notes: What the user should know, in sentences. Each was also given as a warning.
        episodes: Those that were given, and then every step taken.
        stopped_by: "Ctrl-C", "error", "clock" or "callback" if that ended the run early.
    """

    policy: Policy
    value: Value
    method: str
    objective: Objective = field(repr=False)
    notes: list[str]
    curve: list[CurvePoint] = field(repr=False)
    episodes: Episodes = field(repr=False)
    stopped_by: str | None

    @property
    def interrupted(self) -> bool:
        return self.stopped_by is not None

    @property
    def model(self) -> Tracker:
        """The policy's tracker, whose features the agent acts on."""
        return self.policy.tracker

    @property
    def agent(self) -> Agent:
        return self.policy.agent

    @cached_property
    def forecaster(self) -> Forecaster:
        """Predicts each action's reward and next observation from the policy's features. It is
        fitted to `episodes` when first asked for."""
        return Forecaster(random_state=0).fit(self.model, self.episodes)

    def wrap(self, env: Any) -> Any:
        """A single or a vector environment with the observations that `agent` needs."""
        wrapper = VectorPredictiveState if isinstance(env, VectorEnv) else PredictiveState
        return wrapper(env, self.model)


def train(
    env: gym.Env | VectorEnv,
    steps: int,
    seed: int | None = None,
    discount: float | None = None,
    progress: Callable[[int], None] | None = None,
    *,
    methods: Sequence[Method] | None = None,
    episodes: Episodes | Training | None = None,
    checkpoint: FilePath | None = None,
    seconds: float | None = None,
    callback: Callable[[Round], bool | None] | None = None,
    reward_input: bool = True,
    settings: Settings | None = None,
) -> Training:
    """The best policy that `steps` steps in `env` can find.

    Methods learn from the same episodes in rounds, their policies are compared on common seeds,
    and the leader explores. Ctrl-C returns the best so far. Any other exception is passed on with
    a note of the step, and with the best so far, if there is one, as its attribute `training`.

    Args:
        steps: The budget, over all copies of a vector environment. Evaluation counts too.
        discount: Maximise the return discounted by this. By default, maximise an episode's
            return, or the reward per step if episodes never end.
        progress: Called now and then with the number of steps taken.
        methods: By default `[Planning(), QLearning(), Scoring()]`.
        episodes: Data to start from: a log, or an earlier run. They cost none of the budget.
        checkpoint: A folder that is brought up to date after each round. The same call resumes
            from it, and one with more `steps` continues a finished run.
        seconds: End by about this time. A method is never stopped while it learns.
        callback: Called with a `Round` after each. Returning False ends the run.
        reward_input: Whether the policy may read its rewards, which it then needs when deployed.
    """
    began, settings = time.monotonic(), settings or Settings()
    methods = checked_methods([Planning(), QLearning(), Scoring()] if methods is None else methods)
    practice = Practice(env, progress)
    checks.whole_number("steps", steps, MIN_STEPS * practice.player.n_copies, MAX_STEPS)
    discount = checked_discount(discount)
    if seconds is not None:
        practice.deadline = began + checks.real_number("seconds", seconds)
    seed, rng = split_seed(seed)
    state, given = State(int(rng.integers(2**31))), _given(episodes, practice.player)
    store = None
    if checkpoint is not None:
        job: dict[str, Any] = {
            "seed": seed,
            "discount": discount,
            "reward_input": bool(reward_input),
        }
        job |= {"methods": [method.name for method in methods], **_identity(practice.player)}
        store = Checkpoint(checkpoint, job | {"given steps": sum(each.n_steps for each in given)})
    state, practice.batches = (store and store.load()) or (state, given)
    practice.steps = state.steps
    run = Run(practice, state, methods, steps, discount, reward_input, settings)

    def save() -> Policy | None:
        best = None if run.best is None else state.policies[run.best]
        if store is not None:
            store.save(state, practice.batches, best)
        return best

    def after_round() -> bool:
        figures = state.round, state.steps, time.monotonic() - began, list(state.curve)
        told = Round(*figures, run.schedule.objective.scale, save())
        answer = None if callback is None else callback(told)
        return not isinstance(answer, bool | np.bool_) or bool(answer)

    try:
        save()  # A folder that cannot be written shows now, and not after the first round.
        with one_blas_thread():
            stopped_by = complete(run, after_round)
    except (Exception, KeyboardInterrupt) as error:
        run.sync()
        if isinstance(error, KeyboardInterrupt) and save() is not None:
            return _announced(_result(run, "Ctrl-C"))
        kept = f"; {checkpoint} holds the run so far" * (store is not None)
        error.add_note(f"train had taken {state.steps:,} of {steps:,} steps{kept}")
        if save() is not None:
            vars(error)["training"] = _result(run, "error")
        raise
    save()
    return _announced(_result(run, stopped_by))


def _given(source: Episodes | Training | None, player: Player) -> list[Episodes]:
    """The episodes to start from, in the environment's own spaces."""
    if source is None:
        return []
    episodes = source.episodes if isinstance(source, Training) else source
    episodes = aligned(episodes, player.seen, player.acted)
    if not episodes.rewarded.all():
        raise ValueError("the episodes to start from need their rewards")
    seen = episodes.observation_layout
    seen = seen if seen.texts else player.seen
    episodes = replace(episodes, observation_layout=seen, action_layout=player.acted, origin={})
    return [episodes] if len(episodes) else []


def _identity(player: Player) -> dict[str, Any]:
    spec = player.env.unwrapped.spec
    leaves = player.seen.leaves + player.acted.leaves
    spaces = [
        f"{'.'.join(map(str, leaf.path))} {leaf.kind} {leaf.ends.tolist()}" for leaf in leaves
    ]
    return {"environment": spec and spec.id, "spaces": spaces}


def _result(run: Run, stopped_by: str | None) -> Training:
    state, objective, best = run.state, run.schedule.objective, run.best
    assert best is not None
    value = Value.of(np.zeros(0), objective.scale)
    if state.value is not None:
        value = replace(Value(**state.value), interval=tuple(state.value["interval"]))
    method, episodes = (
        state.evidence.contenders[best].method,
        Episodes.concatenate(run.practice.batches),
    )
    notes = state.notes + state.verdicts
    return Training(
        state.policies[best],
        value,
        method,
        objective,
        notes,
        list(state.curve),
        episodes,
        stopped_by,
    )


def _announced(result: Training) -> Training:
    for note in result.notes:
        warnings.warn(note, TrainingWarning, stacklevel=3)
    return result
