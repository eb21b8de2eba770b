"""The psr-gym command. Each command imports what it needs when it runs, so --help is quick."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from psr_experiments import studies
from psr_experiments.cli.logs import commands as log_commands
from psr_experiments.cli.options import Scheduler, Seed, workers, writable_folder
from psr_gym import checks

INTERRUPTED = 130

app = typer.Typer(
    help="Give any Gymnasium environment a memory with a learned predictive state.",
    add_completion=False,
    rich_markup_mode=None,
)


@app.command()
def run(
    env_id: Annotated[str, typer.Argument(help="A registered id, module:Id, or a .POMDP file.")],
    keywords: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Keyword arguments for the environment."),
    ] = None,
    steps: Annotated[int, typer.Option(help="Environment steps to learn from.")] = 20_000,
    discount: Annotated[
        float | None, typer.Option(help="For planning. Default: a .POMDP file's own, or 0.95.")
    ] = None,
    learner: Annotated[
        Literal["auto", "spectral", "denoised", "likelihood"] | None,
        typer.Option(help="Explore at random and use this learner, as the papers do."),
    ] = None,
    agent: Annotated[
        Literal["fitted-q", "point-based"] | None,
        typer.Option(help="Explore at random and use this agent, as the papers do."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Episodes to evaluate on. Default: 10 to 500, by length.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("results/run"),
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Learn a memory and a policy, and compare with baselines."""
    from psr_experiments.cli.control.environments import make_env, parse_keywords
    from psr_experiments.cli.control.run import Settings, default_discount, run_experiment

    with make_env(env_id, parse_keywords(keywords or [])) as env:
        discount = default_discount(env) if discount is None else discount
        settings = Settings(env_id, steps, seed, discount, learner, agent, episodes)
        with workers(scheduler):
            finished = run_experiment(env, settings, writable_folder(out))
    if not finished:
        raise typer.Exit(INTERRUPTED)


app.command()(log_commands.fit)
app.command()(log_commands.predict)
app.command()(log_commands.inspect)


@app.command()
def reproduce(
    name: Annotated[str, typer.Argument(help=f"{', '.join(studies.NAMES)}, or all.")],
    quick: Annotated[bool, typer.Option("--quick", help="A small version, as a check.")] = False,
    data: Annotated[
        Path | None, typer.Option(exists=True, help="The data, for a study that needs some.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("results"),
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Rerun an experiment from the papers."""
    from psr_experiments.cli.terminal import progress_bar

    checks.one_of("the study", name, *studies.NAMES, "all")
    folder = writable_folder(out)
    with workers(scheduler), progress_bar(name) as advance_to:

        def progress(study: str, done: int, total: int) -> None:
            advance_to(done, total, study)

        written = studies.reproduce(name, folder, seed, quick, data, progress)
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
        return _fail(str(error), 1)


def _fail(message: str, status: int) -> int:
    line = "".join(letter if letter.isprintable() else " " for letter in message)
    print("psr-gym: error:", *line.split(), file=sys.stderr)
    return status
