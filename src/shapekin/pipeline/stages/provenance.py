"""Record a result file's inputs, without directory names or the ids of training subjects."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from shapekin.analysis.suspects import compute_tolerated_gap
from shapekin.io.model_file.input_signatures import compute_signatures
from shapekin.io.sources.discovery import list_input_files
from shapekin.io.sources.listing import list_all_files
from shapekin.model.provenance import Provenance
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.run.context import RunContext


def record_inputs(inputs: Any, sources: Sequence[Source], run: RunContext) -> Provenance:
    """Return the provenance by which later commands recognise the input files."""
    paths = run.ranks.get_partition(list_input_files(inputs, sources))
    signatures = {
        text for texts in run.ranks.allgather(compute_signatures(paths)) for text in texts
    }
    return {"input_signatures": sorted(signatures)}


def remove_directories(model: ShapeModel, sources: Sequence[Source]) -> ShapeModel:
    """Return `model` with only the file names in the reasons for its skipped subjects."""
    skipped = dict(model.provenance["skipped"])
    for source in sources:
        if source.id in skipped:
            for path in sorted(list_all_files(source), key=lambda path: -len(str(path))):
                skipped[source.id] = skipped[source.id].replace(str(path), path.name)
    return replace(model, provenance=model.provenance | {"skipped": skipped})


def inherit_provenance(model: ShapeModel) -> Provenance:
    """Return what a fitted file needs of `model.provenance`. It names no training subject."""
    result: Provenance = {}
    for key in ("recipe", "preparation", "versions", "landmarks"):
        if key in model.provenance:
            result[key] = deepcopy(model.provenance[key])
    result["tolerated_gap"] = compute_tolerated_gap(model)
    result.get("preparation", {}).pop("typical", None)
    for options in result.get("recipe", {}).get("options", {}).values():
        for name, value in list(options.items()):
            if isinstance(value, str) and value in model.ids:
                del options[name]
    return result
