"""Read one subject and turn it into clean surfaces."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import AbsentLabelError, InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import apply
from shapekin.geometry.volume import Volume
from shapekin.io.annotations.landmarks import read_subject_landmarks
from shapekin.io.annotations.regions import read_region
from shapekin.io.shapes.readers import DEFAULT_UNITS, ShapeFile, is_landmark_file, read_shape_file
from shapekin.model.cohort import NO_EXTRA_INPUTS, Reads, Subject
from shapekin.model.source import PartSource, Source
from shapekin.prepare.contours import (
    connect_ordered_points,
    extract_slice_contour,
    normalise_contour,
    sample_upright,
)
from shapekin.prepare.foreground import find_absent_labels
from shapekin.prepare.meshing import mesh_volume
from shapekin.prepare.regions import cut_to_region
from shapekin.prepare.repair import repair_surface
from shapekin.registration.pose_samples import PoseSamples


@dataclass(frozen=True, eq=False)
class PreparedSubject:
    """A subject in its file's frame or its stored pose, and its samples for the pose search."""

    subject: Subject
    pose_samples: PoseSamples
    absent_labels: tuple[str, ...] = ()
    """The labels that its parts select and its label maps lack."""


def prepare_subject(
    source: Source, reads: Reads = NO_EXTRA_INPUTS, *, partial: bool = False
) -> PreparedSubject:
    """Read, mesh, repair and cut each part, and sample the images. Errors name the file.

    With `partial`, a part whose label is absent is omitted, and landmarks may be off the shape.
    """
    parts: dict[str, Surface] = {}
    uncut_parts, notes = [], []
    absent_labels: list[str] = []
    files: dict[tuple[Path, int | None], ShapeFile] = {}  # parts of one label map read it once
    for name, part in source.parts.items():
        if isinstance(part.shape, Path):
            key = part.shape, part.specimen
            file = files[key] = files.get(key) or read_shape_file(*key)
        else:
            file = ShapeFile(part.shape)
        region = read_region(part.region) if isinstance(part.region, Path) else part.region
        changes = list(file.notes)
        with _name_origin(source, part):
            if not isinstance(file.shape, Volume) and _is_cut_by_label(source, part):
                raise InputError("is not a label map, so its parts cannot be told by their labels")
            try:
                selected, label, absent = _select_segments(file, part.label)
                if absent:
                    absent_labels += absent
                    changes.append(f"has no voxel with the label {', '.join(absent)}")
                uncut = _make_clean_surface(selected, label, changes, is_landmark_file(part.shape))
            except AbsentLabelError:
                if not (partial and (parts or name != list(source.parts)[-1])):
                    raise
                notes.append(f"{name}: has no voxel with the label {part.label}")
                continue
            shape = cut_to_region(uncut, region, changes) if region else uncut
            shape = convert_coordinates(shape, file, source, changes)
            uncut_parts.append(convert_coordinates(uncut, file, source, []) if region else shape)
        parts[name] = shape
        notes += changes if len(source.parts) == 1 else [f"{name}: {text}" for text in changes]
    for name in source.images:
        parts = _add_image_field(parts, source, name, name in reads.fields, notes)
    if source.pose is not None:
        parts = {name: shape.transformed(source.pose) for name, shape in parts.items()}
    pose_samples = sample_upright(parts)
    if landmarks := read_subject_landmarks(source):
        from shapekin.prepare.landmarks import check_landmarks

        with _name_origin(source):
            check_landmarks(landmarks, uncut_parts, pose_samples.size, notes, partial)
    pose = np.eye(4) if source.pose is None else source.pose
    subject = Subject(source.id, parts, pose_samples.centre, pose_samples.size, pose, tuple(notes))
    return PreparedSubject(subject, pose_samples, tuple(absent_labels))


