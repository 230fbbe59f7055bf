"""Find the flat faces by which a saw, a field of view or a mesh repair has closed a shape."""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Mask
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Surface, unit

_SAMPLE_COUNT, _OVERSAMPLING = 1024, 7
"""Few samples propose the planes, and more test them."""

_MIN_FACE_SAMPLE_COUNT = 7
_CANDIDATE_COUNT = 6
_MIN_COSINE, _MIN_FLAT_COSINE = np.cos(np.radians([8, 4]))

_MAX_HEIGHT, _RIM_HEIGHT, _WALL_HEIGHT, _MAX_GAP = 0.005, 0.012, 0.04, 0.25
"""In radii of the sphere of equal area: the distances from a plane of its face, of its rim, which a
mask rounds, and of the wall beside it; and the distance between the samples of one face."""

_BEVEL_WIDTH = 0.075
_MAX_CUT_FRACTION = 0.7
"""A shape with more flat area than this is a plate or a box, and has not been cut."""


def find_cut_vertices(surface: Surface) -> Mask:
    """Return the vertices (V,) of the flat faces with an abrupt rim, and of their bevels."""
    is_cut = np.zeros(len(surface.vertices), bool)
    if surface.kind != "surface":
        return is_cut
    vertices = (surface.vertices - surface.vertices[0]) / np.sqrt(surface.area / (4 * np.pi))
    spots = scatter(surface, _SAMPLE_COUNT * _OVERSAMPLING)
    all_points, all_normals = surface.at(spots, vertices), surface.face_normals(spots.cells)
    points, normals = all_points[::_OVERSAMPLING], all_normals[::_OVERSAMPLING]
    planes = np.column_stack([normals, -np.vecdot(normals, points)])[::2].astype(np.float32)
    is_inlier = planes[:, :3] @ normals.T.astype(np.float32) > np.float32(_MIN_COSINE)
    is_inlier &= np.abs(planes[:, :3] @ points.T.astype(np.float32) + planes[:, 3:]) < _MAX_HEIGHT
    counts = is_inlier.sum(axis=1)
    for _ in range(_CANDIDATE_COUNT):
        rows = np.flatnonzero(is_inlier[counts.argmax()])
        if len(rows) < _MIN_FACE_SAMPLE_COUNT:
            break
        counts -= is_inlier[:, rows].sum(axis=1)
        is_inlier[:, rows] = False
        normal, tree = unit(normals[rows].sum(axis=0)), KDTree(points[rows])
        level = np.median(points[rows] @ normal)
        depths = np.abs(all_points @ normal - level)
        is_beside = depths < _WALL_HEIGHT
        is_beside[is_beside] = tree.query(all_points[is_beside])[0] < _MAX_GAP
        depths, cosines = depths[is_beside], all_normals[is_beside] @ normal
        face_count = ((depths < _MAX_HEIGHT) & (cosines > _MIN_FLAT_COSINE)).sum()
        # Beside a natural flat, the surface falls away slowly, and so has much area near the plane.
        if (depths > _RIM_HEIGHT).sum() < face_count:
            nearby = np.flatnonzero(np.abs(vertices @ normal - level) < _RIM_HEIGHT)
            is_cut[nearby[tree.query(vertices[nearby])[0] < _MAX_GAP]] = True
    if is_cut.any():  # smoothing or a coarse mesh bevels the rim
        distances = KDTree(vertices[is_cut]).query(vertices, distance_upper_bound=_BEVEL_WIDTH)[0]
        is_cut = distances < _BEVEL_WIDTH
    return is_cut & (surface.at(spots, is_cut.astype(float)).mean() < _MAX_CUT_FRACTION)
