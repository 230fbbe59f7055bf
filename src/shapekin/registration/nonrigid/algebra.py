"""3-vectors and 3 × 3 matrices as quads. A matrix is a tuple of its three columns."""

import numpy as np
from numpy import float32

from shapekin.arrays import Floats
from shapekin.kernels.jit import inlined
from shapekin.kernels.lanes.quads import (
    Quad,
    accumulate_quad,
    cross_product,
    load_quad,
    make_quad,
    store_quad,
    sum_lanes,
)

type Matrix = tuple[Quad, Quad, Quad]

TINY = float32(1e-30)


def pad_to_quads(vectors: Floats) -> Floats:
    """Return `vectors` (..., 3) as an array of quads (..., 4)."""
    quads = np.zeros((*vectors.shape[:-1], 4), float32)
    quads[..., :3] = vectors
    return quads


@inlined
def get_zero() -> Quad:
    return make_quad(0, 0, 0)


@inlined
def inner_product(first: Quad, second: Quad) -> float32:
    return sum_lanes(first * second)


@inlined
def normalise_quad(vector: Quad) -> Quad:
    return vector * (float32(1) / np.sqrt(sum_lanes(vector * vector) + TINY))


@inlined
def make_diagonal(value: float | float32) -> Matrix:
    return make_quad(value, 0, 0), make_quad(0, value, 0), make_quad(0, 0, value)


@inlined
def load_matrix(array: Floats, row: int) -> Matrix:
    return load_quad(array, 3 * row), load_quad(array, 3 * row + 1), load_quad(array, 3 * row + 2)


@inlined
def store_matrix(array: Floats, row: int, matrix: Matrix) -> None:
    store_quad(array, 3 * row, matrix[0])
    store_quad(array, 3 * row + 1, matrix[1])
    store_quad(array, 3 * row + 2, matrix[2])


@inlined
def accumulate_matrix(array: Floats, row: int, matrix: Matrix) -> None:
    accumulate_quad(array, 3 * row, matrix[0])
    accumulate_quad(array, 3 * row + 1, matrix[1])
    accumulate_quad(array, 3 * row + 2, matrix[2])


@inlined
def add_scaled(first: Matrix, factor: float | float32, second: Matrix) -> Matrix:
    """Return `first` + `factor` · `second`."""
    return (
        first[0] + factor * second[0],
        first[1] + factor * second[1],
        first[2] + factor * second[2],
    )


@inlined
def add_outer(matrix: Matrix, left: Quad, right: Quad) -> Matrix:
    """Return `matrix` + `left` · `right`ᵀ."""
    return matrix[0] + left * right[0], matrix[1] + left * right[1], matrix[2] + left * right[2]


@inlined
def apply_matrix(matrix: Matrix, vector: Quad) -> Quad:
    return matrix[0] * vector[0] + matrix[1] * vector[1] + matrix[2] * vector[2]


@inlined
def compose_matrices(first: Matrix, second: Matrix) -> Matrix:
    return (
        apply_matrix(first, second[0]),
        apply_matrix(first, second[1]),
        apply_matrix(first, second[2]),
    )


@inlined
def transpose_matrix(matrix: Matrix) -> Matrix:
    a, b, c = matrix
    return make_quad(a[0], b[0], c[0]), make_quad(a[1], b[1], c[1]), make_quad(a[2], b[2], c[2])


@inlined
def compute_squared_norm(matrix: Matrix) -> float32:
    return sum_lanes(matrix[0] * matrix[0] + matrix[1] * matrix[1] + matrix[2] * matrix[2])


@inlined
def compute_determinant(matrix: Matrix) -> float32:
    return inner_product(matrix[0], cross_product(matrix[1], matrix[2]))


@inlined
def invert_transposed(matrix: Matrix) -> Matrix:
    """Return the transpose of the inverse, which is the inverse if `matrix` is symmetric."""
    a, b, c = matrix
    first = cross_product(b, c)
    factor = float32(1) / (inner_product(a, first) + TINY)
    return factor * first, factor * cross_product(c, a), factor * cross_product(a, b)


@inlined
def extract_rotation(matrix: Matrix) -> Matrix:
    """Return the rotation of the polar decomposition, by Higham's scaled Newton iteration.

    A singular or reflecting `matrix` is first shifted towards the identity.
    """
    zero, identity = make_diagonal(0), make_diagonal(1)
    matrix = add_scaled(zero, float32(1) / np.sqrt(compute_squared_norm(matrix) + TINY), matrix)
    for _ in range(8):
        if compute_determinant(matrix) > 1e-3:
            break
        matrix = add_scaled(matrix, 0.15, identity)
    for _ in range(4):
        inverse = invert_transposed(matrix)
        scale = np.sqrt(np.sqrt(compute_squared_norm(inverse) / compute_squared_norm(matrix)))
        matrix = add_scaled(
            add_scaled(zero, float32(0.5) * scale, matrix), float32(0.5) / scale, inverse
        )
    return matrix
