"""The arrays that describe one subject's particles, and the kernels that evaluate and move them.

Vectors are float32 arrays (3, M) in the world frame. A particle's D features are its position and
then its attributes: the normal, unless `normals=0`, followed by any scalars.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.geometry.queries import walk
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes import LANES, dot, load, prefetch, root, store, vectors
from shapekin.kernels.procrustes import solve_procrustes

POSITION_ROWS = slice(0, 3)
"""The rows of a feature array (D, M) that hold positions."""
NORMAL_ROWS = slice(3, 6)
"""The rows of a feature array that hold normals, if normals are attributes."""
SCALAR_CHANNELS = slice(3, None)
"""The columns of `MeshArrays.vertex_data` that hold scalars."""

EPSILON = float32(1e-30)
"""Added to denominators that can be zero."""
_PREFETCH_DISTANCE = 32
"""In particles. A cohort's meshes do not fit the CPU cache, so faces are prefetched."""


class MeshArrays(NamedTuple):
    """A subject's mesh. `vertex_data` (V, C) holds its normals, then any scalars."""

    vertices: Floats
    faces: Indices
    twins: Indices
    vertex_data: Floats


class ParticleSystem(NamedTuple):
    """One subject's particles: one row of each array of `SubjectState`, which documents them."""

    cells: Indices
    weights: Floats
    pose: Floats
    velocity: Floats
    step_scale: Floats
    spacings: Floats


class ParticleFeatures(NamedTuple):
    """The `features` (D, M), unit `normals` (3, M), and attribute `gradients` (D - 3, 3, M)."""

    features: Floats
    normals: Floats
    gradients: Floats


@inlined
def get_scale(pose: Floats) -> float:
    return math.sqrt(pose[0, 0] ** 2 + pose[0, 1] ** 2 + pose[0, 2] ** 2)


