"""The table, numbers and plot of `psr-gym run`."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from psr_agents.evaluation import Evaluation
from psr_agents.training.loop import CurvePoint


@dataclass
class RunReport:
    """The settings, the learning curve, and by name each policy's evaluation so far."""

    settings: dict[str, Any]
    curve: list[CurvePoint]
    rows: dict[str, Evaluation] = field(default_factory=dict)
    finished: bool = False

    @property
    def title(self) -> str:
        name = "".join(filter(str.isprintable, Path(self.settings["env_id"]).name))
        return f"{name}, budget of {self.settings['steps']:,} steps"

    def table(self) -> Table:
        caption = "Means with 95% confidence intervals"
        table = Table("Policy", title=self.title, caption=caption, box=box.SIMPLE_HEAD)
        for heading in "Return", f"Discounted by {self.settings['discount']:g}", "Episodes":
            table.add_column(heading, justify="right")
        for name, result in self.rows.items():
            cut = f" ({result.n_cut:,} cut)" if result.n_cut else ""
            episodes = f"{len(result.returns):,}{cut}"
            table.add_row(name, _with_margin(result.undiscounted), _with_margin(result), episodes)
        return table

    def save(self, folder: Path) -> None:
        policies = {
            name: {
                "return": _summary(result.undiscounted),
                "discounted_return": _summary(result),
                "episodes": len(result.returns),
                "episodes_cut": result.n_cut,
            }
            for name, result in self.rows.items()
        }
        curve = [
            {"steps": int(steps), "mean_return": _finite(mean), "candidate": candidate}
            for steps, mean, _, candidate in self.curve
        ]
        content = {"settings": self.settings, "policies": policies, "curve": curve}
        text = json.dumps(content | {"finished": self.finished}, indent=2)
        (folder / "results.json").write_text(text + "\n")
        self._plot(folder / "learning-curve.png")

    def _plot(self, path: Path) -> None:
        """The two panels have their own scales, since training may cut its trials short."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 4), layout="constrained")
        figure.suptitle(self.title, parse_math=False)
        learning, final = figure.subplots(ncols=2)
        for candidate in dict.fromkeys(point.candidate for point in self.curve):
            steps, means, *_ = zip(
                *(p for p in self.curve if p.candidate == candidate), strict=True
            )
            learning.plot(steps, means, "o-", label=candidate)
        learning.set(xlabel="Environment steps", ylabel="Mean return of a trial during training")
        learning.set_xlim(left=0)
        learning.locator_params("x", nbins=5)
        figure.legend(loc="outside lower left", ncols=2, frameon=False)
        for name, result in self.rows.items():
            mean, margin = result.undiscounted.mean, _finite(result.undiscounted.margin)
            final.barh(name, mean, xerr=margin, color="0.7" if final.patches else "C0")
        final.set_xlabel("Final mean return, with 95% interval")
        final.invert_yaxis()
        figure.savefig(path, dpi=120)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _summary(result: Evaluation) -> dict[str, float | None]:
    return {"mean": _finite(result.mean), "margin": _finite(result.margin)}


def _with_margin(result: Evaluation) -> str:
    """The mean to four significant digits or a whole number, and its margin to match."""
    size = max(abs(result.mean), _finite(result.margin) or 0.0)
    decimals = min(max(3 - math.floor(math.log10(size)), 0), 9) if 0 < size < math.inf else 0
    return f"{result.mean:,.{decimals}f} +/- {result.margin:,.{decimals}f}"
