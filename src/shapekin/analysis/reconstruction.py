"""Errors of reconstructing each subject's surface from its correspondence points.

The reconstruction is the mean surface, warped to the points. The mode surfaces are not used: they
were regressed on these subjects, so they would reproduce each one however poor its points are.
"""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.frames import compute_rigid_poses, split_rows
from shapekin.analysis.samples import SAMPLE_COUNT, unpack_samples
from shapekin.arrays import Floats, Indices
from shapekin.geometry.neighbourhoods import OPPOSED, nearest_on_same_side
from shapekin.geometry.sampling import scatter
from shapekin.geometry.simplify import simplify_surface
from shapekin.geometry.surface import Surface, join_surfaces, unit
from shapekin.geometry.transforms import apply
from shapekin.geometry.warps import Warp
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.threads import Threads

_DECIMATED_VERTEX_COUNT = 8000
_SUBJECTS_PER_BLOCK = 50


def get_rest_surface(model: ShapeModel, part: str) -> Surface:
    """Return the mean surface of `part`, or its template if it has no registered surfaces."""
    dense = model.dense_parts.get(part)
    return dense.mean_surface if dense else model.template[part]


def decimate_rest_surfaces(model: ShapeModel) -> dict[str, Surface]:
    """Return each part's rest surface, with about `_DECIMATED_VERTEX_COUNT` vertices in all."""
    vertex_counts = {
        name: _DECIMATED_VERTEX_COUNT * count // len(model.mean)
        for name, count in model.parts.items()
    }
    return {
        name: simplify_surface(get_rest_surface(model, name), max(count, 500))
        for name, count in vertex_counts.items()
    }


def _get_rest_points(model: ShapeModel) -> Floats:
    """Return the points (M, 3) on the rest surfaces."""
    return np.concatenate(
        [
            (model.mean if name in model.dense_parts else model.template_points)[part_slice]
            for name, part_slice in model.part_slices.items()
        ]
    )


def compute_surface_errors(
    model: ShapeModel, template: dict[str, Surface], pool: Threads
) -> dict[str, Floats]:
    """Return the mean distances (N,) between each subject and `template` warped to its points.

    `template` holds the decimated rest surfaces.
    `to_rebuilt` is measured from the subject, `from_rebuilt` from the warped template. Both are NaN
    for a model that stores no samples.
    """
    to_rebuilt, from_rebuilt = np.full((2, len(model.ids)), np.nan)
    errors = {"to_rebuilt": to_rebuilt, "from_rebuilt": from_rebuilt}
    if "samples" not in model.subject_arrays:
        return errors
    rest_points = _get_rest_points(model)
    joined_template = join_surfaces(list(template.values()))
    warps = [
        (part_slice, Warp(rest_points[part_slice], template[name].vertices))
        for name, part_slice in model.part_slices.items()
    ]
    for _, warp in warps:
        if len(model.ids) > len(warp.source):
            warp.precompute_matrix()
    barycentric_points = scatter(joined_template, SAMPLE_COUNT)
    tree = KDTree(np.ascontiguousarray(rest_points))
    nearest_points = tree.query(joined_template.at(barycentric_points))[1]
    observed = model.subject_arrays.get("observed")

    def measure_block(rows: Indices) -> None:
        poses = compute_rigid_poses(model, rows)
        shapes = apply(poses, model.local_points[rows])
        warped_vertices = np.concatenate(
            [warp(shapes[:, part_slice]) for part_slice, warp in warps], axis=1
        )
        for row, pose, vertices in zip(rows, poses, warped_vertices, strict=True):
            rebuilt = Surface(vertices, joined_template.faces, joined_template.lines)
            samples, sample_normals = unpack_samples(model, row)
            samples, sample_normals = apply(pose, samples), sample_normals @ pose[:3, :3].T
            points = rebuilt.at(barycentric_points)
            point_normals = unit(rebuilt.at(barycentric_points, rebuilt.normals()))
            sample_distances = np.linalg.norm(rebuilt.project(samples) - samples, axis=1)
            point_distances = _estimate_surface_distances(
                samples, sample_normals, sample_distances, points, point_normals
            )
            if observed is not None:  # skip the unobserved region of a fragment
                point_distances = point_distances[observed[row, nearest_points]]
            if len(point_distances):  # or only landmarks were given
                to_rebuilt[row], from_rebuilt[row] = sample_distances.mean(), point_distances.mean()

    pool.map(measure_block, split_rows(model, _SUBJECTS_PER_BLOCK * len(model.mean)))
    return errors


def _estimate_surface_distances(
    samples: Floats,
    sample_normals: Floats,
    sample_distances: Floats,
    points: Floats,
    point_normals: Floats,
) -> Floats:
    """Return the distances (P,) from `points` to a surface, modelled as a curved patch per sample.

    `sample_distances` (S,) are the exact distances from `samples` to the surface of `points`.
    """
    distances, nearest = nearest_on_same_side(samples, sample_normals, points, point_normals)
    if not sample_normals.any():
        return distances
    offsets, nearest_normals = points - samples[nearest], sample_normals[nearest]
    # On a sphere, the mean of the normals at two points is perpendicular to their chord.
    is_aligned = np.einsum("ij,ij->i", nearest_normals, point_normals) > -OPPOSED
    mean_normals = unit(nearest_normals + point_normals * is_aligned[:, None])
    normal_distances = np.einsum("ij,ij->i", offsets, mean_normals)
    tangential_distances = np.sqrt(np.maximum(distances**2 - normal_distances**2, 0))
    # Almost all of the surface is within this distance of a sample.
    patch_radius = 2 * np.median(KDTree(samples).query(samples[::16].copy(), 2)[0][:, 1])
    estimates = np.hypot(normal_distances, np.maximum(tangential_distances - patch_radius, 0))
    # Between close surfaces, the distance is symmetric, and the patch model is too coarse.
    return np.where(estimates < patch_radius / 3, sample_distances[nearest], estimates)
