"""The mean mesh and the modes. The page deforms the mesh by offsets at a subset of the points."""

from typing import Any

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.comparison_result import compute_vertex_weights
from shapekin.arrays import Floats, Indices, slices
from shapekin.geometry.sampling import farthest_points
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import apply
from shapekin.geometry.warps import LOCAL_NEIGHBOUR_COUNT, compute_local_weights
from shapekin.reporting.content import ReportContent, compute_correspondence_colours
from shapekin.reporting.payload.encoding import QuantizedRows, pack_array, quantize_rows

_MAX_MODE_BYTES = 600_000
_MAX_DETAILED_MODES = 10
"""The number of modes that are embedded at every vertex."""


class ControlPoints:
    """About `max_count` of the model's points, and the spline from them to the mesh's vertices.

    A vertex uses only its own part's points.
    """

    def __init__(self, content: ReportContent, max_count: int) -> None:
        model, self._content = content.model, content
        indices, nearest, neighbours, weights = [], [], [], []
        vertex_slices = slices([content.mesh.vertex_counts[name] for name in model.parts])
        offset = 0
        for point_slice, vertex_slice in zip(
            model.part_slices.values(), vertex_slices, strict=True
        ):
            points = np.ascontiguousarray(model.mean[point_slice])
            selected = closest = np.arange(len(points))
            if max_count < len(model.mean):
                count = max(max_count * len(points) // len(model.mean), 1)
                selected = np.sort(farthest_points(points, count))
                closest = KDTree(points[selected]).query(points)[1]
            part_neighbours, part_weights = compute_local_weights(
                points[selected], content.mean.vertices[vertex_slice]
            )
            padding = (0, 0), (0, LOCAL_NEIGHBOUR_COUNT - part_neighbours.shape[1])
            indices.append(point_slice.start + selected)
            nearest.append(offset + closest)
            neighbours.append(offset + np.pad(part_neighbours, padding))
            weights.append(np.pad(part_weights, padding))
            offset += len(selected)
        self.indices: Indices = np.concatenate(indices)
        """(m,): the control points' indices in the model."""
        self.positions: Floats = apply(content.view, model.mean[self.indices])
        """(m, 3): on the mean, in the view's frame."""
        self._nearest, self._neighbours = np.concatenate(nearest), np.concatenate(neighbours)
        self._weights = quantize_rows(np.concatenate(weights)[None], "i2")

    def pack_details(self, surfaces: list[Surface], offsets: QuantizedRows) -> dict[str, Any]:
        """Return what the spline misses of `surfaces`, whose points are the first of `offsets`."""
        mean, rotation = self._content.mean.vertices, self._content.view[:3, :3].T
        weights = self._weights.decode_row(0)[:, None]
        details = np.empty((len(surfaces), *mean.shape), np.float32)
        for index, surface in enumerate(surfaces):
            interpolated = (weights @ offsets.decode_row(index)[self._neighbours])[:, 0]
            details[index] = (surface.vertices - mean) @ rotation - interpolated
        return quantize_rows(details, "i1").pack()

    def pack(self) -> dict[str, Any]:
        colours = compute_correspondence_colours(self.positions, self.positions)
        return {
            "indices": pack_array(self.indices, "u4"),
            "parts": pack_array(_list_point_parts(self._content)[self.indices], "u2"),
            "nearest": pack_array(self._nearest, "u2"),
            "positions": pack_array(self.positions, "f4"),
            "colours": pack_array(255 * colours, "u1"),
            "neighbours": pack_array(self._neighbours, "u2"),
            "weights": self._weights.pack(),
        }


def _list_point_parts(content: ReportContent) -> Indices:
    """Return the index (M,) of each point's part."""
    counts = list(content.model.parts.values())
    return np.arange(len(counts)).repeat(counts)


def pack_cells(surface: Surface) -> dict[str, Any]:
    dtype = "u2" if len(surface.vertices) <= 2**16 else "u4"
    return {"faces": pack_array(surface.faces, dtype), "lines": pack_array(surface.lines, dtype)}


def pack_mesh(content: ReportContent, control_points: ControlPoints) -> dict[str, Any]:
    """Return the mean mesh, and the weights that interpolate a map from all points to it."""
    model, mean = content.model, content.mean.transformed(content.view)
    neighbours, weights = compute_vertex_weights(model, content.mean)
    vertex_counts = [content.mesh.vertex_counts[name] for name in model.parts]
    vertex_parts = np.arange(len(model.parts)).repeat(vertex_counts)
    weights[_list_point_parts(content)[neighbours] != vertex_parts[:, None]] *= 1e-30
    colours = compute_correspondence_colours(mean.vertices, control_points.positions)
    return {
        "vertices": pack_array(mean.vertices, "f4"),
        **pack_cells(mean),
        "parts": pack_array(vertex_parts, "u2"),
        "normals": pack_array(127 * content.normals @ content.view[:3, :3].T, "i1"),
        "colours": pack_array(255 * colours, "u1"),
        "mapNeighbours": pack_array(neighbours, "u2" if len(model.mean) <= 2**16 else "u4"),
        "mapWeights": pack_array(np.rint(255 * weights / weights.max(axis=1)[:, None]), "u1"),
    }


def pack_modes(content: ReportContent, control_points: ControlPoints) -> dict[str, Any]:
    """Return each mode's offsets at one standard deviation, for as many modes as fit."""
    model = content.model
    std = model.std[: _MAX_MODE_BYTES // control_points.positions.size]
    modes = model.modes[: len(std), control_points.indices] @ content.view[:3, :3].T
    offsets = quantize_rows(modes * std[:, None, None], "i1")
    scores = np.diag(std[:_MAX_DETAILED_MODES])
    surfaces = content.mesh.make_instances(scores) if len(scores) else []
    variances = np.einsum("k,kmi,kmi->m", model.std**2, model.modes, model.modes)
    return {
        "varianceFractions": content.compute_variance_fractions(),
        "offsets": offsets.pack(),
        "details": control_points.pack_details(surfaces, offsets),
        "spread": quantize_rows(np.sqrt(variances)[None], "i2").pack(),
    }
