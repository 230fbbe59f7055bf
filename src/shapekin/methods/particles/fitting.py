"""Fit particles to one new subject, with the model's statistics fixed."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import apply, fit_transform, matrix
from shapekin.methods.particles.domain import ParticleDomain, compute_ideal_spacings
from shapekin.methods.particles.options import Options
from shapekin.methods.particles.prior import ShapePrior
from shapekin.methods.particles.reports import allocate_outputs
from shapekin.methods.particles.schedule import Phase
from shapekin.methods.particles.solver import (
    choose_solver_settings,
    make_terms,
    make_triangle_fans,
    relax_subject,
)
from shapekin.methods.particles.state import ParticleState, SharedState, SubjectState
from shapekin.methods.particles.system import ParticleSystem
from shapekin.methods.particles.terms.attribute_schema import AttributeSchema
from shapekin.methods.particles.terms.landmarks import fit_landmark_rotation, warp_by_landmarks
from shapekin.model.cohort import Subject
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.team import Team
from shapekin.parallel.threads import Threads
from shapekin.plugins.protocol import State

_ITERATION_COUNT = 16
_MIN_ROTATION_TRACE = 1 + 2 * np.cos(np.radians(45))
"""The trace of a rotation by 45°. Larger angles have smaller traces."""


def fit_subject(model: ShapeModel, subject: Subject, points: Floats, options: Options) -> Floats:
    """Return the particles (M, 3) of `subject`, optimised from the initial `points` (M, 3)."""
    counts, shared = tuple(model.parts.values()), SharedState(dict(model.method_arrays))
    shared.drift = np.zeros((3, len(points)), np.float32)
    if not shared.has_field(SharedState.density_force):
        shared.density_force = np.zeros((3, len(points)), np.float32)
    domain = ParticleDomain(subject, counts, options, AttributeSchema.from_model(shared))
    system = _initialize_system(domain, shared, points, counts, options)
    state = ParticleState(State(SubjectState.from_particle_system(system).storage, shared.storage))

    terms = make_terms(subject, [domain], Team(1, Threads(1)), options)
    for term in terms:
        term.initialize_fit(state, counts)
    phase = Phase(counts, options.weight, (), uses_statistics=True, is_optimising=True)
    for term in terms:
        term.begin_iteration(state, phase)
    settings = choose_solver_settings(options, phase, len(points))
    prior = ShapePrior.from_state(shared, options.weight)
    (report,), (scores,) = allocate_outputs(1, len(prior.mean), len(points), len(prior.low_rank))
    for _ in range(_ITERATION_COUNT):
        relax_subject(state, 0, domain, terms, prior, settings, counts, report, scores)
    return domain.compute_final_points(
        state.subjects.get_particle_system(0), make_triangle_fans(shared, options)
    )


def _initialize_system(
    domain: ParticleDomain,
    shared: SharedState,
    points: Floats,
    counts: tuple[int, ...],
    options: Options,
) -> ParticleSystem:
    """Align `points` (M, 3) to the model's mean, and project them onto `domain`."""
    mean, scale = shared.mean_positions.T.astype(np.float64), 1 / float(shared.length_unit)
    pose = fit_transform(
        scale * points, mean, "similarity" if options.procrustes == "similarity" else "rigid"
    )
    pose[:3, :3] *= scale
    if domain.schema.landmark_names:
        landmarks = domain.schema.get_landmarks(domain.subject)
        pose, points = _align_to_landmarks(pose, points, landmarks, mean, shared.mean_landmarks)
    spots = domain.project_points(points, unit(shared.mean_normals.T @ pose[:3, :3]), counts)
    return ParticleSystem(
        spots.cells,
        spots.weights,
        pose,
        velocity=np.zeros((3, len(points)), np.float32),
        step_scale=np.ones(len(points), np.float32),
        spacings=compute_ideal_spacings(domain.subject, counts),
    )


def _align_to_landmarks(
    pose: Floats, points: Floats, landmarks: Floats, mean: Floats, mean_landmarks: Floats
) -> tuple[Floats, Floats]:
    """Return `pose` and `points` (M, 3), corrected by the subject's `landmarks` (L, 3).

    The pose is rotated if `landmarks` differ from `mean_landmarks` by over 45°, and the points are
    then warped to them. `mean` (M, 3) and `mean_landmarks` are in the world frame.
    """
    centre = mean.mean(axis=0)
    rotation = fit_landmark_rotation(apply(pose, landmarks) - centre, mean_landmarks - centre)
    world_points = apply(pose, points)
    if np.trace(rotation) < _MIN_ROTATION_TRACE:  # the fit by shape alone has the wrong orientation
        pose, world_points = matrix(rotation, centre - rotation @ centre) @ pose, mean
    nearest = ((mean_landmarks[:, None] - mean) ** 2).sum(axis=2).argmin(axis=1)
    predicted_landmarks = mean_landmarks + (world_points - mean)[nearest]
    world_points = warp_by_landmarks(world_points, predicted_landmarks, apply(pose, landmarks))
    return pose, apply(np.linalg.inv(pose), world_points)
