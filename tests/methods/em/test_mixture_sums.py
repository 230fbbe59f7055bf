"""Truncated Gaussian sums, their neighbour lists of tiles, and EM-ICP."""

import numpy as np
import pytest

from shapekin.geometry.emicp import register
from shapekin.geometry.poses import nearest_rotations
from shapekin.geometry.samples import feet, samples_of
from shapekin.geometry.sampling import scatter
from shapekin.geometry.surface import Surface, join_surfaces, unit
from shapekin.geometry.synthetic import bones, make_sphere
from shapekin.geometry.transforms import apply, matrix
from shapekin.kernels.mixture import Mixture
from shapekin.kernels.tiles import TileNeighbourLists, boxes_of, tree_order
from shapekin.model.pca import compute_pca


def sample_sphere(rng, point_count):
    """Return random unit vectors (3, point_count), in tree order."""
    points = unit(rng.standard_normal((point_count, 3))).T
    return points[:, tree_order(points)]


@pytest.mark.parametrize(
    ("point_count", "centre_count"), [(1, 1), (37, 5), (900, 300), (700, 4000)]
)
@pytest.mark.parametrize(
    ("outlier_density", "normal_weight"), [(0, 0), (0, 2.5), (0.01, 2.5), (0.5, 0)]
)
def test_truncated_sums_match_dense_sums(point_count, centre_count, outlier_density, normal_weight):
    rng = np.random.default_rng(point_count)
    normals, centre_normals = sample_sphere(rng, point_count), sample_sphere(rng, centre_count)
    points, centres = 1e4 + normals, 1e4 + 1.03 * centre_normals
    points[:, 0] += 1.5  # far from every centre
    weights, sigma = rng.uniform(0.5, 2, point_count), 2 / np.sqrt(centre_count)
    offsets = points[:, :, None] - centres[:, None]
    normal_costs = normal_weight * (1 - normals.T @ centre_normals)
    exponents = (offsets**2).sum(axis=0) / (2 * sigma**2) + normal_costs
    log_densities = np.logaddexp.reduce(-exponents, axis=1)
    if outlier_density:
        log_densities = np.logaddexp(log_densities, np.log(outlier_density))
    pair_weights = weights[:, None] * np.exp(-exponents - log_densities[:, None])

    mixture = Mixture(points, weights, normals)
    sums = mixture.sums(centres, sigma, outlier_density, centre_normals, normal_weight)

    def assert_close(actual, expected, scale):
        assert np.abs(actual - expected).sum() <= 3e-3 * scale * weights.sum()

    assert_close(sums.mass, pair_weights.sum(axis=0), 1)
    assert_close(sums.pull, (pair_weights * offsets).sum(axis=1), 5 * sigma)
    assert_close(sums.energy, -weights @ log_densities, 1)
    assert_close(sums.spread, (pair_weights * offsets**2).sum(), 20 * sigma**2)
    if normal_weight:
        assert_close(sums.facing, normals @ pair_weights, 2)


def test_cached_neighbour_lists_give_bit_identical_sums():
    rng = np.random.default_rng(0)
    points, centres, weights = sample_sphere(rng, 3000), sample_sphere(rng, 5000), np.ones(3000)
    reused_mixture = Mixture(points, weights)
    for sigma, shift in [(0.05, 0), (0.03, 0.002), (0.03, 0.05), (0.03, 0.4), (0.1, -0.4)]:
        centres = centres + shift
        actual = reused_mixture.sums(centres, sigma, 0.01)
        expected = Mixture(points, weights).sums(centres, sigma, 0.01)
        assert all(np.array_equal(a, b) for a, b in zip(actual, expected, strict=True))


def test_neighbour_lists_are_short_and_reused_after_small_displacements():
    rng = np.random.default_rng(0)
    near_tiles = TileNeighbourLists(boxes_of(sample_sphere(rng, 16_000)))
    centres, radii = sample_sphere(rng, 32_000), np.full(1000, 0.05)
    initial_tiles = near_tiles.update_lists(boxes_of(centres), radii)[1]
    assert len(initial_tiles) < 60 * 1000
    assert near_tiles.update_lists(boxes_of(centres + 0.002), radii)[1] is initial_tiles
    assert near_tiles.update_lists(boxes_of(centres + 0.2), radii)[1] is not initial_tiles


def test_cloud_weights_are_proportional_to_area_and_exclude_outliers():
    rng = np.random.default_rng(0)
    points = unit(rng.standard_normal((4000, 3)))
    points = points[(points[:, 0] > 0) | (np.arange(4000) % 4 == 0)]
    samples = samples_of(Surface(np.vstack([points, 2 * unit(points[:40] + 0.1)])), 4000)
    assert samples.weights[samples.points[0] > 0].sum() == pytest.approx(0.5, abs=0.04)
    assert samples.weights[np.linalg.norm(samples.points, axis=0) > 1.5].sum() < 1e-3


def test_projection_onto_a_thin_plate_selects_the_side_by_normal():
    sphere = make_sphere(1000)
    plate = join_surfaces([Surface(sphere.vertices * [1, 1, 0.01], sphere.faces)])
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (50, 3)) * [1, 1, 0] - [0, 0, 0.03]
    projected = feet(plate, points, np.tile([0, 0, 1.0], (50, 1)))[0]
    assert (projected[:, 2] > 0).all()
    assert np.abs(projected - points)[:, :2].max() < 0.01


@pytest.mark.parametrize("alignment", ["rigid", "similarity", "affine"])
@pytest.mark.parametrize("unit_length", [1e-3, 1e3])
def test_registration_recovers_a_transform_despite_outliers(alignment, unit_length):
    rng, shape = np.random.default_rng(1), bones(1)[0]
    source = unit_length * shape.at(scatter(shape, 1500))
    linear = np.eye(3) + 0.1 * rng.standard_normal((3, 3))
    if alignment != "affine":
        linear = nearest_rotations(linear) * (1.3 if alignment == "similarity" else 1)
    expected = apply(matrix(linear, unit_length * np.array([200, -50, 10])), source)
    outliers = expected.mean(axis=0) + unit_length * rng.uniform(-40, 40, (75, 3))
    registration = register(source, np.vstack([expected[::-1], outliers]), alignment)
    assert np.abs(registration.points - expected).max() < 0.02 * unit_length


def test_registration_recovers_scores():
    shapes = bones(12)
    barycentric_points = scatter(shapes[0], 1500)
    model = compute_pca(np.array([shape.at(barycentric_points) for shape in shapes]))
    target = model.mean + np.tensordot(model.scores[3, :5], model.modes[:5], 1) + 7
    registration = register(model.mean, target, modes=model.modes[:5], std=model.std[:5])
    assert np.abs(registration.points - target).max() < 0.05
    np.testing.assert_allclose(registration.scores, model.scores[3, :5], atol=0.03 * model.std[0])
