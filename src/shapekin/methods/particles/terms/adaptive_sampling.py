"""Curvature-adaptive sampling: each particle's spacing depends on the mean shape's curvature."""

import numpy as np

from shapekin.arrays import Floats, Indices, slices
from shapekin.methods.particles.neighbours import RING_SIZE
from shapekin.methods.particles.relaxation import CORE_FRACTION, PARZEN_SIGMA
from shapekin.methods.particles.schedule import Phase
from shapekin.methods.particles.state import ParticleState, SharedState
from shapekin.methods.particles.terms.base import Term
from shapekin.model.cohort import Cohort

_CURVATURE_FLOOR = 0.05
"""In inverse shape sizes. Lower curvature is treated as noise."""
_MAX_RELATIVE_CURVATURE = 4.0
"""Curvature is clipped at this multiple of the part's average."""


class AdaptiveSampling(Term):
    """Multiply all spacings by the shared `spacing_factors`, which decrease with curvature."""

    model_fields = (SharedState.spacing_factors, SharedState.density_force)

    def initialize_build(
        self, state: ParticleState, cohort: Cohort, counts: tuple[int, ...]
    ) -> None:
        state.shared.spacing_factors = np.ones(sum(counts), np.float32)

    def initialize_fit(self, state: ParticleState, counts: tuple[int, ...]) -> None:
        state.subjects.spacings *= state.shared.spacing_factors

    def prepare_split(self, state: ParticleState, parents: Indices, displacements: Floats) -> None:
        state.shared.spacing_factors = state.shared.spacing_factors[parents]

    def begin_level(self, state: ParticleState, counts: tuple[int, ...]) -> None:
        _scale_spacings(state, state.shared.spacing_factors)

    def end_iteration(self, state: ParticleState, phase: Phase) -> None:
        shared, old_factors = state.shared, state.shared.spacing_factors
        curvatures, new_factors = _estimate_curvatures(shared), np.empty_like(old_factors)
        for part_slice in slices(phase.counts):
            old_areas = old_factors[part_slice] ** 2
            average = np.average(curvatures[part_slice], weights=old_areas) + _CURVATURE_FLOOR
            ratios = np.minimum(curvatures[part_slice] / average, _MAX_RELATIVE_CURVATURE)
            areas = 1 / (1 + self.options.curvature * ratios)
            new_factors[part_slice] = np.sqrt((areas / areas.mean() + old_areas) / 2)
        _scale_spacings(state, new_factors / old_factors)
        shared.spacing_factors = new_factors
        core_weight = CORE_FRACTION * self.options.consistency * phase.weight
        shared.density_force = _compute_density_force(shared, core_weight)


def _scale_spacings(state: ParticleState, factors: Floats) -> None:
    state.shared.spacings *= factors
    state.subjects.spacings *= factors


def _estimate_curvatures(shared: SharedState) -> Floats:
    """Return the mean normal's rate of change (M,) around each particle, smoothed over one ring."""
    ring = shared.neighbours[:RING_SIZE]
    normal_differences, position_differences = (
        ((values[:, None] - values.take(ring, 1)) ** 2).sum(axis=(0, 1))
        for values in (shared.mean_normals, shared.mean_positions)
    )
    curvatures = np.sqrt(normal_differences / (position_differences + 1e-12))
    return (curvatures + curvatures[ring].sum(axis=0)) / (1 + RING_SIZE)


def _compute_density_force(shared: SharedState, core_weight: float) -> Floats:
    """Return the change (3, M) of the mean's repulsion if each pair uses its geometric mean σ.

    The kernel uses a particle's σ for all its neighbours, which alone gives a uniform density.
    """
    points, normals, neighbours = shared.mean_positions, shared.mean_normals, shared.neighbours
    offsets, sigmas = points[:, None] - points.take(neighbours, 1), PARZEN_SIGMA * shared.spacings
    scaled_squares = (offsets**2).sum(axis=0) / (2 * sigmas)
    gaussians = np.exp(-scaled_squares / sigmas)
    pair_gaussians = np.exp(-scaled_squares / sigmas[neighbours])
    normal_weights = (1 + np.einsum("aki,ai->ki", normals.take(neighbours, 1), normals)).clip(0, 1)
    inverse_densities = 1 / (1 + (normal_weights * gaussians * (scaled_squares > 0)).sum(axis=0))
    target_strengths = 2 * inverse_densities * (pair_gaussians + core_weight * pair_gaussians**4)
    kernel_strengths = (inverse_densities + inverse_densities[neighbours]) * (
        gaussians + core_weight * gaussians**4
    )
    corrections = normal_weights * (target_strengths - kernel_strengths)
    return (offsets * corrections).sum(axis=1, dtype=np.float32)
