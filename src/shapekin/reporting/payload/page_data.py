"""All data of a page. Subjects are in the order of `Evaluation.worst_first`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapekin.analysis.comparison_result import SIGNIFICANCE_LEVEL
from shapekin.analysis.measure_definitions import POINT_KINDS, Definition
from shapekin.analysis.measurements import PERCENTILE_LEVELS, Measurements
from shapekin.analysis.records import to_json_values
from shapekin.analysis.screening import is_fitted
from shapekin.arrays import Floats, Indices
from shapekin.model.landmark_table import LandmarkTable
from shapekin.reporting.content import (
    DIVERGING_COLOURS,
    MISSING_COLOUR,
    PALETTE,
    Colouring,
    ReportContent,
)
from shapekin.reporting.findings import MAX_PERCENTILE, is_posterior, list_findings, list_statistics
from shapekin.reporting.payload.encoding import pack_array, quantize_rows
from shapekin.reporting.payload.geometry import ControlPoints, pack_mesh, pack_modes
from shapekin.reporting.payload.group_maps import pack_comparison
from shapekin.reporting.payload.settings import tabulate_settings
from shapekin.reporting.payload.subject_shapes import pack_subject_shapes, plan_budget

_MAX_SCORE_COUNT, _MIN_SCORED_MODES = 400_000, 10


def make_page_data(
    content: ReportContent,
    notes: list[str],
    landmarks: LandmarkTable | None,
    measurements: Measurements | None,
    definitions: Sequence[Definition],
) -> dict[str, Any]:
    """Return the data that the page's scripts read. `definitions` are those of `measurements`."""
    model, evaluation = content.model, content.evaluation
    order = np.array(evaluation.worst_first, np.intp)
    budget = plan_budget(content, landmarks)
    control_points = ControlPoints(content, budget.point_count)
    scored_modes = max(_MAX_SCORE_COUNT // len(order), _MIN_SCORED_MODES)
    return to_json_values(
        {
            "colours": {
                "palette": PALETTE,
                "diverging": DIVERGING_COLOURS,
                "missing": MISSING_COLOUR,
            },
            "units": model.units,
            "isFitted": is_fitted(model),
            "isPosterior": is_posterior(model),
            "statistics": list_statistics(content),
            "verdict": evaluation.verdict,
            "findings": list_findings(content),
            "notes": notes,
            "parts": list(model.parts.items()),
            "mesh": pack_mesh(content, control_points),
            "points": control_points.pack(),
            "modes": pack_modes(content, control_points),
            "shapes": pack_subject_shapes(content, control_points, budget, landmarks),
            "ids": [model.ids[row] for row in order],
            "reasons": list(evaluation.reasons.values()),
            "subjectNotes": [model.notes[row] for row in order] if model.notes else [],
            "metrics": {
                name: pack_array(values[order], "f4")
                for name, values in _list_metrics(content).items()
                if np.isfinite(values).any()
            },
            "scores": quantize_rows(
                (model.scores / model.std)[order, :scored_modes].T, "i2"
            ).pack(),
            "colourings": [
                replace(colouring, values=[colouring.values[row] for row in order])
                for colouring in _list_colourings(content)
                if len(model.std) or measurements  # the sections that plot them
            ],
            "significanceLevel": SIGNIFICANCE_LEVEL,
            "isExploratory": content.is_exploratory,
            "comparisons": [pack_comparison(result, model) for result in content.comparisons],
            "measurements": measurements and _pack_measurements(measurements, definitions, order),
            "landmarkErrors": list(evaluation.landmarks.items()),
            "landmarkNotes": landmarks.notes if landmarks else [],
            "charts": content.make_charts(),
            "hasOwnModes": _has_own_modes(content),
            "settings": list(tabulate_settings(model).items()),
        }
    )


def _list_metrics(content: ReportContent) -> Mapping[str, Floats]:
    """Return the columns (N,) of the subject table."""
    arrays = content.model.subject_arrays
    metrics = dict(content.evaluation.subjects)
    if "percentile" in arrays:
        metrics["percentile"] = np.minimum(arrays["percentile"], MAX_PERCENTILE)
    if "missing_volume" in arrays:
        metrics["missing_volume"] = arrays["missing_volume"]
    if "observed" in arrays and not arrays["observed"].all():
        metrics["observed"] = 100 * arrays["observed"].mean(axis=1)
    return metrics


def _list_colourings(content: ReportContent) -> list[Colouring]:
    """Omit the default colouring by size if any is that of a fragment, not of its completion."""
    colourings = content.make_colourings()
    if np.all(content.model.subject_arrays.get("observed", True)):
        return colourings
    return [colouring for colouring in colourings if colouring.name in content.requested_columns]


def _has_own_modes(content: ReportContent) -> bool:
    """Return whether a method supplied modes that differ from the PCA of `evaluate`."""
    pairs = zip(content.model.std**2, content.evaluation.eigenvalues[:3], strict=False)
    return not is_fitted(content.model) and any(abs(own / pca - 1) > 1e-4 for own, pca in pairs)


def _pack_measurements(
    measurements: Measurements, definitions: Sequence[Definition], order: Indices
) -> dict[str, Any]:
    length = measurements.units or "input units"
    units = {"angle": "degrees", "area": f"{length}²", "volume": f"{length}³"}
    # A point and a column may have the same name.
    kinds = {name: kind for name, kind, _ in definitions if kind not in POINT_KINDS}
    percentiles = measurements.compute_percentiles()
    return {
        "levels": PERCENTILE_LEVELS,
        "notes": measurements.notes,
        "columns": [
            {
                "name": name,
                "unit": units.get(kinds[name], length),
                "values": pack_array(values[order], "f4"),
                "percentiles": percentiles[name],
            }
            for name, values in measurements.values.items()
        ],
    }
