"""Cut a shape to its region of interest, so that methods see an ordinary open surface."""

from dataclasses import replace

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices, Mask
from shapekin.errors import InputError
from shapekin.geometry import _topology
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.model.region import Region
from shapekin.prepare.repair import format_count

SMALL_COMPONENT_FRACTION = 0.02
"""After a cut, a component with less than this fraction of the area is dropped."""

MAX_RELATIVE_DISTANCE = 0.1
"""Points further from a shape than this fraction of its size are in another frame."""

_SNAP = 1e-3
"""A cut within this fraction of an edge's end moves that vertex, which avoids a sliver."""


def cut_to_region(shape: Surface, region: Region, notes: list[str]) -> Surface:
    """Return the part of `shape` that lies in `region`."""
    total_size = shape.cell_sizes().sum()
    if region.loops:
        shape = _cut_to_loops(shape, region)
    if len(region.painted):
        distances, nearest = KDTree(region.painted).query(shape.vertices)
        _check_frame(np.sort(distances)[: len(region.painted)], shape)
        shape = _select_cells(shape, (region.allowed[nearest] > 0.5)[shape.cells].all(axis=1))
    for a, b, c in region.planes:
        shape = _clip_by_heights(shape, (shape.vertices - a) @ np.cross(b - a, c - a))
    if shape.kind == "surface":
        labels = _topology.label_components(shape.twins)
        areas = np.bincount(labels, shape.cell_sizes())
        if (is_small := areas < min(SMALL_COMPONENT_FRACTION * areas.sum(), areas.max())).any():
            notes.append(
                f"dropped {format_count(int(is_small.sum()), 'small component')} of its region"
            )
            shape = _select_cells(shape, ~is_small[labels])
    notes.append(f"cut to its region ({shape.cell_sizes().sum() / total_size:.0%} of it)")
    return shape


def _check_frame(distances: Floats, shape: Surface) -> None:
    if np.median(distances) > 3 * MAX_RELATIVE_DISTANCE * compute_rms_radius(shape.vertices):
        raise InputError("its painted region does not lie on it; is it in another frame?")


def _select_cells(shape: Surface, cells: Mask) -> Surface:
    return _replace_cells(shape, shape.cells[cells])


def _replace_cells(shape: Surface, cells: Indices) -> Surface:
    """Return a shape of the same kind with these `cells`, in the layout of `Surface.cells`."""
    if not len(cells):
        raise InputError("its region of interest leaves nothing of it")
    mesh = shape.with_faces(cells)
    if shape.kind == "surface":
        return mesh
    if shape.kind == "contour":
        return Surface(mesh.vertices, lines=mesh.faces[:, :2], fields=mesh.fields)
    return Surface(mesh.vertices, fields=mesh.fields)


