"""Smoothing, distances and neighbours along a surface, which do not cross the gaps of folds."""

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import Spots, Surface
from shapekin.kernels.jit import inlined, kernel

_MIN_RINGS, _MAX_RINGS = 4, 100


def smooth_field(shape: Surface, values: Floats, sigma: float) -> Floats:
    """Return vertex `values` (V,) diffused by one-ring averaging, to a width of about `sigma`."""
    from scipy.sparse import csr_array

    tails, heads = shape.cells.ravel(), np.roll(shape.cells, 1, axis=1).ravel()
    edge_vectors = shape.vertices.take(tails, 0) - shape.vertices.take(heads, 0)
    squared_lengths = (edge_vectors**2).sum(axis=1)
    diagonal = np.arange(len(values), dtype=np.int32)
    edges = np.concatenate([tails, heads, diagonal]), np.concatenate([heads, tails, diagonal])
    graph = csr_array((np.ones(len(edges[0])), edges), (len(values),) * 2)
    degrees = graph.sum(axis=1)
    for _ in range(int(np.clip(2 * sigma**2 / squared_lengths.mean(), _MIN_RINGS, _MAX_RINGS))):
        values = graph @ values / degrees
    return values


def compute_geodesic_distances(shape: Surface, sources: Spots) -> Floats:
    """Return the distances (n, V) from `sources` to all vertices; Euclidean where unreachable.

    Paths run along edges and across pairs of adjacent faces, which halves their angular error.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    vertex_count, cells = len(shape.vertices), shape.cells
    points = np.vstack([shape.vertices, shape.at(sources)])
    source_nodes = vertex_count + np.arange(len(sources.cells))
    tails, heads = [cells.ravel()], [np.roll(cells, 1, axis=1).ravel()]
    if shape.kind == "surface":
        interior_edges = np.flatnonzero(shape.twins >= 0)
        tails.append(cells.ravel()[interior_edges])
        heads.append(cells.ravel()[shape.twins.ravel()[interior_edges]])
    rows = np.concatenate([*tails, *heads, source_nodes.repeat(3)])
    columns = np.concatenate([*heads, *tails, cells[sources.cells].ravel()])
    graph = csr_array(
        (np.ones(len(rows)), (rows.astype("i4"), columns.astype("i4"))), (len(points),) * 2
    )
    edge_vectors = points.repeat(np.diff(graph.indptr), axis=0) - points.take(graph.indices, axis=0)
    graph.data = np.sqrt(np.einsum("ij,ij->i", edge_vectors, edge_vectors))
    distances = dijkstra(graph, indices=source_nodes)[:, :vertex_count]
    source_indices, unreachable = np.nonzero(np.isinf(distances))
    distances[source_indices, unreachable] = np.linalg.norm(
        points[unreachable] - points[vertex_count + source_indices], axis=1
    )
    return distances


def find_geodesic_neighbours(
    surface: Surface, spots: Spots, radii: Floats, keys: Floats, neighbour_count: int
) -> Indices:
    """Return a neighbour table (neighbour_count, M), ordered by distance between `keys` (M, d).

    A spot's neighbours are connected to it by a surface path inside a ball of its `radii` (M,).
    """
    order = np.argsort(spots.cells, kind="stable")
    face_starts = np.searchsorted(spots.cells[order], np.arange(len(surface.faces) + 1))
    table = np.tile(np.arange(len(order), dtype=np.uint32), (neighbour_count, 1))
    mesh, points = (surface.vertices, surface.faces, surface.twins), surface.at(spots)
    _fill_neighbour_table(
        *mesh, spots.cells, order, face_starts, points, radii, np.ascontiguousarray(keys), table
    )
    return table


@kernel
def _fill_neighbour_table(
    vertices: Floats,
    faces: Indices,
    twins: Indices,
    cells: Indices,
    order: Indices,
    face_starts: Indices,
    points: Floats,
    radii: Floats,
    keys: Floats,
    table: Indices,
) -> None:
    """Search the faces breadth-first from each particle, and insertion-sort those on them."""
    visited, queue = np.full(len(faces), -1), np.empty(len(faces), np.int64)
    best_costs = np.empty(len(table))  # squared distances between keys
    for i in range(len(cells)):
        best_costs.fill(np.inf)
        queue[0], visited[cells[i]] = cells[i], i
        head, tail = 0, 1
        while head < tail:
            face = queue[head]
            head += 1
            for slot in range(face_starts[face], face_starts[face + 1]):
                j, cost, k = order[slot], 0.0, len(best_costs) - 1
                for a in range(keys.shape[1]):
                    cost += (keys[i, a] - keys[j, a]) ** 2
                if j != i and cost < best_costs[k]:
                    while k and best_costs[k - 1] > cost:
                        best_costs[k], table[k, i] = best_costs[k - 1], table[k - 1, i]
                        k -= 1
                    best_costs[k], table[k, i] = cost, j
            for corner in range(3):
                adjacent_face = twins[face, corner] // 3
                if adjacent_face >= 0 and visited[adjacent_face] != i:
                    p, q = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
                    if _compute_squared_edge_distance(points, i, vertices, p, q) < radii[i] ** 2:
                        queue[tail], visited[adjacent_face] = adjacent_face, i
                        tail += 1


@inlined
def _compute_squared_edge_distance(
    points: Floats, i: int, vertices: Floats, p: int, q: int
) -> float:
    """Return the squared distance from `points[i]` to the edge between vertices `p` and `q`."""
    squared_length = inner_product = squared_offset = 0.0
    for a in range(3):
        edge, offset = vertices[q, a] - vertices[p, a], points[i, a] - vertices[p, a]
        squared_length, inner_product, squared_offset = (
            squared_length + edge * edge,
            inner_product + edge * offset,
            squared_offset + offset * offset,
        )
    t = min(max(inner_product / (squared_length + 1e-300), 0.0), 1.0)
    return squared_offset - t * (2 * inner_product - t * squared_length)
