"""Resolve the user's inputs to a validated list of subjects, reading only headers."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from shapekin.errors import InputError, format_list
from shapekin.geometry.volume import Volume
from shapekin.io.paths import raise_problems, wrap_read_errors
from shapekin.io.shapes.readers import (
    get_shape_suffix,
    has_header,
    is_landmark_file,
    list_data_files,
    may_be_image,
)
from shapekin.io.sources.directories import is_subject_table, list_visible_entries, scan_directory
from shapekin.io.sources.ids import derive_ids, normalise_id, normalise_path
from shapekin.io.sources.in_memory import as_source, is_collection
from shapekin.io.sources.listing import (
    LocatedSource,
    find_cohort_problems,
    find_file_problems,
    list_all_files,
    list_subject_files,
)
from shapekin.io.sources.particle_sets import (
    find_world_copies,
    pair_point_files,
    substitute_missing_shapes,
)
from shapekin.io.sources.subject_table import list_table_subjects, read_subject_table
from shapekin.io.tables.frames import is_data_frame, is_subject_frame, read_subject_frame
from shapekin.model.source import DEFAULT_PART_NAME, PartSource, Source

if TYPE_CHECKING:
    from shapekin.io.shapeworks.project import Project

_RESULT_SUFFIXES = (".h5", ".work")
_DATA_FRAME = Path("the data frame")
"""Stands for the table's file in messages. Its parent is the working directory."""


def find_sources(
    inputs: object,
    *,
    label: str | int | None = None,
    parts: Mapping[str, str] | None = None,
    keep_missing: bool = False,
    given: bool = False,
    partial: bool = False,
    units: str | None = None,
    exclude: Collection[str] = (),
    notes: list[str] | None = None,
) -> list[Source]:
    """Return the subjects in `inputs`. Report all problems in one InputError.

    `inputs` is directories, files, a table or Python objects, or a mapping from ids to them.
    `label` overrides a table's labels. `parts` maps part names to labels, which are extracted from
    each subject's label map. With `keep_missing`, subjects whose files are missing or of an unknown
    format stay in the list, and fail when read. With `given`, the subjects' stored points are used,
    and may substitute for missing shapes. `units` overrides the cohort's unit of length. The
    subjects with the ids in `exclude` are omitted, and their files need not exist. Messages about
    ignored files, rows and columns are appended to `notes`. With `partial`, a subject may lack
    parts, or have only landmarks.
    """
    if not isinstance(parts, Mapping | None):
        raise InputError(f"parts must map names to labels, like {{'femur': '1'}}, not {parts!r}")
    if label is not None and parts:
        raise InputError("give either a label or parts, not both: each part has its own label")
    problems: list[str] = []
    notes = [] if notes is None else notes
    subjects: list[LocatedSource] = []
    for index, (explicit_id, item) in enumerate(_list_input_items(inputs)):
        try:
            if keep_missing and (missing_path := _find_missing_shape_file(item)):
                subjects.append(_make_file_subject(missing_path, explicit_id or ""))
            else:
                subjects += _expand_input(item, explicit_id, index, problems, notes, partial)
        except InputError as error:
            problems.append(str(error))
    if given:
        subjects = pair_point_files(subjects, notes)
    else:
        problems += find_world_copies(subjects)
    shapes = [part.shape for _, source in subjects for part in source.parts.values()]
    if label is not None and not any(map(_may_be_volume, shapes)):
        notes.append(f"ignored the label {label}, as no subject is a label map")
    subjects = _assign_missing_ids(
        [
            LocatedSource(location, _apply_labels(source, label, parts, partial))
            for location, source in subjects
        ]
    )
    if exclude:
        subjects = _exclude_subjects(subjects, exclude, problems, notes)
    if given:
        subjects = substitute_missing_shapes(subjects)
    if not keep_missing:
        problems += find_file_problems(subjects, given)
    raise_problems([*problems, *find_cohort_problems(subjects, partial)])
    if not subjects:
        raise InputError("no shapes were given")
    sources = [
        replace(source, as_stored=True)
        if given and any(part.points for part in source.parts.values())
        else source
        for _, source in subjects
    ]
    if units is None and not any(map(has_header, [*shapes, *(s.landmarks for s in sources)])):
        return sources
    from shapekin.io.sources.headers import apply_headers

    return apply_headers(sources, units, notes)


