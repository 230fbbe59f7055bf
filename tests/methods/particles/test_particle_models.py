"""Complete builds on shapes with a known ground truth."""

from functools import partial

import numpy as np
import pytest
from particle_cohorts import measure_correspondence_error
from scipy.spatial import KDTree
from shapes import make_cap, make_ellipsoid, make_sheet, make_torus

import shapekin
from shapekin.geometry.sampling import hexagonal_spacing, scatter
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import MIRROR

BONES = bones(10, vertices=1500)

build_particles = partial(shapekin.build, method="particles")


def measure_coverage_radius(shapes, model):
    """Return the worst subject's 99th percentile of the distance to a particle, in spacings."""
    return max(
        np.percentile(KDTree(points).query(shape.at(scatter(shape, 4000)))[0], 99)
        / hexagonal_spacing(shape.area, len(points))
        for shape, points in zip(shapes, model.local_points, strict=True)
    )


def measure_relative_error(shapes, model):
    """Return the correspondence error, in spacings."""
    spacing = hexagonal_spacing(shapes[0].area, model.local_points.shape[1])
    return measure_correspondence_error(shapes, model.local_points) / spacing


def test_unaligned_and_mirrored_bones_correspond_at_any_scale():
    random = np.random.default_rng(0)
    poses = [draw_random_pose(random) @ (MIRROR if n % 3 == 1 else np.eye(4)) for n in range(10)]
    shapes = [bone.transformed(pose) for bone, pose in zip(BONES, poses, strict=True)]
    model = build_particles(shapes, points=300)
    assert model.mirrored.tolist() == [n % 3 == 1 for n in range(10)]
    assert np.allclose(shapes[1].project(model.local_points[1]), model.local_points[1])
    assert measure_coverage_radius(shapes, model) < 0.75
    other_models = [build_particles(shapes, points=300, seed=seed) for seed in (1, 2, 3)]
    assert (
        np.mean(
            [
                measure_relative_error(shapes, seeded_model)
                for seeded_model in (model, *other_models)
            ]
        )
        < 0.15
    )
    assert np.allclose(model.instance(model.scores), model.world_points)

    scaled_shapes = [bone.transformed(np.diag([1e-3, 1e-3, 1e-3, 1])) for bone in shapes]
    assert 1e3 * build_particles(scaled_shapes, points=300).std[:3] == pytest.approx(
        model.std[:3], rel=0.02
    )


@pytest.mark.parametrize("count", [1, 2, 3, 7, 33, 100, 257])
def test_any_point_count_is_met_exactly(count):
    model = build_particles(BONES[:3], points=count)
    assert model.local_points.shape == (3, count, 3)
    assert len(np.unique(model.local_points[0].round(3), axis=0)) == count


def test_result_depends_on_the_seed_but_not_on_the_thread_count():
    one_thread, three_threads, other_seed = (
        build_particles(BONES, points=100, threads=threads, seed=seed).local_points
        for threads, seed in ((1, 0), (3, 0), (1, 1))
    )
    assert np.array_equal(one_thread, three_threads)
    assert not np.allclose(one_thread, other_seed)


def test_tori_are_covered():
    shapes = [make_torus(minor=minor) for minor in (2.6, 2.8, 3, 3.2, 3.4)]
    assert measure_coverage_radius(shapes, build_particles(shapes, points=256)) < 0.75


@pytest.mark.parametrize("seed", range(4))
def test_thin_plates_keep_each_particle_on_its_side(seed):
    shapes = [make_ellipsoid(30 + 2 * n, 20 - n, 0.6, vertices=3000) for n in range(6)]
    model = build_particles(shapes, points=256, align="none", seed=seed)
    spacing = hexagonal_spacing(shapes[0].area, 256)
    is_interior = ((model.local_points[0, :, :2] / (np.array([30, 20]) - spacing)) ** 2).sum(
        axis=1
    ) < 1
    is_upper = model.local_points[:, is_interior, 2] > 0
    is_on_rim = np.abs(model.local_points[:, is_interior, 2]) < 0.25  # the outer tenth
    assert ((is_upper == is_upper[0]) | is_on_rim).all()
    assert is_upper.mean() == pytest.approx(0.5, abs=0.06)
    assert measure_coverage_radius(shapes, model) < 0.75
    assert measure_relative_error(shapes, model) < 0.3


