"""Read landmark files, and match their names across subjects."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from shapekin.arrays import Floats
from shapekin.errors import InputError, format_list
from shapekin.io.paths import guard_read
from shapekin.io.shapes.cells import make_surface
from shapekin.io.shapes.points import read_named_points
from shapekin.io.shapes.readers import FORMATS, Specimen, is_image, is_landmark_file, peek_header
from shapekin.model.source import Source

_FORMAT_SUFFIXES = {".json": ".mrk.json"}
_POINT_SUFFIXES = (".csv", ".xyz")
_MAX_SHAPE_BYTES = 1 << 20
"""A larger point file is a cloud, and is not read twice to find that out."""


def read_landmarks(path: Path, subject_id: str = "") -> dict[str, Floats]:
    """Return the (3,) positions by name, in file order. Default names are "1", "2", ...

    Points that were not placed are omitted. `subject_id` selects among several specimens.
    """
    with guard_read(path):
        return _collect_landmarks(_read_specimen(path, subject_id))


def read_shape_as_landmarks(
    path: Path, specimen_index: int | None, model_names: Collection[str]
) -> dict[str, Floats]:
    """Return the points of a shape file if most have names in `model_names`, and else nothing."""
    if not (is_landmark_file(path) or path.suffix.lower() in _POINT_SUFFIXES):
        return {}
    try:
        with guard_read(path):
            if path.stat().st_size > _MAX_SHAPE_BYTES and specimen_index is None:
                return {}
            landmarks = _collect_landmarks(_read_specimens(path)[specimen_index or 0])
    except InputError:  # reported when it is read as a shape, so that it can be skipped
        return {}
    known_count = len(_reduce_names(landmarks) & _reduce_names(model_names))
    return landmarks if 2 * known_count > len(landmarks) else {}


def _reduce_names(names: Collection[str]) -> set[str]:
    """Return `names` in lower case, or as numbers if they are default labels."""
    labels = split_default_labels(names)
    return set(labels[1] if labels else map(str.casefold, names))


def _collect_landmarks(specimen: Specimen) -> dict[str, Floats]:
    landmarks, positions = {}, make_surface(specimen.coordinates).vertices
    for index, name in enumerate(specimen.get_names()):
        if index not in specimen.missing:
            if name in landmarks:
                raise ValueError(f"has two landmarks named {name!r}")
            landmarks[name] = positions[index]
    return landmarks


def _read_specimens(path: Path) -> list[Specimen]:
    suffix = path.suffix.lower()
    row = FORMATS.get(_FORMAT_SUFFIXES.get(suffix, suffix))
    return row(path) if row and row.kind == "landmarks" else [read_named_points(path)]


def _read_specimen(path: Path, subject_id: str) -> Specimen:
    specimens = _read_specimens(path)
    matches = [item for item in specimens if len(specimens) == 1 or item.id == subject_id]
    if len(matches) != 1:
        raise ValueError(
            f"has {len(matches)} specimens with the id {subject_id!r}, and expected 1; "
            f"its ids are {format_list([repr(item.id) for item in specimens])}"
        )
    return matches[0]


def read_subject_landmarks(source: Source) -> Mapping[str, Floats]:
    """Return the landmarks of `source`. If its shape's unit is converted, so is theirs."""
    landmarks = source.landmarks or {}
    if isinstance(landmarks, Path):
        landmarks = read_landmarks(landmarks, source.id)
    shape = next((part.shape for part in source.parts.values()), None)
    if not landmarks or source.as_stored or not is_image(shape):
        return landmarks
    scale = peek_header(shape).compute_scale(source.units)
    return {name: scale * position for name, position in landmarks.items()}


def split_default_labels(labels: Collection[str]) -> tuple[str, list[str]] | None:
    """Return the list name and the numbers, if all `labels` are Slicer's <list name>-<number>."""
    matches = [re.fullmatch(r"(.+)-0*([0-9]+)", label) for label in labels]
    list_names = {match and match[1] for match in matches}
    numbers = [match[2] for match in matches if match]
    if len(list_names) != 1 or len(set(numbers)) < len(labels):
        return None
    return str(list_names.pop()), numbers


def match_default_labels(
    sources: Sequence[Source],
    landmarks: Mapping[str, Mapping[str, Floats]],
    model_names: Collection[str] = (),
) -> dict[str, Mapping[str, Floats] | InputError]:
    """Return `landmarks` by id, with default labels that differ between files reduced to numbers.

    If `model_names` are numbers or default labels, the landmarks take those names instead.
    """
    paths = {s.id: s.landmarks for s in sources if isinstance(s.landmarks, Path)}
    labels = {
        key: split
        for key, points in landmarks.items()
        if key in paths and (split := split_default_labels(points))
    }
    result: dict[str, Mapping[str, Floats] | InputError] = dict(landmarks)
    name_by_number = {}
    if model_labels := split_default_labels(model_names):
        name_by_number = dict(zip(model_labels[1], model_names, strict=True))
    elif not labels or not (
        any(name.isdecimal() for names in (model_names, *landmarks.values()) for name in names)
        or len({list_name for list_name, _ in labels.values()}) > 1
        or all(key == list_name for key, (list_name, _) in labels.items())
    ):
        return result
    number_sets = Counter(frozenset(numbers) for _, numbers in labels.values())
    for key, (list_name, numbers) in labels.items():
        expected = number_sets.most_common(1)[0][0]
        # Slicer gives a point that is deleted and placed again a new number.
        if len(numbers) == len(expected) and max(map(int, numbers)) > max(map(int, expected)):
            result[key] = InputError(
                f"{paths[key]}: its labels {list_name}-<number> have the numbers "
                f"{format_list(numbers, 60)}, unlike the other files'; renumber them, as "
                "landmarks are matched by number"
            )
        else:
            names = [name_by_number.get(number, number) for number in numbers]
            result[key] = dict(zip(names, landmarks[key].values(), strict=True))
    return result