def open_project(path: Path, *, finished: bool = False) -> Project | None:
    """Return the ShapeWorks project in `path`, or None if it is another kind of file."""
    if path.suffix.lower() not in (".swproj", ".xml", ".xlsx") or not path.is_file():
        return None
    from shapekin.io.shapeworks.project import read_project

    return read_project(path, finished=finished)


def list_input_files(inputs: object, sources: Iterable[Source]) -> list[Path]:
    """Return the paths in `inputs`, the tables of its directories, and all files of `sources`."""
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    paths += [table for path in paths if path.is_dir() and (table := scan_directory(path)[1])]
    return paths + [file for source in sources for file in list_all_files(source)]


def _exclude_subjects(
    subjects: list[LocatedSource], exclude: Collection[str], problems: list[str], notes: list[str]
) -> list[LocatedSource]:
    """Return the other `subjects`. Ids are assigned beforehand, so that theirs do not change."""
    ids, keys = [source.id for _, source in subjects], set(map(normalise_id, exclude))
    known_keys = set(map(normalise_id, ids))
    if unknown := [repr(name) for name in exclude if normalise_id(name) not in known_keys]:
        problems.append(
            f"cannot exclude {format_list(unknown)}: no subject has that id; "
            f"the ids are {format_list(ids)}"
        )
    remaining = [item for item in subjects if normalise_id(item.source.id) not in keys]
    if subjects and not remaining:
        problems.append(f"all {len(subjects)} subjects are excluded")
    notes.append(f"excluded {format_list([name for name in ids if normalise_id(name) in keys])}")
    return remaining


def _list_input_items(inputs: Any) -> list[tuple[str | None, object]]:
    """Return an (id, input) pair for each input. The id is None unless `inputs` is a mapping."""
    if isinstance(inputs, Mapping):
        return [(str(key), value) for key, value in inputs.items()]
    if is_data_frame(inputs):
        return [(None, inputs)]
    if isinstance(inputs, set | frozenset):
        inputs = sorted(inputs, key=str)
    return [(None, item) for item in (inputs if is_collection(inputs) else [inputs])]


def _may_be_volume(shape: object) -> bool:
    return may_be_image(shape) if isinstance(shape, Path) else isinstance(shape, Volume)


def _find_missing_shape_file(item: object) -> Path | None:
    """Return `item` as a path if it is a missing shape file, but not CSV, which may be a table."""
    if not isinstance(item, str | os.PathLike):
        return None
    path = Path(item).expanduser()
    is_shape = get_shape_suffix(path) not in ("", ".csv")
    return path if is_shape and not path.exists() else None


def _expand_input(
    item: object,
    explicit_id: str | None,
    index: int,
    problems: list[str],
    notes: list[str],
    partial: bool,
) -> list[LocatedSource]:
    """Return the subjects in `item`. Append the errors of individual subjects to `problems`."""
    if is_subject_frame(item):
        return list_table_subjects(read_subject_frame(item), _DATA_FRAME, problems, notes, partial)
    if hasattr(item, "subjects") and hasattr(item, "problems"):  # avoids importing Project
        return _list_project_subjects(cast("Project", item), problems)
    if not isinstance(item, str | os.PathLike):
        location = f"shape {index if explicit_id is None else repr(explicit_id)}"
        with wrap_read_errors(location):
            source = as_source(item)
        return [
            LocatedSource(
                location, replace(source, id=explicit_id or source.id or f"shape_{index}")
            )
        ]
    with wrap_read_errors(item):
        subjects = _list_path_subjects(Path(item).expanduser(), problems, notes, partial)
    if explicit_id is None:
        return subjects
    if len(subjects) != 1:
        raise InputError(
            f"{item}: contains {len(subjects)} subjects; expected 1 for the id {explicit_id!r}"
        )
    return [
        LocatedSource(location, replace(source, id=explicit_id)) for location, source in subjects
    ]