@pytest.mark.parametrize(
    "make_shape",
    [
        lambda n: make_cap(20 + n, 15, 12),
        lambda n: make_sheet(20 + n, 12, 30),
        lambda n: make_sheet(20 + n, 12, 1),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_open_surfaces_are_covered_without_crowding_the_border(make_shape, seed):
    shapes = [make_shape(n) for n in range(5)]
    model = build_particles(shapes, points=200, align="none", seed=seed)
    assert measure_coverage_radius(shapes, model) < 0.8
    for shape, points in zip(shapes, model.local_points, strict=True):
        faces, corners = np.nonzero(shape.twins < 0)
        segments = shape.faces[faces[:, None], (corners[:, None] + [1, 2]) % 3]
        border = Surface(shape.vertices, lines=segments)
        spacing = hexagonal_spacing(shape.area, 200)
        distances = np.linalg.norm(border.project(points) - points, axis=1) / spacing
        strip_fraction = border.cell_sizes().sum() * spacing * 0.87 / shape.area
        assert distances.min() > 0.2
        assert (distances < 0.87).mean() == pytest.approx(strip_fraction, rel=0.25)


def test_concavity_in_a_single_subject_gets_a_particle():
    shapes = [make_ellipsoid(30, 20, 20 + n / 4, vertices=8000) for n in range(8)]
    x, y, z = shapes[0].vertices.T
    z -= 20 * np.exp(-(((x**2 + y**2) / 9) ** 2)) * (z > 0)
    uncovered, covered = (
        measure_coverage_radius(
            shapes,
            build_particles(
                shapes, points=256, align="none", options={"cover_hollows": is_enabled}
            ),
        )
        for is_enabled in (False, True)
    )
    assert covered < 0.75 * uncovered


def test_each_part_keeps_its_point_count_and_its_particles():
    labels = np.zeros((4, 40, 20, 20), np.uint8)
    for n, volume in enumerate(labels):
        volume[2 : 20 + n, 2:18, 3:15], volume[20 + n : 34, 5:14, 4:12] = 1, 2
    volumes = [shapekin.Volume(volume, np.eye(4)) for volume in labels]
    model = build_particles(
        volumes, parts={"big": "1", "small": "2"}, points={"big": 90, "small": 41}
    )
    assert model.parts == {"big": 90, "small": 41}
    for n, points in enumerate(model.local_points):
        assert points[:90, 0].max() < 19.9 + n
        assert points[90:, 0].min() > 19.1 + n


@pytest.mark.parametrize(
    "options",
    [
        {"consistency": 0, "weight": 0.5, "initial_weight": 0.1},
        {"normals": 0},
        {"free_attributes": True},
        {"initial_points": 1},
        {"multiscale": True, "statistics_after": 64},
        {"statistics_after": 10_000},
        {"procrustes": "rigid"},
        {"procrustes": "none"},
        {"adaptive_steps": False},
        {"start_regularization": 0.5, "end_regularization": 0.05},
    ],
    ids=str,
)
def test_each_option_changes_the_result_and_still_gives_a_model(options):
    model = build_particles(BONES, points=200, options=options)
    assert not np.array_equal(model.local_points, build_particles(BONES, points=200).local_points)
    assert measure_coverage_radius(BONES, model) < 0.9
    assert measure_relative_error(BONES, model) < 0.35


def test_objective_decreases_and_convergence_ends_the_run():
    def build_trace(**options):
        model = build_particles(BONES, points=128, options={"iterations": 200, **options})
        return model.traces["particles"]

    full_trace = build_trace(tolerance=0)
    assert full_trace[-1] < full_trace[-200]
    assert len(build_trace(tolerance=0.02)) < len(full_trace) - 100


def test_identical_shapes_give_identical_points():
    model = build_particles([BONES[0]] * 3, points=64)
    assert np.abs(model.local_points - model.local_points[0]).max() < 1e-3


def test_fit_reproduces_the_points_of_a_training_subject():
    model = build_particles(BONES, points=200)
    fitted = shapekin.fit(model, [BONES[3].transformed(draw_random_pose(np.random.default_rng(0)))])
    error = np.linalg.norm(fitted.world_points[0] - model.world_points[3], axis=1).mean()
    assert error < 0.1 * hexagonal_spacing(BONES[3].area, 200)
