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
    """A warning from `train` or `train_offline`. Each is also among the result's `notes`.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        ...     result = psr_agents.train(gym.make("FrozenLake-v1", map_name="8x8"), 100, seed=0)
        >>> print(result.notes[-1])
        No reward was ever seen, ...
    """


class Round(NamedTuple):
    """What `train` tells its `callback` after each round of learning and exploring.

    Attributes:
        number: How many rounds are done.
        steps: The environment steps taken so far.
        seconds: The time since `train` was called.
        curve: The learning curve so far. It starts anew if episodes turn out to end after all.
        scale: What the curve's figures are, such as "return" or "reward per step".
        policy: The best policy so far, or None if none has been learned.

    Examples:
        >>> env, rounds = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10), []
        >>> methods = [psr_agents.Planning()]
        >>> result = psr_agents.train(env, 1_000, seed=0, methods=methods, callback=rounds.append)
        >>> rounds[0].number, rounds[0].scale
        (1, 'return')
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
        policy: The best policy that was found, ready to deploy.
        value: What it earns, measured on episodes that took no part in choosing it.
        method: The name of the method that made it.
        objective: What was maximised. `value` and `curve` are on its scale.
        notes: What you should know, in sentences. Each was also given as a warning.
        curve: The learning curve: a point for each policy that was measured, with its `steps`,
            `mean_return` and `label`.
        episodes: The episodes that were given, and then every step taken.
        stopped_by: "Ctrl-C", "error", "clock" or "callback" if that ended the run early.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10)
        >>> result = psr_agents.train(env, 1_000, seed=0, methods=[psr_agents.Planning()])
        >>> result.value.scale, result.interrupted, result.curve[0].label
        ('return', False, 'Random play')
        >>> result.agent.act(result.wrap(env).reset(seed=0)[0]) in env.action_space
        True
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
        """Whether the run ended before its budget was spent."""
        return self.stopped_by is not None

    @property
    def model(self) -> Tracker:
        """The policy's tracker, whose features the agent acts on."""
        return self.policy.tracker

    @property
    def agent(self) -> Agent:
        """The policy's agent, which acts on the observations of `wrap(env)`."""
        return self.policy.agent

    @cached_property
    def forecaster(self) -> Forecaster:
        """Predicts each action's reward and next observation from the policy's features. It is
        fitted to `episodes` when first asked for."""
        return Forecaster(random_state=0).fit(self.model, self.episodes)

    def wrap(self, env: Any) -> Any:
        """Wrap an environment so that its observations are the features that `agent` needs.

        Args:
            env: A single or a vector environment with the spaces of the one that was trained on.

        Returns:
            A `PredictiveState` or a `VectorPredictiveState`.
        """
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
    """Learn a policy with a memory, by interacting with an environment for a number of steps.

    It works in rounds. Several methods learn from all the episodes so far, their policies play the
    same seeds, and the best collects more data. Ctrl-C returns the best policy so far.

    Args:
        env: A Gymnasium environment, or a vector environment.
        steps: The budget, over all copies of a vector environment. Evaluation counts too.
        seed: The same seed gives the same result, unless `seconds` ends the run.
        discount: Maximise the return discounted by this. None maximises an episode's plain return,
            or the reward per step if episodes never end.
        progress: Called now and then with the number of steps taken.
        methods: The ways to learn a policy. None is `[Planning(), QLearning(), Scoring()]`.
        episodes: Data to start from: a log, or an earlier run. They cost none of the budget.
        checkpoint: A folder that is brought up to date after each round. The same call resumes
            from it, and one with more `steps` continues a finished run.
        seconds: End by about this time. A method is never stopped while it learns.
        callback: Called with a `Round` after each round. Returning False ends the run.
        reward_input: Whether the policy may read its rewards, which it then needs when deployed.
        settings: How the budget is shared out. None takes the defaults of `Settings`.

    Returns:
        The best policy, with its measured value and the learning curve.

    Raises:
        ValueError: If an argument is invalid, a space is not supported, or the checkpoint is that
            of another job.
        Exception: Whatever the environment raises is passed on, with a note of the step. Its
            attribute `training` holds the best result so far, if there is one.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10)
        >>> result = psr_agents.train(env, steps=1_000, seed=0)
        >>> result.value.mean > psr_agents.evaluate(env, None, seed=0).mean
        True
        >>> result.policy.save("torus.psr")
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
    method, episodes = state.evidence.contenders[best].method, run.practice.episodes(0)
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
