"""Gradient descent on one subject's particles, with the cohort's statistics fixed.

Fixed statistics give an upper bound on the shape entropy, so each subject can take several steps
independently. Between walks over the mesh, particles move in their tangent planes, which
vectorises.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from shapekin.arrays import Floats
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes import LANES, dot, filled, load, only_where, root, store
from shapekin.kernels.neighbours import add_laplacian
from shapekin.kernels.repulsion import pair_strengths, repel
from shapekin.methods.particles.forces import add_boundary_force, compute_prior_force, dot_prefix
from shapekin.methods.particles.prior import ShapePrior, apply_precision
from shapekin.methods.particles.reports import (
    METRIC_COUNT,
    NORMALS_ROW,
    PRIOR_ENERGY,
    REPULSION_ROW,
    SAMPLING_ENERGY,
    SQUARED_DISPLACEMENT,
)
from shapekin.methods.particles.system import (
    EPSILON,
    MeshArrays,
    ParticleFeatures,
    ParticleSystem,
    evaluate_features,
    get_scale,
    realign_features,
    walk_particles,
)

PARZEN_SIGMA = 0.54
"""The Parzen window's σ, in spacings."""

CORE_FRACTION = 0.6
"""The weight of the repulsion's hard core, as a fraction of the springs' stiffness."""

_BASE_STEP_SIZE = float32(1.2)
_MOMENTUM = float32(0.8)
_MAX_SPEED = float32(0.15)
"""In spacings per step."""


class SolverSettings(NamedTuple):
    """The work of one call of `relax_particles`.

    Each of `walk_count` walks over the mesh follows `steps_per_walk` steps in the tangent planes.
    `realigns` ends the call with a Procrustes alignment, which includes scaling if `removes_scale`.
    """

    walk_count: int
    steps_per_walk: int
    is_adaptive: bool
    realigns: bool
    removes_scale: bool
    core_weight: float


REPORT_ONLY = SolverSettings(0, 0, False, False, False, 0.0)
"""Fill the report and the scores without moving a particle."""


@kernel
def relax_particles(
    mesh: MeshArrays,
    system: ParticleSystem,
    prior: ShapePrior,
    settings: SolverSettings,
    boundary_planes: Floats,
    report: Floats,
    scores: Floats,
) -> None:
    """Move a subject's particles, and fill `report` and `scores` as `reports` describes.

    `boundary_planes` (W, 4, M) holds each particle's nearest boundaries. W is 0 on a closed mesh.
    """
    feature_count, count = prior.mean.shape
    neighbours, spring_weights = prior.neighbours, prior.spring_weights
    weight = float32(prior.weight)
    core_weight = float32(settings.core_weight) * weight
    residual, repulsion = report[:REPULSION_ROW], report[REPULSION_ROW:NORMALS_ROW]
    features = np.empty((feature_count, count), float32)
    gradients = np.empty((feature_count - 3, 3, count), float32)
    current = ParticleFeatures(features, report[NORMALS_ROW:], gradients)
    displacements, mean_laplacian = np.zeros((3, count), float32), np.zeros((3, count), float32)
    force, laplacian = np.empty((feature_count, count), float32), np.empty((3, count), float32)
    spacings, decay_rates = np.empty(count, float32), np.empty(count, float32)
    step_sizes, inverse_densities = np.empty(count, float32), np.empty(count, float32)
    strengths = np.empty(neighbours.shape, float32)

    scale = float32(get_scale(system.pose))
    for i in range(count):
        spacings[i] = scale * system.spacings[i]
        decay_rates[i] = float32(0.5 / PARZEN_SIGMA**2) / (spacings[i] * spacings[i])
    add_laplacian(prior.mean, neighbours, spring_weights, mean_laplacian)
    evaluate_features(mesh, system, prior.attribute_gains, current)
    initial_features = features.copy()
    _take_tangent_step(prior.drift, current, prior.mean, displacements, residual)
    scores[SAMPLING_ENERGY] = pair_strengths(
        features, current.normals, neighbours, decay_rates, inverse_densities, strengths
    )

    for _ in range(settings.walk_count):
        _compute_step_sizes(prior, gradients, step_sizes)
        for _ in range(settings.steps_per_walk):
            repel(
                features, neighbours, decay_rates, strengths, core_weight, spring_weights,
                repulsion, laplacian,
            )  # fmt: skip
            add_boundary_force(
                boundary_planes, features, decay_rates, inverse_densities, core_weight, repulsion
            )
            compute_prior_force(prior, residual.reshape(-1), force.reshape(-1))
            for i in range(0, count, LANES):
                prior_force = load(force, i) + load(mean_laplacian, i) - load(laplacian, i)
                for row in range(feature_count - 3):
                    prior_force += load(force, 3 + row, i) * load(gradients, row, i)
                normal = load(current.normals, i)
                sampling_force = load(repulsion, i) + load(prior.density_force, i)
                store(_project_to_tangent(sampling_force, normal), repulsion, i)
                store(_project_to_tangent(sampling_force + weight * prior_force, normal), force, i)
            _update_velocity(
                force, step_sizes, spacings, current.normals, system, settings.is_adaptive
            )
            _take_tangent_step(system.velocity, current, prior.mean, displacements, residual)
        walk_particles(mesh, system, displacements)
        displacements.fill(0)
        evaluate_features(mesh, system, prior.attribute_gains, current)
        _subtract_arrays(features, prior.mean, residual)

    squared_displacement = float32(0)
    for a in range(3):
        for i in range(count):
            squared_displacement += ((features[a, i] - initial_features[a, i]) / spacings[i]) ** 2
    scores[SQUARED_DISPLACEMENT] = squared_displacement / count
    if settings.realigns:
        has_normals = len(prior.attribute_gains) == mesh.vertex_data.shape[1]
        realign_features(features, has_normals, prior.mean, settings.removes_scale, system.pose)
        _subtract_arrays(features, prior.mean, residual)
    weighted_residual = apply_precision(
        residual.reshape(1, feature_count, count),
        prior.precision_diagonal,
        neighbours,
        spring_weights,
    )
    scores[PRIOR_ENERGY] = dot_prefix(weighted_residual.reshape(-1), residual.reshape(-1))
    for mode in range(len(prior.low_rank)):
        scores[METRIC_COUNT + mode] = dot_prefix(prior.low_rank[mode], residual.reshape(-1))


