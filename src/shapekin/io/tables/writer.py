"""Write CSV that is safe from formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from shapekin.io.tables.numbers import looks_numeric

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    path.write_text(format_csv([header, *rows]), encoding="utf-8", newline="")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as `write_table` writes them."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_cell, row) for row in rows)
    return buffer.getvalue()


def _escape_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip(" ").startswith(_FORMULA_PREFIXES) and not looks_numeric(value)
    return "'" * is_formula + re.sub(r"\r\n?", "\n", value)  # a bare CR would end the row
