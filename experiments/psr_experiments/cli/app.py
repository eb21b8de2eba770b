"""The psr-gym command. Each command imports what it needs when it runs, so --help is quick."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from psr_experiments import studies
from psr_experiments.cli import outputs
from psr_experiments.cli.control import commands as control_commands
from psr_experiments.cli.control.failure import EnvironmentFailedError
from psr_experiments.cli.logs.commands import fit, inspect, predict, score
from psr_experiments.cli.options import Force, Scheduler, Seed, workers
from psr_gym import checks

app = typer.Typer(
    help="Give any Gymnasium environment a memory with a learned predictive state.",
    add_completion=False,
    rich_markup_mode=None,
)


app.command()(control_commands.run)
app.command()(control_commands.evaluate)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(score.score)
app.command()(inspect.inspect)


@app.command()
def reproduce(
    name: Annotated[str, typer.Argument(help=f"{', '.join(studies.NAMES)}, or all.")],
    quick: Annotated[bool, typer.Option("--quick", help="A small version, as a check.")] = False,
    data: Annotated[
        Path | None, typer.Option(exists=True, help="The data, for a study that needs some.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("results"),
    force: Force = False,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Rerun an experiment from the papers."""
    from psr_experiments.cli.terminal import progress_bar

    checks.one_of("the study", name, *studies.NAMES, "all")
    for study in studies.NAMES if name == "all" else [name]:
        files = studies.result_files(study, out)
        is_earlier = partial(outputs.is_study, files[-1], study)
        outputs.claim(files, force, f"a result of {study}", is_earlier, [data])
    with workers(scheduler), progress_bar(name) as advance_to:

        def progress(study: str, done: int, total: int) -> None:
            advance_to(done, total, study)

        written = studies.reproduce(name, out, seed, quick, data, progress)
    for path in written:
        print("Wrote", path)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input is reported in one line."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(arguments) or ["--help"], "psr-gym", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (ValueError, OSError) as error:
        return _fail("; ".join([str(error), *getattr(error, "__notes__", ())]), 1)
    except EnvironmentFailedError as carrier:
        (failure,) = carrier.args
    raise failure


def _fail(message: str, status: int) -> int:
    line = "".join(letter if letter.isprintable() else " " for letter in message)
    print("psr-gym: error:", *line.split(), file=sys.stderr)
    return status
