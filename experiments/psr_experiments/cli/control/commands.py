"""The commands that play an environment. Each imports what it needs when it runs."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import current_thread, main_thread
from typing import Annotated, Literal

import typer

from psr_experiments.cli import outputs
from psr_experiments.cli.options import Force, Scheduler, Seed, workers

INTERRUPTED = 130

EnvId = Annotated[str, typer.Argument(help="A registered id, module:Id, or a .POMDP file.")]
Keywords = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE", help="Keyword arguments for the environment."),
]


def run(
    env_id: EnvId,
    keywords: Keywords = None,
    steps: Annotated[int, typer.Option(help="Environment steps to learn from.")] = 20_000,
    discount: Annotated[
        float | None,
        typer.Option(help="Maximise the discounted return. Default: a .POMDP file's own, or none."),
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
        int | None, typer.Option(help="Episodes to test on. Default: in proportion to --steps.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop learning by about then.")] = None,
    reward_input: Annotated[bool, typer.Option(help="May the policy read its rewards?")] = True,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also write the curve for TensorBoard.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("results/run"),
    force: Force = False,
    seed: Seed = 0,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, help="Run so many seeds from --seed on, and summarise."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Seeds to run at a time. Default: one for each core.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn a memory and a policy, and compare with baselines.

    The same command resumes a run that was stopped, and more --steps continue a finished one.
    With --seeds, only the same options resume, and finished seeds are kept.
    """
    from psr_experiments.cli.control.environments import opened_env, parse_keywords
    from psr_experiments.cli.control.run import Job, file_discount, run_experiment
    from psr_experiments.cli.control.seeds import run_seeds

    if jobs is not None and (seeds is None or scheduler is not None):
        raise ValueError("--jobs goes with --seeds, and without --scheduler, whose workers decide")
    if tensorboard and find_spec("tensorboardX") is None:
        raise ValueError("--tensorboard needs tensorboardX; install the tensorboard extra")
    arguments = parse_keywords(keywords or [])
    spelled = {key: repr(value) for key, value in arguments.items()}
    with opened_env(env_id, arguments) as env:
        discount = file_discount(env) if discount is None else discount
        options = learner, agent, episodes, seconds, reward_input
        job = Job(env_id, spelled, steps, seed, discount, *options)
        _claim_run(out, env_id, spelled, seeds is not None, force)
        if seeds is None:
            with workers(scheduler), _terminated_like_interrupted():
                finished = run_experiment(env, job, out, force, tensorboard)
    if seeds is not None:
        opened = partial(opened_env, env_id, arguments, Path.cwd())
        with workers(scheduler), _terminated_like_interrupted():
            finished = run_seeds(opened, job, seeds, jobs or -1, out, force, tensorboard)
    if not finished:
        raise typer.Exit(INTERRUPTED)


def _claim_run(
    out: Path, env_id: str, keywords: dict[str, str], has_seeds: bool, force: bool
) -> None:
    from psr_experiments.cli.control.run import FILES
    from psr_experiments.cli.control.workspace import record_path

    claims = [(out / "results.json", FILES), (record_path(out), ("job.json",))]
    kind = "with --seeds" if has_seeds else "without --seeds"
    whose = f"from a run of {env_id} with these keywords and {kind}"
    for record, names in claims[:1] if has_seeds else claims:  # Each seed has its own checkpoints.
        is_earlier = partial(outputs.is_run_of, record, env_id, keywords, has_seeds)
        outputs.claim([record.parent / name for name in names], force, whose, is_earlier)


def evaluate(
    policy: Annotated[Path, typer.Argument(help="A saved policy, or the folder of a run.")],
    env_id: EnvId,
    keywords: Keywords = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 100,
    discount: Annotated[float, typer.Option(min=0, max=1, help="For the return.")] = 1.0,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="Cut an episode here. Default: its limit, or 10,000.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.gif", help="Record the first episode.")
    ] = None,
    force: Force = False,
    seed: Seed = 0,
) -> None:
    """Test a saved policy in an environment."""
    from psr_agents import Policy
    from psr_experiments.cli.control.environments import opened_env, parse_keywords
    from psr_experiments.cli.control.evaluate import record_video, test_policy

    path = policy / "policy.psr" if policy.is_dir() else policy
    loaded, arguments = Policy.load(path), parse_keywords(keywords or [])
    if video is not None:
        if video.suffix.lower() != ".gif":
            raise ValueError(f"--video writes an animated GIF, so name it {video.stem}.gif")
        outputs.claim(
            [video], force, "a video of evaluate", partial(outputs.is_video, video), [path]
        )
        with opened_env(env_id, arguments) as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise ValueError(f"{env_id} has no rgb_array rendering to make a video from")
        with opened_env(env_id, arguments | {"render_mode": "rgb_array"}) as env:
            record_video(env, loaded, seed, video)
    with opened_env(env_id, arguments) as env:
        test_policy(env, loaded, episodes, seed, discount, max_steps)


@contextmanager
def _terminated_like_interrupted() -> Iterator[None]:
    """A scheduler's SIGTERM then leaves the best result so far, as Ctrl-C does."""
    if current_thread() is not main_thread():  # Only there may a handler be set.
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
