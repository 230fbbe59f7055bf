"""Check stored points against the prepared shapes, and bring them into the cohort's frame."""

from pathlib import Path

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import InputError
from shapekin.geometry.transforms import apply
from shapekin.model.cohort import Subject
from shapekin.model.source import PartSource, Source
from shapekin.prepare.regions import MAX_RELATIVE_DISTANCE
from shapekin.prepare.subject import describe_origin


def check_given_points(source: Source, subject: Subject) -> None:
    """Raise InputError unless the stored points of `source` are loaded and lie on `subject`."""
    for name, part in source.parts.items():
        local = _get_loaded_points(source, part)
        subset = apply(subject.transform, local[:: len(local) // 64 + 1])
        distance = np.median(np.linalg.norm(subject.parts[name].project(subset) - subset, axis=1))
        if distance > (limit := MAX_RELATIVE_DISTANCE * subject.size):
            raise InputError(
                f"{describe_origin(source, part)}: its given points lie {distance:.3g} away from "
                f"it; expected at most {limit:.3g}"
            )


def get_given_points(source: Source, subject: Subject) -> Floats:
    """Return the stored points (M, 3) of `source`, in the current frame of `subject`."""
    parts = [_get_loaded_points(source, part) for part in source.parts.values()]
    return np.concatenate([apply(subject.transform, points) for points in parts])


def _get_loaded_points(source: Source, part: PartSource) -> Floats:
    if part.points is None or isinstance(part.points.local, Path):
        raise InputError(f"{describe_origin(source, part)}: only `build` can keep its points")
    return part.points.local
