"""Per-subject correspondence measures that are fast enough to run after every build."""

from dataclasses import dataclass

import numpy as np

from shapekin.analysis.frames import split_rows
from shapekin.analysis.normalized_shapes import (
    NormalizedShapes,
    compute_median_shape,
    normalize_shapes,
    select_spaced_rows,
)
from shapekin.arrays import Floats, Indices, Mask
from shapekin.geometry.neighbourhoods import fan_triangles
from shapekin.geometry.transforms import apply, compute_rms_radius
from shapekin.model.shape_model import ShapeModel

_MAX_REFERENCE_SUBJECTS = 128
_MAX_STANDARD_DEVIATIONS = 4


@dataclass(frozen=True, eq=False)
class SubjectMeasures:
    """Per-subject measures, each (N,), with NaN where unavailable."""

    size: Floats
    gap: Floats
    """The 99th percentile of the distance from the surface to the nearest point, in spacings."""
    folded: Floats
    """The percentage of triangles between neighbouring points that are inverted."""
    distance: Floats
    """The root mean square distance of the points from their reconstruction by the model."""


def screen_subjects(model: ShapeModel) -> SubjectMeasures:
    """Return the size, gap, folded percentage and model distance of every subject."""
    subject_count, is_fitted_model = len(model.ids), is_fitted(model)
    median_shape, normals = compute_median_shape(model)
    fans = [
        part_slice.start + fan_triangles(median_shape[part_slice], normals[part_slice])
        for name, part_slice in model.part_slices.items()
        if model.template[name].kind != "contour"
    ]
    fans = [fan for fan in fans if len(fan)]
    is_open = np.isnan(model.subject_arrays.get("volume", np.zeros(subject_count)))
    reconstructor = (
        _RidgeReconstructor(model, median_shape)
        if subject_count >= 3 and not is_fitted_model
        else None
    )
    sizes, folded, distance = np.full((3, subject_count), np.nan)
    for rows in split_rows(model):
        normalized = normalize_shapes(model, rows)
        sizes[rows] = normalized.sizes
        if fans:
            folded_counts = sum(
                _count_folded_triangles(normalized, fan, median_shape, is_open[rows])
                for fan in fans
            )
            folded[rows] = 100 * folded_counts / sum(map(len, fans))
        if is_fitted_model:
            distance[rows] = _compute_model_distances(model, rows) * normalized.sizes
        elif reconstructor:
            relative_distances = reconstructor.compute_distances(rows, normalized.shapes)
            distance[rows] = relative_distances * normalized.sizes
    gap = model.subject_arrays.get("gap", np.full(subject_count, np.nan))
    return SubjectMeasures(sizes, gap, folded, distance)


def is_fitted(model: ShapeModel) -> bool:
    """Return whether the modes of `model` were learnt from subjects other than its own."""
    return not {"fit", "posterior"}.isdisjoint(model.provenance) or len(model.std) >= len(model.ids)


def _count_folded_triangles(
    normalized: NormalizedShapes, triangles: Indices, median_shape: Floats, is_open: Mask
) -> Indices:
    """Return the number (n,) of `triangles` (T, 3) that oppose each subject's normals.

    Where a subject has no normals, those of the triangles of `median_shape` (M, 3) are used.
    """
    reference_normals = sum(_gather_corners(normalized.normals, triangles))
    median_normals = _compute_area_vectors(median_shape[None], triangles)
    has_normal = np.any(reference_normals, axis=0)
    reference_normals = np.where(has_normal, reference_normals, median_normals)
    area_vectors = _compute_area_vectors(normalized.shapes, triangles)
    counts = ((area_vectors * reference_normals).sum(axis=0) <= 0).sum(axis=1)
    # Either side of an open surface may be its outside.
    return np.where(is_open, np.minimum(counts, len(triangles) - counts), counts)


def _gather_corners(vectors: Floats, triangles: Indices) -> list[Floats]:
    """Return `vectors` (n, M, 3) at each corner of `triangles`, as (3, n, T) for vectorisation."""
    by_axis = np.ascontiguousarray(vectors.transpose(2, 0, 1), np.float32)
    return [by_axis.take(corner, axis=2) for corner in triangles.T]


def _compute_area_vectors(shapes: Floats, triangles: Indices) -> Floats:
    a, b, c = _gather_corners(shapes, triangles)
    return np.cross(b - a, c - a, axis=0)


class _RidgeReconstructor:
    """Reconstructs a shape from reference subjects by ridge regression, with exact leave-one-out.

    The 20% farthest from the median are not references, so that two similar outliers cannot
    reconstruct each other.
    """

    def __init__(self, model: ShapeModel, median_shape: Floats) -> None:
        rows = select_spaced_rows(model, _MAX_REFERENCE_SUBJECTS)
        self.centre = median_shape.ravel()
        offsets = normalize_shapes(model, rows).shapes.reshape(len(rows), -1) - self.centre
        order = np.argsort(np.vecdot(offsets, offsets), kind="stable")
        inliers = np.sort(order[: len(rows) - len(rows) // 5])
        self.rows, self.offsets = rows[inliers], offsets[inliers]
        gram = self.offsets @ self.offsets.T
        # The ridge damps all but about ten leading modes, which hold most of the variance.
        ridge = max(
            np.linalg.eigvalsh(gram)[::-1][min(10, len(inliers) // 2)], 1e-9 * len(median_shape)
        )
        self.inverse_gram = np.linalg.inv(gram + ridge * np.eye(len(inliers)))

    def compute_distances(self, rows: Indices, shapes: Floats) -> Floats:
        """Return the RMS distance (n,) of `shapes` (n, M, 3) from their reconstructions."""
        offsets = shapes.reshape(len(shapes), -1) - self.centre
        coefficients = offsets @ self.offsets.T @ self.inverse_gram
        # Leave-one-out: remove the coefficient of a reference subject on itself.
        _, query_indices, reference_indices = np.intersect1d(
            rows, self.rows, assume_unique=True, return_indices=True
        )
        corrections = (
            coefficients[query_indices, reference_indices]
            / self.inverse_gram[reference_indices, reference_indices]
        )
        coefficients[query_indices] -= corrections[:, None] * self.inverse_gram[reference_indices]
        offsets -= coefficients @ self.offsets
        return np.sqrt(np.vecdot(offsets, offsets) / shapes.shape[1])


def _compute_model_distances(model: ShapeModel, rows: Indices) -> Floats:
    """Return the RMS distance (n,) of `rows` from the nearest plausible instance, over size."""
    world_points = apply(model.transforms[rows], model.local_points[rows])
    scores = np.tensordot(world_points - model.mean, model.modes, ((1, 2), (1, 2)))
    score_limits = _MAX_STANDARD_DEVIATIONS * model.std
    residuals = world_points - model.instance(scores.clip(-score_limits, score_limits))
    return np.sqrt(np.einsum("nij,nij->n", residuals, residuals) / len(model.mean)) / (
        compute_rms_radius(world_points) + 1e-300
    )
