"""One figure for each subject of a fitted file: its deviation, and its reconstructed region."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from shapekin.analysis.comparison_result import compute_vertex_weights
from shapekin.analysis.frames import compute_rigid_poses
from shapekin.arrays import Floats
from shapekin.geometry.surface import Surface
from shapekin.model.fields import interpolate_finite
from shapekin.model.shape_model import ShapeModel
from shapekin.reporting.content import MISSING_COLOUR, PALETTE, compute_view_transform
from shapekin.reporting.image_files import NamedFigure
from shapekin.reporting.shape_panels import (
    BACK,
    BOTTOM,
    FRONT,
    TOP,
    ColourScale,
    Panel,
    Section,
    choose_column_count,
    choose_views,
    draw_sections,
)

MAX_SUBJECT_FIGURES = 100

_DEVIATION_LIMIT = 4.0
"""One scale, in standard deviations, makes subjects comparable, and leaves a typical one pale."""


def find_drawable_rows(model: ShapeModel) -> list[int]:
    """Return the rows of the subjects that have a deviation map or an unobserved point."""
    arrays, is_drawable = model.subject_arrays, np.zeros(len(model.ids), bool)
    if "deviation" in arrays:
        is_drawable |= np.isfinite(arrays["deviation"]).any(axis=1)
    if "observed" in arrays:
        is_drawable |= ~arrays["observed"].all(axis=1)
    return np.flatnonzero(is_drawable).tolist()


def list_subject_figures(model: ShapeModel, suspects: Sequence[str]) -> Iterator[NamedFigure]:
    """Yield up to `MAX_SUBJECT_FIGURES`: of `suspects` in order, then by descending percentile."""
    ranks = {subject_id: rank for rank, subject_id in enumerate(suspects)}
    percentiles = np.nan_to_num(model.subject_arrays.get("percentile", np.zeros(len(model.ids))))
    rows = sorted(
        find_drawable_rows(model),
        key=lambda row: (ranks.get(model.ids[row], len(ranks)), -percentiles[row]),
    )
    # The mean has the vertices of every registered surface, so its weights serve all subjects.
    neighbours, weights = compute_vertex_weights(model, model.surface())

    def interpolate_values(values: Floats) -> Floats:
        return interpolate_finite(values[neighbours], weights)

    for row in rows[:MAX_SUBJECT_FIGURES]:
        draw_figure = partial(_draw_subject, model, row, ranks, interpolate_values)
        yield f"subject {model.ids[row]}", draw_figure


def _draw_subject(
    model: ShapeModel,
    row: int,
    suspects: Collection[str],
    interpolate_values: Callable[[Floats], Floats],
) -> Figure:
    def get_row(name: str) -> Floats:
        return np.asarray(
            model.subject_arrays[name][row] if name in model.subject_arrays else np.nan
        )

    title = model.ids[row] + (" (suspect)" if model.ids[row] in suspects else "")
    if np.isfinite(percentile := get_row("percentile")):
        title += f": atypicality percentile {percentile:.1f}"
    views, sections = _make_views(model, row), [Section([title])]

    def add_section(heading: list[str], colours: Floats, scale: ColourScale | None) -> None:
        sections.append(Section(heading, [Panel(view, colours) for view in views], scale))

    if np.isfinite(deviation := get_row("deviation")).any():
        label = "Deviation (standard deviations)"
        scale = ColourScale.from_signed_values(deviation, label, _DEVIATION_LIMIT)
        heading = [
            f"Deviation: from {np.nanmin(deviation):+.1f} to {np.nanmax(deviation):+.1f}",
            "red: the subject lies further out than the model expects, in standard deviations"
            + ("; grey: not observed" if np.isnan(deviation).any() else ""),
        ]
        add_section(heading, scale.compute_colours(interpolate_values(deviation)), scale)
    if (is_predicted := get_row("observed") == 0).any():
        title = f"Reconstruction: {is_predicted.sum()} of {len(is_predicted)} points"
        if np.isfinite(volume := get_row("missing_volume")):
            unit = f"{model.units}³" if model.units else "cubic input units"
            title += f", missing volume {volume:{',.0f' if volume >= 100 else '.3g'}} {unit}"
        uncertainty = np.where(is_predicted, get_row("uncertainty"), np.nan)
        if np.isfinite(uncertainty).any():
            label = f"Uncertainty ({model.units or 'input units'})"
            scale = ColourScale(0, float(np.nanmax(uncertainty)) or 1.0, label)
            colours = scale.compute_colours(interpolate_values(uncertainty))
            add_section([title, "colour: predicted by the model; grey: observed"], colours, scale)
        else:
            is_blue = interpolate_values(is_predicted.astype(float))[:, None] > 0.5
            colours = np.where(is_blue, to_rgb(PALETTE[0]), to_rgb(MISSING_COLOUR))
            add_section([title, "blue: predicted by the model; grey: observed"], colours, None)
    return draw_sections(sections, choose_column_count(sections[1].panels))


def _make_views(model: ShapeModel, row: int) -> list[Surface]:
    """Return the subject from four sides, oriented as the mean but never mirrored."""
    pose = compute_view_transform(model.mean) @ compute_rigid_poses(model, np.array([row]))[0]
    pose[0] *= np.sign(np.linalg.det(pose))
    surface = model.get_registered_surface(model.ids[row]).transformed(pose)
    rotations = choose_views(surface, (FRONT, BACK, TOP, BOTTOM))
    return [surface.transformed(rotation) for rotation in rotations]
