"""Parse numbers in text, with any common decimal and thousands separators."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from shapekin.arrays import Floats

_GROUP_SEPARATORS = " '\u2019\u00a0\u202f"  # valid with either decimal separator
_NUMERIC = re.compile(rf"[-+\u2212]?[.,]?\d[\d.,{_GROUP_SEPARATORS}]*(?:[eE][-+]?\d+)?")
_PATTERN_BY_DECIMAL = {
    decimal: re.compile(
        rf"[-+\u2212]?(?:\d*|[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for decimal, thousands in (".,", ",.")
}
_TRANSLATION_BY_DECIMAL = {
    decimal: str.maketrans(decimal + "\u2212", ".-", thousands + _GROUP_SEPARATORS)
    for decimal, thousands in (".,", ",.")
}


def looks_numeric(cell: str) -> bool:
    """Return whether `cell` is a number in any supported locale, NaN and infinity included."""
    return bool(_NUMERIC.fullmatch(cell)) or cell.lower().lstrip("+-") in ("nan", "inf")


def find_decimal_separators(cells: Iterable[str]) -> str:
    """Return which of "." and "," can be the decimal separator of all numbers in `cells`."""
    numbers = set(filter(_NUMERIC.fullmatch, cells))
    return "".join(
        decimal
        for decimal, pattern in _PATTERN_BY_DECIMAL.items()
        if all(map(pattern.fullmatch, numbers))
    )


def find_ambiguous_number(cells: Sequence[str]) -> str:
    """Return a cell such as 1.020 if `cells` leave the decimal separator ambiguous, or else ""."""
    if len(find_decimal_separators(cells)) < 2:
        return ""
    return next(
        (cell for cell in cells if _NUMERIC.fullmatch(cell) and re.search("[.,]", cell)), ""
    )


def normalise_numbers(cells: Sequence[str], default_decimal: str = "") -> list[str]:
    """Rewrite the numbers in `cells` with a decimal point and no thousands separators.

    The decimal separator is inferred from all cells. If it is ambiguous ("1,234" alone),
    `default_decimal` applies; without one, the cells are returned unchanged.
    """
    decimals = find_decimal_separators(cells)
    if len(decimals) == 2:
        decimals = default_decimal if find_ambiguous_number(cells) else "."
    if not decimals:
        return list(cells)
    return [
        cell.translate(_TRANSLATION_BY_DECIMAL[decimals]) if _NUMERIC.fullmatch(cell) else cell
        for cell in cells
    ]


def parse_numbers(text: bytes) -> Floats:
    """Return the whitespace-separated numbers in `text`. Raise ValueError on any other token."""
    if not text or text.isspace():
        return np.empty(0)
    try:
        return np.fromstring(text, sep=" ")
    except ValueError:
        match = re.search(rb"(?<!\S)(?![-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\S))\S+", text)
        token = match[0][:30].decode(errors="replace") if match else "text"
        raise ValueError(f"has {token!r} where a number is expected") from None
