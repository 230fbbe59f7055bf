"""Time the import and export of ShapeWorks projects through the command line.

python benchmarks/projects.py [SUBJECTS]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from commands import make_command, measure_command

from shapekin.geometry.synthetic import bones
from shapekin.io.exports.meshes import write_mesh


def write_project(directory: Path, subject_count: int, vertex_count: int) -> Path:
    """Write a project of bones, each with a cutting plane and a boundary loop around its shaft."""
    rows = []
    for index, bone in enumerate(bones(subject_count, vertices=vertex_count)):
        write_mesh(directory / f"{index}.ply", bone)
        loop = bone.vertices[np.abs(bone.vertices[:, 0] + 8) < 0.2]
        loop = loop[np.argsort(np.arctan2(loop[:, 2], loop[:, 1]))]
        region = {
            "planes": [{"points": [[20, 0, 0], [20, 0, 1], [20, 1, 0]]}],
            "free_form_constraints": {
                "boundaries": [{"points": loop.tolist()}],
                "query_point": [0, 0, 11],
            },
        }
        (directory / f"{index}.json").write_text(json.dumps(region))
        rows.append({"shape_1": f"{index}.ply", "constraints_1": f"{index}.json"})
    content = {"data": rows, "optimize": {"number_of_particles": "1024"}}
    (directory / "bones.swproj").write_text(json.dumps(content))
    return directory / "bones.swproj"


with TemporaryDirectory() as directory_name:
    directory, subject_count = Path(directory_name), int(sys.argv[1]) if sys.argv[1:] else 40
    project, export_directory = write_project(directory, subject_count, 20_000), directory / "out"
    exported_project, given_flags = export_directory / "project.swproj", ["--method", "given", "-o"]
    steps = {
        "build, with regions": ["build", project, "-o", directory / "a.h5"],
        "export": ["export", directory / "a.h5", export_directory, "--format", "shapeworks"],
        "given, that project": ["build", exported_project, *given_flags, directory / "b.h5"],
        "given, the meshes": ["build", directory, *given_flags, directory / "c.h5"],
    }
    print(f"{subject_count} subjects of 20,000 vertices\n{'step':22}seconds     MB")
    for label, arguments in steps.items():
        measurement = measure_command(make_command(*arguments))
        print(f"{label:22}{measurement.seconds:7.2f}{measurement.peak_megabytes:7.0f}", flush=True)
