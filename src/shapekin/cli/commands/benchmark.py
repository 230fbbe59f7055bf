import json
import sys
from pathlib import Path
from typing import Any

import click

import shapekin
from shapekin.cli import arguments


@click.command()
@arguments.inputs
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME[,NAME]",
    help="A method or chain; repeatable. Default: all that accept the shapes.",
)
@click.option("--subset", type=int, metavar="N", help="Use N subjects, selected by clustering.")
@arguments.config
@arguments.labels
@arguments.threads
@arguments.as_json
def benchmark(inputs: tuple[Path, ...], as_json: bool, **keywords: Any) -> None:
    """Compare methods' run time and quality. All run on the same prepared cohort."""
    result = shapekin.benchmark(inputs, progress=True, **keywords)
    print(json.dumps(result.record()) if as_json else result)
    if keywords["subset"] and not as_json:
        print(f"subjects: {', '.join(result.ids)}")
    if result.failures:
        sys.exit(1)
