"""A picture of what a PSR predicts, for one that has no latent states to draw."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from psr_experiments.cli.logs.summary import short
from psr_gym.data.rows import UNSEEN
from psr_gym.model.names import action_names, column_names
from psr_gym.model.psr import PSR

_MOST_OBSERVATIONS = 20
_MOST_ACTIONS = 4
_RUN_STEPS = 100


def draw_model(model: PSR, path: Path, file_title: str) -> None:
    """For the commonest actions, what follows each observation; below, a run with its forecasts."""
    codec, names = model.codec, np.array(column_names(model.columns))
    usual = model.columns.distribution(model.columns.frequencies[None])[0]
    shown = np.sort(np.argsort(-usual, kind="stable")[:_MOST_OBSERVATIONS])
    inputs = np.sort(np.argsort(-codec.counts.sum(axis=1), kind="stable")[:_MOST_ACTIONS])
    actions = action_names(model.action_layout)
    states = _states_after(model, shown)

    with rc_context({"text.parse_math": False, "font.size": 8}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A label's letter that the font lacks
        figure = Figure((max(8, 1.5 + 3.2 * len(inputs)), 7.5), layout="constrained")
        some = f"the {len(shown)} commonest of " if len(shown) < len(names) else ""
        figure.suptitle(
            f"What a model of rank {model.rank} predicts, for {some}{len(names)} observations",
            size=11,
        )
        grid = figure.add_gridspec(2, len(inputs))
        for place, action in enumerate(inputs):
            axes = figure.add_subplot(grid[0, place])
            outcomes = model.dynamics.predict_outcomes(states, np.full(len(states), action))
            image = _heat(axes, model.columns.distribution(outcomes)[:, shown].T, names[shown])
            axes.set_xticks(range(len(shown)), map(short, names[shown]), rotation=90)
            if place:
                axes.set(ylabel="", yticks=[])
            axes.set_xlabel("last observation")
            title = f"what follows action {short(actions[action % len(actions)])}"
            axes.set_title(title if len(actions) > 1 else "what follows each observation")
        if len(codec.alphabet.components) == model.observation_layout.width:
            _draw_run(figure.add_subplot(grid[1, :]), model, shown, names[shown])
        figure.colorbar(image, ax=figure.axes, label="predicted probability", shrink=0.5)
        figure.savefig(path, format="png", dpi=120, metadata={"Title": file_title})


def _states_after(model: PSR, columns: np.ndarray) -> np.ndarray:
    """The state when all that is known is each column's observation."""
    codec, layout, states = model.codec, model.observation_layout, []
    for column in columns:
        value = model.columns[column]
        symbol = UNSEEN if value is None else codec.alphabet.encode(layout.row(value))[0]
        weights = codec.counts[:, codec.symbols == symbol].sum(axis=1) + 1e-9
        events = codec.symbol_events(np.full(codec.n_inputs, symbol))
        resting = np.tile(model.resting_state, (codec.n_inputs, 1))
        after = model.dynamics.advance(resting, np.arange(codec.n_inputs), events)
        states.append(np.average(after, axis=0, weights=weights))
    return np.array(states)


def _draw_run(axes: Axes, model: PSR, shown: np.ndarray, names: np.ndarray) -> None:
    run, layout = model.sample(_RUN_STEPS, seed=0), model.observation_layout
    _heat(axes, model.predict_proba(run)[:, shown].T, names)
    drawn = run.observation_rows[run.step_positions + 1]
    for place, column in enumerate(shown):
        if model.columns[column] is not None:
            steps = np.flatnonzero((drawn == layout.row(model.columns[column])).all(axis=1))
            axes.plot(steps, np.full(len(steps), place), ".", color="tab:orange")
    axes.set_xlabel("step")
    axes.set_title(
        "A run drawn from the model under random actions: forecasts, and what came (dots)"
    )


def _heat(axes: Axes, probabilities: np.ndarray, names: np.ndarray) -> AxesImage:
    axes.set_yticks(range(len(names)), map(short, names))
    axes.set_ylabel("next observation")
    return axes.imshow(probabilities, cmap="Blues", vmin=0, vmax=1, aspect="auto")
