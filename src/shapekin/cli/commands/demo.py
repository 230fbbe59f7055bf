from pathlib import Path

import click

from shapekin.cli import arguments


@click.command()
@click.argument(
    "output_directory",
    type=Path,
    default="shapekin-demo",
    metavar="[DIR]",
    help="The output directory. Default: shapekin-demo.",
)
@arguments.overwrite
def demo(output_directory: Path, overwrite: bool) -> None:
    """Build models of a synthetic cohort with both methods, and write a report."""
    from shapekin.pipeline.demo import run_demo

    for line in run_demo(output_directory, overwrite):
        print(line)
