"""The Cython surface queries, wrapped as kernels that other Numba code can call."""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from shapekin.arrays import Array, Floats, Indices
from shapekin.kernels.jit import inlined, kernel


def _link_cython_function(name: str, leading_pointer_count: int) -> Any:
    # Numba can cache callers only if the function is linked by symbol name, not by address.
    add_symbol(f"shapekin_{name}", get_cython_function_address(f"shapekin.geometry._{name}", name))
    arguments = [types.voidptr] * leading_pointer_count + [types.intp] + [types.voidptr] * 3
    return types.ExternalFunction(f"shapekin_{name}", types.void(*arguments))


_cython_walk = _link_cython_function("walk", 3)
_cython_closest = _link_cython_function("closest", 5)
_FLOAT64, _FLOAT32, _INT32 = np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int32)


@inlined
def _has_layout(array: Array, dtype: np.dtype[Any], width: int) -> bool:
    """Return whether `array` is C-contiguous, of `dtype`, with a last axis of length `width`.

    The Cython functions receive raw pointers, so any other layout would corrupt memory.
    """
    return array.dtype == dtype and array.flags.c_contiguous and array.shape[-1] == width


@inlined
def _has_spots_layout(cells: Indices, weights: Floats) -> bool:
    return _has_layout(cells, _INT32, len(weights)) and _has_layout(weights, _FLOAT64, 3)


@kernel
def walk(
    vertices: Floats, faces: Indices, twins: Indices, moves: Floats, cells: Indices, weights: Floats
) -> None:
    """Move n surface points along geodesics, updating `cells` and `weights` in place.

    `vertices`, `faces` and `twins` come from one `Surface`. `cells` (n,) int32 and `weights`
    (n, 3) float64 are the fields of `Spots`. `moves` (3, n) float32 holds the displacements; the
    component normal to the starting face is ignored. All arrays must be C-contiguous. A point
    that reaches a boundary edge slides along that edge and stops.
    """
    point_count = len(cells)
    is_valid_mesh = (
        _has_layout(vertices, _FLOAT64, 3)
        and _has_layout(faces, _INT32, 3)
        and _has_layout(twins, _INT32, 3)
    )
    if not (
        is_valid_mesh
        and _has_spots_layout(cells, weights)
        and _has_layout(moves, _FLOAT32, point_count)
        and len(moves) == 3
    ):
        raise TypeError(
            "walk got an array of the wrong type, shape or layout; expected C-contiguous "
            "vertices (V, 3) float64, faces and twins (F, 3) int32, moves (3, n) float32, "
            "cells (n,) int32 and weights (n, 3) float64"
        )
    if len(twins) != len(faces):
        raise ValueError("twins and faces must both be (F, 3), from the same surface")
    for cell in cells:
        if not 0 <= cell < len(faces):
            raise ValueError("cells must hold indices from 0 to len(faces) - 1")
    _cython_walk(
        vertices.ctypes, faces.ctypes, twins.ctypes,
        len(cells), moves.ctypes, cells.ctypes, weights.ctypes,
    )  # fmt: skip


@kernel
def closest(
    vertices: Floats,
    faces: Indices,
    tree: tuple[Floats, Indices, Indices],
    points: Floats,
    cells: Indices,
    weights: Floats,
) -> None:
    """Find the closest surface point to each of `points` (n, 3).

    Its face is written to `cells` (n,) int32, and its barycentric coordinates to `weights` (n, 3).
    `vertices`, `faces` and `tree` come from one `Surface`. Floating-point arrays must be float64,
    and all arrays C-contiguous.
    """
    is_valid_mesh = (
        _has_layout(vertices, _FLOAT64, 3)
        and _has_layout(faces, _INT32, 3)
        and len(faces) == len(tree[2])
    )
    if not (
        is_valid_mesh
        and _has_spots_layout(cells, weights)
        and _has_layout(points, _FLOAT64, 3)
        and len(points) == len(cells)
    ):
        raise TypeError(
            "closest got an array of the wrong type, shape or layout; expected C-contiguous "
            "vertices (V, 3) float64, faces (F, 3) int32 with their tree, cells (n,) int32, "
            "and points and weights (n, 3) float64"
        )
    _cython_closest(
        vertices.ctypes, faces.ctypes, tree[0].ctypes, tree[1].ctypes, tree[2].ctypes,
        len(cells), points.ctypes, cells.ctypes, weights.ctypes,
    )  # fmt: skip
