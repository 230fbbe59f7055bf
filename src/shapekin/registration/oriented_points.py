"""Points with normals and part indices, for fragments and for a model's mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.samples import Samples, fit_local_planes
from shapekin.geometry.sampling import farthest_points


@dataclass(frozen=True, eq=False)
class OrientedPoints:
    """`points` (n, 3), their unit `normals` (n, 3), and their indices of `parts` (n,).

    Unless `is_signed`, the sign of each normal is arbitrary.
    """

    points: Floats
    normals: Floats
    parts: Indices
    is_signed: bool

    def select_rows(self, rows: Indices | slice) -> OrientedPoints:
        return OrientedPoints(
            self.points[rows], self.normals[rows], self.parts[rows], self.is_signed
        )

    def sample_evenly(self, count: int) -> OrientedPoints:
        """Return up to `count` of the points, ordered so that any prefix is evenly spread."""
        return self.select_rows(farthest_points(self.points, min(count, len(self.points))))


def to_oriented_points(parts: Sequence[Samples]) -> OrientedPoints:
    """Concatenate the samples of `parts`. Missing normals are estimated from local planes."""
    points = [part.points.T for part in parts]
    normals = [
        fit_local_planes(cloud, cloud)[1] if part.normals is None else part.normals.T
        for part, cloud in zip(parts, points, strict=True)
    ]
    part_indices = np.repeat(np.arange(len(parts)), [len(cloud) for cloud in points])
    is_signed = all(part.normals is not None for part in parts)
    return OrientedPoints(np.vstack(points), np.vstack(normals), part_indices, is_signed)
