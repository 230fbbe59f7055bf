"""The template of a registration: one triangulation, and coarser levels of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices, Mask
from shapekin.geometry import _topology
from shapekin.geometry.surface import Surface
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes.quads import load_quad, sum_lanes
from shapekin.registration.nonrigid.algebra import pad_to_quads
from shapekin.registration.nonrigid.graph import DEGREE, add_edge
from shapekin.registration.nonrigid.patches import (
    MIN_AREA,
    NO_SEEDS,
    Patches,
    cluster_patches,
    compute_cluster_radius,
    list_boundary_patches,
    make_vertex_patches,
    merge_patches,
)
from shapekin.registration.nonrigid.remeshing import compute_dual_faces

STENCIL_SIZE = 4

COARSEST, COARSE, FINE, FINEST = range(4)
"""The indices of the levels."""

MAX_VERTEX_COUNT = 3000
"""At the fine level. The finest has about four times as many."""

_MIN_VERTEX_COUNT = 500
_COARSENING_FACTOR = 3.5
_MIN_NODE_COUNT = 60
_MIN_COMPONENT_FRACTION = 0.02


class Stencil(NamedTuple):
    """Interpolation from a coarser level: `indices` (V, 4), nearest first, and `weights` (V, 4)."""

    indices: Indices
    weights: Floats


class Level(NamedTuple):
    """The template at one resolution, at an RMS radius of 1."""

    vertices: Floats
    """(V, 4)"""
    faces: Indices
    graph: Indices
    boundary: Indices
    vertex_area: float
    from_coarser: Stencil
    from_nodes: Stencil
    """The nodes are the vertices of the coarsest level. Each has a local rotation."""
    node_graph: Indices
    labels: Indices
    """For each vertex of the finest level, the vertex of this level that represents it."""


class Clustering(NamedTuple):
    """For one level: the cluster of each vertex of the next finer level, and their seeds."""

    labels: Indices
    seeds: Indices


def choose_vertex_count(surface: Surface) -> int:
    """Return the number of vertices at the fine level, for a template made from `surface`."""
    return int(np.clip(0.6 * len(surface.vertices), _MIN_VERTEX_COUNT, MAX_VERTEX_COUNT))


def make_template_patches(template: Surface) -> Patches:
    """Return one patch for each vertex of `template`, with a symmetric graph."""
    vertices, is_open = pad_to_quads(template.vertices), not template.is_closed
    identity = np.arange(len(vertices), dtype=np.uint32)
    return merge_patches(
        make_vertex_patches(vertices, template.faces, is_open), identity, identity
    )[0]


def cluster_template(template: Surface, vertex_count: int) -> list[Clustering]:
    """Return the clusterings from the fine level, of about `vertex_count`, to the coarsest."""
    return _cluster_levels(template, vertex_count)[0]


def make_clustered_levels(template: Surface, vertex_count: int) -> list[Level]:
    """Return `make_levels` of `cluster_template`, but compute the patches only once."""
    return _assemble_levels(template, *_cluster_levels(template, vertex_count))


def make_levels(template: Surface, clusterings: Sequence[Clustering]) -> list[Level]:
    """Return the levels of `template`, whose size is about 1, from the coarsest to itself."""
    patches = [make_template_patches(template)]
    for clustering in clusterings:
        patches.append(merge_patches(patches[-1], *clustering)[0])
    return _assemble_levels(template, clusterings, patches)


def _cluster_levels(template: Surface, vertex_count: int) -> tuple[list[Clustering], list[Patches]]:
    """Return the clusterings, and the patches of each level from the finest."""
    patches, clusterings = [make_template_patches(template)], []
    for depth in range(FINEST):
        count = max(vertex_count / _COARSENING_FACTOR**depth, _MIN_NODE_COUNT)
        radius = compute_cluster_radius(template.area, count)
        clusterings.append(Clustering(*cluster_patches(patches[-1], radius, 0.0, NO_SEEDS)))
        patches.append(merge_patches(patches[-1], *clusterings[-1])[0])
    return clusterings, patches


def _assemble_levels(
    template: Surface, clusterings: Sequence[Clustering], patches: Sequence[Patches]
) -> list[Level]:
    labels: list[Indices] = [np.arange(len(template.vertices), dtype=np.uint32)]
    for clustering in clusterings:
        labels.append(clustering.labels[labels[-1]])
    is_detached = _find_detached_vertices(template)
    for depth in range(1, len(patches)) if is_detached.any() else ():
        _attach_patches(patches[depth], np.unique(labels[depth][is_detached]))
    parents = [clustering.labels for clustering in clusterings]
    parents.append(np.arange(len(patches[-1].areas), dtype=np.uint32))
    levels, nodes = [], parents[-1]
    for index in reversed(range(len(patches))):
        level, coarser = patches[index], patches[min(index + 1, len(patches) - 1)]
        nodes = nodes[parents[index]]
        levels.append(
            Level(
                level.positions,
                compute_dual_faces(template.faces, labels[index]) if index else template.faces,
                level.graph,
                list_boundary_patches(level),
                max(template.area, MIN_AREA) / len(level.areas),
                _make_stencil(level.positions, parents[index], coarser),
                _make_stencil(level.positions, nodes, patches[-1]),
                patches[-1].graph,
                labels[index],
            )
        )
    return levels


def _find_detached_vertices(template: Surface) -> Mask:
    """Return the mask (V,) of the components that are too small to be registered on their own.

    Remeshing detaches them where a surface is thinner than the spacing of its vertices.
    """
    labels = _topology.label_components(template.twins)
    is_attached = np.zeros(len(template.vertices), bool)
    is_attached[
        template.faces[(np.bincount(labels) > _MIN_COMPONENT_FRACTION * len(labels))[labels]]
    ] = True
    return ~is_attached & is_attached.any()


def _attach_patches(patches: Patches, rows: Indices) -> None:
    """Link each of the patches `rows` to the two nearest others in the graph, in place."""
    others = np.setdiff1d(np.arange(len(patches.graph)), rows)
    if len(others) < 2:
        return
    nearest = KDTree(patches.positions[others]).query(patches.positions[rows], 2)[1]
    _add_edges(patches.graph, np.repeat(rows, 2), others[nearest.ravel()].astype(np.uint32))


@kernel
def _add_edges(graph: Indices, tails: Indices, heads: Indices) -> None:
    for index in range(len(tails)):
        add_edge(graph, tails[index], heads[index])


@kernel
def _make_stencil(positions: Floats, parents: Indices, coarse: Patches) -> Stencil:
    """Weight the nearest of each parent and its neighbours, as Sumner et al. (2007) do."""
    indices = np.empty((len(positions), STENCIL_SIZE), np.uint32)
    weights = np.empty((len(positions), STENCIL_SIZE), float32)
    candidates, distances = np.empty(DEGREE + 1, np.uint32), np.empty(DEGREE + 1, float32)
    for row in range(len(positions)):
        parent = parents[row]
        count = coarse.graph[parent, DEGREE] + 1
        for slot in range(count):  # insertion sort by distance
            candidate = coarse.graph[parent, slot - 1] if slot else parent
            offset = load_quad(coarse.positions, candidate) - load_quad(positions, row)
            distance, rank = np.sqrt(sum_lanes(offset * offset)), np.intp(slot)
            while rank and distances[rank - 1] > distance:
                distances[rank], candidates[rank] = distances[rank - 1], candidates[rank - 1]
                rank -= 1
            distances[rank], candidates[rank] = distance, candidate
        cutoff = distances[STENCIL_SIZE] if count > STENCIL_SIZE else 1.5 * distances[count - 1]
        total = 0.0
        for slot in range(STENCIL_SIZE):
            indices[row, slot] = candidates[slot if slot < count else 0]
            weights[row, slot] = (
                (1.001 - distances[slot] / (cutoff + 1e-20)) ** 2 if slot < count else 0
            )
            total += weights[row, slot]
        for slot in range(STENCIL_SIZE):
            weights[row, slot] /= total
    return Stencil(indices, weights)
