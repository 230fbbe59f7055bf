"""The principal components of a posterior's covariance."""

from dataclasses import replace

import numpy as np

from shapekin.arrays import Floats
from shapekin.model.correspondence import Decomposition
from shapekin.model.pca import compute_pca
from shapekin.prediction.posterior import Posterior
from shapekin.prediction.sites import Sites, join_sites
from shapekin.prediction.uncertainty import compute_nuisance_errors

_MAX_MODES = 128
_BASIS_NODE_COUNT = 160
_MAX_KERNEL_FACTOR = 10.0


def compute_posterior_modes(
    posterior: Posterior, uncertainty: Floats, linear: Floats
) -> Decomposition:
    """Return the modes of the posterior, in the frame to which `linear` (3, 3) maps the world.

    A field of the prior minus its own prediction is an error of the posterior. The kernel's errors
    are scaled to match the total of `uncertainty` (M,), which comes from left-out subjects.
    """
    prior, contrasts = posterior.prior, posterior.prior.cohort.contrasts
    observed_count = len(posterior.observations.values)
    sites = join_sites([posterior.observations.sites, prior.points])

    def compute_errors(fields: Floats) -> Floats:
        values = posterior.observations.measure_fields(fields[:observed_count])
        return fields[observed_count:] - posterior.compute_responses(values, prior.points)

    cohort_errors = compute_errors(sites.offsets @ contrasts / np.sqrt(contrasts.shape[1] or 1))
    errors = np.concatenate([cohort_errors, compute_nuisance_errors(posterior, prior.points)], 2)
    kernel_errors = compute_errors(_make_kernel_fields(posterior, sites, uncertainty))
    remainder = max((uncertainty**2).sum() - (errors**2).sum(), 0.0)
    factor = min(np.sqrt(remainder / ((kernel_errors**2).sum() or 1)), _MAX_KERNEL_FACTOR)
    fields = np.concatenate([errors, factor * kernel_errors], 2).transpose(2, 0, 1) @ linear.T
    # With both signs, the fields have the mean 0, and a sample covariance that is their sum.
    scale = np.sqrt(len(fields) - 0.5)
    basis = compute_pca(scale * np.concatenate([fields, -fields]))
    return replace(basis, modes=basis.modes[:_MAX_MODES], std=basis.std[:_MAX_MODES])


def _make_kernel_fields(posterior: Posterior, sites: Sites, uncertainty: Floats) -> Floats:
    """Return a Nyström factor (n, 3, c) of the kernel, from nodes that favour uncertain regions."""
    prior = posterior.prior
    priorities = np.arange(len(prior.node_rows)) / uncertainty[prior.node_rows]
    basis = prior.nodes.select_rows(np.argsort(priorities, kind="stable")[:_BASIS_NODE_COUNT])
    covariance = prior.compute_covariance(basis, basis) + np.diag(
        prior.kernel.compute_nuggets(basis)
    )
    scalars = prior.apply_kernel(basis, np.linalg.inv(np.linalg.cholesky(covariance)).T, sites)
    return np.einsum("nc,ij->nicj", scalars, np.eye(3)).reshape(len(scalars), 3, -1)
