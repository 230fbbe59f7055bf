"""Read a project's subjects and settings, without reading its shapes or running its scripts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from shapekin.arrays import Floats
from shapekin.errors import InputError
from shapekin.io.annotations.landmarks import read_landmarks
from shapekin.io.paths import guard_read, resolve_cell_path
from shapekin.io.shapeworks.document import (
    SURFACE_PREFIXES,
    Document,
    StringMap,
    parse_integers,
    read_swproj,
    read_workbook,
)
from shapekin.io.shapeworks.legacy import read_xml
from shapekin.io.shapeworks.settings import Settings, read_settings
from shapekin.io.shapeworks.subjects import map_covariate_names, read_subjects
from shapekin.model.source import Source, StoredPoints


@dataclass(frozen=True)
class Project:
    """A parsed ShapeWorks project.

    `subjects` is keyed by location, such as "p.xlsx, row 3". `problems` holds the error messages
    of invalid rows, and `messages` the non-fatal messages. `method` is the method that the project
    implies, if any. `record` is stored in the model's provenance, for use by an export.
    """

    path: Path
    subjects: dict[str, Source]
    settings: Settings
    method: str | None
    problems: list[str]
    messages: list[str]
    record: dict[str, Any]


def read_project(path: Path, *, finished: bool = False) -> Project | None:
    """Read the project at `path`. Return None for a workbook that is not a ShapeWorks project.

    If `finished`, no subject is fixed, and an XML file supplies the optimiser's output particles
    instead of its initial ones.
    """
    problems: list[str] = []
    messages: list[str] = []
    with guard_read(path):
        is_xml = path.suffix.lower() == ".xml"
        read_document = read_workbook if path.suffix.lower() == ".xlsx" else read_swproj
        document = read_xml(path, problems) if is_xml else read_document(path)
        if document is None:
            return None
        if finished:
            for row in document.rows.values():
                row["fixed"] = "false"
        settings = read_settings(document, is_xml)
        subjects = read_subjects(document, path, problems, messages)
        optimize = document.sections.get("optimize", {})
        if "python_filename" in optimize:
            messages.append(f"the script {optimize['python_filename']} is not run")
        has_shapes = any(column.startswith(SURFACE_PREFIXES) for column in document.columns)
        needs_optimiser = not finished and not any(source.fixed for source in subjects.values())
        method = None
        if not has_shapes or (is_xml and "inputs" not in optimize):
            method = "given"
        elif is_xml and "point_files" in optimize and not finished:
            if needs_optimiser:
                subjects, method = _attach_initial_points(document, subjects, settings)
        else:
            needs_landmarks = (
                needs_optimiser and {"landmarks", "landmark_distance"} & settings.options.keys()
            )
            landmark_errors = problems if needs_landmarks else messages
            subjects = _attach_landmarks(document, subjects, path, landmark_errors)
    record = {
        "keys": settings.keys_by_status,
        "sections": {} if is_xml else _remove_absolute_paths(document.sections),
        "groom": _remove_absolute_paths(document.groom),
        "landmarks": document.landmarks,
        "columns": {name: column for column, name in map_covariate_names(document.columns).items()},
    }
    located_subjects = {f"{path}, {location}": source for location, source in subjects.items()}
    return Project(path, located_subjects, settings, method, problems, messages, record)


def _remove_absolute_paths(sections: Mapping[str, StringMap]) -> dict[str, StringMap]:
    """Drop the settings whose value starts like a POSIX or Windows absolute path."""
    return {
        name: {key: value for key, value in section.items() if not PureWindowsPath(value).root}
        for name, section in sections.items()
    }


def _attach_landmarks(
    document: Document, subjects: dict[str, Source], path: Path, errors: list[str]
) -> dict[str, Source]:
    """Return `subjects` with their landmarks, and append read errors to `errors`.

    Line k of a domain's landmark file corresponds to that domain's kth definition. A name that is
    not unique is replaced by `<domain>_<k>`.
    """
    domains = document.domains
    defined_names = {
        domain: [row.get("name", "") for row in document.landmarks if row.get("domain") == domain]
        for domain in domains
    }
    landmarks: dict[str, dict[tuple[str, int], Floats]] = {location: {} for location in subjects}
    for location, points in landmarks.items():
        for domain in domains:
            file = resolve_cell_path(
                cell := document.rows[location].get(f"landmarks_file_{domain}", ""), path
            )
            is_empty = file.is_file() and not file.stat().st_size  # a subject without landmarks
            if cell and not is_empty:
                try:
                    points |= {
                        (domain, k): point for k, point in enumerate(read_landmarks(file).values())
                    }
                except InputError as error:
                    errors.append(f"{location}: {error}")
    names = {
        (domain, k): (k < len(defined_names[domain]) and defined_names[domain][k]) or str(k + 1)
        for points in landmarks.values()
        for domain, k in points
    }
    name_counts = Counter(names.values())
    unique_names = {
        (domain, k): f"{domain}_{k + 1}" if name_counts[name] > 1 else name
        for (domain, k), name in names.items()
    }
    return {
        location: replace(
            source,
            landmarks={unique_names[key]: point for key, point in landmarks[location].items()},
        )
        for location, source in subjects.items()
    }


def _attach_initial_points(
    document: Document, subjects: dict[str, Source], settings: Settings
) -> tuple[dict[str, Source], str | None]:
    """Return `subjects` with the XML file's `point_files`, and the method that these imply.

    A complete set of points initialises the optimiser. Any other set, or the subset listed in
    `fixed_landmarks`, is used as landmarks, and `settings.options["landmarks"]` is set.
    """
    domains, optimize = document.domains, document.sections["optimize"]
    files = {
        location: {
            domain: Path(document.rows[location][f"start_particles_{domain}"]) for domain in domains
        }
        for location in subjects
    }
    landmarks = {
        location: {
            f"{domain}_{k}": point
            for domain in domains
            for k, point in read_landmarks(domain_files[domain]).items()
        }
        for location, domain_files in files.items()
    }
    if indices := parse_integers(optimize.get("fixed_landmarks", ""), "fixed_landmarks"):
        fixed_names = {
            f"{domain_index + 1}_{k + 1}"
            for domain_index, k in zip(indices[::2], indices[1::2], strict=False)
        }
        if len(indices) % 2 or not all(
            fixed_names <= points.keys() for points in landmarks.values()
        ):
            raise ValueError(
                f"fixed_landmarks is {optimize['fixed_landmarks'][:40]!r}; expected pairs of a "
                "domain index and a point index that exist in point_files"
            )
        landmarks = {
            location: {name: point for name, point in points.items() if name in fixed_names}
            for location, points in landmarks.items()
        }
    elif all(len(points) == sum(settings.points.values()) for points in landmarks.values()):
        initialised_subjects = {
            location: _attach_point_files(source, files[location])
            for location, source in subjects.items()
        }
        return initialised_subjects, "given,particles"
    settings.options["landmarks"] = "pinned" if indices else "seeds"
    return {
        location: replace(source, landmarks=landmarks[location])
        for location, source in subjects.items()
    }, None


def _attach_point_files(source: Source, files: dict[str, Path]) -> Source:
    parts = {
        domain: replace(part, points=StoredPoints(files[domain]))
        for domain, part in source.parts.items()
    }
    return replace(source, parts=parts)
