"""Time the particle method with each optional term, on one thread, without the host.

python benchmarks/particle_features.py [SUBJECTS [POINTS]]
"""

import sys
import time
from dataclasses import replace

import numpy as np

from shapekin.api import Cohort, Problem, Subject, Team
from shapekin.geometry.synthetic import bones
from shapekin.methods.particles.method import Particles
from shapekin.methods.particles.options import Options
from shapekin.parallel.threads import open_thread_pool

SETTINGS = [
    {},
    {"landmarks": "pinned"},
    {"fields": "tone"},
    {"landmark_distance": 1.0},
    {"curvature": 1.0},
    {"geodesic": True},
    {"regress": "age", "person": "person"},
]


def make_cohort(subject_count: int) -> Cohort:
    shapes, subjects = bones(subject_count, vertices=10_000), []
    for n, shape in enumerate(shapes):
        points = shape.vertices
        subject = Subject(
            str(n),
            {"shape": replace(shape, fields={"tone": shapes[0].vertices[:, 0]})},
            points.mean(axis=0),
            float(np.sqrt(points.var(axis=0).sum())),
            landmarks={str(vertex): points[vertex] for vertex in range(500, 10_000, 2000)},
            covariates={"age": str(n), "person": str(n // 2)},
        )
        subjects.append(subject)
    return Cohort(tuple(subject.id for subject in subjects), tuple(subjects), subjects[0])


def measure_seconds(cohort: Cohort, point_count: int, options: Options) -> float:
    with open_thread_pool(1) as pool:
        start_time = time.perf_counter()
        problem = Problem(cohort, Team(len(cohort.ids), pool), {"shape": point_count})
        method = Particles(problem, options)
        state = method.start(None)
        while method.step(state).fraction < 1:
            pass
        method.result(state)
        return time.perf_counter() - start_time


def main(subject_count: int = 30, point_count: int = 1024) -> None:
    cohort, warmup_cohort = make_cohort(subject_count), make_cohort(3)
    print(f"{subject_count} subjects, {point_count} points")
    for settings in SETTINGS:
        measure_seconds(warmup_cohort, 256, options := Options(**settings))  # loads the kernels
        name = " ".join(f"{key}={value}" for key, value in settings.items()) or "default"
        print(f"{name:28}{measure_seconds(cohort, point_count, options):6.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
