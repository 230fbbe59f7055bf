"""Fit one new whole subject, in any pose, to a finished model."""

from dataclasses import replace

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import MIRROR, apply, fit_transform, matrix
from shapekin.model.cohort import Subject
from shapekin.model.correspondence import SubjectFit
from shapekin.model.dense_part import pack_vertices
from shapekin.model.predictions import SIDE_CONFLICT
from shapekin.model.source import Side
from shapekin.pipeline.config.build_config import find_installed_method
from shapekin.pipeline.stages.fit_result import FitResult, make_fit_result
from shapekin.pipeline.stages.measure_subject import measure_subject
from shapekin.pipeline.stages.mirror_rule import MirrorRule
from shapekin.pipeline.stages.subject_poser import SubjectPoser
from shapekin.plugins.protocol import Method
from shapekin.prediction.predictor import Predictor
from shapekin.prepare.cohort import has_pose_landmarks
from shapekin.prepare.open_surfaces import match_orientation
from shapekin.prepare.subject import PreparedSubject
from shapekin.registration.candidates import MIRROR_MARGIN, POSE_MARGIN, PoseCandidates
from shapekin.registration.model_fitting import ModelFitter, orient_mean
from shapekin.run.method_validator import check_subject_fit

_MAX_EXAMPLES = 64


class SubjectFitter:
    """Mirrors, aligns and fits subjects to the model of `predictor`. It is thread-safe."""

    def __init__(self, predictor: Predictor, *, has_sides: bool = False) -> None:
        self._predictor, model = predictor, predictor.model
        self._model, self._mirror_rule = model, MirrorRule(model, has_sides)
        mean = orient_mean(model.mean, model.template, model.template_points, model.parts)
        examples = [model.mean, *model.instance(model.scores[:_MAX_EXAMPLES, : len(model.std)])]
        self._fitter = ModelFitter(mean, model.modes, model.std, model.parts, model.align, examples)
        self._poser = SubjectPoser(model)
        self._method = find_installed_method(model)
        method, options = self._method or (Method, None)
        self._refine_fit = method.make_fitter(model, options)

    def fit_subject(
        self,
        prepared: PreparedSubject,
        covariates: Floats,
        side: Side | None,
        mirror: bool | None = None,
    ) -> FitResult:
        """Fit a subject that is in its file's frame. `covariates` (P,) is its row of the design."""
        model, mirror = self._model, self._mirror_rule.apply_side(side, mirror)
        subject = self._align_subject(prepared, mirror, bool(side and self._mirror_rule.side))
        subject = match_orientation(subject, model.template)
        fit = self._register_subject(subject)
        points, to_file = np.asarray(fit.points, np.float64), np.linalg.inv(subject.transform)
        arrays = measure_subject(subject, points, model.parts) | {
            "observed": np.ones(len(points), bool),
            "uncertainty": np.zeros(len(points)),
            **self._mirror_rule.get_diagnostics(),
        }
        for name in model.dense_parts:
            if name in fit.vertices:
                arrays |= pack_vertices(name, apply(to_file, np.asarray(fit.vertices[name])))
        world_points = apply(fit_transform(points, model.mean, model.align), points)
        deviations = self._predictor.score_whole(world_points, covariates)
        return make_fit_result(model, subject, points, deviations, arrays, mirror)

    def _align_subject(
        self, prepared: PreparedSubject, mirror: bool | None, has_side: bool
    ) -> Subject:
        """Return the subject in the world frame, with the margins of its pose as diagnostics."""
        samples, poser, subject = prepared.pose_samples, self._poser, prepared.subject
        candidates = poser.search_poses(samples, (False, True) if mirror is None else (mirror,))
        if mirror is None and self._mirror_rule.needs_decisive_shape:
            costs = candidates.get_costs_by_handedness()
            mirror = self._mirror_rule.decide_by_costs(subject.id, costs)
            rows = candidates.is_mirrored == mirror
            candidates = PoseCandidates(candidates.poses[rows], candidates.costs[rows])
        if self._model.align == "none":
            return subject.moved(MIRROR if mirror else np.eye(4))
        motion, choice = poser.select_motion(samples, candidates)
        has_landmarks = self._method and has_pose_landmarks(
            subject, self._method.method.reads(self._method.options)
        )
        diagnostics = {
            POSE_MARGIN: np.inf if has_landmarks else float(choice.pose_margin),
            MIRROR_MARGIN: float(choice.mirror_margin),
            SIDE_CONFLICT: poser.measure_side_conflict(samples, candidates) if has_side else np.nan,
        }
        return replace(subject.moved(motion), diagnostics=diagnostics)

    def _register_subject(self, subject: Subject) -> SubjectFit:
        start: Floats = np.eye(4)
        if self._model.align in ("similarity", "affine"):
            scale = subject.size / self._poser.template.size
            start = matrix(scale * np.eye(3), subject.centre - scale * self._poser.template.centre)
        fit = self._refine_fit(subject, self._fitter.fit_whole(subject.parts, start))
        check_subject_fit(fit, self._model, subject.id)
        return fit
