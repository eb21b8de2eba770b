"""Agents that plan on predictive states."""

from psr_gym.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {},
)
