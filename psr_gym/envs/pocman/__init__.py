"""PocMan, the partially observable maze game of Silver and Veness (2010)."""

from psr_gym.envs.pocman.env import PocManEnv, RolloutPolicy

__all__ = ["PocManEnv", "RolloutPolicy"]
