"""Consistency checks of a loaded model. Checksums do not detect another program's edits."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import Alignment
from shapekin.model.dense_part import get_vertex_keys
from shapekin.model.fields import find_field_names, get_field_keys
from shapekin.model.predictions import (
    ANOMALIES,
    MAX_CAP_VERTICES,
    POINT_KEYS,
    POSE_CONSTRAINT,
    SIDE_CONFLICT,
    get_missing_keys,
)
from shapekin.model.shape_model import ShapeModel

_PROVENANCE_MAPPINGS = ("recipe", "inputs", "skipped", "preparation", "versions")
_SAMPLE_ARRAYS = {"normals", "samples", "sample_normals", "sample_grid"}
_INPUT_MESH_ARRAYS = {"input_vertices", "input_grid", "input_cells"}


def check_template(parts: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise ValueError if an array in `parts` is invalid. Compiled code has no bounds checks."""
    for name, part in parts.items():
        vertex_count = len(part["vertices"])
        _check_array(f"template/{name}/vertices", part["vertices"], (max(vertex_count, 1), 3))
        for key, values in part["fields"].items():
            _check_array(f"template/{name}/fields/{key}", np.nan_to_num(values), (vertex_count,))
        for key, corner_count in (("faces", 3), ("lines", 2)):
            cells = part[key]
            _check_indices(
                f"template/{name}/{key}", cells, (len(cells), corner_count), vertex_count
            )


def check_model(model: ShapeModel) -> None:
    """Raise ValueError unless all fields of `model` agree on subject, point and mode counts."""
    _check_header(model)
    subject_count, mode_count = len(model.ids), len(model.std)
    point_count = sum(model.parts.values())
    for name, shape in {
        "local_points": (subject_count, point_count, 3),
        "transforms": (subject_count, 4, 4),
        "mean": (point_count, 3),
        "modes": (mode_count, point_count, 3),
        "std": (mode_count,),
        "scores": (subject_count, mode_count),
        "template_points": (point_count, 3),
    }.items():
        _check_array(name, getattr(model, name), shape)
    if (model.std <= 0).any() or (np.linalg.slogdet(model.transforms)[0] == 0).any():
        raise ValueError("std must be positive and transforms must be invertible")
    for name, part in model.template.items():
        _check_extent(f"template/{name}", part)
    for name, positions in model.landmarks.items():
        _check_array(f"landmarks/{name}", np.nan_to_num(positions), (subject_count, 3))
    per_subject_values = {
        **model.covariates,
        **model.subject_arrays,
        "notes": model.notes or model.ids,
    }
    for name, values in per_subject_values.items():
        if len(values) != subject_count:
            raise ValueError(f"{name} has {len(values)} rows for {subject_count} subjects")
    arrays = model.subject_arrays
    for name in {"size", "area", "volume", "gap", "residual", "mahalanobis"} & arrays.keys():
        _check_array(name, np.nan_to_num(arrays[name]), (subject_count,), "fi")
    _check_predictions(model)
    if _SAMPLE_ARRAYS & arrays.keys():
        sample_shape = (subject_count, *arrays["samples"].shape[1:2], 3)
        _check_array("normals", arrays["normals"], (subject_count, point_count, 3), "i")
        _check_array("samples", arrays["samples"], sample_shape, "i")
        _check_array("sample_normals", arrays["sample_normals"], sample_shape, "i")
        _check_array("sample_grid", arrays["sample_grid"], (subject_count, 4))
    if _INPUT_MESH_ARRAYS & arrays.keys():
        cells, vertices = arrays["input_cells"], arrays["input_vertices"]
        _check_array("input_vertices", vertices, (subject_count, *vertices.shape[1:2], 3), "i")
        _check_array("input_grid", arrays["input_grid"], (subject_count, 4))
        _check_array("input_cells", cells, (subject_count, *cells.shape[1:2]), "u")
    for name in model.dense_parts:
        _check_dense_part(model, name)
    for name in model.parts:
        for field_name in find_field_names(arrays, name):
            _check_field(model, name, field_name)


