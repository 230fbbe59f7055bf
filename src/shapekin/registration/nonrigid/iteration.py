"""One Gauss-Newton iteration of a template on one subject. Lengths are in RMS radii."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes.quads import accumulate_quad, load_quad, store_quad
from shapekin.registration.nonrigid.algebra import apply_matrix, make_diagonal, store_matrix
from shapekin.registration.nonrigid.features import FEATURE_COUNT, Samples
from shapekin.registration.nonrigid.matching import make_keys, match_exhaustively, match_locally
from shapekin.registration.nonrigid.patches import compute_vertex_normals
from shapekin.registration.nonrigid.regularization import (
    compute_strain,
    estimate_local_maps,
    estimate_rotations,
    fit_affine_map,
    interpolate_matrices,
)
from shapekin.registration.nonrigid.solver import solve_step
from shapekin.registration.nonrigid.template import Level
from shapekin.registration.nonrigid.terms import (
    add_boundary_term,
    add_coverage_term,
    add_feature_term,
    add_pin_term,
    add_plane_term,
)

_COVERAGE_SCALE = 0.15
_BOUNDARY_SCALE = 0.2
_SQUARED_FEATURE_SCALE = 0.3


class Settings(NamedTuple):
    """The constants of one iteration. Give floats as floats: each combination of types compiles."""

    level: int
    sigma: float
    """The expected distance from the surface. The surface terms have the weight 1 / sigma²."""
    stiffness: float
    bending_length: float = 0.05
    damping: float = 8.0
    feature_weight: float = 0.0
    pin_weight: float = 0.0
    rigidity: float = 0.0
    """0 penalises strain from an affine image of the rest shape; 1 also allows local rotations."""
    normal_length: float = 0.07
    """The length of normals in matching."""
    acceleration: float = 0.0
    """The factor by which the step's affine part is repeated, since that converges slowly."""
    solver_iteration_count: int = 12
    """With 0, the iteration only matches and measures."""
    is_exhaustive: bool = False
    is_incremental: bool = False
    """Whether the stiffness resists only this step, instead of the whole deformation."""


class Reference(NamedTuple):
    """The `rest` shape (V, 4), and the `features` (V, FEATURE_COUNT, 4) expected in its frame."""

    rest: Floats
    features: Floats


class Pins(NamedTuple):
    """Vertices `rows` (P,) that are attracted to `positions` (P, 4)."""

    rows: Indices
    positions: Floats


NO_FEATURES = np.empty((0, FEATURE_COUNT, 4), float32)
NO_PINS = Pins(np.empty(0, np.uint32), np.empty((0, 4), float32))


@kernel
def run_iteration(
    level: Level,
    samples: Samples,
    settings: Settings,
    reference: Reference,
    pins: Pins,
    vertices: Floats,
    matches: Indices,
) -> tuple[float, Floats, Indices]:
    """Update `vertices` (V, 4) and their samples in `matches` (V,), in place.

    Return the weighted mean squared residual and the observed features, both from before the
    update, and each sample's vertex. No features are observed if `reference` has none.
    """
    normals = compute_vertex_normals(vertices, level.faces)
    hessians, forces = np.empty((len(vertices), 3, 4), float32), np.zeros_like(vertices)
    for row in range(len(vertices)):
        store_matrix(hessians, row, make_diagonal(settings.damping))
    cost, backward = _add_surface_terms(
        level, samples, settings, vertices, normals, matches, hessians, forces
    )
    add_pin_term(
        vertices, pins.rows, pins.positions, float32(settings.pin_weight), hessians, forces
    )
    observed = np.empty_like(reference.features)
    if len(observed):
        rotations = estimate_rotations(level, reference.rest, vertices, normals)
        sample_spacing = np.sqrt(level.vertex_area * len(vertices) / len(samples.weights))
        cost += settings.feature_weight * add_feature_term(
            vertices, samples, matches, interpolate_matrices(level.from_nodes, rotations),
            reference.features, float32(settings.feature_weight), float32(_SQUARED_FEATURE_SCALE),
            float32(sample_spacing), hessians, forces, observed,
        )  # fmt: skip
    if not settings.solver_iteration_count:
        return cost, observed, backward
    if settings.is_incremental:
        strain = np.zeros_like(vertices)
    else:
        maps = estimate_local_maps(level, reference.rest, vertices, normals, settings.rigidity)
        maps = interpolate_matrices(level.from_nodes, maps)
        strain = compute_strain(level.graph, reference.rest, maps, vertices)
    # This factor turns the graph Laplacian of a hexagonal mesh into the Laplace-Beltrami operator.
    factor = 1 / (np.sqrt(3.0) * level.vertex_area)
    membrane = float32(settings.stiffness * factor)
    bending = float32(settings.stiffness * (settings.bending_length * factor) ** 2)
    step = solve_step(
        level.graph, hessians, forces, strain, membrane, bending, settings.solver_iteration_count
    )
    linear, shift = fit_affine_map(reference.rest, step, 0.0)
    for row in range(len(vertices)):
        affine_part = apply_matrix(linear, load_quad(reference.rest, row)) + shift
        accumulate_quad(vertices, row, load_quad(step, row) + settings.acceleration * affine_part)
    return cost, observed, backward


@inlined
def _add_surface_terms(
    level: Level,
    samples: Samples,
    settings: Settings,
    vertices: Floats,
    normals: Floats,
    matches: Indices,
    hessians: Floats,
    forces: Floats,
) -> tuple[float, Indices]:
    keys = make_keys(vertices, normals)
    if settings.is_exhaustive:
        forward = match_exhaustively(keys, samples.keys, settings.normal_length)
        for row in range(len(matches)):
            matches[row] = forward[row]
        backward = match_exhaustively(samples.keys, keys, settings.normal_length)
    else:
        backward = match_locally(
            keys, level.graph, samples.keys, samples.graph, settings.normal_length, matches
        )
    weight, spacing = float32(1 / settings.sigma**2), float32(np.sqrt(level.vertex_area))
    cost = weight * add_plane_term(
        vertices, samples, matches, weight, float32(settings.sigma**2), hessians, forces
    )
    add_coverage_term(
        vertices, samples, backward, weight, float32(_COVERAGE_SCALE**2), spacing, hessians, forces
    )
    if len(level.boundary) and len(samples.boundary):
        boundary_keys = np.zeros((len(level.boundary), 2, 4), float32)
        for index in range(len(level.boundary)):
            store_quad(boundary_keys, 2 * index, load_quad(vertices, level.boundary[index]))
        add_boundary_term(
            vertices, level.boundary, samples.boundary,
            match_exhaustively(boundary_keys, samples.boundary, 0.0),
            match_exhaustively(samples.boundary, boundary_keys, 0.0),
            weight, float32(_BOUNDARY_SCALE**2), hessians, forces,
        )  # fmt: skip
    return float(cost), backward
