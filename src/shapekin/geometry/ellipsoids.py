"""The experiment of Hufnagel et al. (2007): ellipsoids with and without a bump."""

import numpy as np

from shapekin.arrays import Mask
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.synthetic import draw_random_pose, make_sphere

_RADII = (30.0, 20.0, 12.0)
_BUMP_DIRECTION = (0.5, 0.2, 0.85)


def ellipsoids(
    count: int = 18,
    *,
    points: int = 1200,
    meshes: bool = False,
    bump: float = 6.0,
    distortion: float = 0.08,
    noise: float = 0.5,
    seed: int = 0,
) -> tuple[list[Surface], Mask]:
    """Return `count` ellipsoids of radii 30, 20 and 12, and a mask (count,) of those with a bump.

    Every second ellipsoid has a bump of height `bump`. Each is sampled independently at about
    `points` points, and is a point cloud unless `meshes` is true. It is deformed by an affine map
    whose entries differ from the identity with standard deviation `distortion`. Uniform noise of
    up to `noise` is then added to each coordinate.
    """
    if points < 5:
        raise InputError(f"an ellipsoid needs at least 5 points, got points={points}")
    random = np.random.default_rng(seed)
    shapes, bump_mask = [], np.arange(count) % 2 == 1
    for has_bump in bump_mask:
        sphere = make_sphere(int(points * random.uniform(0.8, 1.25)))
        directions = sphere.vertices @ draw_random_pose(random)[:3, :3]
        heights = (
            has_bump * bump * np.exp((directions @ unit(np.array(_BUMP_DIRECTION)) - 1) / 0.05)
        )
        vertices = directions * _RADII + heights[:, None] * unit(directions / _RADII)
        vertices = vertices @ (np.eye(3) + distortion * random.standard_normal((3, 3)))
        vertices += random.uniform(-10, 10, 3) + random.uniform(-noise, noise, vertices.shape)
        shapes.append(Surface(vertices, sphere.faces) if meshes else Surface(vertices))
    return shapes, bump_mask
