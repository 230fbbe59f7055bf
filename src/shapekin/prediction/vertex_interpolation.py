"""The linear map from displacements of a model's points to those of a part's vertices."""

import numpy as np
from scipy.sparse import csr_array

from shapekin.arrays import Floats
from shapekin.geometry.warps import compute_local_weights
from shapekin.model.shape_model import ShapeModel

_MAX_MODES = 32
_NEIGHBOUR_COUNT = 14


class VertexInterpolator:
    """The leading mode surfaces carry the detail, and local splines carry what they leave."""

    def __init__(self, model: ShapeModel, part: str) -> None:
        self._dense, self._rows = model.dense_parts[part], model.part_slices[part]
        self._modes = model.modes[:_MAX_MODES]
        vertex_modes = self._dense.decode_modes(slice(len(self._modes)))
        self._vertex_modes = vertex_modes / model.std[:_MAX_MODES, None, None]
        points, vertices = model.mean[self._rows], self._dense.mean
        self._other_rows = np.setdiff1d(np.arange(len(vertices)), self._dense.point_indices)
        neighbours, weights = compute_local_weights(
            points, vertices[self._other_rows], _NEIGHBOUR_COUNT
        )
        starts = neighbours.shape[1] * np.arange(len(neighbours) + 1)
        self._weights = csr_array(
            (weights.ravel(), neighbours.ravel(), starts), (len(neighbours), len(points))
        )

    def interpolate_displacements(self, displacements: Floats) -> Floats:
        """Return the displacements (V, 3) of the vertices, for those (M, 3) of all points."""
        scores = np.tensordot(self._modes, displacements, 2)
        residuals = (displacements - np.tensordot(scores, self._modes, 1))[self._rows]
        result = np.tensordot(scores, self._vertex_modes, 1)
        result[self._other_rows] += self._weights @ residuals
        result[self._dense.point_indices] = displacements[self._rows]
        return result
