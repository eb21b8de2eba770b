"""Environments. Importing this package registers them with Gymnasium, and loads none of them."""

from gymnasium import register

register("psr_gym/OneState-v0", "psr_gym.envs.one_state:OneStateEnv")
register(
    "psr_gym/Torus-v0",
    "psr_gym.envs.torus:TorusEnv",
    vector_entry_point="psr_gym.envs.torus:batched_torus",
    max_episode_steps=1_000,
)
register(
    "psr_gym/PocMan-v0",
    "psr_gym.envs.pocman.env:PocManEnv",
    vector_entry_point="psr_gym.envs.pocman.env:batched_pocman",
    max_episode_steps=1_000,
)
register("psr_gym/POMDP-v0", "psr_gym.envs.pomdp.env:POMDPFileEnv", max_episode_steps=100)
