"""Fit new shapes to a finished model."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from shapekin.analysis.arguments import ModelLike, as_model
from shapekin.analysis.landmark_consensus import list_landmark_names, record_consensus
from shapekin.errors import InputError
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.io.model_file.input_signatures import check_not_model_input
from shapekin.model.cohort import Reads
from shapekin.model.provenance import FitRecord, FitSettings, MirrorMode
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.pipeline.config.build_config import validate_mirror_mode
from shapekin.pipeline.config.manifest import RunManifest
from shapekin.pipeline.stages import result_file
from shapekin.pipeline.stages.check_subjects import compute_fingerprints, list_sources
from shapekin.pipeline.stages.fit_evidence import match_model_parts
from shapekin.pipeline.stages.fit_subjects import fit_subjects
from shapekin.pipeline.stages.provenance import record_inputs
from shapekin.pipeline.stages.source_fitter import get_required_inputs
from shapekin.plugins.readers import install_plugin_readers
from shapekin.prediction.predictor import Predictor
from shapekin.prepare.cohort import apply_mirror_mode
from shapekin.run.context import RunContext, launch_run
from shapekin.run.work_directory import compute_digest


def fit(
    model: ModelLike,
    inputs: Any,
    *,
    partial: bool = False,
    adjust: str | Sequence[str] = (),
    mirror: str | None = None,
    out: str | os.PathLike[str] | None = None,
    shard: str | tuple[int, int] | None = None,
    label: str | int | None = None,
    parts: Mapping[str, str] | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    checkpoint_every: float | None = None,
    max_time: float | None = None,
    skip_bad: bool = False,
    comm: Any = None,
) -> ShapeModel:
    """Fit new subjects to a model, and write them to `out` if that is given.

    The result has the model's mean, modes and template, and a row for each new subject. `partial`
    completes subjects of which only fragments, some parts or landmarks are known. Each subject is
    compared with, and completed from, the normal for its covariates in the columns `adjust`.
    `shard`, as "I/N" or (I, N), fits every Nth subject; the
    shards 1 to N cover all subjects, as do 0 to N - 1. `mirror`, `label` and `parts` default to
    the model's. The other arguments are those of `build`.
    """

    def run_fit(run: RunContext) -> ShapeModel:
        shard_number, shard_count = _parse_shard(shard)
        trained_model = as_model(model)
        model_mode = trained_model.provenance.get("recipe", {}).get("mirror", "auto")
        mode = validate_mirror_mode(model_mode if mirror is None else mirror)
        predictor = Predictor(trained_model, _parse_columns(adjust))
        install_plugin_readers()
        all_sources = list_sources(
            inputs, run, label=label, parts=parts, units=trained_model.units, partial=bool(partial)
        )
        result_file.protect_inputs(run, inputs, all_sources, model)
        if run.work_directory:
            check_not_model_input(trained_model, [run.work_directory.result])
        return _fit_shard(
            predictor, inputs, all_sources, shard_number, shard_count, bool(partial), mode, run
        )

    return launch_run(
        run_fit, out, threads=threads, comm=comm, progress=progress, overwrite=overwrite,
        skip_bad=skip_bad, checkpoint_every=checkpoint_every, max_time=max_time,
    )  # fmt: skip


def _fit_shard(
    predictor: Predictor,
    inputs: Any,
    all_sources: Sequence[Source],
    shard: int,
    shard_count: int,
    partial: bool,
    mirror: MirrorMode,
    run: RunContext,
) -> ShapeModel:
    model = predictor.model
    if not compute_rms_radius(model.mean):
        raise InputError("a model of one point has no shape to fit")
    rows = range(shard - 1, len(all_sources), shard_count)
    if not rows:
        raise InputError(
            f"shard {shard}/{shard_count} is empty: there are {len(all_sources)} subjects"
        )
    names = list_landmark_names(model)
    sources = [match_model_parts(all_sources[row], model, names, partial) for row in rows]
    reads = get_required_inputs(model) | Reads(landmarks=partial, covariates=predictor.columns)
    fingerprints = compute_fingerprints(sources, run, reads)
    manifest = RunManifest.for_fit(
        model, fingerprints, partial, f"{shard}/{shard_count}", mirror, predictor.columns
    )
    input_record = record_inputs(inputs, sources, run)
    if landmarks := record_consensus(model, run.threads):
        input_record["landmarks"] = landmarks
    if finished := result_file.load_finished_model(run):
        return result_file.keep_finished(finished, manifest, sources, input_record, run)

    has_sides = any(source.side for source in all_sources)
    if mirror == "sides" and has_sides and not model.provenance.get("preparation", {}).get("side"):
        raise InputError(
            "the model has no side to compare the subjects' with; build it with a `side` column, "
            "or pass `--mirror auto`"
        )
    with result_file.begin_run(manifest, run):
        fitted = fit_subjects(
            predictor, apply_mirror_mode(sources, mirror), manifest, run, has_sides=has_sides
        )
        fit_record: FitRecord = {
            "asked": cast(FitSettings, manifest.recipe),
            "listing": compute_digest([source.id for source in all_sources]),
            "subject_count": len(all_sources),
            "rows": {all_sources[row].id: row for row in rows},
        }
        fitted = replace(fitted, provenance=fitted.provenance | input_record | {"fit": fit_record})
        return result_file.write_result(fitted, sources, run)


def _parse_columns(adjust: str | Sequence[str]) -> list[str]:
    columns = [adjust] if isinstance(adjust, str) else adjust
    if not isinstance(columns, list | tuple) or not all(isinstance(c, str) for c in columns):
        raise InputError(f"adjust must be the names of columns, not {adjust!r}")
    return list(dict.fromkeys(columns))


def _parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int]:
    """Return (I, N) with I from 1. Shard 0 is shard N, since job arrays count from 0 or from 1."""
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard or "1/1")
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    index, count = map(int, match.groups()) if match else (0, 0)
    if not count or index > count:
        raise InputError(f"a shard is I/N, with I from 1 to N or from 0 to N - 1, not {text!r}")
    return index or count, count