@contextmanager
def _name_origin(source: Source, part: PartSource | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{describe_origin(source, part)}: {error}") from None


def convert_coordinates(shape: Any, file: ShapeFile, source: Source, notes: list[str]) -> Any:
    """Return `shape`, which is in the coordinates of `file`, in LPS and in the subject's unit."""
    if source.as_stored:
        return shape
    if file.header.compute_scale(source.units) != 1:
        notes.append(f"converted from {file.header.units} to {source.units or DEFAULT_UNITS}")
    if file.header.is_ras:
        notes.append("converted from RAS, which its header states, to LPS")
    return file.convert_shape(shape, source.units)


def _select_segments(
    file: ShapeFile, label: str | None
) -> tuple[Surface | Volume, str | None, list[str]]:
    """Return the shape, the label that remains to be extracted, and the absent labels."""
    if not isinstance(file.shape, Volume):
        return file.shape, label, []
    if not file.header.segments:
        return file.shape, label, list(map(str, find_absent_labels(file.shape.voxels, label)))
    from shapekin.io.shapes.segments import extract_segments

    mask, absent = extract_segments(file.header.segments, file.layers, label)
    return replace(file.shape, voxels=mask), None, absent


def _is_cut_by_label(source: Source, part: PartSource) -> bool:
    others = source.parts.values()
    return any(other.shape == part.shape and other.label != part.label for other in others)


def _make_clean_surface(
    shape: Surface | Volume, label: str | None, notes: list[str], is_landmarks: bool
) -> Surface:
    if isinstance(shape, Volume):
        return (extract_slice_contour if 1 in shape.voxels.shape else mesh_volume)(
            shape, label, notes
        )
    shape = repair_surface(shape, notes, keep_outliers=is_landmarks)
    if shape.kind == "cloud" and not is_landmarks:
        shape = connect_ordered_points(shape, notes)
    return normalise_contour(shape) if shape.kind == "contour" else shape


def _add_image_field(
    parts: dict[str, Surface], source: Source, name: str, is_required: bool, notes: list[str]
) -> dict[str, Surface]:
    """Return `parts` with the image `name` as a field.

    An unusable image is an error only if a method requires it, and is otherwise named in `notes`.
    """
    try:
        image = _load_image(source.images[name], source)
        sampled = {}
        for part_name, shape in parts.items():
            with _name_origin(source, source.parts[part_name]):
                values = _sample_image(image, shape, name, extrapolate=is_required)
            sampled[part_name] = replace(shape, fields={**shape.fields, name: values})
        return sampled
    except InputError as error:
        if is_required:
            raise
        # Notes are stored in the model, which holds no directory names.
        cause = str(error)
        for path in (source.images[name], *(part.shape for part in source.parts.values())):
            cause = cause.replace(str(path), path.name) if isinstance(path, Path) else cause
        notes.append(f"has no field {name} ({cause})")
        return parts


def _load_image(image: Path | Volume, source: Source) -> Volume:
    file = read_shape_file(image) if isinstance(image, Path) else ShapeFile(image)
    if not isinstance(file.shape, Volume):
        raise InputError(f"{image}: is not an image")
    return convert_coordinates(file.shape, file, source, [])


def _sample_image(image: Volume, shape: Surface, name: str, *, extrapolate: bool) -> Floats:
    """Return `image` at the vertices of `shape`, by trilinear interpolation.

    A vertex outside the image gets NaN or, with `extrapolate`, the nearest voxel's value.
    """
    from scipy.ndimage import map_coordinates

    last = np.array(image.voxels.shape) - 1
    indices = apply(np.linalg.inv(image.affine), shape.vertices)
    is_outside = ((indices < -1) | (indices > last + 1)).any(axis=1)
    if is_outside.mean() > 0.1:
        raise InputError(f"its image {name} does not cover it; is it in another frame?")
    values = map_coordinates(image.voxels, indices.T, np.float64, order=1, mode="nearest")
    return values if extrapolate else np.where(is_outside, np.nan, values)


def describe_origin(source: Source, part: PartSource | None = None) -> str:
    """Return the name of a subject, or of one of its parts, for use in messages."""
    part = part or next(iter(source.parts.values()), None)
    shape = part.shape if part else source.landmarks
    return str(shape) if isinstance(shape, Path) else f"subject {source.id}"
