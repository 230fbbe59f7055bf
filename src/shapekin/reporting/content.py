"""The analysis results that the HTML page and the figures share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.comparison_result import Comparison
from shapekin.analysis.covariates import get_column, is_numeric, parse_column
from shapekin.analysis.design import DesignOptions
from shapekin.analysis.evaluation import Evaluation, evaluate
from shapekin.analysis.frames import realign_model
from shapekin.analysis.normalized_shapes import compute_mean_normals
from shapekin.analysis.screening import is_fitted
from shapekin.analysis.terms import parse_term
from shapekin.arrays import Floats
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import matrix
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.threads import open_thread_pool
from shapekin.reporting.comparisons import ComparisonPlan, InferenceOptions
from shapekin.reporting.display_mesh import DisplayMesh

PALETTE = ("#2a6f97", "#e07a2f", "#3d9970", "#b5446e", "#7b68b5", "#a68a2d", "#4fb0c6", "#7f5a46")
DIVERGING_COLOURS = ("#20558a", "#6fa8d0", "#ebe6dc", "#e8926b", "#a92c28")
"""From inward to outward displacement. The middle entry is the default surface colour."""
MISSING_COLOUR = "#b4b9bf"


@dataclass(frozen=True, eq=False)
class Colouring:
    """A column that can colour a score plot."""

    name: str
    groups: list[str] | None
    """None for a numeric column."""
    values: list[str | float | None]
    """Each subject's group or number; None where it is missing."""


@dataclass(frozen=True, eq=False)
class Chart:
    """A curve of `values` against 1, 2, 3..., and the labels of its axes."""

    title: str
    x: str
    y: str
    values: Floats


@dataclass(frozen=True, eq=False)
class ReportContent:
    """A model and the results of its analyses."""

    model: ShapeModel
    """With the requested alignment."""
    evaluation: Evaluation
    comparisons: list[Comparison]
    is_exploratory: bool
    """Whether the compared columns were chosen automatically, because `by` was empty."""
    requested_columns: tuple[str, ...]
    """The only covariates whose values may appear for single subjects."""
    mesh: DisplayMesh
    view: Floats
    """(4, 4): from the world to a frame whose x is the mean's longest axis, and z its shortest."""

    @property
    def mean(self) -> Surface:
        """The decimated mean surface."""
        return self.mesh.mean

    @cached_property
    def point_normals(self) -> Floats:
        """The normals (M, 3) at the mean's points."""
        return compute_mean_normals(self.model)

    @cached_property
    def normals(self) -> Floats:
        """The normals (V, 3) of `mean`. Clouds and contours use the nearest point's."""
        vertex_normals = self.mean.normals()
        nearest = KDTree(np.ascontiguousarray(self.model.mean)).query(self.mean.vertices)[1]
        return np.where(
            vertex_normals.any(axis=1, keepdims=True), vertex_normals, self.point_normals[nearest]
        )

    def format_length_label(self, label: str) -> str:
        """Return the `label` of an axis or a value, with the model's unit if that is known."""
        return f"{label} ({self.model.units})" if self.model.units else label

    def compute_variance_fractions(self) -> Floats:
        """Return each mode's fraction of the total variance, including that of dropped modes."""
        variances, evaluation = self.model.std**2, self.evaluation
        total_variance = variances.sum()
        if len(evaluation.eigenvalues) and not is_fitted(self.model):
            total_variance = max(
                total_variance, evaluation.eigenvalues[0] / evaluation.compactness[0]
            )
        return variances / (total_variance or 1)

    def make_colourings(self) -> list[Colouring]:
        """Return colourings for the size, and for requested columns of numbers or few groups."""
        coding = {
            factor.column: kind
            for comparison in self.comparisons
            for term, kinds in comparison.coding.items()
            for factor, kind in zip(parse_term(self.model, term), kinds.split(":"), strict=True)
        }
        has_size = "size" in self.model.subject_arrays and "size" not in self.model.covariates
        names = dict.fromkeys([*self.requested_columns, *["size"] * has_size])
        colourings = (
            _make_colouring(self.model, name, coding.get(name) == "categorical") for name in names
        )
        return list(filter(None, colourings))

    def make_charts(self) -> list[Chart]:
        """Return the non-empty charts: the three model curves, then each method's trace.

        Compactness is that of the model's own modes, so that it agrees with their labels.
        """
        evaluation = self.evaluation
        explained = 100 * np.cumsum(self.compute_variance_fractions())
        error_label, distance_label = map(
            self.format_length_label, ("Leave-one-out error", "Distance to nearest subject")
        )
        charts = [
            Chart("Compactness", "Modes", "Variance explained (%)", explained),
            Chart("Generalization", "Modes", error_label, evaluation.generalization),
            Chart("Specificity", "Modes", distance_label, evaluation.specificity),
        ]
        for method, trace in self.model.traces.items():
            charts.append(Chart(f"Optimisation ({method})", "Step", "Objective", trace))
        return [chart for chart in charts if len(chart.values)]


def gather_content(
    model: ShapeModel,
    by: Sequence[str],
    options: DesignOptions,
    align: str | None,
    threads: int | None,
    inference: InferenceOptions | None = None,
) -> ReportContent:
    """Run the analyses. If `by` is empty, compare the first few covariates that are testable."""
    aligned = realign_model(model, align)
    plan = ComparisonPlan(aligned, by, options, inference or InferenceOptions())
    evaluation = evaluate(model, align=align, threads=threads)
    with open_thread_pool(threads) as pool:
        comparisons = plan.run_tests(evaluation.reasons, pool)
    return ReportContent(
        model=aligned,
        evaluation=evaluation,
        comparisons=comparisons,
        is_exploratory=not by,
        requested_columns=tuple(
            factor.column for term in (*by, *options.adjust) for factor in parse_term(model, term)
        ),
        mesh=DisplayMesh(model, aligned, evaluation.template),
        view=compute_view_transform(aligned.mean),
    )


def _make_colouring(model: ShapeModel, name: str, is_categorical: bool) -> Colouring | None:
    cells = get_column(model, name)
    try:
        values = parse_column(name, [cell for cell in cells if cell], is_categorical)
    except InputError:
        return None
    groups = None if is_numeric(values) else np.unique(values).tolist()
    if groups is not None and not 2 <= len(groups) <= len(PALETTE):
        return None
    present_values = iter(values.tolist())
    return Colouring(name, groups, [next(present_values) if cell else None for cell in cells])


def compute_view_transform(points: Floats) -> Floats:
    """Return the transform (4, 4) onto the principal axes of `points`, signed by skewness."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
    axes = axes * np.where(((centred @ axes.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]
    axes[2] = np.cross(axes[0], axes[1])
    rotated = points @ axes.T
    return matrix(axes, -(rotated.min(axis=0) + rotated.max(axis=0)) / 2)


def compute_correspondence_colours(points: Floats, mean: Floats) -> Floats:
    """Return RGB in [0, 1] for `points` (P, 3), by position in the bounding box of `mean`.

    Both are in the view's frame.
    """
    low, extent = mean.min(axis=0), np.ptp(mean, axis=0)
    extent = np.maximum(extent, 1e-3 * extent.max() or 1)  # a planar shape's depth is only noise
    return (0.2 + 0.72 * (points - low) / extent).clip(0, 1)
