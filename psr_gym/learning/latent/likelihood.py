"""Maximum likelihood for an input-output hidden Markov model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from psr_gym import checks, workers
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import Sample, Sequences
from psr_gym.data.symbols.signals import Signals
from psr_gym.learning.base import HALF_COUNT, Learner
from psr_gym.learning.latent import starts
from psr_gym.learning.latent.counts import SEPARATE, SHARED, LatentCounts, Prior, affordable_states
from psr_gym.learning.latent.expectation import Corpus
from psr_gym.learning.latent.search import Scored, Search
from psr_gym.model.psr import PSR

MAX_STATES = 8_192  # One action's transitions then take 256 MiB.
_MOST_UNBLOCKED_SYMBOLS = 128  # With more, it is too slow to let every state emit each of them.
_MOST_UNBLOCKED_STATES = 640  # Without blocks, a step costs up to the square of this.
_MOST_EXTRA_STATES = 2_048  # Beyond one for each symbol. A step costs only its own block.
_WORK_PER_STEP = 2e5  # The budget: about 0.2 ms of arithmetic for each step of data.
_BONUS_STEPS = 5_000  # So that little data still gets a search.
_THRIFTY_STEPS = 20_000  # A thrifty search is sure only of the budget of so many.
_WARM_ITERATIONS = 6  # Few, since an earlier model is already near an optimum.
_SEARCH_STEPS = 250_000  # Bounds the time of the search. A last pass reads all the data.
_JUDGED_STEPS = _SEARCH_STEPS // 4  # The held-out fifth that goes with so many.
_MOST_SMOOTHING = 1e-3  # On little data, half a count's share would blur sure predictions.
_STEPS_PER_TRANSITION = 25  # Sizes a random start, so that the data can estimate it.
_START_STATES = (4, 32)  # Enough to differ, and few enough to climb quickly; splits add more.


@dataclass(eq=False, repr=False)
class LikelihoodLearner(Learner):
    """Fits an input-output hidden Markov model by Baum-Welch, and finds its number of states.

    The model has transitions and emissions for each action, and its state is a belief over the
    latent states. Split-merge finds their number: it splits all states in two and merges back those
    that predict alike, which also escapes most local optima. Where an observation decides a much
    later reward, the states are also split by which such cue was seen last. Held-out data picks
    among several starts, stops each run and sets the smoothing. The final model then sees all the
    data.

    With more than 128 distinct observations, each has a block of states to itself. Where the data
    is too small to afford that, clusters of observations share a block.

    Args:
        n_states: The most states that the model may have. None leaves it to the data.
        effort: Scales the amount of computation, which also grows with the data.
        warm_start: Whether to continue from the model of the previous `fit`, also on new data.
        signals: What to model. None is everything: observations, rewards, ends and masks.
        random_state: Seeds the starts and the splits.
        thrifty: Whether, on much data, to search on only for as long as more states clearly help.

    Attributes:
        model_: The `PSR`, which `fit` sets.

    Examples:
        >>> episodes = psr_gym.Episodes.from_arrays([[0, 0, 1] * 10] * 20)
        >>> model = psr_gym.LikelihoodLearner(n_states=3, random_state=0).fit(episodes).model_
        >>> model.rank, model.score(episodes) > -0.05
        (3, True)
    """

    n_states: int | None = None
    effort: float = 1.0
    warm_start: bool = False
    signals: Signals | None = None
    random_state: Any = None
    thrifty: bool = False
    counts_: LatentCounts = field(init=False)

    def fit_sequences(self, sequences: Sequences, codec: Codec) -> PSR:
        return self.refit(self.select(*sequences.split(), codec), sequences)

    def select(self, training: Sequences, held_out: Sequences, codec: Codec) -> LatentCounts:
        """The model of `training` that suits `held_out` best."""
        rng = np.random.default_rng(self.random_state)
        blocked = is_blocked(codec)
        most = len(codec.alphabet) + _MOST_EXTRA_STATES if blocked else _MOST_UNBLOCKED_STATES
        if self.n_states is not None:
            most = checks.whole_number("n_states", self.n_states, high=MAX_STATES)
            blocked &= most >= len(codec.alphabet) or not chain_is_affordable(codec)
        corpus = Corpus(training.sample(_SEARCH_STEPS))
        effort = checks.real_number("effort", self.effort)
        budget = effort * _WORK_PER_STEP * (corpus.n_steps + _BONUS_STEPS)
        granted = budget * (min(_THRIFTY_STEPS / corpus.n_steps, 1) if self.thrifty else 1)
        judge = Corpus(held_out.sample(_JUDGED_STEPS))
        search = Search(corpus, judge, granted, most, rng, budget - granted)

        earlier = None
        if self.warm_start and hasattr(self, "counts_") and chain_is_affordable(codec):
            earlier = starts.carried_over(self.counts_, codec)
        if earlier is None or (earlier.groups is not None) != blocked or earlier.n_states > most:
            start = _best_start(search, codec, blocked)
        else:
            start = search.climb(earlier, _WARM_ITERATIONS, keep_last=True)
        # A warm start continues from before the refit, so that held-out data stays unseen.
        self.counts_ = search.remember(search.polish(search.grow(start))).counts
        return self.counts_

    def refit(self, counts: LatentCounts, sequences: Sequences) -> PSR:
        """The selected model after it has seen all the sequences."""
        n_steps = sequences.total_steps if isinstance(sequences, Sample) else sequences.n_steps
        if n_steps > _SEARCH_STEPS:
            counts, _ = Corpus(sequences).expectation(counts)
        else:
            # Another pass over the training part would undo the early stop.
            training, held_out = sequences.split()
            if held_out is not training:
                counts = counts.plus(Corpus(held_out).expectation(counts)[0])
        return replace(counts.model(), smoothing=min(HALF_COUNT / n_steps, _MOST_SMOOTHING))


def is_blocked(codec: Codec) -> bool:
    """Whether each observation symbol gets a block of states to itself."""
    return len(codec.alphabet) > _MOST_UNBLOCKED_SYMBOLS


def chain_is_affordable(codec: Codec) -> bool:
    """Whether there is room for a state for each observation symbol."""
    return len(codec.alphabet) <= affordable_states(codec, codec.n_inputs)


def _best_start(search: Search, codec: Codec, blocked: bool) -> Scored:
    if not chain_is_affordable(codec):
        chains = starts.coarse_chains(search.training.sequences, codec, search.rng)
        allowed = (chain for chain in chains if chain.n_states <= search.max_states)
        return max(map(search.judge, allowed), key=search.merit)
    sharp = starts.chain(search.training.sequences, codec, blocked)
    if blocked:
        return search.judge(sharp)
    size = int(np.clip(np.sqrt(search.training.n_steps / _STEPS_PER_TRANSITION), *_START_STATES))
    size = min(size, search.max_states, affordable_states(codec, codec.n_inputs))
    climbs = [partial(_from_chain, sharp, size)] if sharp.n_states <= search.max_states else []
    climbs += [
        partial(_from_scatter, codec, size, sharing)
        for sharing in (SHARED, SEPARATE)[: codec.n_inputs]
    ]
    # Through an integer, because a generator made from a RandomState cannot spawn.
    rngs = np.random.default_rng(search.rng.integers(2**63)).spawn(len(climbs))
    tasks = [partial(_restart, search, *pair) for pair in zip(climbs, rngs, strict=True)]
    rivals, work = zip(*workers.run(tasks), strict=True)
    search.training.work += sum(work)
    return search.shrink(search.best(*rivals))


def _restart(
    search: Search, climb: Callable[[Search], Scored], rng: np.random.Generator
) -> tuple[Scored, float]:
    """One start's best model, and its work. Neither depends on the other starts."""
    own = replace(
        search,
        training=search.training.fresh(),
        held_out=search.held_out.fresh(),
        rng=rng,
        reserve=0,
    )
    return climb(own), own.work


def _from_chain(sharp: LatentCounts, size: int, search: Search) -> Scored:
    chains = search.best(search.judge(sharp), search.nudge(starts.blurred(sharp)))
    return search.grow(chains, until=size)


def _from_scatter(codec: Codec, size: int, sharing: float, search: Search) -> Scored:
    settled = search.climb(starts.scattered(codec, size, sharing, search.rng))
    return search.climb(settled.counts.with_prior(Prior()))
