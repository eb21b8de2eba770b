"""A model's latent states as a diagram that can be read without the docs."""

import warnings
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from psr_agents.policy import Policy, best_actions
from psr_experiments.cli.logs.arrows import Arrows
from psr_experiments.cli.logs.summary import short, size_of
from psr_gym.model.forecasts import shares_of
from psr_gym.model.names import action_names, column_names
from psr_gym.model.psr import PSR

_MOST_STATES = 10
_MOST_ACTIONS = 4  # With more, one line and one arrow stand for the usual mixture of them.
_LEAST_SHOWN, _MOST_ARROWS = 0.1, 3  # A probability; and of each state and action.
_LEAST_SHARE = 0.002  # Of the steps, for a state to be drawn.
_LEAST_MOVE, _LEAST_OF_LEAVING = 0.001, 0.25  # For an arrow: a chance; a share of the ways out.
_GAP, _MOST_ENLARGEMENTS = 30, 8  # Pixels around a box; and tries to find them.
_SURENESS = 6  # A power of the belief, so that the steps where the state is sure count most.
_RUN_STEPS = 3_000  # Drawn from the model, to see what a policy does in each state.
_KEY = (
    "A box is a situation that the model tells apart. It says what has just been seen there "
    '("shows"), and what to expect of the next step.\n'
    "An arrow gives the chance that a step leads to another state. Rare moves are left out."
)


