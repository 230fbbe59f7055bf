"""The report as one self-contained HTML file."""

import json
import os
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from shapekin.analysis.arguments import ModelLike, as_model, as_names, check_threads
from shapekin.analysis.comparison import DEFAULT_PERMUTATIONS
from shapekin.analysis.covariates import add_covariates
from shapekin.analysis.design import DesignOptions
from shapekin.analysis.landmark_consensus import list_landmark_names
from shapekin.analysis.landmark_transfer import transfer_landmarks
from shapekin.analysis.measure_definitions import parse_definitions
from shapekin.analysis.measurements import compute_measurements
from shapekin.analysis.screening import is_fitted
from shapekin.analysis.selection import as_conditions
from shapekin.errors import InputError
from shapekin.io.atomic import check_not_input, check_writable, write_atomically
from shapekin.io.paths import as_path
from shapekin.io.tables.covariate_join import Covariates
from shapekin.io.tables.measure_table import read_measure_rows
from shapekin.parallel.threads import open_thread_pool
from shapekin.reporting.comparisons import InferenceOptions
from shapekin.reporting.content import gather_content
from shapekin.reporting.payload.page_data import make_page_data

_SCRIPTS = (
    *("dom", "data", "colours", "rasterizer", "painter", "gestures", "viewer", "plots"),
    *("modes", "subject_list", "subject_scene", "subjects", "scores", "groups", "measurements"),
    *("quality", "page"),
)
"""In the order of their dependencies. They share one global scope."""


def report(
    model: ModelLike,
    out: str | os.PathLike[str] | None = None,
    *,
    figures: str | os.PathLike[str] | None = None,
    title: str = "Shape model",
    by: str | Sequence[str] = (),
    adjust: str | Sequence[str] = (),
    reference: str | Sequence[str] | None = None,
    where: Mapping[str, object] | None = None,
    field: str | None = None,
    part: str | None = None,
    person: str | None = None,
    covariates: Covariates | None = None,
    exclude: str | Sequence[str] = (),
    groups: bool = False,
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    align: str | None = None,
    permutations: int = DEFAULT_PERMUTATIONS,
    seed: int = 0,
    measures: Any = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a page to `out`, images to the directory `figures`, or both, and return the paths.

    Each term in `by` is tested and mapped as by `compare` with the same keywords. If `by` is empty,
    the first few covariates are compared. `measures` defines the page's measurements, as for
    `measure`. Subjects' covariates are embedded only for the columns in `by` and `adjust`.
    """
    if out is None and figures is None:
        raise InputError(
            "no output given; set out (-o REPORT.html), figures (--figures DIR), or both"
        )
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the name of a report must end in .html")
    if not isinstance(figures, str | os.PathLike | None):
        raise InputError(f"figures must be the path of a directory, not {figures!r}")
    if out is None and measures is not None:
        raise InputError("measures are shown only in the page; set out (-o REPORT.html)")
    check_threads(threads)
    page_paths = [] if out is None else [as_path(out)]
    check_not_input([model, covariates, measures], page_paths)
    model, join = add_covariates(as_model(model), covariates)
    notes = list(join.notes)
    if join.unmatched_ids:  # not listed, since these ids are not part of the report
        notes.append(f"rows of the covariates that are not in the model: {len(join.unmatched_ids)}")
    if is_fitted(model) and align not in (None, model.align):
        notes.append(f"with {align} alignment, the modes are those of the fitted subjects alone")
    options = DesignOptions(
        as_names(adjust),
        person,
        as_names(exclude),
        groups,
        as_names(categorical),
        as_names(numeric),
        as_names(reference),
        as_conditions(where),
    )
    inference = InferenceOptions(field, part, permutations, seed)
    landmark_names, definitions = list_landmark_names(model), []
    if measures is not None:
        definitions = parse_definitions(read_measure_rows(measures), landmark_names, model.parts)
    check_writable(page_paths, overwrite)
    with open_thread_pool(1):  # limits BLAS to one thread; the analyses open their own pools
        content = gather_content(model, as_names(by), options, align, threads, inference)
        pages = {}  # rendered first, so that an error leaves no figures behind
        for path in page_paths:
            landmarks = transfer_landmarks(model, threads=threads) if landmark_names else None
            values = compute_measurements(model, definitions, threads) if definitions else None
            data = make_page_data(content, notes, landmarks, values, definitions)
            pages[path] = _render_page(str(title), model.units, data)
        figure_paths = []
        if figures is not None:
            from shapekin.reporting.figures import write_figures

            figure_paths = write_figures(content, as_path(figures), overwrite)
        for path, html in pages.items():
            with write_atomically(path) as temporary:
                temporary.write_text(html, "utf-8", "replace")
    return page_paths + figure_paths


def _render_page(title: str, units: str | None, data: object) -> str:
    from plotly.offline import get_plotlyjs

    def read_asset(name: str) -> str:
        return (files("shapekin.reporting") / "assets" / name).read_text("utf-8")

    return Template(read_asset("page.html")).substitute(
        title=escape(title),
        units=escape(units or "the units of the input files"),
        style=read_asset("page.css"),
        # Escaping "<" keeps user text from closing the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script="\n".join(read_asset(f"{name}.js") for name in _SCRIPTS),
    )
