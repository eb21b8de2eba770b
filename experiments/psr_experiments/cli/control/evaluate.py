"""`psr-gym evaluate`: test a saved policy, and record it."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

import psr_agents
from psr_agents.evaluation import DEFAULT_MAX_STEPS, step_limit
from psr_experiments.cli.outputs import VIDEO_MARK
from psr_experiments.cli.terminal import console, progress_bar
from psr_gym.storage import atomic_path

_VIDEO_STEPS = 500  # Every frame is held in memory until the file is written.


def test_policy(
    env: gym.Env,
    policy: psr_agents.Policy,
    episodes: int,
    seed: int,
    discount: float,
    most: int | None,
) -> None:
    most = most or step_limit(env) or DEFAULT_MAX_STEPS
    with progress_bar("Testing", episodes) as advance_to:
        result = psr_agents.evaluate(env, policy, episodes, seed, discount, most, advance_to)
    lines = [policy.explain(), f"Discounted by {discount:g}: " * (discount < 1) + str(result)]
    if result.n_cut:
        lines.append(f"reward per step {result.reward_sums.sum() / result.lengths.sum():.5g}")
    console().print("\n".join(lines), soft_wrap=True)


def record_video(env: gym.Env, policy: psr_agents.Policy, seed: int, path: Path) -> None:
    """The first episode of the test, or its beginning, as an animated GIF."""
    filmed = gym.wrappers.RenderCollection(env)
    try:
        psr_agents.evaluate(filmed, policy, 1, seed, max_steps=_VIDEO_STEPS)
    except gym.error.DependencyNotInstalled as error:
        raise ValueError(f"cannot record a video: {error}") from error
    first, *rest = (Image.fromarray(np.asarray(frame)) for frame in filmed.frame_list)
    timing = {"duration": 1_000 / (env.metadata.get("render_fps") or 10), "loop": 0}
    with atomic_path(path) as temporary:
        first.save(
            temporary, "GIF", save_all=True, append_images=rest, comment=VIDEO_MARK, **timing
        )
    console().print(f"Wrote {path}: {len(rest):,} steps.", soft_wrap=True)
