"""Shared benchmark utilities: generated inputs, timed commands, and a CPU reset for rustcpd."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.io.exports.meshes import write_mesh


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float
    stage_seconds: dict[str, float]


def write_bones(directory: Path, subject_count: int, vertex_count: int = 2500) -> list[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    paths = [directory / f"{index:05}.ply" for index in range(subject_count)]
    for path, bone in zip(paths, bones(subject_count, vertices=vertex_count), strict=True):
        write_mesh(path, bone.transformed(draw_random_pose(rng)))
    return paths


def make_command(*arguments: object, rank_count: int = 1) -> list[str]:
    mpiexec = str(Path(sys.executable).with_name("mpiexec"))
    launcher = [mpiexec, "-n", str(rank_count)] if rank_count > 1 else []
    return [*launcher, sys.executable, "-m", "shapekin", *map(str, arguments)]


def measure_command(command: list[str]) -> Measurement:
    """Run `command` and return its wall time, peak memory and stage times. Exit if it fails."""
    # A child's peak RSS starts at its parent's RSS, so launch it from a small wrapper process.
    report = "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, time.time() - start)"
    script = "import resource, subprocess, sys, time; start = time.time(); "
    script += f"subprocess.run(sys.argv[1:], check=True); {report}"
    process = subprocess.run(
        [sys.executable, "-c", script, *command], capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(process.stderr[-2000:])
    kilobytes, seconds = process.stdout.split()[-2:]
    stages = re.findall(r"^(\w+).*: done in ([\d.]+) s$", process.stderr, re.MULTILINE)
    stage_seconds = {name: float(duration) for name, duration in stages}
    return Measurement(float(seconds), int(kilobytes) / 1000, stage_seconds)


def clear_vector_registers() -> None:
    """Reset the CPU's vector state, which some rustcpd calls leave so as to slow the next by half.

    Any wide NumPy loop resets it, as would happen in most programs. Call this before each rustcpd
    call, for a fair comparison.
    """
    np.sqrt(np.ones(256) + 1)
