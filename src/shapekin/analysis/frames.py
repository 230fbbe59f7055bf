"""Realignment of a model's subjects."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast, get_args

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.errors import InputError
from shapekin.geometry.transforms import (
    MIRROR,
    Alignment,
    apply,
    fit_transform,
    solve_generalized_procrustes,
)
from shapekin.model.correspondence import Decomposition
from shapekin.model.dense_part import Triangulation
from shapekin.model.pca import compute_pca
from shapekin.model.predictions import POINT_KEYS
from shapekin.model.shape_model import ShapeModel
from shapekin.model.surface_regression import regress_surfaces
from shapekin.plugins.options import did_you_mean


def realign_model(model: ShapeModel, align: str | None) -> ShapeModel:
    """Return `model` with the alignment `align`, and its modes recomputed by PCA."""
    if align is None or align == model.align:
        return model
    return _apply_alignment(model, align, compute_pca)


def align_to_mean(model: ShapeModel, align: str | None, part: str | None = None) -> ShapeModel:
    """Return `model`, or only its `part`, with the alignment `align`.

    If either changes the model, the result has a mean but no modes, which a test does not need.
    A part is aligned by its own points, so that the other parts cannot displace it.
    """
    if part is not None and (not isinstance(part, str) or part not in model.parts):
        raise InputError(f"the model has no part {part!r}; {did_you_mean(str(part), model.parts)}")
    if part is not None and len(model.parts) > 1:
        model = _select_part(model, part)
    elif align in (None, model.align):
        return model

    def compute_mean(shapes: Floats) -> Decomposition:
        no_modes = np.empty((0, *shapes.shape[1:]))
        return Decomposition(shapes.mean(axis=0), no_modes, np.empty(0), np.empty((len(shapes), 0)))

    return _apply_alignment(model, model.align if align is None else align, compute_mean)


def _select_part(model: ShapeModel, part: str) -> ShapeModel:
    points = model.part_slices[part]
    point_arrays = {
        name: model.subject_arrays[name][:, points]
        for name in ("normals", *POINT_KEYS)
        if name in model.subject_arrays
    }
    return replace(
        model,
        parts={part: model.parts[part]},
        local_points=model.local_points[:, points],
        mean=model.mean[points],
        template={part: model.template[part]},
        template_points=model.template_points[points],
        dense_parts={name: dense for name, dense in model.dense_parts.items() if name == part},
        subject_arrays={**model.subject_arrays, **point_arrays},
    )


def _apply_alignment(
    model: ShapeModel, align: str, decompose: Callable[[Floats], Decomposition]
) -> ShapeModel:
    if align not in get_args(Alignment):
        hint = did_you_mean(str(align), get_args(Alignment))
        raise InputError(f"cannot align by {align!r}; {hint}")
    alignment = cast(Alignment, align)
    if alignment == "none":
        transforms = _make_mirror_transforms(model, np.arange(len(model.ids)))
    else:
        poses = np.concatenate([compute_rigid_poses(model, rows) for rows in split_rows(model)])
        transforms = (
            solve_generalized_procrustes(apply(poses, model.local_points), alignment) @ poses
        )
    basis = decompose(apply(transforms, model.local_points))
    template_transform = fit_transform(model.template_points, basis.mean, "rigid")
    return _change_world_frame(
        replace(model, align=alignment), transforms, basis, template_transform
    )


def apply_frames(model: ShapeModel, transforms: Floats) -> ShapeModel:
    """Return a built `model` with `transforms` (N, 4, 4), and its modes recomputed by PCA."""
    typical_row = model.ids.index(model.provenance["preparation"]["typical"])
    template_transform = transforms[typical_row] @ np.linalg.inv(model.transforms[typical_row])
    basis = compute_pca(apply(transforms, model.local_points))
    return _change_world_frame(model, transforms, basis, template_transform)


def _change_world_frame(
    model: ShapeModel, transforms: Floats, basis: Decomposition, template_transform: Floats
) -> ShapeModel:
    """Return `model` with `transforms` and `basis`, its template moved, and new mode surfaces."""
    corners = [0, 2, 1] if np.linalg.det(template_transform) < 0 else [0, 1, 2]
    triangulations = {
        name: Triangulation(part.faces.take(corners, axis=1), part.point_indices)
        for name, part in model.dense_parts.items()
    }
    moved = replace(
        model,
        transforms=transforms,
        template={
            name: part.transformed(template_transform) for name, part in model.template.items()
        },
        template_points=apply(template_transform, model.template_points),
        **vars(basis),
    )
    return regress_surfaces(moved, triangulations)


def compute_rigid_poses(model: ShapeModel, rows: Indices) -> Floats:
    """Return transforms (n, 4, 4) that align `rows` to the mean, with mirroring but no scaling."""
    mirrors = _make_mirror_transforms(model, rows)
    # The mean of unaligned shapes need not resemble any of them.
    target = model.template_points if model.align == "none" else model.mean
    return fit_transform(apply(mirrors, model.local_points[rows]), target, "rigid") @ mirrors


def _make_mirror_transforms(model: ShapeModel, rows: Indices) -> Floats:
    return np.where(np.linalg.det(model.transforms[rows])[:, None, None] < 0, MIRROR, np.eye(4))


def split_rows(model: ShapeModel, points_per_block: int = 100_000) -> list[Indices]:
    """Return all rows in blocks of about `points_per_block` points, to bound temporary arrays."""
    subject_count, block_size = len(model.ids), max(points_per_block // len(model.mean), 1)
    starts = range(0, subject_count, block_size)
    return [np.arange(start, min(start + block_size, subject_count)) for start in starts]
