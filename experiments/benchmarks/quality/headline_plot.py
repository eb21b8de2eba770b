"""Draws the README's plot from the curves that beside_recurrent_ppo.py saves."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

PLOTS = Path(__file__).parents[3] / "docs" / "plots"
TITLES = {
    "CartPole": "CartPole without velocities",
    "Pendulum": "Pendulum without velocity",
    "Torus": "Torus, a maze of noisy colours",
    "RepeatPreviousEasy": "POPGym: RepeatPrevious",
}
SIDES = {"psr-gym": "psr-gym", "RecurrentPPO": "Tuned RecurrentPPO"}

if __name__ == "__main__":
    results = json.loads((PLOTS / "headline.json").read_text("utf-8"))
    figure = Figure(figsize=(13, 3.3), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(TITLES)), TITLES.items(), strict=True):
        for side, label in SIDES.items():
            _, seconds, returns = np.moveaxis(results[name][side], 2, 0)
            axes.plot(seconds.mean(axis=0), returns.mean(axis=0), ".-", label=label)
            axes.fill_between(seconds.mean(axis=0), returns.min(0), returns.max(0), alpha=0.2)
        axes.axhline(results[name]["random"], color="grey", linestyle=":", label="Random play")
        axes.set(title=title, xscale="log", xlabel="Seconds of training on one core")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    figure.axes[0].set_ylabel("Return: mean and range of seeds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(PLOTS / "headline.png", dpi=100)
