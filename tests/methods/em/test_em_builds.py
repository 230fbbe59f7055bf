"""Builds with the EM method, and analyses of the resulting models."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, rand_score

import shapekin
from shapekin.analysis.clustering import cluster, compute_rand_indices
from shapekin.analysis.probabilities import probabilities
from shapekin.cli import app
from shapekin.geometry.ellipsoids import ellipsoids
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import apply, matrix
from shapekin.methods.em import EM
from shapekin.methods.em.options import Options
from shapekin.model.source import PartSource, Source
from shapekin.parallel.team import Team
from shapekin.parallel.threads import open_thread_pool
from shapekin.pipeline.stages.prepare_cohort import prepare_cohort
from shapekin.plugins.protocol import Problem
from shapekin.run.context import RunContext

SHAPES = bones(8, vertices=800)
PUBLISHED_OPTIONS = {"smooth": False, "area_weights": False, "outliers": 0, "normals": 0}


def build_model(shapes=SHAPES, **settings):
    return shapekin.build(shapes, **{"method": "em", "points": 200, "threads": 1} | settings)


def measure_correspondence_error(model, shapes=SHAPES):
    """Return the mean distance from the true correspondences of the first shape's points."""
    barycentric_points = shapes[0].closest(model.local_points[0])
    expected = [shape.at(barycentric_points) for shape in shapes]
    return np.linalg.norm(expected - model.local_points, axis=2).mean()


@pytest.fixture(scope="module")
def model():
    return build_model()


@pytest.fixture(scope="module")
def ellipsoid_cohort():
    shapes, has_bump = ellipsoids(seed=5)
    return shapes, has_bump, build_model(shapes, align="affine", points=400)


def test_points_correspond_and_lie_on_the_surfaces(model):
    assert measure_correspondence_error(model) < 1.1
    for shape, points in zip(SHAPES, model.local_points, strict=True):
        np.testing.assert_allclose(shape.project(points), points, atol=1e-6)


def test_saved_file_contains_the_em_decomposition(model, tmp_path):
    shapekin.save(model, tmp_path / "m.h5")
    arrays = shapekin.load(tmp_path / "m.h5").method_arrays
    flat_modes = model.modes.reshape(-1, 600)
    np.testing.assert_array_equal(arrays["coefficients"], model.scores)
    np.testing.assert_allclose(flat_modes @ flat_modes.T, np.eye(len(flat_modes)), atol=1e-9)
    np.testing.assert_allclose(model.scores.std(axis=0, ddof=1), model.std)
    assert np.abs(model.instance(model.scores) - model.world_points).mean() < 0.15
    assert arrays["bic"][arrays["bic"][:, 1].argmin(), 0] == len(model.std) < 7


@pytest.mark.parametrize("options", [{}, PUBLISHED_OPTIONS])
@pytest.mark.parametrize("align", ["rigid", "similarity", "affine", "none"])
def test_criterion_never_increases_at_fixed_sigma_and_mode_count(align, options):
    model = build_model(align=align, options=options | {"iterations": 40}, points=100)
    arrays = model.method_arrays
    is_comparable = (np.diff(arrays["sigma"]) == 0) & (np.diff(arrays["mode_counts"]) == 0)
    assert is_comparable.sum() > 30
    assert np.diff(arrays["criterion"])[is_comparable].max() <= 0


def test_result_is_invariant_to_units_and_poses(model):
    rng = np.random.default_rng(0)
    poses = [matrix(1e-3 * np.eye(3), np.zeros(3)) @ draw_random_pose(rng) for _ in SHAPES]
    posed_shapes = [shape.transformed(pose) for shape, pose in zip(SHAPES, poses, strict=True)]
    restored_points = apply(np.linalg.inv(poses), build_model(posed_shapes).local_points)
    assert np.abs(restored_points - model.local_points).max() < 0.01


