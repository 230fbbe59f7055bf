import sys
from pathlib import Path

import click

import shapekin
from shapekin.cli import arguments
from shapekin.cli.long_runs import format_summary


@click.command()
@click.argument(
    "fitted", type=Path, nargs=-1, required=True, metavar="FITTED.h5...", help="Fits of one model."
)
@arguments.out_option("ALL.h5")
@click.option("--allow-incomplete", is_flag=True, help="Merge even if shards are missing.")
@arguments.overwrite
def merge(fitted: tuple[Path, ...], out: Path, allow_incomplete: bool, overwrite: bool) -> None:
    """Merge fitted files, such as the shards of a job array."""
    merged = shapekin.merge(fitted, out, allow_incomplete=allow_incomplete, overwrite=overwrite)
    if missing := merged.provenance["fit"]["missing_shards"]:
        print(f"shapekin: these shards are missing: {', '.join(missing)}", file=sys.stderr)
    print(format_summary(merged, out))
