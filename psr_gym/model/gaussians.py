"""Normal distributions of the continuous components, one for each latent state."""

from dataclasses import dataclass

import numpy as np

from psr_gym import checks
from psr_gym.data.rows import number_rows
from psr_gym.storage import Record, Storable

_FARTHEST = 50.0  # A squared distance. Beyond it a reading may be an outlier, and counts less.


@dataclass(frozen=True, eq=False)
class Gaussians(Storable):
    """(states, readings) means, and (states, readings, readings) covariances."""

    means: np.ndarray
    covariances: np.ndarray

    def __post_init__(self) -> None:
        means = checks.frozen("the means", self.means, float, None, None)
        shape = *means.shape, means.shape[1]
        covariances = checks.frozen("the covariances", self.covariances, float, *shape)
        vars(self).update(means=means, covariances=covariances)

    def log_densities(self, readings: np.ndarray) -> np.ndarray:
        """(rows, states), less a constant. Readings that are NaN are integrated out."""
        known = ~np.isnan(readings)
        if known.all():
            return self._complete(readings, known[0])
        densities, (first, patterns) = np.zeros((len(known), len(self.means))), number_rows(known)
        for pattern, columns in enumerate(known[first]):
            if columns.any():
                rows = np.flatnonzero(patterns == pattern)
                densities[rows] = self._complete(readings[rows][:, columns], columns)
        return densities

    def _complete(self, readings: np.ndarray, columns: np.ndarray) -> np.ndarray:
        roots = np.linalg.cholesky(self.covariances[:, columns][:, :, columns])
        whitening, means = np.linalg.inv(roots), self.means[:, columns]
        centre = means.mean(axis=0)
        whitened = (readings - centre) @ np.vstack(whitening).T  # type: ignore[call-overload]
        whitened = whitened.reshape(len(readings), *means.shape)
        whitened -= np.einsum("sij,sj->si", whitening, means - centre)
        distances = np.einsum("tsi,tsi->ts", whitened, whitened)
        farthest = _FARTHEST + 2 * means.shape[1]
        is_far = distances > farthest
        distances[is_far] = farthest * (1 + np.log(distances[is_far] / farthest))
        return -distances / 2 - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)

    def to_record(self) -> Record:
        return {"means": self.means, "covariances": self.covariances}
