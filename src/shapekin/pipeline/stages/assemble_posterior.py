"""Make a model of one completed subject's distribution, in the frame of its evidence."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from shapekin.analysis.landmark_consensus import record_consensus
from shapekin.analysis.suspects import compute_tolerated_gap
from shapekin.geometry.transforms import apply
from shapekin.model.anchors import Anchors, get_reference_shape
from shapekin.model.dense_part import DensePart, quantize_modes
from shapekin.model.dense_surfaces import decode_vertices
from shapekin.model.provenance import LandmarkRecord, Provenance
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.pipeline.stages.check_subjects import Landmarks
from shapekin.pipeline.stages.fit_result import tabulate_results
from shapekin.pipeline.stages.partial_fitter import CompletedSubject
from shapekin.prediction.evidence import compute_scale
from shapekin.prediction.posterior_modes import compute_posterior_modes
from shapekin.prediction.predictor import Predictor


def assemble_posterior(
    predictor: Predictor,
    source: Source,
    landmarks: Landmarks,
    completion: CompletedSubject,
    evidence: str,
) -> ShapeModel:
    """Return a model whose mean, and only subject, is the completed `source`."""
    model, result = predictor.model, completion.result
    fitted = tabulate_results(model, [source], [result], [landmarks])
    fitted = replace(fitted, provenance={"landmarks": record_consensus(model)})
    to_file = np.linalg.inv(completion.to_world)
    linear, is_mirrored = to_file[:3, :3], np.linalg.det(to_file) < 0
    basis = compute_posterior_modes(
        completion.posterior, result.arrays["uncertainty"] / compute_scale(to_file), linear
    )
    world_modes = (basis.modes * basis.std[:, None, None]) @ np.linalg.inv(linear).T
    dense_parts = {}
    for name, dense in model.dense_parts.items():
        vertices = decode_vertices(fitted, name, 0, dense.point_indices)
        modes = (predictor.interpolate_displacements(name, mode) @ linear.T for mode in world_modes)
        faces = dense.faces[:, [0, 2, 1]] if is_mirrored else dense.faces
        codes = quantize_modes(modes, len(world_modes), len(vertices))
        dense_parts[name] = DensePart(faces, dense.point_indices, vertices, *codes)
    preparation = deepcopy(model.provenance.get("preparation", {}))
    preparation.pop("typical", None)
    if is_mirrored and preparation.get("side"):
        preparation["side"] = "L" if preparation["side"] == "R" else "R"
    provenance: Provenance = {
        "preparation": preparation,
        "tolerated_gap": compute_tolerated_gap(model),
        "posterior": {"evidence": evidence},
        "landmarks": _locate_landmarks(fitted, compute_scale(to_file)),
    }
    return replace(
        fitted,
        transforms=np.eye(4)[None],
        mean=result.local_points,
        modes=basis.modes,
        std=basis.std,
        scores=np.zeros((1, len(basis.std))),
        template={name: part.transformed(to_file) for name, part in model.template.items()},
        template_points=apply(to_file, model.template_points),
        method="posterior",
        method_arrays={},
        traces={},
        dense_parts=dense_parts,
        provenance=provenance,
    )


def _locate_landmarks(fitted: ShapeModel, scale: float) -> dict[str, LandmarkRecord]:
    """Return the landmark records of `fitted`, moved from its mean to its only subject."""
    if not (records := deepcopy(fitted.provenance["landmarks"])):
        return {}
    positions = np.array([record["position"] for record in records.values()])
    parts = np.array([list(fitted.parts).index(record["part"]) for record in records.values()])
    anchors = Anchors(fitted, get_reference_shape(fitted), positions, parts)
    for record, position in zip(
        records.values(), anchors.locate_on_subjects(slice(1))[0], strict=True
    ):
        record["position"] = position.tolist()
        record["uncertainty"] = record["uncertainty"] and scale * record["uncertainty"]
        record["tolerance"] = record["tolerance"] and scale * record["tolerance"]
    return records
