"""Marching cubes. Surfaces are closed, in voxel coordinates, with normals toward lower values."""

from functools import cache
from typing import NamedTuple

import numpy as np
from skimage.measure import marching_cubes

from shapekin.arrays import Array, Floats, Indices, Mask
from shapekin.geometry.surface import Surface
from shapekin.kernels.jit import kernel

MASK_LEVEL = 0.499
"""Slightly below 0.5, so that voxels sharing only an edge are connected without a tie-break."""


def mesh_zero_level(field: Array) -> Surface:
    """Return the zero level set of a 3D `field`, in indices of the array padded by one voxel."""
    padded = np.pad(field.astype(np.float32, order="C"), 1)
    # A voxel exactly at the level would produce zero-area triangles.
    epsilon = 1e-4 * padded.max() / max(padded.shape)
    padded[np.abs(padded) < epsilon] = -epsilon
    for axis in range(3):  # close the surface half a voxel beyond the image's edge
        layers = np.moveaxis(padded, axis, 0)
        layers[0], layers[-1] = -np.abs(layers[1]), -np.abs(layers[-2])
    is_crossed = np.zeros(padded.shape, bool)
    is_crossed[1:, 1:, 1:] = _is_crossed(_compute_cube_patterns(padded > 0))
    return _run_marching_cubes(padded, 0, is_crossed)


def mesh_mask_boundary(mask: Mask) -> Surface:
    """Return the boundary of a 3D `mask`, in indices of the array padded by one voxel.

    The mesh matches scikit-image's at MASK_LEVEL, with vertices midway between voxels. A mask has
    only 256 cube patterns, so a lookup table is much faster than triangulating each cube.
    """
    patterns = _compute_cube_patterns(np.pad(np.ascontiguousarray(mask), 1))
    cube_indices, table = np.flatnonzero(_is_crossed(patterns)), _build_cube_table()
    pattern_counts = np.bincount(patterns.take(cube_indices), minlength=256)
    vertices = np.empty((pattern_counts @ table.new_vertex_counts, 3))
    faces = np.empty((pattern_counts @ np.diff(table.starts) // 3, 3), np.int32)
    vertex_indices = np.empty((4, 2 * patterns.shape[1] + 1, 2 * patterns.shape[2] + 1), np.int32)
    _emit_triangles(
        patterns, cube_indices, table.starts, table.corners, vertex_indices, vertices, faces.ravel()
    )
    return Surface(vertices, faces)


def _run_marching_cubes(values: Floats, level: float, cube_mask: Mask) -> Surface:
    """Mesh only the cubes in `cube_mask`, which indexes each cube by its upper corner."""
    vertices, faces, _, _ = marching_cubes(
        values, level, gradient_direction="ascent", mask=cube_mask
    )
    return Surface(vertices, faces)


def _compute_cube_patterns(mask: Mask) -> Array:
    """Return one byte per 2 × 2 × 2 cube of `mask`, with voxel (i, j, k) in bit 4i + 2j + k."""
    bits = mask.view(np.uint8)
    bits = bits[:-1] + 16 * bits[1:]
    bits = bits[:, :-1] + 4 * bits[:, 1:]
    return bits[:, :, :-1] + 2 * bits[:, :, 1:]


def _is_crossed(patterns: Array) -> Mask:
    return (patterns != 0) & (patterns != 255)


class _CubeTable(NamedTuple):
    """A triangle lookup table: pattern p has the corners `corners[starts[p] : starts[p + 1]]`.

    A row of `corners` holds the offset (x, y, z) within the cube, in half voxels, and a flag that
    is 1 at the first use of that vertex in scan order. `new_vertex_counts` (256,) sums the flags.
    """

    starts: Indices
    corners: Indices
    new_vertex_counts: Indices


@cache
def _build_cube_table() -> _CubeTable:
    """Build the table by running scikit-image's marching cubes on a stack of all 256 patterns."""
    cells = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").reshape(256, 2, 2, 2)
    stack = np.pad(cells, ((0, 0), (0, 1), (0, 0), (0, 0))).reshape(-1, 2, 2)
    cube_mask = np.zeros(stack.shape, bool)
    cube_mask[1::3, 1, 1] = True
    mesh = _run_marching_cubes(stack.astype(np.float32), MASK_LEVEL, cube_mask)
    offsets = np.rint(2 * mesh.vertices[mesh.faces.ravel()]).astype(np.int32)
    patterns, offsets[:, 0] = np.divmod(offsets[:, 0], 6)
    is_new = np.zeros(len(offsets), bool)
    is_new[np.unique(mesh.faces, return_index=True)[1]] = True
    is_new &= offsets.all(axis=1)  # a vertex on a lower face is created by the preceding cube
    return _CubeTable(
        np.searchsorted(patterns, np.arange(257)),
        np.column_stack([offsets, is_new]),
        np.bincount(patterns[is_new], minlength=256),
    )


@kernel
def _emit_triangles(
    patterns: Array,
    cube_indices: Indices,
    starts: Indices,
    corners: Indices,
    vertex_indices: Indices,
    vertices: Floats,
    faces: Indices,
) -> None:
    """Fill `vertices` (V, 3) and the flattened `faces` (3F,) for the cubes in `cube_indices`.

    `vertex_indices` is a ring buffer of the vertex indices in the last four half-voxel layers.
    """
    _, row_count, column_count = patterns.shape
    vertex_count = corner_count = 0
    for cube in cube_indices:
        i, j, k = (
            cube // column_count // row_count,
            cube // column_count % row_count,
            cube % column_count,
        )
        pattern = patterns[i, j, k]
        for corner in range(starts[pattern], starts[pattern + 1]):
            x, y, z = (
                2 * i + corners[corner, 0],
                2 * j + corners[corner, 1],
                2 * k + corners[corner, 2],
            )
            if corners[corner, 3]:
                vertex_indices[x % 4, y, z] = vertex_count
                vertices[vertex_count, 0] = x / 2
                vertices[vertex_count, 1] = y / 2
                vertices[vertex_count, 2] = z / 2
                vertex_count += 1
            faces[corner_count] = vertex_indices[x % 4, y, z]
            corner_count += 1