def _check_predictions(model: ShapeModel) -> None:
    arrays, point_count = model.subject_arrays, len(model.mean)
    layouts: dict[str, tuple[tuple[int, ...], str]] = {
        **dict.fromkeys(POINT_KEYS, ((point_count,), "f")),
        **dict.fromkeys(
            ("percentile", "missing_volume", POSE_CONSTRAINT, SIDE_CONFLICT), ((), "f")
        ),
        "observed": ((point_count,), "b"),
        "anomaly_severities": ((len(ANOMALIES),), "f"),
    }
    required = (
        {"deviation", "deviation_distance", "percentile"}
        if "anomaly_severities" in arrays
        else set()
    )
    required |= {"uncertainty"} if "observed" in arrays else set()
    for name, part in model.dense_parts.items():
        bits, codes, grid = get_missing_keys(name)
        layouts[bits] = ((-(-len(part.mean) // 8),), "u")
        layouts |= {codes: ((MAX_CAP_VERTICES, 3), "i"), grid: ((4,), "f")}
        required |= {codes, grid} if bits in arrays else set()
    for key in required | (layouts.keys() & arrays.keys()):
        row_shape, dtype_kinds = layouts[key]
        _check_layout(key, arrays[key], (len(model.ids), *row_shape), dtype_kinds)


def _check_field(model: ShapeModel, part: str, name: str) -> None:
    keys = get_field_keys(part, name)
    widths = {keys.points: model.parts[part], keys.scale: 2}
    if dense := model.dense_parts.get(part):
        widths[keys.vertices] = len(dense.mean)
    for key, width in widths.items():
        _check_layout(key, model.subject_arrays[key], (len(model.ids), width), "f")


def _check_dense_part(model: ShapeModel, name: str) -> None:
    if name not in model.parts:
        raise ValueError(f"dense_parts has {name!r}; expected only the parts {list(model.parts)}")
    part, path = model.dense_parts[name], f"dense_parts/{name}"
    vertex_count, mode_count, subject_count = len(part.mean), len(model.std), len(model.ids)
    _check_array(f"{path}/mean", part.mean, (vertex_count, 3))
    _check_indices(f"{path}/faces", part.faces, (max(len(part.faces), 1), 3), vertex_count)
    _check_extent(f"{path}/mean", part.mean_surface)
    _check_indices(f"{path}/point_indices", part.point_indices, (model.parts[name],), vertex_count)
    _check_array(f"{path}/mode_codes", part.mode_codes, (mode_count, vertex_count, 3), "i")
    _check_array(f"{path}/mode_grids", part.mode_grids, (mode_count, 4))
    codes_key, grid_key = get_vertex_keys(name)
    _check_array(codes_key, model.subject_arrays[codes_key], (subject_count, vertex_count, 3), "i")
    _check_array(grid_key, model.subject_arrays[grid_key], (subject_count, 4))


def _check_extent(name: str, surface: Surface) -> None:
    if not np.ptp(surface.vertices, axis=0).any() or not surface.cell_sizes().any():
        raise ValueError(f"{name} has zero extent or only degenerate cells")


def _check_indices(
    name: str, indices: Any, expected_shape: tuple[int, ...], vertex_count: int
) -> None:
    _check_array(name, indices, expected_shape, "iu")
    if indices.size and not 0 <= indices.min() <= indices.max() < vertex_count:
        raise ValueError(
            f"{name} refers to vertices that it does not have: its indices "
            f"are {indices.min()} to {indices.max()}, expected 0 to {vertex_count - 1}"
        )


def _check_header(model: ShapeModel) -> None:
    strings = [model.method, *model.ids]
    strings += [value for row in (*model.covariates.values(), *model.notes) for value in row]
    if not all(isinstance(value, str) for value in strings):
        raise ValueError("its method, ids, covariates and notes must be strings")
    if model.units is not None and not (isinstance(model.units, str) and model.units.isalpha()):
        raise ValueError(f"units is {model.units!r}; expected the name of a unit, such as mm")
    if not model.ids or len(set(model.ids)) < len(model.ids):
        raise ValueError("its ids must be non-empty and unique")
    if model.align not in get_args(Alignment):
        raise ValueError(f"align is {model.align!r}; expected one of {get_args(Alignment)}")
    point_counts = model.parts.values()
    if not point_counts or not all(isinstance(count, int) and count > 0 for count in point_counts):
        raise ValueError(f"its parts have {list(point_counts)} points; expected positive integers")
    if model.parts.keys() != model.template.keys():
        raise ValueError(
            f"it has the parts {list(model.parts)}, but templates for {list(model.template)}"
        )
    if not all(isinstance(model.provenance.get(key, {}), dict) for key in _PROVENANCE_MAPPINGS):
        raise ValueError(
            f"its provenance entries {', '.join(_PROVENANCE_MAPPINGS)} must be mappings"
        )
    if not isinstance(model.provenance.get("tolerated_gap", 0), int | float):
        raise ValueError("its tolerated_gap must be a number")
    signatures = model.provenance.get("input_signatures", [])
    if not isinstance(signatures, list) or not all(isinstance(text, str) for text in signatures):
        raise ValueError("its input_signatures must be a list of strings")


def _check_array(
    name: str, array: Any, expected_shape: tuple[int, ...], dtype_kinds: str = "f"
) -> None:
    _check_layout(name, array, expected_shape, dtype_kinds)
    if array.size and array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError(f"{name} has NaN or infinite values")


def _check_layout(name: str, array: Any, expected_shape: tuple[int, ...], dtype_kinds: str) -> None:
    if array.shape != expected_shape or array.dtype.kind not in dtype_kinds:
        raise ValueError(
            f"{name} has shape {array.shape} and dtype {array.dtype}; "
            f"expected shape {expected_shape} and a dtype kind in {dtype_kinds!r}"
        )
