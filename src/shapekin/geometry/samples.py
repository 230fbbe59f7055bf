"""Shapes as weighted point samples, at a resolution that suits a Gaussian kernel's width."""

from dataclasses import dataclass, replace

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats
from shapekin.geometry.neighbourhoods import nearest_keys
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Spots, Surface, unit
from shapekin.kernels.mixture import Mixture
from shapekin.kernels.tiles import tree_order

_NEIGHBOUR_COUNT = 8


@dataclass(frozen=True, eq=False)
class Samples:
    """Weighted sample points of a shape.

    `points` (3, n) are in `tree_order`, with `weights` (n,) and unit `normals` (3, n) or None.
    `spacing` is the typical distance between neighbouring samples.
    """

    points: Floats
    weights: Floats
    normals: Floats | None
    spacing: float

    def group_for(self, spacing: float) -> int:
        """Return the largest group size for `merged` whose result is no coarser than `spacing`.

        It is a power of two, at least 1, and never reduces the sample count below 32.
        """
        max_group_size = min((spacing / self.spacing) ** 2, len(self.weights) / 32)
        return 1 << int(np.log2(max(max_group_size, 1)))

    def merged(self, group: int) -> Samples:
        """Downsample: replace every `group` consecutive samples with their weighted centroid.

        `group` must be a power of two.
        """
        if group == 1:
            return self
        starts = np.arange(0, len(self.weights), group)
        weights = np.add.reduceat(self.weights, starts)
        points = np.add.reduceat(self.points * self.weights, starts, axis=1) / weights
        normals = self.normals
        if normals is not None:
            normals = unit(np.add.reduceat(normals, starts, axis=1).T).T
        return Samples(points, weights, normals, self.spacing * group**0.5)

    def mixture(self) -> Mixture:
        """Return a `Mixture` with these samples as its data points."""
        return Mixture(self.points, self.weights, self.normals)


def samples_of(shape: Surface, count: int, *, by_area: bool = True) -> Samples:
    """Return about `count` samples of `shape`, with weights that sum to 1.

    A point cloud with fewer points is not resampled. Its points are weighted by `point_areas` if
    `by_area` is true, and equally otherwise. Only samples of a triangle mesh have normals.
    """
    if shape.kind == "cloud":
        return _sample_cloud(_remove_duplicates(shape.vertices).T, count, by_area)
    spots = scatter(shape, 4 * count)  # centroids of four samples are more uniform than single ones
    keys = shape.at(spots).T
    if shape.kind == "surface":
        normals, spacing = shape.face_normals(spots.cells).T, np.sqrt(shape.area / count)
        # Sorting by normal too keeps the two sides of a thin plate from being merged.
        keys = np.vstack([keys, 1.5 * spacing * normals])
    else:
        normals, spacing = None, shape.cell_sizes().sum() / count
    order, weights = tree_order(keys, 4), np.full(4 * count, 0.25 / count)
    normals = None if normals is None else normals.take(order, axis=1)
    samples = Samples(keys[:3].take(order, axis=1), weights, normals, 1.0).merged(4)
    return replace(samples, spacing=float(spacing))


def _remove_duplicates(points: Floats) -> Floats:
    """Return `points` (n, 3) without duplicate rows, which would give a spacing of zero."""
    keys = np.sort(points[:, 0] + np.sqrt(2) * points[:, 1] + np.pi * points[:, 2])
    if (keys[1:] != keys[:-1]).all():
        return points
    return points[np.sort(np.unique(points, axis=0, return_index=True)[1])]


