"""Nearest neighbours among particles, by position and normal."""

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.kernels.neighbours import neighbour_table

NEIGHBOUR_COUNT = 14
RING_SIZE = 6
"""The number of adjacent particles in a hexagonal packing: the first rows of a neighbour table."""
_NORMAL_LENGTH = 0.65
"""The length of the normal in a search key, in spacings."""


def make_neighbour_keys(points: Floats, normals: Floats, spacings: Floats) -> Floats:
    """Return search keys (M, 6) that append `normals` to `points` (3, M).

    The normals separate the two sides of a thin plate.
    """
    return np.vstack([points, _NORMAL_LENGTH * spacings * normals], dtype=np.float32).T


def find_particle_neighbours(
    points: Floats, normals: Floats, counts: tuple[int, ...], spacings: Floats
) -> Indices:
    """Return the neighbour table (K, M) of `points` (3, M), within parts of sizes `counts`."""
    keys = make_neighbour_keys(points, normals, spacings)
    starts = np.cumsum([0, *counts[:-1]], dtype=np.uint32)
    parts = zip(starts, np.split(keys, starts[1:]), strict=True)
    return np.hstack(
        [start + neighbour_table(part_keys, NEIGHBOUR_COUNT) for start, part_keys in parts]
    )
