"""Agents that plan on predictive states."""

from psr_gym.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "agent": ["Agent"],
        "evaluation": ["Evaluation", "evaluate"],
        "feature_learning": ["FeatureLearning"],
        "fitted_q": ["FittedQ"],
        "q_network": ["QNetwork"],
        "point_based": ["PointBased"],
        "random_agent": ["RandomAgent"],
        "training": ["Training", "train"],
    },
)
