"""Find the pose of partial evidence on a model, with its rivals, by a coarse robust posterior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.samples import samples_of
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import Alignment, apply, fit_transform, nearest_rotations
from shapekin.prediction.evidence import Evidence, compute_scale
from shapekin.prediction.matching import has_normals
from shapekin.prediction.posterior import Posterior
from shapekin.prediction.prior import Prior
from shapekin.prediction.sites import Observations, join_observations, observe_planes
from shapekin.registration.orientation_vote import PosePrior
from shapekin.registration.oriented_points import OrientedPoints, to_oriented_points
from shapekin.registration.partial_pose import search_fragment_poses

_SAMPLE_COUNT = 112
_START_COUNT = 5

_NOISE_SCHEDULE = (1.0, 0.5, 0.3, 0.2, 0.15, 0.1, 0.1)
"""In node spacings, the standard deviation of a match in each iteration."""

_PRUNING_ITERATION, _MAX_COST_RATIO = 3, 1.3
"""After that iteration, the poses that cost this many times more than the best are dropped."""

_EQUAL_DISTANCE, _RIVAL_DISTANCE = 0.03, 0.25
"""The mean distances, in radii, below which two poses are one, and above which they are rivals."""

_ORIENTATION_WIDTH = np.radians(35)
_COST_EXPONENT = 50
"""A pose's probability falls as this power of its cost. The samples are not independent."""


class PoseEstimate(NamedTuple):
    """The transform `to_world` (4, 4) of the evidence, and the expected `nodes` (n, 3) there.

    `cost` is a tempered inverse likelihood, and `margin` is the cost ratio of the best rival.
    `variances` (M,) are the points' expected squared errors if another pose is the true one.
    """

    to_world: Floats
    nodes: Floats
    cost: float = 1.0
    margin: float = np.inf
    variances: Floats | float = 0.0


def estimate_pose(
    prior: Prior, evidence: Evidence, part_names: list[str], is_signed: bool, scans: PosePrior
) -> PoseEstimate:
    """Return the most probable pose. `is_signed` says whether the prior's normals are reliable.

    `scans` has the rotation to the world that the training subjects' files share, if any.
    """
    prior, combinations = prior.coarse
    sites = evidence.markers.sites
    markers = evidence.markers._replace(sites=sites._replace(offsets=sites.offsets @ combinations))
    evidence, samples = evidence._replace(markers=markers), None
    starts: list[Floats] = []
    if prior.alignment == "none":
        starts = [np.eye(4)]
    elif len(markers.positions) >= 3:
        alignment: Alignment = "rigid" if prior.alignment == "rigid" else "similarity"
        starts = [fit_transform(markers.positions, markers.sites.positions, alignment)]
    if evidence.parts:
        samples, nodes = _sample_parts(evidence, part_names), prior.nodes
        mean = OrientedPoints(nodes.positions, prior.node_normals, nodes.parts, is_signed)
        if prior.alignment != "none":
            starts += list(search_fragment_poses(samples, mean, _START_COUNT, scans.orientation))
    estimates = [PoseEstimate(start, prior.nodes.positions) for start in starts]
    for iteration, noise in enumerate(_NOISE_SCHEDULE, 1):
        has_cost = iteration in (_PRUNING_ITERATION, len(_NOISE_SCHEDULE))
        estimates = [
            _refine_estimate(prior, evidence, samples, estimate, noise, has_cost)
            for estimate in _select_distinct(prior, estimates)
        ]
        if has_cost:
            estimates = [_apply_orientation_prior(item, scans) for item in estimates]
            estimates.sort(key=lambda item: item.cost)
            estimates = [p for p in estimates if p.cost <= _MAX_COST_RATIO * estimates[0].cost]
    return _summarise_rivals(prior, _select_distinct(prior, estimates))


def _apply_orientation_prior(estimate: PoseEstimate, scans: PosePrior) -> PoseEstimate:
    if scans.orientation is None:
        return estimate
    trace = (nearest_rotations(estimate.to_world[:3, :3]) * scans.orientation).sum()
    agreement = np.exp(
        -0.5 * (np.arccos(np.clip((trace - 1) / 2, -1, 1)) / _ORIENTATION_WIDTH) ** 2
    )
    return estimate._replace(cost=estimate.cost / scans.orientation_factor ** (agreement / 3))


def _summarise_rivals(prior: Prior, estimates: list[PoseEstimate]) -> PoseEstimate:
    """Return the first of `estimates`, with its margin and variances among the others."""
    best, positions = estimates[0], prior.points.positions
    ratios = np.array([estimate.cost / best.cost for estimate in estimates])
    distances = np.array([_measure_distances(best, other, positions) for other in estimates])
    is_rival = distances.mean(axis=1) > _RIVAL_DISTANCE * prior.kernel.radius
    weights = ratios**-_COST_EXPONENT
    margin = float(ratios[is_rival].min(initial=np.inf))
    return best._replace(margin=margin, variances=weights @ distances**2 / weights.sum())