@pytest.mark.parametrize("align", ["rigid", "affine"])
def test_result_is_bit_identical_with_threads_and_resuming(align):
    to_small = matrix(0.4 * np.eye(3), np.array([60, 0, 0]))
    small_shapes = [shape.transformed(to_small) for shape in SHAPES]
    sources = [
        Source(str(i), {"large": PartSource(large), "small": PartSource(Surface(small.vertices))})
        for i, (large, small) in enumerate(zip(SHAPES[:5], small_shapes[::-1], strict=False))
    ]

    def run_method(thread_count, should_resume):
        with open_thread_pool(thread_count) as pool:
            team = Team(len(sources), pool)
            cohort = prepare_cohort(sources, RunContext(pool)).cohort
            problem = Problem(cohort, team, {"large": 70, "small": 31}, align)
            method = EM(problem, options := Options(iterations=10))
            state = method.start(None)
            while True:
                is_finished = method.step(state).fraction == 1
                if should_resume:
                    method, state = EM(problem, options), copy.deepcopy(state)
                if is_finished:
                    return cohort, method.result(state)

    (cohort, reference), (_, resumed) = run_method(1, False), run_method(3, True)
    np.testing.assert_array_equal(reference.points, resumed.points)
    np.testing.assert_array_equal(reference.decomposition.scores, resumed.decomposition.scores)
    for subject, points in zip(cohort.subjects, reference.points, strict=True):
        for name, part_points in (("large", points[:70]), ("small", points[70:])):
            assert np.abs(subject.parts[name].project(part_points) - part_points).max() < 1.5


@pytest.mark.parametrize("point_count", [1, 7, 333])
def test_sparse_clouds_get_the_requested_number_of_distinct_points(point_count):
    clouds = [shape.vertices[:: 9 + i] for i, shape in enumerate(SHAPES)]
    model = build_model(clouds, points=point_count)
    assert model.local_points.shape == (8, point_count, 3)
    assert len(np.unique(model.mean.round(6), axis=0)) == point_count


def test_correspondence_is_robust_to_outliers_and_uneven_density():
    rng, clouds = np.random.default_rng(0), []
    for i, shape in enumerate(SHAPES):
        points = shape.at(scatter(shape, 3000))
        points = points[((-1) ** i * points[:, 0] > 0) | (rng.random(3000) < 0.4)]
        clouds.append(np.vstack([points, rng.uniform(-40, 40, (40, 3))]))
    robust_error, baseline_error = (
        measure_correspondence_error(build_model(clouds, align="none", options=options))
        for options in ({}, {"area_weights": False, "outliers": 0})
    )
    assert robust_error < 1.5 and robust_error < baseline_error / 2


def test_duplicate_points_do_not_change_the_result():
    reference, duplicated = (
        build_model([shape.vertices.repeat(copy_count, 0) for shape in SHAPES], align="none")
        for copy_count in (1, 12)
    )
    np.testing.assert_allclose(duplicated.local_points, reference.local_points, atol=0.01)


def test_identical_shapes_have_no_modes():
    assert len(build_model([SHAPES[0]] * 3).std) == 0


@pytest.mark.parametrize("method", ["em,particles", "particles,em"])
def test_em_chains_with_particles_in_either_order(method):
    assert measure_correspondence_error(build_model(method=method)) < 1.1


def test_build_rejects_unknown_start_id():
    with pytest.raises(shapekin.InputError, match="no subject 'nobody'"):
        build_model(options={"start": "nobody"})


def test_scores_separate_ellipsoids_with_and_without_a_bump(ellipsoid_cohort):
    _, has_bump, model = ellipsoid_cohort
    assert cluster(model, 2, against=has_bump).rand_index == 1


def test_different_start_subjects_give_similar_means(ellipsoid_cohort):
    shapes, _, model = ellipsoid_cohort
    first_model, second_model = (
        build_model(shapes, align="affine", points=1024, options={"start": start_id})
        for start_id in model.ids[:2]
    )
    assert not np.array_equal(first_model.mean, second_model.mean)
    score = shapekin.fit(second_model, [first_model.mean]).scores[0, 0]
    assert abs(score) < 0.25 * second_model.std[0]


