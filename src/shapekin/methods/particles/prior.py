"""The Gaussian shape prior that couples the subjects, and the terms of its precision matrix."""

from typing import NamedTuple, Self

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.kernels.gaussian import falloff
from shapekin.kernels.jit import kernel
from shapekin.kernels.neighbours import add_laplacian
from shapekin.methods.particles.neighbours import RING_SIZE
from shapekin.methods.particles.state import SharedState
from shapekin.methods.particles.system import NORMAL_ROWS, POSITION_ROWS

_SPRING_SIGMA = 0.83
"""The σ of the Gaussian that weights a spring by its length, in spacings."""
_REFERENCE_COUNT = 512
"""The particle count for which the weights are calibrated."""
_SHARP_NORMAL_DIFFERENCE = 0.37
"""The squared difference of adjacent normals on a ridge or in a groove, at `_REFERENCE_COUNT`."""
_MAX_STIFFNESS_REDUCTION = 0.985
"""The largest fraction of stiffness that a mode loses. At 1, an outlier could get a free mode."""


class ShapePrior(NamedTuple):
    """The cohort's prior on one subject: the energy weight · e·(A − UᵀU)e / 2.

    e is the features minus `mean` (D, M). A is `precision_diagonal` (D, M) plus, on positions, the
    Laplacian of `spring_weights` (K, M) on `neighbours` (K, M). U is `low_rank` (modes, rows · M),
    and removes the stiffness along the cohort's modes. `attribute_gains` (D - 3,) scale the
    attributes, `drift` (3, M) is a step that all subjects take, and `density_force` (3, M) is added
    to the repulsion.
    """

    mean: Floats
    precision_diagonal: Floats
    low_rank: Floats
    neighbours: Indices
    spring_weights: Floats
    attribute_gains: Floats
    drift: Floats
    density_force: Floats
    weight: float

    @classmethod
    def from_state(cls, shared: SharedState, weight: float) -> Self:
        """Return the current prior. Its arrays are those of `shared`, not copies."""
        return cls(
            mean=shared.mean,
            precision_diagonal=shared.precision_diagonal,
            low_rank=shared.low_rank,
            neighbours=shared.neighbours,
            spring_weights=shared.spring_weights,
            attribute_gains=shared.attribute_gains,
            drift=shared.drift,
            density_force=shared.density_force,
            weight=float(weight),
        )


def compute_relative_density(particle_count: int) -> float:
    return max(particle_count / _REFERENCE_COUNT, 1)


def compute_precision_diagonal(
    normals: Floats, neighbours: Indices, attribute_count: int, weights_normals_by_curvature: bool
) -> Floats:
    """Return the stiffness (3 + attribute_count, M) with which features are pulled to the mean.

    Above `_REFERENCE_COUNT` particles, springs and repulsion weaken with the spacing squared. The
    positions' stiffness is scaled likewise, so more points refine the same correspondence.

    With `weights_normals_by_curvature`, the first three attributes count only where the mean's
    `normals` (3, M) change sharply. There they identify anatomy; on a smooth surface they would
    only displace particles tangentially.
    """
    density = compute_relative_density(neighbours.shape[1])
    precision_diagonal = np.ones((3 + attribute_count, neighbours.shape[1]), float32)
    precision_diagonal[POSITION_ROWS] /= density
    if weights_normals_by_curvature:
        ring_normals = normals.take(neighbours[:RING_SIZE], 1)
        squared_differences = 2 - 2 * np.einsum("aki,ai->i", ring_normals, normals) / RING_SIZE
        sharpness = squared_differences * (density / _SHARP_NORMAL_DIFFERENCE)
        precision_diagonal[NORMAL_ROWS] = np.minimum(sharpness, 2) ** 2
    return precision_diagonal


@kernel
def compute_spring_weights(
    points: Floats, neighbours: Indices, spacings: Floats, mean_degree: float
) -> Floats:
    """Return symmetric weights (K, M) for `neighbours`, with column sums averaging `mean_degree`.

    Only mutual neighbours among `points` (3, M) have a nonzero weight.
    """
    neighbour_count, particle_count = neighbours.shape
    weights, total = np.zeros((neighbour_count, particle_count), float32), 1e-30
    for k in range(neighbour_count):
        for i in range(particle_count):
            j, is_mutual = neighbours[k, i], False
            for reverse_k in range(neighbour_count):
                is_mutual |= neighbours[reverse_k, j] == i
            if is_mutual and j != i:
                squared_distance = float32(0)
                for a in range(3):
                    squared_distance += (points[a, i] - points[a, j]) ** 2
                twice_variance = float32(2 * _SPRING_SIGMA**2) * spacings[i] * spacings[j]
                weights[k, i] = falloff(squared_distance / twice_variance)
                total += weights[k, i]
    for k in range(neighbour_count):
        for i in range(particle_count):
            weights[k, i] *= float32(mean_degree * particle_count / total)
    return weights


@kernel
def apply_precision(
    fields: Floats, precision_diagonal: Floats, neighbours: Indices, spring_weights: Floats
) -> Floats:
    """Return the product of A with each of `fields` (n, rows, M)."""
    result = np.empty(fields.shape, float32)
    for n in range(len(fields)):
        for row in range(fields.shape[1]):
            for i in range(fields.shape[2]):
                result[n, row, i] = precision_diagonal[row, i] * fields[n, row, i]
        add_laplacian(fields[n], neighbours, spring_weights, result[n])
    return result


class LowRankFactor(NamedTuple):
    """U (modes, rows · M), the expected norms (modes,) of its scores, and the energy it removes."""

    low_rank: Floats
    score_norms: Floats
    energy_reduction: float


def compute_low_rank_factor(
    subspace: Floats, prior: ShapePrior, regularization: float
) -> LowRankFactor:
    """Return the prior's next U, from the `subspace` (modes, rows, M) of `CohortStatistics`.

    A mode of variance λ retains r / (λ + r) of its stiffness: the gradient of r · log(λ + r). The
    floor r is `regularization` times the largest λ.
    """
    flat_shape = len(subspace), subspace[0].size
    weighted_subspace = apply_precision(
        subspace, prior.precision_diagonal, prior.neighbours, prior.spring_weights
    ).reshape(flat_shape)
    gram = subspace.reshape(flat_shape) @ weighted_subspace.T
    variances, eigenvectors = np.linalg.eigh(gram.astype(np.float64))
    variances = variances.clip(0)
    floor = max(regularization * variances[-1], 1e-12)
    scales = np.sqrt(_MAX_STIFFNESS_REDUCTION / (variances + floor))
    energy_reduction = (
        _MAX_STIFFNESS_REDUCTION * (variances - floor * np.log1p(variances / floor)).sum()
    )
    score_norms = scales * np.maximum(variances, 1e-3 * floor)
    low_rank = (eigenvectors * scales).T.astype(np.float32) @ weighted_subspace
    return LowRankFactor(low_rank, score_norms.astype(np.float32), energy_reduction)
