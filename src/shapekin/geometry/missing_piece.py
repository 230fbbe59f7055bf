"""The solid between the predicted region of a mesh and the fragment that lacks it."""

import numpy as np

from shapekin.arrays import Floats, Indices, Mask
from shapekin.geometry.solids import BoundaryCaps
from shapekin.geometry.surface import Surface, unit

_MAX_RING_COUNT = 10
_TRACING_STEP_COUNT = 10


class MissingPiece:
    """The faces of `surface` at the vertices `is_missing` (V,), with a cap on each boundary loop.

    The caps have about C = `cap_vertex_count` vertices, or fewer. Their triangulation does not
    depend on the positions of the vertices.
    """

    def __init__(self, surface: Surface, is_missing: Mask, cap_vertex_count: int) -> None:
        self._patch = surface.with_faces(surface.faces[_select_faces(surface, is_missing)])
        edge_count = max(int((self._patch.twins < 0).sum()), 1)
        ring_count = int(np.clip(cap_vertex_count // edge_count - 1, 0, _MAX_RING_COUNT))
        self._cap_vertex_count = cap_vertex_count
        self._caps = BoundaryCaps(self._patch, ring_count)

    def make_solid(self, cap_vertices: Floats | None = None) -> Surface:
        """Return the closed surface. `cap_vertices` (C, 3) replace the flat caps."""
        flat = self._caps.span_loops(self._patch.vertices)
        if cap_vertices is not None:
            flat[: len(cap_vertices)] = cap_vertices[: len(flat)]
        return self._caps.close_surface(self._patch.vertices, flat)

    def fit_caps(self, fragment: Surface | None, tolerance: float) -> Floats:
        """Return `cap_vertices` on the floor of the defect, where the mesh `fragment` has one.

        A cap stays flat if its loop is within `tolerance` of the fragment's boundary.
        """
        vertices = self._patch.vertices
        caps = self._caps.span_loops(vertices)
        if fragment and fragment.kind == "surface":
            edge = fragment.vertices[fragment.faces[np.nonzero(fragment.twins < 0)[0], 0]]
            for label, (tails, heads) in enumerate(self._caps.loops):
                if len(edge):
                    gaps = Surface(edge).project(vertices[tails]) - vertices[tails]
                    if np.median(np.linalg.norm(gaps, axis=1)) < tolerance:
                        continue
                origin, rows = vertices[tails[0]], self._caps.labels == label
                axis = np.cross(vertices[tails] - origin, vertices[heads] - origin).sum(axis=0)
                caps[rows] = _trace_rays(fragment, caps[rows], unit(axis))
        return np.resize(caps if len(caps) else vertices[:1], (self._cap_vertex_count, 3))


def _select_faces(surface: Surface, is_missing: Mask) -> Mask:
    """Return the faces (F,) at missing vertices, and more where two boundary loops would touch."""
    is_selected = is_missing[surface.faces].any(axis=1)
    neighbours: Indices = surface.twins // 3
    while True:
        is_boundary = is_selected[:, None] & ~(is_selected[neighbours] & (neighbours >= 0))
        tails = surface.faces[:, [1, 2, 0]][is_boundary]
        is_pinched = np.bincount(tails, minlength=len(is_missing)) > 1
        is_added = is_pinched[surface.faces].any(axis=1) & ~is_selected
        if not is_added.any():
            return is_selected
        is_selected |= is_added


def _trace_rays(surface: Surface, points: Floats, outward: Floats) -> Floats:
    """Move `points` (n, 3) along `outward` (3,) or against it onto `surface`, by sphere tracing."""
    normals = surface.normals()
    for _ in range(_TRACING_STEP_COUNT):
        spots = surface.closest(points)
        offsets = surface.at(spots) - points
        signs = np.sign(np.vecdot(offsets, surface.at(spots, normals)))
        points = points + (signs * np.linalg.norm(offsets, axis=1))[:, None] * outward
    return surface.project(points)
