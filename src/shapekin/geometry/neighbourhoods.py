"""Nearest-neighbour queries that use normals to separate the two sides of a thin plate."""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import unit

OPPOSED = -0.5
"""Two points whose normals have a cosine below this lie on opposite sides of a thin plate."""

_FAN_SIZE = 6
_MAX_BRUTE_FORCE_QUERIES = 64
"""Up to this many queries, a brute-force search is faster than building a k-d tree."""


def nearest_keys(keys: Floats, queries: Floats) -> Indices:
    """Return the index (m,) of the nearest row of `keys` (n, d) to each row of `queries` (m, d)."""
    if len(queries) > _MAX_BRUTE_FORCE_QUERIES:
        return KDTree(keys, leafsize=32).query(queries)[1]
    keys, queries = keys - keys[0], queries - keys[0]
    return (0.5 * np.einsum("ij,ij->i", keys, keys) - queries @ keys.T).argmin(axis=1)


def fan_triangles(points: Floats, normals: Floats) -> Indices:
    """Return triangles (T, 3) from a fan around each of `points` (n, 3) with unit `normals` (n, 3).

    A fan joins a point to six near neighbours, preferring those whose normals agree with its own.
    Triangles are counter-clockwise about the normal. Slivers and duplicates are removed, but
    triangles may overlap. The result is empty for six points or fewer.
    """
    if len(points) <= _FAN_SIZE:
        return np.empty((0, 3), np.intp)
    points, rows = np.ascontiguousarray(points), np.arange(len(points))[:, None]
    neighbours = (
        KDTree(points).query(points, min(2 * _FAN_SIZE, len(points)))[1][:, 1:].astype(np.intp)
    )
    is_opposed = np.einsum("ijk,ik->ij", normals[neighbours], normals) < 0
    neighbours = neighbours[rows, np.argsort(is_opposed, axis=1, kind="stable")[:, :_FAN_SIZE]]
    offsets = points[neighbours] - points[:, None]
    tangents = unit(np.cross(normals, offsets[:, 0]))
    angles = np.arctan2(
        np.einsum("ijk,ik->ij", offsets, tangents),
        np.einsum("ijk,ik->ij", offsets, np.cross(tangents, normals)),
    )
    fans = neighbours[rows, np.argsort(angles, axis=1)]
    triangles = np.stack(np.broadcast_arrays(rows, fans, np.roll(fans, -1, 1)), -1).reshape(-1, 3)
    corners = points[triangles]
    edges = corners - np.roll(corners, 1, axis=1)
    # Remove slivers, which flip too easily. Twice the area projected along the normal, over the
    # squared longest edge, is 0.87 for an equilateral triangle in the tangent plane.
    twice_areas = np.einsum(
        "ij,ij->i", np.cross(edges[:, 0], edges[:, 1]), normals[triangles[:, 0]]
    )
    triangles = triangles[twice_areas > 0.4 * (edges**2).sum(axis=2).max(axis=1)]
    keys = np.sort(triangles, axis=1) @ len(points) ** np.arange(3)
    return triangles[np.unique(keys, return_index=True)[1]]


def nearest_on_same_side(
    points: Floats, normals: Floats, places: Floats, facing: Floats
) -> tuple[Floats, Indices]:
    """Return the distance (m,) and index (m,) of each query's nearest point on the same side.

    `points` (n, 3) have unit `normals` (n, 3). `places` (m, 3) are the query points and `facing`
    (m, 3) their unit normals. A point is skipped if the cosine of the two normals is below
    `OPPOSED`. If the eight nearest points are all skipped, the eighth is returned.
    """
    queries, query_normals = places, facing
    tree = KDTree(np.ascontiguousarray(points))
    distances, nearest = tree.query(np.ascontiguousarray(queries))
    opposed_rows = np.flatnonzero(
        np.einsum("ij,ij->i", normals.take(nearest, 0), query_normals) < OPPOSED
    )
    if len(opposed_rows) and len(points) > 1:
        candidate_distances, candidates = tree.query(queries[opposed_rows], min(8, len(points)))
        is_same_side = (
            np.einsum("ijk,ik->ij", normals.take(candidates, 0), query_normals[opposed_rows])
            >= OPPOSED
        )
        is_same_side[:, -1] = True
        first_match = np.arange(len(opposed_rows)), is_same_side.argmax(axis=1)
        distances[opposed_rows] = candidate_distances[first_match]
        nearest[opposed_rows] = candidates[first_match]
    return distances, nearest
