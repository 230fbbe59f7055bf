import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import shapekin
from shapekin.cli import arguments
from shapekin.errors import InputError

if TYPE_CHECKING:
    from shapekin.analysis.evaluation import Evaluation
    from shapekin.model.shape_model import ShapeModel

_REPORTED_MODE_COUNTS = (1, 2, 3, 5, 10, 20)
_MAX_REPORTED_SUBJECTS = 10


@click.command()
@arguments.model
@arguments.realign
@click.option("--modes", default=32, metavar="K", help="Maximum mode count (default 32).")
@click.option(
    "--figures",
    type=Path,
    metavar="DIR",
    help="For a fitted file, write each subject's deviation and reconstruction as a PNG.",
)
@arguments.threads
@arguments.overwrite
@arguments.as_json
def evaluate(
    path: Path, figures: Path | None, overwrite: bool, as_json: bool, **keywords: Any
) -> None:
    """Measure a model's quality, and list the suspect subjects."""
    model = shapekin.load(path)
    drawable_count = _count_drawable_subjects(model, path) if figures else 0
    evaluation = shapekin.evaluate(model, **keywords)
    if figures:
        from shapekin.reporting.image_files import write_images
        from shapekin.reporting.subject_figures import list_subject_figures

        subject_figures = list_subject_figures(model, evaluation.suspects)
        count = len(write_images(subject_figures, figures.expanduser(), overwrite, ["png"]))
        message = f"{figures}: figures of {count} of {len(model.ids)} subjects"
        if count < drawable_count:
            message += f"; the limit is {count}, with suspects first, then by percentile"
        elif count < len(model.ids):
            message += "; the others have no deviation map and no reconstruction"
        click.echo(message, err=True)
    if as_json:
        print(json.dumps(evaluation.record()))
        return
    if evaluation.units:
        print(f"lengths are in {evaluation.units}\n")
    _print_curves(evaluation)
    _print_subjects(evaluation)
    for name, variances in evaluation.parts.items():
        leading = ", ".join(f"{variance:.4g}" for variance in variances[:3]) or "none"
        print(f"leading variances {name} parts: {leading}")
    if math.isfinite(evaluation.landmark_error):
        error = evaluation.landmark_error
        print(f"{len(evaluation.landmarks)} landmarks: leave-one-out error {error:.3g}")
    for name, reasons in evaluation.reasons.items():
        print(f"{name}: {'; '.join(reasons)}")
    print(evaluation.verdict)


def _count_drawable_subjects(model: ShapeModel, path: Path) -> int:
    from shapekin.reporting.subject_figures import find_drawable_rows

    if not (rows := find_drawable_rows(model)):
        raise InputError(
            f"{path}: has no deviation map or reconstruction for --figures; `shapekin fit` "
            "computes those, and `shapekin report --figures DIR` draws a model"
        )
    return len(rows)


def _print_curves(evaluation: Evaluation) -> None:
    if mode_count := len(evaluation.generalization):
        print("modes  compactness  generalization  specificity")
        for k in [*(k - 1 for k in _REPORTED_MODE_COUNTS if k < mode_count), mode_count - 1]:
            errors = f"{evaluation.generalization[k]:16.4g}{evaluation.specificity[k]:13.4g}"
            print(f"{k + 1:5}{evaluation.compactness[k]:13.1%}{errors}")
        print()


def _print_subjects(evaluation: Evaluation) -> None:
    import numpy as np

    columns = {
        name: values for name, values in evaluation.subjects.items() if np.isfinite(values).any()
    }
    table = [
        (evaluation.ids[row], [values[row] for values in columns.values()])
        for row in evaluation.worst_first[:_MAX_REPORTED_SUBJECTS]
    ]
    medians = [np.nanmedian(values) for values in columns.values()]
    table.append((f"median of {len(evaluation.ids)}", medians))
    width = max(len(name) for name, _ in table)
    print("worst first".ljust(width), *(f"{name:>9}" for name in columns), sep="  ")
    for name, values in table:
        cells = (
            f"{value:{max(len(column), 9)}.3g}"
            for column, value in zip(columns, values, strict=True)
        )
        print(name.ljust(width), *cells, sep="  ")
    print()
