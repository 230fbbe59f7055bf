"""Entropic optimal transport on a truncated Gaussian kernel, stored as a block-sparse matrix."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from shapekin.api import TILE, Floats, Indices, boxes_of, falloff, kernel

MAX_COST = 8.0
"""The truncation threshold: a pair with a larger cost exchanges no mass."""

_EPSILON = 1e-4
"""Added to each kernel sum, so that a point with no neighbours has a finite scaling."""


class Measure(NamedTuple):
    """`features` (6, n) are positions and normals in tree order, and `mass` is (n,).

    n is a multiple of `TILE`.
    """

    features: Floats
    mass: Floats


def make_measure(points: Floats, normals: Floats | None, mass: Floats) -> Measure:
    """Return the measure of `points` (3, n), padded with zero-mass copies of the last point."""
    point_count = len(mass)
    features = np.zeros((6, point_count + -point_count % TILE), float32)
    features[:3, :point_count] = points
    features[3:, :point_count] = 0 if normals is None else normals
    features[:, point_count:] = features[:, point_count - 1 : point_count]
    padded_mass = np.zeros(features.shape[1], float32)
    padded_mass[:point_count] = mass
    return Measure(features, padded_mass)


def solve_transport(
    source: Measure,
    target: Measure,
    blur: float,
    normal_weight: float,
    marginal_exponent: float,
    iteration_count: int,
) -> tuple[Floats, Floats]:
    """Return each source point's transported mass (n,) and mass-weighted displacement (3, n).

    A pair costs |x - y|² / 2 blur² + normal_weight |n - u|² / 2. A `marginal_exponent` of 1 gives
    balanced transport; below 1, the marginals are only penalised (Chizat et al. 2018).
    """
    scale = np.sqrt([0.5 / blur**2, 0.5 * normal_weight], dtype=float32).repeat(3)[:, None]
    x, y = source.features * scale, target.features * scale
    pairs = _find_tile_pairs(boxes_of(x[:3]), boxes_of(y[:3]))
    blocks = np.empty((len(pairs), TILE, TILE), float32)
    _fill_kernel_blocks(x, y, pairs, blocks)
    source_scaling, target_scaling = source.mass.copy(), target.mass.copy()
    row_sums, column_sums = np.empty_like(source_scaling), np.empty_like(target_scaling)
    power = float32(-marginal_exponent)
    for _ in range(iteration_count):
        _sum_over_sources(blocks, pairs, source_scaling, column_sums)
        target_scaling = target.mass * (column_sums + float32(_EPSILON)) ** power
        _sum_over_targets(blocks, pairs, target_scaling, row_sums)
        source_scaling = source.mass * (row_sums + float32(_EPSILON)) ** power
    position_sums = np.empty((3, len(source_scaling)), float32)
    for axis in range(3):
        weighted_positions = target_scaling * target.features[axis]
        _sum_over_targets(blocks, pairs, weighted_positions, position_sums[axis])
    displacement_sums = position_sums - row_sums * source.features[:3]
    return source_scaling * row_sums, source_scaling * displacement_sums


def _find_tile_pairs(source_boxes: Floats, target_boxes: Floats) -> Indices:
    """Return the tile pairs (B, 2) whose bounding boxes' squared distance is below `MAX_COST`."""
    a, b = source_boxes.T[:, :, None], target_boxes.T[:, None]
    gaps = np.maximum(np.abs(a[:3] - b[:3]) - a[3:] - b[3:], 0)
    return np.ascontiguousarray(np.argwhere((gaps * gaps).sum(axis=0) < MAX_COST), np.uint32)


@kernel
def _fill_kernel_blocks(x: Floats, y: Floats, pairs: Indices, blocks: Floats) -> None:
    # Store the costs first: one long loop of exponentials vectorises better than many short ones.
    for pair in range(len(pairs)):
        row, column = pairs[pair, 0] * TILE, pairs[pair, 1] * TILE
        for i in range(TILE):
            for j in range(TILE):
                cost = float32(0)
                for axis in range(6):
                    cost += (x[axis, np.uint64(row + i)] - y[axis, np.uint64(column + j)]) ** 2
                blocks[pair, i, j] = cost
    entries = blocks.reshape(-1)
    for k in range(len(entries)):
        entries[k] = falloff(entries[k]) if entries[k] < float32(MAX_COST) else float32(0)


@kernel
def _sum_over_sources(blocks: Floats, pairs: Indices, values: Floats, out: Floats) -> None:
    out[:] = 0
    for pair in range(len(pairs)):
        row, column = pairs[pair, 0] * TILE, pairs[pair, 1] * TILE
        for j in range(TILE):
            total = float32(0)
            for i in range(TILE):
                total += blocks[pair, i, j] * values[np.uint64(row + i)]
            out[np.uint64(column + j)] += total


@kernel
def _sum_over_targets(blocks: Floats, pairs: Indices, values: Floats, out: Floats) -> None:
    out[:] = 0
    for pair in range(len(pairs)):
        row, column = pairs[pair, 0] * TILE, pairs[pair, 1] * TILE
        for i in range(TILE):
            total = float32(0)
            for j in range(TILE):
                total += blocks[pair, i, j] * values[np.uint64(column + j)]
            out[np.uint64(row + i)] += total
