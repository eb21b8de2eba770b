"""The commands for logs and stored models. Each imports what it needs when it runs."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from psr_experiments.cli import outputs
from psr_experiments.cli.options import Force, Scheduler, Seed, workers


def _columns(meaning: str) -> Any:
    return typer.Option(metavar="COLUMNS", help=meaning)


LogFile = Annotated[Path, typer.Argument(metavar="LOG", help="CSV, TSV or Parquet; a row a step.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
ModelOut = Annotated[Path, typer.Option(metavar="MODEL", help="The file to write.")]
Episode = Annotated[list[str] | None, _columns("Rows with equal values form an episode.")]
Action = Annotated[list[str] | None, _columns("What was done.")]
Observation = Annotated[list[str] | None, _columns("What was seen before the action.")]
NextObservation = Annotated[list[str] | None, _columns("What was seen after the action.")]
Reward = Annotated[list[str] | None, _columns("What the step paid.")]
Terminated = Annotated[list[str] | None, _columns("Flags the step that ended its episode.")]
Truncated = Annotated[list[str] | None, _columns("Flags where an episode was cut short.")]
Order = Annotated[list[str] | None, _columns("Numbers or times to sort the rows by.")]
Labels = Annotated[list[str] | None, _columns("Observations whose numbers are categories.")]
Continuous = Annotated[list[str] | None, _columns("Observations that are measurements.")]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header", help="Default: the first rows decide.", show_default=False
    ),
]


def fit(
    log: LogFile,
    out: ModelOut = Path("model.psr"),
    episode: Episode = None,
    action: Action = None,
    observation: Observation = None,
    next_observation: NextObservation = None,
    reward: Reward = None,
    terminated: Terminated = None,
    truncated: Truncated = None,
    order: Order = None,
    labels: Labels = None,
    continuous: Continuous = None,
    header: Header = None,
    like: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Use this model's columns and labels.")
    ] = None,
    agent: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also fit a policy, and write it here.")
    ] = None,
    discount: Annotated[float, typer.Option(min=0, max=1, help="For the policy.")] = 0.95,
    force: Force = False,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Learn a model from a log.

    COLUMNS are names, numbers from 1 or ranges, as in --observation 1-24 or --observation x,y.
    An option that is left out takes the column of its own name, and "" takes none.
    """
    wanted = _wanted(locals())

    import psr_gym
    from psr_experiments.cli.logs.held_out import held_out_losses
    from psr_experiments.cli.logs.summary import describe_log, describe_losses
    from psr_gym.data.logs.reading import open_log

    is_earlier = partial(outputs.is_model_of, out, log)
    outputs.claim([out], force, f"a model of {log.name}", is_earlier, [log])
    if agent is not None:
        is_earlier = partial(outputs.is_agent_of, agent, out)
        outputs.claim([agent], force, f"the agent of {out}", is_earlier, [log, out, like])
    episodes = open_log(log, wanted, header, like and _load(like, psr_gym.PSR.load)).episodes
    _say(describe_log(episodes))
    if agent is not None and not (episodes.rewards.any() and episodes.action_layout.n > 1):
        raise ValueError("a policy needs a log with rewards and with more than one action")
    with workers(scheduler):
        losses = held_out_losses(episodes, lambda part: psr_gym.learn(part, seed))
        _say(["", *describe_losses(losses)])
        model = psr_gym.learn(episodes, seed)
    facts: dict[str, Any] = {"held_out": losses}
    if agent is not None:
        facts["agent"] = agent.name
        agent.resolve().unlink(missing_ok=True)  # It must not outlast its model.
    model = replace(model, origin=episodes.origin | model.origin | facts)
    model.save(out)
    _say(["", f"Wrote {out}: a model of rank {model.rank}, learned from the whole log."])
    if agent is not None:
        from psr_agents import FittedQ

        tracked = model.beside_observation().track(episodes)
        FittedQ(discount=discount, random_state=seed).fit(tracked).save(agent)
        _say([
            f"Wrote {agent}: a policy on the model's state beside the last observation.",
            "predict --agent shows its choices.",
        ])  # fmt: skip


