"""Remeshing, features, matching and geodesics, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from shapes import make_cap, make_ellipsoid, make_sheet, make_torus

from shapekin.geometry.sampling import even_spots
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones
from shapekin.registration.nonrigid.algebra import pad_to_quads
from shapekin.registration.nonrigid.features import make_target, measure_frame
from shapekin.registration.nonrigid.graph import DEGREE
from shapekin.registration.nonrigid.interpolation import SurfaceInterpolator, make_triangulation
from shapekin.registration.nonrigid.intrinsic import compute_graph_distances
from shapekin.registration.nonrigid.matching import match_exhaustively, match_locally
from shapekin.registration.nonrigid.remeshing import split_long_edges


def compute_euler_characteristic(surface):
    edge_count = (surface.faces.size + (surface.twins < 0).sum()) // 2
    return len(surface.vertices) - edge_count + len(surface.faces)


@pytest.mark.parametrize("shape", [make_sheet(3, 1, 1), make_ellipsoid(3, 1, 0.2, vertices=40)])
def test_split_edges_are_short_and_keep_the_surface(shape):
    vertices, faces, parents = split_long_edges(pad_to_quads(shape.vertices), shape.faces, 0.03)
    split = Surface(vertices[:, :3], faces)
    assert np.linalg.norm(np.diff(split.vertices[faces], axis=1), axis=2).max() <= 0.03001
    assert split.area == pytest.approx(shape.area, rel=1e-4)
    assert compute_euler_characteristic(split) == compute_euler_characteristic(shape)
    offsets = split.vertices - shape.vertices[shape.faces[parents, 0]]
    assert np.abs(np.vecdot(offsets, shape.face_normals(parents))).max() < 1e-5


@pytest.mark.parametrize(
    "shape", [make_torus(), make_cap(3, 2, 1), make_ellipsoid(5, 4, 0.1), bones(1)[0]]
)
def test_triangulation_keeps_topology_and_contains_the_points(shape):
    points = shape.at(even_spots(shape, 40))[[0, *range(40)]]  # the first point is repeated
    mesh, indices = make_triangulation(shape, points)
    assert len(set(indices)) == len(points)
    np.testing.assert_array_equal(mesh.vertices[indices], points)
    assert mesh.area == pytest.approx(shape.area, rel=0.03)
    mesh = make_triangulation(shape, points[1:])[0]
    assert compute_euler_characteristic(mesh) == compute_euler_characteristic(shape)
    assert (mesh.twins.min() < 0) == (shape.twins.min() < 0)


def test_features_of_a_sphere_are_its_normals_and_their_derivative():
    sphere = make_ellipsoid(7, 7, 7, vertices=8000, centre=100.0)
    frame, samples = measure_frame(sphere), make_target(sphere, 1000).fine
    assert frame.size == pytest.approx(7, rel=1e-3)
    np.testing.assert_allclose(frame.centre, 100, atol=1e-3)
    positions = samples.keys[:, 0, :3]
    assert np.abs(samples.features[:, 0, :3] - positions).mean() < 0.01
    projections = np.eye(3) - positions[:, None] * positions[..., None]
    assert np.abs(samples.jacobians[:, 0, :, :3] - projections).mean() < 0.05
    assert samples.weights.sum() == pytest.approx(1)


def test_matching_agrees_with_a_tree():
    first, second = (make_target(bone, 500) for bone in bones(2))
    vertices, samples = first.coarse, second.fine
    queries, keys = ((s.keys * [[1], [0.1]]).reshape(-1, 8) for s in (vertices, samples))
    forward, backward = KDTree(keys).query(queries)[1], KDTree(queries).query(keys)[1]
    assert np.mean(match_exhaustively(vertices.keys, samples.keys, 0.1) == forward) > 0.995
    matches = np.ascontiguousarray(samples.graph[samples.graph[forward, 0], 1])
    result = match_locally(vertices.keys, vertices.graph, samples.keys, samples.graph, 0.1, matches)
    assert np.mean(matches == forward) > 0.98
    assert np.mean(result == backward) > 0.98


def test_graph_distances_agree_with_dijkstra():
    samples = make_target(make_torus(), 1000).coarse
    positions = np.ascontiguousarray(samples.keys[:, 0])
    edges = [(i, j) for i, row in enumerate(samples.graph) for j in row[: row[DEGREE]]]
    tails, heads = np.transpose(edges)
    graph = csr_array((np.linalg.norm(positions[tails] - positions[heads], axis=1), (tails, heads)))
    sources = np.arange(0, len(positions), 50)
    distances = compute_graph_distances(samples.graph, positions, sources)
    assert np.abs(distances - dijkstra(graph, indices=sources).T).mean() < 1e-3


@pytest.mark.parametrize("point_count", [1, 12, 300])
def test_interpolated_surface_passes_through_the_points_and_covers_the_subject(point_count):
    first, second = bones(2)
    spots = even_spots(first, point_count)
    rest, indices = make_triangulation(first, first.at(spots))
    vertices = SurfaceInterpolator(rest, indices).register_surface(second, second.at(spots))
    np.testing.assert_array_equal(vertices[indices], second.at(spots))
    np.testing.assert_allclose(second.project(vertices), vertices, atol=1e-9)
    assert Surface(vertices, rest.faces).area == pytest.approx(second.area, rel=0.01)
    errors = np.linalg.norm(vertices - second.at(first.closest(rest.vertices)), axis=1)
    assert errors.mean() < (0.25 if point_count == 300 else 1)
