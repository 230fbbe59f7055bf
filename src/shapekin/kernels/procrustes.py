"""Least-squares transforms from second moments, for use inside other kernels."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.kernels.jit import kernel
from shapekin.kernels.rotation import best_rotation

RIGID, SIMILARITY, AFFINE = range(3)


@kernel
def solve_procrustes(
    cross: Floats,
    centroids: Floats,
    source_variance: float,
    target_variance: float,
    transform: Floats,
) -> float:
    """Fill the top rows of `transform` (4, 4) with the best map from a source to a target.

    `cross` (3, 3) is the covariance of target and source, and `centroids` (2, 3) are the source's
    and the target's. The scale, which is returned, is 1 if both variances are 0. Given
    `source_variance`, it minimises the residual. Given `target_variance`, it makes the residual
    orthogonal to the target, so that a mean of aligned shapes does not shrink.
    """
    rotation = np.empty((3, 3))
    inner_product = best_rotation(cross, rotation)
    scale = 1.0
    if source_variance > 0:
        scale = inner_product / source_variance
    elif target_variance > 0:
        scale = target_variance / inner_product
    _compose_transform(rotation, scale, centroids, transform)
    return scale


@kernel
def update_pose(points: Floats, mass: Floats, pull: Floats, kind: int, transform: Floats) -> None:
    """Update `transform` (4, 4) in place, by the M-step of a Gaussian mixture on `points` (3, M).

    `mass` (M,) and `pull` (3, M) are the responsibilities and the weighted residuals at the current
    `transform`. What they leave undetermined, such as a flat shape's thickness, does not change.
    """
    centroids, covariance, cross = np.zeros((2, 3)), np.empty((3, 3)), np.empty((3, 3))
    centre = centroids[0]
    total = 0.0
    for j in range(len(mass)):
        total += mass[j]
    if total <= 0:
        return
    for a in range(3):
        point_sum = pull_sum = 0.0
        for j in range(len(mass)):
            point_sum += mass[j] * points[a, j]
            pull_sum += pull[a, j]
        centre[a], centroids[1, a] = point_sum / total, pull_sum / total + transform[a, 3]
    for a in range(3):
        for b in range(3):
            point_sum = pull_sum = 0.0
            for j in range(len(mass)):
                point_sum += mass[j] * (points[a, j] - centre[a]) * (points[b, j] - centre[b])
                pull_sum += pull[a, j] * (points[b, j] - centre[b])
            covariance[a, b], cross[a, b] = point_sum / total, pull_sum / total
    damping = 1e-7 * (covariance[0, 0] + covariance[1, 1] + covariance[2, 2]) + 1e-9
    for a in range(3):
        covariance[a, a] += damping
    for a in range(3):
        for b in range(3):
            centroids[1, a] += transform[a, b] * centre[b]
            for c in range(3):
                cross[a, b] += transform[a, c] * covariance[c, b]
    if kind == AFFINE:
        _solve_affine(cross, covariance, centroids, transform)
    else:
        variance = covariance[0, 0] + covariance[1, 1] + covariance[2, 2]
        solve_procrustes(cross, centroids, variance if kind == SIMILARITY else 0.0, 0.0, transform)


@kernel
def _solve_affine(cross: Floats, covariance: Floats, centroids: Floats, transform: Floats) -> None:
    """Fill `transform` with `cross` times the inverse of `covariance`, by Cramer's rule."""
    linear, triple_determinant = np.zeros((3, 3)), 0.0
    for b in range(3):
        i, j = (b + 1) % 3, (b + 2) % 3
        for c in range(3):
            k, m = (c + 1) % 3, (c + 2) % 3
            cofactor = covariance[i, k] * covariance[j, m] - covariance[i, m] * covariance[j, k]
            triple_determinant += cofactor * covariance[b, c]
            for a in range(3):
                linear[a, b] += cross[a, c] * cofactor
    _compose_transform(linear, 3 / triple_determinant, centroids, transform)


@kernel
def _compose_transform(linear: Floats, scale: float, centroids: Floats, transform: Floats) -> None:
    for a in range(3):
        transform[a, 3] = centroids[1, a]
        for b in range(3):
            transform[a, b] = scale * linear[a, b]
            transform[a, 3] -= transform[a, b] * centroids[0, b]
