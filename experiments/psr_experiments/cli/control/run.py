"""`psr-gym run`: learn a policy with a memory, and measure it beside baselines."""

import math
import warnings
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

import psr_agents
import psr_gym
from psr_agents.evaluation import MAX_EPISODES, play_episodes, step_limit
from psr_experiments.cli.control.report import Row, RunReport
from psr_experiments.cli.control.watching import watched
from psr_experiments.cli.control.workspace import Workspace
from psr_experiments.cli.terminal import console, progress_bar
from psr_experiments.staging import staged
from psr_gym import checks
from psr_gym.data.collect.loop import MAX_STEPS

FILES = ("model.psr", "agent.psr", "policy.psr", "results.json", "curve.csv", "learning-curve.png")
MIN_STEPS = 100
BASELINES = {"frame stack": 4, "memoryless": 0}
"""The steps that each baseline's network sees."""

_TEST_SHARE, _MOST_TEST_STEPS = 1.5, 30_000  # For each policy: of the budget, and at most.
_TEST_EPISODES = (2, 500)  # From the fewest that give an interval.
_ENDLESS_TEST_RUNS = 10  # Few and long, so that a run's start counts for little.
_PIPELINE_ROUNDS = 3  # It learns anew in each, and exploring at random gains nothing from more.


@dataclass(frozen=True)
class Job:
    """With neither a learner nor an agent, `train` runs its default methods."""

    env_id: str
    keywords: dict[str, str]
    steps: int
    seed: int
    discount: float | None
    learner: str | None = None
    agent: str | None = None
    episodes: int | None = None
    seconds: float | None = None
    reward_input: bool = True

    def __post_init__(self) -> None:
        checks.whole_number("--steps", self.steps, low=MIN_STEPS, high=MAX_STEPS)
        if self.discount is not None:
            checks.real_number("--discount", self.discount, high=1)
        if self.episodes is not None:
            checks.whole_number("--episodes", self.episodes, high=MAX_EPISODES)
        if self.seconds is not None:
            checks.real_number("--seconds", self.seconds)


def file_discount(env: gym.Env) -> float | None:
    """A .POMDP file states its own."""
    is_file = env.spec is not None and env.spec.id == "psr_gym/POMDP-v0"
    return env.get_wrapper_attr("pomdp").discount if is_file else None


def run_experiment(
    env: gym.Env, job: Job, out: Path, afresh: bool, tensorboard: bool, quiet: bool = False
) -> bool:
    """Print and write the results. Returns False if Ctrl-C cut them short."""
    workspace = Workspace(out, asdict(job), afresh)
    screen, test = console(quiet=quiet), partial(_test, env, job=job, quiet=quiet)

    def train(name: str, steps: int, **options: Any) -> psr_agents.Training:
        folder = workspace.folder / name.replace(" ", "-")
        options |= {"checkpoint": folder, "reward_input": job.reward_input}
        with watched(name, steps, folder, tensorboard, quiet) as hooks, warnings.catch_warnings():
            warnings.simplefilter("ignore", psr_agents.TrainingWarning)  # Printed below instead.
            return psr_agents.train(env, steps, job.seed, job.discount, **hooks, **options)

    result = train("predictive state", job.steps, seconds=job.seconds, **_methods(job))
    report = RunReport(asdict(job), result)
    # Written at once, so that whatever befalls the tests does not cost the policy.
    with staged(out, "results.json") as folder:
        for name, part in zip(FILES, (result.model, result.agent, result.policy), strict=False):
            part.save(folder / name)
        report.save(folder)
    taken = result.episodes.n_steps if job.seconds else job.steps
    try:
        report.rows["predictive state"] = test(result, result, "predictive state")
        if result.stopped_by == "Ctrl-C":
            raise KeyboardInterrupt
        for name, frames in BASELINES.items():
            try:
                baseline = train(
                    name, max(taken, MIN_STEPS), methods=[psr_agents.QLearning(frames)]
                )
            except psr_gym.LimitError as error:  # That should not cost the main result.
                screen.print(f"No {name} baseline: {error}", soft_wrap=True)
                continue
            if baseline.interrupted:
                raise KeyboardInterrupt
            report.rows[name] = test(baseline, result, name)
        report.rows["random"], report.finished = test(None, result, "random"), True
    except KeyboardInterrupt:
        screen.print("Interrupted, so this is the best so far. The same command carries on.")
    finally:
        with staged(out, "results.json") as folder:
            report.save(folder)
        screen.print(report.table())
        winner = f"{result.method} won. {result.policy.explain()}"
        for line in winner, *result.notes, f"Wrote {', '.join(FILES)} to {out}":
            screen.print(line, soft_wrap=True)
    if report.finished:
        workspace.finish(taken)
    return report.finished


def _methods(job: Job) -> dict[str, Any]:
    if not (job.learner or job.agent):
        return {}
    learner = getattr(psr_gym, f"{(job.learner or 'auto').capitalize()}Learner")()
    pipeline = psr_agents.Pipeline(learner, job.agent or "fitted-q")
    return {"methods": [pipeline], "settings": psr_agents.Settings(rounds=_PIPELINE_ROUNDS)}


def _test(
    env: gym.Env,
    tested: psr_agents.Training | None,
    main: psr_agents.Training,
    name: str,
    job: Job,
    quiet: bool,
) -> Row:
    """Every policy gets the same seed, which none learned with, and the main run's objective."""
    steps = min(math.ceil(_TEST_SHARE * main.episodes.n_steps), _MOST_TEST_STEPS)
    longest = step_limit(env) or main.objective.longest
    if main.objective.per_step:
        longest = max(longest, steps // _ENDLESS_TEST_RUNS)
    episodes = job.episodes or min(max(steps // longest, _TEST_EPISODES[0]), _TEST_EPISODES[1])
    policy, method = (None, "Random play") if tested is None else (tested.policy, tested.method)
    with progress_bar(f"Testing {name}", episodes, quiet) as advance_to:
        played, n_cut = play_episodes(env, policy, episodes, job.seed + 2**31, longest, advance_to)
    value = replace(main.objective, longest=longest).value(played)
    return Row(method, value, psr_agents.Value.of(played.returns(), "return"), n_cut)
