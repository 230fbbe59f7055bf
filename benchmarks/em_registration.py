"""Affine registration and model fitting compared with rustcpd, on one thread.

    python benchmarks/em_registration.py [POINTS...] [--same-points]

The target is sampled independently, with noise. With --same-points it is a noisy copy of the source
points instead. The error is the mean distance of a source point from its true position. rustcpd
uses its fastest setting whose error is within 10% of shapekin's. If none reaches that within the
time limit, its lowest error is shown, and the speed-up is a lower bound.
"""

import argparse
import time

import numpy as np
import rustcpd
from commands import clear_vector_registers
from threadpoolctl import threadpool_limits

from shapekin.geometry.emicp import register
from shapekin.geometry.poses import nearest_rotations
from shapekin.geometry.surface import Spots
from shapekin.geometry.synthetic import bones
from shapekin.geometry.transforms import apply, matrix
from shapekin.model.pca import compute_pca


def make_task(point_count, has_model, has_same_points, seed):
    """Return the source, the target, the model's arrays (or {}), and the expected result."""
    rng, shapes = np.random.default_rng(seed), bones(21, seed=seed)
    areas = shapes[0].cell_sizes()

    def draw_samples():
        cells = rng.choice(len(areas), point_count, p=areas / areas.sum())
        return Spots(cells, rng.dirichlet([1, 1, 1], point_count))

    source_samples, linear = draw_samples(), np.eye(3) + 0.1 * rng.standard_normal((3, 3))
    source, model, shape = shapes[0].at(source_samples), {}, shapes[0]
    if has_model:
        pca = compute_pca(np.array([shape.at(source_samples) for shape in shapes[:20]]))
        source, model = pca.mean, {"modes": pca.modes[:10], "std": pca.std[:10]}
        linear, shape = 1.05 * nearest_rotations(linear), shapes[20]
    pose = matrix(linear, rng.uniform(-3, 3, 3))
    target_samples = source_samples if has_same_points else draw_samples()
    target = apply(pose, shape.at(target_samples)) + rng.normal(0, 0.1, (point_count, 3))
    return source, target, model, apply(pose, shape.at(source_samples))


def register_with_shapekin(source, target, model):
    return register(source, target, "similarity" if model else "affine", **model).points


def make_rustcpd_solver(k, iterations):
    settings = {"k": k, "max_iterations": iterations, "tolerance": 1e-9}
    settings |= {"parallel": False, "single_precision": True}

    def register_with_rustcpd(source, target, model):
        clear_vector_registers()
        if not model:
            return rustcpd.register_affine(target, source, **settings).points
        modes = model["modes"].reshape(len(model["std"]), -1).T.copy()
        return rustcpd.register_atlas(target, source, modes, model["std"] ** 2, **settings).points

    return register_with_rustcpd


def measure_solver(solver, tasks):
    """Return the mean CPU seconds and the mean error of `solver` over `tasks`."""
    start_time = time.process_time()
    results = [solver(*task[:3]) for task in tasks]
    seconds = (time.process_time() - start_time) / len(tasks)
    pairs = zip(results, tasks, strict=True)
    errors = [np.linalg.norm(points - task[3], axis=1).mean() for points, task in pairs]
    return seconds, np.mean(errors)


def tune_rustcpd(tasks, max_error, time_limit):
    """Return whether a setting reached `max_error`, and the best run's seconds, error, setting."""
    successes, failures = [], []
    for k in (1, 4, 16):
        iterations, seconds = 4, 0.0
        while seconds < min([time_limit, *(run[0] for run in successes)]) and iterations < 2000:
            seconds, error = measure_solver(make_rustcpd_solver(k, iterations), tasks)
            runs = successes if error <= max_error else failures
            runs.append((seconds, error, f"{k=}, {iterations=}"))
            iterations = int(iterations * (1.3 if seconds < 0.2 else 2))
    return (True, *min(successes)) if successes else (False, *min(failures, key=lambda run: run[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", type=int, nargs="*", default=[1_500, 20_000, 200_000])
    parser.add_argument("--same-points", action="store_true")
    parser.add_argument("--task", choices=["affine", "model"])
    arguments = parser.parse_args()
    print("task     points   seconds    error | rustcpd s    error  speed-up  setting")
    for point_count in arguments.points:
        for name in [arguments.task] if arguments.task else ["affine", "model"]:
            tasks = [
                make_task(point_count, name == "model", arguments.same_points, seed)
                for seed in range(5 if point_count < 5_000 else 1)
            ]
            seconds, error = min(measure_solver(register_with_shapekin, tasks) for _ in range(3))
            time_limit = 30 * seconds if point_count < 100_000 else 6 * seconds
            is_accurate, rustcpd_seconds, rustcpd_error, setting = tune_rustcpd(
                tasks, 1.1 * error, time_limit
            )
            speedup = (
                f"{rustcpd_seconds / seconds:.1f}"
                if is_accurate
                else f"> {time_limit / seconds:.0f}"
            )
            print(
                f"{name:7}{point_count:8}{seconds:10.4f}{error:9.4f} |"
                f"{rustcpd_seconds:10.4f}{rustcpd_error:9.4f}{speedup:>10}  {setting}",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
