"""A coarse mesh of each subject's input, which a report draws beside the registered surface.

Its vertices are vertices of the input, so a distance that is measured at them is exact.
"""

from collections.abc import Mapping

import numpy as np

from shapekin.arrays import Array, Floats, Indices
from shapekin.geometry.simplify import simplify_surface
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.geometry.transforms import apply, matrix
from shapekin.kernels.jit import kernel
from shapekin.model.quantization import dequantize_points, quantize_points
from shapekin.model.shape_model import ShapeModel
from shapekin.registration.nonrigid.algebra import pad_to_quads
from shapekin.registration.nonrigid.patches import NO_SEEDS, cluster_patches, make_vertex_patches

MAX_VERTEX_COUNT = 1600
"""Its cube is below 2³², so the three indices of a cell fit in one uint32."""

_MAX_CELL_COUNT = 2 * MAX_VERTEX_COUNT
_PADDING = np.iinfo(np.uint32).max


def pack_input_mesh(
    parts: Mapping[str, Surface], counts: Mapping[str, int], to_file: Floats
) -> dict[str, Array]:
    """Return one subject's entries of `subject_arrays`, which have the same size for any input.

    `counts` are the parts' point counts, and `to_file` (4, 4) maps the parts to the file frame.
    """
    meshes, cells, offset = [], [], 0
    for name, count in counts.items():
        fraction = (count / sum(counts.values()) + 1 / len(counts)) / 2
        mesh = coarsen_part(parts[name], int(fraction * MAX_VERTEX_COUNT))
        meshes.append(mesh)
        cells.append(offset + mesh.cells)
        offset += len(mesh.vertices)
    vertices = np.resize(join_surfaces(meshes).vertices, (MAX_VERTEX_COUNT, 3))
    codes, grid = quantize_points(apply(to_file, vertices))
    cell_codes = np.ravel_multi_index(tuple(np.concatenate(cells).T), (MAX_VERTEX_COUNT,) * 3)
    padded = np.full(_MAX_CELL_COUNT, _PADDING, np.uint32)
    padded[: len(cell_codes)] = cell_codes
    return {"input_vertices": codes, "input_grid": grid, "input_cells": padded}


def unpack_input_mesh(model: ShapeModel, row: int) -> Surface | None:
    """Return the mesh of the subject in `row`, in its file frame, or None if none is stored.

    Its faces may be wound either way.
    """
    arrays = model.subject_arrays
    if "input_cells" not in arrays:
        return None
    vertices = dequantize_points(arrays["input_vertices"][row], arrays["input_grid"][row])
    codes, cell_space = arrays["input_cells"][row], (len(vertices),) * 3
    if not (codes := codes[codes < len(vertices) ** 3]).any():
        return None
    cells = np.column_stack(np.unravel_index(codes, cell_space))
    is_face = cells[:, 1] != cells[:, 2]
    is_line = ~is_face & (cells[:, 0] != cells[:, 1])
    return Surface(vertices[: cells.max() + 1], cells[is_face], cells[is_line, :2])


def coarsen_part(part: Surface, max_count: int) -> Surface:
    """Return `part` with at most `max_count` vertices and twice as many cells.

    Voronoi clustering takes one pass and keeps the sides of a thin plate apart. Quadric decimation
    would take longer than registering the subject.
    """

    def measure_excess(mesh: Surface) -> float:
        return max(len(mesh.vertices), len(mesh.cells) / 2) / max(max_count, 0.5)

    if part.kind == "cloud":
        return simplify_surface(part, max_count)
    if measure_excess(part) <= 1:
        return Surface(part.vertices, part.faces, part.lines)
    is_surface = part.kind == "surface"
    # Scaled so that `max_count` evenly spread vertices have a spacing of 1.
    cell_size = (part.area if is_surface else part.cell_sizes().sum()) / (max_count + 1) or 1
    scale = cell_size ** (-0.5 if is_surface else -1)
    vertices = apply(matrix(scale * np.eye(3), -scale * part.vertices[0]), part.vertices)
    patches = make_vertex_patches(pad_to_quads(vertices), part.cells, not part.is_closed)
    radius = 0.9
    while True:
        labels, seeds = cluster_patches(patches, radius, 0.4 * radius, NO_SEEDS)
        cells, indices = _collapse_cells(part.cells, labels, seeds)
        kept = part.vertices[indices]
        mesh = Surface(kept, cells) if is_surface else Surface(kept, lines=cells[:, :2])
        if (excess := measure_excess(mesh)) <= 1:
            return mesh
        radius *= 1.03 * float(np.sqrt(excess))


@kernel
def _collapse_cells(cells: Indices, labels: Indices, seeds: Indices) -> tuple[Indices, Indices]:
    """Move each vertex to the seed of its cluster, and drop the `cells` (F, 3) that collapse.

    Return the other cells, and for each of their vertices its index in the input.
    """
    kept, cell_count = np.empty_like(cells), 0
    new_indices = np.full(len(seeds), -1, np.int32)
    old_indices, vertex_count = np.empty_like(seeds), 0
    for cell in range(len(cells)):
        a, b, c = labels[cells[cell, 0]], labels[cells[cell, 1]], labels[cells[cell, 2]]
        is_segment = cells[cell, 1] == cells[cell, 2]
        if a == b or a == c or (b == c and not is_segment):  # noqa: SIM109
            continue
        for corner, label in enumerate((a, b, c)):
            if new_indices[label] < 0:
                new_indices[label], old_indices[vertex_count] = vertex_count, seeds[label]
                vertex_count += 1
            kept[cell_count, corner] = new_indices[label]
        cell_count += 1
    return kept[:cell_count], old_indices[:vertex_count]
