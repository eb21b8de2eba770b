"""Give any Gymnasium environment a memory with a learned predictive state."""

import lazy_loader

from psr_gym import envs as envs  # Registers them with Gymnasium.

__version__ = "0.2.0"

# The stub beside this file lists the names. Each is imported on first use, since Numba and
# scikit-learn are slow to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