class Described:
    """What is said of each state. `groups` are the actions, or one mixture of them."""

    def __init__(self, model: PSR, policy: Policy | None) -> None:
        self.model, self.actions, tries = model, action_names(model.action_layout), model.tries
        visits = model.resting_state if model.habits is None else tries.sum(axis=0)
        self.shares, odds = visits / visits.sum(), shares_of(tries)
        self.is_mixed = not 1 < len(odds) <= _MOST_ACTIONS
        self.groups = (
            [odds] if self.is_mixed else [0 * odds + row[:, None] for row in np.eye(len(odds))]
        )
        self.is_tried = tries >= (0 if model.habits is None else 1)
        self.moves = [np.einsum("as,ast->st", it, model.latent.survival) for it in self.groups]
        if not self.is_mixed:  # What follows an action that was never tried there is a guess.
            self.moves = [it * self.is_tried[at, :, None] for at, it in enumerate(self.moves)]
        titles = [model.observation_layout.titles[at] for at in model.codec.alphabet.components]
        self.subject = "" if len(titles) > 1 else f"{short(titles[0], 16)} "
        self.names = _titled(column_names(model.columns), titles)
        self.seen_names = _titled(column_names(model.columns, seen_only=True), titles)
        self.shown = self._shown_on_arrival(odds)
        self.choices = None if policy is None else self._choices(policy)

    def _shown_on_arrival(self, odds: np.ndarray) -> np.ndarray:
        """(states, observations): what a step into the state showed, or an episode that began in
        it. It is zero for a state that is mostly reached with nothing recorded."""
        model, latent, codec = self.model, self.model.latent, self.model.codec
        arrivals = np.einsum("as,s,ast->at", odds, self.shares, latent.survival)
        outcomes = sum(
            own.toarray().T * it[:, None] for own, it in zip(latent.emitted, arrivals, strict=True)
        )
        by_symbol = model.columns.by_symbol(np.pad(outcomes, [(0, 0), (0, 1)]))[:, :-1]
        symbols, _, openings = codec.resets.T
        n_steps = codec.counts.sum() or np.inf  # An exact model has no data.
        weights = codec.reset_counts * codec.alphabet.observed[symbols] / n_steps
        starts = model.opening_states[openings] * weights[:, None]
        np.add.at(by_symbol.T, symbols, starts)
        shown = by_symbol[:, codec.alphabet.observed]
        is_seen = arrivals.sum(axis=0) + starts.sum(axis=0) > self.shares / 2
        return shown / shown.sum(axis=1, keepdims=True).clip(1e-300) * is_seen[:, None]

    def _choices(self, policy: Policy) -> np.ndarray:
        """(states, actions): how often the policy would take each, in runs of the usual actions."""
        runs = self.model.sample(_RUN_STEPS, self.model.usual_policy(0), seed=0)
        chosen = best_actions(policy.action_values(runs))[runs.step_positions]
        beliefs = self.model.filter(runs)[runs.step_positions]
        return beliefs.T**_SURENESS @ np.eye(len(self.actions))[chosen]

    def text(self, state: int) -> str:
        model = self.model
        lines = [f"STATE {state}   {self.shares[state]:.0%} of steps"]
        if (first := model.initial_state[state]) >= _LEAST_SHOWN:
            lines.append(f"{first:.0%} of episodes start here")
        if model.gaussians is not None:
            names = np.take(model.observation_layout.titles, model.codec.alphabet.continuous)
            spreads = np.sqrt(np.diag(model.gaussians.covariances[state]))
            readings = [*zip(names, model.gaussians.means[state], spreads, strict=True)][:4]
            lines += [f"shows {short(name)} {mean:.4g} ± {sd:.2g}" for name, mean, sd in readings]
        elif len(model.columns) > 1 and self.shown[state].any():
            lines.append(_likeliest(self.seen_names, self.shown[state], f"shows {self.subject}"))
        for group, odds in enumerate(self.groups):
            head = "next" if self.is_mixed else f"after {short(self.actions[group], 14)}"
            is_known = self.is_mixed or self.is_tried[group, state]
            if told := self._outlook(state, odds[:, state]) if is_known else "never tried":
                lines.append(f"{head}: {told}")
        if stays := self._stays(state):
            lines.append(f"stays in this state: {', '.join(stays)}")
        if self.choices is not None and self.choices[state].sum() >= 1:
            own = self.choices[state] / self.choices[state].sum()
            is_whole = len(model.codec.alphabet.components) == model.observation_layout.width
            lines.append(
                ("POLICY: " if is_whole else "POLICY, if inputs are unknown: ")
                + _likeliest(self.actions, own)
            )
        return "\n".join(lines)

    def _stays(self, state: int) -> list[str]:
        return [
            _percent(moves[state, state])
            + ("" if self.is_mixed else f" after {short(self.actions[group], 14)}")
            for group, moves in enumerate(self.moves)
            if moves[state, state] >= _LEAST_SHOWN
        ]

    def _outlook(self, state: int, odds: np.ndarray) -> str:
        model, inputs = self.model, np.arange(len(odds))
        corner = np.tile(np.arange(model.rank) == state, (len(odds), 1)).astype(float)
        outcomes = odds @ model.dynamics.predict_outcomes(corner, inputs)
        end, parts = outcomes[:-1] @ model.codec.terminal, []
        is_silent = ~model.codec.alphabet.observed[model.codec.symbols] & model.codec.terminal
        seen = model.columns.distribution(outcomes[None])[0] * (1 - outcomes[:-1] @ is_silent)
        if len(model.columns) > 1 and model.gaussians is None and seen.max() >= _LEAST_SHOWN / 2:
            parts.append(_likeliest(self.names, seen, self.subject))
        parts += [f"ends {end:.0%}"] * bool(end >= _LEAST_SHOWN / 2)
        if model.knows_rewards:
            unit = 10 ** np.floor(np.log10(np.abs(model.codec.rewards).max() or 1) - 2)
            reward = odds @ model.dynamics.predict_rewards(corner, inputs)
            parts.append(f"reward {np.round(reward / unit) * unit + 0:.4g}")
        return "; ".join(parts)


def _titled(names: list[str], titles: list[str]) -> list[str]:
    """Where an observation has several components, each value with its column's name."""
    if len(titles) == 1:
        return names
    return [
        " & ".join(map("=".join, zip(titles, values, strict=True)))
        if len(values := name.split(" | ")) == len(titles)
        else name
        for name in names
    ]


def _percent(chance: float) -> str:
    """A slow change must not be rounded to none."""
    return f"{chance:.{1 if chance < 0.01 or 0.99 < chance < 0.9995 else 0}%}"


def _likeliest(names: list[str], odds: np.ndarray, lead: str = "") -> str:
    order = np.argsort(-odds, kind="stable")[:2]
    kept = [at for at in order if at == order[0] or odds[at] >= _LEAST_SHOWN]
    return lead + ", ".join(f"{short(names[at], 26)} ({odds[at]:.0%})" for at in kept)