def predict(
    model: ModelFile,
    log: LogFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CSV file. Default: standard output.")
    ] = None,
    episode: Episode = None,
    action: Action = None,
    observation: Observation = None,
    next_observation: NextObservation = None,
    reward: Reward = None,
    terminated: Terminated = None,
    truncated: Truncated = None,
    order: Order = None,
    header: Header = None,
    agent: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the action that this policy chooses.")
    ] = None,
    force: Force = False,
) -> None:
    """Write what follows each row's action, as probabilities in CSV.

    The log is read as the model's own was. The options name columns that differ.
    """
    wanted = _wanted(locals())

    from psr_agents.agent import Agent
    from psr_experiments.cli.logs.predictions import prediction_table, write_csv
    from psr_gym.data.logs.reading import open_log
    from psr_gym.model.psr import PSR
    from psr_gym.storage import atomic_path

    if out is not None:
        is_earlier = partial(outputs.is_predictions, out)
        outputs.claim([out], force, "a table of predictions", is_earlier, [model, log, agent])
    fitted, policy = _load(model, PSR.load), None if agent is None else Agent.load(agent)
    read = open_log(log, wanted, header, fitted)
    table = prediction_table(fitted, read, policy)
    _say(read.episodes.origin["log"]["notes"], stderr=True)
    if fitted.codec.rewards.any() and not read.episodes.rewarded.any():
        _say(["Without rewards, forecasts sum over all that a step may have paid."], stderr=True)
    if out is None:
        write_csv(table, sys.stdout.buffer)
        return
    with atomic_path(out) as temporary, temporary.open("wb") as stream:
        write_csv(table, stream)
    _say([f"Wrote {out}: {len(table):,} rows."])


def inspect(
    model: ModelFile,
    out: Annotated[
        Path | None, typer.Option(help="A .png file, or a folder. Default: beside the model.")
    ] = None,
    force: Force = False,
) -> None:
    """Show a model's size, spaces and origin, and plot what it learned."""
    from psr_experiments.cli.logs.summary import describe_model, models_in
    from psr_gym.storage import atomic_path
    from psr_gym.trackers.base import Tracker

    tracker = _load(model, Tracker.load)
    shown, title = next(models_in(tracker), None), f"psr-gym's plot of {model.name!a}"
    if out is None or out.suffix.lower() != ".png":
        out = (out or model.parent) / f"{model.stem}.png"
    if shown is not None:
        outputs.claim([out], force, title, partial(outputs.is_titled, out, title), [model])
    _say([f"{model}: {model.stat().st_size:,} bytes", *describe_model(tracker)])
    if shown is not None:
        from psr_experiments.cli.logs.model_plot import draw_model

        with atomic_path(out) as temporary:
            draw_model(shown, temporary, title)
        _say(["", f"Wrote {out}."])


def _load(path: Path, load: Callable[[Path], Any]) -> Any:
    """A model whose `origin`, which is free-form to the model, is as the commands write it."""
    from psr_experiments.cli.logs.summary import describe_model

    model = load(path)
    try:
        list(describe_model(model))
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"cannot load {path}: the record of its origin is damaged") from error
    return model


def _wanted(options: dict[str, Any]) -> dict[str, Any]:
    """The column options among a command's arguments, which are those that hold lists."""
    return {
        role: [name for name in names if name]
        for role, names in options.items()
        if isinstance(names, list) and names
    }


def _say(lines: Iterable[str], stderr: bool = False) -> None:
    from psr_experiments.cli.logs.summary import printable
    from psr_experiments.cli.terminal import console

    screen = console(stderr)
    for line in lines:
        encoded = printable(line).encode(screen.encoding, "backslashreplace")
        screen.print(encoded.decode(screen.encoding), soft_wrap=True)
