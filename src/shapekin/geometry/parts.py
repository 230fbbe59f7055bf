"""Multi-part shapes, whose points (3, M) are stored in one contiguous column range per part."""

from collections.abc import Sequence

import numpy as np

from shapekin.arrays import Floats, Indices, slices
from shapekin.kernels.mixture import Mixture, Sums
from shapekin.kernels.tiles import tree_order


def part_sums(
    mixtures: Sequence[Mixture],
    parts: Sequence[slice],
    centres: Floats,
    sigma: float,
    floor: float,
    normals: Floats | None,
    bend: float,
) -> Sums:
    """Run `Mixture.sums` on each part, and return the combined sums for all M centres.

    `mixtures[k]` is matched only to the columns `parts[k]` of `centres` (3, M) and `normals`
    (3, M). `sigma`, `floor` (the outlier term) and `bend` (the weight of the normal term) are
    passed on unchanged.
    """
    results = [
        mixture.sums(
            centres[:, part], sigma, floor, None if normals is None else normals[:, part], bend
        )
        for mixture, part in zip(mixtures, parts, strict=True)
    ]
    if len(results) == 1:
        return results[0]
    masses, residual_sums, normal_sums, energies, squared_errors = zip(*results, strict=True)
    return Sums(
        np.hstack(masses),
        np.hstack(residual_sums),
        np.hstack(normal_sums),
        sum(energies),
        sum(squared_errors),
    )


def part_order(points: Floats, counts: Sequence[int]) -> Indices:
    """Return a permutation (M,) that applies `tree_order` within each part of `points` (3, M).

    `counts` holds the number of points in each part.
    """
    return np.concatenate([tree_order(points[:, part]) + part.start for part in slices(counts)])
