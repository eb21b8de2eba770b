"""Give any Gymnasium environment a memory with a learned predictive state."""

from psr_gym import envs as envs
from psr_gym.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "data.signals": ["Signals"],
        "data.collection": ["collect"],
        "data.parallel_collection": ["collect_in_parallel", "collect_shards"],
        "data.conversion": ["from_minari", "to_minari", "to_pandas"],
        "data.episodes": ["Episodes"],
        "data.shards": ["Shards"],
        "data.logs": ["read_log"],
        "learning.denoised": ["DenoisedLearner"],
        "learning.spectral": ["SpectralLearner"],
        "learning.basis": ["BasisSelector", "LocalSearch"],
        "learning.basis_criteria": ["HeldOutLikelihood", "ModelEntropy", "OperatorBound"],
        "model.algebra": ["minimise"],
        "model.conditional": ["Pair"],
        "learning.auto": ["AutoLearner", "learn"],
        "learning.likelihood": ["LikelihoodLearner"],
        "learning.parts": ["PartsLearner", "find_parts"],
        "model.psr": ["PSR"],
        "model.side_by_side": ["SideBySide"],
        "model.tracker": ["Tracker"],
        "model.visits": ["Visits"],
        "model.window": ["Window"],
        "wrappers.single": ["PredictiveState"],
        "wrappers.vector": ["VectorPredictiveState"],
    },
)
