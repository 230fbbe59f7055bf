"""A model's posterior, given evidence of one subject."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shapekin.analysis.landmark_consensus import list_landmark_names
from shapekin.arrays import Floats
from shapekin.errors import InputError, format_list
from shapekin.geometry.sampling import farthest_points
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.io.paths import wrap_read_errors
from shapekin.io.sources.discovery import find_sources
from shapekin.io.sources.in_memory import as_source
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.parallel.threads import open_thread_pool
from shapekin.pipeline.stages.assemble_posterior import assemble_posterior
from shapekin.pipeline.stages.check_subjects import Landmarks, read_all_landmarks
from shapekin.pipeline.stages.fit_evidence import match_landmark_names, match_model_parts
from shapekin.pipeline.stages.source_fitter import MIN_POSE_MARKERS, SourceFitter
from shapekin.plugins.readers import install_plugin_readers
from shapekin.prediction.evidence import Markers, join_markers
from shapekin.prediction.predictor import Predictor
from shapekin.prepare.cohort import apply_mirror_mode, raise_subject_errors

_SUBJECT_ID = "prediction"
_MAX_POINTS = 256
"""More given points are subsampled evenly, as the cost is cubic in their count."""


def compute_posterior(
    model: ShapeModel,
    shape: Any,
    landmarks: Any,
    points: Any,
    covariates: Mapping[str, object] | None,
    side: str | None,
    noise: float | Mapping[str | int, float] | None,
    in_world_frame: bool,
) -> ShapeModel:
    """Implement `ShapeModel.compute_posterior`."""
    if not compute_rms_radius(model.mean):
        raise InputError("a model of one point has no shape to predict")
    if not isinstance(covariates, Mapping | None):
        raise InputError(
            f"covariates must map columns to values, like {{'age': 70}}, not {covariates!r}"
        )
    names, positions = list_landmark_names(model), _parse_points(points, len(model.mean))
    source = _make_source(model, shape, landmarks, covariates or {}, side, names)
    named = _read_landmarks(source, names)
    marker_count = len(named) + len(positions)
    is_pose_fixed = in_world_frame or not (source.parts or marker_count)
    if (
        not (source.parts or is_pose_fixed or model.align == "none")
        and marker_count < MIN_POSE_MARKERS
    ):
        raise InputError(
            f"{marker_count} landmarks or points do not fix a pose; give {MIN_POSE_MARKERS}, or "
            "in_world_frame=True if they are in the frame of the model's mean"
        )
    if is_pose_fixed:
        source = replace(source, side=None, mirror=False)
    (source,) = apply_mirror_mode(
        [source], model.provenance.get("recipe", {}).get("mirror", "auto")
    )
    with open_thread_pool(1):
        predictor = Predictor(model, list(covariates or ()), is_pose_fixed=is_pose_fixed)
        markers = _make_markers(predictor, named, positions, noise)
        completion = SourceFitter(predictor, partial=True).complete_source(source, markers)
        evidence = _describe_evidence(source, len(named), len(positions), covariates or {})
        return assemble_posterior(predictor, source, named, completion, evidence)


def _make_source(
    model: ShapeModel,
    shape: Any,
    landmarks: Any,
    covariates: Mapping[str, object],
    side: str | None,
    landmark_names: list[str],
) -> Source:
    source = Source(_SUBJECT_ID, {})
    if shape is not None:
        install_plugin_readers()
        source, *others = find_sources([shape], units=model.units, partial=True)
        if others:
            raise InputError(f"{shape}: has {1 + len(others)} subjects; a posterior is of one")
        if not isinstance(shape, Source | str | os.PathLike):
            source = replace(source, id=_SUBJECT_ID)
    with wrap_read_errors("the evidence"):
        source = replace(
            source,
            side=side or source.side,  # type: ignore[arg-type]
            landmarks=source.landmarks if landmarks is None else landmarks,
            covariates={**source.covariates, **covariates},  # type: ignore[dict-item]
        )
        source = as_source(source)
    return match_model_parts(source, model, landmark_names, partial=True)


def _read_landmarks(source: Source, model_names: list[str]) -> Landmarks:
    by_id, failures = read_all_landmarks([source], model_names)
    raise_subject_errors(failures)
    landmarks = match_landmark_names(by_id[source.id], model_names)
    if unknown := format_list([name for name in landmarks if name not in model_names]):
        known = format_list(model_names, 30) or "none; build it with some, or give `points`"
        raise InputError(f"the model lacks the landmarks {unknown}; it has {known}")
    return {name: point for name, point in landmarks.items() if np.isfinite(point).all()}


def _parse_points(points: Any, point_count: int) -> dict[int, Floats]:
    """Return the finite positions (3,) by point index."""
    if points is None:
        return {}
    try:
        indices = np.array(list(points)) if isinstance(points, Mapping) else np.arange(point_count)
        rows = np.array(list(points.values()) if isinstance(points, Mapping) else points, float)
        is_valid = not len(indices) or (
            rows.shape == (len(indices), 3)
            and indices.dtype.kind in "iu"
            and 0 <= indices.min() <= indices.max() < point_count
        )
    except TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"points must map indices from 0 to {point_count - 1} to three numbers each, or be "
            f"({point_count}, 3) with NaN for the unknown ones"
        )
    return {int(i): row for i, row in zip(indices, rows, strict=True) if np.isfinite(row).all()}


def _make_markers(
    predictor: Predictor,
    landmarks: Landmarks,
    points: Mapping[int, Floats],
    noise: float | Mapping[str | int, float] | None,
) -> Markers:
    sites, indices = predictor.landmark_sites, np.array(sorted(points), np.intp)
    if len(indices) > _MAX_POINTS:
        indices = indices[farthest_points(predictor.model.mean[indices], _MAX_POINTS)]
    positions = np.array([points[index] for index in indices]).reshape(-1, 3)
    axes = np.tile(np.eye(3), (len(indices), 1, 1))
    exact = Markers(predictor.prior.points.select_rows(indices), positions, axes, 0 * positions)
    markers = join_markers(sites.make_markers(landmarks), exact)
    keys = [*(name for name in sites.names if name in landmarks), *indices.tolist()]
    if isinstance(noise, Mapping) and (unknown := noise.keys() - {*landmarks, *points}):
        raise InputError(
            f"noise has {format_list(sorted(map(repr, unknown)))}, which was not given"
        )
    for row, key in enumerate(keys):
        if (deviation := noise.get(key) if isinstance(noise, Mapping) else noise) is not None:
            if not (isinstance(deviation, int | float | np.number) and 0 <= deviation < np.inf):
                raise InputError(
                    f"noise must be a standard deviation of 0 or more, got {deviation!r}"
                )
            markers.noise[row] = deviation
    return markers


def _describe_evidence(
    source: Source, landmark_count: int, point_count: int, covariates: Mapping[str, object]
) -> str:
    items = [f"the surface of {', '.join(source.parts)}"] if source.parts else []
    for count, noun in ((landmark_count, "landmark"), (point_count, "point")):
        items += [f"{count} {noun}{'s' * (count > 1)}"] if count else []
    items += [f"{name}={value}" for name, value in covariates.items()]
    return " and ".join(items) or "no evidence"
