"""Agents that plan on predictive states."""

from psr_gym.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "agent": ["Agent"],
        "evaluation": ["Evaluation", "evaluate"],
        "fitted_q": ["FittedQ"],
    },
)
