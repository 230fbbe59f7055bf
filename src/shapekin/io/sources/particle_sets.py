"""Subjects whose points are already in correspondence."""

import re
from dataclasses import replace
from pathlib import Path

from shapekin.errors import format_list
from shapekin.io.shapes.readers import get_shape_stem, get_shape_suffix
from shapekin.io.sources.listing import LocatedSource, list_shape_files
from shapekin.model.source import DEFAULT_PART_NAME, PartSource, Source, StoredPoints

_POINT_FILE = re.compile(r"(.+)[_.](local|world)\.(?:particles|vtk|ply)", re.IGNORECASE)


def find_world_copies(subjects: list[LocatedSource]) -> list[str]:
    """Return an error message if both X_local and X_world files would become subjects."""
    point_files = _group_point_files(
        [
            list_shape_files(subject.source)[0]
            for subject in subjects
            if _is_standalone_file(subject)
        ]
    )
    copies = [files["world"].name for files in point_files.values() if len(files) > 1]
    if not copies:
        return []
    return [
        f"{format_list(copies)}: these world files duplicate the subjects of the local ones; "
        "give --method given to keep their points, or name only the local files"
    ]


def _group_point_files(paths: list[Path]) -> dict[Path, dict[str, Path]]:
    """Return the X_local and X_world files by the path of X, and then by frame."""
    point_files: dict[Path, dict[str, Path]] = {}
    for path in paths:
        if match := _POINT_FILE.fullmatch(path.name):
            point_files.setdefault(path.with_name(match[1]), {})[match[2].lower()] = path
    return point_files


def pair_point_files(subjects: list[LocatedSource], notes: list[str]) -> list[LocatedSource]:
    """Combine files like X_local.particles, X_world.particles and X.vtk into one subject X.

    Files like X_part-femur_local.particles are the parts of X.
    """
    if not all(map(_is_standalone_file, subjects)):
        return subjects  # a table, a project or the caller defines the subjects
    paths = [list_shape_files(source)[0] for _, source in subjects]
    if not (point_files := _group_point_files(paths)):
        return subjects
    shapes = {path.with_name(get_shape_stem(path)): path for path in paths}
    unpaired = {
        stem: path
        for stem, path in shapes.items()
        if stem not in point_files and not _POINT_FILE.fullmatch(path.name)
    }
    paired_suffixes = {get_shape_suffix(shapes[stem]) for stem in point_files if stem in shapes}
    for stem, path in list(unpaired.items()):
        if get_shape_suffix(path) in paired_suffixes:  # a subject whose point file is missing
            point_files[stem] = {"local": stem.with_name(f"{stem.name}_local.particles")}
            del unpaired[stem]
    if unpaired:
        names = [path.name for path in unpaired.values()]
        notes.append(f"ignored the files without local or world points: {format_list(names)}")
    parts_by_subject: dict[Path, dict[str, PartSource]] = {}
    for stem, paths_by_frame in point_files.items():
        name, _, part = stem.name.partition("_part-")
        local_path = paths_by_frame.get("local") or paths_by_frame["world"]
        shape = shapes.get(stem, local_path) if "local" in paths_by_frame else local_path
        points = StoredPoints(local_path, paths_by_frame.get("world"))
        parts_by_subject.setdefault(stem.with_name(name), {})[part or DEFAULT_PART_NAME] = (
            PartSource(shape, points=points)
        )
    has_unique_names = len({stem.name for stem in parts_by_subject}) == len(parts_by_subject)
    return [
        LocatedSource(str(stem), Source(stem.name if has_unique_names else "", subject_parts))
        for stem, subject_parts in parts_by_subject.items()
    ]


def substitute_missing_shapes(subjects: list[LocatedSource]) -> list[LocatedSource]:
    """Use a part's stored points as its shape if the shape file is missing for every subject."""
    for name in subjects[0].source.parts if subjects else ():
        substitutes = [_make_substitute_part(source.parts.get(name)) for _, source in subjects]
        if all(substitutes):
            subjects = [
                LocatedSource(location, replace(source, parts={**source.parts, name: part}))
                for (location, source), part in zip(
                    subjects, filter(None, substitutes), strict=True
                )
            ]
    return subjects


def _is_standalone_file(subject: LocatedSource) -> bool:
    """Return whether `subject` is a single file without an id, and not from a table or project."""
    return not subject.source.id and list(map(str, list_shape_files(subject.source))) == [
        subject.location
    ]


def _make_substitute_part(part: PartSource | None) -> PartSource | None:
    """Return a part whose shape is the local point file if its shape file is missing, or None."""
    if not (part and part.points and isinstance(part.points.local, Path)):
        return None
    is_missing = isinstance(part.shape, Path) and not part.shape.is_file()
    return PartSource(part.points.local, points=part.points) if is_missing else None
