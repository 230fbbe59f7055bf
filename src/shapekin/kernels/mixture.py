"""The E-step of a truncated Gaussian mixture: fixed data points against moving centres.

The responsibilities are summed without being stored. `Mixture` defines the symbols.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.kernels.gaussian import falloff
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes import (
    add_totals,
    bits,
    dot,
    filled,
    load,
    only_where,
    store,
    total,
    vectors,
)
from shapekin.kernels.tiles import TILE, TileNeighbourLists, boxes_of

MAX_EXPONENT = 9.0
"""Pairs with a larger x are omitted. If floor is 0, x is relative to the nearest centre."""


class Sums(NamedTuple):
    """The sufficient statistics of an E-step, for M centres. `Mixture` defines the symbols.

    - `mass` (M,): Σ aγ, each centre's total responsibility.
    - `pull` (3, M): Σ aγ (s - m), each centre's weighted sum of residuals.
    - `facing` (3, M): Σ aγ n, each centre's weighted sum of data normals; zero if bend is 0.
    - `energy`: -Σ a log(floor + Σ exp(-x)), the unnormalised negative log-likelihood.
    - `spread`: Σ aγ |s - m|², the weighted sum of squared residuals over all pairs.
    """

    mass: Floats
    pull: Floats
    facing: Floats
    energy: float
    spread: float


class Mixture:
    """The data of a Gaussian mixture: `points` (3, n), `weights` (n,), optional `normals` (3, n).

    A point with position s, normal n and weight a belongs to the centre with position m and normal
    u with probability γ = exp(-x) / (floor + Σ exp(-x)), where the sum is over all centres and
    x = |s - m|² / 2σ² + bend · (|n|² - n · u). Normals are unit or zero vectors.

    Points and centres may be in any order, but `tree_order` is fastest. Neighbour lists are cached
    between calls; results are bit-identical with or without them. An instance is not thread-safe.
    """

    def __init__(self, points: Floats, weights: Floats, normals: Floats | None = None) -> None:
        point_count = points.shape[1]
        self._origin = points.mean(axis=1, keepdims=True)
        # Rows 0-2: position; 3-5: normal; 6: weight; 7: an offset that is subtracted from x.
        self._data = data = np.zeros((8, point_count + -point_count % TILE), float32)
        data[:3, :point_count], data[6, :point_count] = points - self._origin, weights
        if normals is not None:
            data[3:6, :point_count] = normals
        data[:6, point_count:] = data[:6, point_count - 1 : point_count]
        self._boxes = boxes_of(data[:3])
        self._neighbour_lists = TileNeighbourLists(self._boxes)

    def sums(
        self,
        centres: Floats,
        sigma: float,
        floor: float = 0.0,
        normals: Floats | None = None,
        bend: float = 0.0,
    ) -> Sums:
        """Run an E-step for Gaussians of standard deviation `sigma` at `centres` (3, M).

        `floor` is the uniform outlier term. `bend` is the weight of the normal term, and is ignored
        unless the centres have `normals` (3, M).
        """
        if centres.ndim != 2 or not centres.size:
            raise ValueError(f"centres must be (3, M) with M >= 1, got {centres.shape}")
        centre_data = np.empty((6, centres.shape[1]), float32)
        np.subtract(centres, self._origin, out=centre_data[:3], casting="same_kind")
        centre_data[3:], normal_weight = (0, 0.0) if normals is None else (normals, bend)
        rate, data = 0.5 / sigma**2, self._data
        if floor:
            data[7] = 0
            cutoff_radii = np.full(len(self._boxes), (MAX_EXPONENT / rate) ** 0.5, float32)
        else:  # subtract the nearest centre's x, or a distant point would give 0 / 0
            distances, nearest = KDTree(centre_data[:3].T.copy()).query(data[:3].T.copy())
            normal_mismatch = (data[3:6] * (data[3:6] - centre_data[3:, nearest])).sum(axis=0)
            data[7] = rate * distances**2 + normal_weight * normal_mismatch
            cutoff_radii = np.sqrt(
                (MAX_EXPONENT + data[7].reshape(-1, TILE).max(axis=1)) / float32(rate)
            )
        centre_boxes, out = boxes_of(centre_data[:3]), np.empty((7, centres.shape[1]))
        spans, tiles = self._neighbour_lists.update_lists(centre_boxes, cutoff_radii)
        densities = np.empty(data.shape[1], float32)
        squared_error = _accumulate_sums(
            data, self._boxes, cutoff_radii, centre_data, centre_boxes, spans, tiles,
            float32(rate), float32(normal_weight), float32(floor), densities, out,
        )  # fmt: skip
        energy = (data[6] * (data[7] - np.log(densities))).sum(dtype=np.float64)
        return Sums(out[0], out[1:4], out[4:], float(energy), squared_error)


@kernel
def _accumulate_sums(
    data: Floats,
    boxes: Floats,
    cutoff_radii: Floats,
    centres: Floats,
    centre_boxes: Floats,
    spans: Indices,
    tiles: Indices,
    rate: float32,
    normal_weight: float32,
    outlier_density: float32,
    densities: Floats,
    out: Floats,
) -> float:
    """Fill `out` (7, M) with the `mass`, `pull` and `facing` of `Sums`, and return its `spread`.

    `centres` (6, M) holds positions, then normals. `densities` receives the denominator of γ.
    """
    points, normals, centre_count = data[:3], data[3:6], centres.shape[1]
    capacity, squared_error = TILE, 0.0
    for tile in range(len(spans)):
        capacity = max(capacity, TILE * (spans[tile, 1] - spans[tile, 0] + 1))
    candidates, weights = np.empty(capacity, np.uint32), np.empty((capacity, TILE), float32)
    residual_sums = np.zeros((centre_count, 4), float32)
    normal_sums = np.zeros((centre_count, 4), float32)
    for tile in range(len(boxes)):
        # Each lane is one point of this tile. A candidate centre is active if it is within the
        # cutoff of at least one lane.
        neighbour_tiles = tiles[spans[tile, 0] : spans[tile, 1]]
        candidate_count = _find_centres_near_box(
            boxes[tile], cutoff_radii[tile], centres, centre_boxes, neighbour_tiles, candidates
        )
        start, active_count = tile * TILE, 0
        point, normal = load(points, start), load(normals, start)
        scaled_normal = normal_weight * normal
        base_exponent = normal_weight * dot(normal, normal) - load(data, 7, start)
        for k in range(candidate_count):
            j = candidates[k]
            residual = point - vectors(centres[0, j], centres[1, j], centres[2, j])
            exponent = base_exponent - dot(
                scaled_normal, vectors(centres[3, j], centres[4, j], centres[5, j])
            )
            exponent += rate * dot(residual, residual)
            candidates[np.uint32(active_count)] = j
            store(exponent, weights, active_count, 0)
            active_count += bits(exponent < MAX_EXPONENT) != 0
        density = filled(outlier_density)
        for k in range(active_count):
            exponent = load(weights, k, 0)
            weight = only_where(exponent < MAX_EXPONENT, falloff(exponent))
            store(weight, weights, k, 0)
            density += weight
        density = max(density, 1e-30)
        normaliser, tile_error = load(data, 6, start) / density, filled(0)
        for k in range(active_count):
            j, weight = candidates[k], normaliser * load(weights, k, 0)
            residual = point - vectors(centres[0, j], centres[1, j], centres[2, j])
            tile_error += dot(weight * residual, residual)
            add_totals(weight * residual, weight, residual_sums, j)
            if normal_weight:
                add_totals(weight * normal, weight, normal_sums, j)
        store(density, densities, start)
        squared_error += total(tile_error)
    for j in range(centre_count):
        out[0, j] = residual_sums[j, 3]
        for axis in range(3):
            out[1 + axis, j], out[4 + axis, j] = residual_sums[j, axis], normal_sums[j, axis]
    return squared_error


@inlined
def _find_centres_near_box(
    box: Floats,
    radius: float32,
    centres: Floats,
    centre_boxes: Floats,
    tiles: Indices,
    out: Indices,
) -> int:
    """Write to `out` the centres in `tiles` within `radius` of `box`, and return their count."""
    midpoint, half_widths = vectors(box[0], box[1], box[2]), vectors(box[3], box[4], box[5])
    match_count, centre_count = np.uint64(0), centres.shape[1]
    for tile in tiles:
        squared_distance = float32(0)
        for axis in range(3):
            separation = abs(centre_boxes[tile, axis] - box[axis]) - box[3 + axis]
            squared_distance += max(separation - centre_boxes[tile, 3 + axis], float32(0)) ** 2
        if squared_distance < radius * radius:
            start = tile * TILE
            offset = load(centres, start) - midpoint
            gap = max(max(offset, 0 - offset) - half_widths, 0)
            match_bits = bits(dot(gap, gap) < radius * radius) & (
                (1 << min(centre_count - start, TILE)) - 1
            )
            for lane in range(TILE):
                out[match_count] = start + lane
                match_count += np.uint64(match_bits >> lane & 1)
    return int(match_count)
