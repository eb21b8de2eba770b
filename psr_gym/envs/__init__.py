"""Partially observable environments, which `import psr_gym` registers with Gymnasium.

Their ids are `psr_gym/OneState-v0`, `psr_gym/Torus-v0`, `psr_gym/PocMan-v0` and
`psr_gym/POMDP-v0`. An environment's module is loaded only when it is first made.

Examples:
    >>> gym.make("psr_gym/PocMan-v0", maze="micro").observation_space
    MultiBinary(10)
"""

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
