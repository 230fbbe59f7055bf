"""The mean and mode surfaces, by regression of the registered surfaces on the scores."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import apply
from shapekin.model.dense_part import DensePart, Triangulation, quantize_modes
from shapekin.model.dense_surfaces import add_residuals, decode_vertices
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.partition import split_into_blocks
from shapekin.parallel.threads import SERIAL, Threads

_BLOCK_SIZE = 128
"""The number of subjects that are decoded at a time."""

_VERTEX_BLOCK_SIZE = 256

_MIN_SINGULAR_RATIO = 0.05
"""Directions in which the standardised scores vary less than this are left to the spline. All
ratios are near 1 after PCA, but a method's own scores may be shrunk or correlated."""


def regress_surfaces(
    model: ShapeModel, triangulations: Mapping[str, Triangulation], threads: Threads = SERIAL
) -> ShapeModel:
    """Return `model` with `dense_parts` computed from its subjects' vertices and scores."""
    if not triangulations:
        return model
    design = np.column_stack([np.ones(len(model.ids)), model.scores / model.std])
    weights = np.linalg.pinv(design, rtol=_MIN_SINGULAR_RATIO).astype(np.float32)
    dense_parts = {
        name: _regress_part(model, name, triangulation, weights, threads)
        for name, triangulation in triangulations.items()
    }
    return replace(model, dense_parts=dense_parts)


def _regress_part(
    model: ShapeModel, part: str, triangulation: Triangulation, weights: Floats, threads: Threads
) -> DensePart:
    """`weights` (1 + K, N) maps the subjects' values to the intercept and the slopes."""
    faces, point_indices = triangulation

    def decode_world_vertices(row: int) -> Floats:
        return apply(model.transforms[row], decode_vertices(model, part, row, point_indices))

    # Differences from one subject are small, so float32 suffices at any distance from the origin.
    reference = decode_world_vertices(0)
    coefficients = np.zeros((len(weights), *reference.shape), np.float32)
    offsets = np.empty((min(len(model.ids), _BLOCK_SIZE), *reference.shape), np.float32)

    def store_offsets(row: int) -> None:
        offsets[row % _BLOCK_SIZE] = decode_world_vertices(row) - reference

    def add_products(rows: slice, vertices: slice) -> None:
        block = offsets[: rows.stop - rows.start, vertices]
        coefficients[:, vertices] += np.tensordot(weights[:, rows], block, 1)

    for rows in split_into_blocks(len(model.ids), _BLOCK_SIZE):
        threads.map(store_offsets, range(rows.start, rows.stop))
        threads.map(
            partial(add_products, rows), split_into_blocks(len(reference), _VERTEX_BLOCK_SIZE)
        )

    # Unless the model is an exact PCA, its mean and modes differ from the regression at the points.
    part_slice = model.part_slices[part]
    point_modes = model.modes[:, part_slice] * model.std[:, None, None]
    expected = np.concatenate([[model.mean[part_slice] - reference[point_indices]], point_modes])
    residuals = expected - coefficients[:, point_indices]
    add_residuals(coefficients, reference + coefficients[0], point_indices, residuals)

    mean = reference + coefficients[0]
    mean[point_indices] = model.mean[part_slice]
    codes, grids = quantize_modes(coefficients[1:], len(model.std), len(mean))
    return DensePart(faces, point_indices, mean, codes, grids)
