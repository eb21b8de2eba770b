"""`psr-gym run`: learn a policy with a memory, and measure it beside baselines."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import gymnasium as gym

import psr_agents
from psr_agents.evaluation import MAX_EPISODES, Evaluation, evaluate, step_limit
from psr_agents.training.loop import CurvePoint
from psr_agents.training.trials import Policy
from psr_experiments.cli.control.approaches import fixed_memory, open_loop
from psr_experiments.cli.control.environments import is_its_fault
from psr_experiments.cli.control.report import RunReport
from psr_experiments.cli.terminal import console, progress_bar
from psr_experiments.staging import staged
from psr_gym import checks
from psr_gym.data.collect.loop import MAX_STEPS, collect

FILES = ("model.psr", "agent.psr", "results.json", "learning-curve.png")
STACKED_FRAMES = 4
MIN_STEPS = 100

_EVALUATION_STEPS = 30_000
_UNLIMITED_EPISODE_STEPS = 1_000


@dataclass(frozen=True)
class Settings:
    """With neither a learner nor an agent, `train` chooses both."""

    env_id: str
    keywords: dict[str, str]
    steps: int
    seed: int
    discount: float
    learner: str | None = None
    agent: str | None = None
    episodes: int | None = None

    def __post_init__(self) -> None:
        checks.whole_number("--steps", self.steps, low=MIN_STEPS, high=MAX_STEPS)
        checks.real_number("--discount", self.discount, high=1)
        if self.episodes is not None:
            checks.whole_number("--episodes", self.episodes, high=MAX_EPISODES)


def default_discount(env: gym.Env) -> float:
    """A tabular problem, such as a .POMDP file, states its own."""
    return getattr(getattr(env.unwrapped, "pomdp", None), "discount", 0.95)


def run_experiment(env: gym.Env, settings: Settings, out: Path) -> bool:
    """Print and write the results. Returns False if Ctrl-C cut them short."""
    learn = _learn_open_loop if settings.learner or settings.agent else _train
    policy, curve, finished = learn(env, settings)
    assert policy.model is not None and policy.agent is not None
    report = RunReport(asdict(settings), curve)
    # Written at once, so that whatever befalls the tests does not cost the policy.
    with staged(out, "results.json") as folder:
        policy.model.save(folder / "model.psr")
        policy.agent.save(folder / "agent.psr")
        report.save(folder)
    try:
        report.rows["predictive state"] = _evaluate(env, policy, settings, "predictive state")
        if finished:
            for name, baseline in _baselines(env, settings):
                report.rows[name] = _evaluate(env, baseline, settings, name)
        report.finished = finished
    except KeyboardInterrupt:
        console().print("The remaining tests are skipped.")
    finally:
        with staged(out, "results.json") as folder:
            report.save(folder)
        console().print(report.table())
        note = "" if report.finished else "Interrupted, so this is the best result so far. "
        console().print(f"{note}Wrote {', '.join(FILES)} to {out}", soft_wrap=True)
    return report.finished


def _train(env: gym.Env, settings: Settings) -> tuple[Policy, list[CurvePoint], bool]:
    with progress_bar("Training", settings.steps) as advance_to:
        result = psr_agents.train(
            env, settings.steps, seed=settings.seed, discount=settings.discount, progress=advance_to
        )
    return Policy(result.model, result.agent), result.curve, not result.interrupted


def _learn_open_loop(env: gym.Env, settings: Settings) -> tuple[Policy, list[CurvePoint], bool]:
    """The curve comes from the first quarter and the first half of the same random steps."""
    learner, agent = settings.learner or "auto", settings.agent or "fitted-q"
    policies, curve = [], []
    with suppress(KeyboardInterrupt):
        for steps in settings.steps // 4, settings.steps // 2, settings.steps:
            with progress_bar(f"Learning, {steps:,} steps"):
                episodes = collect(env, steps, seed=settings.seed)
                policy = open_loop(episodes, learner, agent, settings.discount, settings.seed)
            earned = _evaluate(env, policy, settings, f"at {steps:,} steps")
            policies.append(policy)
            means = earned.undiscounted.mean, earned.mean
            curve.append(CurvePoint(steps, *means, f"{learner}, {agent}"))
        return policy, curve, True
    if not curve:
        raise KeyboardInterrupt
    best = max(range(len(curve)), key=lambda number: curve[number].mean_return)
    return policies[best], curve, False


def _baselines(env: gym.Env, settings: Settings) -> Iterator[tuple[str, Policy]]:
    """One that is past a size limit is left out, since that should not cost the main result."""
    budget = settings.steps, settings.discount, settings.seed
    for name, frames in ("frame stack", STACKED_FRAMES), ("memoryless", 0):
        try:
            with progress_bar(f"Training {name}", settings.steps) as advance_to:
                policy = fixed_memory(env, frames, *budget, advance_to)
        except ValueError as error:
            if is_its_fault(error):
                raise
            console().print(f"No {name} baseline: {error}", soft_wrap=True)
        else:
            yield name, policy
    yield "random", Policy()


def _evaluate(env: gym.Env, policy: Policy, settings: Settings, name: str) -> Evaluation:
    """Every policy gets the same seed, which is not the one that it learned with."""
    max_steps = step_limit(env) or _UNLIMITED_EPISODE_STEPS
    episodes = settings.episodes or min(max(_EVALUATION_STEPS // max_steps, 10), 500)
    with progress_bar(f"Testing {name}", episodes) as advance_to:
        return evaluate(
            policy.wrap(env),
            policy.agent,
            episodes,
            seed=settings.seed + 2**31,
            discount=settings.discount,
            max_steps=max_steps,
            progress=advance_to,
        )
