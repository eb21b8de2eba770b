"""`train_offline`: the methods of `train` on a fixed log."""

import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from psr_agents.offline.behaviour import Imitator, Supported, imitation
from psr_agents.offline.estimation import ASSUMPTION, MOST_UNTRIED, Estimator, warm_learners
from psr_agents.offline.logs import observed_value, prepared
from psr_agents.policy import Policy
from psr_agents.training.methods.base import SETBACKS, Method, Task, checked_methods, learned_by
from psr_agents.training.methods.planning import Planning
from psr_agents.training.methods.q_learning import QLearning
from psr_agents.training.methods.scoring import Scoring
from psr_agents.training.objective import Objective, Value
from psr_agents.training.settings import Settings
from psr_agents.training.train import Training, TrainingWarning
from psr_gym.checks import LimitError
from psr_gym.data.collect.loop import split_seed
from psr_gym.data.episodes import Episodes
from psr_gym.trackers.window import Window
from psr_gym.workers import one_blas_thread, side_by_side

_CHOOSING_SHARE, _VALUING_SHARE = 0.15, 0.3  # Of the episodes. The rest are fitted on.
_CLEARLY = 2  # Standard errors, for what the models miss of a policy's rewards to count.
_MATERIAL = 0.05  # Of the range of the policies' values. A smaller gain may be the models' error.


@dataclass(frozen=True)
class OfflineTraining(Training):
    """The result of `train_offline`: a `Training` with the log's own value. It prints as a report.

    Attributes:
        policy: The best policy that was found. It keeps to the actions that the log tried.
        value: An estimate from episodes that took no part in fitting or choosing the policy. Its
            mean is NaN if the log cannot give one, and its `remark` then says why.
        logged_value: What the logged behaviour earned.
        method: The name of the method that made the policy.
        objective: What was maximised. Both values are on its scale.
        notes: What you should know, in sentences. Each was also given as a warning.
        curve: Empty, since a log has no rounds.
        episodes: The log.
        stopped_by: Always None.

    Examples:
        >>> actions = np.random.default_rng(0).integers(2, size=(100, 4))  # Action 1 pays 1
        >>> log = psr_gym.Episodes.from_arrays(np.zeros((100, 5), int), actions, rewards=actions)
        >>> result = psr_agents.train_offline(log, seed=0, methods=[psr_agents.Planning()])
        >>> result.verdict
        'The new policy is better than the logged one.'
    """

    logged_value: Value = field(kw_only=True)

    @property
    def verdict(self) -> str:
        """How the new policy compares with the logged one, in a sentence."""
        new, logged = self.value, self.logged_value
        if math.isnan(new.mean + logged.mean):
            return "The log cannot say how the new policy compares with the logged one."
        if _clearly_beats(new, logged):
            return "The new policy is better than the logged one."
        if _clearly_beats(logged, new):
            return "The new policy is worse than the logged one."
        return "The log cannot tell the new policy from the logged one."

    def __str__(self) -> str:
        rows = f"New policy:    {self.value.figures}", f"Logged policy: {self.logged_value}"
        return "\n".join(
            [*rows, self.verdict, f"Its method: {self.method}.", *self.notes, ASSUMPTION]
        )


class Imitation(Method):
    """Takes the action that the log most often took after a like step."""

    name = "Imitation of the log"
    looks_ahead = False

    def learn(self, task: Task) -> Policy:
        window = Window.of(task.episodes, 2)
        agent = imitation(window, task.episodes, task.rng)
        return Policy(window, agent)


class _Candidate(NamedTuple):
    method: Method
    discount: float
    policy: Policy


