"""A subject as the target of a registration: even samples, with smoothed normals as features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import Surface
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes.quads import load_quad, make_quad, store_quad
from shapekin.registration.nonrigid.algebra import (
    add_outer,
    apply_matrix,
    compose_matrices,
    inner_product,
    invert_transposed,
    make_diagonal,
    normalise_quad,
    store_matrix,
)
from shapekin.registration.nonrigid.graph import DEGREE, diffuse_quads
from shapekin.registration.nonrigid.patches import (
    MIN_AREA,
    Patches,
    cluster_patches,
    compute_cluster_radius,
    list_boundary_patches,
    make_vertex_patches,
    merge_patches,
)
from shapekin.registration.nonrigid.remeshing import split_long_edges

FEATURE_COUNT = 2

_FINE_SAMPLES_PER_VERTEX = 2.4
_COARSE_SAMPLES_PER_VERTEX = 0.5
_SMOOTHING_COUNTS = np.array([4, 6])
"""Coarse and fine. Numba would compile a callee once for each literal integer."""
_NORMAL_LENGTH = 0.3
_MAX_EDGE_LENGTH = 1.6
"""These two lengths are in cluster radii."""


class Samples(NamedTuple):
    """S samples of a surface of RMS radius 1."""

    keys: Floats
    """(S, 2, 4): the position and the unit normal."""
    weights: Floats
    """(S,): the fraction of the area."""
    graph: Indices
    features: Floats
    """(S, FEATURE_COUNT, 4): the normal, smoothed at each scale."""
    jacobians: Floats
    """(S, FEATURE_COUNT, 3, 4): the derivative of each feature by position, along the surface."""
    boundary: Floats
    """(B, 2, 4): points on the boundary, and its unit tangents."""


class Frame(NamedTuple):
    """The centroid (3,) and the RMS radius of a surface, by which it is normalised."""

    centre: Floats
    size: float

    def normalise_points(self, points: Floats) -> Floats:
        return (points - self.centre) / self.size

    def restore_points(self, points: Floats) -> Floats:
        return self.size * points + self.centre


@dataclass(frozen=True, eq=False)
class Target:
    """A surface's samples at two resolutions, in its normalised `frame`."""

    frame: Frame
    coarse: Samples
    fine: Samples
    coarse_seeds: Indices
    """For each coarse sample, a fine sample in it."""
    fine_faces: Indices
    """For each fine sample, a face of the surface in it."""


def measure_frame(surface: Surface) -> Frame:
    centre, size, _ = _compute_moments(surface.vertices, surface.faces)
    return Frame(centre, size)


@kernel
def _compute_moments(vertices: Floats, faces: Indices) -> tuple[Floats, float, float]:
    """Return the exact centroid, RMS radius and area of a triangle mesh."""
    first, second, total = np.zeros(3), 0.0, 0.0
    corners = np.empty((3, 3))
    for face in range(len(faces)):
        for corner in range(3):
            for axis in range(3):
                corners[corner, axis] = vertices[faces[face, corner], axis] - vertices[0, axis]
        squared_norm = 0.0
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            squared_norm += (
                (corners[1, i] - corners[0, i]) * (corners[2, j] - corners[0, j])
                - (corners[1, j] - corners[0, j]) * (corners[2, i] - corners[0, i])
            ) ** 2
        area = np.sqrt(squared_norm) / 2
        total += area
        for axis in range(3):
            a, b, c = corners[0, axis], corners[1, axis], corners[2, axis]
            first[axis] += area * (a + b + c) / 3
            second += area * (a * a + b * b + c * c + (a + b + c) ** 2) / 12
    second /= total
    for axis in range(3):
        second -= (first[axis] / total) ** 2
        first[axis] = first[axis] / total + vertices[0, axis]
    return first, np.sqrt(second), total


@kernel
def make_canonical_vertices(vertices: Floats, centre: Floats, size: float) -> tuple[Floats, Floats]:
    """Return normalised quads (V, 4) that do not depend on the pose, and their axes (3, 3).

    Clustering is discontinuous, so it must see the same float32 numbers in any pose. Principal axes
    would be ambiguous for symmetric shapes; random combinations of the centred vertices are not.
    """
    axes, stride = np.zeros((3, 3)), 1 + len(vertices) // 64
    count = (len(vertices) + stride - 1) // stride
    for row in range(2):
        for index in range(count):
            weight = np.cos(float(row * count + index) ** 2)
            for axis in range(3):
                axes[row, axis] += weight * (vertices[index * stride, axis] - centre[axis]) / size
    for row in (2, 1, 0):  # the normal of the two, then the second axis, then the first
        i, j = (row + 1) % 3, (row + 2) % 3
        for axis in range(3):
            a, b = (axis + 1) % 3, (axis + 2) % 3
            axes[row, axis] = axes[i, a] * axes[j, b] - axes[i, b] * axes[j, a]
        norm = np.sqrt(axes[row, 0] ** 2 + axes[row, 1] ** 2 + axes[row, 2] ** 2)
        for axis in range(3):
            axes[row, axis] /= norm
    quads = np.zeros((len(vertices), 4), float32)
    for index in range(len(vertices)):
        x, y = vertices[index, 0] - centre[0], vertices[index, 1] - centre[1]
        z = vertices[index, 2] - centre[2]
        for row in range(3):
            quads[index, row] = (axes[row, 0] * x + axes[row, 1] * y + axes[row, 2] * z) / size
    return quads, axes


