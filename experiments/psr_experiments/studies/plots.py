"""A study's table as panels of means and standard errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MARKERS = "osD^vP*X"


@dataclass(frozen=True)
class Panel:
    """A line for each method, or with no `x` a point. Column names label the axes.

    Attributes:
        where: A `DataFrame.query` that picks the panel's rows.
    """

    x: str | None
    y: str
    title: str = ""
    where: str | None = None
    log_x: bool = False
    log_y: bool = False

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of a study's table that this panel shows."""
        return (table if self.where is None else table.query(self.where)).dropna(subset=self.y)


def draw(table: pd.DataFrame, title: str, panels: Sequence[Panel]) -> Figure:
    n_columns = len(panels) if len(panels) <= 3 else math.ceil(len(panels) / 2)
    n_rows = math.ceil(len(panels) / n_columns)
    figure = Figure(figsize=(1 + 4.6 * n_columns, 1 + 3.6 * n_rows), layout="constrained")
    figure.suptitle(f"{title}\nmean ± standard error of {table['repeat'].nunique()} repeats")
    methods = list(table["method"].unique())
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(n_rows, n_columns, number)
        _draw_panel(axes, panel.rows(table), panel, methods)
    lines = {
        label: line
        for axes in figure.axes
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if any(panel.x for panel in panels):
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_panel(axes: Axes, rows: pd.DataFrame, panel: Panel, methods: list[str]) -> None:
    for method, own in rows.groupby("method", sort=False):
        points = own.groupby(panel.x or "method")[panel.y].agg(["mean", "sem"]).fillna(0)
        number = methods.index(method)
        style = f"C{number % 10}{_MARKERS[number % len(_MARKERS)]}-"
        axes.errorbar(
            points.index, points["mean"], points["sem"], fmt=style, capsize=3, label=method
        )
    axes.set(title=panel.title, xlabel=(panel.x or "").replace("_", " "))
    axes.set(ylabel=panel.y.replace("_", " "), yscale="log" if panel.log_y else "linear")
    axes.grid(alpha=0.3)
    if panel.log_x:
        axes.set_xscale("log")
        ticks = sorted(rows[panel.x].unique())
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set_xticks([], minor=True)
    if panel.x is None:
        axes.margins(x=0.15)
        for label in axes.get_xticklabels():
            label.set(rotation=20, horizontalalignment="right", rotation_mode="anchor")
