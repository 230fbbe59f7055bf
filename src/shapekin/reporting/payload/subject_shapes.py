"""The subjects' shapes, with their inputs, maps and landmarks, within a size limit.

All are in the order of `Evaluation.worst_first`, and an array may stop before the last subject.
"""

from typing import Any, NamedTuple

import numpy as np

from shapekin.analysis.frames import compute_rigid_poses, split_rows
from shapekin.analysis.input_meshes import MAX_VERTEX_COUNT, unpack_input_mesh
from shapekin.analysis.samples import unpack_samples
from shapekin.arrays import Array, Floats, Indices
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import apply
from shapekin.model.dense_surfaces import make_subject_surfaces
from shapekin.model.landmark_table import LandmarkTable
from shapekin.model.shape_model import ShapeModel
from shapekin.reporting.content import ReportContent
from shapekin.reporting.payload.encoding import pack_array, quantize_rows
from shapekin.reporting.payload.geometry import ControlPoints, pack_cells

_MAX_BYTES = 13_500_000
"""The size limit for all subjects together, before base64."""

_MIN_POINTS, _MAX_POINTS = 256, 2048
_MIN_DETAILED, _MAX_DETAILED = 50, 150

_INPUT_BYTES = 22 * MAX_VERTEX_COUNT
_LANDMARK_BYTES = 9


class SubjectBudget(NamedTuple):
    """How much of the subjects a page holds."""

    point_count: int
    shape_count: int
    """The number of subjects with offsets and maps at the control points, and with landmarks."""
    detailed_count: int
    """The number of subjects that also have every vertex, and their input."""
    dtype: str


def plan_budget(content: ReportContent, landmarks: LandmarkTable | None) -> SubjectBudget:
    """Give detail to all subjects if they are few, or else to the suspects, and share the rest."""
    model, subject_count = content.model, len(content.model.ids)
    detail_bytes = content.mean.vertices.size + _INPUT_BYTES
    landmark_bytes = _LANDMARK_BYTES * len(landmarks.names) if landmarks else 0
    point_bytes = 3 + len(_list_maps(model))
    requested = subject_count if subject_count <= _MAX_DETAILED else len(content.evaluation.reasons)
    detailed_count = min(
        max(requested, _MIN_DETAILED), _MAX_DETAILED, 2 * _MAX_BYTES // 3 // detail_bytes
    )
    available = _MAX_BYTES - min(detailed_count, subject_count) * detail_bytes
    affordable = (available // subject_count - landmark_bytes) // point_bytes
    point_count = min(max(affordable, _MIN_POINTS), _MAX_POINTS, len(model.mean))
    shape_count = available // (point_count * point_bytes + landmark_bytes)
    dtype = "i2" if affordable >= 2 * point_count else "i1"
    return SubjectBudget(point_count, shape_count, min(detailed_count, shape_count), dtype)


def pack_subject_shapes(
    content: ReportContent,
    control_points: ControlPoints,
    budget: SubjectBudget,
    landmarks: LandmarkTable | None,
) -> dict[str, Any]:
    model, indices = content.model, control_points.indices
    rows = np.array(content.evaluation.worst_first[: budget.shape_count], np.intp)
    poses = np.empty((len(model.ids), 4, 4))
    offsets = np.empty((len(model.ids), len(indices), 3), np.float32)
    for block in split_rows(model):
        poses[block] = content.view @ compute_rigid_poses(model, block)
        points = apply(poses[block], model.local_points[block][:, indices])
        offsets[block] = points - control_points.positions
    quantized, detailed = quantize_rows(offsets[rows], budget.dtype), rows[: budget.detailed_count]
    surfaces = content.mesh.make_subjects(detailed) if len(detailed) else []
    return {
        "offsets": quantized.pack(),
        "details": control_points.pack_details(surfaces, quantized),
        "inputs": _pack_inputs(model, detailed, poses),
        "maps": {
            name: _pack_map(_read_map(model, name)[rows], indices, budget.dtype)
            for name in _list_maps(model)
        },
        "landmarks": landmarks and _pack_landmarks(landmarks, rows, poses),
    }


def _list_maps(model: ShapeModel) -> list[str]:
    arrays = model.subject_arrays
    names = [name for name in ("deviation", "deviation_distance") if name in arrays]
    has_predictions = {"observed", "uncertainty"} <= arrays.keys() and not arrays["observed"].all()
    return names + ["uncertainty"] * has_predictions


def _read_map(model: ShapeModel, name: str) -> Array:
    """Return the map `name` (N, M). The uncertainty is NaN at an observed point."""
    values, observed = model.subject_arrays[name], model.subject_arrays.get("observed", False)
    return np.where(observed, np.nan, values) if name == "uncertainty" else values


def _pack_map(values: Array, indices: Indices, dtype: str) -> dict[str, Any]:
    """Return `values` (n, M) at the points `indices`, and each row's extremes over all points."""
    return {
        "values": quantize_rows(values[:, indices], dtype).pack(),
        "lows": pack_array(np.fmin.reduce(values, axis=1), "f4"),
        "highs": pack_array(np.fmax.reduce(values, axis=1), "f4"),
    }


def _pack_inputs(model: ShapeModel, rows: Indices, poses: Floats) -> list[dict[str, Any] | None]:
    """Return each subject's input, with its vertices' distances from the registered surface."""
    inputs = {row: shape for row in rows.tolist() if (shape := _read_input(model, row))}
    by_part = [make_subject_surfaces(model, part, list(inputs)) for part in model.parts if inputs]
    packed = {}
    for (row, shape), *parts in zip(inputs.items(), *by_part, strict=True):
        # Parts may be of different kinds, which one surface cannot search together.
        offsets = np.array([part.project(shape.vertices) for part in parts]) - shape.vertices
        distances = np.linalg.norm(offsets, axis=2)
        packed[row] = {
            "vertices": quantize_rows(apply(poses[row], shape.vertices)[None], "i2").pack(),
            **pack_cells(shape),
            "distances": quantize_rows(distances.min(axis=0)[None], "i2").pack(),
            "parts": pack_array(distances.argmin(axis=0), "u2"),
        }
    return [packed.get(row) for row in rows.tolist()]


def _read_input(model: ShapeModel, row: int) -> Surface | None:
    """Return the subject's input mesh, or else its samples, which older files have."""
    arrays = model.subject_arrays
    if mesh := unpack_input_mesh(model, row):
        return mesh
    # The samples of a subject that is known only by landmarks are of its prediction.
    has_samples = "samples" in arrays and (
        "observed" not in arrays or arrays["observed"][row].any()
    )
    return Surface(unpack_samples(model, row)[0]) if has_samples else None


def _pack_landmarks(table: LandmarkTable, rows: Indices, poses: Floats) -> dict[str, Any]:
    ranks = {table.ids[row]: rank for rank, row in enumerate(rows.tolist())}
    return {
        "names": table.names,
        "positions": quantize_rows(apply(poses[rows], table.positions[rows]), "i2").pack(),
        "isGiven": pack_array(table.is_given[rows], "u1"),
        "uncertainty": quantize_rows(table.uncertainty[rows], "i2").pack(),
        "misplaced": [
            (ranks[item.id], table.names.index(item.name), item.distance)
            for item in table.misplaced
            if item.id in ranks
        ],
    }
