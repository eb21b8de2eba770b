"""The time of `train` beside RecurrentPPO's, on POPGym and on CartPole without velocities."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import psr_agents
from benchmarks.quality.popgym_suite import FAMILIES
from benchmarks.quality.tasks import cart_pole_positions, popgym
from benchmarks.yardsticks import command_line, markdown, timed

_TIMED_STEPS = (
    4_096  # RecurrentPPO does the same work for each 128 steps, so its time is scaled up.
)


def falling(start, remaining):
    return start * remaining


def tuned_for_cart_pole(steps):
    """With RL Zoo's settings."""
    envs = VecNormalize(make_vec_env(cart_pole_positions, 8, seed=0), gamma=0.98)
    network = {"lstm_hidden_size": 64, "net_arch": {"pi": [64], "vf": [64]}, "ortho_init": False}
    return RecurrentPPO(
        "MlpLstmPolicy",
        envs,
        learning_rate=partial(falling, 1e-3),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        clip_range=partial(falling, 0.2),
        policy_kwargs=network | {"activation_fn": torch.nn.ReLU},
        seed=0,
    ).learn(steps)


def on_cart_pole(steps):
    """Each side has the steps of its published result, which are twice as many for the peer."""
    result, ours = timed(psr_agents.train, cart_pole_positions(), steps, 0)
    model, theirs = timed(tuned_for_cart_pole, 2 * steps)
    model.get_env().training = False
    earned = psr_agents.evaluate(cart_pole_positions(), result.policy, 24, 1).mean
    print(f"CartPole's returns: {earned:.0f}; {evaluate_policy(model, model.get_env(), 24)[0]:.0f}")
    return "CartPole", ours, theirs, theirs / ours


def on_popgym(name, steps):
    ours = timed(psr_agents.train, popgym(name), steps, 0)[1]
    model = RecurrentPPO("MlpLstmPolicy", gym.wrappers.FlattenObservation(popgym(name)), seed=0)
    theirs = timed(model.learn, _TIMED_STEPS)[1] * steps / _TIMED_STEPS
    return name, ours, theirs, theirs / ours


if __name__ == "__main__":
    parser = command_line(__doc__, quick="a twentieth of the steps")
    parser.add_argument("parts", nargs="*", default=["CartPole", "POPGym"])
    options, header = parser.parse_args(), ["Task", "Seconds", "RecurrentPPO's seconds", "Ratio"]
    part = 20 if options.quick else 1
    warnings.simplefilter("ignore", psr_agents.TrainingWarning)
    psr_agents.train(cart_pole_positions(), 2_000, 0)  # Loads the compiled kernels.
    if "CartPole" in options.parts:
        markdown(header, [on_cart_pole(50_000 // part)])
    if "POPGym" in options.parts:
        rows = markdown(header, (on_popgym(it + "Medium", 200_000 // part) for it in FAMILIES))
        ours, theirs = np.mean([row[1:3] for row in rows], axis=0)
        print(f"\nOn average {ours:.0f} s beside {theirs:.0f} s, a ratio of {theirs / ours:.1f}.")
