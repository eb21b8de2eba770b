"""POMDPs as arrays, and the .POMDP files that describe them."""

from psr_gym.envs.pomdp.arrays import POMDP, random_pomdp

__all__ = ["POMDP", "random_pomdp"]
