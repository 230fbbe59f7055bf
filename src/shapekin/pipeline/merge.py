"""Merge files that were fitted to one model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shapekin.analysis.arguments import ModelLike, as_model
from shapekin.errors import InputError, format_list
from shapekin.io.atomic import check_not_input, check_writable
from shapekin.io.model_file.input_signatures import check_not_model_input
from shapekin.io.model_file.storage import save
from shapekin.io.paths import as_path
from shapekin.io.sources.ids import normalise_id
from shapekin.model.provenance import FitRecord, Provenance
from shapekin.model.shape_model import ShapeModel
from shapekin.pipeline.stages.provenance import inherit_provenance
from shapekin.pipeline.stages.result_file import check_failure_table_writable, write_failures
from shapekin.pipeline.stages.tabulate_subjects import concatenate_models


def merge(
    fitted: ModelLike | Iterable[ModelLike],
    out: str | os.PathLike[str] | None = None,
    *,
    allow_incomplete: bool = False,
    overwrite: bool = False,
) -> ShapeModel:
    """Return a model with the subjects of all fits. Shards of one cohort regain its order.

    An array of shards must be complete. With `allow_incomplete`, part of one array is merged, and
    `provenance["fit"]["missing_shards"]` names the rest.
    """
    items = (
        list(fitted) if isinstance(fitted, Iterable) and not isinstance(fitted, str) else [fitted]
    )
    if out is None:
        return _merge_fits(_load_fits(items), allow_incomplete)
    path = as_path(out)
    check_not_input(items, [path])
    check_writable([path], overwrite)
    merged = _merge_fits(_load_fits(items), allow_incomplete)
    check_not_model_input(merged, [path])
    if skipped := merged.provenance["skipped"]:
        check_failure_table_writable(path, overwrite)
    write_failures(path, skipped)
    save(merged, path, overwrite=overwrite)
    return merged


def _load_fits(fitted: Iterable[ModelLike]) -> list[ShapeModel]:
    """Load and check the fits. They share one copy of the model, as there may be hundreds."""
    fits: list[ShapeModel] = []
    file_by_id: dict[object, str] = {}
    for number, item in enumerate(fitted, 1):
        name = f"fit {number}" if isinstance(item, ShapeModel) else str(item)
        fit = as_model(item)
        if "fit" not in fit.provenance:
            raise InputError(f"{name}: was made by `build`, and only fitted files can be merged")
        if not fits:
            first, first_name = fit, name
        if not _have_same_model(fit, first):
            raise InputError(f"{name}: was fitted to another model than {first_name}")
        for subject in fit.ids:
            if (key := normalise_id(subject)) in file_by_id:
                raise InputError(f"{name}: the subject {subject} is also in {file_by_id[key]}")
            file_by_id[key] = name
        fits.append(
            replace(
                fit,
                modes=first.modes,
                template=first.template,
                dense_parts=first.dense_parts,
                method_arrays=first.method_arrays,
            )
        )
    if not fits:
        raise InputError("no fitted files were given")
    return fits


def _have_same_model(first: ShapeModel, second: ShapeModel) -> bool:
    """Compare the digests, which cover only the points, and the mean surfaces."""
    return (
        first.provenance["fit"]["asked"]["model"] == second.provenance["fit"]["asked"]["model"]
        and first.dense_parts.keys() == second.dense_parts.keys()
        and all(
            np.array_equal(part.mean, second.dense_parts[name].mean)
            for name, part in first.dense_parts.items()
        )
    )


def _merge_fits(fits: Sequence[ShapeModel], allow_incomplete: bool) -> ShapeModel:
    record = _merge_records([fit.provenance["fit"] for fit in fits], allow_incomplete)
    merged = concatenate_models(fits, record["rows"])

    def sort_by_row(tables: Iterable[Mapping[str, str]]) -> dict[str, str]:
        by_id = {key: text for table in tables for key, text in table.items()}
        return {key: by_id[key] for key in sorted(by_id, key=record["rows"].__getitem__)}

    fitted_ids, skipped = set(merged.ids), sort_by_row(fit.provenance["skipped"] for fit in fits)
    signatures = {text for fit in fits for text in fit.provenance.get("input_signatures", ())}
    changes: Provenance = {
        "inputs": sort_by_row(fit.provenance["inputs"] for fit in fits),
        "input_signatures": sorted(signatures),
        "skipped": {key: cause for key, cause in skipped.items() if key not in fitted_ids},
        "fit": record,
    }
    return replace(merged, provenance=inherit_provenance(merged) | changes)


def _merge_records(records: Sequence[FitRecord], allow_incomplete: bool) -> FitRecord:
    """Merge fit records. Shards of one subject list keep its order, and others the given order."""
    missing = _find_missing_shards(records)
    if missing and not allow_incomplete:
        raise InputError(
            f"these shards are missing: {format_list(missing)}; "
            "fit them, or give --allow-incomplete to merge the others"
        )
    rows = {name: row for record in records for name, row in record["rows"].items()}
    listings = list(dict.fromkeys(record["listing"] for record in records))
    partial = any(record["asked"]["partial"] for record in records)
    return {
        "asked": {**records[0]["asked"], "partial": partial, "shard": "1/1"},
        "listing": " ".join(listings),
        "rows": rows if len(listings) == 1 else {name: row for row, name in enumerate(rows)},
        "missing_shards": missing,
    }


def _find_missing_shards(records: Sequence[FitRecord]) -> list[str]:
    """Return the shards that the fits of one array all lack. Refuse pieces of several arrays."""
    arrays: dict[tuple[str, str, bool], list[str]] = {}
    for record in records:
        others = _list_other_shards(record)
        shard_count = others[0].partition("/")[2] if others else "1"
        key = record["listing"], shard_count, record["asked"]["partial"]
        other_set = set(others)
        arrays[key] = [shard for shard in arrays.get(key, others) if shard in other_set]
    missing = [shard for shards in arrays.values() for shard in shards]
    if missing and len(arrays) > 1:
        settings = ("lists of subjects", "numbers of shards", "settings of --partial")
        values = zip(settings, zip(*arrays, strict=True), strict=True)
        differences = " and ".join(name for name, column in values if len(set(column)) > 1)
        raise InputError(
            f"the shards were fitted with different {differences}, and {format_list(missing)} "
            "would be missing; fit all shards with the same command and inputs"
        )
    return missing


def _list_other_shards(record: FitRecord) -> list[str]:
    """Return the non-empty shards that a fit or an earlier merge lacks."""
    if "missing_shards" in record:
        return record["missing_shards"]
    number, count = map(int, record["asked"]["shard"].split("/"))
    last = min(count, record.get("subject_count", count))
    return [f"{index}/{count}" for index in range(1, last + 1) if index != number]
