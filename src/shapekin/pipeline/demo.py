"""A complete study on generated ellipsoids, half of which have a bump."""

from collections.abc import Iterator
from pathlib import Path

from shapekin.analysis.clustering import cluster
from shapekin.errors import InputError
from shapekin.geometry.ellipsoids import ellipsoids
from shapekin.io.atomic import check_writable
from shapekin.io.exports.meshes import write_mesh
from shapekin.io.tables.writer import format_csv
from shapekin.pipeline.build import build
from shapekin.reporting.page import report

_METHODS = ("particles", "em")


def run_demo(directory: Path, overwrite: bool) -> Iterator[str]:
    """Write the cohort into `directory`, model it with both methods, and yield summary lines.

    The files of an earlier demo are kept unless `overwrite`.
    """
    table, report_path = directory / "subjects.csv", directory / "report.html"
    shapes, has_bump = ellipsoids(meshes=True, noise=0.1, distortion=0.03)
    file_names = [f"shapes/ellipsoid_{number:02}.ply" for number in range(len(shapes))]
    groups = ["yes" if bump else "no" for bump in has_bump]
    content = format_csv([["file", "bump"], *zip(file_names, groups, strict=True)]).encode()
    if table.is_file() and table.read_bytes() != content:
        raise InputError(f"{table}: already exists, and is not the demo's; give another directory")
    if overwrite or not all((directory / name).exists() for name in [table.name, *file_names]):
        check_writable([table, *(directory / name for name in file_names)], overwrite)
        for name, shape in zip(file_names, shapes, strict=True):
            write_mesh(directory / name, shape)
        table.write_bytes(content)
    yield f"{table}: {len(shapes)} ellipsoids, half of them with a bump"

    models = {}
    for method in _METHODS:
        out = directory / f"{method}.h5"
        models[method] = build(
            table, method=method, points=512, align="affine", out=out, overwrite=overwrite,
            progress=True,
        )  # fmt: skip
        clustering = cluster(models[method], 2, against="bump")
        yield f"{out}: two clusters find the bump with a Rand index of {clustering.rand_index:.2f}"
    if overwrite or not report_path.exists():
        title = "Ellipsoids with and without a bump"
        report(models["em"], report_path, title=title, by="bump", overwrite=overwrite)
    yield f"{report_path}: open this in a browser"
