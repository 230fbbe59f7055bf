"""Synthetic shapes with ground-truth correspondence: vertex k corresponds across all shapes."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.sampling import make_fibonacci_directions
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.transforms import matrix


def make_sphere(vertex_count: int = 2500) -> Surface:
    """Return a unit sphere mesh with `vertex_count` evenly spaced vertices."""
    from scipy.spatial import ConvexHull

    points = make_fibonacci_directions(vertex_count)
    faces = ConvexHull(points).simplices
    faces = np.where(np.linalg.det(points[faces])[:, None] < 0, faces[:, ::-1], faces)
    return Surface(points, faces[np.argsort(faces.min(axis=1), kind="stable")])


def draw_random_pose(random: np.random.Generator, max_shift: float = 100.0) -> Floats:
    """Return a uniformly random rigid transform (4, 4), shifting up to `max_shift` per axis."""
    q, r = np.linalg.qr(random.standard_normal((3, 3)))
    rotation = q * np.sign(np.diag(r))
    return matrix(
        rotation * np.sign(np.linalg.det(rotation)), random.uniform(-max_shift, max_shift, 3)
    )


def bones(count: int, *, vertices: int = 2500, seed: int = 0) -> list[Surface]:
    """Return `count` aligned, right-handed meshes that resemble a small bone.

    Each has `vertices` vertices. They vary in length, bend and the heights of three bumps.
    """
    sphere, random = make_sphere(vertices), np.random.default_rng(seed)
    bump_directions = unit(np.array([[0.8, 0.6, 0.0], [0.3, 0.0, 0.95], [-0.85, -0.3, -0.45]]))
    bump_profiles = np.exp((sphere.vertices @ bump_directions.T - 1) / 0.06)
    shapes = []
    for length, bend, *heights in random.standard_normal((count, 5)).clip(-2.5, 2.5):
        radial_scale = 1 + bump_profiles @ ([0.6, 0.7, 0.4] + 0.08 * np.array(heights))
        points = sphere.vertices * radial_scale[:, None] * [30 + 2.5 * length, 16, 11]
        points[:, 1] += (0.004 + 0.001 * bend) * points[:, 0] ** 2
        shapes.append(Surface(points, sphere.faces))
    return shapes