def make_target(surface: Surface, vertex_count: int) -> Target:
    """Sample `surface` for a template that has `vertex_count` vertices at its fine level."""
    centre, size, area = _compute_moments(surface.vertices, surface.faces)
    fine_radius, coarse_radius = (
        compute_cluster_radius(area / size**2, density * vertex_count)
        for density in (_FINE_SAMPLES_PER_VERTEX, _COARSE_SAMPLES_PER_VERTEX)
    )
    vertices, axes = make_canonical_vertices(surface.vertices, centre, size)
    samples = _sample_mesh(
        vertices, surface.faces, not surface.is_closed, axes, fine_radius, coarse_radius
    )
    return Target(Frame(centre, size), *samples)


@kernel
def _sample_mesh(
    vertices: Floats, faces: Indices, is_open: bool, axes: Floats, fine_radius: float,
    coarse_radius: float,
) -> tuple[Samples, Samples, Indices, Indices]:  # fmt: skip
    """Cluster the canonical `vertices`, and return the last fields of `Target`."""
    vertices, faces, parents = split_long_edges(vertices, faces, _MAX_EDGE_LENGTH * fine_radius)
    mesh, no_seeds = make_vertex_patches(vertices, faces, is_open), np.empty(0, np.uint32)
    labels, fine_seeds = cluster_patches(mesh, fine_radius, _NORMAL_LENGTH * fine_radius, no_seeds)
    fine, fine_centroids = merge_patches(mesh, labels, fine_seeds)
    labels, seeds = cluster_patches(fine, coarse_radius, _NORMAL_LENGTH * coarse_radius, no_seeds)
    coarse, coarse_centroids = merge_patches(fine, labels, seeds)
    rotation = (
        make_quad(axes[0, 0], axes[0, 1], axes[0, 2]),
        make_quad(axes[1, 0], axes[1, 1], axes[1, 2]),
        make_quad(axes[2, 0], axes[2, 1], axes[2, 2]),
    )
    for patches, centroids in ((coarse, coarse_centroids), (fine, fine_centroids)):
        for quads in (patches.positions, patches.normals, patches.tangents, centroids):
            for row in range(len(quads)):
                store_quad(quads, row, apply_matrix(rotation, load_quad(quads, row)))
    fine_faces = np.empty(len(fine_seeds), np.int32)
    for index, seed in enumerate(fine_seeds):
        fine_faces[index] = parents[seed]
    return (
        _make_samples(coarse, coarse_centroids, _SMOOTHING_COUNTS[0]),
        _make_samples(fine, fine_centroids, _SMOOTHING_COUNTS[1]),
        seeds,
        fine_faces,
    )


@kernel
def _make_samples(patches: Patches, centroids: Floats, smoothing_count: int) -> Samples:
    """Smooth the normals by one iteration, and by `smoothing_count` more for the wide feature."""
    count, graph = len(centroids), patches.graph
    narrow = diffuse_quads(graph, patches.normals, 1)
    wide = diffuse_quads(graph, narrow, smoothing_count)
    keys, weights = np.empty((count, 2, 4), float32), np.empty(count, float32)
    features = np.empty((count, FEATURE_COUNT, 4), float32)
    jacobians = np.empty((count, FEATURE_COUNT, 3, 4), float32)
    area = 0.0
    for row in range(count):
        area += patches.areas[row]
    for row in range(count):
        position, normal = (
            load_quad(centroids, row),
            normalise_quad(load_quad(patches.normals, row)),
        )
        weights[row] = patches.areas[row] / area
        store_quad(keys, 2 * row, position)
        store_quad(keys, 2 * row + 1, normal)
        store_quad(features, 2 * row, load_quad(narrow, row))
        store_quad(features, 2 * row + 1, load_quad(wide, row))
        # Ridge regression of the neighbours' features on their offsets in the tangent plane.
        moments = make_diagonal(0.2 * max(area, MIN_AREA) / count)
        narrow_moments = wide_moments = make_diagonal(0)
        for slot in range(graph[row, DEGREE]):
            other = graph[row, slot]
            offset = load_quad(centroids, other) - position
            offset -= inner_product(offset, normal) * normal
            moments = add_outer(moments, offset, offset)
            narrow_moments = add_outer(
                narrow_moments, load_quad(narrow, other) - load_quad(narrow, row), offset
            )
            wide_moments = add_outer(
                wide_moments, load_quad(wide, other) - load_quad(wide, row), offset
            )
        inverse = invert_transposed(moments)
        store_matrix(jacobians, 2 * row, compose_matrices(narrow_moments, inverse))
        store_matrix(jacobians, 2 * row + 1, compose_matrices(wide_moments, inverse))
    rows = list_boundary_patches(patches)
    boundary = np.empty((len(rows), 2, 4), float32)
    for index in range(len(rows)):
        store_quad(boundary, 2 * index, load_quad(patches.positions, rows[index]))
        store_quad(
            boundary, 2 * index + 1, normalise_quad(load_quad(patches.tangents, rows[index]))
        )
    return Samples(keys, weights, graph, features, jacobians, boundary)
