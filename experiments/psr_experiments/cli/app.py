"""The psr-gym command. Each command imports what it needs when it runs, so --help is quick."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from psr_experiments import studies
from psr_experiments.cli import outputs
from psr_experiments.cli.logs import commands as log_commands
from psr_experiments.cli.options import Force, Scheduler, Seed, workers
from psr_gym import checks

INTERRUPTED = 130

app = typer.Typer(
    help="Give any Gymnasium environment a memory with a learned predictive state.",
    add_completion=False,
    rich_markup_mode=None,
)


class _EnvironmentFailedError(Exception):
    """Carries an environment's exception past Typer and `main`, which take some for bad input."""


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
    force: Force = False,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Learn a memory and a policy, and compare with baselines."""
    from psr_experiments.cli.control.environments import is_its_fault, make_env, parse_keywords
    from psr_experiments.cli.control.run import FILES, Settings, default_discount, run_experiment

    arguments = parse_keywords(keywords or [])
    spelled = {key: repr(value) for key, value in arguments.items()}
    is_earlier = partial(outputs.is_run_of, out / "results.json", env_id, spelled)
    job = f"from a run of {env_id} with these keywords"
    try:
        with make_env(env_id, arguments) as env:
            discount = default_discount(env) if discount is None else discount
            settings = Settings(env_id, spelled, steps, seed, discount, learner, agent, episodes)
            outputs.claim([out / name for name in FILES], force, job, is_earlier)
            with workers(scheduler):
                finished = run_experiment(env, settings, out)
    except Exception as error:
        if is_its_fault(error):
            raise _EnvironmentFailedError(error) from error
        raise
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
        return _fail(str(error), 1)
    except _EnvironmentFailedError as carrier:
        (failure,) = carrier.args
    raise failure


def _fail(message: str, status: int) -> int:
    line = "".join(letter if letter.isprintable() else " " for letter in message)
    print("psr-gym: error:", *line.split(), file=sys.stderr)
    return status