def train_offline(
    episodes: Episodes,
    seed: int | None = None,
    discount: float | None = None,
    *,
    methods: Sequence[Method] | None = None,
    reward_input: bool = True,
) -> OfflineTraining:
    """Learn the best policy that a log supports, and estimate its value beside the logged one's.

    The episodes are dealt into three parts. The methods learn from the first, and keep to the
    actions that it tried. The second chooses among their policies, and the winner learns from both.
    The third gives its value, as `estimate` does.

    Args:
        episodes: The log, with actions and rewards, for example from `psr_gym.read_log`.
        seed: The same log and seed give the same result.
        discount: Maximise the return discounted by this. None maximises an episode's plain return,
            or the reward per step if the log is a few long episodes.
        methods: The ways to learn a policy. None takes those of `train`, and an imitation of the
            log.
        reward_input: Whether the policy may read its rewards, which it then needs when deployed.

    Returns:
        The policy, its estimated value and the logged value.

    Raises:
        ValueError: If the log has no rewards, only one action, or fewer than 10 steps.
        LimitError: If the log is too large for every method.

    Examples:
        >>> actions = np.random.default_rng(0).integers(2, size=(100, 4))  # Action 1 pays 1
        >>> log = psr_gym.Episodes.from_arrays(np.zeros((100, 5), int), actions, rewards=actions)
        >>> result = psr_agents.train_offline(log, seed=0, methods=[psr_agents.Planning()])
        >>> int(result.policy.act(0)), round(result.logged_value.mean), round(result.value.mean)
        (1, 2, 4)
    """
    defaults = [Planning(effort=0.5, caution=-0.1), QLearning(), Scoring(), Imitation()]
    methods = deepcopy(checked_methods(defaults if methods is None else methods))
    (usable, objective), rng, notes = prepared(episodes, discount), split_seed(seed)[1], list[str]()
    order = rng.permutation(len(usable))
    cuts = np.ceil(np.cumsum([_VALUING_SHARE, _CHOOSING_SHARE]) * len(order)).astype(int)
    valuing, choosing, fitting = (usable[part] for part in np.split(order, cuts))
    both = Episodes.concatenate([fitting, choosing])

    def learned(method: Method, data: Episodes, planned: float, own: np.random.Generator) -> Policy:
        task = Task(data, planned, own, reward_input, objective.per_step)
        return Supported.policy(learned_by(method, task), data, own)

    def tried(method: Method, own: np.random.Generator) -> list[_Candidate] | Exception:
        try:
            return [
                _Candidate(method, planned, learned(method, paid, planned, own))
                for planned in _discounts(objective)[: None if method.looks_ahead else 1]
            ]
        except SETBACKS as error:
            return error

    with one_blas_thread():
        paid, candidates = _with_rewards(fitting), list[_Candidate]()
        taking_part = [it for it in methods if it.precedence(paid)] or methods[:1]
        results = side_by_side(
            [
                partial(tried, *it)
                for it in zip(taking_part, rng.spawn(len(taking_part)), strict=True)
            ]
        )
        for method, result in zip(taking_part, results, strict=True):
            if isinstance(result, Exception):
                notes.append(f"{method.name} was left out: {result}.")
            else:
                candidates += result
        if not candidates:
            raise LimitError(" ".join(notes))
        learners = warm_learners(both, rng)
        judge = Estimator(choosing, objective, rng, deepcopy(learners), fewest_resamples=3)
        best = _chosen(candidates, judge)
        policy = learned(best.method, _with_rewards(both), best.discount, rng)
        if len(learners) > 1:  # More episodes usually help, but a fit to few can go wrong.
            policy = _chosen([best._replace(policy=policy), best], judge).policy
        valuer, name = Estimator(valuing, objective, rng, learners), best.method.name
        value, logged = valuer.value(policy), observed_value(usable, objective)
        if _clearly_beats(logged, value):
            notes.append("What was learned is worse than the log, so the policy imitates the log.")
            policy, name = Imitator.policy(Window.of(both, 2), both, rng), Imitation.name
            value = valuer.value(policy)

    if len(usable) > len(episodes):
        notes.append(
            f"The log's few episodes were cut into stretches of {usable.lengths.max():,} steps."
        )
    for note in notes + [f"The policy's value is {value.figures}."] * math.isnan(value.mean):
        warnings.warn(note, TrainingWarning, stacklevel=2)
    facts: tuple = policy, value, name, objective, notes, [], episodes, None
    return OfflineTraining(*facts, logged_value=logged)


def _clearly_beats(one: Value, other: Value) -> bool:
    doubt = math.hypot(one.mean - one.interval[0], other.interval[1] - other.mean)
    return one.mean - other.mean > doubt


def _with_rewards(episodes: Episodes) -> Episodes:
    """Cut apart at the steps whose reward is unknown, which no method may take for 0."""
    return episodes if episodes.rewarded.all() else episodes.where(episodes.rewarded)


def _discounts(objective: Objective) -> list[float]:
    if objective.discount is not None:
        return [objective.discount]
    near, far = Settings.near_horizon, Settings.endless_horizon
    if not objective.per_step:
        far = min(Settings.far_factor * objective.longest, far)
    return [1 - 1 / horizon for horizon in sorted({near, max(far, near)})]


def _chosen(candidates: list[_Candidate], estimator: Estimator) -> _Candidate:
    """The first, unless a later one is clearly better and keeps to what the log tried. What the
    models miss of a policy's rewards counts for it, or one that remembers more could never win."""
    if len(candidates) == 1:
        return candidates[0]
    played = estimator.simulated(*(candidate.policy for candidate in candidates))
    scores = [
        own.scores + estimator.missed(candidate.policy).beyond(_CLEARLY)
        for candidate, own in zip(candidates, played, strict=True)
    ]
    best, material = 0, _MATERIAL * np.ptp(np.mean(scores, axis=1))
    for rival in range(1, len(candidates)):
        gains = scores[rival] - scores[best]
        is_known = played[rival].untried.mean() <= played[best].untried.mean() + MOST_UNTRIED
        if is_known and gains.mean() > gains.std(ddof=1) + material:
            best = rival
    return candidates[best]
