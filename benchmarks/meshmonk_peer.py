"""Time whole `shapekin build` commands beside MeshMonk's registrations, in turns, on one thread.

    python benchmarks/meshmonk_peer.py MESHMONK_PYTHON TABLE... [--points M] [--subjects K]

MESHMONK_PYTHON is an interpreter with MeshMonk 0.3, which needs Python 3.12. MeshMonk gets the
typical subject, reduced to 10,000 triangles, and subjects that are already repaired, aligned and
scaled to an RMS radius of 70. It registers K of them, and its time is scaled to the whole cohort.
"""

import argparse
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from commands import make_command

from shapekin.geometry.simplify import simplify_surface
from shapekin.io.sources.discovery import find_sources
from shapekin.pipeline.stages.prepare_cohort import prepare_cohort
from shapekin.run.context import launch_run

METHODS = ("dense", "particles")
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
WORKER = """
import sys, time, meshmonk, numpy as np
data = np.load(sys.argv[1])
start = time.process_time()
meshmonk.pyramid_register(**data)
print(time.process_time() - start)
"""


def make_arguments(role, surface, subject):
    vertices = 70 * (surface.vertices - subject.centre) / subject.size
    features = np.hstack([vertices, surface.normals()]).astype(np.float32)
    return {f"{role}_features": features, f"{role}_faces": surface.faces}


def time_meshmonk(python, template_arguments, subject, directory):
    """Return the CPU seconds of one registration, or NaN if MeshMonk fails."""
    path = directory / "pair.npz"
    np.savez(path, **template_arguments, **make_arguments("target", subject.surface, subject))
    command = [python, "-I", "-c", WORKER, path]
    process = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    return np.nan if process.returncode else float(process.stdout.split()[-1])


def time_build(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = make_command("build", *arguments, "--threads", 1, "--overwrite")
    subprocess.run(command, check=True, capture_output=True, env=ENVIRONMENT)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_cohort(table, arguments, directory):
    """Return the CPU seconds of MeshMonk, and the median of each of METHODS."""
    cohort = launch_run(lambda run: prepare_cohort(find_sources(table), run)).cohort
    reduced = simplify_surface(cohort.typical.surface, 5000)
    template_arguments = make_arguments("floating", reduced, cohort.typical)
    others = [subject for subject in cohort.subjects if subject.id != cohort.typical.id]
    options = "--points", arguments.points, "-o", directory / "model.h5"
    rows = [
        [time_meshmonk(arguments.python, template_arguments, others[index], directory)]
        + [time_build(table, "--method", method, *options) for method in METHODS]
        for index in np.linspace(0, len(others) - 1, arguments.subjects).astype(int)
    ]
    return len(cohort.ids) * np.mean(rows, axis=0)[0], np.median(rows, axis=0)[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--points", type=int, default=512)
    parser.add_argument("--subjects", type=int, default=3)
    arguments = parser.parse_args()
    print("| Cohort | MeshMonk, s |", *(f"`{method}`, s | Speed-up |" for method in METHODS))
    for table in arguments.tables:
        with tempfile.TemporaryDirectory() as directory:
            peer_seconds, seconds = measure_cohort(table, arguments, Path(directory))
        cells = (f"{value:.2f} | {peer_seconds / value:.0f} |" for value in seconds)
        print(f"| {table.parent.name} | {peer_seconds:.0f} |", *cells, flush=True)


if __name__ == "__main__":
    main()
