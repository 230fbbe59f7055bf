"""Match predicted points to the part of a subject that was observed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats, Mask
from shapekin.geometry.samples import (
    find_same_side_spots,
    fit_local_planes,
    point_areas,
    walk_towards,
)
from shapekin.geometry.surface import Spots, Surface, unit

_MIN_COSINE = 0.3
_MAX_SLOPE = 1.0
"""A match may be this much further along the predicted surface than it is off that surface."""

_MIN_PLANE_POINTS = 128
"""A sparser cloud does not show its normals."""

_MAX_DISTANCE, _MAX_SLIP = 2.0, 0.1
"""In node spacings: the distance of a match, and the tangential offset that is always allowed."""


class Matches(NamedTuple):
    """For n points: their `projections` (n, 3) on a fragment, and its `normals` (n, 3) there."""

    projections: Floats
    normals: Floats
    distances: Floats
    is_matched: Mask
    """Whether the fragment covers the point, and faces as it does."""
    is_beyond_edge: Mask
    """Whether the fragment certainly ends before the point."""
    is_on_cut: Mask
    """Whether the projection is on a flat face, which is probably not the subject's own."""
    is_above_floor: Mask
    """Whether the point is outside a mesh, and not far from a part of it that is neither."""
    spots: Spots | None = None


def has_normals(surface: Surface) -> bool:
    is_dense_cloud = surface.kind == "cloud" and len(surface.vertices) >= _MIN_PLANE_POINTS
    return surface.kind == "surface" or is_dense_cloud


class Fragment:
    """The observed `surface` of a part, for a model whose nodes are about `spacing` apart.

    `is_cut` (V,) marks the vertices that are no evidence.
    """

    def __init__(self, surface: Surface, spacing: float, is_cut: Mask) -> None:
        self.surface, self.spacing, self._cut_indicator = surface, spacing, is_cut.astype(float)

    def match_points(self, points: Floats, normals: Floats) -> Matches:
        """Match `points` (n, 3), whose predicted `normals` (n, 3) point outward."""
        if self.surface.kind == "surface":
            return self._match_on_mesh(points, normals)
        nearest = self.surface.project(points)
        distances = np.linalg.norm(nearest - points, axis=1)
        is_near, centres, planes = distances < _MAX_DISTANCE * self.spacing, nearest, normals.copy()
        if has_normals(self.surface) and is_near.any():
            centres = nearest.copy()
            centres[is_near], planes[is_near] = fit_local_planes(
                self.surface.vertices, points[is_near]
            )
        projections = points + np.vecdot(centres - points, planes)[:, None] * planes
        slips, cosines = np.linalg.norm(projections - nearest, axis=1), np.vecdot(planes, normals)
        is_matched = is_near & (slips < self._coverage_radius) & (np.abs(cosines) > _MIN_COSINE)
        is_beyond_edge = ~is_near | (slips > 2 * self._coverage_radius)
        planes[cosines < 0] *= -1
        is_never = np.zeros(len(points), bool)
        return Matches(
            projections,
            planes,
            distances,
            is_matched,
            is_beyond_edge,
            is_never,
            is_never,
        )

    def project_again(self, matches: Matches, rows: Mask, points: Floats) -> Floats:
        """Return the projections of `points` (m, 3), to which the `rows` of `matches` moved."""
        if matches.spots is None:
            return self.match_points(points, matches.normals[rows]).projections
        spots = Spots(matches.spots.cells[rows], matches.spots.weights[rows])
        return self.surface.at(walk_towards(self.surface, spots, points))

    def _match_on_mesh(self, points: Floats, normals: Floats) -> Matches:
        surface, max_distance = self.surface, _MAX_DISTANCE * self.spacing
        spots = surface.closest(points)
        distances = np.linalg.norm(surface.at(spots) - points, axis=1)
        # On a thin plate, the closest point may be on the other side.
        is_opposed = np.vecdot(surface.face_normals(spots.cells), normals) < -_MIN_COSINE
        is_opposed &= (distances < max_distance) & ~self._is_on_edge(spots)
        if is_opposed.any():
            retried = find_same_side_spots(surface, points[is_opposed], normals[is_opposed])
            spots.cells[is_opposed], spots.weights[is_opposed] = retried
        projections, planes = surface.at(spots), unit(surface.at(spots, self._vertex_normals))
        offsets, is_on_edge = projections - points, self._is_on_edge(spots)
        distances, heights = np.linalg.norm(offsets, axis=1), np.vecdot(offsets, normals)
        max_slips = _MAX_SLIP * self.spacing + _MAX_SLOPE * np.abs(heights)
        is_matched = (distances < max_distance) & (distances**2 - heights**2 < max_slips**2)
        is_on_cut = surface.at(spots, self._cut_indicator) > 1 - 1e-6
        is_matched &= (np.vecdot(planes, normals) > _MIN_COSINE) & ~is_on_edge & ~is_on_cut
        is_above_floor = (np.vecdot(offsets, planes) < 0) & (distances < 2 * max_distance)
        is_above_floor &= ~is_on_edge & ~is_on_cut
        return Matches(
            projections, planes, distances, is_matched, is_on_edge, is_on_cut, is_above_floor, spots
        )

    def _is_on_edge(self, spots: Spots) -> Mask:
        return self.surface.at(spots, self._edge_indicator) > 1 - 1e-6

    @cached_property
    def _edge_indicator(self) -> Floats:
        """(V,): 1 at the boundary vertices, and 0 elsewhere."""
        indicator = np.zeros(len(self.surface.vertices))
        faces, corners = np.nonzero(self.surface.twins < 0)
        indicator[self.surface.faces[faces, (corners + 1) % 3]] = 1
        return indicator

    @cached_property
    def _vertex_normals(self) -> Floats:
        return self.surface.normals(smoothing=1)

    @cached_property
    def _coverage_radius(self) -> float:
        """The radius of the disc that one point of a cloud or a contour covers."""
        if not has_normals(self.surface):
            return 0.5 * self.spacing
        vertices = self.surface.vertices
        return float(np.sqrt(point_areas(vertices, 1 + len(vertices) // 256).mean()))
