"""Quantised samples of each subject's input surface, with normals, which evaluation uses."""

import numpy as np

from shapekin.arrays import Array, Floats
from shapekin.geometry.surface import unit
from shapekin.model.quantization import dequantize_points, quantize_points
from shapekin.model.shape_model import ShapeModel

SAMPLE_COUNT = 2048
"""The number of surface samples that a model stores for each subject."""

NORMAL_LENGTH = 127
"""The length of a stored normal, which has one int8 per axis."""


def pack_normals(normals: Floats) -> Array:
    """Return unit `normals` (..., 3) as int8."""
    return np.rint(NORMAL_LENGTH * normals).astype(np.int8)


def pack_samples(samples: Floats, normals: Floats) -> dict[str, Array]:
    """Quantise `samples` and `normals` (S, 3) to nine bytes per sample.

    `sample_grid` holds the origin and the step of the quantisation.
    """
    codes, grid = quantize_points(samples)
    return {"samples": codes, "sample_normals": pack_normals(normals), "sample_grid": grid}


def unpack_samples(model: ShapeModel, row: int) -> tuple[Floats, Floats]:
    """Return the samples and normals (S, 3) of the subject in `row`, in its file frame."""
    arrays = model.subject_arrays
    normals = unit(arrays["sample_normals"][row] / NORMAL_LENGTH)
    return dequantize_points(arrays["samples"][row], arrays["sample_grid"][row]), normals
