"""A policy's value from a log: by simulation in models of it, which are checked against it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from psr_agents.agent import Agent, TrackingActor
from psr_agents.offline.behaviour import Imitator
from psr_agents.offline.logs import observed_value, prepared
from psr_agents.policy import Policy, best_actions
from psr_agents.training.objective import Objective, Value
from psr_gym.data.collect.actors import actor_of
from psr_gym.data.collect.loop import split_seed
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.symbols.fitting import fit_encode
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.default import habits_of
from psr_gym.learning.latent.counts import LatentCounts
from psr_gym.learning.latent.expectation import Corpus
from psr_gym.learning.latent.likelihood import LikelihoodLearner
from psr_gym.model.psr import PSR
from psr_gym.model.simulation import Simulation
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.window import Window
from psr_gym.workers import one_blas_thread

ASSUMPTION = "This assumes that the log holds whatever its actions were chosen on."

_EFFORT = 0.5
_SEARCHES, _SEARCHED_STEPS = 3, 60_000  # The most, and the steps of all. Much data needs only one.
_SHARP_PRIOR = 0.1
_MOST_RESAMPLES = 15  # Models of resampled episodes.
_RESAMPLED_WORK, _RESAMPLED_PASSES = 3e9, 8  # In the units of `Corpus.work`; passes of Baum-Welch.
_SIMULATED_STEPS, _SIMULATED_ENTRIES = (3_000, 15_000), 3e6  # For each model; fewer in a large one.
_FEWEST_COPIES, _MOST_TURNS = 30, 8
_FEWEST_EPISODES = 6  # Resampling fewer says too little.
_FEWEST_TRIES = 3  # Of an action in a latent state, for the log to say what it does there.
MOST_UNTRIED = 0.1  # The share of a policy's steps that may take other actions than those.
_MODEL_ERROR = 0.025  # Of a policy's distance from random play. Resampling cannot show it.
_TOLERATED = 0.15  # Of the values' range: how far a check may fail and only widen the interval.
_CLEARLY = 3  # Standard errors.


class Simulated(NamedTuple):
    """For each model: a policy's mean score, the variance that the simulation itself adds to that,
    and the share of its steps that the log never tried."""

    scores: np.ndarray
    noises: np.ndarray
    untried: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def error(self) -> float:
        """The models' disagreement, and what the mean keeps of the simulation's noise."""
        spread, noise = self.scores.var(ddof=1), self.noises.mean()
        return math.sqrt(max(spread - noise, spread / 4) + noise / len(self.scores))


class Missed(NamedTuple):
    """What a model misses of a policy's score, and the standard error of that."""

    mean: float = 0.0
    error: float = 0.0

    def beyond(self, n_errors: float) -> float:
        """The part of it that so many standard errors do not explain."""
        return math.copysign(max(abs(self.mean) - n_errors * self.error, 0), self.mean)


class _Structure(NamedTuple):
    """A model whose latent states one search found, and the (actions, states) hardly tried."""

    counts: LatentCounts
    is_untried: np.ndarray


