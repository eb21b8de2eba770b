"""Agents that plan on predictive states."""

import lazy_loader

import psr_gym  # noqa: F401  (It registers the environments.)

# The stub beside this file lists the names. Each is imported on first use, since Numba and
# scikit-learn are slow to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
