"""The spellings of a missing value in a table."""

_MARKERS = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "<na>", "?", "."})

_NON_COVARIATE_MARKERS = _MARKERS | {"none", "-"}
"""In a covariate, "none" and "-" are categories, as in treatment=none or marker=-."""


def normalise_cell(cell: str, *, is_covariate: bool = True) -> str:
    """Return `cell` without surrounding whitespace, or "" if it marks a missing value."""
    text = cell.strip()
    return "" if text.lower() in (_MARKERS if is_covariate else _NON_COVARIATE_MARKERS) else text
