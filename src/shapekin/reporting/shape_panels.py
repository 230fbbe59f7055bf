"""Figures of shaded shapes in rows of panels, with headings and colour bars, that fit a page."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, TriMesh
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.tri import Triangulation

from shapekin.arrays import Floats
from shapekin.geometry.surface import Surface, unit
from shapekin.reporting.content import DIVERGING_COLOURS, MISSING_COLOUR

FRONT, BACK = np.eye(4), np.diag([1.0, -1, -1, 1])
TOP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
BOTTOM = BACK @ TOP

_DIVERGING_COLOUR_MAP = LinearSegmentedColormap.from_list("signed", DIVERGING_COLOURS)
_EXTENDS = ("neither", "min", "max", "both")
# Lengths are in inches. The largest figure has about the proportions of a page's text area.
_WIDTH, _MAX_HEIGHT = 9.0, 12.0
_MARGIN, _LINE_HEIGHT, _BAR_WIDTH, _BAR_HEIGHT = 0.12, 0.17, 3.6, 0.12
_MAX_PANEL_HEIGHT = 4.0
_MAX_LINE_COUNT = 4
_MAX_ELONGATED_ASPECT_RATIO = 0.4


@dataclass(frozen=True, eq=False)
class ColourScale:
    """Colours for the values from `low` to `high`. NaN is grey."""

    low: float
    high: float
    label: str
    colour_map: Colormap | str = "viridis"
    extend: str = "neither"
    """The ends beyond which there are values. The colour bar has an arrow there."""

    @classmethod
    def from_signed_values(
        cls, values: Floats, label: str, limit: float | None = None
    ) -> ColourScale:
        """Return a diverging scale up to ±`limit`, by default the largest magnitude in `values`."""
        finite = values[np.isfinite(values)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        limit = limit or max(-low, high) or 1.0
        extend = _EXTENDS[(low < -limit) + 2 * (high > limit)]
        if extend != "neither":
            label += f"; colours are clipped at ±{limit:g}"
        return cls(-limit, limit, label, _DIVERGING_COLOUR_MAP, extend)

    def make_mappable(self) -> ScalarMappable:
        return ScalarMappable(Normalize(self.low, self.high), self.colour_map)

    def compute_colours(self, values: Floats) -> Floats:
        """Return RGB (V, 3) for `values` (V,)."""
        colours = self.make_mappable().to_rgba(values)[:, :3]
        return np.where(np.isnan(values)[:, None], to_rgb(MISSING_COLOUR), colours)


class Panel(NamedTuple):
    """A `shape` as seen from +z, with RGB `colours` (V, 3) or (3,)."""

    shape: Surface
    colours: Floats
    title: str = ""


class Section(NamedTuple):
    """`panels` below the paragraphs of `heading`, of which the first is bold, and above a bar."""

    heading: Sequence[str] = ()
    panels: Sequence[Panel] = ()
    scale: ColourScale | None = None


def choose_views(shape: Surface, views: Sequence[Floats]) -> Sequence[Floats]:
    """Return `views`, or only the first if `shape` lies in a plane of constant z."""
    extents = np.ptp(shape.vertices, axis=0)
    return views if extents[2] > 1e-4 * extents.max() else views[:1]


def choose_column_count(panels: Sequence[Panel]) -> int:
    """Return the column count for up to four `panels`, of which elongated ones get more width."""
    width, height = np.ptp(_compute_bounds(panels), axis=0)
    return min(len(panels), 2 if height < _MAX_ELONGATED_ASPECT_RATIO * width else 4)


def draw_sections(sections: Sequence[Section], column_count: int) -> Figure:
    """Draw `sections` from top to bottom, with all panels at one scale."""
    bounds = _compute_bounds([panel for section in sections for panel in section.panels])
    # The positions are computed here: a layout engine would render every mesh twice.
    figure = Figure((_WIDTH, _MAX_HEIGHT))
    figure.set_layout_engine("none")
    panel_width = (_WIDTH - 2 * _MARGIN) / column_count
    rows = [row for section in sections for row in _list_rows(section, column_count)]
    text_height = _MARGIN + sum(map(_measure_text_height, rows))
    panel_row_count = sum(isinstance(row, list) for row in rows)
    width, height = np.ptp(bounds, axis=0)
    panel_height = min(
        min(height / width, 0.9) * panel_width,
        _MAX_PANEL_HEIGHT,
        max(_MAX_HEIGHT - text_height, 2.0) / panel_row_count,
    )
    figure_height = text_height + panel_row_count * panel_height
    figure.set_figheight(figure_height)

    def add_axes(left: float, top: float, width: float, height: float) -> Axes:
        x, y = left / _WIDTH, 1 - (top + height) / figure_height
        return figure.add_axes((x, y, width / _WIDTH, height / figure_height))

    top = 0.0
    for row in rows:
        if isinstance(row, _Paragraph):
            y = 1 - (top + _MARGIN * row.is_bold) / figure_height
            figure.text(0.5, y, row.text, ha="center", va="top", font=_get_font(row.is_bold))
        elif isinstance(row, ColourScale):
            axes = add_axes((_WIDTH - _BAR_WIDTH) / 2, top + _MARGIN, _BAR_WIDTH, _BAR_HEIGHT)
            figure.colorbar(
                row.make_mappable(), axes, orientation="horizontal", extend=row.extend
            ).set_label(_wrap_text(row.label, _WIDTH))
        top += _measure_text_height(row)
        if isinstance(row, list):
            for column, panel in enumerate(row):
                axes = add_axes(_MARGIN + column * panel_width, top, panel_width, panel_height)
                axes.set(xlim=bounds[:, 0], ylim=bounds[:, 1], aspect="equal")
                axes.set_axis_off()
                axes.set_title(panel.title, font=_get_font(), pad=2, y=1)
                _draw_surface(axes, panel.shape, panel.colours)
            top += panel_height
    return figure


class _Paragraph(NamedTuple):
    text: str
    is_bold: bool


type _Row = _Paragraph | list[Panel] | ColourScale


def _list_rows(section: Section, column_count: int) -> list[_Row]:
    """Return the contents of `section` from top to bottom, with their text wrapped."""
    rows: list[_Row] = [
        _Paragraph(_wrap_text(text, _WIDTH, index == 0), index == 0)
        for index, text in enumerate(section.heading)
    ]
    panels = [
        panel._replace(title=_wrap_text(panel.title, _WIDTH / column_count))
        for panel in section.panels
    ]
    rows += [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    return [*rows, section.scale] if section.scale else rows


def _measure_text_height(row: _Row) -> float:
    """Return the height of `row` without its shapes."""
    if isinstance(row, _Paragraph):
        return _LINE_HEIGHT * len(row.text.splitlines()) + _MARGIN * row.is_bold
    if isinstance(row, ColourScale):  # the bar, its ticks and its label
        line_count = 1.3 + len(_wrap_text(row.label, _WIDTH).splitlines())
        return _MARGIN + _BAR_HEIGHT + _LINE_HEIGHT * line_count
    return _LINE_HEIGHT * max(len(panel.title.splitlines()) for panel in row) + 0.08


def _wrap_text(text: str, width: float, is_bold: bool = False) -> str:
    """Break `text` into lines that fit `width`. Matplotlib's wrapping would parse "$" as math."""
    # SVG cannot hold control characters.
    text = "".join(character if character.isprintable() else " " for character in text)
    font, line_length = _get_font(is_bold), int(20 * width)

    def measure_width(line: str) -> float:
        return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] / 72

    while True:
        lines = textwrap.wrap(
            text, line_length, break_on_hyphens=False, max_lines=_MAX_LINE_COUNT, placeholder=" …"
        )
        if all(measure_width(line) < width - 2 * _MARGIN for line in lines):
            return "\n".join(lines)
        line_length = int(0.95 * max(map(len, lines)))


