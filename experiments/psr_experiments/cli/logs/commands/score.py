"""`psr-gym score`: how well a model forecasts a log."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from psr_experiments.cli import outputs
from psr_experiments.cli.logs.options import (
    ROLES,
    Columns,
    Header,
    LogFile,
    ModelFile,
    column_options,
)
from psr_experiments.cli.options import Force


@column_options(ROLES)
def score(
    model: ModelFile,
    log: LogFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's surprise here, as CSV.")
    ] = None,
    *,
    columns: Columns,
    complete: Annotated[
        bool | None,
        typer.Option(
            "--complete/--running",
            help="Did every episode end with its last row? Default: as in the model's log.",
            show_default=False,
        ),
    ] = None,
    header: Header = None,
    force: Force = False,
) -> None:
    """Measure a model's forecasts of a log, beside an n-gram's.

    The log is read as the model's own was. The options name columns that differ.
    """
    from psr_experiments.cli.logs.row_tables import save_csv
    from psr_experiments.cli.logs.stored import load_model
    from psr_experiments.cli.logs.summary import describe_scores
    from psr_experiments.cli.logs.surprises import describe_surprises, surprise_table
    from psr_experiments.cli.terminal import say
    from psr_gym.data.logs.reading import open_log
    from psr_gym.model.scoring import ngram_forecasts, scores

    if out is not None:
        is_earlier = partial(outputs.is_table_with, out, "surprise")
        outputs.claim([out], force, "a table of surprises", is_earlier, [model, log])
    fitted = load_model(model)
    earlier = fitted.origin.get("log", {})
    is_assumed = complete is None and earlier.get("complete", False)
    read = open_log(log, columns, header, fitted, None, bool(complete or is_assumed))
    episodes = read.episodes
    own = scores(fitted, episodes, fitted.predict_outcomes(episodes))
    baseline = scores(fitted, episodes, ngram_forecasts(fitted, episodes))
    say(*episodes.origin["log"]["notes"], *describe_scores({"model": own, "n-gram": baseline}))
    if fitted.ngram is None:
        say("The model holds no n-gram, so that was fitted on this log, in five folds.")
    if earlier.get("file") == log.name:
        say("The model was learned from a log of this name, which flatters both.")
    if is_assumed:
        say("As in the model's log, each episode ended with its last row. If not, pass --running.")
    say("", *describe_surprises(read, own.surprises))
    if out is not None:
        save_csv(surprise_table(read, own.surprises), out)
