"""Positions on the mean shape, with the displacements that a prior allows there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats, Indices, Mask

NO_NODE = -1


class Sites(NamedTuple):
    """n sites, in the world frame. Each is one of the model's points, or a landmark."""

    positions: Floats
    """(n, 3)"""
    parts: Indices
    amplitudes: Floats
    """(n,): the relative standard deviation of the detail kernel."""
    offsets: Floats
    """(n, 3, T): the displacements in the T training subjects."""
    motions: Floats
    """(n, 3, G): the derivatives by the G pose parameters."""
    nodes: Indices
    """(n,): the row in the prior's stored kernel matrices, or NO_NODE."""

    def select_rows(self, rows: Indices | Mask | slice) -> Sites:
        return Sites._make(values[rows] for values in self)


class Observations(NamedTuple):
    """n measured `values` (n,) of the displacements of `sites` along unit `directions` (n, 3)."""

    sites: Sites
    directions: Floats
    values: Floats
    variances: Floats
    """(n,): the variances of the measurement errors."""
    is_marker: Mask
    """(n,): whether the value is a coordinate of a given position, and not a surface match."""

    def measure_fields(self, fields: Floats) -> Floats:
        """Return the components (n, c) of displacement `fields` (n, 3, c) along the directions."""
        return (self.directions[:, None] @ fields)[:, 0]


def observe_planes(
    sites: Sites, points: Floats, normals: Floats, variances: Floats | float = 0.0
) -> Observations:
    """Observe that `sites` lie on the planes through `points` (n, 3) with unit `normals` (n, 3)."""
    values = np.vecdot(points - sites.positions, normals)
    return Observations(
        sites, normals, values, np.zeros(len(values)) + variances, np.zeros(len(values), bool)
    )


def join_sites(groups: Sequence[Sites]) -> Sites:
    return Sites(*map(np.concatenate, zip(*groups, strict=True)))


def join_observations(*groups: Observations) -> Observations:
    sites, *arrays = zip(*groups, strict=True)
    return Observations(join_sites(sites), *map(np.concatenate, arrays))
