"""The stored form of what a fragment lacks."""

from typing import TYPE_CHECKING

import numpy as np

from shapekin.arrays import Array, Floats, Mask
from shapekin.geometry.missing_piece import MissingPiece
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.geometry.transforms import apply
from shapekin.model.dense_surfaces import decode_vertices
from shapekin.model.predictions import MAX_CAP_VERTICES, decode_missing_vertices, get_missing_keys
from shapekin.model.quantization import dequantize_points, quantize_points

if TYPE_CHECKING:
    from shapekin.model.shape_model import ShapeModel


def pack_missing_piece(
    part: str, completed: Surface, is_missing: Mask, fragment: Surface | None, to_file: Floats
) -> tuple[dict[str, Array], float]:
    """Return a subject's entries of `subject_arrays` for `part`, and the missing volume.

    `to_file` (4, 4) maps both surfaces to the file's frame. An open part has no volume.
    """
    caps: Floats = np.zeros((MAX_CAP_VERTICES, 3))
    volume = 0.0
    if is_missing.any():
        piece = MissingPiece(completed, is_missing, MAX_CAP_VERTICES)
        edge_length = np.sqrt(completed.area / len(completed.vertices))
        caps = piece.fit_caps(fragment, 3 * edge_length)
        volume = piece.make_solid(caps).volume * abs(np.linalg.det(to_file))
    values = np.packbits(is_missing), *quantize_points(apply(to_file, caps))
    arrays = dict(zip(get_missing_keys(part), values, strict=True))
    return arrays, volume if completed.is_closed else np.nan


def decode_missing_piece(model: ShapeModel, row: int) -> Surface | None:
    """Return the closed surface of all that a subject lacks, in its file's frame, or None."""
    solids = []
    for part, dense in model.dense_parts.items():
        is_missing = decode_missing_vertices(model, part, row)
        if is_missing is not None and is_missing.any():
            completed = Surface(decode_vertices(model, part, row, dense.point_indices), dense.faces)
            codes, grid = (model.subject_arrays[key][row] for key in get_missing_keys(part)[1:])
            solids.append(
                MissingPiece(completed, is_missing, MAX_CAP_VERTICES).make_solid(
                    dequantize_points(codes, grid)
                )
            )
    return join_surfaces(solids) if solids else None
