"""Repulsion between particles: the gradient of the entropy of their Parzen density.

A pair at distance d has q = w · exp(-d² / 2σ²), where w measures the agreement of its normals. A
particle has density S = 1 + Σq, and the energy is σ² Σ log S. Arrays are float32, laid out for a
neighbour table (K, M).
"""

import math

from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.kernels.gaussian import falloff
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes import LANES, dot, filled, gather, load, only_where, store, vectors
from shapekin.kernels.neighbours import check_table, pack_records


@kernel
def pair_strengths(
    points: Floats, normals: Floats, table: Indices, rates: Floats, sparseness: Floats, out: Floats
) -> float:
    """Fill `out` (K, M) with the pair weights w · (1 / Sᵢ + 1 / Sⱼ), and return the mean of log S.

    `points` (3, M) have unit `normals` (3, M), and `table` (K, M) is their `neighbour_table`.
    w = clip(1 + nᵢ · nⱼ, 0, 1) falls to 0 for opposite normals. S = 1 + Σ w · exp(-rate · d²) is a
    particle's Parzen density, over its neighbours at distances d. `rates` (M,) holds 1 / 2σ², and
    `sparseness` (M,) receives 1 / S. Arrays must be C-contiguous, and floats float32.
    """
    check_table(table, points)
    has_equal_lengths = len(rates) == len(sparseness) == normals.shape[1] == table.shape[1]
    if not has_equal_lengths or len(normals) < 3 or out.shape != table.shape:
        raise ValueError("normals must be (3, M), rates and sparseness (M,), and out (K, M)")
    inverse_densities, particle_count = sparseness, len(rates)
    point_records, normal_records = pack_records(points), pack_records(normals)
    for i in range(0, particle_count, LANES):
        point, normal, rate, density = load(points, i), load(normals, i), load(rates, i), filled(1)
        for k in range(len(table)):
            agreement = min(max(1 + dot(normal, gather(normal_records, table, k, i)[0]), 0), 1)
            offset = point - gather(point_records, table, k, i)[0]
            squared_distance = dot(offset, offset)
            density += only_where(
                squared_distance > 0, agreement * falloff(rate * squared_distance)
            )
            store(agreement, out, k, i)
        store(1 / density, inverse_densities, i)
    energy, product = 0.0, 1.0
    for i in range(particle_count):
        point_records[i, 3] = inverse_densities[i]
        product *= inverse_densities[i]
        if product < 1e-200 or i == particle_count - 1:  # one log per batch of factors
            energy, product = energy - math.log(product), 1.0
    for i in range(0, particle_count, LANES):
        for k in range(len(table)):
            inverse_sum = load(inverse_densities, i) + gather(point_records, table, k, i)[1]
            store(load(out, k, i) * inverse_sum, out, k, i)
    return energy / particle_count


@kernel
def repel(
    points: Floats,
    table: Indices,
    rates: Floats,
    strengths: Floats,
    core: float32,
    springs: Floats,
    push: Floats,
    stretch: Floats,
) -> None:
    """Fill `push` (3, M) with the repulsion forces, and `stretch` (3, M) with a graph Laplacian.

    Let d be the offset of one of `points` (3, M) from a neighbour in `table` (K, M), and
    g = exp(-rate · d²), with `rates` (M,) holding 1 / 2σ². Summed over the neighbours:

        push = Σ strength · (g + core · g⁴) · d
        stretch = Σ spring · d

    With `strengths` (K, M) from `pair_strengths` and `core` = 0, `push` is the negative gradient of
    the energy σ² Σ log S. `core` weights a second Gaussian, half as wide, that keeps particles
    apart under strong compression. `springs` (K, M) holds the Laplacian's edge weights. Both sums
    share one pass because gathering d is the main cost. Arrays must be C-contiguous, and floats
    float32.
    """
    check_table(table, points)
    if not (table.shape == strengths.shape == springs.shape and len(rates) == table.shape[1]):
        raise ValueError("strengths and springs must be (K, M), and rates (M,)")
    if not push.shape == stretch.shape == (3, len(rates)):
        raise ValueError("push and stretch must be (3, M)")
    point_records = pack_records(points)
    for i in range(0, len(rates), LANES):
        point, rate = load(points, i), load(rates, i)
        force = laplacian = vectors(0, 0, 0)
        for k in range(len(table)):
            offset = point - gather(point_records, table, k, i)[0]
            g = falloff(rate * dot(offset, offset))
            force += load(strengths, k, i) * (g + core * (g * g) * (g * g)) * offset
            laplacian += load(springs, k, i) * offset
        store(force, push, i)
        store(laplacian, stretch, i)