def _sample_cloud(points: Floats, count: int, by_area: bool) -> Samples:
    point_count = points.shape[1]
    group_size = 1 << int(np.log2(max(point_count / count, 1)))
    # Merge in two passes, because outliers are easier to detect while the groups are small.
    first_group_size = max(group_size // 4, 1)
    points = points.take(tree_order(points, first_group_size), axis=1)
    fine = Samples(points, np.full(point_count, 1 / point_count), None, 1.0).merged(
        first_group_size
    )
    areas = point_areas(fine.points.T, every=1 if by_area else 1 + len(fine.weights) // 128)
    weights = areas / areas.sum() if by_area else fine.weights
    spacing = float(np.sqrt(areas.mean()))
    return Samples(fine.points, weights, None, spacing).merged(group_size // first_group_size)


def point_areas(points: Floats, every: int = 1) -> Floats:
    """Estimate the surface area per point at `points[::every]`, for a point cloud (n, 3).

    If `every` is 1, an outlier, whose area is far larger than its neighbours', gets an area
    near zero.
    """
    points, neighbour_count = np.ascontiguousarray(points), min(_NEIGHBOUR_COUNT + 1, len(points))
    squared_distances, neighbours = KDTree(points).query(
        points[::every].copy(), neighbour_count, sqr_dists=True
    )
    squared_sums = squared_distances.reshape(-1, neighbour_count).sum(axis=1)
    areas = 2 * np.pi * squared_sums / neighbour_count / max(neighbour_count - 1, 1)
    typical_area = (
        np.sort(areas)[4 * len(areas) // 5] or points.var(axis=0).sum() / len(points) or 1.0
    )
    if every == 1:
        neighbour_areas = np.sort(areas[neighbours.reshape(-1, neighbour_count)], axis=1)
        local_areas = neighbour_areas[:, neighbour_count // 3]
        areas[areas > 5 * np.minimum(local_areas, 2 * typical_area)] = 0
    return areas.clip(1e-3 * typical_area, 4 * typical_area)


def fit_local_planes(cloud: Floats, queries: Floats) -> tuple[Floats, Floats]:
    """Fit a plane to the points of `cloud` (n, 3) that are nearest to each of `queries` (m, 3).

    Return a point (m, 3) on each plane and its unit normal (m, 3), whose sign is arbitrary.
    """
    cloud, neighbour_count = np.ascontiguousarray(cloud), min(_NEIGHBOUR_COUNT, len(cloud))
    squared_distances, indices = KDTree(cloud).query(
        np.ascontiguousarray(queries), neighbour_count, sqr_dists=True
    )
    neighbours = cloud[indices.reshape(-1, neighbour_count)]
    squared_distances = squared_distances.reshape(-1, neighbour_count)
    # Weight by distance, because the unweighted centroid lies inside a curved surface.
    excess = squared_distances - squared_distances[:, :1]
    weights = np.exp(-6 * excess / (excess[:, -1:] + 1e-30))
    centroids = (weights[:, None] @ neighbours)[:, 0] / weights.sum(axis=1, keepdims=True)
    neighbours -= neighbours.mean(axis=1, keepdims=True)
    return centroids, np.linalg.eigh(neighbours.mT @ neighbours)[1][..., 0]


def feet(shape: Surface, points: Floats, normals: Floats | None) -> tuple[Floats, Floats]:
    """Project `points` (m, 3) onto `shape`. Return the projections (m, 3) and normals (m, 3) there.

    The returned normals are consistently oriented only for a triangle mesh. On a mesh, `normals`
    (m, 3), if given, select the side of a thin plate whose orientation matches each point's.
    """
    if shape.kind == "cloud":
        return _project_onto_cloud(shape.vertices, points)
    if shape.kind == "contour":
        projections = shape.project(points)
        return projections, unit(points - projections)
    spots = (
        shape.closest(points) if normals is None else find_same_side_spots(shape, points, normals)
    )
    return shape.at(spots), shape.face_normals(spots.cells)


def _project_onto_cloud(cloud: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Project each point onto the local plane at its nearest cloud point, to suppress noise."""
    cloud = _remove_duplicates(cloud)
    nearest = cloud[KDTree(cloud).query(np.ascontiguousarray(points))[1]]
    centroids, normals = fit_local_planes(cloud, nearest)
    if len(cloud) < 16 * _NEIGHBOUR_COUNT:  # too sparse: the planes would cut through the shape
        return points, normals
    return points - normals * ((points - centroids) * normals).sum(axis=1, keepdims=True), normals


def find_same_side_spots(surface: Surface, points: Floats, normals: Floats) -> Spots:
    """Start at the nearest surface sample by position and normal, then walk towards each point."""
    spots = scatter(surface, max(6 * len(points), 1024))
    normal_scale = 0.4 * np.sqrt(surface.area / max(len(points), 256))
    keys = np.hstack([surface.at(spots), normal_scale * surface.face_normals(spots.cells)])
    nearest = nearest_keys(keys, np.hstack([points, normal_scale * normals]))
    spots = Spots(spots.cells[nearest], spots.weights[nearest])
    return walk_towards(surface, spots, points)


def walk_towards(surface: Surface, spots: Spots, points: Floats) -> Spots:
    """Move `spots` along `surface` to about the projections of `points` (n, 3), in place."""
    from shapekin.geometry.queries import walk

    for step_fraction in (1.0, 0.7, 0.5):
        moves = np.ascontiguousarray(step_fraction * (points - surface.at(spots)).T, np.float32)
        walk(surface.vertices, surface.faces, surface.twins, moves, spots.cells, spots.weights)
    return spots
