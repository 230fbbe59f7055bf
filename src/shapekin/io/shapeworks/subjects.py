"""Convert the rows of a project to `Source` objects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import MIRROR, matrix
from shapekin.io.paths import resolve_cell_path
from shapekin.io.shapes.readers import get_shape_suffix, is_image
from shapekin.io.shapeworks.document import (
    DOMAIN_PREFIXES,
    SURFACE_PREFIXES,
    Document,
    StringMap,
    is_true,
    parse_floats,
)
from shapekin.io.sources.ids import find_id_problem, normalise_id
from shapekin.model.source import PartSource, Source, StoredPoints, find_side

RESERVED_PREFIXES = (
    *DOMAIN_PREFIXES, "alignment_", "procrustes_", "landmarks_file_", "constraints_", "image_",
    "feature_", "start_particles_",
)  # fmt: skip
RESERVED_NAMES = ("name", "fixed", "excluded")

ESCAPE_PREFIX = "covariate_"
"""Prepended to a covariate name that has a special meaning in a project."""


def is_reserved(column: str) -> bool:
    """Return whether the name `column` has a special meaning in a project."""
    return column in RESERVED_NAMES or column.startswith(RESERVED_PREFIXES)


def map_covariate_names(columns: Sequence[str]) -> dict[str, str]:
    """Map each unreserved column to its covariate: `group_sex` to `sex`, unless that collides."""
    names: dict[str, str] = {}
    for column in columns:
        unescaped = column.removeprefix(ESCAPE_PREFIX)
        is_escaped = unescaped != column and (
            is_reserved(unescaped) or unescaped.startswith("group_")
        )
        name = unescaped if is_escaped else column.removeprefix("group_")
        if not is_reserved(column):
            has_collision = (name in columns and not is_reserved(name)) or name in names.values()
            names[column] = column if has_collision or not name else name
    return names


def read_subjects(
    document: Document, path: Path, problems: list[str], remarks: list[str]
) -> dict[str, Source]:
    """Return the subjects that are not excluded, by row location. An id may be "".

    Errors in a row are appended to `problems`, and non-fatal messages to `remarks`.
    """
    domains, subjects = document.domains, {}
    # Version 1 stored transforms in a column that current ShapeWorks ignores.
    obsolete_columns = [f"transform_{domain}" for domain in domains]
    covariate_names = map_covariate_names(
        [name for name in document.non_empty_columns if name not in obsolete_columns]
    )
    for location, row in document.rows.items():
        for column in ("fixed", "excluded"):
            if row.get(column, "").lower() == "yes" and not is_true(row[column]):
                remarks.append(
                    f"{location}: `{column}` is {row[column]}, which ShapeWorks reads as false"
                )
        if is_true(row.get("excluded", "")):
            remarks.append(f"{location}: is excluded")
            continue
        try:
            is_mirrored, pose = _parse_pose(document, row, domains)
            subjects[location] = Source(
                row.get("name", ""),
                {domain: _make_part_source(document, location, domain, path) for domain in domains},
                covariates={name: row.get(column, "") for column, name in covariate_names.items()},
                images={
                    column.partition("_")[2]: resolve_cell_path(cell, path)
                    for column, cell in row.items()
                    if cell and column.startswith(("image_", "feature_"))
                },
                mirror=is_mirrored,
                pose=pose,
                fixed=_is_fixed(row, document.sections.get("optimize", {})),
            )
        except ValueError as error:
            problems.append(f"{path}, {location}: {error}")
    ids = [source.id for source in subjects.values() if source.id]
    if len(set(map(normalise_id, ids))) < len(ids) or any(map(find_id_problem, ids)):
        remarks.append(
            "the `name` column has duplicates or invalid file names, so the ids are derived from "
            "the shape files"
        )
        subjects = {location: replace(source, id="") for location, source in subjects.items()}
    return _assign_sides(subjects)


def _is_fixed(row: StringMap, optimize: StringMap) -> bool:
    if "fixed" in row or not is_true(optimize.get("use_fixed_subjects", "")):
        return is_true(row.get("fixed", ""))
    cell = row.get(optimize.get("fixed_subjects_column", ""))
    return cell == optimize.get("fixed_subjects_choice", "")


def _make_part_source(document: Document, location: str, domain: str, path: Path) -> PartSource:
    """Use the original shape if it is readable, else the groomed one, which has the same frame."""
    row = document.rows[location]

    def resolve_paths(*prefixes: str) -> list[Path]:
        return [
            resolve_cell_path(cell, path)
            for prefix in prefixes
            if (cell := row.get(prefix + domain))
        ]

    local_paths, world_paths = resolve_paths("local_particles_"), resolve_paths("world_particles_")
    shape_paths = resolve_paths(*SURFACE_PREFIXES)
    if not shape_paths and any(
        row.get(prefix + domain) for row in document.rows.values() for prefix in SURFACE_PREFIXES
    ):
        raise ValueError(f"has no shape file for the domain {domain}")
    if not (shape_paths := shape_paths or local_paths or world_paths):
        raise ValueError(f"has no particle file for the domain {domain}")
    shape_path = next(filter(Path.is_file, filter(get_shape_suffix, shape_paths)), shape_paths[0])
    points = None
    if is_true(row.get("fixed", "")) and (initial_paths := resolve_paths("start_particles_")):
        points = StoredPoints(initial_paths[0], None, _parse_transform(row, f"alignment_{domain}"))
    elif local_paths or shape_path in world_paths:
        stages = [
            _parse_transform(row, f"{stage}_{domain}") for stage in ("procrustes", "alignment")
        ]
        factors = [np.eye(4) if stage is None else stage for stage in stages]
        transform = None if all(stage is None for stage in stages) else factors[0] @ factors[1]
        points = StoredPoints(
            (local_paths or world_paths)[0], world_paths[0] if world_paths else None, transform
        )
    region = next(
        iter(resolve_paths("constraints_")), document.regions.get((location, domain)) or None
    )
    return PartSource(shape_path, "all" if is_image(shape_path) else None, region, points)


def _parse_transform(row: StringMap, column: str) -> Floats | None:
    values = parse_floats(row.get(column, ""), f"`{column}`")
    if len(values) == 12:  # ShapeWorks uses only the translation of this form
        return matrix(np.eye(3), np.array(values[9:]))
    if len(values) not in (0, 16):
        raise ValueError(f"`{column}` has {len(values)} numbers; expected 16")
    transform = np.reshape(values, (-1, 4))
    if values and np.linalg.matrix_rank(transform[:3, :3]) < 3:
        raise ValueError(f"`{column}` is singular; expected an invertible matrix")
    return matrix(transform[:3, :3], transform[:3, 3]) if values else None


def _parse_pose(
    document: Document, row: StringMap, domains: Sequence[str]
) -> tuple[bool | None, Floats | None]:
    """Return whether to mirror the subject, and the rigid motion (4, 4) to apply before that.

    Either is None if the project does not specify it.
    """
    domain_transforms = [
        transform
        for domain in domains
        if (transform := _parse_transform(row, f"alignment_{domain}")) is not None
    ]
    reflect_rules = [
        groom for domain in domains if "reflect" in (groom := document.get_groom_settings(domain))
    ]
    reflect_axes = [
        groom.get("reflect_axis", "X").upper()
        for groom in reflect_rules
        if _matches_reflect_rule(groom, row)
    ]
    mirror_flags = set(map(_is_reflection, domain_transforms))
    if len(mirror_flags) > 1 or 0 < len(reflect_axes) < len(reflect_rules):
        raise ValueError(
            "mirrors only some of its domains; expected all or none, as parts are aligned together"
        )
    alignment = _parse_transform(row, "alignment_global")
    if alignment is not None and not mirror_flags:
        mirror_flags = {_is_reflection(alignment)}
    is_mirrored = (
        (bool(reflect_axes) or True in mirror_flags) if reflect_rules or mirror_flags else None
    )
    if (
        alignment is None
        and len(domain_transforms) == len(domains)
        and _are_all_close(domain_transforms)
    ):
        alignment = domain_transforms[0]
    if alignment is None or _is_reflection(alignment) != is_mirrored:  # missing or stale
        if not reflect_axes or reflect_axes[0] not in ("Y", "Z"):  # MIRROR already negates X
            return is_mirrored, None
        alignment = np.diag([-1.0 if axis == reflect_axes[0] else 1.0 for axis in "XYZW"])
    u, singular_values, vt = np.linalg.svd(alignment[:3, :3])
    rigid = matrix(u @ vt, alignment[:3, 3] / singular_values.mean())
    return is_mirrored, MIRROR @ rigid if is_mirrored else rigid


def _matches_reflect_rule(groom: StringMap, row: StringMap) -> bool:
    """Return whether the grooming settings `groom` mirror the subject in `row`."""
    column = groom.get("reflect_column", "")
    if not is_true(groom["reflect"]) or not column:
        return False
    if column not in row and f"group_{column}" not in row:
        raise ValueError(f"reflect_column is {column!r}, but there is no such column")
    cell, choice = row.get(column, row.get(f"group_{column}", "")), groom.get("reflect_choice", "")
    if cell != choice and cell.casefold().strip(".") == choice.casefold():
        raise ValueError(
            f"`{column}` is {cell!r}, but reflect_choice is {choice!r}; use the same spelling"
        )
    return cell == choice


def _is_reflection(transform: Floats) -> bool:
    return bool(np.linalg.det(transform) < 0)


def _are_all_close(transforms: Iterable[Floats]) -> bool:
    return bool(np.ptp(list(transforms), axis=0).max() < 1e-9)


def _assign_sides(subjects: dict[str, Source]) -> dict[str, Source]:
    """Set `side` from the covariate of that name, unless the project's mirroring contradicts it."""
    sides = {location: find_side(source.covariates) for location, source in subjects.items()}
    is_right_after_mirroring = {
        (side == "R") != source.mirror
        for side, source in zip(sides.values(), subjects.values(), strict=True)
        if side and source.mirror is not None
    }
    if len(is_right_after_mirroring) > 1:
        return subjects
    return {
        location: replace(source, side=sides[location]) for location, source in subjects.items()
    }