@inlined
def _project_to_tangent(vector: Any, normal: Any) -> Any:
    return vector - dot(vector, normal) * normal


@kernel
def _subtract_arrays(first: Floats, second: Floats, out: Floats) -> None:
    for row in range(len(out)):
        for i in range(0, out.shape[1], LANES):
            store(load(first, row, i) - load(second, row, i), out, row, i)


@kernel
def _take_tangent_step(
    step: Floats, current: ParticleFeatures, mean: Floats, displacements: Floats, residual: Floats
) -> None:
    """Add the tangential component of `step` (3, M) to `displacements`.

    The features in `current`, and the `residual`, are updated to first order.
    """
    features, normals, gradients = current
    for i in range(0, step.shape[1], LANES):
        tangent_step = _project_to_tangent(load(step, i), load(normals, i))
        store(load(displacements, i) + tangent_step, displacements, i)
        store(load(features, i) + tangent_step, features, i)
        for row in range(len(gradients)):
            change = dot(load(gradients, row, i), tangent_step)
            store(load(features, 3 + row, i) + change, features, 3 + row, i)
    _subtract_arrays(features, mean, residual)


@kernel
def _compute_step_sizes(prior: ShapePrior, gradients: Floats, out: Floats) -> None:
    """Fill `out` (M,) with step sizes inversely proportional to each particle's stiffness."""
    for i in range(0, len(out), LANES):
        stiffness = load(prior.precision_diagonal, 0, i)
        for row in range(len(gradients)):
            gradient = load(gradients, row, i)
            stiffness += load(prior.precision_diagonal, 3 + row, i) * dot(gradient, gradient)
        for k in range(len(prior.spring_weights)):
            stiffness += load(prior.spring_weights, k, i)
        store(_BASE_STEP_SIZE / (1 + prior.weight * stiffness), out, i)


@kernel
def _update_velocity(
    forces: Floats,
    step_sizes: Floats,
    spacings: Floats,
    normals: Floats,
    system: ParticleSystem,
    is_adaptive: bool,
) -> None:
    """Apply heavy-ball momentum in the tangent planes.

    If `is_adaptive`, a particle's `step_scale` shrinks when it overshoots, and otherwise grows.
    """
    for i in range(0, len(step_sizes), LANES):
        velocity, step_scale, force = (
            load(system.velocity, i),
            load(system.step_scale, i),
            load(forces, i),
        )
        if is_adaptive:
            growth = 1.25 - only_where(dot(velocity, force) < 0, filled(1.25 - 0.8))
            step_scale = only_where(step_scale > 0, min(max(step_scale * growth, 0.05), 1))
            store(step_scale, system.step_scale, i)
        velocity = _project_to_tangent(
            _MOMENTUM * velocity + step_scale * load(step_sizes, i) * force, load(normals, i)
        )
        clip_factor = min(
            _MAX_SPEED * load(spacings, i) / (root(dot(velocity, velocity)) + EPSILON), 1
        )
        store(clip_factor * velocity, system.velocity, i)
