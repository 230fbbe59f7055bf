from pathlib import Path
from typing import Any

import click

from shapekin.cli import arguments
from shapekin.cli.long_runs import run_and_summarise


@click.command()
@arguments.model
@arguments.inputs
@arguments.out_option("FITTED.h5")
@click.option("--partial", is_flag=True, help="Complete fragments, missing parts or landmarks.")
@click.option(
    "--adjust", multiple=True, metavar="COLUMN", help="Compare with the normal for this covariate."
)
@arguments.single_option(
    "--shard", metavar="I/N", help="Fit only shard I of N. I may count from 0 or 1."
)
@arguments.mirror_option(None, "the model's")
@arguments.labels
@arguments.long_run
def fit(path: Path, inputs: tuple[Path, ...], **keywords: Any) -> None:
    """Fit a model to new shapes. Labels and parts default to the model's."""
    run_and_summarise("fit", path, inputs, **keywords)
