"""The smooth covariance that stands for the variation which a cohort has not shown."""

from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.matern import evaluate_matern
from shapekin.prediction.sites import Sites

_BROAD_LENGTH = 1.5
_PART_SEPARATION = 1.0
"""These lengths are in RMS radii. Separate parts share broad deformations, but no detail."""

_NUGGET = 0.02
"""The variance of what is finer than the detail, as a fraction of the detail's."""


class Kernel(NamedTuple):
    """A broad and a detailed Matérn kernel, which apply to each coordinate.

    The variances and the length are relative to `radius`, the RMS radius of the mean.
    """

    radius: float
    broad_variance: float = 1e-2
    detail_variance: float = 5e-4
    detail_length: float = 0.2

    def compute_distances(self, first: Sites, second: Sites) -> Floats:
        """Return the distances (m, n) between sites, in radii."""
        origin = second.positions[:1].sum(axis=0)
        a, b = ((sites.positions - origin) / self.radius for sites in (first, second))
        squared = np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T
        if first.parts.any() or second.parts.any():
            squared += _PART_SEPARATION**2 * (first.parts[:, None] != second.parts)
        return np.sqrt(np.abs(squared, out=squared), out=squared)

    def evaluate_broad(self, distances: Floats) -> Floats:
        return self.broad_variance * self.radius**2 * evaluate_matern(distances, _BROAD_LENGTH)

    def evaluate_detail(self, distances: Floats, first: Sites, second: Sites) -> Floats:
        scales = self.detail_variance * self.radius**2 * first.amplitudes[:, None]
        return evaluate_matern(distances, self.detail_length) * (scales * second.amplitudes)

    def compute_nuggets(self, sites: Sites) -> Floats:
        return _NUGGET * self.detail_variance * (self.radius * sites.amplitudes) ** 2
