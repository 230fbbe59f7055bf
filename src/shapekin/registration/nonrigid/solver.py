"""The linear system of a Gauss-Newton step: 3 × 3 blocks, plus membrane and bending stiffness."""

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes.quads import accumulate_quad, load_quad, store_quad, sum_lanes
from shapekin.registration.nonrigid.algebra import (
    TINY,
    add_scaled,
    apply_matrix,
    get_zero,
    invert_transposed,
    load_matrix,
    make_diagonal,
    store_matrix,
)
from shapekin.registration.nonrigid.graph import DEGREE, compute_laplacian


@kernel
def solve_step(
    graph: Indices,
    hessians: Floats,
    forces: Floats,
    strain: Floats,
    membrane: float32,
    bending: float32,
    iteration_count: int,
) -> Floats:
    """Solve (H + K L) x = `forces` - K `strain`, where K = `membrane` + `bending` L.

    L is the Laplacian of `graph`, and H is block diagonal with `hessians` (V, 3, 4). The method is
    conjugate gradients with a block Jacobi preconditioner. Coarser levels have already solved for
    the low frequencies, on which it converges slowly.
    """
    count = len(graph)
    inverses = np.empty_like(hessians)
    step, residual, direction = np.zeros_like(forces), np.empty_like(forces), np.empty_like(forces)
    scratch, product = np.empty_like(forces), np.empty_like(forces)
    total = get_zero()
    for row in range(count):
        degree = float32(graph[row, DEGREE])
        diagonal = degree * (membrane + bending * (degree + float32(1)))
        inverse = invert_transposed(
            add_scaled(load_matrix(hessians, row), diagonal, make_diagonal(1))
        )
        store_matrix(inverses, row, inverse)
        force = load_quad(forces, row) - membrane * load_quad(strain, row)
        force -= bending * compute_laplacian(graph, strain, row)
        preconditioned = apply_matrix(inverse, force)
        store_quad(residual, row, force)
        store_quad(direction, row, preconditioned)
        total += force * preconditioned
    norm = sum_lanes(total)
    for _ in range(iteration_count):
        for row in range(count):
            store_quad(scratch, row, compute_laplacian(graph, direction, row))
        total = get_zero()
        for row in range(count):
            vector = load_quad(direction, row)
            value = apply_matrix(load_matrix(hessians, row), vector) + membrane * load_quad(
                scratch, row
            )
            if bending:
                value += bending * compute_laplacian(graph, scratch, row)
            store_quad(product, row, value)
            total += value * vector
        length, total = norm / (sum_lanes(total) + TINY), get_zero()
        for row in range(count):
            accumulate_quad(step, row, length * load_quad(direction, row))
            force = load_quad(residual, row) - length * load_quad(product, row)
            preconditioned = apply_matrix(load_matrix(inverses, row), force)
            store_quad(residual, row, force)
            store_quad(scratch, row, preconditioned)
            total += force * preconditioned
        ratio, norm = sum_lanes(total) / (norm + TINY), sum_lanes(total)
        for row in range(count):
            store_quad(direction, row, load_quad(scratch, row) + ratio * load_quad(direction, row))
    return step
