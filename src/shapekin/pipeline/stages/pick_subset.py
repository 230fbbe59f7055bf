"""Select representative subjects of a cohort, independently of any benchmarked method."""

import numpy as np

from shapekin.analysis.clustering import cluster
from shapekin.arrays import Floats
from shapekin.geometry.sampling import even_spots
from shapekin.geometry.transforms import Alignment
from shapekin.model.correspondence import Correspondence
from shapekin.model.source import Source
from shapekin.pipeline.config.build_config import BuildConfig
from shapekin.pipeline.stages.prepare_cohort import PreparedCohort
from shapekin.pipeline.stages.run_methods import run_methods
from shapekin.plugins.protocol import Method, NoOptions, Progress, State
from shapekin.run.context import RunContext
from shapekin.run.loop import MethodConfig

_POINTS_PER_PART = 128
_MODE_COUNT = 16


class _NearestPoints(Method[NoOptions]):
    """Projects the typical subject's points onto each subject, which suffices for clustering."""

    name = "nearest"
    accepts = frozenset({"surface", "contour", "cloud"})

    def start(self, points: Floats | None) -> State:
        return State()

    def step(self, state: State) -> Progress:
        return Progress(1, 0)

    def result(self, state: State) -> Correspondence:
        cohort = self.problem.cohort
        seeds = {n: p.at(even_spots(p, _POINTS_PER_PART)) for n, p in cohort.typical.parts.items()}

        def project_seeds(row: int) -> Floats:
            subject = cohort.subjects[row]
            scale = subject.size / cohort.typical.size
            return np.concatenate(
                [
                    part.project(subject.centre + scale * (seeds[name] - cohort.typical.centre))
                    for name, part in subject.parts.items()
                ]
            )

        return Correspondence(np.array(self.problem.team.map(project_seeds)))


def pick_subset(
    prepared: PreparedCohort, count: int, align: Alignment, seed: int, run: RunContext
) -> list[Source]:
    """Return the subject nearest to each of `count` cluster centres, in the cohort's order."""
    points = dict.fromkeys(prepared.cohort.typical.parts, _POINTS_PER_PART)
    config = BuildConfig((MethodConfig(_NearestPoints, NoOptions()),), points, align, seed)
    model = run_methods(prepared, config, RunContext(run.threads), register_surfaces=False)
    scores = model.scores[:, :_MODE_COUNT]
    distinct_count = len(np.unique(scores, axis=0)) if scores.size else 1
    clustering = cluster(model, min(count, distinct_count), modes=_MODE_COUNT, seed=seed)
    labels = np.array(list(clustering.labels.values()))
    order = np.argsort(((scores - clustering.centres[labels]) ** 2).sum(axis=1), kind="stable")
    rows = order[np.unique(labels[order], return_index=True)[1]]
    extra_rows = np.setdiff1d(order, rows)[: count - len(rows)]  # for duplicate shapes
    return [prepared.sources[row] for row in sorted([*rows, *extra_rows])]
