"""Figures of the contrasts of a comparison, on the mean shape."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from shapekin.analysis.comparison_result import SIGNIFICANCE_LEVEL, Comparison, ContrastMap
from shapekin.geometry.surface import Surface
from shapekin.parallel.partition import partition_range
from shapekin.reporting.content import compute_view_transform
from shapekin.reporting.image_files import NamedFigure
from shapekin.reporting.shape_panels import (
    BACK,
    FRONT,
    ColourScale,
    Panel,
    Section,
    choose_column_count,
    choose_views,
    draw_sections,
)

_MAX_CONTRASTS_PER_FIGURE = 4
_EXPLORATORY_NOTE = (
    "Exploratory test: the column was chosen automatically, and p is not corrected across columns"
)


def list_map_figures(
    comparison: Comparison, *, is_exploratory: bool = False
) -> Iterator[NamedFigure]:
    """Yield figures of all contrasts on the tested mean, with one colour scale."""
    model, mean = comparison.model, comparison.model.surface()
    maps = comparison.interpolate_maps(model, mean)
    mean = mean.transformed(compute_view_transform(model.mean))
    views = [mean.transformed(rotation) for rotation in choose_views(mean, (FRONT, BACK))]
    quantity = f"Difference in {comparison.field}" if comparison.field else "Outward displacement"
    scale = ColourScale.from_signed_values(
        np.array(list(comparison.displacement.values())),
        f"{quantity} ({comparison.format_map_unit()})",
    )

    def draw_contrasts(names: Sequence[str], page_label: str) -> Figure:
        heading = [_format_title(comparison) + page_label, *[_EXPLORATORY_NOTE] * is_exploratory]
        sections = [_make_section(comparison, name, maps[name], views, scale) for name in names]
        column_count = choose_column_count(sections[0].panels) if len(maps) > 1 else 2
        return draw_sections([Section(heading), *sections, Section(scale=scale)], column_count)

    name = " ".join(filter(None, ["map", comparison.by, comparison.field, comparison.part]))
    pages = partition_range(len(maps), -(-len(maps) // _MAX_CONTRASTS_PER_FIGURE))
    for number, page in enumerate(pages, 1):
        page_label = f" (figure {number} of {len(pages)})" if len(pages) > 1 else ""
        draw_figure = partial(draw_contrasts, list(maps)[page.start : page.stop], page_label)
        yield f"{name} {number}" if number > 1 else name, draw_figure


def _format_title(comparison: Comparison) -> str:
    scope = comparison.summary().get("scope")
    return (
        f"{comparison.by}{f' ({scope})' if scope else ''}: p = {comparison.p_value:.2g}, "
        f"{comparison.subjects} subjects"
        + ("" if comparison.field else f", alignment: {comparison.align}")
    )


def _make_section(
    comparison: Comparison,
    name: str,
    contrast_map: ContrastMap,
    views: Sequence[Surface],
    scale: ColourScale,
) -> Section:
    """Return one contrast in each of `views`: at all points, and at the significant ones."""
    values = comparison.displacement[name]
    test = f"corrected p = {contrast_map.p_value:.2g}, " if comparison.contrasts else ""
    is_significant = contrast_map.tests["p_corrected"] <= SIGNIFICANCE_LEVEL
    all_title = "Grey: not tested" if np.isnan(values).any() else "All points"
    masked_title = f"Grey: corrected p > {SIGNIFICANCE_LEVEL}"
    panels = [
        Panel(view, scale.compute_colours(vertex_values), "Opposite side" if index else title)
        for title, vertex_values in (
            (all_title, contrast_map.displacement),
            (masked_title, np.where(is_significant, contrast_map.displacement, np.nan)),
        )
        for index, view in enumerate(views)
    ]
    title = f"{name}: {test}from {np.nanmin(values):+.3g} to {np.nanmax(values):+.3g}"
    return Section([title, comparison.describe_map(name)], panels)
