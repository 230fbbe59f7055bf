"""Global search for the rigid poses of a fragment on a whole shape."""

from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import compute_rms_radius, matrix
from shapekin.kernels.jit import kernel
from shapekin.registration import icp
from shapekin.registration.oriented_points import OrientedPoints
from shapekin.registration.pose_search import keep_distinct_poses


class _Stage(NamedTuple):
    fragment_point_count: int
    whole_point_count: int
    iteration_count: int


_STAGES = (_Stage(24, 256, 3), _Stage(96, 512, 11))
_COARSE_POSE_COUNT, _SURPLUS = 96, 4
_EXPECTED_POSE_COUNTS = (8, 2)
_MAX_COST_RATIO = 4.0
_START_POINT_COUNT = 128
_START_ANGLE_COUNT = 10
_NORMAL_WEIGHT = 0.3


def search_fragment_poses(
    fragment: OrientedPoints, whole: OrientedPoints, count: int, rotation: Floats | None = None
) -> Floats:
    """Return up to `count` rigid motions (C, 4, 4) of `fragment` onto `whole`, best first.

    Any prefix of either's points must be evenly spread. The search starts with one point of the
    fragment on many points of the whole shape, at several angles about their normals. The best
    results from the expected `rotation` (3, 3) follow, if that is given.
    """
    is_signed = fragment.is_signed and whole.is_signed
    radius, fragment_radius = (float(compute_rms_radius(s.points)) for s in (whole, fragment))
    # Unsigned normals must not affect the matches. A tiny one still defines the target's plane.
    weight = _NORMAL_WEIGHT * min(radius, fragment_radius) if is_signed else 0.0
    source = _pack_features(fragment, weight, 10 * radius)
    target = _pack_features(whole, weight or 1e-4 * radius, 10 * radius)
    centroid = fragment.points.mean(axis=0, dtype=np.float64)

    def select_best(poses: Floats, max_counts: tuple[int, int]) -> Floats:
        for stage, max_count in zip(_STAGES, max_counts, strict=True):
            query_count = min(stage.fragment_point_count, len(fragment.points))
            target_count = min(stage.whole_point_count, len(whole.points))
            schedule = icp.make_schedule(
                query_count, target_count, stage.iteration_count, is_symmetric=False
            )
            costs = _refine_poses(source, target, schedule, poses)
            rows = np.argsort(costs, kind="stable")[: _SURPLUS * max(max_count, 24)]
            distinct_count = keep_distinct_poses(poses, rows, centroid, fragment_radius)
            rows = rows[:distinct_count][:max_count]
            poses, costs = poses[rows], costs[rows]
        return poses[costs <= _MAX_COST_RATIO * costs[0]]

    anchor = _find_flat_interior_point(fragment)
    seeds = whole.select_rows(
        np.flatnonzero(whole.parts == fragment.parts[anchor])[:_START_POINT_COUNT]
    )
    poses = select_best(
        _make_start_poses(fragment, anchor, seeds, is_signed), (_COARSE_POSE_COUNT, count)
    )
    if rotation is None:
        return poses
    rotations = np.tile(rotation, (len(seeds.points), 1, 1))
    starts = matrix(rotations, seeds.points - rotation @ fragment.points[anchor])
    return np.concatenate([poses, select_best(starts, _EXPECTED_POSE_COUNTS)])


@kernel
def _refine_poses(source: Floats, target: Floats, schedule: icp.Schedule, poses: Floats) -> Floats:
    """Refine each of `poses` (S, 4, 4) in place, and return their costs (S,)."""
    costs = np.empty(len(poses))
    for row in range(len(poses)):
        costs[row] = icp.register_rigidly(source, target, schedule, poses[row])
    return costs


def _pack_features(shape: OrientedPoints, normal_weight: float, part_separation: float) -> Floats:
    return icp.pack_features(
        shape.points, normal_weight * shape.normals, part_separation * shape.parts
    )


def _make_start_poses(
    fragment: OrientedPoints, anchor: int, seeds: OrientedPoints, is_signed: bool
) -> Floats:
    points, normals = seeds.points, seeds.normals
    if not is_signed:
        points, normals = np.vstack([points, points]), np.vstack([normals, -normals])
    angles = 2 * np.pi * np.arange(_START_ANGLE_COUNT) / _START_ANGLE_COUNT
    about_z = np.zeros((_START_ANGLE_COUNT, 3, 3))
    about_z[:, 0, 0], about_z[:, 1, 1], about_z[:, 2, 2] = np.cos(angles), np.cos(angles), 1
    about_z[:, 0, 1], about_z[:, 1, 0] = -np.sin(angles), np.sin(angles)
    to_z = make_frames(fragment.normals[[anchor]])[0].T
    rotations = (make_frames(normals)[:, None] @ about_z @ to_z).reshape(-1, 3, 3)
    shifts = points.repeat(_START_ANGLE_COUNT, axis=0) - rotations @ fragment.points[anchor]
    return matrix(rotations, shifts)


def _find_flat_interior_point(shape: OrientedPoints) -> int:
    squared_distances = ((shape.points[:, None] - shape.points) ** 2).sum(axis=2)
    neighbours = np.argsort(squared_distances, axis=1, kind="stable")[:, :10]
    cosines = np.einsum("ij,ikj->ik", shape.normals, shape.normals[neighbours])
    flatness = (cosines if shape.is_signed else np.abs(cosines)).mean(axis=1)
    eccentricity = squared_distances.mean(axis=1) / squared_distances.mean()
    return int(np.argmax(flatness - 0.2 * eccentricity))


def make_frames(normals: Floats) -> Floats:
    """Return rotations (n, 3, 3) that map the z axis to `normals` (n, 3)."""
    normals = np.where(normals.any(axis=1, keepdims=True), normals, [0, 0, 1])
    tangents = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([tangents, np.cross(normals, tangents), normals], axis=2)
