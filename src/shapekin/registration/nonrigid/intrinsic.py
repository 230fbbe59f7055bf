"""Coarse matching by geodesic distances, which do not change when a shape bends.

The matching is an entropic Gromov-Wasserstein coupling (Peyré, Cuturi and Solomon 2016). Left and
right limbs have almost equal geodesic distances, so the coupling is trusted at the centre of the
shape first, where positions are reliable too, and then further and further outward.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.geometry.sampling import farthest_points
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes.quads import load_quad, sum_lanes
from shapekin.registration.nonrigid.graph import DEGREE

_ANCHOR_COUNT = 160
_SINKHORN_ITERATION_COUNT = 8

_CENTRAL_FRACTION = 0.6
"""The fraction of the anchors, by mean geodesic distance, whose positions enter the cost."""

_ENTROPY_WEIGHTS = (0.1, *np.geomspace(0.005, 0.003, 8).tolist())
_TRUSTED_FRACTIONS = np.linspace(0.4, 1.1, len(_ENTROPY_WEIGHTS)).tolist()

_MAX_DISTANCE = float32(8)
"""In RMS radii. It is also the distance between disconnected components."""


class Anchors(NamedTuple):
    """K evenly spread points of a shape."""

    rows: Indices
    positions: Floats
    """(K, 4)"""
    masses: Floats
    """(K,): the fraction of the area that is nearest to each."""
    distances: Floats
    """(K, K): geodesic distances, divided by their mean."""
    owners: Indices
    """The nearest anchor to each point of the shape."""


def make_anchors(graph: Indices, positions: Floats, areas: Floats) -> Anchors:
    """Select anchors among `positions` (n, 4), which have these `areas` (n,)."""
    rows = farthest_points(positions[:, :3], min(_ANCHOR_COUNT, len(positions)))
    distances = compute_graph_distances(graph, positions, rows)
    owners = distances.argmin(axis=1)
    masses = (np.bincount(owners, areas, len(rows)) / areas.sum() + 1e-6).astype(float32)
    mean_distance = masses @ distances[rows] @ masses
    return Anchors(rows, positions[rows], masses, distances[rows] / (mean_distance or 1), owners)


def match_anchors(source: Anchors, target: Anchors) -> Floats:
    """Return the position (K, 4) on `target` that corresponds to each anchor of `source`."""
    a, b = source.distances, target.distances
    eccentricities = a @ source.masses
    quantiles = (eccentricities.argsort(kind="stable").argsort() / len(a))[:, None]
    extrinsic = ((source.positions[:, None] - target.positions) ** 2).sum(axis=2)
    extrinsic *= quantiles < _CENTRAL_FRACTION
    costs = extrinsic + (eccentricities[:, None] - b @ target.masses) ** 2
    for entropy_weight, fraction in zip(_ENTROPY_WEIGHTS, _TRUSTED_FRACTIONS, strict=True):
        plan = _solve_transport(costs / entropy_weight, source.masses, target.masses)
        trusted = plan * (quantiles <= fraction)
        trusted /= trusted.sum()
        distortion = (a**2 @ trusted.sum(axis=1))[:, None] + b**2 @ trusted.sum(axis=0)
        costs = extrinsic + distortion - 2 * (a @ trusted @ b)
    return plan @ target.positions / plan.sum(axis=1, keepdims=True)


def _solve_transport(costs: Floats, source_masses: Floats, target_masses: Floats) -> Floats:
    """Return the transport plan with unit entropy weight, by Sinkhorn's iteration."""
    costs = costs - costs.min(axis=1, keepdims=True)
    gibbs = np.exp(np.maximum(costs.min(axis=0) - costs, -30))
    column_scales = np.ones_like(target_masses)
    for _ in range(_SINKHORN_ITERATION_COUNT):
        row_scales = source_masses / (gibbs @ column_scales)
        column_scales = target_masses / (row_scales @ gibbs)
    return row_scales[:, None] * gibbs * column_scales


@kernel
def compute_graph_distances(graph: Indices, positions: Floats, sources: Indices) -> Floats:
    """Return the shortest path lengths (n, K) from `sources` (K,) to all `positions` (n, 4).

    Bellman-Ford sweeps vectorise over the sources, which Dijkstra's algorithm does not.
    """
    count = len(graph)
    distances = np.full((count, len(sources)), _MAX_DISTANCE, float32)
    for column in range(len(sources)):
        distances[sources[column], column] = 0
    best = np.empty(len(sources), float32)
    for sweep in range(count):
        improvement = float32(0)
        for index in range(count):
            row = count - 1 - index if sweep % 2 else index
            for column in range(len(sources)):
                best[column] = distances[row, column]
            for slot in range(graph[row, DEGREE]):
                other = graph[row, slot]
                edge = load_quad(positions, other) - load_quad(positions, row)
                length = np.sqrt(sum_lanes(edge * edge))
                for column in range(len(sources)):
                    candidate = distances[other, column] + length
                    best[column] = candidate if candidate < best[column] else best[column]
            for column in range(len(sources)):
                improvement += distances[row, column] - best[column]
                distances[row, column] = best[column]
        if improvement <= 1e-3 * distances.size:
            break
    return distances
