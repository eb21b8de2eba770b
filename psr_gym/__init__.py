"""Give any Gymnasium environment a memory with a learned predictive state."""

from psr_gym import envs as envs
