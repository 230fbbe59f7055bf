"""The kernels against dense sums and finite differences."""

import numpy as np
import pytest
from numpy import float32
from shapes import make_ellipsoid

from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import unit
from shapekin.geometry.synthetic import draw_random_pose
from shapekin.geometry.transforms import apply, fit_transform
from shapekin.kernels.gaussian import falloff
from shapekin.kernels.jit import kernel
from shapekin.kernels.neighbours import neighbour_table
from shapekin.kernels.repulsion import pair_strengths, repel
from shapekin.methods.particles.forces import compute_prior_force
from shapekin.methods.particles.prior import (
    ShapePrior,
    apply_precision,
    compute_low_rank_factor,
    compute_spring_weights,
)
from shapekin.methods.particles.reports import METRIC_COUNT
from shapekin.methods.particles.statistics import compute_cohort_statistics
from shapekin.methods.particles.system import (
    MeshArrays,
    ParticleFeatures,
    ParticleSystem,
    evaluate_features,
    realign_features,
    walk_particles,
)
from shapekin.parallel.team import Team
from shapekin.parallel.threads import Threads


def compute_numerical_gradient(function, values, step=1e-5):
    values, result = values.astype(float), np.empty(values.shape)
    for index in np.ndindex(values.shape):
        perturbation = np.zeros(values.shape)
        perturbation[index] = step
        result[index] = (function(values + perturbation) - function(values - perturbation)) / (
            2 * step
        )
    return result


@kernel
def evaluate_falloff(values):
    return [falloff(value) for value in values]


def test_falloff_is_the_exponential():
    x = np.linspace(0, 30, 3000, dtype=float32)
    assert np.abs(evaluate_falloff(x) - np.exp(-x)).max() < 2e-5


def test_short_neighbour_table_is_padded_with_the_point_itself():
    table = neighbour_table(np.array([[0.0, 0], [1, 0], [3, 0]]), 4)
    assert table.T.tolist() == [[1, 2, 0, 0], [0, 2, 1, 1], [1, 0, 2, 2]]


@pytest.mark.parametrize("count", [12, 16, 37])
def test_repulsion_is_the_negative_gradient_of_the_sampling_entropy(count):
    random, sigma = np.random.default_rng(0), 0.7
    points = random.normal(size=(3, count)).astype(float32)
    normals = np.ascontiguousarray(unit(random.normal(size=(count, 3))).T, float32)

    def compute_energy(x):
        squared_distances = ((x[:, :, None] - x[:, None]) ** 2).sum(axis=0)
        weights = (1 + normals.T @ normals).clip(0, 1) * np.exp(-squared_distances / (2 * sigma**2))
        return sigma**2 * np.log(weights.sum(axis=1)).sum()

    table, decay_rates = neighbour_table(points.T, count), np.full(count, 0.5 / sigma**2, float32)
    (repulsion, laplacian), strengths = (
        np.empty((2, 3, count), float32),
        np.empty(table.shape, float32),
    )
    spring_weights = random.random(table.shape, float32)
    mean_energy = pair_strengths(
        points, normals, table, decay_rates, np.empty(count, float32), strengths
    )
    repel(points, table, decay_rates, strengths, 0.0, spring_weights, repulsion, laplacian)
    assert np.allclose(
        laplacian, (spring_weights * (points[:, None] - points[:, table])).sum(1), atol=1e-4
    )
    assert mean_energy * count * sigma**2 == pytest.approx(compute_energy(points), rel=1e-4)
    assert np.allclose(repulsion, -compute_numerical_gradient(compute_energy, points), atol=1e-4)


