"""Complete the subjects from their files' headers: the cohort's unit, and the segments' names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from shapekin.errors import InputError, format_list
from shapekin.io.shapes.readers import DEFAULT_UNITS, Header, is_image, peek_header
from shapekin.io.shapes.segments import find_segments
from shapekin.io.sources.ids import normalise_id
from shapekin.io.units import validate_units
from shapekin.model.source import Source

_Headers = Mapping[str, Mapping[str, Header]]
"""By subject id and part name, the header of the shape file."""


def apply_headers(sources: Sequence[Source], units: str | None, notes: list[str]) -> list[Source]:
    """Return `sources` with the unit `units`, by default the files', and with segments' names."""
    headers = {
        source.id: {name: peek_header(part.shape) for name, part in source.parts.items()}
        for source in sources
    }
    units = _choose_units(sources, headers, notes) if units is None else validate_units(units)
    result = [replace(source, units=units) for source in sources]
    for part_name in dict.fromkeys(name for source in sources for name in source.parts):
        owners = [source for source in result if part_name in source.parts]
        named = {s.id: s for s in _name_segments(owners, part_name, headers, notes)}
        result = [named.get(source.id, source) for source in result]
    return result


def _choose_units(sources: Sequence[Source], headers: _Headers, notes: list[str]) -> str | None:
    """Return millimetres if a volume is converted, and else the unit that all files agree on."""
    volume_units: set[str | None] = set()
    other_units = {peek_header(source.landmarks).units for source in sources}
    for source in sources:
        for name, header in headers[source.id].items():
            is_converted = is_image(source.parts[name].shape) and not source.as_stored
            (volume_units if is_converted else other_units).add(header.units)
    # Landmarks are converted with their volumes.
    names = set(filter(None, other_units - volume_units))
    if any(volume_units):
        names.add(DEFAULT_UNITS)
    if len(names) > 1:
        notes.append(
            f"the files state different units ({', '.join(sorted(names))}); if the model's unit "
            "is wrong or unknown, give it with --units"
        )
    return DEFAULT_UNITS if any(volume_units) else names.pop() if len(names) == 1 else None


def _name_segments(
    sources: Sequence[Source], part_name: str, headers: _Headers, notes: list[str]
) -> list[Source]:
    """Check that each label of a part selects the same segments in all files that have any.

    If all subjects agree, their label becomes the segments' names, which `fit` then reuses.
    """
    selections: dict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for source in sources:
        segments, label = headers[source.id][part_name].segments, source.parts[part_name].label
        if label is None and len(segments) == 1:
            selections[label][source.id] = [segments[0].name]
        elif label is not None and segments:
            with suppress(InputError):  # preparation reports it with the file's name
                if selected := list(filter(None, find_segments(segments, label).values())):
                    selections[label][source.id] = [segment.name for segment in selected]
    for label, names_by_id in selections.items():
        _check_same_segments(label, names_by_id, part_name, headers, notes)
    if len(selections) != 1 or None in selections:
        return list(sources)
    ((label, names_by_id),) = selections.items()
    names = names_by_id.get(sources[0].id, [])
    is_uniform = all(names_by_id.get(source.id) == names for source in sources)
    new_label = ",".join(names)
    is_equivalent = (
        is_uniform
        and len(names) == len(str(label).split(","))
        and all(
            _select_same(headers[source.id][part_name], str(label), new_label) for source in sources
        )
    )
    if not is_equivalent:
        return list(sources)
    return [
        replace(s, parts={**s.parts, part_name: replace(s.parts[part_name], label=new_label)})
        for s in sources
    ]


def _select_same(header: Header, *labels: str) -> bool:
    """Return whether all `labels` select the same segments. A name may repeat, or have a comma."""
    try:
        return len({tuple(find_segments(header.segments, label).values()) for label in labels}) == 1
    except InputError:
        return False


def _check_same_segments(
    label: str | None,
    names_by_id: Mapping[str, list[str]],
    part_name: str,
    headers: _Headers,
    notes: list[str],
) -> None:
    """Raise InputError if a file has, but does not select, a segment that another one selects."""
    ids_by_names: dict[frozenset[str], list[str]] = defaultdict(list)
    for subject_id, names in names_by_id.items():
        ids_by_names[frozenset(map(normalise_id, names))].append(subject_id)
    selected_names = frozenset[str]().union(*ids_by_names)
    description = format_list(
        [
            f"{' and '.join(map(repr, names_by_id[ids[0]]))} ({format_list(ids)})"
            for ids in ids_by_names.values()
        ]
    )
    prefix = "the only segment is" if label is None else f"the label {label} is the segment"
    for segment_names, ids in ids_by_names.items():
        available = {normalise_id(s.name) for key in ids for s in headers[key][part_name].segments}
        if (selected_names - segment_names) & available:
            raise InputError(f"{prefix} {description}; give its name instead: --label NAME")
    if selected_names not in ids_by_names:  # some files may lack a member of a union
        notes.append(f"the names differ between files: {prefix} {description}")
