"""The prior's and the boundaries' terms of the negative gradient. Arrays are as in `system`."""

import numpy as np
from numpy import float32

from shapekin.arrays import Floats
from shapekin.kernels.gaussian import falloff
from shapekin.kernels.jit import kernel
from shapekin.methods.particles.prior import ShapePrior

# Boundary repulsion: a boundary edge is modelled as a half-plane of uniformly dense particles.
_BOUNDARY_STRENGTH = float32(1.1)
_BOUNDARY_CORE_STRENGTH = float32(2)


@kernel
def dot_prefix(first: Floats, second: Floats) -> float32:
    """Return the dot product of `first` (n,) with the first n values of `second`."""
    total = float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@kernel
def compute_prior_force(prior: ShapePrior, residual: Floats, out: Floats) -> None:
    """Fill `out` (D · M,) with (UᵀU − precision_diagonal)e: the prior's force without springs."""
    precision_diagonal = prior.precision_diagonal.reshape(-1)
    for i in range(len(out)):
        out[i] = -precision_diagonal[i] * residual[i]
    for mode in range(len(prior.low_rank)):
        direction = prior.low_rank[mode]
        score = dot_prefix(direction, residual)
        for i in range(len(direction)):
            out[i] += score * direction[i]


@kernel
def add_boundary_force(
    boundary_planes: Floats,
    features: Floats,
    decay_rates: Floats,
    inverse_densities: Floats,
    core_weight: float32,
    out: Floats,
) -> None:
    """Add to `out` (3, M) the repulsion from each particle's `boundary_planes` (W, 4, M).

    The half-plane's repulsion is bounded, so springs can overcome it. As between particles,
    `core_weight` adds a narrower Gaussian that grows with the springs' stiffness.
    """
    for planes in boundary_planes:
        for i in range(planes.shape[1]):
            distance = planes[3, i]
            for a in range(3):
                distance += planes[a, i] * features[a, i]
            distance = max(distance, float32(0))
            exponent = decay_rates[i] * distance * distance
            magnitude = _BOUNDARY_STRENGTH * falloff(exponent) + (
                _BOUNDARY_CORE_STRENGTH * core_weight * falloff(float32(32) * exponent)
            )
            magnitude *= inverse_densities[i] / np.sqrt(decay_rates[i])
            for a in range(3):
                out[a, i] += magnitude * planes[a, i]