@kernel
def evaluate_features(
    mesh: MeshArrays, system: ParticleSystem, attribute_gains: Floats, out: ParticleFeatures
) -> None:
    """Fill `out`. Attributes are the last columns of `mesh.vertex_data` times `attribute_gains`."""
    count, channel_count, pose = len(system.cells), mesh.vertex_data.shape[1], system.pose
    scale, vertices, vertex_data = get_scale(pose), mesh.vertices, mesh.vertex_data
    origin = np.zeros(3)
    for a in range(3):
        for b in range(3):
            origin[b] -= pose[a, b] * pose[a, 3] / (scale * scale)
    # Index 0 is the value at the particle; 1 and 2 are the differences along two edges of its face.
    positions = np.empty((3, 3, count), float32)
    samples = np.empty((3, channel_count, count), float32)
    for i in range(min(count, _PREFETCH_DISTANCE)):
        prefetch(mesh.faces, system.cells[i])
    for i in range(count):
        if i + _PREFETCH_DISTANCE < count:
            prefetch(mesh.faces, system.cells[i + _PREFETCH_DISTANCE])
        if i + _PREFETCH_DISTANCE // 2 < count:
            upcoming_face = np.uint32(system.cells[i + _PREFETCH_DISTANCE // 2])
            for corner in range(3):
                prefetch(vertices, mesh.faces[upcoming_face, corner])
                prefetch(vertex_data, mesh.faces[upcoming_face, corner])
        face, u, v = np.uint32(system.cells[i]), system.weights[i, 1], system.weights[i, 2]
        p, q = np.uint32(mesh.faces[face, 0]), np.uint32(mesh.faces[face, 1])
        r = np.uint32(mesh.faces[face, 2])
        for a in range(3):
            e, f = vertices[q, a] - vertices[p, a], vertices[r, a] - vertices[p, a]
            positions[0, a, i] = vertices[p, a] - origin[a] + u * e + v * f
            positions[1, a, i], positions[2, a, i] = e, f
        for a in range(channel_count):
            g, h = vertex_data[q, a] - vertex_data[p, a], vertex_data[r, a] - vertex_data[p, a]
            samples[0, a, i] = vertex_data[p, a] + float32(u) * g + float32(v) * h
            samples[1, a, i], samples[2, a, i] = g, h
    for n in range(3):
        transform_vectors(pose, 1.0, positions[n])
        transform_vectors(pose, 1 / scale, samples[n])

    for i in range(0, count, LANES):
        normal = load(samples, 0, i)
        store(load(positions, 0, i), out.features, i)
        store(normal * (1 / root(dot(normal, normal) + EPSILON)), out.normals, i)
        u_gradient, v_gradient = _compute_dual_basis(load(positions, 1, i), load(positions, 2, i))
        for row in range(len(attribute_gains)):
            channel, gain = channel_count - len(attribute_gains) + row, attribute_gains[row]
            gradient = (
                load(samples, 1, channel, i) * u_gradient
                + load(samples, 2, channel, i) * v_gradient
            )
            store(gain * load(samples, 0, channel, i), out.features, 3 + row, i)
            store(gain * gradient, out.gradients, row, i)


@kernel
def transform_vectors(matrix: Floats, factor: float, rows: Floats) -> None:
    """Multiply the vectors in `rows` (3, M) by `factor` and the 3 × 3 `matrix`, in place."""
    x = factor * vectors(matrix[0, 0], matrix[1, 0], matrix[2, 0])
    y = factor * vectors(matrix[0, 1], matrix[1, 1], matrix[2, 1])
    z = factor * vectors(matrix[0, 2], matrix[1, 2], matrix[2, 2])
    for i in range(0, rows.shape[1], LANES):
        store(x * load(rows, 0, i) + y * load(rows, 1, i) + z * load(rows, 2, i), rows, i)


@inlined
def _compute_dual_basis(e: Any, f: Any) -> tuple[Any, Any]:
    """Return the gradients of the barycentric coordinates along the face edges `e` and `f`."""
    ee, ef, ff = dot(e, e), dot(e, f), dot(f, f)
    inverse = 1 / max(ee * ff - ef * ef, 1e-4 * ee * ff + EPSILON)
    return (ff * e - ef * f) * inverse, (ee * f - ef * e) * inverse


@kernel
def walk_particles(mesh: MeshArrays, system: ParticleSystem, displacements: Floats) -> None:
    """Move the particles over the mesh by world `displacements` (3, M), which are overwritten."""
    transposed = np.empty((3, 3))
    for a in range(3):
        for b in range(3):
            transposed[a, b] = system.pose[b, a]
    transform_vectors(transposed, 1 / get_scale(system.pose) ** 2, displacements)
    walk(mesh.vertices, mesh.faces, mesh.twins, displacements, system.cells, system.weights)


@kernel
def realign_features(
    features: Floats, has_normals: bool, mean: Floats, removes_scale: bool, pose: Floats
) -> None:
    """Procrustes-align `features` (D, M) to `mean`, and update `pose` (4, 4), both in place.

    If `has_normals`, the first three attributes are normals, and are rotated too.
    """
    count = mean.shape[1]
    if count < 4:
        return
    centroids, covariance, update = np.zeros((2, 3)), np.empty((3, 3)), np.empty((4, 4))
    squared_mean_size = 0.0
    for a in range(3):
        feature_sum = mean_sum = square_sum = float32(0)
        for i in range(count):
            feature_sum, mean_sum, square_sum = (
                feature_sum + features[a, i],
                mean_sum + mean[a, i],
                square_sum + mean[a, i] ** 2,
            )
        centroids[0, a], centroids[1, a] = feature_sum / count, mean_sum / count
        squared_mean_size += square_sum - mean_sum * mean_sum / count
    for a in range(3):
        for b in range(3):
            total = float32(0)
            for i in range(count):
                total += mean[a, i] * features[b, i]
            covariance[a, b] = total - count * centroids[1, a] * centroids[0, b]
    variance = squared_mean_size if removes_scale else 0.0
    scale = solve_procrustes(covariance, centroids, 0.0, variance, update)
    for b in range(4):
        x, y, z = pose[0, b], pose[1, b], pose[2, b]
        for a in range(3):
            pose[a, b] = update[a, 0] * x + update[a, 1] * y + update[a, 2] * z
            pose[a, b] += update[a, 3] if b == 3 else 0.0
    for a in range(3):
        for i in range(count):
            features[a, i] -= float32(centroids[0, a])
    transform_vectors(update, 1.0, features)
    for a in range(3):
        for i in range(count):
            features[a, i] += float32(centroids[1, a])
    if has_normals:
        transform_vectors(update, 1 / scale, features[3:])
