"""`train` on the Torus: its share of the optimal return."""

import gymnasium as gym
import numpy as np

import psr_agents
import psr_gym
from benchmarks.yardsticks import (
    action_values,
    command_line,
    exact_return,
    markdown,
    share,
    timed,
)

SIZES = (6, 8, 10, 12, 15)
STEP_LIMIT = 1_000


def layouts(first_seed, count, **options):
    for number in range(count):
        size, seed = SIZES[number % len(SIZES)], first_seed + number
        yield gym.make("psr_gym/Torus-v0", **{"size": size, "layout_seed": seed} | options), seed


def qmdp_return(env, episodes, seed):
    """The return of acting on the true belief as if the state were about to be revealed."""
    pomdp = env.unwrapped.pomdp
    values = np.nan_to_num(action_values(pomdp, 1_000, 0.99))

    def policy(belief, info):
        return int(np.where(info["action_mask"], values @ belief, -np.inf).argmax())

    wrapped = psr_gym.PredictiveState(env, psr_gym.PSR.from_pomdp(pomdp))
    return psr_agents.evaluate(wrapped, policy, episodes, seed + 1).mean


def compare(name, envs, steps, episodes):
    def row(env, seed):
        pomdp, slipping = env.unwrapped.pomdp, env.spec.kwargs.get("slip")
        floor = exact_return(pomdp, STEP_LIMIT, reduce=np.nanmean)
        optimum = qmdp_return(env, episodes, seed) if slipping else exact_return(pomdp, STEP_LIMIT)
        result, seconds = timed(psr_agents.train, env, steps, seed=seed)
        earned = psr_agents.evaluate(env, result.policy, episodes, seed + 1).mean
        return env.spec.kwargs["size"], seed, share(earned, floor, optimum), seconds, result.method

    print(f"\n{name}, {steps:,} steps\n")
    rows = markdown(["Size", "Layout", "Share", "Seconds", "Won by"], (row(*it) for it in envs))
    shares, seconds = np.array([it[2:4] for it in rows]).T
    print(f"\nA mean share of {shares.mean():.3f}, at least {shares.min():.3f}.")
    print(f"A run takes {seconds.mean():.1f} s.")


if __name__ == "__main__":
    parser = command_line(__doc__, quick="three layouts")
    parser.add_argument("parts", nargs="*", default=["fixed", "slipping", "noisy"])
    parser.add_argument("--first-layout", type=int, default=1_000)
    options = parser.parse_args()
    first, count = options.first_layout, 3 if options.quick else 10
    psr_agents.train(gym.make("psr_gym/Torus-v0", max_episode_steps=50), 2_500, 0)  # Loads kernels.
    if "fixed" in options.parts:
        compare("Fixed start", layouts(first, count), 20_000, 5)
    if "slipping" in options.parts:
        envs = layouts(first, min(count, 5), size=10, uniform_start=True, slip=0.1)
        compare("Uniform start, slipping", envs, 100_000, 30)
    if "noisy" in options.parts:
        compare("Noisy", layouts(first, 3, size=10, concentration=1.0), 200_000, 30)