def draw_states(model: PSR, policy: Policy | None, path: Path, file_title: str) -> None:
    told = Described(model, policy)
    n_shown = np.clip(np.sum(told.shares >= _LEAST_SHARE), 1, _MOST_STATES)
    commonest = np.argsort(-told.shares, kind="stable")[:n_shown]
    shown = _in_order_of_flow(commonest, np.sum(told.moves, axis=0), model.initial_state)
    angles = np.pi - 2 * np.pi * np.arange(n_shown) / n_shown
    places = np.column_stack([np.cos(angles), np.sin(angles)]) * (n_shown > 1)

    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A label's letter that the font lacks
        size = 10 + 0.7 * n_shown, 2 + 0.85 * n_shown + 0.4 * len(told.groups)
        figure = Figure(size, layout="constrained")
        axes = figure.add_subplot(xlim=(-1.55, 1.55), ylim=(-1.3, 1.3))
        axes.set_axis_off()
        title = f"A model {size_of(model)}"
        if n_shown < model.rank:
            title += (
                f": the {n_shown} commonest, which hold {told.shares[shown].sum():.0%} of steps"
            )
        figure.suptitle(title, size=13)
        frame = {"boxstyle": "round,pad=0.6", "facecolor": "#f3f6fa", "edgecolor": "#44546a"}
        boxes = [
            axes.text(
                x, y, told.text(state), ha="center", va="center", ma="left", bbox=frame, zorder=3
            )
            for state, (x, y) in zip(shown, places, strict=True)
        ]
        for box in boxes:
            box.set_in_layout(False)
        colours = colormaps["Dark2"](range(len(told.groups)))
        names = ["a step"] if told.is_mixed else [f"after {short(it)}" for it in told.actions]
        lines = [Line2D([], [], color=colour, lw=3) for colour in colours]
        figure.legend(
            lines, names, loc="outside lower center", ncols=len(names), frameon=False, title=_KEY
        )
        _make_room(figure, boxes)
        moves = np.array(told.moves)[:, shown][:, :, shown]
        arrows = Arrows(axes, boxes)
        for group, source, target in main_moves(moves, told.shares[shown]):
            chance = moves[group, source, target]
            arrows.draw(source, target, _percent(chance), colours[group], 0.6 + 2.4 * chance)
        arrows.label()
        figure.savefig(path, format="png", dpi=110, metadata={"Title": file_title})


def _make_room(figure: Figure, boxes: list[Text]) -> None:
    """Enlarge the figure until its boxes lie apart and within it, and then fix its layout."""
    for _ in range(_MOST_ENLARGEMENTS):
        figure.draw_without_rendering()
        frames = [box.get_window_extent().padded(_GAP) for box in boxes]
        is_cut = any(it.x0 < -_GAP / 2 or it.x1 > figure.bbox.x1 + _GAP / 2 for it in frames)
        if not is_cut and not any(one.overlaps(other) for one, other in combinations(frames, 2)):
            break
        figure.set_size_inches(1.15 * figure.get_size_inches())
    figure.set_layout_engine("none")


def main_moves(moves: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Rows of (action, state, next state) for the arrows: each state's main ways out, however
    seldom it is left, and its main way in."""
    moves = moves * (1 - np.eye(len(shares)))
    leaving = moves.sum(axis=(0, 2))[:, None] / len(moves)
    ranks = np.argsort(np.argsort(-moves, kind="stable"))
    is_main = moves >= np.minimum(_LEAST_SHOWN, _LEAST_OF_LEAVING * leaving)
    is_main &= ranks < _MOST_ARROWS
    flows = moves * shares[:, None]
    is_main |= flows == flows.max(axis=(0, 1))
    return np.argwhere(is_main & (moves >= _LEAST_MOVE))


def _in_order_of_flow(states: Any, moves: np.ndarray, start: np.ndarray) -> np.ndarray:
    """From the likeliest first state, each followed by the one that it leads to most."""
    order, rest, pull = [], list(states), start
    while rest:
        order.append(rest.pop(int(pull[rest].argmax())))
        pull = moves[order[-1]] + 1e-3 * start
    return np.array(order)
