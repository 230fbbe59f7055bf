"""Export a model's points as text files."""

from collections.abc import Callable
from functools import partial
from math import isnan
from pathlib import Path

import numpy as np

from shapekin.arrays import Floats
from shapekin.io.tables.writer import format_csv, write_table
from shapekin.model.predictions import list_point_keys
from shapekin.model.shape_model import ShapeModel

FileWriters = dict[str, Callable[[Path], object]]
"""Maps each file name to a function that writes the file to a given path."""


def plan_particle_files(model: ShapeModel) -> FileWriters:
    """Return the writers of `<id>_local.particles` and `<id>_world.particles` for each part."""
    return {
        f"{format_part_stem(model, subject_id, part)}_{frame}.particles": partial(
            write_points, points=points[part_slice]
        )
        for frame, shapes in (("local", model.local_points), ("world", model.world_points))
        for subject_id, points in zip(model.ids, shapes, strict=True)
        for part, part_slice in model.part_slices.items()
    }


def format_part_stem(model: ShapeModel, subject_id: str, part: str) -> str:
    """Return the common prefix of the file names for one `part` of a subject."""
    return subject_id if len(model.parts) == 1 else f"{subject_id}_part-{part}"


def write_points(path: Path, points: Floats) -> None:
    """Write `points` (n, 3) as one line of x y z each."""
    path.write_text(format_points(points))


def format_points(points: Floats) -> str:
    return "%.12g %.12g %.12g\n" * len(points) % tuple(points.ravel().tolist())


def plan_csv_files(model: ShapeModel) -> FileWriters:
    """Return the writers of `subjects.csv` (covariates, measures, scores) and `points.csv`."""
    return {
        "subjects.csv": partial(_write_subject_table, model),
        "points.csv": partial(_write_point_table, model),
    }


def _write_subject_table(model: ShapeModel, path: Path) -> None:
    columns = model.get_columns()
    cells = (
        ["" if isnan(value) else value for value in values.tolist()]
        if isinstance(values, np.ndarray)
        else values
        for values in columns.values()
    )
    write_table(path, list(columns), zip(*cells, strict=True))


def _write_point_table(model: ShapeModel, path: Path) -> None:
    """Write `points.csv` with one format string per subject, five times as fast as `csv`."""

    def escape_cell(text: str) -> str:
        return format_csv([[text]]).removesuffix("\n").replace("%", "%%")

    part_names = np.repeat(list(map(escape_cell, model.parts)), list(model.parts.values()))
    unit_header, unit_cell = (",units", f",{model.units}") if model.units else ("", "")
    fields = {f"field_{name}": values for name, values in model.fields.items()}
    fields |= {key: model.subject_arrays[key] for key in list_point_keys(model)}
    field_header = "".join(f",{format_csv([[name]])[:-1]}" for name in fields)
    row_formats = [
        f",{part},{point_index}{',%.12g' * 6}{unit_cell}{',%.7g' * len(fields)}\n"
        for point_index, part in enumerate(part_names)
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("id,part,point,local_x,local_y,local_z,world_x,world_y,world_z")
        file.write(f"{unit_header}{field_header}\n")
        for subject_id, *columns in zip(
            model.ids, model.local_points, model.world_points, *fields.values(), strict=True
        ):
            subject_format = escape_cell(subject_id).join(["", *row_formats])
            file.write(subject_format % tuple(np.column_stack(columns).ravel().tolist()))
