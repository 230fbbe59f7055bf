import numpy as np
import pytest
from shapes import make_torus

from shapekin.geometry.sampling import scatter
from shapekin.geometry.synthetic import bones
from shapekin.prepare.outliers import find_outlier_points


def sample_cloud(shape):
    return np.random.default_rng(0).permutation(shape.at(scatter(shape, 20_000)))


BONE, TORUS = sample_cloud(bones(1, vertices=600)[0]), sample_cloud(make_torus())


def test_non_uniform_planar_solid_and_small_clouds_have_no_outliers():
    rng = np.random.default_rng(0)
    solid = rng.random((3000, 3))
    subsampled = BONE[(BONE[:, 0] > 0) | (rng.random(len(BONE)) < 0.15)]
    for points in (BONE, subsampled, solid, solid * [1, 1, 0], solid.repeat(12, 0), solid[:4]):
        assert find_outlier_points(points).mean() < 1e-3


@pytest.mark.parametrize("points", [BONE, TORUS], ids=["bone", "torus"])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("count", [15, 60, 300])
def test_sparsely_sampled_half_is_retained(points, axis, count):
    is_sparse = points[:, axis] > np.median(points[:, axis])
    non_uniform = np.vstack([points[is_sparse][:count], points[~is_sparse]])
    assert find_outlier_points(non_uniform).sum() <= 0.02 * count


def test_sparsely_sampled_side_of_an_outline_is_retained():
    angles = np.append(np.linspace(0, np.pi, 500), np.linspace(np.pi, 2 * np.pi, 14)[1:-1])
    assert not find_outlier_points(
        np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    ).any()


@pytest.mark.parametrize("is_closed", [True, False])
@pytest.mark.parametrize("count", [1, 12, 150, 1000])
@pytest.mark.parametrize("noise_radius", [150, 1e4])
def test_noise_is_detected_without_false_positives(is_closed, count, noise_radius):
    shape = BONE if is_closed else BONE[BONE[:, 0] > 0]
    noise = np.random.default_rng(0).uniform(-noise_radius, noise_radius, (count, 3))
    is_outlier = find_outlier_points(np.vstack([noise, shape]))
    assert is_outlier[:count].mean() > 0.98
    assert not is_outlier[count:].any()


def test_noise_is_distinguished_from_a_sparse_region():
    sparse, dense = BONE[BONE[:, 0] > 0][:100], BONE[BONE[:, 0] <= 0]
    noise = np.random.default_rng(0).uniform(-150, 150, (100, 3))
    is_outlier = find_outlier_points(np.vstack([sparse, noise, dense]))
    assert not is_outlier[:100].any()
    assert is_outlier[100:200].mean() > 0.95
