"""Outlier detection for point clouds.

Only isolated points are candidates. They may also be a sparsely sampled region of the shape. Such
a region is thin and extends from the boundary of the dense region, whereas noise is volumetric and
also occurs above the interior of the dense region.
"""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices, Mask
from shapekin.kernels.tiles import tree_order

_NEIGHBOUR_COUNT = 8
_MIN_POINTS = 64
_SMOOTHING_ITERATIONS = 30

_ISOLATION_RATIO = 2.0
"""A point is isolated if its neighbourhood radius exceeds this multiple of the typical one."""

_MAX_RELATIVE_DISTANCE = 10.0
"""The maximum distance of a sparse region from the dense region, relative to the latter's size."""

_MAX_THICKNESS, _MAX_THICKNESS_AT_BOUNDARY, _MAX_THICKNESS_WITHOUT_NOISE = 0.13, 0.185, 0.24
"""Limits on a neighbourhood's thickness relative to its radius. Noise has about 0.23."""


def find_outlier_points(points: Floats) -> Mask:
    """Return the mask (n,) of the `points` (n, 3) that are isolated and lie on no surface."""
    is_outlier = np.zeros(len(points), bool)
    if len(points) < _MIN_POINTS:
        return is_outlier
    tree = KDTree(points)
    isolated_indices = _find_isolated_points(points, tree)
    is_outlier[isolated_indices] = True
    if len(isolated_indices) > _NEIGHBOUR_COUNT:
        is_outlier[isolated_indices] = ~_is_in_sparse_region(
            points[isolated_indices], points[~is_outlier]
        )
    if is_outlier.any():
        is_outlier[is_outlier] = ~_is_surrounded_in_plane(
            points[is_outlier], points, tree, is_outlier
        )
    return is_outlier


def _find_isolated_points(points: Floats, tree: KDTree) -> Indices:
    def compute_radii(queries: Floats) -> Floats:
        return tree.query(queries, _NEIGHBOUR_COUNT + 1)[0][:, -1]

    samples = points[np.random.default_rng(0).integers(len(points), size=512)]
    max_radius = _ISOLATION_RATIO * float(np.quantile(compute_radii(samples), 0.8))
    candidates = (
        _find_isolation_candidates(points, max_radius) if max_radius else np.empty(0, np.intp)
    )
    return (
        candidates[compute_radii(points[candidates]) > max_radius]
        if len(candidates)
        else candidates
    )


def _find_isolation_candidates(points: Floats, max_radius: float) -> Indices:
    """Return the indices of the points that may have too few neighbours within `max_radius`.

    A point with enough neighbours among those adjacent in k-d tree order needs no tree query.
    """
    order = tree_order(points.T, _NEIGHBOUR_COUNT)
    coordinates = np.ascontiguousarray(
        ((points.take(order, axis=0) - points[0]) / max_radius).T, np.float32
    )
    neighbour_counts = np.zeros(len(points), np.uint8)
    for shift in range(1, 3 * _NEIGHBOUR_COUNT):
        differences = coordinates[:, shift:] - coordinates[:, :-shift]
        is_neighbour = np.einsum("ai,ai->i", differences, differences) < 0.99
        neighbour_counts[shift:] += is_neighbour
        neighbour_counts[:-shift] += is_neighbour
    return order[neighbour_counts < _NEIGHBOUR_COUNT]


def _is_surrounded_in_plane(
    queries: Floats, points: Floats, tree: KDTree, is_ignored: Mask
) -> Mask:
    """Return whether the neighbours of each of `queries` (n, 3) surround it in a plane."""
    distances, nearest = tree.query(queries, _NEIGHBOUR_COUNT, mask=is_ignored)
    offsets = _compute_scaled_offsets(queries, points[nearest], distances)
    return (_compute_thickness(offsets) < _MAX_THICKNESS) & (
        np.linalg.norm(offsets.mean(axis=1), axis=1) < 0.75
    )


def _is_in_sparse_region(isolated: Floats, dense: Floats) -> Mask:
    """Return whether each of the `isolated` points (n, 3) lies in a thin layer of such points."""
    distances, nearest = KDTree(isolated).query(isolated, _NEIGHBOUR_COUNT + 1)
    neighbours, radii = isolated[nearest], distances[:, -1]
    tree = KDTree(dense)
    dense_distances, nearest_dense = tree.query(isolated)
    thickness = _compute_thickness(
        _compute_scaled_offsets(neighbours.mean(axis=1), neighbours, distances)
    )
    is_beyond_boundary = _is_on_boundary(dense[nearest_dense], dense, tree)
    has_noise = is_beyond_boundary.mean() <= 0.85  # noise also projects onto the dense interior
    boundary_threshold = _MAX_THICKNESS_AT_BOUNDARY if has_noise else _MAX_THICKNESS_WITHOUT_NOISE
    margin = np.where(is_beyond_boundary, boundary_threshold, _MAX_THICKNESS) - thickness
    # A single neighbourhood is a noisy estimate, so average the margin over mutual neighbours.
    is_mutual = distances <= radii[nearest]
    for _ in range(_SMOOTHING_ITERATIONS):
        margin = (margin[nearest] * is_mutual).sum(axis=1) / is_mutual.sum(axis=1)
    is_local_outlier = radii > _ISOLATION_RATIO * np.median(radii[nearest], axis=1)
    return (
        (margin > 0)
        & ~is_local_outlier
        & (dense_distances < _MAX_RELATIVE_DISTANCE * np.ptp(dense, axis=0).max())
    )


def _is_on_boundary(queries: Floats, points: Floats, tree: KDTree) -> Mask:
    """Return whether the neighbours of each query lie mostly to one side in its tangent plane."""
    distances, nearest = tree.query(queries, 4 * _NEIGHBOUR_COUNT)
    offsets = _compute_scaled_offsets(queries, points[nearest], distances)
    tangents = np.linalg.eigh(offsets.mT @ offsets)[1][..., 1:]
    return np.linalg.norm(offsets.mean(axis=1, keepdims=True) @ tangents, axis=(1, 2)) > 0.25


def _compute_scaled_offsets(centres: Floats, neighbours: Floats, distances: Floats) -> Floats:
    """Return `neighbours` (n, k, 3) minus `centres`, divided by the largest `distances` (n, k)."""
    radii = distances[:, -1, None, None]
    return (neighbours - centres[:, None]) / np.where(radii > 0, radii, 1)


def _compute_thickness(offsets: Floats) -> Floats:
    """Return the RMS (n,) of `offsets` (n, k, 3) along their smallest principal axis."""
    return np.sqrt(np.abs(np.linalg.eigvalsh(offsets.mT @ offsets / offsets.shape[1])[:, 0]))
