"""Fill in a subject's surface between corresponding points, which stay exactly where they are."""

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import Surface
from shapekin.registration.nonrigid.features import make_target, measure_frame
from shapekin.registration.nonrigid.initialization import initialize_from_points
from shapekin.registration.nonrigid.remeshing import remesh_uniformly, subdivide_faces
from shapekin.registration.nonrigid.template import (
    FINE,
    MAX_VERTEX_COUNT,
    choose_vertex_count,
    make_clustered_levels,
)


def make_triangulation(surface: Surface, points: Floats) -> tuple[Surface, Indices]:
    """Return an even triangulation of `surface`, and its vertex indices at `points` (M, 3)."""
    frame, count = measure_frame(surface), choose_vertex_count(surface)
    normalised = Surface(frame.normalise_points(surface.vertices), surface.faces)
    mesh, point_indices = remesh_uniformly(normalised, count, frame.normalise_points(points))
    if len(mesh.vertices) < 2 * MAX_VERTEX_COUNT:
        mesh = subdivide_faces(mesh)
    vertices = frame.restore_points(mesh.vertices)
    vertices[point_indices] = points
    return Surface(vertices, mesh.faces), point_indices


class SurfaceInterpolator:
    """Registers the triangulation `rest`, whose vertices `point_indices` (M,) are the points."""

    def __init__(self, rest: Surface, point_indices: Indices) -> None:
        template = Surface(measure_frame(rest).normalise_points(rest.vertices), rest.faces)
        self._vertex_count = int(np.clip(len(rest.vertices) / 3.6, 300, MAX_VERTEX_COUNT))
        self._levels = make_clustered_levels(template, self._vertex_count)
        self._point_indices = np.asarray(point_indices)

    def register_surface(self, surface: Surface, points: Floats) -> Floats:
        """Return the vertices (V, 3) on `surface`, through its `points` (M, 3). Thread-safe."""
        target = make_target(surface, self._vertex_count)
        registration = initialize_from_points(
            self._levels, target, self._point_indices, points, FINE
        )
        return registration.finish_surface(surface, self._point_indices, points)
