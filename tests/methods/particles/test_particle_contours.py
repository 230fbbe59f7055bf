"""Particles on open and closed curves."""

import numpy as np
import pytest
from particle_cohorts import compute_neighbour_distances, make_polyline, make_subject, run_particles
from shapes import make_ellipsoid

import shapekin
from shapekin.api import InputError, Surface, hexagonal_spacing
from shapekin.geometry.surface import join_surfaces
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.io.exports.meshes import write_mesh

ANGLES = np.linspace(0, 2 * np.pi, 400, endpoint=False)


def make_circle(radius=10.0, centre=0.0, start=0.0, **fields):
    polyline = make_polyline(
        radius * np.c_[np.cos(ANGLES + start), np.sin(ANGLES + start)] + centre, True
    )
    return Surface(polyline.vertices, lines=polyline.lines, fields=fields)


def make_irregular_loop(width, height, random):
    """Return a loop with a random start and direction, and unevenly spaced vertices."""
    angles = (ANGLES + 0.5 * np.sin(ANGLES) + random.uniform(0, 7))[:: random.choice([1, -1])]
    radius = 1 + 0.25 * np.cos(angles) + 0.15 * np.sin(2 * angles) + 0.1 * np.cos(3 * angles)
    planar_points = np.c_[width * radius * np.cos(angles), 14 * radius * np.sin(angles)]
    return make_polyline(np.c_[planar_points, height * np.sin(3 * angles)], is_closed=True)


@pytest.mark.parametrize("height", [0, 4])
def test_closed_curves_are_evenly_sampled_and_correspond(height):
    random, widths = np.random.default_rng(0), np.arange(20, 26)
    shapes = [make_irregular_loop(width, height, random) for width in widths]
    model = shapekin.build(shapes, points=100)
    for shape, points in zip(shapes, model.local_points, strict=True):
        segment_lengths = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1)
        assert segment_lengths == pytest.approx(shape.cell_sizes().sum() / 100, rel=0.02)
    assert (model.local_points[..., 0] / widths[:, None]).std(axis=0).mean() < 0.025
    assert abs(np.corrcoef(model.scores[:, 0], widths)[0, 1]) > 0.999
    assert np.allclose(
        shapekin.fit(model, shapes[:2]).local_points, model.local_points[:2], atol=0.05
    )


def test_open_curve_beside_a_surface_is_sampled_from_end_to_end():
    helices = [np.c_[(15 + n) * np.cos(ANGLES), 14 * np.sin(ANGLES), 3 * ANGLES] for n in range(5)]
    subjects = [
        {"wire": make_polyline(helix[:: (-1) ** n], False), "ball": make_ellipsoid(10 + n, 9, 8)}
        for n, helix in enumerate(helices)
    ]
    points = run_particles(subjects, {"wire": 30, "ball": 128}).points
    assert np.allclose(points[:, [0, 29]], np.array(helices)[:, [0, -1]])
    for parts, subject_points in zip(subjects, points, strict=True):
        assert compute_neighbour_distances(subject_points[:30]) == pytest.approx(
            parts["wire"].cell_sizes().sum() / 29, rel=0.01
        )
        assert compute_neighbour_distances(subject_points[30:]).min() > 0.7 * hexagonal_spacing(
            parts["ball"].area, 128
        )


def test_points_are_divided_among_loops_by_length_in_any_order():
    loops = [make_circle(10), make_circle(5, [30, 0])]
    points = run_particles(
        [join_surfaces(loops), join_surfaces(loops), join_surfaces(loops[::-1])], 60
    ).points
    assert (points[0, :, 0] > 20).sum() == 20
    assert np.allclose(points, points[0], atol=0.01)


def test_field_rotates_the_particles_of_a_circle():
    starts = np.linspace(-0.6, 0.6, 5)
    shapes = [make_circle(start=start, tone=np.cos(ANGLES)) for start in starts]
    points = run_particles(shapes, 40, fields="tone").points
    first_particles = points[:, 0, 0] + 1j * points[:, 0, 1]
    angle_errors = np.angle(first_particles / np.exp(1j * starts) / first_particles[2])
    assert angle_errors == pytest.approx(np.zeros(5), abs=0.02)


