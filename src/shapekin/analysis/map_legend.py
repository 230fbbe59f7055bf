"""The meaning of a positive value in the map of a contrast, in words."""

import re
from collections.abc import Sequence

from shapekin.analysis.terms import FactorContrast

_CODE = re.compile(r"(?i)[-+.\d]+|true|false|yes|no")
"""A group name that means nothing without the name of its column."""


def describe_positive_effect(factors: Sequence[FactorContrast], field: str | None) -> str:
    """Return a clause that holds where the product of the contrasts `factors` is positive."""
    first, *others = sorted(factors, key=lambda factor: not factor.groups)
    changes = ", and more so ".join(map(_describe_change, others or [first]))
    if not first.groups:
        if others:
            slope = f"the change in {field}" if field else "the outward change"
            return f"{slope} per unit of {first.name} increases {changes}"
        return f"{field} increases {changes}" if field else f"the shape moves outward {changes}"
    is_code = any(map(_CODE.fullmatch, first.groups))
    reference, group = (f"{first.name} = {name}" if is_code else name for name in first.groups)
    if others:  # both groups may move in either direction; only their difference is tested
        subject = f"{field} in {group} increases" if field else f"{group} moves outward"
        return f"{subject} relative to {reference} {changes}"
    if field:
        return f"{field} is higher in {group} than in {reference}"
    return f"{group} lies further out than {reference}"


def _describe_change(factor: FactorContrast) -> str:
    if factor.groups:
        return f"as {factor.name} goes from {factor.groups[0]} to {factor.groups[1]}"
    return f"as {factor.name} increases"
