"""A model's subjects with pose and size removed, their median shape, and its normals."""

from dataclasses import dataclass

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.frames import compute_rigid_poses
from shapekin.analysis.samples import NORMAL_LENGTH
from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import fit_transform
from shapekin.model.shape_model import ShapeModel

_MAX_MEDIAN_SUBJECTS = 31


@dataclass(frozen=True, eq=False)
class NormalizedShapes:
    """A subset of a model's subjects, with pose and size removed."""

    shapes: Floats
    """(n, M, 3): centred, rotated onto the mean, and scaled to an RMS radius of 1."""
    sizes: Floats
    """(n,): the RMS radii before scaling."""
    normals: Floats
    """(n, M, 3): zero where unavailable."""


def normalize_shapes(model: ShapeModel, rows: Indices) -> NormalizedShapes:
    """Return the subjects in `rows` (n,) with pose and size removed."""
    point_count, rotations = len(model.mean), compute_rigid_poses(model, rows)[:, :3, :3].mT
    shapes = model.local_points[rows] @ rotations
    # A matrix product is much faster than a mean over axis 1.
    shapes -= (np.full(point_count, 1 / point_count) @ shapes)[:, None]
    sizes = np.sqrt(np.einsum("nij,nij->n", shapes, shapes) / point_count)
    shapes /= np.where(sizes > 0, sizes, 1)[:, None, None]
    packed_normals = model.subject_arrays.get("normals")
    normals = (
        np.zeros_like(shapes)
        if packed_normals is None
        else packed_normals[rows] @ (rotations / NORMAL_LENGTH)
    )
    if "observed" in model.subject_arrays:  # a fragment has no normals at unobserved points
        normals *= model.subject_arrays["observed"][rows, :, None]
    return NormalizedShapes(shapes, sizes, normals)


def select_spaced_rows(model: ShapeModel, max_count: int) -> Indices:
    """Return the rows of up to `max_count` subjects, evenly spaced."""
    subject_count = len(model.ids)
    return np.linspace(0, subject_count - 1, min(subject_count, max_count)).round().astype(np.intp)


def compute_median_shape(model: ShapeModel) -> tuple[Floats, Floats]:
    """Return the median shape (M, 3), which is robust to outliers, and its outward normals."""
    subset = normalize_shapes(model, select_spaced_rows(model, _MAX_MEDIAN_SUBJECTS))
    median_indices = [(len(subset.sizes) - 1) // 2, len(subset.sizes) // 2]
    shape = np.sort(subset.shapes, axis=0)[median_indices].mean(axis=0)  # faster than np.median
    normals = np.empty_like(shape)
    for name, part_slice in model.part_slices.items():
        template = model.template[name]
        if subset.normals[:, part_slice].any():
            normals[part_slice] = _average_normals(subset.normals[:, part_slice])
        elif template.kind == "surface":
            closest_points = template.closest(model.template_points[part_slice])
            rotation = fit_transform(model.template_points, shape, "rigid")[:3, :3]
            normals[part_slice] = unit(template.at(closest_points, template.normals())) @ rotation.T
        else:
            normals[part_slice] = _estimate_normals(
                shape[part_slice], is_curve=template.kind == "contour"
            )
    return shape, normals


def compute_mean_normals(model: ShapeModel) -> Floats:
    """Return the outward normals (M, 3) at the points of the mean."""
    shape, normals = compute_median_shape(model)
    return normals @ fit_transform(shape, model.mean, "rigid")[:3, :3].T


def _average_normals(normals: Floats) -> Floats:
    """Return the mean of `normals` (n, M, 3), flipping open surfaces to the majority side."""
    flattened = normals.reshape(len(normals), -1)
    agreement = np.sign(flattened @ flattened.T)
    signs = agreement[(agreement > 0).sum(axis=1).argmax()]
    return unit(np.tensordot(signs, normals, 1))


def _estimate_normals(points: Floats, is_curve: bool) -> Floats:
    """Return normals for `points` (M, 3) by local PCA, oriented away from the centroid."""
    neighbour_count = min(5 if is_curve else 10, len(points))
    neighbours = KDTree(points).query(points, neighbour_count)[1]
    neighbourhoods = points[neighbours.reshape(len(points), -1)]
    neighbourhoods -= neighbourhoods.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh(neighbourhoods.mT @ neighbourhoods)[1]
    radial = points - points.mean(axis=0)
    minor_axes, major_axes = axes[..., 0], axes[..., 2]
    if is_curve:
        return unit(radial - major_axes * np.vecdot(radial, major_axes)[:, None])
    return np.where(np.vecdot(radial, minor_axes)[:, None] < 0, -minor_axes, minor_axes)
