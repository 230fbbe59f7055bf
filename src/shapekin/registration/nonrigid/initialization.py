"""The first, coarse registration of a template: from the rigid pose alone, or from given points."""

from collections.abc import Sequence

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.geometry.transforms import apply, fit_transform
from shapekin.kernels.jit import inlined, kernel
from shapekin.kernels.lanes.quads import Quad, load_quad
from shapekin.registration.nonrigid.algebra import inner_product, pad_to_quads
from shapekin.registration.nonrigid.features import Samples, Target
from shapekin.registration.nonrigid.graph import DEGREE
from shapekin.registration.nonrigid.intrinsic import make_anchors, match_anchors
from shapekin.registration.nonrigid.iteration import Pins, Settings
from shapekin.registration.nonrigid.matching import UNMATCHED
from shapekin.registration.nonrigid.subject import Registration
from shapekin.registration.nonrigid.template import COARSE, COARSEST, FINE, FINEST, Level

_BASE = Settings(
    COARSE, 0.0, 0.0, damping=2.0, normal_length=0.25, acceleration=0.8, solver_iteration_count=20,
    is_exhaustive=True,
)  # fmt: skip
_EXTRINSIC_SCHEDULE = (
    *(
        _BASE._replace(level=COARSEST, sigma=0.2 * decay, stiffness=12 * decay)
        for decay in np.geomspace(1, 0.5, 6).tolist()
    ),
    _BASE._replace(sigma=0.08, stiffness=10.0),
    _BASE._replace(sigma=0.06, stiffness=10.0, is_exhaustive=False),
)
# A sigma of 10 turns the surface terms off, until the pins have put each limb in place.
_INTRINSIC_SCHEDULE = tuple(
    Settings(
        COARSE, sigma, 6.0, damping=1.0, pin_weight=weight, rigidity=1.0, is_exhaustive=sigma < 1
    )
    for sigma, weight in [
        (10.0, 3e3),
        (10.0, 3e3),
        (0.1, 3e2),
        (0.06, 1e2),
        (0.05, 0.0),
        (0.04, 0.0),
    ]
)
_PINNED_SCHEDULE = tuple(
    Settings(
        level, sigma, 3.0, damping=1.0, pin_weight=weight, rigidity=1.0, is_exhaustive=is_exhaustive
    )
    for level, sigma, weight, is_exhaustive in [
        (COARSEST, 10.0, 1e3, True),
        (COARSEST, 0.1, 1e3, True),
        (COARSE, 0.06, 3e3, True),
        (COARSE, 0.04, 3e3, False),
        (FINE, 0.025, 2e4, False),
        (FINE, 0.015, 2e4, False),
    ]
)

_MIN_DEFECT = 0.02
"""Geodesic matching is tried if the defect of the registration by position exceeds this."""

_MAX_DEFECT_RATIO = 0.3
"""It is kept only if it leaves less than this fraction of that defect."""


def initialize_from_pose(levels: Sequence[Level], target: Target) -> tuple[Registration, bool]:
    """Register to a rigidly aligned `target`. Also return whether that needed geodesic matching."""
    extrinsic = Registration.from_vertices(levels, target, COARSEST, levels[COARSEST].vertices)
    backward = extrinsic.run_schedule(_EXTRINSIC_SCHEDULE)
    level, samples = levels[COARSE], target.coarse
    defect = measure_defect(level, samples, extrinsic.vertices, backward)
    if defect < _MIN_DEFECT:
        return extrinsic, False
    source = make_anchors(level.graph, level.vertices, np.ones(len(level.vertices)))
    positions = np.ascontiguousarray(samples.keys[:, 0])
    goals = match_anchors(source, make_anchors(samples.graph, positions, samples.weights))
    start = level.vertices + (goals - source.positions)[source.owners]
    intrinsic = Registration.from_vertices(levels, target, COARSE, start)
    backward = intrinsic.run_schedule(
        _INTRINSIC_SCHEDULE, Pins(source.rows.astype(np.uint32), goals)
    )
    if measure_defect(level, samples, intrinsic.vertices, backward) < _MAX_DEFECT_RATIO * defect:
        return intrinsic, True
    return extrinsic, False


def initialize_from_points(
    levels: Sequence[Level],
    target: Target,
    point_indices: Indices,
    points: Floats,
    level_index: int,
) -> Registration:
    """Register up to `level_index`, with the template's vertices `point_indices` at `points`."""
    rest = levels[FINEST].vertices[point_indices, :3].astype(np.float64)
    points = target.frame.normalise_points(points)
    # The axes join the fit with a small weight, which settles it for fewer than four points.
    axes = 0.1 * np.vstack([np.eye(3), -np.eye(3)])
    sources, goals = (np.vstack([p, p.mean(axis=0) + axes]) for p in (rest, points))
    affine = fit_transform(sources, goals, "affine")
    start = pad_to_quads(apply(affine, levels[COARSEST].vertices[:, :3]))
    registration = Registration.from_vertices(levels, target, COARSEST, start)
    for settings in _PINNED_SCHEDULE:
        if settings.level <= level_index:
            level = levels[settings.level]
            rows = level.labels[point_indices]
            offsets = (level.vertices[rows, :3] - rest) @ affine[:3, :3].T
            registration.run_iteration(settings, pins=Pins(rows, pad_to_quads(points + offsets)))
    return registration


@inlined
def _measure_distance(first: Quad, second: Quad) -> float:
    offset = first - second
    return np.sqrt(inner_product(offset, offset))


@kernel
def measure_defect(level: Level, samples: Samples, vertices: Floats, backward: Indices) -> float:
    """Return the mean overstretch, plus the mean gap and the mean tear, in vertex spacings.

    A gap is a sample's distance from its vertex in `backward`. A tear is the distance on the
    template between the vertices of two adjacent samples. Each counts beyond a tolerance.
    """
    spacing, rest = np.sqrt(level.vertex_area), level.vertices
    stretch = gap = tear = 0.0
    for row in range(len(vertices)):
        for slot in range(level.graph[row, DEGREE]):
            other = level.graph[row, slot]
            length = _measure_distance(load_quad(vertices, row), load_quad(vertices, other))
            length -= _measure_distance(load_quad(rest, row), load_quad(rest, other))
            stretch += max(length - 0.5 * spacing, 0) / 6
    for sample in range(len(backward)):
        row = backward[sample]
        if row == UNMATCHED:
            continue
        distance = _measure_distance(load_quad(samples.keys, 2 * sample), load_quad(vertices, row))
        gap += max(distance - spacing, 0)
        for slot in range(samples.graph[sample, DEGREE]):
            other = backward[samples.graph[sample, slot]]
            distance = _measure_distance(load_quad(rest, row), load_quad(rest, other))
            tear += max(distance - 3 * spacing, 0) / 6
    return (stretch / len(vertices) + (gap + tear) / len(backward)) / spacing
