"""A model's latent states as a diagram that can be read without the docs."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from psr_agents.policy import Policy
from psr_experiments.cli.logs.summary import short
from psr_gym.model.forecasts import shares_of
from psr_gym.model.names import action_names, column_names
from psr_gym.model.psr import PSR

_MOST_STATES = 10
_MOST_ACTIONS = 4  # With more, one line and one arrow stand for the usual mixture of them.
_LEAST_SHOWN, _MOST_ARROWS = 0.1, 3  # A probability; and of each state and action.
_SURENESS = 6  # A power of the belief, so that the steps where the state is sure count most.
_RUN_STEPS = 3_000  # Drawn from the model, to see what a policy does in each state.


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
        titles = [model.observation_layout.titles[at] for at in model.codec.alphabet.components]
        self.subject, self.names = f"{short(titles[0], 16)} ", column_names(model.columns)
        if len(titles) > 1:
            parts = (name.split(" | ") for name in self.names)
            self.subject, self.names = (
                "",
                [
                    " & ".join(map("=".join, zip(titles, it, strict=True)))
                    if len(it) == len(titles)
                    else " | ".join(it)
                    for it in parts
                ],
            )
        self.shown = self._shown_on_arrival(odds)
        self.choices = None if policy is None else self._choices(policy)

    def _shown_on_arrival(self, odds: np.ndarray) -> np.ndarray:
        """(states, observations). It is zero for a state that a step seldom reaches."""
        model, latent = self.model, self.model.latent
        arrivals = np.einsum("as,s,ast->at", odds, self.shares, latent.survival)
        outcomes = sum(
            own.toarray().T * it[:, None] for own, it in zip(latent.emitted, arrivals, strict=True)
        )
        shown = model.columns.distribution(np.pad(outcomes, [(0, 0), (0, 1)]))
        return shown * (arrivals.sum(axis=0) > self.shares / 2)[:, None]

    def _choices(self, policy: Policy) -> np.ndarray:
        """(states, actions): how often the policy would take each, in runs of the usual actions."""
        runs = self.model.sample(_RUN_STEPS, self.model.usual_policy(0), seed=0)
        values = np.nan_to_num(policy.action_values(runs), nan=-np.inf)[runs.step_positions]
        return (self.model.filter(runs)[runs.step_positions].T ** _SURENESS) @ np.eye(
            len(self.actions)
        )[values.argmax(1)]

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
            lines.append(_likeliest(self.names, self.shown[state], f"shows {self.subject}"))
        for group, odds in enumerate(self.groups):
            head = "next" if self.is_mixed else f"after {short(self.actions[group], 14)}"
            is_known = self.is_mixed or self.is_tried[group, state]
            if told := self._outlook(state, odds[:, state]) if is_known else "never tried":
                lines.append(f"{head}: {told}")
        if self.choices is not None and self.choices[state].sum() >= 1:
            own = self.choices[state] / self.choices[state].sum()
            is_whole = len(model.codec.alphabet.components) == model.observation_layout.width
            lines.append(
                ("POLICY: " if is_whole else "POLICY, if inputs are unknown: ")
                + _likeliest(self.actions, own)
            )
        return "\n".join(lines)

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


def _likeliest(names: list[str], odds: np.ndarray, lead: str = "") -> str:
    order = np.argsort(-odds, kind="stable")[:2]
    kept = [at for at in order if at == order[0] or odds[at] >= _LEAST_SHOWN]
    return lead + ", ".join(f"{short(names[at], 26)} ({odds[at]:.0%})" for at in kept)


def draw_states(model: PSR, policy: Policy | None, path: Path, file_title: str) -> None:
    told = Described(model, policy)
    shown = np.argsort(-told.shares, kind="stable")[
        : min(_MOST_STATES, np.sum(told.shares >= 0.002))
    ]
    shown = _in_order_of_flow(
        shown if len(shown) else [0], np.sum(told.moves, axis=0), model.initial_state
    )
    angles = np.pi - 2 * np.pi * np.arange(len(shown)) / len(shown)
    places = np.column_stack([np.cos(angles), np.sin(angles)]) * (len(shown) > 1)

    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A label's letter that the font lacks
        figure = Figure(
            (9 + 0.8 * len(shown), 2.5 + 0.85 * len(shown) + 0.3 * len(told.groups)),
            layout="constrained",
        )
        axes = figure.add_subplot(xlim=(-1.6, 1.6), ylim=(-1.35, 1.35))
        axes.set_axis_off()
        some = f"The {len(shown)} commonest of the " if len(shown) < model.rank else "The "
        cover = f", with {told.shares[shown].sum():.0%} of steps" * (len(shown) < model.rank)
        figure.suptitle(f"{some}{model.rank} hidden states that the model found{cover}", size=13)
        frame = {"boxstyle": "round,pad=0.6", "facecolor": "#f3f6fa", "edgecolor": "#44546a"}
        boxes = [
            axes.text(
                x, y, told.text(state), ha="center", va="center", ma="left", bbox=frame, zorder=3
            )
            for state, (x, y) in zip(shown, places, strict=True)
        ]
        figure.draw_without_rendering()  # The arrows need to know how large the boxes are.
        colours = colormaps["Dark2"](range(len(told.groups)))
        for group, moves in enumerate(told.moves):
            is_known = told.is_mixed | told.is_tried[group, shown]
            among = moves[np.ix_(shown, shown)] * is_known[:, None]
            _draw_arrows(axes, among, boxes, colours[group], group)
        names = ["a step"] if told.is_mixed else [f"after {short(it)}" for it in told.actions]
        figure.legend(
            [Line2D([], [], color=colour, lw=3) for colour in colours],
            names,
            loc="outside lower center",
            ncols=len(names),
            frameon=False,
            title="A box says what to expect in that state. An arrow gives the chance of the next "
            f"state, and ↻ that of staying, where it is at least {_LEAST_SHOWN:.0%}.",
        )
        figure.savefig(path, format="png", dpi=110, metadata={"Title": file_title})


def _in_order_of_flow(states: Any, moves: np.ndarray, start: np.ndarray) -> np.ndarray:
    """From the likeliest first state, each followed by the one that it leads to most."""
    order, rest, pull = [], list(states), start
    while rest:
        order.append(rest.pop(int(pull[rest].argmax())))
        pull = moves[order[-1]] + 1e-3 * start
    return np.array(order)


def _draw_arrows(axes: Axes, moves: np.ndarray, boxes: list, colour: Any, group: int) -> None:
    bend = 0.12 + 0.14 * group
    for source, row in enumerate(moves):
        for target in np.argsort(-row)[: min(_MOST_ARROWS, np.sum(row >= _LEAST_SHOWN))]:
            label = f"{row[target]:.0%}"
            style: dict[str, Any] = {"color": colour, "weight": "bold", "zorder": 4}
            if target == source:
                axes.annotate(
                    f"↻ {label}",
                    (0, 1),
                    (48 * group, 8),
                    xycoords=boxes[source],
                    textcoords="offset points",
                    **style,
                )
                continue
            start, end = (boxes[at].get_position() for at in (source, target))
            arrow = {
                "arrowstyle": "-|>,head_width=0.35,head_length=0.7",
                "connectionstyle": f"arc3,rad={bend}",
                "patchA": boxes[source].get_bbox_patch(),
                "patchB": boxes[target].get_bbox_patch(),
                "color": colour,
                "lw": 0.6 + 2.4 * row[target],
            }
            axes.annotate("", end, start, arrowprops=arrow, zorder=2)
            # The middle of the arc, which bends in the picture's own coordinates.
            ends = axes.transData.transform([start, end])
            middle = ends.mean(axis=0) + bend / 2 * (ends[1] - ends[0])[::-1] * [1, -1]
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            x, y = axes.transData.inverted().transform(middle)
            axes.text(
                x,
                y,
                label,
                ha="center",
                va="center",
                bbox=backing,
                **style,
            )
