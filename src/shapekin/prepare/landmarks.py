"""Check that a subject's landmarks are in the frame and the unit of its shape."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import InputError, format_list
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.io.shapes.readers import RAS_TO_LPS
from shapekin.model.source import MAX_LANDMARK_DISTANCE

_UNIT_RATIOS = np.array([10, 25.4, 100, 1000])
_MISMATCHES: dict[str, Iterable[Floats]] = {
    "with x and y negated (RAS against LPS); if the mesh is in RAS, add SPACE=RAS to its header, "
    "and if the landmarks are, name their columns r,a,s": [RAS_TO_LPS],
    "in another unit; convert them to that of the shape": [*_UNIT_RATIOS, *1 / _UNIT_RATIOS],
}
"""By their explanation, the factors that would correct the landmarks."""

_MAX_ON_SURFACE_DISTANCE = 0.02
"""Landmarks lie on a shape if their mean distance is at most this fraction of its size."""
_MIN_IMPROVEMENT = 4
_MIN_COUNT_FOR_DIAGNOSIS = 3


def check_landmarks(
    landmarks: Mapping[str, Floats],
    shapes: Sequence[Surface],
    size: float,
    notes: list[str],
    partial: bool = False,
) -> None:
    """Raise InputError if `landmarks` are in another frame than `shapes`, or note distant ones.

    A distant landmark alone is no error, as it may be the centre of a joint. With `partial`, all
    may lie on what is missing.
    """
    points = np.array(list(landmarks.values()))
    distances = _compute_distances(points, shapes)
    is_off_surface = distances.mean() > _MAX_ON_SURFACE_DISTANCE * size
    if is_off_surface and len(points) >= _MIN_COUNT_FOR_DIAGNOSIS:
        _check_frame(points, distances, shapes, size, partial)
    distant = [
        f"{name} ({distance:.3g})"
        for name, distance in zip(landmarks, distances, strict=True)
        if distance > MAX_LANDMARK_DISTANCE * size
    ]
    if distant and not partial:
        notes.append(f"has landmarks far from its surface: {format_list(distant)}")


def _check_frame(
    points: Floats, distances: Floats, shapes: Sequence[Surface], size: float, partial: bool
) -> None:
    """Raise InputError if a known mismatch explains the `distances`, or if all are very large."""
    problem = f"its landmarks lie a mean {distances.mean():.3g} from its surface"
    tolerance = min(_MAX_ON_SURFACE_DISTANCE * size, float(distances.mean()) / _MIN_IMPROVEMENT)
    for explanation, factors in _MISMATCHES.items():
        for factor in factors:
            corrected = points * factor
            # Points that are shrunk to the origin would lie on any surface that passes near it.
            is_spread = np.ptp(corrected, axis=0).max() > 0.1 * size
            if is_spread and _compute_distances(corrected, shapes).mean() <= tolerance:
                raise InputError(f"{problem}, but would lie on it {explanation}")
    vertices = join_surfaces(list(shapes)).vertices
    is_outside = ((points < vertices.min(axis=0)) | (points > vertices.max(axis=0))).any(axis=1)
    if is_outside.all() and distances.min() > size and not partial:
        raise InputError(
            f"{problem}, whose RMS radius is {size:.3g}; are they another subject's, or in another "
            "unit or frame (RAS against LPS)?"
        )


def _compute_distances(points: Floats, shapes: Sequence[Surface]) -> Floats:
    offsets = np.array([shape.project(points) - points for shape in shapes])
    return np.linalg.norm(offsets, axis=2).min(axis=0)
