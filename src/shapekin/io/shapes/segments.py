"""Select the segments of a 3D Slicer segmentation by name or by value."""

import re
from collections.abc import Sequence

import numpy as np

from shapekin.arrays import Array, Mask
from shapekin.errors import AbsentLabelError, InputError, format_list
from shapekin.io.shapes.readers import Segment
from shapekin.io.sources.ids import normalise_id

_MAX_LISTED_SEGMENTS = 40


def find_segments(segments: Sequence[Segment], label: str) -> dict[str, Segment | None]:
    """Return the segment, or None, for each member of `label`, such as "femur,2".

    A member is a name, in any letter case, or else a value. Raise InputError if it is ambiguous.
    """
    separator = r"[,;\s]+" if re.fullmatch(r"[\d,;\s]+", label) else "[,;]"
    members = [label] if _match_segments(segments, label) else re.split(separator, label.strip())
    result = {}
    for member in map(str.strip, members):
        matches = _match_segments(segments, member)
        if len(matches) > 1:
            raise InputError(
                f"the label {member!r} matches several segments ({_format_segments(matches)}); "
                "give a name or a value that only one has"
            )
        result[member] = next(iter(matches), None)
    return result


def _match_segments(segments: Sequence[Segment], member: str) -> list[Segment]:
    return (
        [segment for segment in segments if segment.name == member]
        or [segment for segment in segments if normalise_id(segment.name) == normalise_id(member)]
        or [segment for segment in segments if str(segment.value) == member]
    )


def extract_segments(
    segments: Sequence[Segment], layers: Sequence[Array], label: str | None
) -> tuple[Mask, list[str]]:
    """Return the union of the segments that `label` selects, and its members without a voxel."""

    def make_mask(segment: Segment | None) -> Mask:
        if segment is None:
            return np.zeros_like(layers[0], bool)
        return layers[segment.layer] == segment.value

    members: dict[str, Segment | None]
    if label is None or label.strip().lower() == "all":
        present = [segment for segment in segments if make_mask(segment).any()]
        if label is None and len(present) > 1:
            raise InputError(
                f"the segmentation has several segments ({_format_segments(present)}); select the "
                "foreground with --label or a `label` column: a name, a union such as a,b, or all"
            )
        members = {str(index): segment for index, segment in enumerate(present)}
    else:
        members = find_segments(segments, label)
    union, absent = make_mask(None), []
    for member, segment in members.items():
        union |= (mask := make_mask(segment))
        absent += [] if mask.any() else [member]
    if len(absent) == len(members):
        raise AbsentLabelError(
            f"the segmentation has no voxel with the label {label or 'all'!r}; "
            f"its segments are {_format_segments(segments)}"
        )
    return union, absent


def _format_segments(segments: Sequence[Segment]) -> str:
    names = [f"{segment.name!r} = {segment.value}" for segment in segments]
    return format_list(names, _MAX_LISTED_SEGMENTS)
