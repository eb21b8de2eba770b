"""The table, numbers and plot of `psr-gym run`, all on the scale of its objective."""

import csv
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rich import box
from rich.table import Table

from psr_agents import Training, Value
from psr_agents.training.state import CurvePoint
from psr_gym.storage import atomic_path


class Row(NamedTuple):
    """A policy's test: the method that made it, its value, and its plain return."""

    method: str
    value: Value
    plain_return: Value
    n_cut: int


@dataclass
class RunReport:
    """The settings, the main training's result, and by name each policy's test so far."""

    settings: dict[str, Any]
    training: Training
    rows: dict[str, Row] = field(default_factory=dict)
    finished: bool = False

    @property
    def title(self) -> str:
        return title_of(self.settings)

    def table(self) -> Table:
        objective, caption = self.training.objective, "Means with 95% confidence intervals"
        table = Table("Policy", "Won by", title=self.title, caption=caption, box=box.SIMPLE_HEAD)
        is_discounted = objective.discount is not None
        scale = f"Discounted by {objective.discount:g}" if is_discounted else objective.scale
        for heading in scale.capitalize(), *["Return"] * is_discounted, "Episodes":
            table.add_column(heading, justify="right", no_wrap=True)
        table.columns[0].no_wrap, table.columns[1].overflow = True, "fold"
        for name, (method, value, plain_return, n_cut) in self.rows.items():
            figures = map(_with_margin, [value, plain_return][: 1 + is_discounted])
            cut = f" ({n_cut:,} cut)" if n_cut and not objective.per_step else ""
            table.add_row(name, method, *figures, f"{value.n_episodes:,}{cut}")
        return table

    def save(self, folder: Path) -> None:
        training = self.training
        policies = {
            name: {
                "method": row.method,
                "value": _summary(row.value),
                "return": _summary(row.plain_return),
                "discounted_return": _summary(
                    row.value if training.objective.discount is not None else row.plain_return
                ),
                "episodes": row.value.n_episodes,
                "episodes_cut": row.n_cut,
            }
            for name, row in self.rows.items()
        }
        content = {
            "settings": self.settings,
            "finished": self.finished,
            "scale": training.objective.scale,
            "notes": training.notes,
            "policies": policies,
            "curve": [point._asdict() for point in training.curve],
        }
        (folder / "results.json").write_text(json.dumps(content, indent=2) + "\n")
        write_curve(training.curve, folder / "curve.csv")
        self._draw(folder / "learning-curve.png")

    def _draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure, curve = Figure(figsize=(10, 4.5), layout="constrained"), self.training.curve
        figure.suptitle(self.title, parse_math=False)
        learning, final = figure.subplots(ncols=2, sharey=True, width_ratios=(2, 1))
        for label in dict.fromkeys(point.label for point in curve):
            own = [(point.steps, point.mean_return) for point in curve if point.label == label]
            learning.plot(*zip(*own, strict=True), "o-", label=label, alpha=0.8)
        learning.set(xlabel="Environment steps", ylabel=self.training.objective.scale.capitalize())
        learning.set(title="Each round's policies", xlim=(0, 1.03 * self.training.episodes.n_steps))
        learning.locator_params("x", nbins=5)
        if curve:
            figure.legend(loc="outside lower left", ncols=2, frameon=False, fontsize="small")
        for name, row in self.rows.items():
            label, margin = name.replace(" ", "\n"), finite(row.value.margin)
            final.errorbar([label], [row.value.mean], margin, fmt="o", color="0.2", capsize=4)
        final.set_title("Final tests, with 95% intervals")
        final.margins(x=0.15)
        for axes in learning, final:
            axes.grid(axis="y", alpha=0.3)
        figure.savefig(path, dpi=120)


def title_of(settings: dict[str, Any]) -> str:
    name = "".join(filter(str.isprintable, Path(settings["env_id"]).name))
    return f"{name}, budget of {settings['steps']:,} steps"


def decimals_for(size: float) -> int:
    """Those that give a number of this size four significant digits."""
    return min(max(3 - math.floor(math.log10(size)), 0), 9) if 0 < size < math.inf else 0


def write_curve(curve: list[CurvePoint], path: Path) -> None:
    with atomic_path(path) as temporary, temporary.open("w", newline="") as file:
        csv.writer(file).writerows([CurvePoint._fields, *curve])


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _summary(value: Value) -> dict[str, float | None]:
    return {"mean": finite(value.mean), "margin": finite(value.margin)}


def _with_margin(value: Value) -> str:
    """The mean to four significant digits or a whole number, and its margin to match."""
    decimals = decimals_for(max(abs(value.mean), finite(value.margin) or 0.0))
    return f"{value.mean:,.{decimals}f} +/- {value.margin:,.{decimals}f}"
