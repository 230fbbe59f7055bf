"""The local linear maps from a rest shape to a subject, and the elastic energy relative to them."""

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes.quads import Quad, accumulate_quad, load_quad, store_quad
from shapekin.registration.nonrigid.algebra import (
    Matrix,
    accumulate_matrix,
    add_outer,
    add_scaled,
    apply_matrix,
    compose_matrices,
    extract_rotation,
    get_zero,
    invert_transposed,
    load_matrix,
    make_diagonal,
    store_matrix,
    transpose_matrix,
)
from shapekin.registration.nonrigid.graph import DEGREE, UNROLLED, compute_laplacian
from shapekin.registration.nonrigid.patches import compute_vertex_normals
from shapekin.registration.nonrigid.template import STENCIL_SIZE, Level, Stencil


@inlined
def _compute_centroid(vertices: Floats) -> Quad:
    total = get_zero()
    for row in range(len(vertices)):
        total += load_quad(vertices, row)
    return total * (1 / len(vertices))


@inlined
def fit_affine_map(rest: Floats, vertices: Floats, ridge: float) -> tuple[Matrix, Quad]:
    """Return the linear part and the shift of the least-squares map from `rest` to `vertices`.

    The linear part is regularised towards `ridge` times the identity, so a flat shape keeps its
    thickness if `ridge` is 1.
    """
    rest_centre, centre = _compute_centroid(rest), _compute_centroid(vertices)
    moments, cross = make_diagonal(1e-3 * len(rest)), make_diagonal(1e-3 * len(rest) * ridge)
    for row in range(len(rest)):
        offset = load_quad(rest, row) - rest_centre
        cross = add_outer(cross, load_quad(vertices, row) - centre, offset)
        moments = add_outer(moments, offset, offset)
    linear = compose_matrices(cross, invert_transposed(moments))
    return linear, centre - apply_matrix(linear, rest_centre)


@kernel
def align_rigidly(rest: Floats, vertices: Floats) -> Floats:
    """Return `vertices` (V, 4) centred, without the rotation of their affine map from `rest`."""
    rotation = transpose_matrix(extract_rotation(fit_affine_map(rest, vertices, 1.0)[0]))
    return transform_quads(
        rotation, get_zero() - apply_matrix(rotation, _compute_centroid(vertices)), vertices
    )


@inlined
def transform_quads(linear: Matrix, shift: Quad, vertices: Floats) -> Floats:
    result = np.empty_like(vertices)
    for row in range(len(vertices)):
        store_quad(result, row, apply_matrix(linear, load_quad(vertices, row)) + shift)
    return result


@kernel
def estimate_rotations(level: Level, rest: Floats, vertices: Floats, normals: Floats) -> Floats:
    """Return each node's rotation (K, 3, 4) from `rest` to `vertices` and their `normals`."""
    rest_normals = compute_vertex_normals(rest, level.faces)
    graph, owners = level.node_graph, level.from_nodes.indices
    count = len(graph)
    rest_centres, centres = np.zeros((count, 4), float32), np.zeros((count, 4), float32)
    sizes, matrices = np.full(count, 1e-9, float32), np.zeros((count, 3, 4), float32)
    for row in range(len(vertices)):
        node = owners[row, 0]
        sizes[node] += 1
        accumulate_quad(rest_centres, node, load_quad(rest, row))
        accumulate_quad(centres, node, load_quad(vertices, row))
        normal = (2 * level.vertex_area) * load_quad(normals, row)
        accumulate_matrix(
            matrices, node, add_outer(make_diagonal(0), normal, load_quad(rest_normals, row))
        )
    for node in range(count):
        store_quad(rest_centres, node, load_quad(rest_centres, node) * (1 / sizes[node]))
        store_quad(centres, node, load_quad(centres, node) * (1 / sizes[node]))
    for node in range(count):
        covariance = load_matrix(matrices, node)
        for slot in range(graph[node, DEGREE]):
            other = graph[node, slot]
            edge = load_quad(centres, other) - load_quad(centres, node)
            rest_edge = load_quad(rest_centres, other) - load_quad(rest_centres, node)
            covariance = add_outer(covariance, edge, rest_edge)
        store_matrix(matrices, node, extract_rotation(covariance))
    return matrices


@kernel
def estimate_local_maps(
    level: Level, rest: Floats, vertices: Floats, normals: Floats, rigidity: float
) -> Floats:
    """Return the linear map (K, 3, 4) from `rest` that each node may have at no cost.

    That is the shape's best affine map, followed by the fraction `rigidity` of a local rotation.
    """
    linear, shift = fit_affine_map(rest, vertices, 1.0)
    maps = np.zeros((len(level.node_graph), 3, 4), float32)
    if rigidity:
        maps = estimate_rotations(level, transform_quads(linear, shift, rest), vertices, normals)
    for node in range(len(maps)):
        rotation = add_scaled(make_diagonal(1 - rigidity), rigidity, load_matrix(maps, node))
        store_matrix(maps, node, compose_matrices(rotation, linear))
    return maps


@inlined
def interpolate_matrix(stencil: Stencil, matrices: Floats, row: int) -> Matrix:
    result = make_diagonal(0)
    for slot in range(STENCIL_SIZE):
        result = add_scaled(
            result, stencil.weights[row, slot], load_matrix(matrices, stencil.indices[row, slot])
        )
    return result


@kernel
def interpolate_matrices(stencil: Stencil, matrices: Floats) -> Floats:
    """Return the nodes' `matrices` (K, 3, 4) at each vertex of `stencil`: (V, 3, 4)."""
    result = np.empty((len(stencil.indices), 3, 4), float32)
    for row in range(len(result)):
        store_matrix(result, row, interpolate_matrix(stencil, matrices, row))
    return result


@kernel
def compute_strain(graph: Indices, rest: Floats, maps: Floats, vertices: Floats) -> Floats:
    """Return (V, 4): the Laplacian of `vertices`, minus that of `rest` under `maps` (V, 3, 4).

    An edge's map is the mean of its ends' maps, as in as-rigid-as-possible deformation (Sorkine and
    Alexa 2007). The result is the gradient of half the sum of the squared edge errors.
    """
    strain = np.empty_like(vertices)
    for row in range(len(graph)):
        centre = load_quad(rest, row)
        total = apply_matrix(load_matrix(maps, row), compute_laplacian(graph, rest, row))
        for slot in range(max(graph[row, DEGREE], UNROLLED)):
            other = graph[row, slot]
            total += apply_matrix(load_matrix(maps, other), centre - load_quad(rest, other))
        store_quad(strain, row, compute_laplacian(graph, vertices, row) - float32(0.5) * total)
    return strain


@kernel
def upsample_vertices(level: Level, coarser: Level, coarse_vertices: Floats) -> Floats:
    """Return the vertices of `level`, deformed as `coarser` is to `coarse_vertices`."""
    normals = compute_vertex_normals(coarse_vertices, coarser.faces)
    maps = estimate_local_maps(coarser, coarser.vertices, coarse_vertices, normals, 1.0)
    vertices, stencil = np.empty_like(level.vertices), level.from_coarser
    for row in range(len(vertices)):
        position, detail = get_zero(), load_quad(level.vertices, row)
        for slot in range(STENCIL_SIZE):
            position += stencil.weights[row, slot] * load_quad(
                coarse_vertices, stencil.indices[row, slot]
            )
            detail -= stencil.weights[row, slot] * load_quad(
                coarser.vertices, stencil.indices[row, slot]
            )
        local_map = interpolate_matrix(level.from_nodes, maps, row)
        store_quad(vertices, row, position + apply_matrix(local_map, detail))
    return vertices
