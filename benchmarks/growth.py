"""Time and peak memory of `build` at ten times the subjects, and at ten times the points.

python benchmarks/growth.py [--method NAME]... [--subjects 500] [--points 1024] [--only DIMENSION]
"""

import argparse
import tempfile
from pathlib import Path

from commands import make_command, measure_command, write_bones


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", action="append")
    parser.add_argument("--subjects", type=int, default=500)
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--only", choices=["subjects", "points"])
    arguments = parser.parse_args()
    sizes = {
        "subjects": [(factor * arguments.subjects, arguments.points) for factor in (1, 10)],
        "points": [(40, factor * arguments.points) for factor in (1, 10)],
    }
    with tempfile.TemporaryDirectory() as directory:
        file_count = 40 if arguments.only == "points" else max(10 * arguments.subjects, 40)
        paths = write_bones(Path(directory, "shapes"), file_count)
        model_path = Path(directory, "model.h5")
        for method in arguments.method or ["dense", "particles", "em"]:
            build_arguments = ["build", "-o", model_path, "--overwrite", "--method", method]
            measure_command(make_command(*build_arguments, *paths[:8]))  # compiles the kernels
            for dimension in [arguments.only] if arguments.only else sizes:
                measurements = []
                for subject_count, point_count in sizes[dimension]:
                    inputs = paths[:subject_count]
                    command = make_command(*build_arguments, "--points", point_count, *inputs)
                    measurements.append(measurement := measure_command(command))
                    stages = ", ".join(
                        f"{name} {seconds:.1f}"
                        for name, seconds in measurement.stage_seconds.items()
                    )
                    print(
                        f"{method:10}{subject_count:6} subjects{point_count:6} points"
                        f"{measurement.seconds:8.1f} s{measurement.peak_megabytes:6.0f} MB"
                        f"  ({stages})",
                        flush=True,
                    )
                small, large = measurements
                print(
                    f"{method:10}10 × the {dimension}: "
                    f"{large.seconds / small.seconds:.1f} × the time, "
                    f"{large.peak_megabytes / small.peak_megabytes:.1f} × the memory"
                )


if __name__ == "__main__":
    main()