def _list_project_subjects(project: Project, problems: list[str]) -> list[LocatedSource]:
    problems += project.problems
    return [
        LocatedSource(location, replace(source, as_stored=True))
        for location, source in project.subjects.items()
    ]


def _list_path_subjects(
    path: Path, problems: list[str], notes: list[str], partial: bool
) -> list[LocatedSource]:
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.is_dir():
        return _list_directory_subjects(path, problems, notes, partial)
    if project := open_project(path):
        return _list_project_subjects(project, problems)
    if is_subject_table(path):
        return read_subject_table(path, problems, notes, partial)
    return _list_file_subjects(path)


def _list_file_subjects(path: Path) -> list[LocatedSource]:
    if not is_landmark_file(path):
        return [_make_file_subject(path)]
    from shapekin.io.sources.specimens import list_specimens

    return list_specimens(path)


def _list_directory_subjects(
    directory: Path, problems: list[str], notes: list[str], partial: bool
) -> list[LocatedSource]:
    shapes, table = scan_directory(directory)
    if not table:
        subjects = [subject for path in shapes for subject in _list_file_subjects(path)]
        used_files = {*shapes, *(file for path in shapes for file in list_data_files(path))}
        other_entries = [path for path in list_visible_entries(directory) if path not in used_files]
        if ignored := [path.name for path in other_entries if path.suffix not in _RESULT_SUFFIXES]:
            notes.append(f"{directory}: ignored {format_list(ignored)}")
        return subjects
    subjects = read_subject_table(table, problems, notes, partial)
    listed_paths = {
        normalise_path(path) for _, source in subjects for path in list_subject_files(source)
    }
    if unlisted := [path.name for path in shapes if normalise_path(path) not in listed_paths]:
        problems.append(
            f"{directory}: {table.name} does not list {', '.join(unlisted)}; "
            "add them, or give the table or the shape files instead of the directory"
        )
    return subjects


def _make_file_subject(path: Path, subject_id: str = "") -> LocatedSource:
    return LocatedSource(str(path), Source(subject_id, {DEFAULT_PART_NAME: PartSource(path)}))


def _apply_labels(
    source: Source, label: str | int | None, part_labels: Mapping[str, str] | None, partial: bool
) -> Source:
    parts = dict(source.parts)
    if label is not None:
        parts = {name: replace(part, label=str(label)) for name, part in parts.items()}
    elif part_labels and list(parts) == [DEFAULT_PART_NAME]:
        parts = dict.fromkeys(part_labels, parts[DEFAULT_PART_NAME])
    for name, part_label in (part_labels or {}).items():
        if partial and name not in parts:
            continue
        if name not in parts:
            raise InputError(f"there is no part {name!r}; the table has {', '.join(parts)}")
        parts[name] = replace(parts[name], label=str(part_label))
    return replace(source, parts=parts)


def _assign_missing_ids(subjects: list[LocatedSource]) -> list[LocatedSource]:
    """Derive missing ids from file names. Append the label if subjects share a file."""
    unnamed = {index: source for index, (_, source) in enumerate(subjects) if not source.id}
    paths = [list_subject_files(source)[0] for source in unnamed.values()]
    path_counts, result = Counter(paths), list(subjects)
    for index, path, derived_id in zip(unnamed, paths, derive_ids(paths), strict=True):
        label = next((part.label for part in unnamed[index].parts.values()), None)
        subject_id = f"{derived_id}_{label}" if path_counts[path] > 1 and label else derived_id
        result[index] = LocatedSource(
            subjects[index].location, replace(unnamed[index], id=subject_id)
        )
    return result
