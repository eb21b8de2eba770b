"""Give any Gymnasium environment a memory with a learned predictive state."""

from psr_gym import envs as envs
from psr_gym.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "data.codec": ["Signals"],
        "data.collection": ["collect"],
        "data.episodes": ["Episodes"],
        "learning.denoised": ["DenoisedLearner"],
        "learning.spectral": ["SpectralLearner"],
        "model.psr": ["PSR"],
        "model.side_by_side": ["SideBySide"],
        "model.tracker": ["Tracker"],
        "model.window": ["Window"],
        "wrappers.single": ["PredictiveState"],
    },
)
