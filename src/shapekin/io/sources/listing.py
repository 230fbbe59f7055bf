"""Subjects with their input locations, and validation of a list of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shapekin.io.shapes.readers import explain_unsupported_format, get_shape_suffix, list_data_files
from shapekin.io.sources.ids import find_id_problem, normalise_id, normalise_path
from shapekin.model.source import Source


class LocatedSource(NamedTuple):
    """A source, whose id may still be "", and its `location` (file or table row) for messages."""

    location: str
    source: Source


def list_shape_files(source: Source) -> list[Path]:
    """Return the file of each part that is not in memory."""
    return [part.shape for part in source.parts.values() if isinstance(part.shape, Path)]


def list_subject_files(source: Source, *, images: bool = True, points: bool = True) -> list[Path]:
    """Return the shape, landmark and region files, and optionally `images` and local `points`."""
    parts = source.parts.values()
    candidates: list[object] = [source.landmarks, *(part.region for part in parts)]
    if images:
        candidates += source.images.values()
    if points:
        candidates += [part.points.local for part in parts if part.points]
    return list_shape_files(source) + [file for file in candidates if isinstance(file, Path)]


def list_all_files(source: Source) -> list[Path]:
    """Return `list_subject_files(source)`, their detached data, and any stored world points."""
    parts = source.parts.values()
    return [
        *list_subject_files(source),
        *(file for part in parts for file in list_data_files(part.shape)),
        *(part.points.world for part in parts if part.points and part.points.world),
    ]


def find_file_problems(subjects: list[LocatedSource], use_stored_points: bool) -> Iterator[str]:
    """Yield a message for each required file that is missing or has an unsupported format."""
    for location, source in subjects:
        # Image files are checked only when a method requires them.
        required_paths = list_subject_files(
            source, images=False, points=use_stored_points or source.fixed
        )
        for path in dict.fromkeys(required_paths):
            prefix = location if location == str(path) else f"{location}: {path}"
            if not path.is_file():
                yield f"{prefix}: no such file"
            elif path in list_shape_files(source) and not get_shape_suffix(path):
                yield f"{prefix}: {explain_unsupported_format(path)}"


def find_cohort_problems(subjects: list[LocatedSource], partial: bool = False) -> Iterator[str]:
    """Yield a message for each duplicate subject, invalid id, or, unless `partial`, absent part."""
    if not subjects:
        return
    first_location, part_names = subjects[0].location, list(subjects[0].source.parts)
    location_by_content: dict[object, str] = {}
    location_by_id: dict[str, str] = {}
    for location, source in subjects:
        content_key, id_key = _make_content_key(source), normalise_id(source.id)
        if content_key and content_key in location_by_content:
            yield f"{location}: is a duplicate of {location_by_content[content_key]}"
        elif id_key in location_by_id:
            yield f"{location}: the id {source.id!r} is a duplicate of {location_by_id[id_key]}'s"
        elif cause := find_id_problem(source.id):
            yield f"{location}: {cause}"
        location_by_content.setdefault(content_key, location)
        location_by_id.setdefault(id_key, location)
        if not source.parts and not (partial and source.landmarks):
            advice = "; `fit --partial` predicts a shape from landmarks" * bool(source.landmarks)
            yield f"{location}: has no parts{advice}"
        elif list(source.parts) != part_names and not partial:
            yield (
                f"{location}: has the parts {list(source.parts)}, "
                f"but {first_location} has {part_names}"
            )
    for name in filter(find_id_problem, part_names):
        yield f"the part name {name!r} cannot be in a file name"


def _make_content_key(source: Source) -> tuple[object, ...]:
    """Return the file, label and specimen of each part, or () if any part is in memory."""
    files = list_shape_files(source)
    selections = [(part.label, part.specimen) for part in source.parts.values()]
    if len(files) < len(selections):
        return ()
    return tuple(zip(map(normalise_path, files), selections, strict=True))
