"""`psr-gym fit`: a model of a log, and a policy if one is asked for."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from psr_experiments.cli import outputs
from psr_experiments.cli.logs.options import KINDS, ROLES, Columns, Header, LogFile, column_options
from psr_experiments.cli.options import Force, Scheduler, Seed, workers

if TYPE_CHECKING:
    from psr_gym.data.episodes import Episodes


@column_options(ROLES | KINDS)
def fit(
    log: LogFile,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The file to write.")] = Path(
        "model.psr"
    ),
    *,
    columns: Columns,
    complete: Annotated[
        bool, typer.Option("--complete", help="Every episode ended with its last row.")
    ] = False,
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
    import psr_gym
    from psr_experiments.cli.logs.held_out import held_out_losses
    from psr_experiments.cli.logs.stored import load_model
    from psr_experiments.cli.logs.summary import describe_log, describe_losses, size_of
    from psr_experiments.cli.terminal import say
    from psr_gym.data.logs.reading import open_log

    is_earlier = partial(outputs.is_model_of, out, log)
    outputs.claim([out], force, f"a model of {log.name}", is_earlier, [log])
    if agent is not None:
        is_earlier = partial(outputs.is_agent_of, agent, out)
        outputs.claim([agent], force, f"the agent of {out}", is_earlier, [log, out, like])
    episodes = open_log(log, columns, header, like and load_model(like), None, complete).decided()
    say(*describe_log(episodes))
    if agent is not None:
        _require_choices(episodes)
    learners: dict[str, Any] = {"model": partial(psr_gym.learn, seed=seed, states=states)}
    if states is not None:
        learners["without --states"] = partial(psr_gym.learn, seed=seed)
    with workers(scheduler):
        losses = held_out_losses(episodes, learners)
        say("", *describe_losses(losses))
        model = learners["model"](episodes)
    facts: dict[str, Any] = {"held_out": losses}
    if agent is not None:
        facts["agent"] = agent.name
        agent.resolve().unlink(missing_ok=True)  # It must not outlast its model.
    replace(model, origin=episodes.origin | model.origin | facts).save(out)
    say("", f"Wrote {out}: a model {size_of(model)}, learned from the whole log.")
    if agent is not None:
        say("", *_fit_policy(episodes, seed, discount, agent).splitlines())
        say("", f"Wrote {agent}. predict --agent shows its choices.")


def _require_choices(episodes: "Episodes") -> None:
    """Name the option that a policy lacks, before the model's work starts."""
    if episodes.action_layout.n < 2:
        raise ValueError("--agent needs more than one action; name their column with --action")
    if not episodes.rewards.any():
        raise ValueError("--agent needs rewards other than 0; name their column with --reward")


def _fit_policy(episodes: "Episodes", seed: int, discount: float, path: Path) -> str:
    """Save the policy, and return its report, which holds all that the warnings would say."""
    import psr_agents

    with warnings.catch_warnings(action="ignore", category=psr_agents.TrainingWarning):
        result = psr_agents.train_offline(episodes, seed, discount)
    result.policy.save(path)
    return str(result)
