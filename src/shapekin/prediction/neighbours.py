"""Local averages of values at a prior's points."""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import kernel
from shapekin.prediction.prior import Prior

_NEIGHBOUR_COUNT = 16
_NORMAL_LENGTH = 0.5
"""In widths. It keeps the two sides of a thin plate apart."""


class Smoother:
    """Gaussian weights from the points `sources` to the points `targets`. `width` is in radii."""

    def __init__(self, prior: Prior, sources: Indices, width: float, targets: Indices) -> None:
        points = prior.points
        positions = points.positions / (width * prior.kernel.radius)
        keys = np.column_stack([positions, _NORMAL_LENGTH * prior.normals, 10 * points.parts])
        count = min(_NEIGHBOUR_COUNT, len(sources))
        squared, neighbours = KDTree(keys[sources]).query(keys[targets], count, sqr_dists=True)
        squared, self._neighbours = (
            squared.reshape(-1, count),
            neighbours.reshape(-1, count).astype(np.intp),
        )
        weights = np.exp(squared[:, :1] - squared)
        self._weights = weights / weights.sum(axis=1, keepdims=True)

    def average_values(self, values: Floats) -> Floats:
        """Return the averages (m, ...) at the targets of `values` (n, ...) at the sources."""
        columns = np.ascontiguousarray(values, np.float64).reshape(len(values), -1)
        sums = sum_neighbours(self._neighbours, self._weights, columns)
        return sums.reshape(len(sums), *values.shape[1:])


@kernel
def sum_neighbours(neighbours: Indices, weights: Floats, values: Floats) -> Floats:
    """Return the sums (m, c) of `values` (n, c) at `neighbours` (m, k), times `weights` (m, k)."""
    sums = np.zeros((len(neighbours), values.shape[1]))
    for row in range(len(neighbours)):
        for slot in range(neighbours.shape[1]):
            weight, neighbour = weights[row, slot], neighbours[row, slot]
            for column in range(values.shape[1]):
                sums[row, column] += weight * values[neighbour, column]
    return sums
