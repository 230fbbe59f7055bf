import numpy as np
import pytest
from shapes import make_ellipsoid, make_sheet, make_torus

from shapekin.geometry import queries
from shapekin.geometry.neighbourhoods import nearest_keys
from shapekin.geometry.sampling import even_spots, farthest_points, scatter
from shapekin.geometry.surface import Surface, unit


def walk_points(surface, starts, moves):
    spots = surface.closest(starts)
    moves = np.ascontiguousarray(np.transpose(moves), np.float32)
    queries.walk(surface.vertices, surface.faces, surface.twins, moves, *spots)
    assert spots.weights.min() >= 0
    return surface.at(spots)


@pytest.mark.parametrize("seed", range(3))
def test_closest_points_match_libigl(seed):
    igl = pytest.importorskip("igl")
    random = np.random.default_rng(seed)
    triangle_soup = Surface(
        random.normal(size=(300, 3)) * 5, random.permuted(np.arange(300)).reshape(-1, 3)
    )
    for surface in make_torus(), triangle_soup:
        points = random.normal(size=(500, 3)) * 10
        expected_squares = igl.point_mesh_squared_distance(points, surface.vertices, surface.faces)[
            0
        ]
        assert np.allclose(((surface.project(points) - points) ** 2).sum(axis=1), expected_squares)


def test_closest_points_of_contours_and_clouds():
    corners = np.array([[0, 0, 0], [2, 0, 0], [2, 2, 0.0]])
    points = np.array([[1, -1, 3], [5, 0.5, 0], [-4, 0, 0.0]])
    contour = Surface(corners, lines=np.array([[0, 1], [1, 2]]))
    assert np.allclose(contour.project(points), [[1, 0, 0], [2, 0.5, 0], [0, 0, 0]])
    assert np.allclose(Surface(corners).project(points[1:]), [[2, 0, 0], [0, 0, 0]])


def test_closest_kernel_matches_surface_closest():
    surface, points = make_torus(), np.random.default_rng(0).normal(size=(50, 3)) * 9
    cells, weights = np.empty(50, np.int32), np.empty((50, 3))
    queries.closest(surface.vertices, surface.faces, surface.tree, points, cells, weights)
    assert np.array_equal(weights, surface.closest(points).weights)


def test_walks_on_a_folded_sheet_are_straight_when_unfolded():
    def fold_points(points):
        x, y, _ = points.T
        return np.column_stack([np.minimum(x, 5), y, np.maximum(x - 5, 0)])

    sheet, random = make_sheet(), np.random.default_rng(0)
    starts = random.uniform(0.1, 4.9, (200, 3)) * [1, 2, 0]
    ends = random.uniform(0.1, 9.9, (200, 3)) * [1, 1, 0]
    surface = Surface(fold_points(sheet.vertices), sheet.faces)
    assert np.allclose(walk_points(surface, starts, ends - starts), fold_points(ends), atol=1e-4)


def test_walks_follow_great_circles():
    sphere, random = make_ellipsoid(1, 1, 1, vertices=20_000), np.random.default_rng(1)
    starts = unit(random.normal(size=(100, 3)))
    directions = unit(np.cross(starts, random.normal(size=(100, 3))))
    expected = starts * np.cos(1) + directions * np.sin(1)
    assert np.abs(walk_points(sphere, starts, directions) - expected).max() < 0.02


def test_walk_stops_at_boundary_and_does_not_cross_thin_plate():
    assert walk_points(make_sheet(), np.array([[9.2, 5.1, 0]]), [[4, 0, 0]])[0] == pytest.approx(
        [10, 5.1, 0]
    )
    plate = make_ellipsoid(10, 10, 0.1)
    assert walk_points(plate, np.array([[0, 0, 0.1]]), [[1, 0, -5]])[0, 2] > 0


