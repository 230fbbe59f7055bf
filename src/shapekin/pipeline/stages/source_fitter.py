"""Read one new subject, check it against a model, and fit or complete it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import InputError, format_list
from shapekin.geometry.transforms import apply, compute_rms_radius
from shapekin.model.cohort import NO_EXTRA_INPUTS, Reads, Subject
from shapekin.model.dense_part import get_vertex_keys
from shapekin.model.missing_values import normalise_cell
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.pipeline.config.build_config import find_installed_method
from shapekin.pipeline.stages.check_subjects import MIN_CLOUD_POINTS, Landmarks
from shapekin.pipeline.stages.fit_evidence import check_landmark_count
from shapekin.pipeline.stages.fit_result import FitResult
from shapekin.pipeline.stages.partial_fitter import CompletedSubject, PartialFitter
from shapekin.pipeline.stages.register_surfaces import FitRegistrar
from shapekin.pipeline.stages.sample_fields import sample_fields
from shapekin.pipeline.stages.subject_fitter import SubjectFitter
from shapekin.prediction.evidence import Markers
from shapekin.prediction.predictor import Predictor
from shapekin.prepare.cohort import check_size
from shapekin.prepare.subject import describe_origin, prepare_subject

MIN_POSE_MARKERS = 3
_MAX_MARKER_SIZE_RATIO = 3.0


def get_required_inputs(model: ShapeModel) -> Reads:
    """Return the inputs, besides the shape, that the model's method reads of a new subject."""
    config = find_installed_method(model)
    return config.method.reads(config.options) if config else NO_EXTRA_INPUTS


class SourceFitter:
    """Fits sources to the model of `predictor`, or with `partial` completes them. Thread-safe."""

    def __init__(self, predictor: Predictor, *, partial: bool, has_sides: bool = False) -> None:
        self._predictor, self._model, self._has_sides = predictor, predictor.model, has_sides
        self._reads, self._registrar = get_required_inputs(self._model), FitRegistrar(self._model)
        self._whole_fitter = None if partial else SubjectFitter(predictor, has_sides=has_sides)

    @cached_property
    def _partial_fitter(self) -> PartialFitter:
        return PartialFitter(self._predictor, has_sides=self._has_sides)

    def fit_source(self, source: Source, landmarks: Landmarks) -> FitResult:
        if not self._whole_fitter:
            sites = self._predictor.landmark_sites
            if not source.parts:
                min_count = 1 if self._model.align == "none" else MIN_POSE_MARKERS
                check_landmark_count(source, landmarks, sites.names, min_count)
            result = self.complete_source(source, sites.make_markers(landmarks)).result
            if unknown := format_list([name for name in landmarks if name not in sites.names]):
                note = f"has landmarks that the model lacks, and so are no evidence: {unknown}"
                result = replace(result, notes=(*result.notes, note))
            return result
        covariates, notes = self._encode_covariates(source)
        prepared = prepare_subject(source, self._reads)
        _check_comparable(source, prepared.subject, self._model)
        subject = prepared.subject.annotated(landmarks, source.covariates)
        result = self._whole_fitter.fit_subject(
            replace(prepared, subject=subject), covariates, source.side, source.mirror
        )
        return self._add_surfaces(subject, result, notes)

    def complete_source(self, source: Source, markers: Markers) -> CompletedSubject:
        """Complete `source`, whose `markers` are in its file's frame."""
        covariates, notes = self._encode_covariates(source)
        subject = Subject(source.id, {}, np.zeros(3), np.nan, np.eye(4), ())
        if source.parts:
            subject = prepare_subject(source, partial=True).subject
            _check_comparable(source, subject, self._model)
        _check_marker_size(source, markers, self._model)
        completed = self._partial_fitter.fit_subject(
            subject, markers, covariates, source.side, source.mirror
        )
        return completed._replace(result=self._add_surfaces(subject, completed.result, notes))

    def _add_surfaces(self, subject: Subject, result: FitResult, notes: list[str]) -> FitResult:
        """Return `result` with all of its registered vertices, its fields, and `notes`."""
        model = self._model
        parts = [
            name for name in model.dense_parts if get_vertex_keys(name)[0] not in result.arrays
        ]
        arrays = result.arrays | self._registrar.register_subject(
            subject, result.local_points, result.transform, parts
        )
        if subject.parts:
            rows = np.concatenate([np.r_[model.part_slices[name]] for name in subject.parts])
            counts = {name: model.parts[name] for name in subject.parts}
            points = apply(subject.transform, result.local_points[rows])
            arrays |= sample_fields(subject, points, counts, arrays, arrays["observed"][rows])
        return replace(result, arrays=arrays, notes=(*result.notes, *notes))

    def _encode_covariates(self, source: Source) -> tuple[Floats, list[str]]:
        """Return the subject's row of the design, and notes on any extrapolation."""
        cells: Mapping[str, str] = {"side": source.side or "", **source.covariates}
        values = {name: normalise_cell(cells.get(name, "")) for name in self._predictor.columns}
        notes: list[str] = []
        try:
            if missing := [name for name, cell in values.items() if not cell]:
                raise InputError(f"has no value for {format_list(missing)}")
            return self._predictor.encode_covariates(values, notes), notes
        except InputError as error:
            raise InputError(f"{describe_origin(source)}: {error}") from None


def _check_comparable(source: Source, subject: Subject, model: ShapeModel) -> None:
    """Raise InputError if `subject` has other units than `model`, too few points, or no cut."""
    for name, part in subject.parts.items():
        if len(part.vertices) < min(MIN_CLOUD_POINTS, model.parts[name]) and part.kind == "cloud":
            raise InputError(
                f"{describe_origin(source)}: has {len(part.vertices)} points, and fitting a point "
                f"cloud needs {MIN_CLOUD_POINTS}; landmarks need the names of the model's, and "
                "--partial"
            )
    rows = np.concatenate([np.r_[model.part_slices[name]] for name in subject.parts])
    expected_size = float(compute_rms_radius(model.mean[rows]))
    check_size(source, subject.size, expected_size)
    for name in model.provenance.get("preparation", {}).get("cut", ()):
        if (
            name in subject.parts
            and not source.parts[name].region
            and subject.parts[name].is_closed
        ):
            raise InputError(
                f"{describe_origin(source)}: is whole, but the model is of a region; "
                "give this subject a region too"
            )


def _check_marker_size(source: Source, markers: Markers, model: ShapeModel) -> None:
    """Raise InputError if the spread of `markers` shows another unit than the model's."""
    if len(markers.positions) < MIN_POSE_MARKERS:
        return
    size, expected = map(compute_rms_radius, (markers.positions, markers.sites.positions))
    tolerance = 3 * markers.noise.max()
    ratio = (size + tolerance) / (expected + tolerance or 1)
    is_scaled = model.align in ("similarity", "affine")
    if not size or not (is_scaled or 1 / _MAX_MARKER_SIZE_RATIO < ratio < _MAX_MARKER_SIZE_RATIO):
        raise InputError(
            f"{describe_origin(source)}: its landmarks have an RMS radius of {size:.3g}, and the "
            f"model's have {expected:.3g}; are they in other units, or misnamed?"
        )
