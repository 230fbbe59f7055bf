from pathlib import Path
from typing import Any

import click

import shapekin
from shapekin.cli import arguments


@click.command()
@arguments.model
@arguments.out_option("REPORT.html", "The output HTML file.", required=False)
@click.option(
    "--figures", type=Path, metavar="DIR", help="Write PNG and SVG figures to this directory."
)
@click.option(
    "--by",
    multiple=True,
    metavar="TERM",
    help="Test and map this term: a column, a:b or log(a). Default: the first few covariates.",
)
@arguments.comparison_scope
@arguments.comparison
@arguments.resampling
@arguments.single_option(
    "--measures", type=Path, metavar="MEASURES.csv", help="Show the measurements that it defines."
)
@arguments.threads
@arguments.overwrite
def report(path: Path, out: Path | None, figures: Path | None, **keywords: Any) -> None:
    """Write an offline HTML report of a model, or figures for a paper."""
    written_paths = shapekin.report(path, out, figures=figures, title=path.stem, **keywords)
    if out:
        print(f"{out}: {out.stat().st_size / 1e6:.1f} MB")
    if figures:
        print(f"{figures}: {len(written_paths) - bool(out)} files")
