import numpy as np
import pytest
from shapekin_transport.method import Transport, compute_bending_modes
from shapekin_transport.sinkhorn import MAX_COST, make_measure, solve_transport

from shapekin.api import tree_order, unit
from shapekin.testing import Conformance


class TestConformance(Conformance):
    method = Transport


def sample_sphere(point_count, seed):
    """Return points (3, n), normals (3, n) and masses (n,). The radius grows with `seed`."""
    normals = unit(np.random.default_rng(seed).standard_normal((point_count, 3))).T
    normals = normals[:, tree_order(normals)]
    return (1 + 0.05 * seed) * normals, normals, np.full(point_count, 300 / point_count)


@pytest.mark.parametrize("marginal_exponent", [0.6, 1.0])
def test_sparse_solver_matches_dense_sinkhorn(marginal_exponent):
    (x, n, a), (y, u, b) = sample_sphere(300, 0), sample_sphere(421, 1)
    blur, normal_weight = 0.2, 2.0
    squared_distances = ((x[..., None] - y[:, None]) ** 2).sum(0)
    cost = squared_distances / (2 * blur**2) + normal_weight * (1 - n.T @ u)
    kernel, source_scaling = np.exp(-cost) * (cost < MAX_COST), a
    for _ in range(20):
        target_scaling = b / (source_scaling @ kernel) ** marginal_exponent
        source_scaling = a / (kernel @ target_scaling) ** marginal_exponent
    plan = source_scaling[:, None] * kernel * target_scaling

    source, target = make_measure(x, n, a), make_measure(y, u, b)
    mass, pull = solve_transport(source, target, blur, normal_weight, marginal_exponent, 20)
    np.testing.assert_allclose(mass[:300], plan.sum(axis=1), rtol=0.01)
    np.testing.assert_allclose(pull[:, :300], y @ plan.T - x * plan.sum(axis=1), atol=0.02 * blur)
    assert not mass[300:].any()


def test_points_beyond_max_cost_transport_no_mass():
    x, n, a = sample_sphere(100, 0)
    source, target = make_measure(x, n, a), make_measure(x + 50, n, a)
    mass, pull = solve_transport(source, target, 0.2, 0.0, 1.0, 10)
    assert not mass.any()
    assert not pull.any()


def test_smoothing_matches_a_thin_plate_spline():
    from scipy.interpolate import RBFInterpolator

    points, values = np.random.default_rng(0).standard_normal((2, 80, 3))
    energies, modes = compute_bending_modes(points)
    smoothed = modes @ (modes.T @ values / (1 + 2.5 * energies[:, None]))
    spline = RBFInterpolator(points, values, kernel="linear", degree=1, smoothing=2.5)
    np.testing.assert_allclose(smoothed, spline(points), atol=1e-4)
