"""One fitted subject's row of a fitted file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import apply, fit_transform
from shapekin.model.cohort import Subject
from shapekin.model.predictions import ANOMALIES
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.pipeline.stages.sample_fields import stack_fields
from shapekin.pipeline.stages.tabulate_subjects import (
    stack_arrays,
    stack_covariates,
    stack_landmarks,
)
from shapekin.prediction.deviation import Deviations
from shapekin.prediction.evidence import compute_scale


@dataclass(frozen=True, eq=False)
class FitResult:
    """A subject's `local_points` (M, 3), its `transform` (4, 4) to the world and its `scores` (K,).

    `arrays` has its entries of `subject_arrays`, with the packed vertices of each part whose
    surface is already known.
    """

    local_points: Floats
    transform: Floats
    scores: Floats
    notes: tuple[str, ...]
    arrays: dict[str, Any]


def make_fit_result(
    model: ShapeModel,
    subject: Subject,
    points: Floats,
    deviations: Deviations,
    arrays: Mapping[str, Any],
    requested_mirror: bool | None,
) -> FitResult:
    """Return the result for `points` (M, 3) in the frame of `subject`. `arrays` has `observed`."""
    to_world = fit_transform(points, model.mean, model.align)
    offsets = apply(to_world, points) - model.mean
    scores, transform = np.tensordot(model.modes, offsets, 2), to_world @ subject.transform
    errors, ranking = (offsets - np.tensordot(scores, model.modes, 1)), deviations.ranking
    errors = errors[arrays["observed"]]
    comparison = {
        "residual": float(np.sqrt((errors**2).sum() / len(errors))) if len(errors) else np.nan,
        "mahalanobis": float(np.linalg.norm(scores / model.std)),
        "percentile": ranking.percentile,
        "anomaly_severities": np.array([ranking.severities.get(k, np.nan) for k in ANOMALIES]),
        "deviation": deviations.scores.astype(np.float32),
        "deviation_distance": (deviations.distances / compute_scale(transform)).astype(np.float32),
    }
    notes = subject.notes
    if requested_mirror is None and np.linalg.det(subject.transform) < 0:
        notes = (*notes, "mirrored, as its mirror image fits the model better")
    local_points = apply(np.linalg.inv(subject.transform), points)
    return FitResult(local_points, transform, scores, notes, {**arrays, **comparison})


def tabulate_results(
    model: ShapeModel,
    sources: Sequence[Source],
    results: Sequence[FitResult],
    landmarks: Sequence[Mapping[str, Floats]],
) -> ShapeModel:
    """Return `model` with the fitted `sources` in place of its subjects."""
    rows = [result.arrays for result in results]
    return replace(
        model,
        ids=tuple(source.id for source in sources),
        local_points=np.array([result.local_points for result in results]),
        transforms=np.array([result.transform for result in results]),
        scores=np.array([result.scores for result in results]),
        subject_arrays=stack_arrays(rows) | stack_fields(rows, model.parts),
        covariates=stack_covariates(sources),
        landmarks=stack_landmarks(landmarks),
        notes=tuple(result.notes for result in results),
    )
