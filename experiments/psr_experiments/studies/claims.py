"""A study's claims, each judged by a paired comparison over repeats, as Markdown tables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from scipy import stats

from psr_experiments.studies.plots import Panel

CONFIDENCE = 0.95

Selection = Mapping[str, Any]
"""The value that some columns must have. `min` and `max` stand for a column's least and most."""


class Comparison(NamedTuple):
    """Two means over repeats, and the half-width of the confidence interval of their difference."""

    subject: float
    baseline: float
    margin: float

    @property
    def difference(self) -> float:
        return self.subject - self.baseline


@dataclass(frozen=True)
class Claim:
    """A statement that a measure is lower, or higher, in some rows of a study than in others.

    Attributes:
        text: The statement, as a sentence that names the subject before the baseline.
        measure: The column that is compared.
        subject: The rows that the statement is about.
        baseline: The rows that they are compared with, or None to compare them with zero.
        higher: Whether the subject is claimed to be higher, rather than lower.
        in_paper: Whether the paper makes this claim.
    """

    text: str
    measure: str
    subject: Selection
    baseline: Selection | None
    higher: bool = False
    in_paper: bool = False

    def compare(self, table: pd.DataFrame) -> Comparison:
        """Student's t interval of the differences within each repeat.

        The rows of one repeat share their data, so they are averaged into one sample first.
        """
        subject = self._by_repeat(table, self.subject)
        baseline = 0 * subject if self.baseline is None else self._by_repeat(table, self.baseline)
        pairs = pd.DataFrame({"subject": subject, "baseline": baseline}).dropna()
        differences = pairs["subject"] - pairs["baseline"]
        margin = differences.sem() * stats.t.ppf((1 + CONFIDENCE) / 2, len(differences) - 1)
        return Comparison(pairs["subject"].mean(), pairs["baseline"].mean(), margin)

    def verdict(self, comparison: Comparison) -> str:
        support = comparison.difference if self.higher else -comparison.difference
        if support > comparison.margin:
            return "Yes"
        return "No, the reverse" if support < -comparison.margin else "Not shown"

    def _by_repeat(self, table: pd.DataFrame, selection: Selection) -> pd.Series:
        rows = table
        for column, wanted in selection.items():
            value = wanted(table[column].dropna()) if callable(wanted) else wanted
            rows = rows[rows[column] == value]
        if rows[self.measure].isna().all():
            raise ValueError(f"no {self.measure} was measured for the claim {self.text!r}")
        return rows.groupby("repeat")[self.measure].mean()


def claims_table(table: pd.DataFrame, claims: Sequence[Claim]) -> str:
    """A row for each claim, with its verdict and the comparison behind it."""
    header = ["Claim", "In the paper?", "Holds?", "Measure", "Means"]
    lines = [[*header, f"Paired difference ({CONFIDENCE:.0%} interval)"]]
    for claim in claims:
        found = claim.compare(table)
        style = _number_format(found.margin)
        low, high = found.difference - found.margin, found.difference + found.margin
        lines.append([
            claim.text,
            "Yes" if claim.in_paper else "No",
            claim.verdict(found),
            _words(claim.measure),
            f"{found.subject:{style}} against {found.baseline:{style}}",
            f"{found.difference:+{style}} ({low:+{style}} to {high:+{style}})",
        ])  # fmt: skip
    return _markdown(lines)


def means_table(table: pd.DataFrame, panel: Panel) -> str:
    """The numbers that a panel plots: a row for each method, and a column for each x."""
    rows = panel.rows(table)
    settings = rows[panel.x].map("{:,.0f}".format) if panel.x else pd.Series("Mean", rows.index)
    points = rows.groupby(["method", settings], sort=False)[panel.y].agg(["mean", "sem"])
    cells = {
        key: f"{mean:{_number_format(error)}} ± {error:{_number_format(error)}}"
        for key, mean, error in points.itertuples()
    }
    columns = list(settings.unique())
    lines = [["Method", *columns]] + [
        [method, *(cells.get((method, column), "") for column in columns)]
        for method in rows["method"].unique()
    ]
    caption = _words(panel.y) + (f" by {_words(panel.x).lower()}" if panel.x else "")
    caption += f" ({panel.title})" if panel.title else ""
    return f"{caption}, as mean ± standard error:\n\n{_markdown(lines)}"


def _number_format(uncertainty: float) -> str:
    """Enough decimals to show two digits of the uncertainty, and at most six."""
    decimals = 1 - math.floor(math.log10(uncertainty)) if uncertainty > 0 else 3
    return f",.{min(max(decimals, 0), 6)}f"


def _words(column: str) -> str:
    return column.replace("_", " ").capitalize()


def _markdown(lines: Iterable[Sequence[str]]) -> str:
    header, *body = lines
    texts = [f"| {' | '.join(cells)} |" for cells in (header, *body)]
    return "\n".join([texts[0], "|---" * len(header) + "|", *texts[1:]])