def _measure_distances(first: PoseEstimate, second: PoseEstimate, positions: Floats) -> Floats:
    """Return how far (n,) the world `positions` (n, 3) move from one estimate to the other."""
    moved = apply(first.to_world @ np.linalg.inv(second.to_world), positions)
    return np.linalg.norm(moved - positions, axis=1)


def _select_distinct(prior: Prior, estimates: list[PoseEstimate]) -> list[PoseEstimate]:
    """Return the `estimates` that differ from all earlier ones."""
    inverses = np.linalg.inv(np.array([estimate.to_world for estimate in estimates]))
    local = apply(inverses, prior.nodes.positions[:16]) * compute_scale(estimates[0].to_world)
    distances = np.linalg.norm(local[:, None] - local, axis=3).mean(axis=2)
    is_repeated = np.tril(distances < _EQUAL_DISTANCE * prior.kernel.radius, -1).any(axis=1)
    return [estimates[index] for index in np.flatnonzero(~is_repeated)]


def _sample_parts(evidence: Evidence, part_names: list[str]) -> OrientedPoints:
    """Return oriented samples of the parts, with zero normals where the shape shows none."""
    parts = []
    for name, part in evidence.parts.items():
        is_cut = evidence.cut_vertices[name][part.faces].all(axis=1)
        parts.append(part.with_faces(part.faces[~is_cut]) if is_cut.any() else part)
    samples = to_oriented_points([samples_of(part, 512) for part in parts])
    part_indices = np.array([part_names.index(name) for name in evidence.parts])
    normals = samples.normals * np.array([*map(has_normals, parts)])[samples.parts, None]
    oriented = replace(samples, normals=normals, parts=part_indices[samples.parts])
    return oriented.sample_evenly(_SAMPLE_COUNT)


def _refine_estimate(
    prior: Prior,
    evidence: Evidence,
    samples: OrientedPoints | None,
    estimate: PoseEstimate,
    noise: float,
    has_cost: bool,
) -> PoseEstimate:
    observations = evidence.markers.observe_in_world(estimate.to_world)
    if samples:
        matched = _observe_samples(prior, samples, estimate, noise * prior.spacing)
        observations = join_observations(matched, observations)
    posterior = Posterior(prior, observations, evidence.covariates)
    to_world = np.linalg.solve(prior.make_pose_update(posterior.pose), estimate.to_world)
    cost = 1.0
    if has_cost and (count := len(observations.values)):
        cost = float(np.exp(min(posterior.compute_deviance() / (3 * count), 200)))
    return PoseEstimate(to_world, posterior.predict_points(prior.nodes, has_detail=False), cost)


def _observe_samples(
    prior: Prior, samples: OrientedPoints, estimate: PoseEstimate, noise: float
) -> Observations:
    """Match each sample to a node, so that every pose must explain the same data."""
    points = apply(estimate.to_world, samples.points)
    normals = unit(samples.normals @ np.linalg.inv(estimate.to_world[:3, :3]))
    length = 1.5 * prior.spacing * samples.is_signed
    keys = np.column_stack([estimate.nodes - points[0], length * prior.node_normals])
    queries = np.column_stack([points - points[0], length * normals])
    keys, queries = (array.astype(np.float32) for array in (keys, queries))
    costs = 0.5 * np.vecdot(keys, keys) - queries @ keys.T
    if prior.nodes.parts.any():
        costs[samples.parts[:, None] != prior.nodes.parts] = np.inf
    rows = costs.argmin(axis=1)
    node_normals, offsets = prior.node_normals[rows], points - estimate.nodes[rows]
    cosines = np.vecdot(normals, node_normals)
    if not samples.is_signed:
        normals *= np.sign(cosines)[:, None]
        cosines = np.where(normals.any(axis=1), np.abs(cosines), 1)
    # The chord between two points of a sphere is perpendicular to the sum of their normals.
    directions = unit(normals + 1.001 * node_normals)
    heights = np.vecdot(offsets, directions)
    squared = np.maximum(heights**2, np.vecdot(offsets, offsets) - prior.spacing**2)
    scale = noise**2 + 4 * np.median(squared)
    variances = noise**2 + squared**2 / (squared + 4 * scale) * 4
    variances += (4 * prior.spacing * np.maximum(0.7 - cosines, 0)) ** 2
    return observe_planes(prior.nodes.select_rows(rows), points, directions, variances)
