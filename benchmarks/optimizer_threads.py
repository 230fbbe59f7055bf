"""Time the particle optimizer alone, in a warm process, on one thread and on two.

python benchmarks/optimizer_threads.py [INPUT] [POINTS]
"""

import sys
import time

import numpy as np

from shapekin.geometry.synthetic import bones
from shapekin.io.sources.discovery import find_sources
from shapekin.methods.particles.method import Particles
from shapekin.methods.particles.options import Options
from shapekin.parallel.team import Team
from shapekin.parallel.threads import open_thread_pool
from shapekin.pipeline.stages.prepare_cohort import prepare_cohort
from shapekin.plugins.protocol import Problem
from shapekin.run.context import launch_run


def time_optimizer(cohort, point_count: int, thread_count: int):
    with open_thread_pool(thread_count) as pool:
        start_time = time.perf_counter()
        method = Particles(
            Problem(cohort, Team(len(cohort.ids), pool), {"shape": point_count}), Options()
        )
        state = method.start(None)
        while method.step(state).fraction < 1:
            pass
        return method.result(state).points, time.perf_counter() - start_time


if __name__ == "__main__":
    sources = find_sources(sys.argv[1] if sys.argv[1:] else bones(20, vertices=20_000))
    cohort = launch_run(lambda run: prepare_cohort(sources, run).cohort, None)
    for point_count in map(int, sys.argv[2:] or (512, 1024)):
        runs = [
            [time_optimizer(cohort, point_count, thread_count) for thread_count in (1, 2)]
            for _ in range(5)
        ]
        serial, parallel = np.min([[seconds for _, seconds in pair] for pair in runs], axis=0)
        is_identical = all(np.array_equal(pair[0][0], pair[1][0]) for pair in runs)
        print(
            f"{point_count} points: {serial:.3f} s and {parallel:.3f} s, "
            f"{serial / parallel:.2f}×; identical: {is_identical}"
        )
