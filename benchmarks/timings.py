"""The whole timing table: every command and Python call, on small and large generated inputs.

python benchmarks/timings.py [FILTER...]

With filters, only the rows whose label contains one of them are timed. Prints Markdown.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from commands import make_command, measure_command, write_bones

import shapekin
from shapekin.io.tables.writer import write_table

Row = tuple[str, list[object], Callable[[], object] | None]
"""A label, the command-line arguments, and the equivalent Python call if there is one."""


def write_label_maps(directory: Path, subject_count: int, size: int) -> Path:
    """Write volumes of `size`³ voxels: an organ (label 2) on a scanner table (label 1).

    The organ spans about half of each axis.
    """
    directory.mkdir()
    x, y, z = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j, -1 : 1 : size * 1j]
    for index in range(subject_count):
        z_bound = 1 - (x / (0.55 + 0.02 * index)) ** 2 - ((y - 0.4 * x * x) / 0.45) ** 2
        voxels = np.uint8(2) * ((z / 0.35) ** 2 < z_bound)
        voxels[:, :, : size // 10] = 1
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), directory / f"{index}.nii.gz")
    return directory


def write_cohort(directory: Path, subject_count: int, vertex_count: int) -> Path:
    paths = write_bones(directory, subject_count, vertex_count)
    rows = [(path.name, "ab"[index % 2]) for index, path in enumerate(paths)]
    write_table(directory / "subjects.csv", ["file", "group"], rows)
    return directory


def generate_build_rows(
    name: str, source: Path, methods: list[str], **options: object
) -> Iterator[Row]:
    flags = [flag for key, value in options.items() for flag in (f"--{key}", value)]
    for method in methods:
        model_path = source.with_name(f"{source.name}-{options.get('points', 1024)}-{method}.h5")
        arguments = ["build", source, "--method", method, *flags, "-o", model_path, "--overwrite"]
        yield (
            f"`build` {method}: {name}",
            arguments,
            partial(shapekin.build, source, method=method, **options),
        )


def generate_model_rows(name: str, path: Path, new_subjects: Path) -> Iterator[Row]:
    if not path.exists():
        source, point_count, _ = path.stem.split("-")
        shapekin.build(path.with_name(source), points=int(point_count), out=path)
    model, export_directory = shapekin.load(path), path.with_name("out")
    yield f"`info`: {name}", ["info", path], partial(shapekin.load, path)
    for format in "particles", "csv", "meshes", "statismo", "shapeworks":
        arguments = ["export", path, export_directory, "--format", format, "--overwrite"]
        yield (
            f"`export` {format}: {name}",
            arguments,
            partial(shapekin.export, model, export_directory, format, overwrite=True),
        )
    shutil.rmtree(export_directory, ignore_errors=True)
    yield f"`evaluate`: {name}", ["evaluate", path], partial(shapekin.evaluate, model)
    yield (
        f"`compare`: {name}",
        ["compare", path, "--by", "group"],
        partial(shapekin.compare, model, "group"),
    )
    yield f"`cluster`: {name}", ["cluster", path, "-k", 2], partial(shapekin.cluster, model, 2)
    html_path, fitted_path = path.with_suffix(".html"), path.with_name("fitted.h5")
    arguments = ["report", path, "-o", html_path, "--overwrite"]
    yield f"`report`: {name}", arguments, partial(shapekin.report, model, html_path, overwrite=True)
    arguments = ["fit", path, new_subjects, "-o", fitted_path, "--overwrite"]
    yield f"`fit` 3 more: {name}", arguments, partial(shapekin.fit, model, new_subjects)


def generate_rows(directory: Path) -> Iterator[Row]:
    methods, small = ["dense", "particles", "em"], write_cohort(directory / "small", 3, 2500)
    yield "`--help`", ["--help"], None
    yield "`methods`", ["methods"], None
    yield from generate_build_rows("3 subjects", small, methods)
    medium = write_cohort(directory / "medium", 20, 20_000)
    yield from generate_build_rows("20 subjects of 40,000 triangles", medium, methods)
    yield from generate_build_rows("20 subjects, 16,384 points", medium, methods, points=16_384)
    large = write_cohort(directory / "large", 200, 2500)
    yield from generate_build_rows("200 subjects", large, methods)
    dense = write_cohort(directory / "dense", 3, 500_000)
    yield from generate_build_rows("3 of a million triangles", dense, methods)
    label_maps = write_label_maps(directory / "maps", 3, 512)
    yield from generate_build_rows("3 label maps of 512³", label_maps, methods, label=2)
    yield from generate_model_rows(
        "20 subjects, 16,384 points", directory / "medium-16384-particles.h5", small
    )
    yield from generate_model_rows("200 subjects", directory / "large-1024-particles.h5", small)


def main(filters: list[str]) -> None:
    measure_command(make_command("warm"))
    print("| Task | Command, s | Peak MB | Warm Python call, s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for label, arguments, call in generate_rows(Path(directory)):
            if filters and not any(substring in label for substring in filters):
                continue
            seconds, peak_megabytes, _ = measure_command(make_command(*arguments))
            call_times = []
            for _ in range(0 if call is None else 2 if seconds < 2 else 1):
                start_time = time.perf_counter()
                call()
                call_times.append(time.perf_counter() - start_time)
            call_cell = f"{min(call_times):.2f}" if call_times else ""
            print(f"| {label} | {seconds:.2f} | {peak_megabytes:.0f} | {call_cell} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
