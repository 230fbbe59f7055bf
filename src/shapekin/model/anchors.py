"""Points that are attached to one shape, and their positions on many corresponding shapes.

On a registered surface, a point keeps its barycentric coordinates. Its offset from the surface
follows the similarity transform of the points around it, so a joint's centre stays at the centre.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import apply, compute_rms_radius, fit_transform, nearest_rotations
from shapekin.geometry.warps import compute_local_weights
from shapekin.model.dense_part import get_vertex_keys
from shapekin.model.dense_surfaces import decode_vertices
from shapekin.model.point_transfer import find_nearest_parts
from shapekin.model.quantization import dequantize_points
from shapekin.model.shape_model import ShapeModel

_SIMILARITY_POINT_COUNT = 96
_SPLINE_POINT_COUNT = 32


class Shape(NamedTuple):
    """The `points` (M, 3) of a subject or the mean, and its registered surfaces by part."""

    points: Floats
    surfaces: Mapping[str, Surface]


class _PartAnchors(NamedTuple):
    """The P anchors on one part. All offsets are from the anchored point to a source node."""

    part: str
    columns: Indices
    neighbours: Indices
    """(P, K): the points that determine the similarity transform, as indices into all M."""
    neighbour_weights: Floats
    neighbour_offsets: Floats
    are_nodes_vertices: bool
    nodes: Indices
    """(P, J): the vertices or points whose residuals from that transform are interpolated."""
    node_weights: Floats
    node_offsets: Floats


class Anchors:
    """Finite `queries` (P, 3), attached to `source`.

    `part_indices` (P,) default to the nearest parts. The attribute `projections` (P, 3) has the
    closest points on the registered surfaces, and `surface_weights` (P,) falls from 1 on them to 0.
    """

    def __init__(
        self, model: ShapeModel, source: Shape, queries: Floats, part_indices: Indices | None = None
    ) -> None:
        queries = np.ascontiguousarray(queries, np.float64)
        if part_indices is None:
            part_indices = find_nearest_parts(model, queries, *source)
        self._model, self.part_indices = model, part_indices
        self.projections, self.surface_weights = queries.copy(), np.zeros(len(queries))
        self.nearest_points = np.zeros(len(queries), np.intp)
        self._parts = [
            self._attach_to_part(part, source, queries, columns)
            for index, part in enumerate(model.parts)
            if len(columns := np.flatnonzero(part_indices == index))
        ]

    def locate_on_shape(self, target: Shape) -> Floats:
        """Return the positions (P, 3) on `target`, which has the source's handedness."""
        return self._compute_positions(
            lambda indices: target.points[None, indices],
            lambda part, indices: target.surfaces[part].vertices[None, indices],
        )[0]

    def locate_on_subjects(self, rows: slice) -> Floats:
        """Return the positions (n, P, 3) in the file frames of the subjects in `rows`.

        The source must have the world's handedness. Only the required vertices are decoded.
        """
        model = self._model
        signs = _get_mirror_signs(model.transforms[rows])[:, None]

        def get_vertices(part: str, indices: Indices) -> Floats:
            codes, grids = (model.subject_arrays[key][rows] for key in get_vertex_keys(part))
            return dequantize_points(codes[:, indices], grids[:, None]) * signs[:, None]

        points = model.local_points[rows] * signs
        return self._compute_positions(lambda indices: points[:, indices], get_vertices) * signs

    def _attach_to_part(
        self, part: str, source: Shape, all_queries: Floats, columns: Indices
    ) -> _PartAnchors:
        part_slice, queries = self._model.part_slices[part], all_queries[columns]
        points = np.ascontiguousarray(source.points[part_slice], np.float64)
        count = min(_SIMILARITY_POINT_COUNT, len(points))
        distances, neighbours = (
            result.reshape(-1, count) for result in KDTree(points).query(queries, count)
        )
        # The width covers the nearest dozen points, and all those around a point inside a sphere.
        squared_excess = distances**2 - distances[:, :1] ** 2
        squared_widths = squared_excess[:, min(12, count - 1)] + 0.5 * distances[:, 0] ** 2
        weights = np.exp(-squared_excess / np.maximum(squared_widths, 1e-300)[:, None]) + 1e-6
        self.nearest_points[columns] = neighbours[:, 0] + part_slice.start

        if surface := source.surfaces.get(part):
            closest = surface.closest(queries)
            self.projections[columns] = projections = surface.at(closest)
            squared_spacing = surface.area / len(points) or 1.0
            fade = np.exp(-((queries - projections) ** 2).sum(axis=1) / squared_spacing)
            self.surface_weights[columns] = fade
            nodes, node_weights = surface.faces[closest.cells], closest.weights * fade[:, None]
            node_positions = surface.vertices[nodes]
        else:
            nodes, node_weights = compute_local_weights(points, queries, _SPLINE_POINT_COUNT)
            node_positions, nodes = points[nodes], nodes + part_slice.start
        return _PartAnchors(
            part,
            columns,
            neighbours + part_slice.start,
            weights / weights.sum(axis=1, keepdims=True),
            points[neighbours] - queries[:, None],
            surface is not None,
            nodes,
            node_weights,
            node_positions - queries[:, None],
        )

    def _compute_positions(
        self,
        get_points: Callable[[Indices], Floats],
        get_vertices: Callable[[str, Indices], Floats],
    ) -> Floats:
        """Both functions map indices (P, K) to the targets' positions (n, P, K, 3)."""
        blocks = []
        for anchors in self._parts:
            linear, positions = _fit_similarities(
                anchors.neighbour_offsets, get_points(anchors.neighbours), anchors.neighbour_weights
            )
            nodes = (
                get_vertices(anchors.part, anchors.nodes)
                if anchors.are_nodes_vertices
                else get_points(anchors.nodes)
            )
            residuals = nodes - positions - anchors.node_offsets @ linear.mT
            blocks.append((positions + anchors.node_weights[:, None] @ residuals)[:, :, 0])
        order = np.argsort(np.concatenate([anchors.columns for anchors in self._parts]))
        return np.concatenate(blocks, axis=1)[:, order]


