"""Join covariates from a file, a dict or a data frame to subjects by id."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from shapekin.errors import InputError, format_list
from shapekin.io.paths import raise_problems
from shapekin.io.tables.reader import normalise_column_name, read_table
from shapekin.io.tables.sheets import SUMMARY_NAME

Covariates = str | os.PathLike[str] | Mapping[str, Any]
"""A table file with an `id` column, or named columns of values in subject order or by id."""


@dataclass(frozen=True)
class CovariateJoin:
    """Each column's cells by id, for the subjects that have a row."""

    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Messages about ignored content and subjects without a row. They omit `unmatched_ids`."""
    unmatched_ids: list[str] = field(default_factory=list)
    """The ids of the rows that belong to no subject."""

    def list_notes(self) -> list[str]:
        """Return `notes`, and one more note that lists any `unmatched_ids`."""
        if not self.unmatched_ids:
            return self.notes
        return [
            *self.notes,
            f"in the covariates but not in the model: {format_list(self.unmatched_ids)}",
        ]


def join_covariates(source: Covariates | None, ids: Sequence[str]) -> CovariateJoin:
    """Match the rows of `source` to `ids`. Raise InputError if the match is ambiguous or empty."""
    if source is None:
        return CovariateJoin()
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        columns, notes = _read_columns(path)
        source_name = path.name
    elif hasattr(source, "items"):  # a data frame is not a Mapping
        source_name, columns, notes = "the covariates", _index_columns(source, ids), []
    else:
        raise InputError(
            f"covariates must be a table or named columns, not {type(source).__name__}"
        )
    known_ids = set(ids)
    for cells in columns.values():
        if known_ids.isdisjoint(cells):
            raise InputError(
                f"{source_name}: none of its ids ({format_list(list(cells))}) "
                f"is in the model ({format_list(ids)})"
            )
    if missing_ids := [key for key in ids if any(key not in cells for cells in columns.values())]:
        notes.append(f"not in {source_name}: {format_list(missing_ids)}")
    unmatched = {key: None for cells in columns.values() for key in cells if key not in known_ids}
    return CovariateJoin(
        {
            column: {key: cell for key, cell in cells.items() if key in known_ids}
            for column, cells in columns.items()
        },
        notes,
        [key for key in unmatched if not SUMMARY_NAME.fullmatch(key)],
    )


def _read_columns(path: Path) -> tuple[dict[str, dict[str, str]], list[str]]:
    table = read_table(path)
    if "id" not in table.columns:
        raise InputError(f"{path}: has no `id` column, only {', '.join(table.columns)}")
    id_counts = Counter(row["id"] for row in table.rows.values())
    raise_problems(
        [
            f"{path}, row {row_number}: "
            + (f"the id {row['id']!r} is used more than once" if row["id"] else "has no id")
            for row_number, row in table.rows.items()
            if not row["id"] or id_counts[row["id"]] > 1
        ]
    )
    names = [name for name in table.columns if name != "id"]
    rows = table.rows.values()
    return {name: {row["id"]: row[name] for row in rows} for name in names}, table.notes


def _index_columns(source: Any, ids: Sequence[str]) -> dict[str, dict[str, str]]:
    """Key each column by the `id` column, by its own keys or index, or else by position."""
    columns = {}
    for original_name, values in source.items():
        is_column = isinstance(values, Collection) and getattr(values, "ndim", 1) == 1
        if isinstance(values, str) or not is_column:
            raise InputError(f"{original_name} must contain one value for each subject")
        if (name := normalise_column_name(str(original_name))) in columns:
            raise InputError(f"the covariates have two columns named {name!r}")
        # Only `id` is renamed: the caller refers to the other columns by their original names.
        columns[name if name == "id" else str(original_name)] = values
    id_column = columns.pop("id", None)
    if isinstance(id_column, Mapping):  # DataFrame.to_dict() keys every column by row
        columns = {name: [values[row] for row in id_column] for name, values in columns.items()}
        id_column = list(id_column.values())
    result = {}
    for name, values in columns.items():
        keys = _find_keys(name, values, ids) if id_column is None else id_column
        cells = list(values.values() if isinstance(values, Mapping) else values)
        if len(cells) != len(keys):
            noun = "subjects" if id_column is None else "ids"
            raise InputError(f"{name} has {len(cells)} values for {len(keys)} {noun}")
        result[name] = dict(zip(map(_format_id, keys), map(_format_cell, cells), strict=True))
        if len(result[name]) < len(cells):
            raise InputError(f"the ids of {name} name a subject more than once")
    return result


def _find_keys(name: str, values: Any, ids: Sequence[str]) -> Sequence[object]:
    """Return the id of each of `values`, when there is no `id` column."""
    if isinstance(values, Mapping):
        return list(values)
    if hasattr(values, "to_dict"):  # a pandas column
        index = list(values.index)
        if values.index.name is not None or not all(isinstance(key, Integral) for key in index):
            return index
        keys = list(map(str, index))
        if keys != list(ids) and not set(keys).isdisjoint(ids):
            raise InputError(
                f"{name}: its index could be ids or row numbers; "
                "give an `id` column, a dict or a list"
            )
    cells = list(map(_format_id, values))
    if cells != list(ids) and len(set(cells)) == len(cells) and set(cells) <= set(ids):
        raise InputError(
            f"{name} contains the subjects' ids in a different order from the model's; name it `id`"
        )
    return ids


def _format_id(key: object) -> str:
    """pandas turns integer ids into floats when their column has a missing value."""
    return str(int(key)) if isinstance(key, float) and key.is_integer() else str(key).strip()


def _format_cell(value: object) -> str:
    return "" if value is None else str(value)
