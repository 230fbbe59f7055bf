"""Nearest neighbours in position and normal, between a template's vertices and a target's samples.

A tree query costs about twenty distance evaluations, and its tree must be rebuilt as the template
moves. Here each search descends the neighbour graph from an earlier match instead.
"""

import numpy as np
from numpy import float32

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes.quads import Quad, load_quad, store_quad, sum_lanes
from shapekin.registration.icp import CHANNELS, match_points
from shapekin.registration.nonrigid.graph import DEGREE, UNROLLED

UNMATCHED = np.uint32(0xFFFFFFFF)


@inlined
def make_keys(vertices: Floats, normals: Floats) -> Floats:
    """Interleave `vertices` and `normals` (V, 4) as keys (V, 2, 4)."""
    keys = np.empty((len(vertices), 2, 4), float32)
    for row in range(len(vertices)):
        store_quad(keys, 2 * row, load_quad(vertices, row))
        store_quad(keys, 2 * row + 1, load_quad(normals, row))
    return keys


@inlined
def _measure_key_distance(
    keys: Floats, row: int, position: Quad, normal: Quad, normal_weight: float32
) -> float32:
    offset, bend = load_quad(keys, 2 * row) - position, load_quad(keys, 2 * row + 1) - normal
    return sum_lanes(offset * offset + normal_weight * bend * bend)


@inlined
def _descend_graph(
    graph: Indices, keys: Floats, start: int, position: Quad, normal: Quad, normal_weight: float32
) -> tuple[int, float32]:
    """Return a local minimum of the squared distance to `position` and `normal`, and its value."""
    best, previous = int(start), -1
    minimum = _measure_key_distance(keys, best, position, normal, normal_weight)
    while best != previous:
        previous = best
        for slot in range(max(graph[previous, DEGREE], UNROLLED)):
            other = graph[previous, slot]
            distance = _measure_key_distance(keys, other, position, normal, normal_weight)
            best = other if distance < minimum else best
            minimum = min(distance, minimum)
    return best, minimum


@kernel
def match_locally(
    vertex_keys: Floats,
    vertex_graph: Indices,
    sample_keys: Floats,
    sample_graph: Indices,
    normal_length: float,
    forward: Indices,
) -> Indices:
    """Improve each vertex's sample in `forward` (V,), and return each sample's vertex (S,).

    Keys are (n, 2, 4). A sample that no match is connected to gets UNMATCHED.
    """
    weight = float32(normal_length**2)
    backward = np.full(len(sample_keys), UNMATCHED, np.uint32)
    distances, queue = np.empty(len(forward), float32), np.empty(len(sample_keys) + 1, np.uint32)
    queue_length = 0
    for vertex in range(len(forward)):
        position, normal = (
            load_quad(vertex_keys, 2 * vertex),
            load_quad(vertex_keys, 2 * vertex + 1),
        )
        sample, distances[vertex] = _descend_graph(
            sample_graph, sample_keys, forward[vertex], position, normal, weight
        )
        queue[queue_length] = forward[vertex] = sample
        queue_length += backward[sample] == UNMATCHED
        backward[sample] = vertex
    # Breadth first from the matched samples: each search starts from a neighbour's result.
    index = 0
    while index < queue_length:
        sample, index = queue[index], index + 1
        position, normal = (
            load_quad(sample_keys, 2 * sample),
            load_quad(sample_keys, 2 * sample + 1),
        )
        match, distance = _descend_graph(
            vertex_graph, vertex_keys, backward[sample], position, normal, weight
        )
        backward[sample] = match
        if distance < distances[match]:  # the forward search had stopped in a local minimum
            forward[match], distances[match] = sample, distance
        for slot in range(sample_graph[sample, DEGREE]):
            other = sample_graph[sample, slot]
            is_new = backward[other] == UNMATCHED
            queue[queue_length] = other
            queue_length += is_new
            backward[other] = match if is_new else backward[other]
    return backward


@kernel
def match_exhaustively(query_keys: Floats, keys: Floats, normal_length: float) -> Indices:
    """Return the nearest row of `keys` (n, 2, 4) to each of `query_keys` (m, 2, 4)."""
    distances, nearest = np.empty(len(query_keys), float32), np.zeros(len(query_keys), np.int32)
    queries = _convert_to_channels(query_keys, normal_length)
    targets = _convert_to_channels(keys, normal_length)
    match_points(queries, len(query_keys), targets, len(keys), distances, nearest)
    return nearest.view(np.uint32)


@kernel
def _convert_to_channels(keys: Floats, normal_length: float) -> Floats:
    channels = np.zeros((CHANNELS, len(keys)), float32)
    for row in range(len(keys)):
        for axis in range(3):
            channels[axis, row] = keys[row, 0, axis]
            channels[3 + axis, row] = normal_length * keys[row, 1, axis]
    return channels
