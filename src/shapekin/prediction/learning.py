"""Learn a model's prior: its kernel maximises the likelihood of left-out training subjects."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from shapekin.analysis.conditioning import CovariateDesign
from shapekin.arrays import Floats
from shapekin.geometry.sampling import farthest_points
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.model.shape_model import ShapeModel
from shapekin.prediction.cohort import select_cohort
from shapekin.prediction.kernel import Kernel
from shapekin.prediction.neighbours import Smoother
from shapekin.prediction.normals import compute_outward_normals
from shapekin.prediction.posterior import Posterior
from shapekin.prediction.prior import MAX_NODES, Prior, compute_motions
from shapekin.prediction.sites import NO_NODE, Sites, observe_planes

_OBSERVATION_COUNT = 256
_AMPLITUDE_WIDTH = 0.12
"""The length, in radii, over which the amplitude of the detail is averaged."""

_MIN_AMPLITUDE = 0.3
_EXPONENT_LIMITS = np.array([[-14, -12, -4], [6, 6, 3]])
_FACTORS = np.array([2, 2, np.sqrt(2)])
"""The search multiplies the default variances and length by integer powers of these."""


def learn_prior(model: ShapeModel, design: CovariateDesign | None = None) -> Prior:
    """Return the prior of `model`, for subjects whose covariates in `design` are known."""
    cohort, mean = select_cohort(model, design), model.mean
    radius = float(compute_rms_radius(mean))
    node_rows = farthest_points(mean, min(MAX_NODES, len(mean)))
    nodes = np.full(len(mean), NO_NODE)
    nodes[node_rows] = np.arange(len(node_rows))
    points = Sites(
        positions=mean,
        parts=np.repeat(np.arange(len(model.parts)), list(model.parts.values())),
        amplitudes=np.ones(len(mean)),
        offsets=np.ascontiguousarray(cohort.offsets.transpose(1, 2, 0)),
        motions=compute_motions(mean - mean.mean(axis=0), radius, model.align),
        nodes=nodes,
    )
    normals = compute_outward_normals(model)
    prior = Prior(cohort, Kernel(radius), points, normals, node_rows, model.align)
    if not cohort.left_out_groups:
        return prior
    prior = replace(prior, points=points._replace(amplitudes=_estimate_amplitudes(prior)))
    prior = replace(prior, kernel=_select_kernel(prior))
    return replace(prior, slide=_estimate_slide(prior))


def _observe_mean(prior: Prior) -> Callable[[Kernel], Posterior]:
    """Return a function from a kernel to the posterior, given evenly spread points of the mean."""
    rows = prior.node_rows[:_OBSERVATION_COUNT]
    sites = prior.points.select_rows(rows)
    observations = observe_planes(sites, sites.positions, prior.normals[rows])
    distances = prior.kernel.compute_distances(sites, sites)
    unit_kernel = Kernel(prior.kernel.radius, 1.0, 1.0)
    broad = unit_kernel.evaluate_broad(distances)

    @cache
    def evaluate_detail(length: float) -> Floats:
        return unit_kernel._replace(detail_length=length).evaluate_detail(distances, sites, sites)

    def compute_posterior(kernel: Kernel) -> Posterior:
        matrix = kernel.broad_variance * broad
        matrix += kernel.detail_variance * evaluate_detail(kernel.detail_length)
        return Posterior(
            replace(prior, kernel=kernel), observations, prior.cohort.design[0], matrix
        )

    return compute_posterior


def _compute_left_out_errors(prior: Prior, node_count: int, has_detail: bool) -> Floats:
    targets = prior.nodes.select_rows(slice(node_count))
    # As nodes, they would make this temporary prior evaluate its kernel between all nodes.
    targets = targets._replace(nodes=np.full(len(targets.nodes), NO_NODE))
    return _observe_mean(prior)(prior.kernel).compute_left_out_errors(
        targets, has_detail=has_detail
    )


def _estimate_amplitudes(prior: Prior) -> Floats:
    """Return the relative size (M,) of the detail that left-out subjects have at each point."""
    errors = _compute_left_out_errors(prior, len(prior.node_rows), has_detail=False)
    variances = ((prior.node_normals[:, None] @ errors) ** 2).mean(axis=(1, 2))
    smoother = Smoother(prior, prior.node_rows, _AMPLITUDE_WIDTH, np.arange(len(prior.normals)))
    amplitudes = np.sqrt(smoother.average_values(variances)) + 1e-9 * prior.kernel.radius
    return np.maximum(amplitudes / amplitudes.mean(), _MIN_AMPLITUDE)


def _estimate_slide(prior: Prior) -> float:
    errors = _compute_left_out_errors(prior, _OBSERVATION_COUNT, has_detail=True)
    return float(np.sqrt(3 * np.mean(errors**2)))


def _select_kernel(prior: Prior) -> Kernel:
    """Minimise the left-out deviance by a pattern search on a logarithmic grid."""
    compute_posterior = _observe_mean(prior)

    def make_kernel(exponents: tuple[int, ...]) -> Kernel:
        return Kernel(prior.kernel.radius, *(prior.kernel[1:] * _FACTORS**exponents).tolist())

    @cache
    def compute_deviance(exponents: tuple[int, ...]) -> float:
        return compute_posterior(make_kernel(exponents)).compute_left_out_deviance()

    # The detail's variance and length trade against each other, along the last direction.
    directions = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1]])
    best, previous = (0, 0, 0), None
    while best != previous:
        previous = best
        for step in (*directions, *-directions):
            while True:
                trial = tuple(np.clip(best + step, *_EXPONENT_LIMITS).tolist())
                if not compute_deviance(trial) < compute_deviance(best):
                    break
                best = trial
    return make_kernel(best)
