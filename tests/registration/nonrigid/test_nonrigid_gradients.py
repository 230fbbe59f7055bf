"""Each term's forces against finite differences of its energy, which is written out in NumPy."""

import numpy as np
import pytest
from numpy import float32
from scipy.spatial.transform import Rotation
from shapes import make_cap

from shapekin.geometry.surface import Surface
from shapekin.registration.nonrigid import terms
from shapekin.registration.nonrigid.algebra import pad_to_quads
from shapekin.registration.nonrigid.features import make_target
from shapekin.registration.nonrigid.graph import DEGREE
from shapekin.registration.nonrigid.regularization import compute_strain
from shapekin.registration.nonrigid.solver import solve_step
from shapekin.registration.nonrigid.template import make_template_patches

SAMPLES = make_target(make_cap(3, 2, 1), 300).coarse
POSITIONS, NORMALS = SAMPLES.keys[:, 0, :3], SAMPLES.keys[:, 1, :3]
COUNT, WEIGHT, SQUARED_SCALE = 12, 3.0, 0.04
CONSTANTS = float32(WEIGHT), float32(SQUARED_SCALE)


def compute_cauchy_loss(squares, weights=WEIGHT):
    return (weights * SQUARED_SCALE / 2 * np.log1p(squares / SQUARED_SCALE)).sum()


def compute_geman_mcclure_loss(squares, weights=WEIGHT):
    return (weights * SQUARED_SCALE / 2 * squares / (SQUARED_SCALE + squares)).sum()


def compute_gradient(energy, vertices):
    offsets = 1e-6 * np.eye(vertices.size).reshape(-1, *vertices.shape)
    differences = [energy(vertices + offset) - energy(vertices - offset) for offset in offsets]
    return np.reshape(differences, vertices.shape) / 2e-6


def assert_forces_match(add_term, energy, vertices):
    hessians, forces = np.zeros((COUNT, 3, 4), float32), np.zeros((COUNT, 4), float32)
    add_term(pad_to_quads(vertices), hessians, forces)
    gradient = compute_gradient(energy, vertices)
    assert np.abs(gradient).max() > 0.01
    np.testing.assert_allclose(-forces[:, :3], gradient, atol=1e-4 * np.abs(gradient).max())
    blocks = hessians[..., :3]
    np.testing.assert_allclose(blocks, blocks.mT, atol=1e-5 * np.abs(blocks).max())
    assert np.linalg.eigvalsh(blocks).min() > -1e-5 * np.abs(blocks).max()


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def matches(rng):
    return rng.integers(len(POSITIONS), size=COUNT).astype(np.uint32)


@pytest.fixture
def vertices(rng, matches):
    return POSITIONS[matches] + rng.normal(0, 0.1, (COUNT, 3))


def test_plane_term(vertices, matches):
    assert_forces_match(
        lambda x, *out: terms.add_plane_term(x, SAMPLES, matches, *CONSTANTS, *out),
        lambda x: compute_cauchy_loss(np.vecdot(x - POSITIONS[matches], NORMALS[matches]) ** 2),
        vertices,
    )


def test_coverage_term(vertices):
    distances = np.linalg.norm(POSITIONS[:, None] - vertices, axis=2)
    backward, spacing = distances.argmin(axis=1).astype(np.uint32), 0.2

    def compute_energy(x):
        offsets = POSITIONS - x[backward]
        heights = np.vecdot(offsets, NORMALS)
        radii = np.linalg.norm(offsets - heights[:, None] * NORMALS, axis=1)
        squares = heights**2 + (radii - spacing).clip(0) ** 2
        return compute_cauchy_loss(squares, WEIGHT * COUNT * SAMPLES.weights.astype(float))

    def add_term(x, *out):
        terms.add_coverage_term(x, SAMPLES, backward, *CONSTANTS, float32(spacing), *out)

    assert_forces_match(add_term, compute_energy, vertices)