@dataclass
class Estimator:
    """Values policies on one log.

    Attributes:
        learners: Each finds latent states of its own, so that a flaw in one model shows as doubt.
        fewest_resamples: However large the models are. An interval needs more than a choice does.
    """

    episodes: Episodes
    objective: Objective
    rng: np.random.Generator
    learners: list[LikelihoodLearner]
    fewest_resamples: int = 6

    def __post_init__(self) -> None:
        codec, sequences = fit_encode(self.episodes, Signals())
        corpus, n_episodes, structures = Corpus(sequences), len(sequences), []
        for learner in self.learners:
            counts = learner.select(*sequences[self.rng.permutation(n_episodes)].split(), codec)
            counts = _refitted(counts, corpus)
            tries = np.asarray(habits_of(counts.model(), self.episodes))
            structures.append(_Structure(counts, tries < _FEWEST_TRIES))
        self.model = structures[0].counts.model()
        affordable = int(_RESAMPLED_WORK * len(structures) / corpus.work)
        n_resamples = min(max(affordable, self.fewest_resamples), _MOST_RESAMPLES)
        self._resamples = [
            (structure, sequences[self.rng.integers(n_episodes, size=n_episodes)])
            for structure in islice(cycle(structures), n_resamples)
        ]
        self._logged_rows = self.episodes.readings(slice(None))[self.episodes.step_positions]
        self._seed = int(self.rng.integers(2**31))

    def simulated(self, *policies: Any) -> list[Simulated]:
        """In each of some models of episodes that were drawn anew from the log's."""
        results = []
        for seed, ((counts, is_untried), sequences) in enumerate(self._resamples, self._seed):
            # Smoothing would blur every route and so bias the value. Resampling shows the doubt.
            sharp = counts.with_prior(counts.prior._replace(strength=_SHARP_PRIOR))
            model = _refitted(sharp, Corpus(sequences)).model()
            results.append([self._played(model, is_untried, it, seed) for it in policies])
        return [Simulated(*own) for own in np.transpose(results, (1, 2, 0))]

    def _played(
        self, model: PSR, is_untried: np.ndarray, policy: Any, seed: int
    ) -> tuple[float, float, float]:
        """Each step counts its expected reward, which takes much of the chance out of a score."""
        longest, weights = self.objective.longest, self.objective.step_weights
        usual = self.episodes.lengths.clip(max=longest).mean()
        n_steps = np.clip(
            _SIMULATED_ENTRIES / (model.rank + model.codec.n_outcomes), *_SIMULATED_STEPS
        )
        # Copies wait for the slowest, and less so if each plays several episodes.
        turns = min(round(longest / usual), _MOST_TURNS)
        player = Simulation(model.dynamics, int(max(n_steps / usual / turns, _FEWEST_COPIES)))
        player.episode_steps, player.unmodelled = longest, self._logged_rows
        if isinstance(policy, Policy):  # The episodes are already in its numbering.
            actor: Any = TrackingActor(policy.tracker, policy.agent, player)
        else:
            actor = actor_of(policy, player, np.random.default_rng([seed, 1]))
        actor.observe(player.reset(seed)[0])
        scores, played = np.zeros((player.n_copies, turns + 1)), np.zeros(player.n_copies, int)
        untried = total = 0.0
        while (running := played < turns).any():
            states, counted = player.states, weights[player.ages] * running
            (steps,) = player.step(actor.choose())
            scores[steps.copies, played] += counted * player.expected
            untried += counted @ np.vecdot(states, is_untried[steps.actions])
            total, played = total + counted.sum(), played + (player.over & running)
            for arrivals in steps, *player.restart():
                actor.observe(arrivals)
        own = scores[:, :turns]
        return own.mean(), own.var() / own.size, untried / max(total, 1e-300)

    def missed(self, policy: Any) -> Missed:
        """Where the log took the policy's own action, the rewards should be what the model expects.
        They are not if the policy remembers something that the model does not."""
        if not isinstance(policy, Policy):
            return Missed()
        episodes = self.episodes
        chosen = best_actions(policy.action_values(episodes)[episodes.step_positions])
        weights = self.objective.weights(episodes)
        agrees = (chosen == episodes.action_indices) & episodes.rewarded
        if not (share := weights @ agrees / weights.sum()):
            return Missed()
        errors = np.add.reduceat(weights * agrees * self._errors, episodes.first_steps) / share
        return Missed(errors.mean(), errors.std() / math.sqrt(max(len(errors) - 1, 1)))

    @cached_property
    def _errors(self) -> np.ndarray:
        return self.episodes.rewards - self.model.predict_rewards(self.episodes)

    def value(self, policy: Any) -> Value:
        """With an interval, or else the reason why the log gives no figure."""
        observed, scale = observed_value(self.episodes, self.objective), self.objective.scale
        if observed.n_episodes < _FEWEST_EPISODES:
            return Value.unknown(scale, "too few episodes are whole and have all their rewards")
        tracker = SideBySide([self.model, Window.of(self.episodes)])
        logged = Imitator.policy(tracker, self.episodes, self.rng)
        own, imitated, random = self.simulated(policy, logged, None)
        if own.untried.mean() > MOST_UNTRIED:
            return Value.unknown(
                scale,
                f"the policy leaves the log's support: {own.untried.mean():.0%} of its steps "
                "take an action that the log hardly tried in such a state",
            )
        span = np.ptp([own.mean, random.mean, observed.mean])
        miss = abs(imitated.mean - observed.mean) - math.hypot(observed.margin, 2 * imitated.error)
        if miss > _TOLERATED * span:
            return Value.unknown(
                scale,
                f"the model fails its check: it values the logged behaviour at "
                f"{imitated.mean:.4g}, but the log shows {observed.mean:.4g}",
            )
        missed = self.missed(policy)
        if abs(missed.beyond(_CLEARLY)) > _TOLERATED * span:
            return Value.unknown(
                scale,
                "the model fails its check: where the log acted as the policy would, the rewards "
                "were not those that the model expects",
            )
        margin = stdtrit(len(own.scores) - 1, 0.975) * own.error + max(miss, 0)
        margin += _MODEL_ERROR * abs(own.mean - random.mean)
        bias = missed.beyond(1)
        ends = own.mean - margin + min(bias, 0), own.mean + margin + max(bias, 0)
        return Value(
            own.mean, (float(ends[0]), float(ends[1])), len(self.episodes), scale, ASSUMPTION
        )