def _clip_by_heights(shape: Surface, heights: Floats) -> Surface:
    """Return the part where the per-vertex `heights` are positive, splitting cells at zero."""
    is_above = (heights > 0)[shape.cells]
    above_count = is_above.sum(axis=1)
    is_crossing = (above_count > 0) & (above_count < 3)
    if not is_crossing.any():
        return _select_cells(shape, above_count == 3)
    # Each crossing cell starts at the corner that is alone on its side.
    is_tip_above = above_count[is_crossing] == 1
    first = (is_above[is_crossing] == is_tip_above[:, None]).argmax(axis=1)
    a, b, c = np.take_along_axis(shape.cells[is_crossing], (first[:, None] + [0, 1, 2]) % 3, 1).T
    ends = np.sort(np.stack([np.tile(a, 2), np.concatenate([b, c])], axis=1), axis=1)
    edges, edge_indices = np.unique(ends, axis=0, return_inverse=True)
    start, end = edges.T
    fractions = heights[start] / (heights[start] - heights[end])
    is_snapped = np.minimum(fractions, 1 - fractions) < _SNAP
    cut_vertices = np.where(
        is_snapped, np.where(fractions < 0.5, start, end), len(heights) + np.arange(len(edges))
    )

    def append_cut_values(values: Floats) -> Floats:
        interpolated = values[start] + (fractions * (values[end] - values[start]).T).T
        values = np.concatenate([values, interpolated])
        values[cut_vertices] = interpolated
        return values

    fields = {name: append_cut_values(values) for name, values in shape.fields.items()}
    extended = replace(shape, vertices=append_cut_values(shape.vertices), fields=fields)
    on_b, on_c = cut_vertices[edge_indices.ravel()].reshape(2, -1)
    if shape.kind == "contour":
        is_rising = heights[shape.cells[is_crossing, 0]] <= 0
        tail, head = shape.cells[is_crossing, :2].T
        pieces = np.where(is_rising, [on_b, head, head], [tail, on_b, on_b]).T
        pieces = pieces[pieces[:, 0] != pieces[:, 1]]
    else:
        tips, quads = (
            np.stack([a, on_b, on_c], 1)[is_tip_above],
            np.stack([on_b, b, c, on_c], 1)[~is_tip_above],
        )
        pieces = np.concatenate([tips, quads[:, :3], quads[:, [0, 2, 3]]])
        pieces = pieces[(pieces != np.roll(pieces, 1, axis=1)).all(axis=1)]
    return _replace_cells(extended, np.concatenate([shape.cells[above_count == 3], pieces]))


def _cut_to_loops(shape: Surface, region: Region) -> Surface:
    """Return the faces that are connected to `region.inside` without crossing a loop."""
    assert region.inside is not None
    if shape.kind != "surface":
        raise InputError(f"is a {shape.kind}, on which a loop cannot enclose a region")
    tree, vertex_count = KDTree(shape.vertices), len(shape.vertices)
    loop_edges = []
    for loop in region.loops:
        distances, waypoints = tree.query(loop)
        _check_frame(distances, shape)
        loop_edges += [
            min(edge) * vertex_count + max(edge) for edge in _trace_loop(shape, waypoints)
        ]
    tails, heads = (np.roll(shape.faces, shift, axis=1).astype(np.int64) for shift in (1, 2))
    is_loop_edge = np.isin(
        np.minimum(tails, heads) * vertex_count + np.maximum(tails, heads), loop_edges
    )
    labels = _topology.label_components(np.where(is_loop_edge, np.int32(-1), shape.twins))
    is_inside = labels == labels[shape.closest(region.inside[None]).cells[0]]
    if not (
        is_loop_edge & is_inside[:, None] & ~is_inside[shape.twins // 3] & (shape.twins >= 0)
    ).any():
        raise InputError("the loops of its region do not divide it")
    return _select_cells(shape, is_inside)


def _trace_loop(shape: Surface, waypoints: Indices) -> list[tuple[int, int]]:
    """Return the edges of the shortest paths between consecutive vertices of a closed loop."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    tails, heads = shape.faces.ravel(), np.roll(shape.faces, 1, axis=1).ravel()
    lengths = np.linalg.norm(shape.vertices[tails] - shape.vertices[heads], axis=1)
    graph = csr_array((lengths, (tails, heads)), shape=(len(shape.vertices),) * 2)
    graph = graph.maximum(graph.T)
    edges = []
    for start, end in zip(waypoints.tolist(), np.roll(waypoints, -1).tolist(), strict=True):
        # Waypoints are close, so a limited search visits few vertices and usually suffices.
        for limit in (3 * np.linalg.norm(shape.vertices[start] - shape.vertices[end]), np.inf):
            distances, previous = dijkstra(
                graph, indices=start, return_predecessors=True, limit=limit
            )
            if np.isfinite(distances[end]):
                break
        else:
            raise InputError("a loop of its region runs over separate pieces")
        while end != start:
            edges.append((int(previous[end]), end))
            end = edges[-1][0]
    return edges
