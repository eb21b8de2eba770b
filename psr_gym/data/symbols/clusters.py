"""The discretisation of continuous values."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from psr_gym import checks
from psr_gym.data.rows import first_distinct
from psr_gym.storage import Record, Storable

MAX_CLUSTERS = 256


@dataclass(frozen=True, eq=False)
class Clusters(Storable):
    """A vector belongs to the cluster of the nearest prototype, after dividing by `scale`."""

    prototypes: np.ndarray
    scale: np.ndarray

    def __post_init__(self) -> None:
        scale = checks.frozen("the scale", self.scale, float, None)
        prototypes = checks.frozen("the prototypes", self.prototypes, float, None, len(scale))
        if not (len(prototypes) and (scale > 0).all()):
            raise ValueError("clusters need rows of prototypes and a positive scale per column")
        vars(self).update(scale=scale, prototypes=prototypes)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """k-means on standardised values, doubling k until 99% of the variance is explained.

        k stays below the square root of the number of rows, since a model must then estimate
        about k * k transitions. Values with that few distinct rows are kept exactly.
        """
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import StandardScaler

        most = int(np.clip(math.isqrt(len(values)), 2, MAX_CLUSTERS))
        values = values.astype(float, order="C")
        scaler = StandardScaler().fit(values)
        first = first_distinct(values, most + 1)
        if len(first) <= most:
            return cls(np.unique(values[first], axis=0), scaler.scale_)
        drawn = np.random.default_rng(0).permutation(len(values))[:10_000]
        sample = scaler.transform(values[np.union1d(drawn, first)])
        for power in range(1, most.bit_length() + 1):
            # A process that has run OpenMP threads hangs in its forks, as in an AsyncVectorEnv.
            with threadpool_limits(1, "openmp"):
                means = KMeans(min(2**power, most), n_init=1, random_state=0).fit(sample)
            if means.inertia_ <= 0.01 * len(sample) * sample.var(axis=0).sum():
                break
        # Rounded, because k-means sums in an order that depends on the processor.
        return cls(scaler.inverse_transform(means.cluster_centers_.round(9)), scaler.scale_)

    def to_record(self) -> Record:
        return {"prototypes": self.prototypes, "scale": self.scale}
