"""Results as pandas data frames and as HTML tables. pandas is an optional dependency."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from importlib import import_module
from typing import Any

from shapekin.arrays import Array
from shapekin.model.missing_values import normalise_cell

Columns = Mapping[str, Sequence[Any] | Array]

_MAX_HTML_ROWS = 10
_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
"""A code with a leading zero, such as 007, is text."""


class TabularResult:
    """A result that can be shown as one table."""

    def get_columns(self) -> Columns:
        """Return the table's columns by name."""
        raise NotImplementedError

    def to_frame(self) -> Any:
        """Return the table as a pandas data frame, indexed by `id` if it has that column."""
        return make_frame(self.get_columns())

    def _repr_html_(self) -> str:
        columns = self.get_columns()
        rows = zip(*(values[:_MAX_HTML_ROWS] for values in columns.values()), strict=True)
        header = "".join(f"<th>{escape(name)}</th>" for name in columns)
        body = "".join(f"<tr>{''.join(map(_format_html_cell, row))}</tr>" for row in rows)
        if (omitted_count := len(columns["id"]) - _MAX_HTML_ROWS) > 0:
            body += f'<tr><td colspan="{len(columns)}">and {omitted_count} more rows</td></tr>'
        return f"<table><caption>{escape(repr(self))}</caption><tr>{header}</tr>{body}</table>"


def make_frame(columns: Columns) -> Any:
    """Return `columns` as a pandas data frame, indexed by the column `id` if there is one."""
    frame = import_module("pandas").DataFrame(dict(columns))
    return frame.set_index("id") if "id" in columns else frame


class Html(str):
    """Markup that `format_html_table` does not escape."""


def format_html_table(caption: str, lines: Mapping[str, object]) -> str:
    """Return a table with a row for each topic in `lines`. All text except `Html` is escaped."""
    rows = "".join(
        f'<tr><th>{escape(topic)}</th><td style="text-align:left">'
        f"{text if isinstance(text, Html) else escape(str(text))}</td></tr>"
        for topic, text in lines.items()
    )
    return f"<table><caption>{escape(caption)}</caption>{rows}</table>"


def parse_cells(cells: Sequence[str]) -> list[Any]:
    """Return a covariate's `cells` as numbers if all of them are, with None for a missing value."""
    values = [normalise_cell(cell) or None for cell in cells]
    if not all(_NUMBER.fullmatch(value) for value in values if value):
        return values
    return [value and (int(value) if value.isdecimal() else float(value)) for value in values]


def _format_html_cell(value: object) -> str:
    return f"<td>{f'{value:.5g}' if isinstance(value, float) else escape(str(value))}</td>"
