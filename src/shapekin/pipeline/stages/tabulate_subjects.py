"""Build a model's per-subject columns from single subjects, or from several models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapekin.arrays import Array, Floats
from shapekin.model.fields import is_field_key
from shapekin.model.predictions import get_fill_value
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Source
from shapekin.parallel.team import Team
from shapekin.pipeline.stages.sample_fields import stack_fields

_MISSING_POINT = np.full(3, np.nan)


def stack_arrays(rows: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """Convert named values for each subject to named arrays with a row for each subject.

    Fields are omitted, since a subject may lack one.
    """
    names = [name for name in rows[0] if not is_field_key(name)]
    return {name: np.array([row[name] for row in rows]) for name in names}


def collect_arrays(team: Team, compute_row: Callable[[int], Mapping[str, Any]]) -> dict[str, Array]:
    """Stack compute_row(row) for the local subjects, without holding their values twice."""
    columns: dict[str, Array] = {}

    def store_row(row: int) -> None:
        for name, value in compute_row(row).items():
            array = np.asarray(value)
            if name not in columns:  # setdefault is atomic, should two threads get here
                columns.setdefault(name, np.empty((len(team.mine), *array.shape), array.dtype))
            columns[name][row] = array

    team.map(store_row)
    return columns


def stack_landmarks(rows: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    """Return each landmark's positions (N, 3), with NaN where a subject lacks it."""
    return {
        name: np.array([row.get(name, _MISSING_POINT) for row in rows]) for name in _list_keys(rows)
    }


def stack_covariates(sources: Sequence[Source]) -> dict[str, tuple[str, ...]]:
    """Return the covariate columns of `sources`, starting with `side` if any has one."""
    rows = [source.covariates for source in sources]
    columns = {name: tuple(row.get(name, "") for row in rows) for name in _list_keys(rows)}
    if any(source.side for source in sources):
        columns = {"side": tuple(source.side or "" for source in sources), **columns}
    return columns


def concatenate_models(models: Sequence[ShapeModel], row_by_id: Mapping[str, int]) -> ShapeModel:
    """Return the first model with the subjects of all `models`, ordered by `row_by_id`.

    The models must share their modes and `dense_parts`. A subject array is dropped if one of
    them lacks it, unless it is a field or, among fitted files, has a value for "unknown".
    """
    ids = [name for model in models for name in model.ids]
    notes = [notes for model in models for notes in model.notes]
    are_fitted = all("fit" in model.provenance for model in models)
    order = np.argsort([row_by_id[name] for name in ids])

    def concatenate_rows(arrays: Iterable[Any]) -> Array:
        return np.concatenate(list(arrays))[order]

    def concatenate_subject_array(name: str) -> Array:
        # These are large, so each row is copied only once.
        example = next(m.subject_arrays[name][0] for m in models if name in m.subject_arrays)
        blank = np.full_like(example, get_fill_value(name) or 0)
        rows = [
            row
            for model in models
            for row in model.subject_arrays.get(name, [blank] * len(model.ids))
        ]
        return np.array([rows[index] for index in order])

    def concatenate_tables(tables: Sequence[Mapping[str, Any]], blank: Any) -> dict[str, Array]:
        blanks = [[blank] * len(model.ids) for model in models]
        return {
            name: concatenate_rows(
                table.get(name, blank_column)
                for table, blank_column in zip(tables, blanks, strict=True)
            )
            for name in _list_keys(tables)
        }

    fields = [
        {name: array[row] for name, array in model.subject_arrays.items() if is_field_key(name)}
        for model in models
        for row in range(len(model.ids))
    ]
    covariates = concatenate_tables([model.covariates for model in models], "")
    return replace(
        models[0],
        ids=tuple(ids[row] for row in order),
        local_points=concatenate_rows(model.local_points for model in models),
        transforms=concatenate_rows(model.transforms for model in models),
        scores=concatenate_rows(model.scores for model in models),
        subject_arrays={
            name: concatenate_subject_array(name)
            for name in _list_keys(model.subject_arrays for model in models)
            if not is_field_key(name)
            and (
                all(name in model.subject_arrays for model in models)
                or (are_fitted and get_fill_value(name) is not None)
            )
        }
        | stack_fields([fields[row] for row in order], models[0].parts),
        covariates={name: tuple(cells.tolist()) for name, cells in covariates.items()},
        landmarks=concatenate_tables([model.landmarks for model in models], _MISSING_POINT),
        notes=tuple(notes[row] for row in order),
    )


def _list_keys(tables: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table))
