"""The report's plots and shape views as PNG and SVG."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shapekin.geometry.transforms import apply
from shapekin.reporting.content import (
    DIVERGING_COLOURS,
    MISSING_COLOUR,
    PALETTE,
    Chart,
    Colouring,
    ReportContent,
    compute_correspondence_colours,
)
from shapekin.reporting.image_files import NamedFigure, write_images
from shapekin.reporting.map_figures import list_map_figures
from shapekin.reporting.shape_panels import (
    BACK,
    FRONT,
    TOP,
    ColourScale,
    Panel,
    Section,
    choose_views,
    draw_sections,
)

_MAX_MODES, _MAX_SUBJECTS, _MAX_SCORE_PLOTS = 4, 6, 8


def write_figures(content: ReportContent, output_directory: Path, overwrite: bool) -> list[Path]:
    """Write each figure to `output_directory` as PNG and SVG, and return the paths."""
    return write_images(_list_figures(content), output_directory, overwrite)


def _list_figures(content: ReportContent) -> Iterator[NamedFigure]:
    yield "mean", partial(_draw_mean, content)
    yield "subjects", partial(_draw_subjects, content)
    if len(content.model.std):
        yield "modes", partial(_draw_modes, content)
        colourings = content.make_colourings()[:_MAX_SCORE_PLOTS]
        for colouring in colourings:
            yield f"scores {colouring.name}", partial(_draw_scores, content, colouring)
        if not colourings:
            yield "scores", partial(_draw_scores, content, None)
    for chart in content.make_charts():
        yield chart.title, partial(_draw_chart, chart)
    for comparison in content.comparisons:
        yield from list_map_figures(comparison, is_exploratory=content.is_exploratory)


def _draw_chart(chart: Chart) -> Figure:
    figure, values = Figure((3.4, 2.7), layout="constrained"), chart.values
    axes = figure.subplots()
    marker = "o" if len(values) <= 40 else ""
    axes.plot(np.arange(len(values)) + 1, values, marker=marker, markersize=3, color=PALETTE[0])
    axes.set(title=chart.title, xlabel=chart.x, ylabel=chart.y)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _draw_scores(content: ReportContent, colouring: Colouring | None) -> Figure:
    """Plot the scores of the first two modes, or those of a single mode against the row index."""
    figure, model = Figure((4.6, 3.6), layout="constrained"), content.model
    axes, scores = figure.subplots(), model.scores / model.std
    x, y = scores[:, 0], scores[:, 1] if len(model.std) > 1 else np.arange(len(scores))
    fractions = content.compute_variance_fractions()[:2]
    labels = [f"Mode {k} ({fraction:.1%}), SD" for k, fraction in enumerate(fractions, 1)]
    axes.set(xlabel=labels[0], ylabel=[*labels, "Subject"][1])
    draw_markers = partial(axes.scatter, s=22 if len(x) < 500 else 5, linewidths=0)
    if not colouring:
        draw_markers(x, y, color=PALETTE[0])
        return figure
    values = np.array(colouring.values, object)
    has_value = np.array([value is not None for value in values])
    draw_markers(x[~has_value], y[~has_value], color=MISSING_COLOUR)
    if groups := colouring.groups:
        handles = [
            draw_markers(x[values == group], y[values == group], color=colour)
            for group, colour in zip(groups, PALETTE, strict=False)
        ]
        figure.legend(
            handles, groups, title=colouring.name, loc="outside right upper", frameon=False
        )
    else:
        markers = draw_markers(x[has_value], y[has_value], c=values[has_value].astype(float))
        figure.colorbar(markers, label=colouring.name)
    return figure


def _draw_mean(content: ReportContent) -> Figure:
    mean, colour = content.mean.transformed(content.view), np.array(to_rgb(DIVERGING_COLOURS[2]))
    panels = [
        Panel(mean.transformed(view), colour) for view in choose_views(mean, (FRONT, TOP, BACK))
    ]
    return draw_sections([Section(panels=panels)], len(panels))


def _draw_modes(content: ReportContent) -> Figure:
    model, mean = content.model, content.mean
    instances = [(k, sd) for k in range(min(len(model.std), _MAX_MODES)) for sd in (-3, 0, 3)]
    mode_scores = np.diag(model.std[:_MAX_MODES])
    shapes = content.mesh.make_instances(np.array([sd * mode_scores[k] for k, sd in instances]))
    displacements = np.array(
        [np.vecdot(shape.vertices - mean.vertices, content.normals) for shape in shapes]
    )
    label = f"Outward displacement from the mean ({model.units or 'input units'})"
    scale = ColourScale.from_signed_values(displacements, label)
    fractions = content.compute_variance_fractions()
    panels = [
        Panel(
            shape.transformed(content.view),
            scale.compute_colours(displacement),
            f"{sd:+} SD" if sd else f"Mode {k + 1} ({fractions[k]:.1%})",
        )
        for shape, displacement, (k, sd) in zip(shapes, displacements, instances, strict=True)
    ]
    return draw_sections([Section(panels=panels, scale=scale)], 3)


def _draw_subjects(content: ReportContent) -> Figure:
    """Draw the subjects with the highest severity, coloured by correspondence."""
    model, rows = content.model, np.array(content.evaluation.worst_first[:_MAX_SUBJECTS])
    vertices, points = (apply(content.view, p) for p in (content.mean.vertices, model.mean))
    colours = compute_correspondence_colours(vertices, points)
    panels = [
        Panel(
            shape.transformed(content.view),
            colours,
            model.ids[row] + (" (suspect)" if model.ids[row] in content.evaluation.reasons else ""),
        )
        for shape, row in zip(content.mesh.make_subjects(rows), rows, strict=True)
    ]
    return draw_sections([Section(panels=panels)], min(len(rows), 3))
