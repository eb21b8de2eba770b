"""`psr-gym predict`: forecasts and advice for each row of a log."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from psr_experiments.cli import outputs
from psr_experiments.cli.logs.options import (
    ROLES,
    AgentFile,
    Columns,
    Header,
    LogFile,
    ModelFile,
    column_options,
)
from psr_experiments.cli.options import Force


@column_options(ROLES)
def predict(
    model: ModelFile,
    log: LogFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CSV file. Default: standard output.")
    ] = None,
    *,
    columns: Columns,
    header: Header = None,
    agent: AgentFile = None,
    force: Force = False,
) -> None:
    """Write what follows each row's action, as probabilities in CSV.

    The log is read as the model's own was. The options name columns that differ.
    """
    from psr_experiments.cli.logs.predictions import caveats, prediction_table
    from psr_experiments.cli.logs.row_tables import save_csv, write_csv
    from psr_experiments.cli.logs.stored import load_model, load_policy
    from psr_experiments.cli.terminal import say
    from psr_gym.data.logs.reading import open_log

    if out is not None:
        is_earlier = partial(outputs.is_table_with, out, "P(", "expected reward")
        outputs.claim([out], force, "a table of predictions", is_earlier, [model, log, agent])
    fitted = load_model(model)
    policy = None if agent is None else load_policy(agent, fitted)
    read = open_log(log, columns, header, fitted)
    table = prediction_table(fitted, read, policy)
    say(*read.episodes.origin["log"]["notes"], *caveats(fitted, read), stderr=True)
    if out is None:
        write_csv(table, sys.stdout.buffer)
    else:
        save_csv(table, out)
