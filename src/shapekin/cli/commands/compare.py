import json
from pathlib import Path
from typing import Any

import click

import shapekin
from shapekin.cli import arguments
from shapekin.errors import InputError


@click.command()
@arguments.model
@arguments.single_option(
    "--by", required=True, metavar="TERM", help="The term to test: a column, a:b or log(a)."
)
@arguments.comparison_scope
@arguments.comparison
@arguments.resampling
@arguments.out_option("MAP.vtp", "Write the mean shape with per-point maps.", required=False)
@click.option(
    "--figures", type=Path, metavar="DIR", help="Write each contrast's map as PNG and SVG."
)
@arguments.threads
@arguments.overwrite
@arguments.as_json
def compare(
    path: Path,
    out: Path | None,
    figures: Path | None,
    overwrite: bool,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Test whether and where shape, or a field, depends on a group or a covariate."""
    from shapekin.io.atomic import check_not_input, check_writable, write_atomically
    from shapekin.io.exports.meshes import write_mesh
    from shapekin.io.model_file.input_signatures import check_not_model_input

    model = shapekin.load(path)
    if out:
        if out.suffix.lower() not in (".vtp", ".vtk"):
            raise InputError(f"{out}: --out must end in .vtp or .vtk, got {out.suffix!r}")
        check_not_input([path, keywords["covariates"]], [out])
        check_not_model_input(model, [out])
        check_writable([out], overwrite)
    result = shapekin.compare(model, **keywords)
    if figures:
        from shapekin.reporting.image_files import write_images
        from shapekin.reporting.map_figures import list_map_figures

        paths = write_images(list_map_figures(result), figures.expanduser(), overwrite)
        click.echo(f"{figures}: {len(paths)} files", err=True)
    if out:
        with write_atomically(out) as temporary_path:
            write_mesh(temporary_path, result.surface(), model.units)
    if as_json:
        print(json.dumps(result.record()))
        return
    for topic, text in result.summary().items():
        print(f"{topic:14}{text}")
