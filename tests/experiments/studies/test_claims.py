import numpy as np
import pandas as pd
import pytest
from scipy import stats

from psr_experiments.studies.claims import Claim, claims_table, means_table
from psr_experiments.studies.plots import Panel

NEW, OLD = {"method": "new"}, {"method": "old"}
GAINS = np.array([0.8, 1.0, 1.2, 1.0])


@pytest.fixture
def table():
    """Repeats differ far more than methods do, so only a paired comparison sees the gain."""
    return pd.DataFrame(
        {"repeat": repeat, "method": method, "size": size, "test_error": 100 * repeat + size - less}
        for repeat, gain in enumerate(GAINS)
        for method, less in [("old", 0), ("new", gain)]
        for size in (10, 2_000)
    )


def test_the_interval_is_that_of_a_paired_t_test_with_one_sample_for_each_repeat(table):
    shuffled = table.sample(frac=1, random_state=0)
    found = Claim("", "test_error", NEW, OLD).compare(shuffled)
    expected = stats.ttest_rel(np.zeros(4), GAINS).confidence_interval()
    interval = found.difference - found.margin, found.difference + found.margin
    assert interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        (Claim("", "test_error", NEW, OLD), "Yes"),
        (Claim("", "test_error", NEW, OLD, higher=True), "No, the reverse"),
        (Claim("", "test_error", NEW, NEW), "Not shown"),
        (Claim("", "test_error", {"size": min}, {"size": max}), "Yes"),
        (Claim("", "test_error", {"size": max}, None, higher=True), "Yes"),
        (Claim("", "test_error", {"size": min}, None, higher=True), "Not shown"),
    ],
)
def test_a_claim_holds_only_if_its_interval_excludes_zero(table, claim, verdict):
    assert claim.verdict(claim.compare(table)) == verdict


def test_one_repeat_shows_nothing(table):
    claim = Claim("", "test_error", NEW, OLD)
    assert "Not shown" in claims_table(table[table["repeat"] == 0], [claim])


def test_a_claim_about_nothing_is_refused(table):
    with pytest.raises(ValueError, match="no test_error was measured"):
        Claim("", "test_error", {"method": "absent"}, OLD).compare(table)


def test_the_tables_are_markdown(table):
    claim = Claim("New beats old", "test_error", NEW, OLD, in_paper=True)
    assert claims_table(table, [claim]).splitlines()[1:] == [
        "|---|---|---|---|---|---|",
        "| New beats old | Yes | Yes | Test error | 1,154.00 against 1,155.00 "
        "| -1.00 (-1.26 to -0.74) |",
    ]
    assert means_table(table, Panel("size", "test_error")).splitlines()[2:5] == [
        "| Method | 10 | 2,000 |",
        "|---|---|---|",
        "| old | 160 ± 65 | 2,150 ± 65 |",
    ]
