"""Export a model as a ShapeWorks project with optimised particles."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import matrix
from shapekin.io.exports.meshes import write_mesh
from shapekin.io.exports.points import FileWriters, format_part_stem, write_points
from shapekin.io.exports.surfaces import make_surface_loader
from shapekin.io.shapeworks.document import FLAT_SECTIONS, StringMap
from shapekin.io.shapeworks.subjects import ESCAPE_PREFIX, is_reserved
from shapekin.io.tables.numbers import looks_numeric
from shapekin.model.shape_model import ShapeModel

_MAX_GROUPS = 12

_OMITTED_KEYS = (
    "use_fixed_subjects", "fixed_subjects_column", "fixed_subjects_choice", "field_attributes",
    "field_attribute_weights", "python_filename",
)  # fmt: skip
"""Keys that refer to columns and files which the exported project does not have."""


def plan_project_files(model: ShapeModel) -> FileWriters:
    """Return writers for `project.swproj`, and for the meshes, particles and landmarks."""
    if len(model.parts) > 1 and "global" in model.parts:
        raise InputError("the part name `global` is reserved in ShapeWorks; rename that part")
    # A project without shapes is valid, and its single domain is always named "1".
    if is_cloud := [part.kind for part in model.template.values()] == ["cloud"]:
        model = replace(model, parts={"1": len(model.mean)}, template={"1": Surface(model.mean)})
    record = model.provenance.get("shapeworks", {})
    landmark_names = _group_landmarks_by_part(model)
    columns = _map_covariate_columns(model, record.get("columns", {}))
    alignments = _extract_rigid_transforms(model.transforms)
    stretches = model.transforms @ np.linalg.inv(alignments)
    rows: list[StringMap] = [{"name": subject_id} for subject_id in model.ids]
    files: FileWriters = {}
    for part, part_slice in model.part_slices.items():
        write_surface = _make_surface_writer(model, part)
        for index, (subject_id, row) in enumerate(zip(model.ids, rows, strict=True)):
            stem = format_part_stem(model, subject_id, part)
            if not is_cloud:
                row[f"shape_{part}"] = row[f"groomed_{part}"] = f"{stem}.vtk"
                files[f"{stem}.vtk"] = partial(write_surface, index)
            point_files = {
                ("local_particles", "local"): model.local_points[index, part_slice],
                ("world_particles", "world"): model.world_points[index, part_slice],
            }
            if landmark_names[part]:
                landmarks = [model.landmarks[name][index] for name in landmark_names[part]]
                point_files["landmarks_file", "landmarks"] = np.array(landmarks)
            for (column, suffix), points in point_files.items():
                row[f"{column}_{part}"] = file_name = f"{stem}_{suffix}.particles"
                files[file_name] = partial(write_points, points=points)
            row[f"alignment_{part}"] = _format_matrix(alignments[index])
            row[f"procrustes_{part}"] = _format_matrix(stretches[index])
    for index, row in enumerate(rows):
        if len(model.parts) > 1:
            row["alignment_global"] = _format_matrix(alignments[index])
        row |= {column: model.covariates[name][index] for name, column in columns.items()}
    reflect_rule = _infer_reflect_rule(model, columns)
    content = {"data": rows, **_make_sections(model, record, landmark_names, reflect_rule)}
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    return files | {"project.swproj": lambda path: path.write_text(text, encoding="utf-8")}


def _make_surface_writer(model: ShapeModel, part: str) -> Callable[[int, Path], None]:
    """Return a function that writes `part` of the subject at `index`, in its local frame."""
    load_surface = make_surface_loader(model, part)
    return lambda index, path: write_mesh(path, load_surface(index))


def _extract_rigid_transforms(transforms: Floats) -> Floats:
    """Return the rigid factors of `transforms` (N, 4, 4) = stretch @ rigid, keeping reflections."""
    u, _, vt = np.linalg.svd(transforms[:, :3, :3])
    rotations = u @ vt
    translations = rotations @ np.linalg.solve(transforms[:, :3, :3], transforms[:, :3, 3:])
    return matrix(rotations, translations[..., 0])


def _format_matrix(transform: Floats) -> str:
    return " ".join(f"{value:.12f}" for value in (transform.round(12) + 0.0).ravel())


def _group_landmarks_by_part(model: ShapeModel) -> dict[str, list[str]]:
    """Return the landmark names, grouped by nearest part.

    A landmark that any subject lacks is omitted, because the file format has no missing values.
    """
    point_parts = np.repeat(list(model.parts), list(model.parts.values()))
    names_by_part: dict[str, list[str]] = {part: [] for part in model.parts}
    for name, positions in model.landmarks.items():
        if np.isfinite(positions).all():
            nearest = np.linalg.norm(model.local_points[0] - positions[0], axis=1).argmin()
            names_by_part[point_parts[nearest]].append(name)
    return names_by_part


def _map_covariate_columns(
    model: ShapeModel, original_columns: Mapping[str, str]
) -> dict[str, str]:
    """Map each covariate to a column. Categorical ones get `group_`, so Studio can compare them."""
    columns = {}
    for name, cells in model.covariates.items():
        values = set(cells) - {""}
        is_categorical = len(values) <= _MAX_GROUPS and not all(map(looks_numeric, values))
        if name in original_columns:
            columns[name] = original_columns[name]
        elif is_reserved(name) or name.startswith("group_"):
            columns[name] = ESCAPE_PREFIX + name
        else:
            columns[name] = f"group_{name}" if is_categorical and name != "notes" else name
    return columns


def _infer_reflect_rule(model: ShapeModel, columns: Mapping[str, str]) -> StringMap:
    """Return grooming settings that reproduce `model.mirrored`, if a covariate value matches it."""
    mirrored = model.mirrored.tolist()
    for name, cells in model.covariates.items() if any(mirrored) else ():
        choice = cells[mirrored.index(True)]
        if choice and [cell == choice for cell in cells] == mirrored:
            return {"reflect": "true", "reflect_column": columns[name], "reflect_choice": choice}
    return {"reflect": "false"}


def _make_sections(
    model: ShapeModel,
    record: Mapping[str, Any],
    landmark_names: Mapping[str, list[str]],
    reflect_rule: StringMap,
) -> dict[str, Any]:
    """Return all sections except `data`: the source project's `record`, updated from `model`."""
    sections = {name: dict(record.get("sections", {}).get(name, {})) for name in FLAT_SECTIONS}
    has_scaling = model.align in ("similarity", "affine")
    optimize = {
        key: value for key, value in sections["optimize"].items() if key not in _OMITTED_KEYS
    }
    optimize["number_of_particles"] = " ".join(map(str, model.parts.values()))
    optimize["procrustes"] = optimize["procrustes_scaling"] = str(has_scaling).lower()
    optimize |= {"procrustes_interval": "10"} if has_scaling else {}
    sections |= {"optimize": optimize, "project": sections["project"] | {"version": "2"}}
    groom = record.get("groom", {})
    overrides = {"alignment_enabled": str(model.align != "none").lower(), **reflect_rule}
    definitions = {row.get("name"): row for row in record.get("landmarks", ())}
    defaults = {"visible": "true", "color": "#ffaf4e", "comment": ""}
    return {
        "groom": {
            part: groom.get("", {}) | groom.get(part, {}) | overrides for part in model.parts
        },
        **sections,
        "landmarks": [
            {"domain": part, "name": name}
            | {key: definitions.get(name, {}).get(key, value) for key, value in defaults.items()}
            for part, names in landmark_names.items()
            for name in names
        ],
    }
