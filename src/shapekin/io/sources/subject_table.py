"""Convert the rows of a subject table to subjects."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from shapekin.errors import InputError
from shapekin.io.paths import resolve_cell_path
from shapekin.io.shapes.readers import is_image, is_shape_file, may_be_image
from shapekin.io.sources.listing import LocatedSource
from shapekin.io.tables.reader import Table, is_file_column, read_table
from shapekin.model.missing_values import normalise_cell
from shapekin.model.source import DEFAULT_PART_NAME, SIDES, PartSource, Source, StoredPoints

_LABEL = re.compile(r"all|-?\d+(,-?\d+)*")
_NAMED_SEGMENTS = (".nrrd", ".nhdr")
"""The suffixes of the files whose labels may be names."""


def read_subject_table(
    path: Path, problems: list[str], notes: list[str], partial: bool = False
) -> list[LocatedSource]:
    """Return the subjects of the table file `path`; see `list_table_subjects`."""
    return list_table_subjects(read_table(path), path, problems, notes, partial)


def list_table_subjects(
    table: Table, path: Path, problems: list[str], notes: list[str], partial: bool = False
) -> list[LocatedSource]:
    """Return the subject of each row. Its id is "" if the table gives none.

    Errors in individual rows are appended to `problems`, and ignored content to `notes`. With
    `partial`, a row may lack some of its files, or all if it has landmarks.
    """
    is_landmark_table = partial and "landmarks" in table.columns
    has_files = any(map(is_file_column, table.columns)) or not is_landmark_table
    file_columns = _find_file_columns(table, path) if has_files else []
    extra_columns = _find_extra_columns(table, file_columns, path)
    notes += table.notes
    label_map_columns = [name for name in file_columns if _may_contain_label_maps(table, name)]
    reserved_columns = {"id", "side", "landmarks", *extra_columns.values(), *file_columns}
    reserved_columns.update(
        map(_get_label_column, label_map_columns), ["label"] if label_map_columns else []
    )
    subjects = []
    for row_number, row in table.rows.items():
        location = f"{path}, row {row_number}"
        columns = [name for name in file_columns if not partial or _get_optional_cell(row, name)]
        problems += [
            f"{location}: {cause}" for cause in _find_row_problems(row, columns, label_map_columns)
        ]
        if not columns and not _get_optional_cell(row, "landmarks"):
            problems.append(f"{location}: has neither a shape file nor landmarks")
            continue
        if not all(row[column] for column in columns):
            continue
        files = {
            key: resolve_cell_path(row[column], path)
            for key, column in {"landmarks": "landmarks", **extra_columns}.items()
            if _get_optional_cell(row, column)
        }
        parts = {}
        for column in columns:
            name = column.partition("_")[2] or DEFAULT_PART_NAME
            region = files.get(f"constraints_{name}") or files.get("constraints")
            points_path = files.get(f"particles_{name}") or files.get("particles")
            stored_points = StoredPoints(points_path) if points_path else None
            label = _parse_label(row, column) if column in label_map_columns else None
            parts[name] = PartSource(
                resolve_cell_path(row[column], path), label, region, stored_points
            )
        images = {key: file for key, file in files.items() if key.startswith("image_")}
        source = Source(
            row.get("id", ""),
            parts,
            side=SIDES.get(_get_optional_cell(row, "side").lower()),
            landmarks=files.get("landmarks"),
            covariates={name: cell for name, cell in row.items() if name not in reserved_columns},
            images={key.removeprefix("image_"): file for key, file in images.items()},
        )
        subjects.append(LocatedSource(location, source))
    return subjects


def _may_contain_label_maps(table: Table, file_column: str) -> bool:
    """Return whether `file_column` may name a volume. If none does, `label` is a covariate."""
    return any(may_be_image(Path(row[file_column])) for row in table.rows.values())


def _find_row_problems(
    row: Mapping[str, str], file_columns: list[str], label_map_columns: list[str]
) -> Iterator[str]:
    if (side := _get_optional_cell(row, "side")) and side.lower() not in SIDES:
        yield f"the side is {side!r}; expected L, R, left or right"
    for column in file_columns:
        label = _parse_label(row, column) or "all"
        is_valid_label = _LABEL.fullmatch(label) or row[column].lower().endswith(_NAMED_SEGMENTS)
        if not row[column]:
            yield f"`{column}` is blank"
        elif column in label_map_columns and not is_valid_label:
            yield f"the label is {label!r}; expected voxel values: 12, 1,2 or all"


def _parse_label(row: Mapping[str, str], file_column: str) -> str | None:
    """Return the label for `file_column`, or None. "1.0; 2" becomes "1,2", and names stay."""
    label_column = _get_label_column(file_column)
    label = _get_optional_cell(row, label_column) or _get_optional_cell(row, "label")
    values = re.sub(r"\.0+\b", "", re.sub(r"\s*[,;]\s*|\s+", ",", label.lower()))
    return values if _LABEL.fullmatch(values) else label or None


def _find_file_columns(table: Table, path: Path) -> list[str]:
    """Return the shape columns. Next to `file`, a column such as `file_size` is a covariate."""
    candidates = list(filter(is_file_column, table.columns))
    if not candidates:
        column_names = ", ".join(table.columns)
        raise InputError(
            f"{path}: has no `file` column with paths in it; its columns are {column_names}"
        )
    columns = [
        name
        for name in candidates
        if name == "file" or any(is_shape_file(Path(row[name])) for row in table.rows.values())
    ]
    if "file" in columns and len(columns) > 1:
        raise InputError(f"{path}: has {', '.join(columns)}; use `file` alone, or name every part")
    return columns if "file" in columns else candidates


def _find_extra_columns(table: Table, file_columns: list[str], path: Path) -> dict[str, str]:
    """Return the region, particle and image columns, keyed by name with a lower-case prefix."""
    part_names = [column.partition("_")[2] for column in file_columns]
    extra_columns = {}
    for column in table.columns:
        prefix, _, name = column.partition("_")
        prefix, paths = prefix.lower(), [Path(row[column]) for row in table.rows.values()]
        if prefix == "constraints" and name and name not in part_names:
            if any(file.suffix.lower() == ".json" for file in paths):
                raise InputError(f"{path}: has `{column}`, but no `file_{name}`")
            continue
        if prefix == "particles":
            is_extra = (name in part_names or not name) and any(map(is_shape_file, paths))
        else:
            is_extra = prefix == "constraints" or (prefix == "image" and any(map(is_image, paths)))
        if is_extra:
            extra_columns[f"{prefix}_{name}".removesuffix("_")] = column
    return extra_columns


def _get_label_column(file_column: str) -> str:
    return "label" + file_column.removeprefix("file")


def _get_optional_cell(row: Mapping[str, str], column: str) -> str:
    """Return the cell in `column`, or "" if it is absent or a missing-value marker such as NA."""
    return normalise_cell(row.get(column, ""), is_covariate=False)
