"""Updates of the shared state: the mean shape, its springs and its drift."""

from collections.abc import Callable

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import unit
from shapekin.methods.particles.options import Options
from shapekin.methods.particles.prior import (
    compute_precision_diagonal,
    compute_relative_density,
    compute_spring_weights,
)
from shapekin.methods.particles.reports import Report
from shapekin.methods.particles.state import SharedState

_SPRING_UPDATE_DISTANCE = 0.2
"""The root mean square displacement of the mean, in spacings, above which springs are rebuilt."""
_MAX_DRIFT = 0.3
"""In spacings per iteration."""
_DRIFT_STEP_SIZE = 0.43
_DRIFT_MOMENTUM = 0.6


def reset_shared_state(
    shared: SharedState, spacings: Floats, mode_count: int, scalar_gains: Floats, options: Options
) -> None:
    """Start a level with a zero mean, no springs, and zero modes, which gives mean energy.

    `spacings` (M,) are in world units. `scalar_gains` has one value per scalar attribute.
    """
    particle_count, normal_length = len(spacings), options.normals * spacings.mean()
    gains = np.append(
        [normal_length] * (3 if normal_length else 0),
        scalar_gains / compute_relative_density(particle_count) ** 0.5,
    )
    feature_count = 3 + len(gains)
    mode_row_count = feature_count if options.free_attributes else 3
    shared.spacings = spacings
    shared.attribute_gains = gains.astype(np.float32)
    shared.mean = np.zeros((feature_count, particle_count), np.float32)
    shared.precision_diagonal = np.ones((feature_count, particle_count), np.float32)
    shared.drift = np.zeros((3, particle_count), np.float32)
    shared.density_force = np.zeros((3, particle_count), np.float32)
    shared.low_rank = np.zeros((mode_count, mode_row_count * particle_count), np.float32)
    shared.score_norms = np.ones(mode_count, np.float32)
    shared.neighbours = np.zeros((0, particle_count), np.uint32)
    shared.spring_weights = np.zeros((0, particle_count), np.float32)


def update_mean(
    shared: SharedState,
    mean_report: Report,
    options: Options,
    find_neighbours: Callable[[], Indices],
) -> None:
    """Add the mean residual to the mean, and rebuild the springs if they are out of date."""
    shared.mean += mean_report.residual
    shared.mean_normals = normals = np.ascontiguousarray(unit(mean_report.normals.T).T)
    positions, spacings = shared.mean_positions, shared.spacings
    if len(shared.neighbours):
        displacements = (positions - shared.spring_positions) / spacings
        if np.vdot(displacements, displacements) <= _SPRING_UPDATE_DISTANCE**2 * len(spacings):
            return
    shared.neighbours = neighbours = find_neighbours()
    shared.spring_positions = positions.copy()
    shared.spring_weights = compute_spring_weights(
        positions, neighbours, spacings, options.consistency
    )
    shared.precision_diagonal = compute_precision_diagonal(
        normals,
        neighbours,
        len(shared.attribute_gains),
        weights_normals_by_curvature=options.normals > 0 and not options.free_attributes,
    )


def update_drift(shared: SharedState, mean_repulsion: Floats) -> None:
    """Accelerate the common step of all subjects and the mean by `mean_repulsion` (3, M).

    The prior pulls each subject to the mean, so without this step particles would spread slowly.
    """
    drift = _DRIFT_MOMENTUM * shared.drift + _DRIFT_STEP_SIZE * mean_repulsion
    max_lengths = _MAX_DRIFT * shared.spacings
    drift *= max_lengths / np.maximum(np.sqrt((drift * drift).sum(axis=0)), max_lengths)
    shared.drift = drift
