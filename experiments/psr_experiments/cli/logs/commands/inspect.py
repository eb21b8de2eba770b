"""`psr-gym inspect`: a stored model or policy, in words and as a picture."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from psr_experiments.cli import outputs
from psr_experiments.cli.logs.options import AgentFile
from psr_experiments.cli.options import Force

if TYPE_CHECKING:
    from psr_agents.policy import Policy
    from psr_gym.model.psr import PSR

_OTHER_PICTURES = (".svg", ".pdf", ".jpg", ".jpeg", ".gif", ".eps")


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
    from psr_experiments.cli.logs.stored import load_any, load_policy
    from psr_experiments.cli.logs.summary import describe_model, describe_policy, models_in
    from psr_experiments.cli.terminal import say

    stored = load_any(model)
    policy = stored if isinstance(stored, Policy) else None
    tracker = stored.tracker if isinstance(stored, Policy) else stored
    parts = [] if isinstance(tracker, Agent) else list(models_in(tracker))
    shown = parts[0] if parts else None
    if (agent or pomdp) and (shown is None or not shown.has_latent_states):
        raise ValueError(
            f"{model} holds no hidden states, which --agent and --pomdp need; "
            "fit a model with --states"
        )
    out, title = _picture_path(model, out), f"psr-gym's plot of {model.name!a}"
    if shown is not None:
        policy = policy if agent is None else load_policy(agent, shown)
        outputs.claim([out], force, title, partial(outputs.is_titled, out, title), [model, agent])
    if pomdp is not None:
        is_earlier = partial(outputs.is_export, pomdp)
        outputs.claim([pomdp], force, "an exported model", is_earlier, [model, agent, out])
    facts = (
        describe_policy(stored) if isinstance(stored, Policy | Agent) else describe_model(stored)
    )
    say(f"{model}: {model.stat().st_size:,} bytes", *facts)
    if shown is None:
        return
    _draw(shown, policy, out, title)
    say("", f"Wrote {out}." + f" It shows the first of {len(parts)} models." * (len(parts) > 1))
    if pomdp is not None:
        shown.latent.save_pomdp(pomdp, discount)
        say(f"Wrote {pomdp}.")


def _picture_path(model: Path, out: Path | None) -> Path:
    if out is not None and out.suffix.lower() in _OTHER_PICTURES and not out.is_dir():
        raise ValueError(f"the picture is a PNG file, so name it {out.with_suffix('.png')}")
    if out is not None and out.suffix.lower() == ".png":
        return out
    return (out or model.parent) / f"{model.stem}.png"


def _draw(model: "PSR", policy: "Policy | None", path: Path, title: str) -> None:
    from psr_experiments.cli.logs.model_plot import draw_model
    from psr_experiments.cli.logs.state_diagram import draw_states
    from psr_gym.storage import atomic_path

    with atomic_path(path) as temporary:
        if model.has_latent_states and not model.codec.signals.given:
            draw_states(model, policy, temporary, title)
        else:
            draw_model(model, temporary, title)
