"""Complete one new subject of which only fragments, some parts or landmarks are known."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shapekin.analysis.samples import pack_normals
from shapekin.arrays import Floats
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import MIRROR, apply
from shapekin.model.cohort import Subject
from shapekin.model.dense_part import pack_vertices
from shapekin.model.missing_pieces import pack_missing_piece
from shapekin.model.predictions import POSE_CONSTRAINT
from shapekin.model.source import Side
from shapekin.pipeline.stages.fit_result import FitResult, make_fit_result
from shapekin.pipeline.stages.measure_subject import measure_subject
from shapekin.pipeline.stages.mirror_rule import MirrorRule
from shapekin.pipeline.stages.subject_poser import SubjectPoser
from shapekin.prediction.evidence import Markers, collect_evidence
from shapekin.prediction.pose_constraint import measure_pose_constraint
from shapekin.prediction.posterior import Posterior
from shapekin.prediction.predictor import Completion, Predictor
from shapekin.registration.candidates import MIRROR_MARGIN, POSE_MARGIN


class CompletedSubject(NamedTuple):
    """The `result`, its `posterior`, and the transform (4, 4) from the file's frame to that's."""

    result: FitResult
    posterior: Posterior
    to_world: Floats


class PartialFitter:
    """Mirrors, poses and completes subjects with a `predictor`. It is thread-safe."""

    def __init__(self, predictor: Predictor, *, has_sides: bool = False) -> None:
        self._predictor, self._model = predictor, predictor.model
        self._mirror_rule = MirrorRule(self._model, has_sides)
        self._scans = SubjectPoser(self._model).world_prior

    def fit_subject(
        self,
        subject: Subject,
        markers: Markers,
        covariates: Floats,
        side: Side | None,
        mirror: bool | None = None,
    ) -> CompletedSubject:
        """Complete `subject`, which may have no parts. `markers` are in its file's frame."""
        predictor, model = self._predictor, self._model
        markers = markers._replace(positions=apply(subject.transform, markers.positions))
        evidence = collect_evidence(subject.parts, markers, covariates)
        requested = self._mirror_rule.apply_side(side, mirror)
        options = [
            evidence.transform_geometry(MIRROR) if flag else evidence
            for flag in ((False, True) if requested is None else (requested,))
        ]
        estimates = [predictor.estimate_pose(option, self._scans) for option in options]
        is_mirrored, choice, mirror_margin = bool(requested), 0, np.inf
        if requested is None:
            costs = [estimate.cost for estimate in estimates]
            is_mirrored, mirror_margin = self._mirror_rule.decide_for_fragment(subject.id, costs)
            choice = int(is_mirrored)
        completion = predictor.complete_subject(options[choice], estimates[choice])
        is_free = predictor.prior.alignment != "none"
        observations = completion.posterior.observations
        diagnostics = {
            POSE_MARGIN: estimates[choice].margin,
            MIRROR_MARGIN: mirror_margin,
            POSE_CONSTRAINT: measure_pose_constraint(observations) if is_free else np.nan,
        }
        subject = replace(
            subject.moved(MIRROR) if is_mirrored else subject, diagnostics=diagnostics
        )
        arrays = self._measure_completion(subject, completion) | {
            "observed": completion.is_observed,
            "uncertainty": completion.uncertainty,
        }
        deviations = predictor.score_completion(completion, covariates)
        arrays |= self._mirror_rule.get_diagnostics()
        result = make_fit_result(model, subject, completion.points, deviations, arrays, requested)
        to_world = completion.to_world @ subject.transform
        return CompletedSubject(result, completion.posterior, to_world)

    def _measure_completion(self, subject: Subject, completion: Completion) -> dict[str, Any]:
        """Return the subject's measures, registered vertices and missing pieces."""
        model = self._model
        arrays = self._measure_input(subject, completion)
        to_file, volumes = np.linalg.inv(subject.transform), []
        normals = np.zeros_like(completion.points)
        for name, surface in completion.surfaces.items():
            is_missing, fragment = completion.missing_vertices[name], subject.parts.get(name)
            piece, volume = pack_missing_piece(name, surface, is_missing, fragment, to_file)
            arrays |= piece | pack_vertices(name, apply(to_file, surface.vertices))
            volumes.append(volume)
            normals[model.part_slices[name]] = surface.normals()[
                model.dense_parts[name].point_indices
            ]
        arrays["normals"] = pack_normals(normals @ to_file[:3, :3].T)
        is_known = len(volumes) == len(model.parts)
        return arrays | {"missing_volume": sum(volumes) if is_known else np.nan}

    def _measure_input(self, subject: Subject, completion: Completion) -> dict[str, Any]:
        """Measure the given parts against their observed points, or else the predicted parts."""
        points, is_observed, slices = (
            completion.points,
            completion.is_observed,
            self._model.part_slices,
        )
        if not subject.parts:
            parts = {
                name: completion.surfaces.get(name) or Surface(points[rows])
                for name, rows in slices.items()
            }
            measures = measure_subject(replace(subject, parts=parts), points, self._model.parts)
            measures["input_cells"][:] = 0  # there is no input mesh
            return measures | dict.fromkeys(("area", "volume", "gap"), np.nan)
        groups, has_gap = {}, True
        for name, part in subject.parts.items():
            is_used = is_observed[slices[name]]
            groups[name] = points[slices[name]][is_used if is_used.sum() > 1 else slice(None)]
            # No point belongs on the face that closes a defect.
            has_gap &= bool(
                part.kind == "surface"
                and is_used.sum() > 1
                and (is_used.all() or not part.is_closed)
            )
        counts = {name: len(group) for name, group in groups.items()}
        measures = measure_subject(subject, np.vstack(list(groups.values())), counts)
        return measures if has_gap else measures | {"gap": np.nan}
