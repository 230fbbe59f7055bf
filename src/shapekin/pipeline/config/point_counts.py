"""Allocate points to parts, and check that the model fits in memory."""

from collections.abc import Collection, Mapping

import numpy as np

from shapekin.errors import InputError, check_integer
from shapekin.model.cohort import Subject
from shapekin.resources import get_memory_limit

Points = int | Mapping[str, int]
"""A total that is divided among the parts by area, or a count for each part."""

_MAX_POINTS = 1_000_000

_BYTES_PER_POINT = 96
"""A lower bound for each point of each subject: the PCA holds four copies of it."""


def validate_points(points: Points) -> Points:
    """Return `points` as plain integers, or raise InputError."""
    if isinstance(points, Mapping):
        return {name: _validate_count(count) for name, count in points.items()}
    return _validate_count(points)


def _validate_count(count: int) -> int:
    check_integer("points", count, 1, _MAX_POINTS)
    return int(count)


def check_model_size(points: Points, subject_count: int, parts: Collection[str]) -> None:
    """Raise InputError if `points` does not match `parts`, or if the model exceeds the memory."""
    if isinstance(points, Mapping) and set(points) != set(parts):
        raise InputError(f"points are given for {list(points)}, but the parts are {list(parts)}")
    total = sum(points.values()) if isinstance(points, Mapping) else points
    if total < len(parts):
        raise InputError(f"{total} points cannot cover {len(parts)} parts")
    if (needed := subject_count * total * _BYTES_PER_POINT) > (available := get_memory_limit()):
        raise InputError(
            f"{subject_count:,} subjects of {total:,} points need over {needed / 1e9:.3g} GB of "
            f"memory, and there are {available / 1e9:.3g} GB; ask for fewer points"
        )


def allocate_part_counts(points: Points, typical: Subject) -> dict[str, int]:
    """Return each part's number of points. A total is divided so that the spacing is uniform."""
    if isinstance(points, Mapping):
        return {name: points[name] for name in typical.parts}
    parts = typical.parts.values()
    lengths = np.array([part.cell_sizes().sum() if part.kind == "contour" else 0 for part in parts])
    areas = (lengths == 0) * [part.area or part.vertices.var(axis=0).sum() for part in parts]
    # At a spacing h, a contour takes length / h points, and a surface area / (0.866 h²).
    half_linear_term = lengths.sum() / (2 * points)
    spacing = half_linear_term + np.sqrt(half_linear_term**2 + areas.sum() / (0.866 * points))
    weights = areas + 0.866 * spacing * lengths
    ends = np.rint(np.cumsum(weights) / weights.sum() * (points - len(weights))).astype(int)
    return dict(zip(typical.parts, (np.diff(ends, prepend=0) + 1).tolist(), strict=True))
