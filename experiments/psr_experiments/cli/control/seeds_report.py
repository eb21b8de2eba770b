"""The table, numbers and plot of `psr-gym run --seeds`."""

import csv
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from psr_agents.evaluation import student_margin
from psr_agents.training.state import CurvePoint
from psr_experiments.cli.control.report import decimals_for, finite, title_of

SEEDS_FILES = ("results.json", "curve.csv", "learning-curve.png")


@dataclass
class SeedsReport:
    """The settings, and by seed the content of each finished run's `results.json`."""

    settings: dict[str, Any]
    runs: dict[int, Any] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return len(self.runs) == self.settings["seeds"]

    @property
    def scales(self) -> list[str]:
        return sorted({run["scale"] for run in self.runs.values()})

    def policies(self) -> dict[str, Any]:
        """For each policy, its tests' means by seed, and their summary. Runs that disagree on
        whether episodes end have other scales, and are kept apart."""
        tests: dict[str, dict[int, Any]] = {}
        for seed, run in sorted(self.runs.items()):
            for name, test in run["policies"].items():
                label = name if len(self.scales) == 1 else f"{name} ({run['scale']})"
                tests.setdefault(label, {})[seed] = test
        return {name: _over_seeds(own) for name, own in tests.items()}

    def table(self) -> Table:
        caption = f"{' or '.join(self.scales).capitalize()}; +/- is a 95% interval over seeds"
        table = Table("Policy", title=title_of(self.settings), caption=caption, box=box.SIMPLE_HEAD)
        for heading in "Mean", "Std. dev.", "Worst", "Best", "Seeds":
            table.add_column(heading, justify="right", no_wrap=True)
        for name, own in self.policies().items():
            value = own["value"]
            decimals = decimals_for(max(abs(value["min"]), abs(value["max"])))
            shown = {key: "-" if it is None else f"{it:,.{decimals}f}" for key, it in value.items()}
            mean = shown["mean"] + f" +/- {shown['margin']}" * (value["margin"] is not None)
            table.add_row(name, mean, shown["sd"], shown["min"], shown["max"], str(own["seeds"]))
        return table

    def remarks(self) -> Iterator[str]:
        winners = Counter(it["policies"]["predictive state"]["method"] for it in self.runs.values())
        for method, count in winners.most_common():
            yield f"{method} won on {count} of {len(self.runs)} seeds."
        for seed, run in sorted(self.runs.items()):
            yield from (f"Seed {seed}: {note}" for note in run["notes"])

    def save(self, folder: Path) -> None:
        content = {
            "settings": self.settings,
            "finished": self.finished,
            "scale": " or ".join(self.scales),
            "policies": self.policies(),
        }
        (folder / "results.json").write_text(json.dumps(content, indent=2) + "\n")
        with (folder / "curve.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["seed", *CurvePoint._fields])
            writer.writeheader()
            for seed, run in sorted(self.runs.items()):
                writer.writerows({"seed": seed} | point for point in run["curve"])
        self._draw(folder / "learning-curve.png")

    def _draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 4.5), layout="constrained")
        figure.suptitle(f"{title_of(self.settings)}, {len(self.runs)} seeds", parse_math=False)
        learning, final = figure.subplots(ncols=2, sharey=True, width_ratios=(3, 2))
        for run in self.runs.values():
            points = sorted((point["steps"], point["mean_return"]) for point in run["curve"])
            best = dict(points)  # Of those at the same step, the highest comes last.
            learning.plot(list(best), list(best.values()), ".-", color="tab:blue", alpha=0.6)
        learning.set(xlabel="Environment steps", ylabel=" or ".join(self.scales).capitalize())
        learning.set(title="Each round's best policy, with a line for each seed", xlim=(0, None))
        policies = self.policies()
        for place, own in enumerate(policies.values()):
            means, value = list(own["by_seed"].values()), own["value"]
            final.plot(np.full(len(means), place - 0.15), means, ".", color="tab:blue", alpha=0.6)
            final.errorbar(place, value["mean"], value["margin"], fmt="o", color="0.2", capsize=4)
        final.set_xticks(range(len(policies)), [name.replace(" ", "\n") for name in policies])
        final.set_title("Final tests: seeds, mean and 95% interval")
        final.margins(x=0.15)
        for axes in learning, final:
            axes.grid(axis="y", alpha=0.3)
        figure.savefig(path, dpi=120)


def _over_seeds(tests: dict[int, Any]) -> dict[str, Any]:
    return {
        "seeds": len(tests),
        **{
            key: _summary([test[key]["mean"] for test in tests.values()])
            for key in ("value", "return", "discounted_return")
        },
        "by_seed": {seed: test["value"]["mean"] for seed, test in tests.items()},
        "methods": {seed: test["method"] for seed, test in tests.items()},
    }


def _summary(means: list[float]) -> dict[str, float | None]:
    values = np.array(means, float)
    return {
        "mean": finite(values.mean()),
        "margin": finite(student_margin(values)),
        "sd": finite(values.std(ddof=1)) if len(values) > 1 else None,
        "min": finite(values.min()),
        "max": finite(values.max()),
    }
