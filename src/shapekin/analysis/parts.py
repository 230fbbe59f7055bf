"""Decomposition of a multi-part model's variation into the parts' shapes and their poses."""

from dataclasses import dataclass

import numpy as np

from shapekin.analysis.arguments import ModelLike, as_model
from shapekin.errors import InputError
from shapekin.geometry.transforms import apply, fit_transform, solve_generalized_procrustes
from shapekin.model.correspondence import Decomposition
from shapekin.model.pca import compute_pca


@dataclass(frozen=True, eq=False)
class PartModes:
    """Modes of all M points, so that `model.surfaces` can show them."""

    within: Decomposition
    """The PCA of the subjects' parts, each in its mean pose."""
    between: Decomposition
    """The PCA of the mean parts, each in the subject's pose."""


def part_modes(model: ModelLike, *, rotation: bool = True) -> PartModes:
    """Return the within-part and between-part PCA of `model`.

    If `rotation` is False, a part's pose is its centroid alone.
    """
    model = as_model(model)
    if len(model.parts) < 2:
        raise InputError(f"part_modes needs a model with at least 2 parts, got {len(model.parts)}")
    within, between = np.empty((2, *model.world_points.shape))
    for part_slice in model.part_slices.values():
        points = model.world_points[:, part_slice]
        if rotation:
            within[:, part_slice] = apply(solve_generalized_procrustes(points, "rigid"), points)
            mean = within[:, part_slice].mean(axis=0)
            poses = np.linalg.inv(fit_transform(points, mean, "rigid"))
            between[:, part_slice] = apply(poses, mean)
        else:
            translations = points.mean(axis=1, keepdims=True) - points.mean(axis=(0, 1))
            within[:, part_slice] = points - translations
            between[:, part_slice] = points.mean(axis=0) + translations
    return PartModes(compute_pca(within), compute_pca(between))
