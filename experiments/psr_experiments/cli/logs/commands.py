"""The commands for logs and stored models. Each imports what it needs when it runs."""

import sys
import warnings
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
Inputs = Annotated[list[str] | None, _columns("Known beforehand, and not to be predicted.")]
Elapsed = Annotated[list[str] | None, _columns("Times; the time since the last row is an input.")]
AgentFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Show this policy's choices.")]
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
    inputs: Inputs = None,
    elapsed: Elapsed = None,
    complete: Annotated[
        bool, typer.Option("--complete", help="Every episode ended with its last row.")
    ] = False,
    labels: Labels = None,
    continuous: Continuous = None,
    header: Header = None,
    like: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Use this model's columns and labels.")
    ] = None,
    states: Annotated[
        int | None, typer.Option(min=1, help="A small model, with at most so many latent states.")
    ] = None,
    agent: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also fit a policy, and write it here.")
    ] = None,
    discount: Annotated[
        float, typer.Option(min=0, max=1, help="For the policy; 1 is none.")
    ] = 0.95,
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
    episodes = open_log(
        log, wanted, header, like and _load(like, psr_gym.PSR.load), None, complete
    ).decided()
    _say(describe_log(episodes))
    if agent is not None:
        from psr_agents.offline.logs import prepared

        prepared(episodes, discount)  # It refuses an unfit log before the work starts.
    learners = {"model": partial(psr_gym.learn, seed=seed, states=states)}
    if states is not None:
        learners["without --states"] = partial(psr_gym.learn, seed=seed)
    with workers(scheduler):
        losses = held_out_losses(episodes, learners)  # type: ignore[arg-type]
        _say(["", *describe_losses(losses)])
        model = learners["model"](episodes)
    facts: dict[str, Any] = {"held_out": losses}
    if agent is not None:
        facts["agent"] = agent.name
        agent.resolve().unlink(missing_ok=True)  # It must not outlast its model.
    model = replace(model, origin=episodes.origin | model.origin | facts)
    model.save(out)
    _say(["", f"Wrote {out}: a model of rank {model.rank}, learned from the whole log."])
    if agent is not None:
        import psr_agents

        with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
            result = psr_agents.train_offline(episodes, seed, discount)
        result.policy.save(agent)
        _say(
            [
                "",
                *str(result).splitlines(),
                "",
                f"Wrote {agent}. predict --agent shows its choices.",
            ]
        )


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
    inputs: Inputs = None,
    elapsed: Elapsed = None,
    header: Header = None,
    agent: AgentFile = None,
    force: Force = False,
) -> None:
    """Write what follows each row's action, as probabilities in CSV.

    The log is read as the model's own was. The options name columns that differ.
    """
    wanted = _wanted(locals())

    from psr_experiments.cli.logs.predictions import as_policy, prediction_table, write_csv
    from psr_gym.data.logs.reading import open_log
    from psr_gym.model.psr import PSR
    from psr_gym.storage import load

    if out is not None:
        is_earlier = partial(outputs.is_table_with, out, "P(", "expected reward")
        outputs.claim([out], force, "a table of predictions", is_earlier, [model, log, agent])
    fitted = _load(model, PSR.load)
    policy = None if agent is None else as_policy(load(agent), fitted)
    read = open_log(log, wanted, header, fitted)
    table = prediction_table(fitted, read, policy)
    _say(read.episodes.origin["log"]["notes"], stderr=True)
    if fitted.codec.rewards.any() and not read.episodes.rewarded.any():
        _say(["Without rewards, forecasts sum over all that a step may have paid."], stderr=True)
    if out is None:
        write_csv(table, sys.stdout.buffer)
    else:
        _write(table, out)


