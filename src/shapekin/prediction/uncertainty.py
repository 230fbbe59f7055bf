"""The expected error of a prediction, from those of training subjects that are observed alike."""

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import kernel
from shapekin.prediction.posterior import POSE_VARIANCE, Posterior
from shapekin.prediction.sites import Sites

_MIN_ERROR = 1e-3
"""In radii."""

_MATCHING_COUNT, _MAX_MATCHED_SUBJECTS = 4, 32
_NORMAL_LENGTH = 0.7
"""In node spacings: the length of the normals in matching."""


def estimate_uncertainty(
    posterior: Posterior, pose_variances: Floats | float, has_relatives: bool
) -> Floats:
    """Return the root mean square error (M,) of each point, in the world frame.

    Unlike the posterior variance, the left-out errors hold whatever the prior has missed.
    `has_relatives` says whether the cohort has this subject's other side, or another scan of it.
    """
    prior, targets = posterior.prior, posterior.prior.points
    variances = (compute_nuisance_errors(posterior, targets) ** 2).sum(axis=(1, 2))
    if count := len(prior.cohort.left_out_rows):
        errors = posterior.compute_left_out_errors(targets, has_relatives=has_relatives)
        squares = np.einsum("mil,mil->m", errors, errors)
        if not posterior.observations.is_marker.all():
            columns = slice(None, None, -(-count // _MAX_MATCHED_SUBJECTS))
            exact = errors[..., columns]
            changes = _simulate_matching(posterior, exact, columns)
            matched = exact - posterior.compute_responses(changes, targets)
            exact_squares, matched_squares = (
                np.einsum("mil,mil->m", e, e) for e in (exact, matched)
            )
            squares *= (matched_squares + 1e-300) / (exact_squares + 1e-300)
        # The variance of Student's t, as one direction dominates a subject's errors.
        variances += squares / max(count - 2, count / 2)
    return np.sqrt(variances + pose_variances + (_MIN_ERROR * prior.kernel.radius) ** 2)


def _simulate_matching(posterior: Posterior, errors: Floats, columns: slice) -> Floats:
    """Return the changes (n, l) of the values of left-out subjects, if those are closest points.

    A fragment does not show which of its points corresponds to a node. On a smooth organ, that
    increases the `errors` (M, 3, l) of the subjects in `columns` by over a third.
    """
    prior, observations = posterior.prior, posterior.observations
    rows = np.flatnonzero(~observations.is_marker)
    sites = observations.sites.select_rows(rows)
    positions, normals = (np.ascontiguousarray(array[columns]) for array in prior.left_out_nodes)
    exact_errors = site_errors = errors[prior.node_rows[sites.nodes]]
    changes = np.zeros((len(observations.values), len(positions)))
    for iteration in range(_MATCHING_COUNT):
        if iteration:
            site_errors = exact_errors - posterior.compute_responses(changes, sites)
        changes[rows] = _measure_matched_heights(
            positions, normals, prior.node_neighbours, sites.nodes, observations.directions[rows],
            site_errors, _NORMAL_LENGTH * prior.spacing,
        )  # fmt: skip
    return changes


@kernel
def _measure_matched_heights(
    positions: Floats, normals: Floats, neighbours: Indices, nodes: Indices, directions: Floats,
    errors: Floats, normal_length: float,
) -> Floats:  # fmt: skip
    """Return the heights (n, L) of the predictions' closest points above the true `nodes` (n,).

    A subject's surface is the tangent planes at its `positions` (L, N, 3), with `normals`.
    """
    heights, predicted = np.empty((len(nodes), len(positions))), np.empty(3)
    for subject in range(len(positions)):
        points, planes = positions[subject], normals[subject]
        for row, node in enumerate(nodes):
            for axis in range(3):
                predicted[axis] = points[node, axis] - errors[row, axis, subject]
            nearest, least = node, np.inf
            for other in neighbours[node]:
                squared = 0.0
                for axis in range(3):
                    squared += (points[other, axis] - predicted[axis]) ** 2
                if squared >= least:
                    continue
                for axis in range(3):
                    squared += (normal_length * (planes[other, axis] - directions[row, axis])) ** 2
                if squared < least:
                    nearest, least = other, squared
            distance = cosine = height = 0.0
            for axis in range(3):
                distance += (points[nearest, axis] - predicted[axis]) * planes[nearest, axis]
                cosine += planes[nearest, axis] * directions[row, axis]
                height -= errors[row, axis, subject] * directions[row, axis]
            heights[row, subject] = height + distance * cosine
    return heights


def compute_nuisance_errors(posterior: Posterior, targets: Sites) -> Floats:
    """Return independent errors (m, 3, c) by an undetermined pose and by the markers' noise.

    The training subjects have neither, as they are aligned and exact.
    """
    observations = posterior.observations
    rows = np.flatnonzero(observations.is_marker)
    noise = np.zeros((len(observations.values), len(rows)))
    noise[rows, np.arange(len(rows))] = np.sqrt(observations.variances[rows])
    pose_deviation = np.sqrt(POSE_VARIANCE)
    motions = pose_deviation * observations.measure_fields(observations.sites.motions)
    errors = posterior.compute_responses(np.hstack([motions, noise]), targets)
    errors[..., : motions.shape[1]] -= pose_deviation * targets.motions
    return errors