def test_sparse_probabilities_match_dense_computation(model):
    points = np.vstack([SHAPES[2].vertices, [[300, 0, 0]]])
    squared_distances = ((points[:, None] - model.local_points[2]) ** 2).sum(axis=2)
    squared_distances -= squared_distances.min(axis=1, keepdims=True)
    dense = np.exp(-squared_distances / (2 * model.method_arrays["sigma"][-1] ** 2))
    sparse = probabilities(model, model.ids[2], points)
    np.testing.assert_allclose(sparse.toarray(), dense / dense.sum(axis=1)[:, None], atol=1e-3)
    assert sparse.nnz < 30 * len(points)


def test_clusters_and_rand_indices_match_scikit_learn(model):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((60, 4)) + 4 * rng.integers(2, size=(60, 1)) * [1, 0, 0, 0]
    scores[:15, 1] += 8
    sampled_model = shapekin.build(model.sample(60, seed=0), method="given")
    clustering = cluster(replace(sampled_model, scores=scores), 3)
    labels, random_labels = list(clustering.labels.values()), rng.integers(4, size=60)
    assert rand_score(labels, KMeans(3, n_init=20, random_state=0).fit_predict(scores)) == 1
    expected = rand_score(labels, random_labels), adjusted_rand_score(labels, random_labels)
    assert compute_rand_indices(np.array(labels), random_labels) == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{"k": 0}, {"k": 9}, {"against": "sex"}, {"against": [1, 2]}])
def test_cluster_rejects_invalid_arguments(model, settings):
    with pytest.raises(shapekin.InputError):
        cluster(model, **settings)


def test_cluster_command_prints_labels_and_rand_index(ellipsoid_cohort, tmp_path):
    _, has_bump, model = ellipsoid_cohort
    column = ("", *("yes" if flag else "no" for flag in has_bump[1:]))
    shapekin.save(replace(model, covariates={"bump": column}), tmp_path / "m.h5")
    arguments = ["cluster", str(tmp_path / "m.h5"), "-k", "2", "--against", "bump"]
    output = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert output["labels"] == dict(zip(model.ids, has_bump.astype(int).tolist(), strict=True))
    assert "Rand index against bump: 1.000" in CliRunner().invoke(app, arguments).stdout


def test_bump_is_matched_by_rotation_instead_of_stretching():
    shapes, has_bump = shapekin.ellipsoids(meshes=True, noise=0.1)
    model = shapekin.build(shapes, method="em", points=512, align="affine")
    assert shapekin.cluster(model, 2, against=has_bump).rand_index == 1
    assert np.linalg.svd(model.transforms[has_bump, :3, :3])[1].max() < 1.5


def test_uneven_density_of_sparse_clouds_adds_no_modes():
    shapes, rng = bones(12), np.random.default_rng(0)
    clouds = [
        shape.at(scatter(shape, 12_000))[rng.choice(12_000, 600, replace=False)] for shape in shapes
    ]
    cloud_std, mesh_std = (
        shapekin.build(inputs, method="em", points=512).std for inputs in (clouds, shapes)
    )
    assert cloud_std[0] == pytest.approx(mesh_std[0], rel=0.2)
    assert (cloud_std**2).sum() < 1.1 * (mesh_std**2).sum()


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_no_ellipsoid_is_rotated_about_its_bump(seed):
    shapes, _ = ellipsoids(meshes=True, noise=0.1, distortion=0.03, seed=seed)
    model = build_model(shapes, align="affine", points=512)
    singular_values = np.linalg.svd(model.transforms[:, :3, :3], compute_uv=False)
    assert (singular_values[:, 0] / singular_values[:, 2]).max() < 1.4
    assert not shapekin.evaluate(model).suspects
