"""Refine a posed subject's posterior on its exact surface, and find what that surface covers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices, Mask
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import apply
from shapekin.prediction.deviation import DeviationScorer
from shapekin.prediction.evidence import Evidence
from shapekin.prediction.matching import Fragment
from shapekin.prediction.pose_estimation import PoseEstimate
from shapekin.prediction.posterior import Posterior
from shapekin.prediction.prior import MAX_NODES, Prior
from shapekin.prediction.sites import Observations, join_observations, observe_planes

_MAX_OBSERVATIONS = 320
_SEAM_WIDTH = 4.0
"""Within this many spacings of what is missing, the observed nodes are denser."""

_NOISE_SCHEDULE = (0.1, 0.05, 0.03)
"""In the spacings of MAX_NODES nodes, the standard deviation of a match in each iteration."""

_SLIDE_FACTOR = 3.2
"""Times `Prior.slide`, the tangential error allowed for in a match. Such errors are correlated."""

_MAX_DEFECT_ROUNDS = 3


class Refinement(NamedTuple):
    """The `posterior`, and the transform `to_world` (4, 4) under which its pose is zero.

    `is_sunken` (n,) marks the nodes at which the surface lies far inside the normal, as the floor
    of a defect does. They are no evidence.
    """

    posterior: Posterior
    to_world: Floats
    is_sunken: Mask


def refine_posterior(
    prior: Prior,
    scorer: DeviationScorer | None,
    evidence: Evidence,
    fragments: Mapping[int, Fragment],
    estimate: PoseEstimate,
) -> Refinement:
    """Iterate matching and regression. `fragments` are the parts of `evidence`, by their index."""
    to_world, nodes = estimate.to_world, estimate.nodes
    is_sunken = np.zeros(len(nodes), bool)
    schedule, round_count = list(_NOISE_SCHEDULE if fragments else _NOISE_SCHEDULE[-1:]), 0
    has_closed_part = any(fragment.surface.is_closed for fragment in fragments.values())
    while schedule:
        points, normals, is_matched, is_covered = _match_nodes(prior, fragments, nodes, to_world)
        is_due = len(schedule) == 1 or (has_closed_part and not round_count)
        if scorer and is_due and is_matched.any() and round_count < _MAX_DEFECT_ROUNDS:
            round_count += 1
            previous = is_sunken
            is_sunken = scorer.find_sunken_nodes(points, is_covered, evidence.covariates)
            if len(schedule) == 1 and (is_sunken != previous).sum() > 2:
                schedule *= 2
        rows = _select_observed_nodes(prior, is_matched & ~is_sunken)
        observations = join_observations(
            _observe_matches(prior, rows, nodes, points, normals, schedule.pop(0)),
            evidence.markers.observe_in_world(to_world),
        )
        posterior = Posterior(prior, observations, evidence.covariates)
        to_world = np.linalg.solve(prior.make_pose_update(posterior.pose), to_world)
        nodes = posterior.predict_points(prior.nodes)
    return Refinement(posterior, to_world, is_sunken)


def _observe_matches(
    prior: Prior, rows: Indices, nodes: Floats, points: Floats, normals: Floats, noise: float
) -> Observations:
    """Observe that `nodes` (n, 3) are at the heights of the `points` (n, 3), in `rows`.

    Heights are along the mean's normals. The surface's own `normals` (n, 3) would seem to show how
    a node has slid, which a closest point does not. Where they differ, sliding changes the height.
    """
    directions = prior.node_normals[rows]
    squared = np.vecdot((points - nodes)[rows], directions) ** 2
    variances = np.full(len(rows), (noise * prior.spacing) ** 2 * len(nodes) / MAX_NODES)
    if len(rows):
        variances += squared**2 / (squared + 4 * variances + 16 * np.median(squared))
    variances += (_SLIDE_FACTOR * prior.slide) ** 2 * ((normals[rows] - directions) ** 2).sum(
        axis=1
    )
    return observe_planes(prior.nodes.select_rows(rows), points[rows], directions, variances)


def _match_nodes(
    prior: Prior, fragments: Mapping[int, Fragment], nodes: Floats, to_world: Floats
) -> tuple[Floats, Floats, Mask, Mask]:
    """Return the projections and normals (n, 3) in the world frame, and two masks.

    These are the matched nodes, and with them those that may lie over the floor of a defect.
    """
    to_local = np.linalg.inv(to_world)
    points, normals = apply(to_local, nodes), unit(prior.node_normals @ to_world[:3, :3])
    is_matched, is_covered = np.zeros((2, len(nodes)), bool)
    for index, fragment in fragments.items():
        if (rows := prior.nodes.parts == index).any():
            matches = fragment.match_points(points[rows], normals[rows])
            # The closest point of a steep pit is on its wall, and would hide its depth.
            is_steep = (matches.is_above_floor & ~matches.is_matched)[:, None]
            floor = points[rows] - matches.distances[:, None] * normals[rows]
            points[rows] = np.where(is_steep, floor, matches.projections)
            normals[rows] = matches.normals
            is_matched[rows] = matches.is_matched
            is_covered[rows] = matches.is_matched | matches.is_above_floor
    return apply(to_world, points), unit(normals @ to_local[:3, :3]), is_matched, is_covered


def _select_observed_nodes(prior: Prior, is_observed: Mask) -> Indices:
    """Return evenly spread rows of the observed nodes, and more of those beside the others."""
    rows, positions = np.flatnonzero(is_observed), prior.nodes.positions
    if len(rows) <= _MAX_OBSERVATIONS or is_observed.all():
        return rows[:_MAX_OBSERVATIONS]
    distances = KDTree(positions[~is_observed]).query(positions[rows])[0]
    priorities = rows * np.minimum(distances / (_SEAM_WIDTH * prior.spacing), 1) ** 2
    return rows[np.argsort(priorities, kind="stable")[:_MAX_OBSERVATIONS]]
