"""Run the particle method directly on aligned cohorts, and measure its results."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from shapekin.api import Cohort, Problem, Subject, Surface, Team, Threads, scatter, unit
from shapekin.geometry.synthetic import make_sphere
from shapekin.methods.particles.method import Particles
from shapekin.methods.particles.options import Options

SPHERE = make_sphere(2000)


def make_subject(name, parts, landmarks=None, **covariates):
    parts = parts if isinstance(parts, dict) else {"shape": parts}
    points = np.vstack([part.at(scatter(part, 2000)) for part in parts.values()])
    centre, size = points.mean(axis=0), float(np.sqrt(points.var(axis=0).sum()))
    covariates = {key: str(value) for key, value in covariates.items()}
    return Subject(str(name), parts, centre, size, landmarks=landmarks or {}, covariates=covariates)


def make_method(subjects, counts, **options):
    subjects = [s if isinstance(s, Subject) else make_subject(n, s) for n, s in enumerate(subjects)]
    cohort = Cohort(tuple(s.id for s in subjects), tuple(subjects), subjects[len(subjects) // 2])
    counts = counts if isinstance(counts, dict) else {"shape": counts}
    return Particles(Problem(cohort, Team(len(subjects), Threads(1)), counts), Options(**options))


def run_particles(subjects, counts, **options):
    method = make_method(subjects, counts, **options)
    state = method.start(None)
    while method.step(state).fraction < 1:
        pass
    return method.result(state)


def measure_correspondence_error(shapes, points):
    """Return the mean distance of `points` (N, M, 3) from their mean, mapped to `shapes[0]`.

    Equal vertex indices define the true correspondence.
    """
    mapped = np.array([shapes[0].at(s.closest(p)) for s, p in zip(shapes, points, strict=True)])
    return np.linalg.norm(mapped - mapped.mean(axis=0), axis=2).mean()


def compute_neighbour_distances(points):
    return KDTree(points).query(points, 2)[0][:, 1]


def make_reparameterized_sphere(shift):
    """Return the unit sphere with its vertices moved tangentially towards +z."""
    return replace(SPHERE, vertices=unit(SPHERE.vertices + np.array([0, 0, shift])))


def make_polyline(points, is_closed):
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    starts = np.arange(len(points) - (not is_closed))
    return Surface(points, lines=np.column_stack([starts, (starts + 1) % len(points)]))
