"""Writing Matplotlib figures to a directory, without a display."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from shapekin.io.atomic import check_writable, write_atomically

type NamedFigure = tuple[str, Callable[[], Figure]]
"""The text from which a figure's file name is made, and the function that draws it."""

_STYLE: dict[Any, Any] = {
    "axes.formatter.use_mathtext": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "text.parse_math": False,  # "$" in an id must not start mathtext
    "text.usetex": False,
}


def write_images(
    figures: Iterable[NamedFigure],
    output_directory: Path,
    overwrite: bool,
    extensions: Sequence[str] = ("png", "svg"),
) -> list[Path]:
    """Write each of `figures` in each format, or else no file at all. Return the paths."""
    stem_counts: Counter[str] = Counter()
    jobs = []
    for name, draw_figure in figures:
        stem = re.sub(r"\W+", "_", name.lower())[:60].strip("_")
        stem_counts[stem] += 1
        if stem_counts[stem] > 1:  # names may differ only in case or punctuation
            stem += f"-{stem_counts[stem]}"
        jobs.append((draw_figure, [output_directory / f"{stem}.{end}" for end in extensions]))
    all_paths = [path for _, paths in jobs for path in paths]
    check_writable(all_paths, overwrite)
    with matplotlib.rc_context(_STYLE), ExitStack() as stack:
        for draw_figure, paths in jobs:
            figure = draw_figure()
            for path in paths:
                figure.savefig(stack.enter_context(write_atomically(path)))
                figure.set_layout_engine("none")  # reuse the layout for the second format
            figure.clear()  # reference cycles would keep its meshes in memory
    return all_paths
