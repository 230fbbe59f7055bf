"""Parsing shared by the text formats of STL, OBJ and OFF."""

import re
from codecs import BOM_UTF8

import numpy as np

from shapekin.arrays import Array, Floats
from shapekin.io.limits import check_limit
from shapekin.io.tables.numbers import parse_numbers


def strip_comments(data: bytes) -> bytes:
    """Remove comments, convert line endings to LF, and add an LF at the start and the end."""
    data = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return b"\n" + re.sub(rb"#.*", b"", data) + b"\n"


def find_statements(text: bytes, keyword: bytes) -> list[bytes]:
    """Return the rest of each line of `text` that starts with `keyword`."""
    return re.findall(rb"\n[ \t]*" + keyword + rb"(?=\s)(.*)", text)


def parse_rows(lines: list[bytes]) -> tuple[Array, Floats]:
    """Return the number of values on each of `lines`, and all values as one flat array."""
    value_counts = np.array([len(line.split()) for line in lines], np.int64)
    values = parse_numbers(b" ".join(lines))
    if value_counts.sum() != len(values):
        raise ValueError(f"is damaged: {value_counts.sum()} tokens contain {len(values)} numbers")
    return value_counts, values


def parse_coordinates(lines: list[bytes]) -> Floats:
    """Return the first three values of each of `lines`, as (n, 3)."""
    check_limit(len(lines), "points")
    value_counts, values = parse_rows(lines)
    if (value_counts < 3).any():
        raise ValueError(
            f"is truncated or damaged: vertex {(value_counts < 3).argmax() + 1} lacks x, y, z"
        )
    return values[(np.cumsum(value_counts) - value_counts)[:, None] + np.arange(3)]
