"""sb3-contrib's RecurrentPPO as a peer: its settings, action masks for it, and its policy."""

from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize


def falling(start, remaining):
    return start * remaining


ZOO_NETWORK = {
    "lstm_hidden_size": 64,
    "net_arch": {"pi": [64], "vf": [64]},
    "ortho_init": False,
    "activation_fn": torch.nn.ReLU,
}
ZOO_CART_POLE = {
    "copies": 8,
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": partial(falling, 1e-3),
    "clip_range": partial(falling, 0.2),
}
ZOO_PENDULUM = {
    "copies": 4,
    "n_steps": 1_024,
    "n_epochs": 10,
    "gamma": 0.9,
    "gae_lambda": 0.95,
    "learning_rate": 1e-3,
    "use_sde": True,
    "sde_sample_freq": 4,
}
SEARCHED = [
    {"copies": 8, "n_steps": 32, "batch_size": 256, "ent_coef": 0.01}
    | {"learning_rate": rate, "gamma": discount}
    for rate, discount in product((1e-3, 4e-3), (0.8, 0.95))
]
"""The settings that are tried where RL Zoo has none."""


class MaskShown(gym.Wrapper):
    """Appends the mask to the flat observation, since RecurrentPPO has no other way to see it."""

    def __init__(self, env):
        super().__init__(env)
        width = gym.spaces.flatdim(env.observation_space) + env.action_space.n
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,))

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return self.shown(observation, info), info

    def step(self, action):
        observation, *outcome, info = self.env.step(action)
        return self.shown(observation, info), *outcome, info

    def shown(self, observation, info):
        mask = info.get("action_mask", np.ones(self.action_space.n))
        return np.float32(np.r_[gym.spaces.flatten(self.env.observation_space, observation), mask])


class Keeping(FlattenExtractor):
    def forward(self, observations):
        self.latest = observations
        return super().forward(observations)


class MaskedPolicy(RecurrentActorCriticPolicy):
    """Gives forbidden actions no probability, when it acts and when it learns."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, features_extractor_class=Keeping, **keywords)

    def _get_action_dist_from_latent(self, latent_pi):
        allowed = self.pi_features_extractor.latest[:, -self.action_space.n :]
        return self.action_dist.proba_distribution(self.action_net(latent_pi) - 1e8 * (1 - allowed))


class Peer:
    """RecurrentPPO with RL Zoo's network, on normalised rewards and measurements."""

    def __init__(self, make, settings, seed):
        is_discrete = isinstance(make().observation_space, gym.spaces.Discrete)
        self.make = (lambda: MaskShown(make())) if is_discrete else make
        settings = dict(settings)
        envs = make_vec_env(self.make, settings.pop("copies"), seed=seed)
        self.envs = VecNormalize(envs, norm_obs=not is_discrete, gamma=settings["gamma"])
        policy = MaskedPolicy if is_discrete else "MlpLstmPolicy"
        self.model = RecurrentPPO(
            policy, self.envs, policy_kwargs=dict(ZOO_NETWORK), seed=seed, device="cpu", **settings
        )

    def mean_return(self, episodes, seed):
        """That of its likeliest actions, as RL Zoo reports it. The episodes run side by side."""
        envs = make_vec_env(self.make, episodes, seed=seed)
        observations, memory = envs.reset(), None
        running, total = np.ones(episodes, bool), 0.0
        while running.any():
            seen = self.envs.normalize_obs(observations)
            actions, memory = self.model.predict(seen, memory, deterministic=True)
            observations, rewards, ended, _ = envs.step(actions)
            total, running = total + rewards @ running, running & ~ended
        return float(total / episodes)
