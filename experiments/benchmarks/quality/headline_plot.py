"""Draws the README's plot from the tables in docs/benchmarks.md."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[3] / "docs"


def table(first_heading):
    """The cells of the table whose first column has this heading."""
    blocks = (DOCS / "benchmarks.md").read_text("utf-8").split("\n\n")
    block = next(block for block in blocks if block.startswith(f"| {first_heading} |"))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()[2:]]


def number(cell):
    return float(cell.split()[0].replace("\N{MINUS SIGN}", "-").replace(",", ""))


if __name__ == "__main__":
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    torus, *others = figure.subplots(1, 3, width_ratios=[3, 2, 2])
    layouts = np.array([list(map(number, row)) for row in table("Size") if row[0] != "Mean"])
    torus.plot(layouts[:, 2], layouts[:, 1], "oC0", label="psr-gym")
    torus.plot(layouts[:, 4], layouts[:, 3], "sC1", label="RecurrentPPO")
    torus.set(title="Ten Torus layouts, 20,000 steps", xlabel="Seconds to train", xlim=0)
    torus.set(ylabel="Share of the optimal return")
    torus.legend(loc="lower left")
    tasks = {row[0]: row for row in table("Task")}
    for axes, name in zip(others, ["CartPole, no velocities", "RepeatFirstEasy"], strict=True):
        ours, stack, memoryless, random = map(number, tasks[name][2:6])
        heights = np.array([ours, stack, memoryless]) - random
        names, colours = ["psr-gym", "four\nframes", "no\nmemory"], ["C0", "C2", "C7"]
        axes.bar(names, heights, bottom=random, color=colours)
        axes.set(title=name, ylabel="Return, from that of random play")
    (DOCS / "plots").mkdir(exist_ok=True)
    figure.savefig(DOCS / "plots" / "headline.png", dpi=110)