def test_points_are_even_between_pinned_landmarks():
    shape = make_circle()
    subjects = [
        make_subject(
            n, shape, {"a": shape.vertices[0], "b": shape.vertices[end], "c": shape.vertices[250]}
        )
        for n, end in enumerate((80, 100, 120))
    ]
    result = run_particles(subjects, 40, landmarks="pinned")
    a, b, _ = result.arrays["anchors"]
    for points, end in zip(result.points, (80, 100, 120), strict=True):
        assert np.allclose(
            np.roll(points, -a, axis=0)[:11],
            compute_circle_points(np.linspace(0, ANGLES[end], 11)),
            atol=0.01,
        )
    assert (b - a) % 40 == 10


def compute_circle_points(angles):
    return 10 * np.c_[np.cos(angles), np.sin(angles), 0 * angles]


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("is_closed", [False, True])
def test_small_point_counts_give_distinct_points_on_the_curve(count, is_closed):
    shapes = [make_polyline(make_circle(r).vertices[:300], is_closed) for r in (9, 10, 11)]
    points = run_particles(shapes, count).points
    assert np.allclose(shapes[0].project(points[0]), points[0])
    assert len(np.unique(points[0].round(3), axis=0)) == count


@pytest.mark.parametrize(
    ("mismatched_shape", "message"),
    [
        (make_polyline(make_circle().vertices[:300], False), "subject 0: has 0 closed and 1 open"),
        (make_ellipsoid(9, 9, 9), "subject 0: part 'shape' is a surface, expected a contour"),
    ],
)
def test_mismatched_curve_kind_is_rejected(mismatched_shape, message):
    with pytest.raises(InputError, match=message):
        run_particles([mismatched_shape, make_circle(), make_circle()], 20)


@pytest.mark.parametrize("first_vertex", range(0, 400, 57))
def test_landmarks_closer_than_the_spacing_keep_their_order(first_vertex):
    shape = make_circle()
    landmarks = {str(k): shape.vertices[(first_vertex + k) % 400] for k in (2, 0, 4, 200)}
    result = run_particles(
        [make_subject(n, shape, landmarks) for n in range(3)], 20, landmarks="pinned"
    )
    assert np.allclose(result.points[:, result.arrays["anchors"]], list(landmarks.values()))


def test_inconsistent_landmark_order_is_rejected():
    shape, orders = make_circle(), [(0, 100, 200, 300), (0, 100, 200, 300), (0, 170, 130, 300)]
    subjects = [
        make_subject(n, shape, dict(zip("abcd", shape.vertices[list(order)], strict=True)))
        for n, order in enumerate(orders)
    ]
    with pytest.raises(InputError, match=r"subject 2: the order of its landmarks .* differs"):
        run_particles(subjects, 40, landmarks="pinned")


def test_table_with_surfaces_and_contours_builds_and_fits(tmp_path):
    random, rows = np.random.default_rng(0), ["file_bone,file_ring"]
    for n, bone in enumerate(shapes := bones(5, vertices=800)):
        pose = draw_random_pose(random)
        write_mesh(tmp_path / f"b{n}.vtk", bone.transformed(pose))
        write_mesh(tmp_path / f"r{n}.vtk", make_irregular_loop(45 + n, 4, random).transformed(pose))
        rows.append(f"b{n}.vtk,r{n}.vtk")
    (table := tmp_path / "t.csv").write_text("\n".join(rows))
    model = shapekin.build(table, points={"bone": 128, "ring": 50})
    assert model.world_points[:, 128:].std(axis=0).max() < 3.5
    errors = np.linalg.norm(shapekin.fit(model, table).local_points - model.local_points, axis=2)
    assert errors.mean() < 0.1 * hexagonal_spacing(shapes[0].area, 128)