@pytest.mark.parametrize("consistency", [0.0, 7.0])
def test_prior_force_is_the_negative_gradient_of_the_shape_entropy(consistency, monkeypatch):
    monkeypatch.setattr("shapekin.methods.particles.prior._MAX_STIFFNESS_REDUCTION", 1.0)
    random, subject_count, count = np.random.default_rng(1), 5, 20
    mean = random.normal(size=(3, count)).astype(float32)
    shapes = (random.normal(size=(subject_count, 3, count)) * np.c_[1:6][..., None] / 9).astype(
        float32
    )
    table = neighbour_table(mean.T, 6)
    spring_weights = compute_spring_weights(mean, table, np.ones(count, float32), consistency)
    adjacency = np.zeros((count, count))
    adjacency[np.arange(count), table] = spring_weights
    assert np.allclose(adjacency, adjacency.T)
    assert adjacency.sum(axis=1).mean() == pytest.approx(consistency)
    precision = np.kron(np.eye(3), np.diag(1 + adjacency.sum(axis=1)) - adjacency)

    def compute_gram_matrix(x):
        centred = (x - x.mean(axis=0)).reshape(subject_count, -1)
        return centred @ precision @ centred.T

    floor = 0.05 * np.linalg.eigvalsh(compute_gram_matrix(shapes))[-1]
    expected = compute_numerical_gradient(
        lambda x: (
            floor / 2 * np.linalg.slogdet(compute_gram_matrix(x) + floor * np.eye(subject_count))[1]
        ),
        shapes,
    )

    reports = np.concatenate([shapes, np.zeros((subject_count, 6, count), float32)], axis=1)
    scores = random.normal(size=(subject_count, METRIC_COUNT + 4)).astype(float32)
    team, zeros = Team(subject_count, Threads(1)), np.zeros((subject_count, 4), float32)
    statistics = compute_cohort_statistics(team, reports, scores, zeros, np.ones(4, float32), 3)
    prior = ShapePrior(
        mean,
        np.ones_like(mean),
        zeros,
        table,
        spring_weights,
        np.empty(0, float32),
        0 * mean,
        0 * mean,
        1.0,
    )
    prior = prior._replace(
        low_rank=compute_low_rank_factor(statistics.subspace, prior, 0.05).low_rank
    )
    residuals = shapes - statistics.mean_report.residual
    spring_gradients = apply_precision(
        residuals, 0 * prior.precision_diagonal, table, spring_weights
    )
    for residual, spring_gradient, expected_gradient in zip(
        residuals, spring_gradients, expected, strict=True
    ):
        force = np.empty(3 * count, float32)
        compute_prior_force(prior, residual.ravel(), force)
        assert np.allclose(force.reshape(3, -1) - spring_gradient, -expected_gradient, atol=1e-3)


def test_features_and_gradients_match_interpolation_and_finite_differences():
    surface, random, count = make_ellipsoid(30, 20, 10, vertices=300), np.random.default_rng(0), 40
    values = np.column_stack([surface.normals(), random.normal(size=300)]).astype(float32)
    mesh = MeshArrays(surface.vertices, surface.faces, surface.twins, values)
    pose, spots = np.diag([0.05, 0.05, 0.05, 1]) @ draw_random_pose(random), scatter(surface, count)
    spots.weights[:] = 1 / 3
    system = ParticleSystem(
        *spots,
        pose,
        np.zeros((3, count), float32),
        np.ones(count, float32),
        np.ones(count, float32),
    )

    def compute_features():
        arrays = (
            np.empty((7, count), float32),
            np.empty((3, count), float32),
            np.empty((4, 3, count), float32),
        )
        evaluate_features(mesh, system, np.array([2, 2, 2, 3], float32), ParticleFeatures(*arrays))
        return arrays

    features, normals, gradients = compute_features()
    assert np.allclose(features[:3].T, apply(pose, surface.at(spots)), atol=1e-5)
    assert np.allclose(
        normals.T, unit(surface.at(spots, values[:, :3]) @ pose[:3, :3].T), atol=1e-5
    )
    assert np.allclose(features[6], 3 * surface.at(spots, values[:, 3]), atol=1e-5)
    walk_particles(mesh, system, random.normal(size=(3, count)).astype(float32) / 500)
    change = compute_features()[0] - features
    assert np.abs(change[3:]).max() > 0.01
    assert np.allclose(np.einsum("ram,am->rm", gradients, change[:3]), change[3:], atol=1e-4)


def test_realign_features_matches_procrustes_alignment():
    random = np.random.default_rng(0)
    mean = random.normal(size=(30, 3))
    points = apply(draw_random_pose(random, 1), mean + random.normal(size=(30, 3)) / 9)
    pose = np.eye(4)
    normals = random.normal(size=(30, 3))
    features = np.ascontiguousarray(np.hstack([points, normals]).T, float32)
    realign_features(features, True, np.ascontiguousarray(mean.T, float32), False, pose)
    assert np.allclose(features[:3].T, apply(pose, points), atol=1e-4)
    assert np.allclose(features[3:].T, normals @ pose[:3, :3].T, atol=1e-4)
    assert np.allclose(pose, fit_transform(points, mean, "rigid"), atol=1e-4)