def test_boundary_term(rng):
    points, tangents = SAMPLES.boundary[:, 0, :3], SAMPLES.boundary[:, 1, :3]
    forward = rng.integers(len(points), size=COUNT).astype(np.uint32)
    backward = rng.integers(COUNT, size=len(points)).astype(np.uint32)
    rows = rng.permutation(COUNT).astype(np.uint32)
    vertices = (points[forward] + rng.normal(0, 0.1, (COUNT, 3)))[np.argsort(rows)]

    def compute_energy(x):
        indices = np.append(forward, np.arange(len(points)))
        offsets = points[indices] - x[np.append(rows, rows[backward])]
        squares = np.vecdot(offsets, offsets) - 0.98 * np.vecdot(offsets, tangents[indices]) ** 2
        return compute_geman_mcclure_loss(squares)

    def add_term(x, *out):
        terms.add_boundary_term(x, rows, SAMPLES.boundary, forward, backward, *CONSTANTS, *out)

    assert_forces_match(add_term, compute_energy, vertices)


def test_feature_term(rng, vertices, matches):
    rotations = Rotation.random(COUNT, rng=rng).as_matrix()
    features = SAMPLES.features[matches, :, :3]
    expected = (features + rng.normal(0, 0.1, features.shape)) @ rotations
    observed = np.empty((COUNT, 2, 4), float32)

    def evaluate_features(x):
        jacobians = SAMPLES.jacobians[matches, :, :, :3]
        return (features + np.einsum("vsjk,vj->vsk", jacobians, x - POSITIONS[matches])) @ rotations

    def add_term(x, *out):
        columns, goals = pad_to_quads(rotations.mT), pad_to_quads(expected)
        terms.add_feature_term(
            x, SAMPLES, matches, columns, goals, *CONSTANTS, float32(9), *out, observed
        )

    def compute_energy(x):
        squares = ((evaluate_features(x) - expected) ** 2).sum(axis=2)
        return compute_geman_mcclure_loss(
            squares, WEIGHT * np.vecdot(expected, expected) * [1, 0.5]
        )

    assert_forces_match(add_term, compute_energy, vertices)
    np.testing.assert_allclose(observed[..., :3], evaluate_features(vertices), atol=1e-5)


def test_pin_term(rng, vertices):
    rows, goals = np.array([3, 3, 7], np.uint32), rng.normal(size=(3, 3))
    assert_forces_match(
        lambda x, *out: terms.add_pin_term(x, rows, pad_to_quads(goals), float32(WEIGHT), *out),
        lambda x: WEIGHT / 2 * ((x[rows] - goals) ** 2).sum(),
        vertices,
    )


def test_step_minimises_the_elastic_energy_and_a_quadratic_term(rng):
    ring = np.arange(1, 12)  # a fan, whose centre has more neighbours than are unrolled
    faces = np.column_stack([0 * ring, ring, np.roll(ring, -1)])
    rest, vertices, goals = rng.normal(size=(3, 12, 3))
    graph = make_template_patches(Surface(rest, faces)).graph
    tails, heads = np.transpose([(i, j) for i, row in enumerate(graph) for j in row[: row[DEGREE]]])
    maps, membrane, bending = rng.normal(size=(12, 3, 3)), 2.0, 0.3

    def compute_elastic_energy(x, bending):
        rest_edges = np.matvec((maps[tails] + maps[heads]) / 2, rest[tails] - rest[heads])
        errors, divergence = x[tails] - x[heads] - rest_edges, np.zeros_like(x)
        np.add.at(divergence, tails, errors)
        return membrane / 4 * (errors**2).sum() + bending / 2 * (divergence**2).sum()

    strain = compute_strain(graph, *map(pad_to_quads, (rest, maps.mT, vertices)))
    gradient = compute_gradient(lambda x: compute_elastic_energy(x, 0), vertices)
    np.testing.assert_allclose(membrane * strain[:, :3], gradient, atol=1e-4)

    hessians, forces = pad_to_quads(np.tile(np.eye(3), (12, 1, 1))), pad_to_quads(goals - vertices)
    step = solve_step(graph, hessians, forces, strain, float32(membrane), float32(bending), 30)
    gradient = compute_gradient(
        lambda x: compute_elastic_energy(x, bending) + ((x - goals) ** 2).sum() / 2,
        vertices + step[:, :3],
    )
    np.testing.assert_allclose(gradient, 0, atol=2e-3)