def _get_font(is_bold: bool = False) -> FontProperties:
    return FontProperties(size=9, weight="bold" if is_bold else "normal")


def _compute_bounds(panels: Sequence[Panel]) -> Floats:
    """Return the lower and upper corners (2, 2) of a rectangle that holds any of `panels`."""
    points = np.concatenate([panel.shape.vertices[:, :2] for panel in panels])
    margin = 0.02 * np.ptp(points, axis=0).max() or 1.0
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])


def _draw_surface(axes: Axes, shape: Surface, colours: Floats) -> None:
    """Draw `shape` as seen from +z, with the painter's algorithm."""
    vertices, colours = shape.vertices, np.broadcast_to(colours, shape.vertices.shape)
    if len(shape.faces):
        diffuse = np.abs(shape.normals() @ unit(np.array([-0.3, 0.45, 1.0])))[:, None]
        shaded = (colours * (0.42 + 0.58 * diffuse) + 0.08 * diffuse**30).clip(0, 1)
        faces = shape.faces[np.argsort(vertices[shape.faces, 2].sum(axis=1))]
        mesh = TriMesh(Triangulation(vertices[:, 0], vertices[:, 1], faces), facecolors=shaded)
        mesh.set_rasterized(True)
        axes.add_collection(mesh, autolim=False)
    if len(shape.lines):  # an outline keeps pale colours visible without darkening them
        segments = list(vertices[shape.lines, :2])
        for line_colours, width in (("0.25", 4.2), (colours[shape.lines].mean(axis=1), 3.2)):
            axes.add_collection(
                LineCollection(segments, colors=line_colours, linewidths=width, capstyle="round")
            )
    isolated = np.setdiff1d(np.arange(len(vertices)), np.append(shape.faces, shape.lines))
    if len(isolated := isolated[np.argsort(vertices[isolated, 2])]):
        x, y, _ = vertices[isolated].T
        axes.scatter(
            x, y, s=9, c=colours[isolated], edgecolors="0.4", linewidths=0.15, rasterized=True
        )
