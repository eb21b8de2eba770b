"""Random numbers for kernels. A stream is one uint64 in an array, advanced by SplitMix64."""

import numpy as np

from psr_gym.jit import kernel


def new_stream(seed: int | np.random.Generator | None = None) -> np.ndarray:
    return np.random.default_rng(seed).integers(2**64, size=1, dtype=np.uint64)


@kernel
def random_bits(stream: np.ndarray) -> int:
    """53 random bits, as a signed integer so that arithmetic on it stays integral."""
    # Uncompiled, `+` and `*` would warn of the overflow that is meant here. Ufuncs do not.
    stream[0] = bits = np.add(stream[0], np.uint64(0x9E3779B97F4A7C15))
    bits = np.multiply(bits ^ (bits >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    bits = np.multiply(bits ^ (bits >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))  # type: ignore[return-value]


@kernel
def uniform(stream: np.ndarray) -> float:
    """A number in [0, 1)."""
    return random_bits(stream) * 2.0**-53
