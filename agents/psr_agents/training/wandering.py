"""Directed exploration: going wherever the least time has been spent."""

import math

import numpy as np

from psr_agents.noise import is_random
from psr_gym.data.collect.actors import Actor
from psr_gym.data.collect.players import Player
from psr_gym.data.episodes import Episodes
from psr_gym.data.steps import RESET, Steps

_DISCOUNT = 0.95  # Per move between places. What is untried draws from about 20 moves away.
_RATE = 0.7  # Of an update. Nearly all, since the costs keep changing.
_NOVELTY_MOVES, _SELDOM = 500, 0.02  # The share of first tries is an average over so many moves.
_MOST_PLACES = 100_000  # Bounds the memory. Past it, the table starts anew.
_VALUE, _SPENT, _PATIENCE, _ARRIVALS = range(4)  # What a place's table has for each move.


class Places:
    """Tells observations apart coarsely: by their discrete components, and by a grid over the
    continuous ones and their changes, whose cells are as wide as these vary in some episodes.
    Components of pure noise are left out, or standing still would look like travel."""

    def __init__(self, episodes: Episodes) -> None:
        self._measured = episodes.observation_layout.sizes == 0
        self._labelled = ~self._measured & ~is_random(episodes)
        rows, before = episodes.observation_rows[:, self._measured], episodes.step_positions
        readings = np.hstack([rows[before], rows[before + 1] - rows[before]]).astype(float)
        low, high = np.quantile(readings, [0.16, 0.84], axis=0)
        # More dimensions get wider cells, or no cell would be met twice.
        self._widths = np.where(high > low, (high - low) / 2, 1) * rows.shape[1]

    def of(self, rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """A row for each observation, given the one before it."""
        if not len(self._widths):
            return rows[..., self._labelled]
        now = rows[..., self._measured]
        cells = np.concatenate([now, now - earlier[..., self._measured]], -1) // self._widths
        return np.concatenate([rows[..., self._labelled], cells + 0.0], -1)


class Wandering(Actor):
    """Online Q-learning in which a move costs the more, the longer it has been tried. Untried
    moves cost nothing, so it heads for them (Koenig and Simmons, 1993).

    A move is an action held until the place changes. It is given up after as many steps as it has
    taken in vain before, so a long featureless way is crossed after a few doublings.

    Once it seldom finds an untried move, it roams in every other episode instead: it draws among
    the moves that lead somewhere. That joins distant places in new orders, which shows what one
    of them tells about another.
    """

    def __init__(self, player: Player, places: Places, rng: np.random.Generator) -> None:
        self._player, self._places, self._rng = player, places, rng
        self._table: dict[int, np.ndarray] = {}
        self._rows, copies = np.zeros_like(player.rows), range(player.n_copies)
        self._at = [self._entry(row) for row in self._rows]
        self._actions, self._held = [0 for _ in copies], [0 for _ in copies]
        self._roams, self._novelty = [False for _ in copies], 2 * _SELDOM
        self._trails: list[list[tuple]] = [[] for _ in copies]

    def actor(self, player: Player) -> Actor:
        return self

    def _entry(self, place: np.ndarray) -> np.ndarray:
        if (key := hash(tuple(place.tolist()))) not in self._table:
            if len(self._table) * self._player.acted.n > 10 * _MOST_PLACES:
                self._table.clear()
            self._table[key] = np.zeros((4, self._player.acted.n))
            self._table[key][_PATIENCE:] = 1
        return self._table[key]

    def observe(self, steps: Steps) -> None:
        for copy, action, ended, row, mask in zip(*steps[:2], *steps[3:6], strict=True):
            earlier = row if action == RESET else self._rows[copy]
            left, here = self._at[copy], self._entry(self._places.of(row, earlier))
            self._rows[copy], self._at[copy] = row, here
            here[_VALUE, mask == 0] = -math.inf if mask.any() else 0
            if action == RESET:
                self._held[copy] = 0
                self._roams[copy] = self._novelty < _SELDOM and self._rng.random() < 0.5
                while self._trails[copy]:  # Backwards, which carries news to the start at once.
                    _back_up(*self._trails[copy].pop())
                continue
            self._held[copy] += 1
            self._novelty += (float(not left[_SPENT, action]) - self._novelty) / _NOVELTY_MOVES
            left[_SPENT, action] += 1
            if here is left and not ended and mask[action]:
                if self._held[copy] < left[_PATIENCE, action]:
                    continue
                left[_PATIENCE, action] *= 2
            else:
                left[_ARRIVALS, action] += 1
            self._held[copy] = 0
            self._trails[copy].append((left, action, left if ended else here))
            _back_up(*self._trails[copy][-1])

    def choose(self) -> np.ndarray:
        for copy, entry in enumerate(self._at):
            if not self._held[copy]:
                allowed, values = self._player.masks[copy] != 0, np.maximum(entry[_VALUE], -1e9)
                noise = self._rng.gumbel(size=len(allowed))
                scores = values + 1e-4 * noise
                if self._roams[copy]:  # The patience is about the steps that were spent in vain.
                    scores = noise - 2 * np.log1p(entry[_PATIENCE] / entry[_ARRIVALS])
                self._actions[copy] = int((scores + 1e10 * allowed).argmax())
        return np.array(self._actions)


def _back_up(left: np.ndarray, action: int, reached: np.ndarray) -> None:
    target = _DISCOUNT * max(reached[_VALUE].max(), -1e3) - math.log1p(left[_SPENT, action])
    known = left[_VALUE, action] if left[_VALUE, action] > -math.inf else target
    left[_VALUE, action] = known + _RATE * (target - known)
