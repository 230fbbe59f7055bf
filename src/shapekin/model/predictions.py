"""The entries of `subject_arrays` on how a fitted subject was predicted, and how it deviates."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from shapekin.arrays import Floats, Mask
from shapekin.geometry.surface import Surface
from shapekin.model.fields import interpolate_finite

if TYPE_CHECKING:
    from shapekin.model.shape_model import ShapeModel

ANOMALIES = ("spot", "region", "irregularity", "proportions", "smoothness", "landmarks")
"""The columns of `anomaly_severities`. Above 1, a subject is atypical in that respect."""

POINT_KEYS = ("observed", "uncertainty", "deviation", "deviation_distance")
"""These have a value at each point."""

RADIUS_PER_UNCERTAINTY = 1.75
"""The 95% radius of a predicted point, over its RMS error. For a Gaussian it is 1.61 to 1.96."""

POSE_CONSTRAINT, SIDE_CONFLICT = "pose_constraint", "side_conflict"

MAX_CAP_VERTICES = 1024
"""The stored vertices of the surfaces that close a missing piece."""

_FILL_VALUES = {
    "deviation": np.nan,
    "deviation_distance": np.nan,
    "percentile": np.nan,
    "anomaly_severities": np.nan,
    "missing_volume": np.nan,
    "missing_vertices": 0,
    "cap_vertices": 0,
    "cap_grid": 0,
    "input_vertices": 0,
    "input_grid": 0,
    "input_cells": 0,
    "pose_margin": np.inf,
    "mirror_margin": np.inf,
    POSE_CONSTRAINT: np.nan,
    SIDE_CONFLICT: np.nan,
}
_INTERPOLATION_POINT_COUNT = 4


def get_fill_value(key: str) -> float | None:
    """Return what stands for the entry `key` in a subject without it, or None if nothing can."""
    return _FILL_VALUES.get(key.partition(":")[0])


def get_missing_keys(part: str) -> tuple[str, str, str]:
    """Return the keys of the bits of the missing vertices, and of their caps' codes and grid."""
    return f"missing_vertices:{part}", f"cap_vertices:{part}", f"cap_grid:{part}"


def decode_missing_vertices(model: ShapeModel, part: str, row: int) -> Mask | None:
    """Return the predicted vertices (V,) of a subject's `part`, or None if they are not stored."""
    if (bits := model.subject_arrays.get(get_missing_keys(part)[0])) is None:
        return None
    return np.unpackbits(bits[row], count=len(model.dense_parts[part].mean)).astype(bool)


class PredictionFields:
    """Adds the entries in POINT_KEYS that `model` has to its subjects' meshes of `part`."""

    def __init__(self, model: ShapeModel, part: str) -> None:
        self._model, self._part = model, part
        self._keys = list_point_keys(model)
        if not self._keys:
            return
        from pykdtree.kdtree import KDTree

        rows, dense = model.part_slices[part], model.dense_parts.get(part)
        points = np.ascontiguousarray((model.mean if dense else model.template_points)[rows])
        vertices = dense.mean if dense else model.template[part].vertices
        count = min(_INTERPOLATION_POINT_COUNT, len(points))
        squared, neighbours = KDTree(points).query(vertices, count, sqr_dists=True)
        squared = squared.reshape(-1, count)
        weights = 1 / (squared + 1e-12 * (squared.max() or 1))
        self._weights = weights / weights.sum(axis=1, keepdims=True)
        self._neighbours = rows.start + neighbours.reshape(-1, count)

    def add_fields(self, surface: Surface, row: int) -> Surface:
        """Return the subject's `surface` with those fields. A name in use gets a prefix."""
        if not self._keys:
            return surface
        fields = {key: self._interpolate_values(key, row) for key in self._keys}
        if "observed" in fields:
            is_missing = decode_missing_vertices(self._model, self._part, row)
            is_observed = fields["observed"] > 0.5 if is_missing is None else ~is_missing
            fields["observed"] = is_observed.astype(float)
            for key in fields.keys() - {"observed", "uncertainty"}:
                fields[key][~is_observed] = np.nan
        named = {f"shape_{k}" if k in surface.fields else k: v for k, v in fields.items()}
        return replace(surface, fields={**surface.fields, **named})

    def _interpolate_values(self, key: str, row: int) -> Floats:
        values = self._model.subject_arrays[key][row].astype(float)
        return interpolate_finite(values[self._neighbours], self._weights)


def list_point_keys(model: ShapeModel) -> list[str]:
    """Return those of POINT_KEYS that `model` has, and that are not trivial in all subjects."""
    arrays = model.subject_arrays
    is_partial = not np.all(arrays.get("observed", True)) or np.any(arrays.get("uncertainty", 0))
    return [key for key in POINT_KEYS[0 if is_partial else 2 :] if key in arrays]


def list_incomplete_rows(model: ShapeModel) -> list[int]:
    """Return the rows of the subjects that have a missing piece."""
    is_incomplete = np.zeros(len(model.ids), bool)
    for part in model.dense_parts:
        if (bits := model.subject_arrays.get(get_missing_keys(part)[0])) is not None:
            is_incomplete |= bits.any(axis=1)
    return np.flatnonzero(is_incomplete).tolist()
