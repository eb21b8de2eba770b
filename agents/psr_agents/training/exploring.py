"""Ways to explore: random actions among a policy's own, held ones, restarts and return trips."""

import math
from typing import NamedTuple

import numpy as np

from psr_gym.data.collect.actors import Actor, RandomActor
from psr_gym.data.collect.players import Player
from psr_gym.data.episodes import Episodes
from psr_gym.data.rows import number_rows

_LEVELS = 12  # Of a continuous component, that tell places apart.
_REWARD_LEVELS = 8
_RARE_SHARE = 0.1  # A place that fewer episodes reach is worth returning to.
_ROUTES = 64  # Drawn for one round.
_SHORTEST_TRY = 4  # Steps, for an episode that is cut at random.


class Way(NamedTuple):
    """How to explore.

    Attributes:
        rate: The share of steps with a random action.
        longest: Where episodes are cut, counted from the end of their route.
        longest_hold: A random action is held for up to so many steps, as often for 1 to 2 as for 2
            to 4 and so on. That reaches places which dithering does not (Dabney et al., 2021).
        restarts: Whether episodes are cut sooner, so that each octave of lengths gets as many
            steps. That is within a logarithm of the best fixed length (Luby et al., 1993).
        routes: Lists of actions. Each episode begins with one, and explores from its end, as in
            Go-Explore (Ecoffet et al., 2021).
    """

    rate: float = 1.0
    longest: float = math.inf
    longest_hold: int = 1
    restarts: bool = False
    routes: tuple[list[int], ...] = ()


class Explorer(Actor):
    """Acts as the `way` says, and otherwise as `greedy` does, if there is one.

    Attributes:
        cuts: The length at which each copy's running episode is to be cut.
    """

    def __init__(
        self, greedy: Actor | None, player: Player, way: Way, rng: np.random.Generator
    ) -> None:
        self._random, self._player, self._rng = RandomActor(player, rng), player, rng
        self._greedy, self._way = greedy, way
        mean_hold = max(way.longest_hold / math.log(way.longest_hold + 1) - 0.5, 1)
        self._chance = way.rate / (way.rate + (1 - way.rate) * mean_hold) if greedy else 1
        self._held, self._left = [0] * player.n_copies, [0] * player.n_copies
        self._routes: list[list[int]] = [[]] * player.n_copies
        self.cuts = np.full(player.n_copies, float(way.longest))
        if greedy is not None:
            self.observe = greedy.observe  # type: ignore[method-assign]

    def choose(self) -> np.ndarray:
        player, rng, held, drawn = self._player, self._rng, self._held, None
        for copy, age in enumerate(player.ages):
            if not age:
                self._begin(copy)
            route, left = self._routes[copy], self._left[copy] - 1
            if age < len(route):
                held[copy], left = route[age], 1
            if left > 0 and not player.masks[copy, held[copy]]:
                left = 0
            # An episode passes its start only once, so a choice there needs a higher chance.
            if left <= 0 and rng.random() < max(self._chance, 1 / (age + 2)):
                drawn = self._random.draw_indices() if drawn is None else drawn
                held[copy], left = drawn[copy], int((self._way.longest_hold + 1) ** rng.random())
            self._left[copy] = left
        if self._greedy is None or min(self._left) > 0:
            return np.array(held)
        actions = self._greedy.choose()
        return (
            actions if max(self._left) <= 0 else np.where(np.greater(self._left, 0), held, actions)
        )

    def _begin(self, copy: int) -> None:
        way, rng, self._left[copy] = self._way, self._rng, 0
        if way.routes:
            self._routes[copy] = way.routes[rng.integers(len(way.routes))]
        length = _SHORTEST_TRY / (1 - rng.random()) if way.restarts else math.inf
        self.cuts[copy] = len(self._routes[copy]) + min(length, way.longest)


def routes_to_rare_places(episodes: Episodes, rng: np.random.Generator) -> tuple[list[int], ...]:
    """The actions that led to outcomes which few episodes met. The rarer the outcome, the better
    its reward and the shorter the route, the likelier it is drawn."""
    rows, after = episodes.observation_rows, episodes.step_positions + 1
    measured = episodes.observation_layout.sizes == 0
    labels = number_rows(rows, np.flatnonzero(~measured))[1][after]
    levels = _levels(rows[:, measured][after], _LEVELS)
    paid = _levels(episodes.rewards[:, None], _REWARD_LEVELS)[:, 0]
    places = number_rows(np.column_stack([labels, levels, paid, episodes.terminal_steps]))[1]
    owners = np.repeat(np.arange(len(episodes)), episodes.lengths)
    arrivals = number_rows(np.column_stack([owners, places]))[0]
    visits = np.bincount(places[arrivals])[places[arrivals]]
    is_rare = visits <= max(_RARE_SHARE * len(episodes), 1)
    arrivals, visits = arrivals[is_rare], visits[is_rare]
    if not len(arrivals):
        return ()
    starts = episodes.first_steps[owners[arrivals]]
    weights = (1 + paid[arrivals]) ** 2 / visits**1.5 / (arrivals - starts + _SHORTEST_TRY)
    chosen = rng.choice(len(arrivals), _ROUTES, p=weights / weights.sum())
    return tuple(episodes.action_indices[starts[at] : arrivals[at] + 1].tolist() for at in chosen)


def _levels(columns: np.ndarray, count: int) -> np.ndarray:
    spans = np.ptp(columns, axis=0)
    return np.floor((columns - columns.min(axis=0)) / np.where(spans, spans, 1) * (count - 1e-3))
