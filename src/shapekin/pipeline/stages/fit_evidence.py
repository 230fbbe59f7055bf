"""Match the inputs of a new subject to a model's parts and landmarks."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import InputError, format_list
from shapekin.io.annotations.landmarks import read_shape_as_landmarks
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import DEFAULT_PART_NAME, Source
from shapekin.prepare.subject import describe_origin


def match_model_parts(
    source: Source, model: ShapeModel, landmark_names: Collection[str], partial: bool
) -> Source:
    """Return `source` with the model's part order, and the model's labels where it has none.

    With `partial`, it may lack parts, and its only file may have landmarks instead of a shape.
    """
    source = _move_landmark_file(source, landmark_names, partial)
    labels = model.provenance.get("preparation", {}).get("labels", {})
    parts = source.parts
    if list(parts) == [DEFAULT_PART_NAME] and (
        len(model.parts) == 1
        or (parts[DEFAULT_PART_NAME].label is None and all(map(labels.get, model.parts)))
    ):
        parts = dict.fromkeys(model.parts, parts[DEFAULT_PART_NAME])
    elif len(parts) == len(model.parts) == 1:
        parts = dict(zip(model.parts, parts.values(), strict=True))
    is_subset = set(parts) <= set(model.parts)
    if not is_subset or (len(parts) < len(model.parts) and not partial):
        raise InputError(
            f"{describe_origin(source)}: has the parts {list(parts)}, but the model has "
            f"{list(model.parts)}" + "; give --partial to predict the others" * is_subset
        )
    labelled = {
        name: replace(parts[name], label=parts[name].label or labels.get(name))
        for name in model.parts
        if name in parts
    }
    # A project's mirror=False refers to its own cohort, not to this model's side.
    return replace(source, parts=labelled, mirror=source.mirror or None)


def _move_landmark_file(source: Source, landmark_names: Collection[str], partial: bool) -> Source:
    """Return `source` without parts, if its only file has points that are named as landmarks."""
    if len(source.parts) != 1 or source.landmarks or not landmark_names:
        return source
    (part,) = source.parts.values()
    if not isinstance(part.shape, Path):
        return source
    if not (landmarks := read_shape_as_landmarks(part.shape, part.specimen, landmark_names)):
        return source
    if not partial:
        raise InputError(
            f"{part.shape}: has landmarks, and no surface; give --partial to predict the shape"
        )
    return replace(source, parts={}, landmarks=part.shape if part.specimen is None else landmarks)


def match_landmark_names(
    landmarks: Mapping[str, Floats], model_names: Collection[str]
) -> Mapping[str, Floats]:
    """Return `landmarks`, with the model's spelling where only the letter case differs."""
    renamed = dict(landmarks)
    for name in landmarks.keys() - model_names:
        matches = [other for other in model_names if other.casefold() == name.casefold()]
        if len(matches) == 1 and matches[0] not in renamed:
            renamed = {matches[0] if key == name else key: p for key, p in renamed.items()}
    return renamed


def check_landmark_count(
    source: Source, landmarks: Mapping[str, Floats], model_names: Collection[str], min_count: int
) -> None:
    """Raise InputError unless `min_count` of `landmarks` have names in `model_names`."""
    known = [
        name for name in landmarks if name in model_names and np.isfinite(landmarks[name]).all()
    ]
    if len(known) >= min_count:
        return
    problem = f"{describe_origin(source)}: has no surface"
    if not model_names:
        raise InputError(f"{problem}, and the model has no landmarks; build it with some")
    unknown = format_list([name for name in landmarks if name not in model_names])
    raise InputError(
        f"{problem}, and {len(known)} of the model's landmarks, of which it needs {min_count}; "
        f"the model has {format_list(list(model_names), 30)}"
        + f", but not {unknown}"
        * bool(unknown)
    )
