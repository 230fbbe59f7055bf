"""The affine pose of a nearly ellipsoidal shape.

An ellipsoid is invariant under a three-parameter family of affine maps, so only the shape's small
residual from the ellipsoid (its relief) determines the pose. Local registration does not find it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.sampling import make_fibonacci_directions
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import apply, matrix, nearest_rotations

_MAX_RESIDUAL = 0.15
"""A shape is no ellipsoid if its radial residual has a larger SD, as a fraction of the radius."""

_MIN_COST_RATIO = 1.5
"""A rotation must match this many times better than the identity."""

_MISMATCH_FLOOR = 0.25
"""As a fraction of the reference's variance. Smaller differences in mismatch are lookup error."""

_STRAIN_EXPONENT = 4

_GRID_RADIUS = 8
"""The reference's heights are tabulated in a grid with this many cells per unit length."""


@dataclass(frozen=True, eq=False)
class EllipsoidResidual:
    """`to_sphere` (4, 4) maps a shape to radii 1 + `heights` (n,) along `directions` (n, 3)."""

    to_sphere: Floats
    directions: Floats
    heights: Floats

    def interpolate_heights(self, directions: Floats) -> Floats:
        """Return the smoothed heights (m,) at the unit vectors `directions` (m, 3)."""
        weights = np.exp((directions @ self.directions.T - 1) * np.float32(60))
        return weights @ self.heights / (weights.sum(axis=1) + 1e-6)

    def strength(self) -> float:
        """Return the standard deviation of the smoothed heights."""
        return float(self.interpolate_heights(_get_directions()).std())


def relief_of(points: Floats) -> EllipsoidResidual | None:
    """Return the residual of `points` (n, 3) from their best ellipsoid, or None if it is large."""
    points = points[:: 1 + len(points) // 2048].astype(np.float64)
    centroid, scale = points.mean(axis=0), points.std(axis=0).max()
    if len(points) < 32 or not scale:
        return None
    quadric = _fit_quadric((points - centroid) / scale)
    values, axes = np.linalg.eigh(quadric[:9].reshape(3, 3))
    if values[0] <= 1e-3 * abs(values[2]):
        return None
    centre = -0.5 * axes / values @ axes.T @ quadric[9:]
    linear = axes * np.sqrt(values / (1 - 0.5 * centre @ quadric[9:])) @ axes.T / scale
    to_sphere = matrix(linear, -linear @ (centroid + scale * centre))
    on_sphere = apply(to_sphere, points)
    heights = np.linalg.norm(on_sphere, axis=1) - 1
    if heights.std() > _MAX_RESIDUAL:
        return None
    return EllipsoidResidual(
        to_sphere, unit(on_sphere).astype(np.float32), heights.astype(np.float32)
    )


def _fit_quadric(points: Floats) -> Floats:
    """Return the nine entries of A and the three of b such that xᵀAx + bᵀx ≈ 1 at `points`."""
    terms = np.hstack([(points[:, None] * points[..., None]).reshape(-1, 9), points])
    weights = np.ones(len(points))
    for _ in range(4):  # robust reweighting, so that a bump does not bias the ellipsoid
        quadric = np.linalg.lstsq(terms * weights[:, None], weights, rcond=1e-9)[0]
        residuals = np.abs(terms @ quadric - 1)
        weights = 1 / np.hypot(1, residuals / (2 * np.median(residuals) + 1e-9))
    return quadric


def marked_one(strengths: Sequence[float]) -> int:
    """Return the index of the reference residual: the one at the 85th percentile of `strengths`."""
    return int(np.argsort(strengths, kind="stable")[int(0.85 * len(strengths))])


class Guide:
    """A reference residual, against which the rotation of other residuals is searched."""

    def __init__(self, relief: EllipsoidResidual) -> None:
        self.to_sphere = relief.to_sphere
        axes = np.linalg.eigh(relief.to_sphere[:3, :3])[1].T
        self._symmetries = np.array([np.eye(3), *(2 * np.outer(a, a) - np.eye(3) for a in axes)])
        cells = np.moveaxis(np.indices((2 * _GRID_RADIUS + 1,) * 3), 0, -1).reshape(-1, 3)
        cells -= _GRID_RADIUS
        shell = np.abs(np.linalg.norm(cells, axis=1) - _GRID_RADIUS) < 1
        self._heights = np.zeros(len(cells), np.float32)
        self._heights[shell] = relief.interpolate_heights(unit(cells[shell].astype(np.float32)))
        self._mismatch_floor = _MISMATCH_FLOOR * self._heights[shell].var()

    def pose(self, relief: EllipsoidResidual) -> Floats:
        """Return the affine map (4, 4) from the reference's shape to that of `relief`.

        It includes a rotation of the unit sphere only if that matches decisively better than none.
        """
        heights = relief.interpolate_heights(_get_directions())
        coarse, fine = _get_rotations()
        width = 2 * _GRID_RADIUS + 1

        def compute_costs(rotations: Floats) -> Floats:
            cells = rotations.astype(np.float32) @ (_GRID_RADIUS * _get_directions().T)
            x, y, z = np.moveaxis((cells + np.float32(_GRID_RADIUS + 0.5)).astype(np.int32), 1, 0)
            reference = self._heights.take((x * width + y) * width + z)
            # Many rotations superimpose two bumps. Prefer the one with the least strain.
            maps = np.linalg.inv(relief.to_sphere[:3, :3]) @ rotations.mT @ self.to_sphere[:3, :3]
            strain = (maps**2).mean(axis=(1, 2)) * 3 / np.cbrt(np.linalg.det(maps[0])) ** 2
            angle_penalty = 1 - 0.02 * np.einsum("kii->k", rotations)
            mismatch = ((reference - heights) ** 2).mean(axis=1) + self._mismatch_floor
            return mismatch * strain**_STRAIN_EXPONENT * angle_penalty

        starts = np.concatenate([coarse[np.argsort(compute_costs(coarse))[:4]], self._symmetries])
        for keep_count in (3, 1, 1):
            candidates = np.concatenate([starts, (fine[:, None] @ starts).reshape(-1, 3, 3)])
            starts = candidates[np.argsort(compute_costs(candidates), kind="stable")[:keep_count]]
        best_cost, identity_cost = compute_costs(np.array([starts[0], np.eye(3)]))
        rotation = starts[0] if _MIN_COST_RATIO * best_cost < identity_cost else np.eye(3)
        return np.linalg.inv(relief.to_sphere) @ matrix(rotation.T, np.zeros(3)) @ self.to_sphere


@cache
def _get_directions() -> Floats:
    return make_fibonacci_directions(256).astype(np.float32)


@cache
def _get_rotations() -> tuple[Floats, Floats]:
    """Return uniformly random rotations, and small random perturbations of the identity."""
    draws = np.random.default_rng(0).standard_normal((1000, 3, 3))
    return nearest_rotations(draws), nearest_rotations(np.eye(3) + 0.2 * draws[:80])
