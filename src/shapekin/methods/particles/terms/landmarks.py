"""Landmarks rotate and warp the initial particles, and each pins one particle."""

import numpy as np

from shapekin.arrays import Floats, Indices, slices
from shapekin.geometry.matern import evaluate_matern
from shapekin.geometry.surface import Spots
from shapekin.geometry.transforms import apply, nearest_rotations
from shapekin.methods.particles.prior import ShapePrior
from shapekin.methods.particles.schedule import Phase
from shapekin.methods.particles.state import ParticleState, SharedState
from shapekin.methods.particles.system import POSITION_ROWS
from shapekin.methods.particles.terms.base import Term

_ROTATION_REGULARIZATION = 0.01
"""A bias towards the identity, which makes the rotation unique for one or collinear landmarks."""
_KERNEL_LENGTH_SCALE = 0.5
"""In shape sizes."""
_KERNEL_REGULARIZATION = 0.02
_PRIOR_WARP_FRACTION = 0.9
"""The fraction of the landmarks' warp applied to the prior. At 1, the pose is unconstrained."""


def fit_landmark_rotation(source: Floats, target: Floats) -> Floats:
    """Return the rotation (3, 3) about the origin that best maps `source` (L, 3) to `target`."""
    return nearest_rotations(target.T @ source + _ROTATION_REGULARIZATION * np.eye(3))


def warp_by_landmarks(points: Floats, source: Floats, target: Floats) -> Floats:
    """Return `points` (M, 3), of a shape of size 1, warped from `source` (L, 3) to `target`."""
    return points + _compute_warp_weights(points, source) @ (target - source)


def _compute_warp_weights(points: Floats, landmarks: Floats) -> Floats:
    """Return the Matérn regression weights (M, L) of the landmarks' displacements at `points`."""

    def evaluate_kernel(queries: Floats) -> Floats:
        distances = np.linalg.norm(queries[:, None] - landmarks, axis=2)
        return evaluate_matern(distances, _KERNEL_LENGTH_SCALE)

    gram = evaluate_kernel(landmarks) + _KERNEL_REGULARIZATION * np.eye(len(landmarks))
    return np.linalg.solve(gram, evaluate_kernel(points).T).T


class LandmarkConstraint(Term):
    """Pin a particle to each landmark. With `landmarks=seeds`, optimising phases release them.

    A subject's prior mean is warped by its landmarks' offsets from `mean_projected_landmarks`.
    Otherwise a pinned particle would move through its neighbours.
    """

    model_fields = (SharedState.landmark_particles, SharedState.mean_projected_landmarks)

    def finish_initialization(self, state: ParticleState, counts: tuple[int, ...]) -> None:
        """Assign to each landmark the unassigned particle that is nearest over the cohort."""
        subjects = state.subjects
        landmark_parts = self.team.broadcast(0, lambda row: self.domains[row].schema.landmark_parts)

        def compute_distances(row: int) -> Floats:
            domain = self.domains[row]
            points = domain.surface.at(Spots(subjects.cells[row], subjects.weights[row]))
            landmarks = domain.surface.at(domain.landmark_spots)
            return np.linalg.norm(landmarks[:, None] - points, axis=2)

        costs = self.team.sum(
            lambda rows: sum(map(compute_distances, range(rows.start, rows.stop)))
        )
        particles = np.zeros(len(landmark_parts), np.intp)
        for index, part_index in enumerate(landmark_parts):
            part_slice = slices(counts)[part_index]
            particles[index] = part_slice.start + costs[index, part_slice].argmin()
            costs[:, particles[index]] = np.inf
        state.shared.landmark_particles = particles

    def initialize_fit(self, state: ParticleState, counts: tuple[int, ...]) -> None:
        if self.options.landmarks == "pinned":
            self._move_particles_to_landmarks(state)

    def prepare_split(self, state: ParticleState, parents: Indices, displacements: Floats) -> None:
        """Keep the first child on the landmark, and move its sibling twice as far."""
        first_children = np.searchsorted(parents, state.shared.landmark_particles)
        last_children = np.searchsorted(parents, parents[first_children], side="right") - 1
        state.shared.landmark_particles = first_children
        displacements[:, last_children] *= 2
        displacements[:, first_children] = 0

    def begin_level(self, state: ParticleState, counts: tuple[int, ...]) -> None:
        self._move_particles_to_landmarks(state)

    def begin_iteration(self, state: ParticleState, phase: Phase) -> None:
        shared, step_scales = state.shared, state.subjects.step_scales
        weights = _compute_warp_weights(shared.mean_positions.T, shared.mean_projected_landmarks)
        shared.landmark_influence = _PRIOR_WARP_FRACTION * weights.T
        if self.options.landmarks == "pinned" or not phase.is_optimising:
            step_scales[:, shared.landmark_particles] = 0
            shared.drift[:, shared.landmark_particles] = 0
        else:
            step_scales[step_scales == 0] = 1
            shared.landmark_influence.fill(0)

    def adjust_prior(self, state: ParticleState, row: int, prior: ShapePrior) -> ShapePrior:
        shared, mean = state.shared, prior.mean.copy()
        if prior.weight:
            offsets = self._compute_world_landmarks(state, row) - shared.mean_projected_landmarks
            mean[POSITION_ROWS] += offsets.T @ shared.landmark_influence
        return prior._replace(mean=mean)

    def prepare_statistics(self, state: ParticleState, residuals: Floats) -> None:
        landmarks = np.array(
            [self._compute_world_landmarks(state, row) for row in range(len(residuals))]
        )
        landmark_sum = self.team.sum(lambda rows: landmarks[rows].sum(axis=0))
        state.shared.mean_projected_landmarks = landmark_sum / self.team.total

    def _move_particles_to_landmarks(self, state: ParticleState) -> None:
        subjects, particles = state.subjects, state.shared.landmark_particles
        for row, domain in enumerate(self.domains):
            subjects.cells[row, particles], subjects.weights[row, particles] = domain.landmark_spots

    def _compute_world_landmarks(self, state: ParticleState, row: int) -> Floats:
        domain = self.domains[row]
        return apply(state.subjects.poses[row], domain.surface.at(domain.landmark_spots))