def test_area_volume_and_normals_of_a_sphere():
    sphere = make_ellipsoid(2, 2, 2, vertices=5000, centre=100.0)
    assert sphere.area == pytest.approx(16 * np.pi, rel=2e-3)
    assert sphere.volume == pytest.approx(32 / 3 * np.pi, rel=3e-3)
    assert np.vecdot(sphere.normals(3), (sphere.vertices - 100) / 2).min() > 0.999
    assert sphere.transformed(np.diag([-1.0, 1, 1, 1])).volume == pytest.approx(sphere.volume)


def test_scatter_is_uniform_by_area_on_nonuniform_mesh():
    sheet = make_sheet()
    nonuniform = Surface(sheet.vertices**2 / 10, sheet.faces)
    assert nonuniform.at(scatter(nonuniform, 4000)).mean(axis=0) == pytest.approx(
        [5, 5, 0], abs=0.05
    )


def test_farthest_points_match_brute_force():
    points = np.random.default_rng(0).normal(size=(500, 3))
    indices = farthest_points(points, 30)
    for i in range(1, 30):
        min_distances = np.linalg.norm(points[:, None] - points[indices[:i]], axis=2).min(axis=1)
        assert indices[i] == min_distances.argmax()
    assert len(even_spots(make_torus(), 37).cells) == 37


@pytest.mark.parametrize(
    "corrupt", [lambda w: w.astype(np.float32), np.asfortranarray, lambda w: w[:3].copy()]
)
def test_query_kernels_reject_wrong_dtype_layout_or_shape(corrupt):
    surface = make_torus()
    mesh, (cells, weights) = (surface.vertices, surface.faces), scatter(surface, 9)
    with pytest.raises(TypeError, match="wrong type"):
        queries.walk(*mesh, surface.twins, np.zeros((3, 9), np.float32), cells, corrupt(weights))
    with pytest.raises(TypeError, match="wrong type"):
        queries.closest(*mesh, surface.tree, np.zeros((9, 3)), cells, corrupt(weights))


def test_batched_walk_matches_single_point_walks():
    surface, random = make_torus(), np.random.default_rng(0)
    starts, moves = surface.at(scatter(surface, 300)), random.normal(size=(300, 3)) * 5
    expected = [walk_points(surface, starts[n, None], moves[n, None])[0] for n in range(300)]
    assert np.array_equal(walk_points(surface, starts, moves), expected)


@pytest.mark.parametrize("count", [1, 7, 500, 20_000])
def test_scatter_draws_one_sample_per_stratum(count):
    surface = make_torus()
    faces = surface.faces.copy()
    faces[::3, 2] = faces[::3, 1]
    degenerate = Surface(surface.vertices, faces)
    (cells, weights), sizes = scatter(degenerate, count), degenerate.cell_sizes()
    cumulative_areas = np.cumsum(sizes)[cells] - sizes[cells] * (1 - (1 - weights[:, 0]) ** 2)
    assert np.array_equal(np.floor(cumulative_areas * count / sizes.sum()), np.arange(count))
    assert sizes[cells].min() > 0
    assert np.allclose(weights.sum(axis=1), 1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, bool])
@pytest.mark.parametrize("shape", [(), (4,), (2, 3)])
def test_at_interpolates_any_dtype_and_shape(dtype, shape):
    surface, spots = make_torus(), scatter(make_torus(), 40)
    values = np.random.default_rng(0).integers(3, size=(len(surface.vertices), *shape))
    values = values.astype(dtype)[::-1]
    expected = np.einsum("nk,nk...->n...", spots.weights, values[surface.faces[spots.cells]])
    assert np.allclose(surface.at(spots, values), expected)
    with pytest.raises(ValueError, match=rf"values \({len(surface.vertices)}, \.\.\.\), got"):
        surface.at(spots, values[:5])


@pytest.mark.parametrize("count", [1, 64, 65])
def test_nearest_keys_match_brute_force(count):
    keys, queries = 1000 + np.random.default_rng(0).normal(size=(2, 300, 6)).astype(np.float32)
    squared_distances = ((queries[:count, None] - keys) ** 2).sum(axis=2)
    assert np.array_equal(nearest_keys(keys, queries[:count]), squared_distances.argmin(axis=1))
