"""The outward directions at the points of a model's mean."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.samples import fit_local_planes
from shapekin.geometry.surface import unit
from shapekin.model.shape_model import ShapeModel

_MIN_SURFACE_POINTS = 64
"""A cloud of fewer points does not show a surface, so its directions are radial."""


def compute_outward_normals(model: ShapeModel) -> Floats:
    """Return unit normals (M, 3). Those of a contour or a cloud point away from its centroid."""
    return np.vstack([_compute_part_normals(model, name) for name in model.parts])


def _compute_part_normals(model: ShapeModel, name: str) -> Floats:
    rows, template = model.part_slices[name], model.template[name]
    if dense := model.dense_parts.get(name):
        return dense.mean_surface.normals(smoothing=2)[dense.point_indices]
    mean, spots = model.mean[rows], template.closest(model.template_points[rows])
    radial = mean - mean.mean(axis=0)
    if template.kind == "surface":
        return unit(template.at(spots, template.normals(smoothing=2)))
    if template.kind == "contour":
        tangents = unit(np.diff(template.vertices[template.lines[spots.cells]], axis=1)[:, 0])
        return unit(radial - np.vecdot(radial, tangents)[:, None] * tangents)
    if len(mean) < _MIN_SURFACE_POINTS:
        return unit(radial)
    normals = fit_local_planes(mean, mean)[1]
    return np.where(np.vecdot(normals, radial)[:, None] < 0, -normals, normals)
