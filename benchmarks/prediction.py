"""The accuracy and the calibration of `fit`, on subjects that are left out of the build in turn.

    python benchmarks/prediction.py [DIRECTORY OR TABLE] [--landmarks DIRECTORY] [--folds K] [--seed S]

Each left-out subject is fitted whole, which gives its percentile and the true positions of its
points. It is then completed from a fragment, from five landmarks if it has any, and from three
shapes with a defect of known volume.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import shapekin
from shapekin.geometry.sampling import farthest_points
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.synthetic import bones
from shapekin.io.annotations.landmarks import read_subject_landmarks
from shapekin.io.sources.discovery import find_sources
from shapekin.prepare.subject import prepare_subject

INTERVAL_FACTOR = 1.96
MISSING_FRACTION, CAP_FRACTION = 0.25, 0.05
DENT_RADIUS, DENT_DEPTH = 0.3, 0.15
"""In radii of the sphere of equal area."""


def measure_heights(surface, direction, area_fraction):
    """Return the vertices' heights above the plane that cuts off `area_fraction` of the area."""
    heights = surface.vertices @ direction
    face_heights, areas = heights[surface.faces].mean(axis=1), surface.cell_sizes()
    level = np.quantile(face_heights, 1 - area_fraction, weights=areas, method="inverted_cdf")
    return heights - level


def plant_defects(surface, random):
    """Return shapes with a defect at a random location, and the volume of each."""
    direction, centre = unit(random.normal(size=3)), random.integers(len(surface.vertices))
    heights = measure_heights(surface, direction, CAP_FRACTION)
    flat = Surface(surface.vertices - np.outer(heights.clip(0), direction), surface.faces)
    opened = flat.with_faces(flat.faces[(heights[flat.faces] <= 0).any(axis=1)])
    radius = np.sqrt(surface.area / (4 * np.pi))
    distances = np.linalg.norm(surface.vertices - surface.vertices[centre], axis=1)
    depths = DENT_DEPTH * radius * (1 - (distances / (DENT_RADIUS * radius)) ** 2).clip(0)
    normal = surface.normals(smoothing=20)[centre]
    dented = Surface(surface.vertices - np.outer(depths, normal), surface.faces)
    return {
        "open cap": (opened, surface.volume - flat.volume),
        "closed cap": (flat, surface.volume - flat.volume),
        "closed dent": (dented, surface.volume - dented.volume),
    }


def score_subject(model, source, random, results):
    (part,) = prepare_subject(source).subject.parts.items()
    name, surface = part

    def fit_shape(shape, partial=True):
        parts = {name: shapekin.PartSource(shape)}
        started = time.process_time()
        fitted = shapekin.fit(
            model, [replace(source, parts=parts, landmarks=None)], partial=partial, threads=1
        )
        return fitted, time.process_time() - started

    def score_completion(task, fitted):
        points, is_missing = fitted.local_points[0], ~fitted.subject_arrays["observed"][0]
        errors = np.linalg.norm(points - whole.local_points[0], axis=1)[is_missing]
        limits = INTERVAL_FACTOR * fitted.subject_arrays["uncertainty"][0, is_missing]
        distances = np.linalg.norm(surface.project(points) - points, axis=1)[is_missing]
        results[f"{task}: distance from the surface"].append(distances.mean())
        results[f"{task}: % inside the 95% interval"].append(100 * np.mean(errors < limits))
        for f in (1.61, 1.8):
            results[f"{task}: % inside {f}"].append(100 * np.mean(errors < limits * f / 1.96))
        results[f"{task}: % suspects"].append(100 * len(shapekin.evaluate(fitted).suspects))

    whole = fit_shape(surface, partial=False)[0]
    arrays = whole.subject_arrays
    results["whole: % above the 95th percentile"].append(100 * (arrays["percentile"][0] > 95))
    results["whole: % below the 50th percentile"].append(100 * (arrays["percentile"][0] < 50))
    results["whole: % atypical"].append(100 * (np.nanmax(arrays["anomaly_severities"]) > 1))
    results["whole: % of deviations within 1.96"].append(
        100 * np.mean(np.abs(arrays["deviation"]) < INTERVAL_FACTOR)
    )
    results["whole: CPU seconds"].append(fit_shape(surface, partial=False)[1])

    heights = measure_heights(surface, unit(random.normal(size=3)), MISSING_FRACTION)
    fragment = surface.with_faces(surface.faces[(heights[surface.faces] < 0).all(axis=1)])
    score_completion("fragment", fit_shape(fragment)[0])
    results["fragment: CPU seconds"].append(fit_shape(fragment)[1])

    if len(landmarks := read_subject_landmarks(source)) >= 5:
        names = [list(landmarks)[k] for k in farthest_points(np.array([*landmarks.values()]), 5)]
        sparse = shapekin.Source(source.id, {}, source.side, {k: landmarks[k] for k in names})
        score_completion("five landmarks", shapekin.fit(model, [sparse], partial=True))

    for task, (shape, volume) in plant_defects(surface, random).items():
        error = 100 * abs(fit_shape(shape)[0].subject_arrays["missing_volume"][0] / volume - 1)
        results[f"{task}: % error of the volume"].append(error)
        results[f"{task}: % within 15%"].append(100 * (error <= 15))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="?")
    parser.add_argument("--folds", type=int, help="Default: one for each subject.")
    parser.add_argument(
        "--landmarks", type=Path, help="A directory with <id>.csv for each subject."
    )
    parser.add_argument("--method")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sources, results = find_sources(arguments.inputs or bones(12)), defaultdict(list)
    fold_count, random = arguments.folds or len(sources), np.random.default_rng(arguments.seed)
    for row, source in enumerate(sources if arguments.landmarks else ()):
        sources[row] = replace(source, landmarks=arguments.landmarks / f"{source.id}.csv")
    for fold in range(fold_count):
        training = [source for row, source in enumerate(sources) if row % fold_count != fold]
        model = shapekin.build(training, method=arguments.method)
        for source in sources[fold::fold_count]:
            score_subject(model, source, random, results)
    print(f"{len(sources)} subjects in {fold_count} folds{'mean':>27}{'median':>9}{'worst':>9}")
    for name, values in results.items():
        worst = min(values) if "inside" in name or "within" in name else max(values)
        print(f"{name:45}{np.mean(values):9.3g}{np.median(values):9.3g}{worst:9.3g}")


if __name__ == "__main__":
    main()
