"""Small shapes with known properties."""

import numpy as np

from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import make_sphere


def make_grid_faces(row_count, column_count, wrap=False):
    index = np.arange(row_count * column_count).reshape(row_count, column_count)
    if wrap:
        index = np.pad(index, (0, 1), mode="wrap")
    a, b, c, d = (
        x.ravel() for x in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:])
    )
    return np.vstack([np.column_stack([a, b, c]), np.column_stack([a, c, d])])


def make_sheet(width=10.0, height=10.0, cell_count=20):
    x, y = np.meshgrid(
        np.linspace(0, width, cell_count + 1), np.linspace(0, height, cell_count + 1), indexing="ij"
    )
    return Surface(
        np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()]),
        make_grid_faces(cell_count + 1, cell_count + 1),
    )


def make_torus(major=10.0, minor=3.0, x_scale=1.3):
    u, v = np.meshgrid(
        *(np.linspace(0, 2 * np.pi, n, endpoint=False) for n in (64, 24)), indexing="ij"
    )
    axis_distance = major + minor * np.cos(v)
    points = np.stack(
        [x_scale * axis_distance * np.cos(u), axis_distance * np.sin(u), minor * np.sin(v)],
        -1,
    )
    return Surface(points.reshape(-1, 3), make_grid_faces(64, 24, wrap=True))


def make_ellipsoid(*radii, vertices=1500, centre=0.0):
    sphere = make_sphere(vertices)
    return Surface(sphere.vertices * radii + centre, sphere.faces)


def make_cap(*radii):
    """Return the upper half of an ellipsoid, with a planar boundary."""
    sphere = make_sphere(3000)
    hemisphere = sphere.with_faces(
        sphere.faces[(sphere.vertices[sphere.faces, 2] > -0.03).all(axis=1)]
    )
    points = hemisphere.vertices.copy()
    points[hemisphere.faces[:, [1, 2, 0]][hemisphere.twins < 0], 2] = -0.03
    return Surface(points * radii, hemisphere.faces)
