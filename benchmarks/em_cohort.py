"""The EM method on whole cohorts, in a warm process on one thread.

    python benchmarks/em_cohort.py [paper] [large] [subjects] [points]

paper     21 clouds of 1,000 to 1,700 points, with 20 modes and 30 iterations
large     20 clouds of 200,000 points; run it alone to see its peak memory
subjects  growth with the number of subjects
points    growth with the number of model points
"""

import argparse
import resource
import time
from functools import partial

import numpy as np

import shapekin
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones
from shapekin.geometry.transforms import compute_rms_radius
from shapekin.io.sources.discovery import find_sources
from shapekin.methods.em import EM
from shapekin.methods.em.options import Options
from shapekin.model.cohort import Cohort, Subject
from shapekin.parallel.team import Team
from shapekin.parallel.threads import Threads, open_thread_pool
from shapekin.pipeline.stages.prepare_cohort import prepare_cohort
from shapekin.plugins.protocol import Problem
from shapekin.run.context import RunContext


def print_cpu_time(label, function):
    start_time = time.process_time()
    function()
    seconds = time.process_time() - start_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{label:44}{seconds:8.2f} CPU s{peak_megabytes:8.0f} MB so far", flush=True)


def make_clouds(point_counts):
    pairs = zip(bones(len(point_counts)), point_counts, strict=True)
    return [Surface(shape.at(scatter(shape, point_count))) for shape, point_count in pairs]


def make_aligned_cohort(inputs):
    study = prepare_cohort(find_sources(inputs), RunContext(Threads(1)))
    return study.cohort, study.team


def make_unaligned_cohort(shapes):
    subjects = tuple(
        Subject(
            str(index),
            {"shape": shape},
            shape.vertices.mean(axis=0),
            float(compute_rms_radius(shape.vertices)),
        )
        for index, shape in enumerate(shapes)
    )
    cohort = Cohort(tuple(subject.id for subject in subjects), subjects, subjects[0])
    return cohort, Team(len(shapes), Threads(1))


def run_em(cohort, team, point_count):
    method = EM(Problem(cohort, team, {"shape": point_count}), Options())
    state = method.start(None)
    while method.step(state).fraction < 1:
        pass
    return method.result(state).points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=["paper", "large", "points"])
    arguments = parser.parse_args()
    shapekin.build(make_clouds([500] * 3), threads=1)  # compiles the kernels
    cohort, team = make_aligned_cohort(bones(3))
    run_em(cohort, team, 64)
    if "paper" in arguments.topics:
        small_clouds = make_clouds(np.linspace(1000, 1700, 21).astype(int))
        options = {"modes": 20, "iterations": 30}
        print_cpu_time(
            "21 small clouds, whole build",
            lambda: shapekin.build(small_clouds, options=options, threads=1),
        )
    if "large" in arguments.topics:
        large_clouds = make_clouds([200_000] * 20)
        print_cpu_time(
            "20 large clouds, whole build", lambda: shapekin.build(large_clouds, threads=1)
        )
    for subject_count in [500, 5000] if "subjects" in arguments.topics else []:
        cohort, team = make_unaligned_cohort(bones(subject_count, vertices=300))
        print_cpu_time(f"{subject_count} subjects, 128 points", partial(run_em, cohort, team, 128))
    for point_count in [1024, 10240] if "points" in arguments.topics else []:
        cohort, team = make_aligned_cohort(bones(20))
        print_cpu_time(
            f"20 subjects, {point_count} points", partial(run_em, cohort, team, point_count)
        )


if __name__ == "__main__":
    with open_thread_pool(1):
        main()
