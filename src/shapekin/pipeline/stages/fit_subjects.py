"""Fit many subjects to a finished model, and checkpoint them as they finish."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shapekin.analysis.frames import apply_frames
from shapekin.analysis.landmark_consensus import list_landmark_names
from shapekin.errors import InputError, Outcome, format_list
from shapekin.model.provenance import Provenance
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.pipeline.config.build_config import find_installed_method
from shapekin.pipeline.config.manifest import RunManifest
from shapekin.pipeline.stages.check_subjects import (
    Landmarks,
    filter_valid_sources,
    read_all_landmarks,
)
from shapekin.pipeline.stages.fit_evidence import match_landmark_names
from shapekin.pipeline.stages.fit_result import FitResult, tabulate_results
from shapekin.pipeline.stages.provenance import inherit_provenance
from shapekin.pipeline.stages.result_file import write_failures
from shapekin.pipeline.stages.source_fitter import SourceFitter
from shapekin.pipeline.stages.tabulate_subjects import (
    concatenate_models,
)
from shapekin.prediction.predictor import Predictor
from shapekin.run.context import RunContext
from shapekin.run.outcomes import format_failures, split_outcomes
from shapekin.run.subject_cache import SubjectCache
from shapekin.run.work_directory import compute_digest


def fit_subjects(
    predictor: Predictor,
    sources: Sequence[Source],
    manifest: RunManifest,
    run: RunContext,
    *,
    has_sides: bool = False,
) -> ShapeModel:
    """Return the predictor's model, with `sources` in place of its subjects. Only the root returns.

    `has_sides` says whether any subject in any shard has a side.
    """
    model, names = predictor.model, list_landmark_names(predictor.model)
    landmarks, failures = read_all_landmarks(sources, names)
    landmarks = {key: match_landmark_names(points, names) for key, points in landmarks.items()}
    for note in predictor.design.notes if predictor.design else ():
        run.reporter.log(note)
    sources = filter_valid_sources(sources, failures, run, min_count=1)
    outcomes = _fit_all(predictor, sources, landmarks, manifest, run, has_sides)
    by_id, fit_failures = split_outcomes((source.id for source in sources), outcomes)
    failures |= fit_failures
    skipped = format_failures(failures)
    if run.skip_bad and run.work_directory and not by_id:
        write_failures(run.work_directory.result, skipped)  # the next line raises
    sources, results = (
        filter_valid_sources(sources, failures, run, min_count=1),
        list(by_id.values()),
    )
    config = find_installed_method(model)
    omitted = config.method.training_arrays if config else frozenset()
    fitted = replace(
        tabulate_results(model, sources, results, [landmarks[name] for name in by_id]),
        method_arrays={k: v for k, v in model.method_arrays.items() if k not in omitted},
        provenance=inherit_provenance(model) | {"inputs": manifest.inputs, "skipped": skipped},
    )
    _check_sides_agree(sources, fitted)
    run.reporter.log_notes(fitted.ids, fitted.notes)
    return fitted


def _check_sides_agree(sources: Sequence[Source], fitted: ShapeModel) -> None:
    """Raise InputError unless all subjects with a side have the same side after mirroring."""
    ids_by_side: dict[bool, list[str]] = {}
    for source, is_mirrored in zip(sources, fitted.mirrored.tolist(), strict=True):
        if source.side and source.mirror is None:
            ids_by_side.setdefault((source.side == "R") != is_mirrored, []).append(source.id)
    if len(ids_by_side) > 1:
        minority = min(ids_by_side.values(), key=len)
        raise InputError(
            f"the side of {format_list(minority)} contradicts the shapes, and the model has no "
            "side; correct the `side` column, or build the model with one"
        )


def add_to_fixed(
    fixed: ShapeModel, sources: Sequence[Source], fingerprints: Mapping[str, str], run: RunContext
) -> ShapeModel:
    """Fit the other `sources` to the model of the `fixed` subjects, and return a model of all.

    The fixed subjects' world points do not move.
    """
    others = [source for source in sources if not source.fixed]
    fitted = fit_subjects(Predictor(fixed), others, RunManifest.for_fit(fixed, fingerprints), run)
    model = concatenate_models([fixed, fitted], {s.id: row for row, s in enumerate(sources)})
    skipped = fixed.provenance["skipped"] | fitted.provenance["skipped"]
    provenance: Provenance = {**fixed.provenance, "skipped": skipped, "fixed": list(fixed.ids)}
    return apply_frames(replace(model, provenance=provenance), model.transforms)


def _fit_all(
    predictor: Predictor,
    sources: Sequence[Source],
    landmarks: Mapping[str, Landmarks],
    manifest: RunManifest,
    run: RunContext,
    has_sides: bool,
) -> list[Outcome[FitResult]]:
    """Return each subject's result or error. Only the root returns."""
    fitter = SourceFitter(predictor, partial=manifest.recipe["partial"], has_sides=has_sides)
    local_sources = run.ranks.get_partition(sources)

    def fit_row(row: int) -> FitResult:
        return fitter.fit_source(local_sources[row], landmarks[local_sources[row].id])

    cache = SubjectCache(run, [FitResult])
    keys = [
        compute_digest(manifest.versions, manifest.recipe, source.id, manifest.inputs[source.id])
        for source in local_sources
    ]
    with run.save_on_stop(cache.save):
        outcomes = cache.load_or_compute(f"fitting {len(sources)} subjects", keys, fit_row)
    outcomes = run.ranks.gather_to_root(outcomes)
    run.ranks.shrink(1)
    return outcomes
