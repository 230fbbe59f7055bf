"""Kill builds at random times and compare the resumed results; time the overhead of resumability.

python benchmarks/resume.py [--method NAME]... [--kills 100] [--seed 0]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from commands import make_command, measure_command, write_bones

import shapekin
from shapekin.pipeline.config.manifest import RunManifest
from shapekin.pipeline.stages.result_file import begin_run
from shapekin.run.context import RunContext, launch_run
from shapekin.run.lock import read_status
from shapekin.run.work_directory import get_work_directory_path


def kill_and_resume(
    input_directory: Path, method: str, kill_count: int, rng: np.random.Generator
) -> str:
    """Kill builds `kill_count` times, and return a summary. Exit if a result differs.

    Each build saves a checkpoint after every subject and step, and resumes on one or two threads.
    """
    model_path = input_directory.with_name(f"{method}.h5")
    work_directory = get_work_directory_path(model_path)
    arguments = ["build", input_directory, "--method", method, "--points", 128, "-o", model_path]
    measure_command(make_command(*arguments))
    expected = shapekin.load(model_path).local_points.tobytes()
    arguments += ["--checkpoint-every", 0]
    stage_seconds = measure_command(make_command(*arguments, "--overwrite")).stage_seconds
    duration = sum(seconds for name, seconds in stage_seconds.items() if name != "checkpoints")
    counts, build_count = Counter[str](), 0
    while counts["kills"] < kill_count:
        model_path.unlink()
        while True:
            process = subprocess.Popen(
                make_command(*arguments, "--threads", rng.integers(1, 3)),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            while process.poll() is None and read_status(work_directory).get("pid") != process.pid:
                time.sleep(0.002)  # wait for the lock: a kill during the imports tests nothing
            timeout = rng.uniform(0, 0.6 * duration) if counts["kills"] < kill_count else None
            try:
                process.wait(timeout)
            except subprocess.TimeoutExpired:
                process.kill()
            stderr = process.communicate()[1]
            if process.returncode == 0:
                break
            if process.returncode != -9 or "damaged" in stderr:
                sys.exit(stderr)
            counts["kills"] += 1
            has_saved = model_path.exists() or any(work_directory.glob("check*"))
            counts["before the first checkpoint"] += not has_saved
            counts["during a write"] += any(model_path.parent.glob("**/.*.h5"))
        if shapekin.load(model_path).local_points.tobytes() != expected:
            sys.exit(f"{method}: the points differ after {counts['kills']} kills")
        build_count += 1
    summary = ", ".join(f"{count} {name}" for name, count in counts.items())
    return f"{summary}; all {build_count} builds identical"


def measure_fixed_overhead(model_path: Path) -> float:
    """Return the seconds that every run spends on the lock, signal handlers and manifest."""

    def run_empty_build(context: RunContext) -> None:
        with begin_run(RunManifest("build", {}, {str(i): "0" * 16 for i in range(40)}), context):
            if context.work_directory:
                context.work_directory.remove_run_files()

    def measure_run(output_path: Path | None) -> float:
        start_time = time.perf_counter()
        launch_run(run_empty_build, output_path)
        return time.perf_counter() - start_time

    return float(np.median([measure_run(model_path) - measure_run(None) for _ in range(21)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", action="append")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        overhead = measure_fixed_overhead(Path(directory, "none.h5"))
        print(f"overhead of a run that saves no checkpoint: {1000 * overhead:.1f} ms")
        input_directory = write_bones(Path(directory, "shapes"), 12, vertex_count=600)[0].parent
        for method in arguments.method or ["dense", "particles", "em"]:
            rng = np.random.default_rng(arguments.seed)
            summary = kill_and_resume(input_directory, method, arguments.kills, rng)
            print(f"{method}: {summary}", flush=True)


if __name__ == "__main__":
    main()
