"""Barycentric points on a mesh: stratified sampling, interpolation and face normals."""

import numpy as np

from cython cimport floating
from libc.math cimport sqrt

from vectors cimport Vector, compute_face_cross, normalise, prefetch, store_row

cdef enum:
    PREFETCH_DISTANCE = 16

cdef double INVERSE_GOLDEN_RATIO = (sqrt(5) - 1) / 2


cdef inline double get_fractional_part(double value) noexcept nogil:
    return value - <long long>value


def sample_stratified(const double[::1] sizes, Py_ssize_t count, bint is_surface):
    """Return cells (count,) and barycentric weights (count, 3), one sample per stratum.

    The strata divide the cumulative cell `sizes` equally. `is_surface` means that the cells are
    triangles, not segments or points.
    """
    if not len(sizes):
        raise ValueError("cannot sample a shape with 0 cells; expected at least 1")
    cells, weights = np.empty(count, np.int32), np.empty((count, 3))
    cdef int[::1] cell_view = cells
    cdef double[:, ::1] weight_view = weights
    cdef double[::1] cumulative = np.empty(len(sizes) + 1)
    cdef Py_ssize_t n, cell, last_cell = len(sizes) - 1
    cdef double total = 0, stratum_size, position, u, v
    with nogil:
        cumulative[0] = 0
        for cell in range(last_cell + 1):
            total += sizes[cell]
            cumulative[cell + 1] = total
        cell, stratum_size = 0, total / count
        for n in range(count):
            # Jitter prevents aliasing between the stride and the rows of a regular mesh.
            position = (n + get_fractional_part(n * n * INVERSE_GOLDEN_RATIO + 0.5)) * stratum_size
            while cell + 8 <= last_cell and cumulative[cell + 8] < position:
                cell += 8
            cell += count_below(&cumulative[cell + 1], min(7, last_cell - cell), position)
            u = (position - cumulative[cell]) / (cumulative[cell + 1] - cumulative[cell])
            u = min(max(u, 0), 1)
            u, v = sqrt(u) if is_surface else u, get_fractional_part(n * INVERSE_GOLDEN_RATIO + 0.5)
            cell_view[n] = cell
            store_row(&weight_view[0, 0], n, Vector(1 - u, u * v, u * (1 - v)))
    return cells, weights


cdef inline int count_below(const double* values, int count, double limit) noexcept nogil:
    cdef int k, below_count = 0
    for k in range(count):
        below_count += values[k] < limit
    return below_count


def interpolate_values(
    const floating[:, :] values, const int[:, ::1] corners, const double[:, ::1] weights
):
    """Interpolate `values` (V, C) at vertex indices `corners` (n, 3) with `weights` (n, 3)."""
    result = np.empty((len(corners), values.shape[1]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t n, column, corner
    with nogil:
        for n in range(corners.shape[0]):
            for corner in range(3):
                prefetch(
                    &values[corners[min(n + PREFETCH_DISTANCE, corners.shape[0] - 1), corner], 0]
                )
            for column in range(values.shape[1]):
                out[n, column] = (
                    weights[n, 0] * values[corners[n, 0], column]
                    + weights[n, 1] * values[corners[n, 1], column]
                    + weights[n, 2] * values[corners[n, 2], column]
                )
    return result


def compute_face_normals(const double[:, ::1] vertices, const int[:, ::1] faces):
    """Return the unit normals (n, 3) of `faces`. A degenerate face has a zero normal."""
    result = np.empty((len(faces), 3))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t face
    with nogil:
        for face in range(faces.shape[0]):
            store_row(
                &out[0, 0], face, normalise(compute_face_cross(&vertices[0, 0], &faces[face, 0]))
            )
    return result
