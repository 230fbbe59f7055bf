"""OFF, in its text format."""

import re
from pathlib import Path

import numpy as np

from shapekin.geometry.surface import Surface
from shapekin.io.limits import check_available_size, check_limit
from shapekin.io.paths import read_bytes
from shapekin.io.shapes.cells import Cells, make_surface
from shapekin.io.shapes.mesh_text import (
    parse_coordinates,
    parse_rows,
    strip_comments,
)


def read_off(path: Path) -> Surface:
    """Read text OFF, ignoring normals and colours."""
    text = strip_comments(read_bytes(path))
    header = re.match(rb"\s*(?:(?:ST)?C?N?OFF)?\s*(\d{1,18})\s+(\d{1,18})\b.*", text)
    if not header:
        raise ValueError("is not a text OFF file: it does not start with 'OFF' and the counts")
    vertex_count, face_count = int(header[1]), int(header[2])
    check_limit(vertex_count, "points")
    check_limit(face_count, "triangles")
    lines = [line for line in text[header.end() :].split(b"\n") if line.strip()]
    check_available_size(
        vertex_count + face_count, len(lines), f"{vertex_count:,} vertices and {face_count:,} faces"
    )
    value_counts, values = parse_rows(lines[vertex_count : vertex_count + face_count])
    row_starts = np.cumsum(value_counts) - value_counts
    sizes = values[row_starts]
    if not ((sizes >= 0) & (sizes < value_counts)).all():
        raise ValueError("is truncated or damaged: a face has fewer corners than it declares")
    column_indices = np.arange(len(values)) - np.repeat(row_starts, value_counts)
    corners = values[(column_indices > 0) & (column_indices <= np.repeat(sizes, value_counts))]
    return make_surface(parse_coordinates(lines[:vertex_count]), Cells(sizes, corners))
