"""Turn meshes into the boundaries of solids: closed, and free of self-intersections."""

import numpy as np

from shapekin.arrays import Floats, Indices, Mask
from shapekin.geometry.intersections import find_intersecting_faces
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.kernels.jit import kernel

_MAX_ROUNDS = 24
_SMOOTHING_STEPS = 3
_MAX_RMS_DISPLACEMENT = 0.005
"""The limit on a repair's change of the surface, as a fraction of its size."""
_MAX_INTERSECTING_FRACTION = 0.04
"""No repair is tried if a larger fraction of the faces intersects."""


class BoundaryCaps:
    """Closes each boundary loop of a triangulation with `ring_count` rings around a centre.

    `loops` has the tails and heads of each loop's edges, and `labels` each new vertex's loop.
    """

    def __init__(self, surface: Surface, ring_count: int = 0) -> None:
        faces, corners = np.nonzero(surface.twins < 0)
        tails, heads = (surface.faces[faces, (corners + offset) % 3] for offset in (1, 2))
        order = np.argsort(tails, kind="stable")  # so that the winding does not change the order
        tails, heads = tails[order], heads[order]
        labels, vertex_count = np.empty(0, np.intp), len(surface.vertices)
        if len(tails):
            from scipy.sparse import coo_array
            from scipy.sparse.csgraph import connected_components

            graph = coo_array((np.ones(len(tails)), (tails, heads)), (vertex_count,) * 2)
            labels = np.unique_inverse(connected_components(graph, False)[1][tails]).inverse_indices
        self.count = int(labels.max(initial=-1)) + 1
        self.loops = [(tails[labels == k], heads[labels == k]) for k in range(self.count)]
        self.labels = np.concatenate([np.arange(self.count), np.tile(labels, ring_count)])
        self._rim, self._rim_labels, self._ring_count = tails, labels, ring_count
        edge_of_tail = np.zeros(vertex_count, np.intp)
        edge_of_tail[tails] = np.arange(len(tails))
        blocks, successors = [surface.faces], edge_of_tail[heads]
        for ring in range(ring_count):
            inner = vertex_count + self.count + ring * len(tails) + np.arange(len(tails))
            blocks += [np.column_stack([heads, tails, inner])]
            blocks += [np.column_stack([heads, inner, inner[successors]])]
            tails, heads = inner, inner[successors]
        blocks.append(np.column_stack([heads, tails, vertex_count + labels]))
        self._faces = np.concatenate(blocks, dtype=np.int32)

    def span_loops(self, vertices: Floats) -> Floats:
        """Return the new vertices (C, 3), on the lines from the loops to their centroids."""
        centres = np.array([vertices[tails].mean(axis=0) for tails, _ in self.loops]).reshape(-1, 3)
        rim, fractions = vertices[self._rim], np.linspace(0, 1, self._ring_count + 2)[1:-1]
        rings = rim + fractions[:, None, None] * (centres[self._rim_labels] - rim)
        return np.vstack([centres, *rings])

    def close_surface(self, vertices: Floats, cap_vertices: Floats | None = None) -> Surface:
        """Return the closed surface with `vertices` (V, 3), wound for a positive volume."""
        caps = self.span_loops(vertices) if cap_vertices is None else cap_vertices
        closed = Surface(np.vstack([vertices, caps]), self._faces)
        return closed if closed.volume >= 0 else Surface(closed.vertices, self._faces[:, [0, 2, 1]])


def remove_folds(surface: Surface) -> Surface | None:
    """Return `surface` without self-intersections, or None unless slight smoothing removes them.

    Only the vertices around the intersecting faces move. Without any, return `surface` itself.
    """
    vertices, faces = surface.vertices.copy(), surface.faces
    is_intersecting = find_intersecting_faces(vertices, faces)
    if not is_intersecting.any():
        return surface
    if is_intersecting.mean() > _MAX_INTERSECTING_FRACTION:
        return None
    for round_index in range(_MAX_ROUNDS):
        is_active, is_free = is_intersecting, np.zeros(len(vertices), bool)
        for _ in range(1 + round_index // 6):
            is_free[faces[is_active]] = True
            is_active = is_free[faces[:, 0]] | is_free[faces[:, 1]] | is_free[faces[:, 2]]
        smooth_vertices(vertices, faces[is_active], is_free, _SMOOTHING_STEPS + round_index)
        is_intersecting = find_intersecting_faces(vertices, faces, is_active)
        if not is_intersecting.any():
            # Sliding along the surface does not change the shape.
            moved = vertices[(vertices != surface.vertices).any(axis=1)]
            error = np.sqrt(((surface.project(moved) - moved) ** 2).sum() / len(vertices))
            is_slight = error <= _MAX_RMS_DISPLACEMENT * compute_rms_radius(vertices)
            return Surface(vertices, faces) if is_slight else None
    return None


@kernel
def smooth_vertices(vertices: Floats, faces: Indices, is_free: Mask, step_count: int) -> None:
    """Move each free vertex halfway to its neighbours' mean. `faces` has all of their faces."""
    free, sums = np.flatnonzero(is_free), np.empty((len(vertices), 4))
    for _ in range(step_count):
        for vertex in free:
            sums[vertex] = 0.0
        for face in range(len(faces)):
            for corner in range(3):
                vertex, neighbour = faces[face, corner], faces[face, (corner + 1) % 3]
                if is_free[vertex]:
                    sums[vertex, 3] += 1
                    for axis in range(3):
                        sums[vertex, axis] += vertices[neighbour, axis]
        for vertex in free:
            for axis in range(3):
                vertices[vertex, axis] = (
                    vertices[vertex, axis] + sums[vertex, axis] / sums[vertex, 3]
                ) / 2
