"""The stored form of a part's registered surfaces: its mean and modes, and each subject's row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shapekin.arrays import Array, Floats, Indices
from shapekin.geometry.surface import Surface
from shapekin.model.quantization import dequantize_points, quantize_points


class Triangulation(NamedTuple):
    """A part's `faces` (F, 3), wound outward in the world frame, and its points' vertices (M,)."""

    faces: Indices
    point_indices: Indices


@dataclass(frozen=True, eq=False)
class DensePart:
    """The mean and the modes of a part, at every vertex of its triangulation."""

    faces: Indices
    """(F, 3), wound outward in the world frame."""
    point_indices: Indices
    """(M,): the vertex index of each of the part's points."""
    mean: Floats
    """(V, 3), in the world frame."""
    mode_codes: Array
    """(K, V, 3): the quantised displacement by one standard deviation along each mode."""
    mode_grids: Floats
    """(K, 4): the quantisation grid of each mode."""

    @cached_property
    def mean_surface(self) -> Surface:
        return Surface(self.mean, self.faces)

    def decode_modes(self, modes: slice = slice(None)) -> Floats:
        """Return the displacements (k, V, 3) by one standard deviation along `modes`."""
        return dequantize_points(self.mode_codes[modes], self.mode_grids[modes])

    def compute_vertices(self, standard_scores: Floats) -> Floats:
        """Return the vertices (n, V, 3) at `standard_scores` (n, k), in standard deviations."""
        mode_count = standard_scores.shape[1]
        vertices = np.repeat(self.mean[None], len(standard_scores), axis=0)
        for start in range(0, mode_count, 32):  # bounds the decoded size
            modes = slice(start, min(start + 32, mode_count))
            vertices += np.tensordot(standard_scores[:, modes], self.decode_modes(modes), 1)
        return vertices


def get_vertex_keys(part: str) -> tuple[str, str]:
    """Return the keys in `subject_arrays` of the quantised vertices of `part` and their grid."""
    return f"vertices:{part}", f"vertex_grid:{part}"


def pack_vertices(part: str, vertices: Floats) -> dict[str, Array]:
    """Return one subject's entries of `subject_arrays`, for `vertices` (V, 3) in its file frame."""
    return dict(zip(get_vertex_keys(part), quantize_points(vertices), strict=True))


def quantize_modes(modes: Iterable[Floats], count: int, vertex_count: int) -> tuple[Array, Floats]:
    """Return `mode_codes` and `mode_grids` for the displacements (V, 3) along `count` `modes`."""
    codes, grids = np.empty((count, vertex_count, 3), np.int16), np.empty((count, 4))
    for index, displacements in enumerate(modes):
        codes[index], grids[index] = quantize_points(displacements)
    return codes, grids