def score(
    model: ModelFile,
    log: LogFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's surprise here, as CSV.")
    ] = None,
    episode: Episode = None,
    action: Action = None,
    observation: Observation = None,
    next_observation: NextObservation = None,
    reward: Reward = None,
    terminated: Terminated = None,
    truncated: Truncated = None,
    order: Order = None,
    inputs: Inputs = None,
    elapsed: Elapsed = None,
    complete: Annotated[
        bool | None,
        typer.Option(
            "--complete/--running", help="Default: as the model's log.", show_default=False
        ),
    ] = None,
    header: Header = None,
    force: Force = False,
) -> None:
    """Measure a model's forecasts of a log, beside an n-gram's.

    The log is read as the model's own was. The options name columns that differ.
    """
    wanted = _wanted(locals())

    from psr_experiments.cli.logs.summary import describe_scores
    from psr_experiments.cli.logs.surprises import describe_surprises, surprise_table
    from psr_gym.data.logs.reading import open_log
    from psr_gym.model.psr import PSR
    from psr_gym.model.scoring import ngram_forecasts, scores

    if out is not None:
        is_earlier = partial(outputs.is_table_with, out, "surprise")
        outputs.claim([out], force, "a table of surprises", is_earlier, [model, log])
    fitted = _load(model, PSR.load)
    earlier = fitted.origin.get("log", {})
    complete = earlier.get("complete", False) if complete is None else complete
    read = open_log(log, wanted, header, fitted, None, complete)
    episodes = replace(read.episodes, terminated=read.episodes.terminated & ~read.undecided)
    own = scores(fitted, episodes, fitted.predict_outcomes(episodes))
    baseline = scores(fitted, episodes, ngram_forecasts(fitted, episodes))
    table = surprise_table(read, own.surprises)
    _say([*episodes.origin["log"]["notes"], *describe_scores({"model": own, "n-gram": baseline})])
    if fitted.ngram is None:
        _say(["The model holds no n-gram, so that was fitted on this log, in five folds."])
    if earlier.get("file") == log.name:
        _say(["The model was learned from a log of this name, which flatters both."])
    _say(["", *describe_surprises(read, own.surprises)])
    if out is not None:
        _write(table, out)


def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model, policy or agent.")],
    out: Annotated[
        Path | None, typer.Option(help="A .png file, or a folder. Default: beside the model.")
    ] = None,
    agent: AgentFile = None,
    pomdp: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the model as a .POMDP file.")
    ] = None,
    discount: Annotated[float, typer.Option(min=0, max=1, help="For that file.")] = 0.95,
    force: Force = False,
) -> None:
    """Show a model's size, spaces and origin, and draw its states."""
    from psr_agents import Agent, Policy
    from psr_experiments.cli.logs.predictions import as_policy
    from psr_experiments.cli.logs.summary import describe_model, describe_policy, models_in
    from psr_gym.storage import atomic_path, load
    from psr_gym.trackers.base import Tracker

    stored = load(model)
    policy = stored if isinstance(stored, Policy) else None
    if isinstance(stored, Policy | Agent):
        lines, shown = (
            [*describe_policy(stored)],
            None if policy is None else next(models_in(policy.tracker), None),
        )
    else:
        tracker = _load(model, Tracker.load)
        lines, shown = [*describe_model(tracker)], next(models_in(tracker), None)
    if shown is None and (agent or pomdp):
        raise ValueError(f"{model} holds no PSR, which --agent and --pomdp need")
    title = f"psr-gym's plot of {model.name!a}"
    if out is None or out.suffix.lower() != ".png":
        out = (out or model.parent) / f"{model.stem}.png"
    if shown is not None:
        policy = policy if agent is None else as_policy(load(agent), shown)
        outputs.claim([out], force, title, partial(outputs.is_titled, out, title), [model, agent])
    if pomdp is not None:
        is_earlier = partial(outputs.is_export, pomdp)
        outputs.claim([pomdp], force, "an exported model", is_earlier, [model, agent, out])
    _say([f"{model}: {model.stat().st_size:,} bytes", *lines])
    if shown is None:
        return
    with atomic_path(out) as temporary:
        if shown.has_latent_states and not shown.codec.signals.given:
            from psr_experiments.cli.logs.state_diagram import draw_states

            draw_states(shown, policy, temporary, title)
        else:
            from psr_experiments.cli.logs.model_plot import draw_model

            draw_model(shown, temporary, title)
    _say(["", f"Wrote {out}."])
    if pomdp is not None:
        shown.latent.save_pomdp(pomdp, discount)
        _say([f"Wrote {pomdp}."])


def _write(table: Any, out: Path) -> None:
    from psr_experiments.cli.logs.predictions import write_csv
    from psr_gym.storage import atomic_path

    with atomic_path(out) as temporary, temporary.open("wb") as stream:
        write_csv(table, stream)
    _say([f"Wrote {out}: {len(table):,} rows."])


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
