"""Run several methods on one prepared cohort, and measure them as `evaluate` does."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from shapekin.analysis.evaluation import evaluate
from shapekin.analysis.records import to_json_values
from shapekin.errors import InputError, ShapekinError
from shapekin.io.sources.discovery import find_sources
from shapekin.model.shape_model import ShapeModel
from shapekin.pipeline.config.build_config import (
    GIVEN,
    BuildArguments,
    BuildConfig,
    find_option_owners,
)
from shapekin.pipeline.config.point_counts import Points, check_model_size
from shapekin.pipeline.stages.pick_subset import pick_subset
from shapekin.pipeline.stages.prepare_cohort import PreparedCohort, prepare_cohort
from shapekin.pipeline.stages.run_methods import run_methods
from shapekin.plugins.readers import install_plugin_readers
from shapekin.plugins.registry import Registry
from shapekin.run.context import RunContext, launch_run

_METRICS = (
    "seconds", "landmarks", "surface", "generalization", "specificity", "compactness", "folded",
    "gap", "suspects",
)  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """By method: its metrics, with the curves evaluated at `modes`, and its model or its error."""

    ids: tuple[str, ...]
    modes: int
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    models: dict[str, ShapeModel] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """Return all fields except `models`, as JSON values."""
        return to_json_values({key: value for key, value in vars(self).items() if key != "models"})

    def __repr__(self) -> str:
        columns = [
            key for key in _METRICS if any(np.isfinite(f[key]) for f in self.figures.values())
        ]
        rows = [["method", *columns]]
        rows += [
            [name, *(f"{values[key]:.3g}" for key in columns)]
            for name, values in self.figures.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
            for name, *cells in rows
        ]
        lines += [f"{name} failed: {cause}" for name, cause in self.failures.items()]
        return "\n".join([f"{len(self.ids)} subjects, curves at mode {self.modes}", *lines])


def benchmark(
    inputs: Any,
    methods: Sequence[str] | str = (),
    *,
    points: Points | None = None,
    subset: int | None = None,
    align: str | None = None,
    label: str | int | None = None,
    parts: Mapping[str, str] | None = None,
    options: Mapping[str, object] | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Benchmark:
    """Compare methods or chains of them; by default, all that accept these shapes.

    `subset` keeps that many subjects, one from each cluster of similar shapes. An option "KEY" goes
    to every method that has it. A method that fails does not stop the others. The remaining
    arguments are those of `build`.
    """
    if subset is not None and (not isinstance(subset, int | np.integer) or subset < 3):
        raise InputError(f"a subset needs at least 3 subjects, not {subset!r}")
    requested = [methods] if isinstance(methods, str) else list(methods)
    names = requested or [name for name in Registry().load_methods() if name != GIVEN]
    configs = _make_configs(names, BuildArguments(None, points, align, options or {}, seed))
    common = configs[names[0]]  # only their methods differ
    install_plugin_readers()
    notes: list[str] = []
    sources = find_sources(inputs, label=label, parts=parts, notes=notes)
    check_model_size(common.points, min(subset or len(sources), len(sources)), sources[0].parts)
    reads = reduce(or_, (config.reads for config in configs.values()))
    prepare = partial(prepare_cohort, move=common.align != "none", reads=reads)

    def run_benchmark(run: RunContext) -> Benchmark:
        for note in notes:
            run.reporter.log(note)
        prepared = prepare(sources, run)
        if subset and subset < len(sources):
            prepared = prepare(pick_subset(prepared, subset, common.align, seed, run), run)
        subjects = prepared.cohort.subjects
        # Build the cached search structures, which the first method's time would otherwise include.
        prepared.team.map(lambda row: [(p.tree, p.twins) for p in subjects[row].parts.values()])
        warm_up_cohort = prepare(prepared.sources[:3], RunContext(run.threads))
        result = Benchmark(prepared.cohort.ids, min(max(len(subjects) // 3, 1), 10))
        for name, config in configs.items():
            if requested or prepared.kinds <= config.methods[0].accepts:
                with suppress(Exception):  # untimed compilation; an error recurs in the timed run
                    run_methods(warm_up_cohort, config, RunContext(run.threads))
                _add_run(result, name, config, prepared, run)
        return result

    return launch_run(run_benchmark, threads=threads, progress=progress)


def _make_configs(names: Sequence[str], arguments: BuildArguments) -> dict[str, BuildConfig]:
    """Return the configuration of each method or chain, with the options that apply to it."""
    configs, unused = {}, dict(arguments.options)
    for name in names:
        methods = replace(arguments, method=name, options={}).make_config().methods
        values = {}
        for key, value in arguments.options.items():
            for owner in find_option_owners(key, methods):
                values[f"{owner}.{key.rpartition('.')[2]}"] = value
                unused.pop(key, None)
        configs[name] = replace(arguments, method=name, options=values).make_config()
    if unused:  # raises the error for the unknown options
        method_names = dict.fromkeys(m.name for config in configs.values() for m in config.methods)
        replace(arguments, method=",".join(method_names), options=unused).make_config()
    return configs


def _add_run(
    result: Benchmark, name: str, config: BuildConfig, prepared: PreparedCohort, run: RunContext
) -> None:
    started = time.perf_counter()
    try:
        model = run_methods(prepared, config, run)
    except Exception as error:
        kind = "" if isinstance(error, ShapekinError) else f"{type(error).__name__}: "
        result.failures[name] = " ".join([f"{kind}{error}", *getattr(error, "__notes__", ())])
        return
    seconds = time.perf_counter() - started
    result.models[name] = model
    result.figures[name] = {
        "seconds": seconds,
        **_measure_quality(model, result.modes, run.threads.count),
    }


def _measure_quality(model: ShapeModel, modes: int, threads: int) -> dict[str, float]:
    result = evaluate(model, modes=modes, threads=threads)
    per_subject = result.subjects
    curves = {
        name: float(curve[-1]) if len(curve := getattr(result, name)[:modes]) else np.nan
        for name in ("generalization", "specificity", "compactness")
    }
    return {
        "landmarks": result.landmark_error,
        "surface": float(np.mean([per_subject["to_rebuilt"], per_subject["from_rebuilt"]])),
        **curves,
        "folded": float(per_subject["folded"].mean()),
        "gap": float(per_subject["gap"].mean()),
        "suspects": len(result.suspects),
    }
