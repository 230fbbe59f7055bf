"""Time a whole `shapekin build`, stage by stage, on one thread and on all.

python benchmarks/stages.py [INPUT] [arguments for `shapekin build`...]

Without INPUT, twenty generated bones of 20,000 vertices are built.
"""

import os
import sys
import tempfile
from pathlib import Path

from commands import make_command, measure_command, write_bones

RUN_COUNT = 3


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if not arguments or arguments[0].startswith("-"):
            write_bones(directory / "shapes", 20, 20_000)
            arguments = [str(directory / "shapes"), *arguments]
        build = ["build", *arguments, "-o", directory / "model.h5", "--overwrite", "--threads"]
        measure_command(make_command(*build, 1))  # compiles the kernels
        for row, thread_count in enumerate(sorted({1, len(os.sched_getaffinity(0))})):
            fastest = min(
                (measure_command(make_command(*build, thread_count)) for _ in range(RUN_COUNT)),
                key=lambda measurement: measurement.seconds,
            )
            remainder = fastest.seconds - sum(fastest.stage_seconds.values())
            columns = {**fastest.stage_seconds, "the rest": remainder, "total s": fastest.seconds}
            if not row:
                print("threads", *(f"{name:>10}" for name in columns), "   peak MB")
            cells = [f"{seconds:10.2f}" for seconds in columns.values()]
            print(f"{thread_count:7}", *cells, f"{fastest.peak_megabytes:10.0f}")


if __name__ == "__main__":
    main(sys.argv[1:])
