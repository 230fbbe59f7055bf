"""A format-independent representation of a project, and the .swproj and .xlsx parsers."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shapekin.io.limits import check_limit
from shapekin.io.paths import read_text
from shapekin.io.shapes.readers import get_shape_suffix
from shapekin.io.tables.reader import is_file_column
from shapekin.io.tables.sheets import TOP_ROWS, Row, check_calculated, read_worksheets
from shapekin.model.region import Region

StringMap = dict[str, str]
"""The cells of a row by column name, or the settings of a section by key."""

SHAPE_PREFIXES = ("shape_", "segmentation_", "mesh_", "contour_")
GROOMED_PREFIXES = ("groomed_contour_", "groomed_")
SURFACE_PREFIXES = (*SHAPE_PREFIXES, *GROOMED_PREFIXES)
DOMAIN_PREFIXES = (*SURFACE_PREFIXES, "local_particles_", "world_particles_")
FLAT_SECTIONS = ("optimize", "studio", "project", "analysis", "deepssm")


@dataclass
class Document:
    """The content of a project file, with all cells and settings as strings.

    `rows` is keyed by location in the file, such as "row 3". `groom` is keyed by domain, with ""
    for the defaults. `landmarks` holds definitions, not positions. `regions` holds the regions of
    an XML file, keyed by (location, domain).
    """

    rows: dict[str, StringMap]
    sections: dict[str, StringMap] = field(default_factory=dict)
    groom: dict[str, StringMap] = field(default_factory=dict)
    landmarks: list[StringMap] = field(default_factory=list)
    regions: dict[tuple[str, str], Region] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))

    @property
    def non_empty_columns(self) -> list[str]:
        return [name for name in self.columns if any(row.get(name) for row in self.rows.values())]

    @property
    def domains(self) -> list[str]:
        """The domain names, in column order. Empty columns are ignored."""
        columns = self.non_empty_columns
        for prefixes in (SHAPE_PREFIXES, GROOMED_PREFIXES, DOMAIN_PREFIXES):
            pattern = re.compile(f"(?:{'|'.join(prefixes)})(.+)")
            if domains := [match[1] for name in columns if (match := pattern.fullmatch(name))]:
                return list(dict.fromkeys(domains))
        raise ValueError("lists no shapes; expected a column such as `shape_1` with file paths")

    def get_groom_settings(self, domain: str) -> StringMap:
        """Return the default grooming settings, overridden by those of `domain`."""
        return self.groom.get("", {}) | self.groom.get(domain, {})


def is_true(text: str) -> bool:
    """Parse `text` as ShapeWorks parses a boolean: "yes" is true, but "Yes" is false."""
    return text in ("yes", "1") or text.lower() == "true"


def parse_floats(text: str, name: str) -> list[float]:
    """Parse whitespace-separated finite numbers. `name` identifies the cell or key in errors."""
    try:
        values = [float(token) for token in text.split()]
    except ValueError:
        values = [float("nan")]
    if not all(abs(value) < 1e30 for value in values):
        raise ValueError(f"{name} is {text[:40]!r}; expected finite numbers")
    return values


def parse_integers(text: str, name: str) -> list[int]:
    values = parse_floats(text, name)
    if not all(value.is_integer() and value >= 0 for value in values):
        raise ValueError(f"{name} is {text[:40]!r}; expected non-negative integers")
    return [int(value) for value in values]


def read_swproj(path: Path) -> Document:
    """Parse a project in ShapeWorks' JSON format."""
    try:
        content = json.loads(read_text(path))
        rows = {
            f"subject {number}": _stringify_values(row)
            for number, row in enumerate(content.get("data") or (), 1)
        }
        return Document(
            {location: row for location, row in rows.items() if any(row.values())},
            {name: _parse_section(content.get(name)) for name in FLAT_SECTIONS},
            {
                domain: _parse_section(section)
                for domain, section in (content.get("groom") or {}).items()
            },
            [_stringify_values(definition) for definition in content.get("landmarks") or ()],
        )
    except (json.JSONDecodeError, AttributeError, TypeError) as error:
        raise ValueError(f"is truncated or not a ShapeWorks project ({error})") from None


def _stringify_values(content: Any) -> StringMap:
    def format_scalar(value: object) -> str:
        if isinstance(value, dict | list):
            raise TypeError(f"expected a string, number or boolean, got a {type(value).__name__}")
        return value.strip() if isinstance(value, str) else json.dumps(value)

    return {
        key: format_scalar(value)
        for key, value in (content or {}).items()
        if key and value is not None
    }


def _parse_section(content: Any) -> StringMap:
    """Return the settings in `content`, omitting empty values, which mean unset."""
    return {key: value for key, value in _stringify_values(content).items() if value}


def read_workbook(path: Path) -> Document | None:
    """Parse an .xlsx project. Return None if the workbook is not a ShapeWorks project."""
    sheets = {sheet.title.strip().lower(): sheet.rows for sheet in read_worksheets(path)}
    data_rows = sheets["data"] if "data" in sheets else next(iter(sheets.values()), [])
    if _is_subject_table(data_rows) or (rows := _parse_records(data_rows, DOMAIN_PREFIXES)) is None:
        return None
    for row in rows.values():
        for column, cell in row.items():
            check_calculated(column, [cell])
    document = Document({f"row {number}": row for number, row in rows.items()})
    for name in (*FLAT_SECTIONS, "groom"):
        records = _parse_records(sheets.get(name, []), ("key",))
        if records is None and sheets.get(name):
            raise ValueError(f"worksheet {name!r} has no header row with `key` and `value`")
        settings_by_domain: dict[str, StringMap] = {}
        for record in (records or {}).values():
            for column, value in record.items():
                if re.match("value(_|$)", column) and value and record.get("key"):
                    domain = column[len("value_") :]
                    settings_by_domain.setdefault(domain, {})[record["key"]] = value
        if name == "groom":
            document.groom = settings_by_domain
        else:
            document.sections[name] = settings_by_domain.get("", {})
    document.landmarks = list(
        (_parse_records(sheets.get("landmarks", []), ("domain",)) or {}).values()
    )
    return document


def _is_subject_table(rows: list[Row]) -> bool:
    """Detect a subject table by its `file` column: its covariates may be named `shape_<x>`."""
    header = max(rows[:TOP_ROWS], key=lambda row: row.filled_count, default=Row(0, []))
    names = [cell.lower() for cell in header.cells]
    return "file" in names or any(
        is_file_column(name) and any(get_shape_suffix(Path(row.get_cell(index))) for row in rows)
        for index, name in enumerate(names)
    )


def _parse_records(rows: list[Row], prefixes: tuple[str, ...]) -> dict[int, StringMap] | None:
    """Return the non-empty rows below the header by row number, or None if there is no header.

    The header is the first row with a cell that starts with one of `prefixes`. If no row matches,
    the search is repeated on the rows converted to lower case.
    """
    candidates = rows[:TOP_ROWS]
    candidates += [Row(row.number, [cell.lower() for cell in row.cells]) for row in candidates]
    header = next(
        (row for row in candidates if any(cell.startswith(prefixes) for cell in row.cells)), None
    )
    if header is None:
        return None
    names = [name for name in header.cells if name]
    check_limit(len(rows) * len(names), "cells in a table")
    if len(set(names)) < len(names):
        raise ValueError(f"has two columns named {max(names, key=names.count)!r}")
    records = {
        row.number: {name: row.get_cell(index) for index, name in enumerate(header.cells) if name}
        for row in rows
        if row.number > header.number and row.cells != header.cells
    }
    return {number: record for number, record in records.items() if any(record.values())}
