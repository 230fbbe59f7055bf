"""The reasons to doubt a fitted subject: an atypical shape, a wrong side, or a free pose."""

from collections.abc import Callable

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.model.predictions import ANOMALIES, POSE_CONSTRAINT, SIDE_CONFLICT
from shapekin.model.shape_model import ShapeModel

_MAX_SIDE_CONFLICT = 1.2
_MIN_POSE_CONSTRAINT = 0.12

_MAX_LANDMARK_DISTANCE = 0.25
"""In radii: a landmark within this distance names a location."""

_DESCRIPTIONS = {
    "irregularity": "it is more irregular than the model's subjects",
    "proportions": "its size or proportions are unusual",
    "smoothness": "it lacks the detail of the model's subjects",
    "landmarks": "its landmarks do not fit the model; check their names, their side and their unit",
}


def screen_fitted_subjects(model: ShapeModel) -> tuple[Floats, Callable[[int], list[str]]]:
    """Return severities (3, N), and a function from a subject's row to its three reasons."""
    arrays, unknown = model.subject_arrays, np.full(len(model.ids), np.nan)
    anomalies = np.nan_to_num(arrays.get("anomaly_severities", unknown[:, None]))
    conflicts, constraints = (arrays.get(key, unknown) for key in (SIDE_CONFLICT, POSE_CONSTRAINT))

    def list_reasons(row: int) -> list[str]:
        is_atypical = anomalies[row].max() > 1
        return [
            _describe_anomaly(model, row, ANOMALIES[anomalies[row].argmax()])
            if is_atypical
            else "",
            f"it fits {conflicts[row]:.1f} times better as the other side; check its `side`",
            "its pose is uncertain, as its surface can slide or rotate on the model; give more of "
            "the shape, or landmarks",
        ]

    severities = [
        anomalies.max(axis=1),
        conflicts / _MAX_SIDE_CONFLICT,
        _MIN_POSE_CONSTRAINT / np.maximum(constraints, 0.1 * _MIN_POSE_CONSTRAINT),
    ]
    return np.array(severities), list_reasons


def _describe_anomaly(model: ShapeModel, row: int, anomaly: str) -> str:
    arrays = model.subject_arrays
    findings = [_DESCRIPTIONS[anomaly]] if anomaly in _DESCRIPTIONS else []
    if np.isfinite(scores := arrays["deviation"][row]).any():
        index = int(np.nanargmax(np.abs(scores)))
        distance = arrays["deviation_distance"][row, index]
        length = f"{abs(distance):.2g} {model.units or 'units'}"
        findings.append(
            f"{'at worst, ' * len(findings)}its surface is {length} "
            f"({abs(scores[index]):.1f} SD) too far {'in' if distance < 0 else 'out'} "
            f"{_describe_location(model, row, index)}"
        )
    percentile = min(arrays["percentile"][row], 99.9)
    return f"it is atypical, at percentile {percentile:.1f}: {'; '.join(findings)}"


def _describe_location(model: ShapeModel, row: int, index: int) -> str:
    """Name a point by its index, its local coordinates, its part, and any landmark near it."""
    coordinates = ", ".join(f"{value:.4g}" for value in model.local_points[row, index])
    text = f"at point {index} ({coordinates})"
    if len(model.parts) > 1:
        text += f" of {next(n for n, rows in model.part_slices.items() if index < rows.stop)}"
    distances = {
        name: np.linalg.norm(model.mean[index] - record["position"])
        for name, record in model.provenance.get("landmarks", {}).items()
    }
    nearest = min(distances, key=distances.__getitem__, default=None)
    is_near = nearest and distances[nearest] < _MAX_LANDMARK_DISTANCE * compute_rms_radius(
        model.mean
    )
    return f"{text}, near {nearest}" if is_near else text
