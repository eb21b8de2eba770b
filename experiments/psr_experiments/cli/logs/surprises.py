"""How surprising each row and each episode of a log was to a model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from psr_experiments.cli.logs.row_tables import by_row
from psr_experiments.cli.logs.summary import short
from psr_gym.data.logs.arranging import Log

_LISTED = 5


def surprise_table(log: Log, surprises: np.ndarray) -> pd.DataFrame:
    means = _by_episode(log, surprises).repeat(log.episodes.lengths)
    return by_row(
        log, [("surprise", surprises.astype("f4")), ("episode's mean surprise", means.astype("f4"))]
    )


def describe_surprises(log: Log, surprises: np.ndarray) -> Iterator[str]:
    means, rows = _by_episode(log, surprises), log.rows[log.episodes.first_steps]
    ids = [entries[at][rows] for role, _, (entries, at) in log.identifiers if role == "episode"]
    yield "The most surprising episodes, in nats for each step:"
    for episode in np.argsort(-means, kind="stable")[: min(_LISTED, np.isfinite(means).sum())]:
        name = " | ".join(short(own[episode]).strip() for own in ids) or episode + 1
        yield f"  {means[episode]:6.2f}  episode {name}, from row {rows[episode] + 1:,}"


def _by_episode(log: Log, surprises: np.ndarray) -> np.ndarray:
    owners = np.repeat(np.arange(len(log.episodes)), log.episodes.lengths)
    return pd.Series(surprises).groupby(owners).mean().to_numpy()
