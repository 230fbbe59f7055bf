"""Neighbour tables: (K, M) uint32, where row k holds each point's k-th nearest other point.

A missing neighbour is padded with the point's own index, which has zero offset and no effect.
"""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes import LANES, gather, load, store


def neighbour_table(points: Floats, count: int) -> Indices:
    """Return the `count` nearest neighbours of each of `points` (M, d), as (count, M) uint32.

    Row k holds the index of each point's k-th nearest other point, or its own index if it has too
    few neighbours.
    """
    points = np.ascontiguousarray(points)
    indices = KDTree(points).query(points, count + 1)[1].T[1:]
    return np.where(indices < len(points), indices, np.arange(len(points), dtype=np.uint32)).copy()


@kernel
def check_table(table: Indices, vectors: Floats) -> None:
    """Raise ValueError unless `table` (K, M) indexes `vectors` (3, M). `gather` does not check."""
    if len(vectors) < 3 or vectors.shape[1] != table.shape[1]:
        raise ValueError("vectors must be (3, M) for a neighbour table (K, M)")
    max_index = np.uint32(0)
    for k in range(len(table)):
        for i in range(table.shape[1]):
            max_index = np.uint32(max(max_index, np.uint32(table[k, i])))
    if table.size and max_index >= table.shape[1]:
        raise ValueError("a neighbour table (K, M) must hold indices from 0 to M - 1")


@kernel
def pack_records(vectors: Floats) -> Floats:
    """Return `vectors[:3]` (3, M) as zero-padded records (M, 4), the layout that `gather` reads."""
    out = np.empty((vectors.shape[1], 4), np.float32)
    for i in range(len(out)):
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = vectors[0, i], vectors[1, i], vectors[2, i], 0
    return out


@kernel
def add_laplacian(vectors: Floats, table: Indices, weights: Floats, out: Floats) -> None:
    """Add the weighted graph Laplacian of `vectors` (3, M) to `out` (3, M).

    out[:, i] += Σ_k weights[k, i] · (vectors[:, i] - vectors[:, table[k, i]]), where `table` (K, M)
    is a `neighbour_table` and `weights` is (K, M). Arrays must be C-contiguous, and floats float32.
    """
    check_table(table, vectors)
    if weights.shape != table.shape or len(out) < 3 or out.shape[1] != table.shape[1]:
        raise ValueError("weights must be (K, M) and out (3, M), for a neighbour table (K, M)")
    records = pack_records(vectors)
    for i in range(0, table.shape[1], LANES):
        vector, total = load(vectors, i), load(out, i)
        for k in range(len(table)):
            total += load(weights, k, i) * (vector - gather(records, table, k, i)[0])
        store(total, out, i)