def _fit_similarities(source: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted similarity transforms of `source` (P, K, 3) to `targets` (n, P, K, 3).

    They are the linear parts (n, P, 3, 3), and the images (n, P, 1, 3) of the origin.
    """
    source_centres, target_centres = weights[:, None] @ source, weights[:, None] @ targets
    weighted = weights[..., None] * (source - source_centres)
    cross = (targets - target_centres).mT @ weighted
    rotations, variances = nearest_rotations(cross), (weighted * source).sum(axis=(1, 2))
    scales = np.ones(cross.shape[:2])
    np.divide((rotations * cross).sum(axis=(2, 3)), variances, scales, where=variances > 0)
    linear = rotations * scales[..., None, None]
    return linear, target_centres - source_centres @ linear.mT


def _get_mirror_signs(transforms: Floats) -> Floats:
    """Return the factors (..., 3) that give local coordinates the world's handedness."""
    return np.where(np.linalg.det(transforms)[..., None] < 0, [-1.0, 1, 1], 1.0)


def get_subject_shape(model: ShapeModel, row: int) -> tuple[Shape, Floats]:
    """Return a subject's shape with the world's handedness, and the signs (3,) that mirror it."""
    signs = _get_mirror_signs(model.transforms[row])
    surfaces = {
        name: Surface(decode_vertices(model, name, row, part.point_indices) * signs, part.faces)
        for name, part in model.dense_parts.items()
    }
    return Shape(model.local_points[row] * signs, surfaces), signs


def get_reference_shape(model: ShapeModel) -> Shape:
    """Return the mean, or the template's points if unaligned subjects have collapsed the mean.

    A fitted file has the same reference as its model.
    """
    if model.align == "none":
        pose = fit_transform(model.template_points, model.mean, "rigid")
        residual = compute_rms_radius(apply(pose, model.template_points) - model.mean)
        if residual > 0.25 * compute_rms_radius(model.template_points):
            return Shape(model.template_points, {})
    return Shape(model.mean, {name: part.mean_surface for name, part in model.dense_parts.items()})
