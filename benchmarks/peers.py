"""The particles and EM methods, compared with registering a template to each subject by rustcpd.

python benchmarks/peers.py [INPUT]

All run on the same aligned cohort, at 512 points, on one thread of a warm process. Landmark
errors are reported if the subject table has landmarks.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
import rustcpd
from commands import clear_vector_registers

import shapekin
from shapekin import api
from shapekin.geometry.sampling import even_spots
from shapekin.geometry.synthetic import bones
from shapekin.io.sources.discovery import find_sources
from shapekin.pipeline.config.build_config import BuildArguments
from shapekin.pipeline.stages.prepare_cohort import prepare_cohort
from shapekin.pipeline.stages.run_methods import run_methods
from shapekin.run.context import launch_run

POINT_COUNT = 512


@dataclass(frozen=True)
class Options:
    k: int = api.option(16, "Neighbours in the E-step.")
    samples: int = api.option(4, "Target points per template point.")
    beta: float = api.option(2.0, "The width of the deformation's kernel.")


class Rustcpd(api.Method[Options]):
    """Rigid and then deformable coherent point drift."""

    name = "rustcpd"
    options_type = Options

    def start(self, points):
        return api.State({"points": np.zeros((len(self.problem.cohort.subjects), POINT_COUNT, 3))})

    def step(self, state):
        cohort, options = self.problem.cohort, self.options
        source = cohort.typical.surface.at(even_spots(cohort.typical.surface, POINT_COUNT))
        settings = {"normalize": True, "parallel": False, "single_precision": True, "k": options.k}
        for row, subject in enumerate(cohort.subjects):
            target = subject.surface.at(api.scatter(subject.surface, options.samples * POINT_COUNT))
            clear_vector_registers()
            aligned = rustcpd.register_rigid(target, source, **settings).points
            clear_vector_registers()
            deformed = rustcpd.register_deformable(
                target,
                aligned,
                beta=options.beta,
                low_rank=100,
                low_rank_method="cholesky",
                **settings,
            )
            state.subjects["points"][row] = subject.surface.project(deformed.points)
        return api.Progress(1, 0)

    def result(self, state):
        return api.Correspondence(state.subjects["points"])


def measure_cpu_time(study, config) -> float:
    (method_type, options), start_time = config.chain[0], time.process_time()
    method = method_type(api.Problem(study.cohort, study.team, {"shape": POINT_COUNT}), options)
    state = method.start(None)
    while method.step(state).fraction < 1:
        pass
    method.result(state)
    return time.process_time() - start_time


def main(context) -> None:
    shapekin.register(Rustcpd)
    study = prepare_cohort(find_sources(sys.argv[1] if sys.argv[1:] else bones(20)), context)
    rustcpd_settings = [{}, {"beta": 1}, {"k": 46}, {"k": 46, "beta": 1}]
    entries = [("particles", {}), ("em", {})]
    entries += [("rustcpd", settings) for settings in rustcpd_settings]
    configs = [
        BuildArguments(name, POINT_COUNT, options=settings).make_config()
        for name, settings in entries
    ]
    models = [run_methods(study, config, context) for config in configs]
    # Interleave the repetitions, so that drift in machine speed affects all methods equally.
    repetitions = [[measure_cpu_time(study, config) for config in configs] for _ in range(3)]
    times = np.median(repetitions, axis=0)
    print(f"{'':34} CPU s  speed-up over rustcpd's fastest  landmark error")
    for (name, settings), model, seconds in zip(entries, models, times, strict=True):
        error = shapekin.evaluate(model, threads=1).landmark_error
        speedup = times[2:].min() / seconds
        print(f"{name:10}{settings!s:24}{seconds:6.2f}{speedup:33.1f}{error:16.2f}")


if __name__ == "__main__":
    launch_run(main, threads=1)