def _refitted(counts: LatentCounts, corpus: Corpus) -> LatentCounts:
    # Where each state shows a symbol of its own, one pass all but counts the transitions.
    for _ in range(_RESAMPLED_PASSES if counts.groups is None else 1):
        counts = corpus.expectation(counts)[0]
    return counts


def new_learners(episodes: Episodes, rng: np.random.Generator) -> list[LikelihoodLearner]:
    count = int(np.clip(_SEARCHED_STEPS // episodes.n_steps, 1, _SEARCHES))
    return [
        LikelihoodLearner(effort=_EFFORT, warm_start=True, random_state=rng, thrifty=True)
        for _ in range(count)
    ]


def warm_learners(episodes: Episodes, rng: np.random.Generator) -> list[LikelihoodLearner]:
    """Learners that keep the latent states of these episodes, which a few others would be too
    little to find. Each has held out a different part."""
    return [
        learner.fit(episodes[rng.permutation(len(episodes))]).set_params(effort=0)
        for learner in new_learners(episodes, rng)
    ]


def estimate(
    policy: Any, episodes: Episodes, discount: float | None = None, seed: int | None = 0
) -> Value:
    """Estimate a policy's value from a log that it was not fitted on.

    The policy plays in latent-state models of the log, so no logged action probabilities are
    needed. The interval shows how models of resampled episodes differ. The estimate assumes that
    the log holds whatever its actions were chosen on.

    Args:
        policy: A `Policy`, a callable `policy(observation, info)`, or None for random play.
        episodes: The log, with rewards.
        discount: The discount factor of the value. None values an episode's plain return, or the
            reward per step if the log is a few long episodes.
        seed: Seeds the models and the simulation.

    Returns:
        The value and its 95% interval. If the policy takes actions that the log did not try, or the
        models fail a check against the log, the mean is NaN and `remark` says why.

    Raises:
        ValueError: If the log has no rewards or only one action, or does not fit the policy.

    Examples:
        >>> actions = np.random.default_rng(0).integers(2, size=(60, 4))  # Action 1 pays 1
        >>> log = psr_gym.Episodes.from_arrays(np.zeros((60, 5), int), actions, rewards=actions)
        >>> value = psr_agents.estimate(lambda observation, info: 1, log)
        >>> round(value.mean)
        4
    """
    if isinstance(policy, Policy):
        episodes = aligned(
            episodes, policy.tracker.observation_layout, policy.tracker.action_layout
        )
    elif isinstance(policy, Agent) and hasattr(policy.observation_layout.space, "fingerprint"):
        raise ValueError("this agent acts on a tracker's features; give Policy(tracker, agent)")
    with one_blas_thread():
        rng = split_seed(seed)[1]
        usable, objective = prepared(episodes, discount)
        return Estimator(usable, objective, rng, new_learners(usable, rng)).value(policy)
