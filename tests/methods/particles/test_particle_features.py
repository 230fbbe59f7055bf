"""Each optional term, on shapes with a known ground truth."""

from dataclasses import replace

import numpy as np
import pytest
from particle_cohorts import (
    SPHERE,
    compute_neighbour_distances,
    make_method,
    make_polyline,
    make_reparameterized_sphere,
    make_subject,
    measure_correspondence_error,
    run_particles,
)
from scipy.spatial import KDTree
from shapes import make_cap, make_ellipsoid, make_grid_faces

import shapekin
from shapekin.api import InputError, Spots, Surface, farthest_points, hexagonal_spacing, scatter
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.io.exports.meshes import write_mesh
from shapekin.methods.particles.geodesics import compute_geodesic_distances

RADII = np.array([30, 20, 14.0])
REPARAMETERIZED = [
    replace(s, vertices=s.vertices * RADII)
    for s in map(make_reparameterized_sphere, np.linspace(-0.25, 0.25, 7))
]


def make_twisted_spheroid(angle):
    """Return a fixed spheroid whose vertices are rotated about z by `angle` times z."""
    x, y, z = SPHERE.vertices.T
    rotated = (x + 1j * y) * np.exp(1j * angle * z)
    return replace(SPHERE, vertices=np.c_[rotated.real, rotated.imag, z] * [15, 15, 25])


def make_landmarked_subjects(shapes, vertices):
    return [
        make_subject(n, s, {f"p{v}": s.vertices[v] for v in vertices}) for n, s in enumerate(shapes)
    ]


def test_pinned_landmarks_fix_one_particle_each_and_improve_correspondence():
    shapes = list(map(make_twisted_spheroid, np.linspace(-0.6, 0.6, 7)))
    vertices = farthest_points(SPHERE.vertices, 12)
    result = run_particles(make_landmarked_subjects(shapes, vertices), 256, landmarks="pinned")
    for shape, points in zip(shapes, result.points, strict=True):
        assert np.allclose(points[result.arrays["anchors"]], shape.vertices[vertices])
        assert compute_neighbour_distances(points).min() > 0.5 * hexagonal_spacing(shape.area, 256)
    baseline_error = measure_correspondence_error(shapes, run_particles(shapes, 256).points)
    assert measure_correspondence_error(shapes, result.points) < 0.5 * baseline_error


def test_seed_landmarks_resolve_a_symmetry_and_are_then_released():
    flips = [np.diag([*signs, 1.0]) for signs in ((1, 1, 1), (-1, -1, 1), (1, -1, -1))]
    shapes = [make_ellipsoid(28 + n, 20, 14).transformed(flips[n % 3]) for n in range(6)]
    subjects = make_landmarked_subjects(shapes, [40, 700, 1200])
    subjects[0].landmarks["p700"] = shapes[0].project(shapes[0].vertices[700:701] + 2)[0]
    result = run_particles(subjects, 128, landmarks="seeds")
    assert measure_correspondence_error(shapes, result.points) < 0.7
    assert measure_correspondence_error(shapes, run_particles(shapes, 128).points) > 10
    assert np.linalg.norm(result.points[0] - subjects[0].landmarks["p700"], axis=1).min() > 0.3


@pytest.mark.parametrize("normals", [0, 0.8])
def test_noisy_field_improves_correspondence_in_any_unit(normals):
    noise = 0.05 * np.random.default_rng(0).standard_normal((7, len(SPHERE.vertices)))
    reference, tiny, shifted, rounded = (
        run_particles(
            [
                replace(
                    shape,
                    fields={"height": offset + scale * (SPHERE.vertices[:, 2] + subject_noise)},
                )
                for shape, subject_noise in zip(REPARAMETERIZED, noise, strict=True)
            ],
            128,
            fields="height",
            normals=normals,
        ).points
        for offset, scale in ((0, 1), (0, 1e-6), (273.15, 1000), (5, 1e-6))
    )
    np.testing.assert_allclose(tiny, reference, atol=1e-6)
    np.testing.assert_allclose(shifted, reference, atol=1e-6)
    # 5 + 1e-6 x keeps only nine digits of x, so that input differs, and so may its points.
    baseline_points = run_particles(REPARAMETERIZED, 128).points
    limit = 0.25 * measure_correspondence_error(REPARAMETERIZED, baseline_points)
    assert measure_correspondence_error(REPARAMETERIZED, reference) < limit
    assert measure_correspondence_error(REPARAMETERIZED, rounded) < limit


def test_geodesic_distances_on_a_sphere_match_great_circles():
    sources = scatter(SPHERE, 5)
    expected = np.arccos((SPHERE.at(sources) @ SPHERE.vertices.T).clip(-1, 1))
    distances = compute_geodesic_distances(SPHERE, Spots(*sources))
    assert np.abs(distances - expected).mean() < 0.02 * expected.mean()


def test_particles_keep_their_distance_from_a_landmark():
    shape = make_ellipsoid(*RADII)
    landmarks = shape.project(np.linspace([-4, 0, 14], [4, 0, 14], 7))
    subjects = [make_subject(n, shape, {"a": landmark}) for n, landmark in enumerate(landmarks)]

    def measure_distance_std(weight):
        points = run_particles(subjects, 128, landmark_distance=weight).points
        distances = np.linalg.norm(points - landmarks[:, None], axis=2)
        return distances[:, distances.mean(axis=0) < 15].std(axis=0).mean()

    assert measure_distance_std(1) < 0.2 * measure_distance_std(0)


@pytest.mark.parametrize("strength", [0, 1, 3])
def test_density_follows_curvature(strength):
    spheroid = make_ellipsoid(30, 10, 10, vertices=4000)
    points = run_particles([spheroid] * 3, 400, curvature=strength).points[0]
    x = np.linspace(-29.99, 29.99, 4001)
    q = np.sqrt(1 - 8 / 9 * (x / 30) ** 2)
    area, curvature = q, np.hypot(0.1 / q, 10 / 900 / q**3)
    density = area * (1 + strength * np.minimum(curvature / np.average(curvature, weights=area), 4))
    expected_fraction = density[np.abs(x) > 22].sum() / density.sum()
    assert (np.abs(points[:, 0]) > 22).mean() == pytest.approx(expected_fraction, abs=0.03)


def test_geodesic_repulsion_covers_a_tight_roll():
    u, v = np.meshgrid(np.linspace(0, 5 * np.pi, 200), np.linspace(0, 20, 21), indexing="ij")
    radius, faces = 6 + 0.3 * u / np.pi, make_grid_faces(200, 21)
    roll = np.stack([radius * np.cos(u), radius * np.sin(u), v], -1).reshape(-1, 3)
    unrolled = Surface(np.stack([6 * u + 0.15 * u * u / np.pi, 0 * u, v], -1).reshape(-1, 3), faces)
    shapes = [Surface(roll * [1, 1, 1 + n / 200], faces) for n in range(3)]

    def measure_unrolled_coverage(geodesic):
        points = unrolled.at(
            shapes[1].closest(run_particles(shapes, 200, geodesic=geodesic).points[1])
        )
        distances = KDTree(points).query(unrolled.at(scatter(unrolled, 4000)))[0]
        return np.percentile(distances, 99) / hexagonal_spacing(unrolled.area, 200)

    assert measure_unrolled_coverage(True) < 1 < 1.15 < measure_unrolled_coverage(False)


def test_regression_estimates_the_slope_and_improves_correspondence():
    ages = np.linspace(20, 80, 10)
    shapes = [make_ellipsoid(18 + age / 5, 16, 12) for age in ages]
    subjects = [
        make_subject(n, s, age=age) for n, (s, age) in enumerate(zip(shapes, ages, strict=True))
    ]
    options = {"statistics_after": 9999, "procrustes": "none"}  # modes would also fit the slope
    result = run_particles(subjects, 128, regress="age", **options)
    baseline_points = run_particles(shapes, 128, **options).points
    baseline_error = measure_correspondence_error(shapes, baseline_points)
    assert measure_correspondence_error(shapes, result.points) < 0.85 * baseline_error
    expected = np.polyfit(ages, result.points.reshape(10, -1), 1)[0].reshape(-1, 3)
    slope = result.arrays["slope"][:3].T * result.arrays["unit"] / result.arrays["scaling"][1]
    assert np.allclose(slope, 0.9 * expected, atol=1e-3)
    assert slope[:, 0].max() == pytest.approx(0.9 / 5, rel=0.1)


def test_repeated_scans_give_the_slope_within_people():
    """Length decreases with age between people, but increases within each person."""
    scans = [
        (person, 10 * person + years)
        for person in range(4)
        for years in range(0, 10 + 8 * person, 8)
    ]
    lengths = [30 - 3 * person + 0.2 * age for person, age in scans]
    subjects = [
        make_subject(n, make_ellipsoid(length, 16, 12), age=age, person=person)
        for n, (length, (person, age)) in enumerate(zip(lengths, scans, strict=True))
    ]
    result = run_particles(subjects, 128, regress="age", person="person", procrustes="none")
    person, age = np.array(scans).T
    is_same_person = person[:, None] == person
    counts = is_same_person.sum(axis=1)
    precision = np.eye(len(person)) - is_same_person * (counts - 1) / counts**2
    design = np.c_[age**0, age]
    points = result.points.reshape(len(person), -1)
    expected = np.linalg.solve(design.T @ precision @ design, design.T @ precision @ points)[1]
    slope = result.arrays["slope"][:3].T * result.arrays["unit"] / result.arrays["scaling"][1]
    assert np.allclose(slope.ravel(), 0.9 * expected, atol=1e-3)
    assert np.abs(np.polyfit(age, points, 1)[0] - expected).max() > 0.03


def test_person_option_improves_correspondence_within_a_person():
    shapes = [
        bone.transformed(np.diag([1 + t / 20, 1, 1, 1]))
        for bone in bones(6, vertices=1500)
        for t in range(3)
    ]
    subjects = [make_subject(n, shape, person=n // 3) for n, shape in enumerate(shapes)]

    def measure_within_person_error(person):
        points = run_particles(subjects, 256, person=person).points
        return np.mean(
            [
                measure_correspondence_error(shapes[n : n + 3], points[n : n + 3])
                for n in range(0, 18, 3)
            ]
        )

    assert measure_within_person_error("person") < 0.95 * measure_within_person_error("")


def test_a_wall_between_two_labels_is_sampled_once():
    x, y, z = np.indices((50, 36, 30))
    masks = [
        ((x - 25) / a) ** 2 + ((y - 18) / 15) ** 2 + ((z - 15) / 12) ** 2 < 1 for a in (20, 22, 23)
    ]
    volumes = [shapekin.Volume((mask * (1 + (x > 25))).astype("u1"), np.eye(4)) for mask in masks]
    separate_model, shared_model = (
        shapekin.build(
            volumes,
            parts={"a": "1", "b": "2"},
            points={"a": 200, "b": 150},
            options={"shared_walls": shared_walls},
        )
        for shared_walls in (False, True)
    )
    for separate_points, points in zip(
        separate_model.local_points, shared_model.local_points, strict=True
    ):
        is_on_wall = np.abs(points[:, 0] - 25.5) < 0.3
        assert is_on_wall[:200].sum() > 35
        assert is_on_wall[200:].sum() == 0
        assert (np.abs(separate_points[200:, 0] - 25.5) < 0.3).sum() > 25
        distances = compute_neighbour_distances(points)
        assert distances.min() > 0.35 * distances.mean()
    rim = np.linspace(0, 2 * np.pi, 100)
    rim = np.c_[26 + 0 * rim, 18 + 15 * np.cos(rim), 15 + 12 * np.sin(rim)]
    assert KDTree(points).query(rim)[0].max() < 0.8 * compute_neighbour_distances(points).mean()
    fitted = shapekin.fit(shared_model, volumes[:1]).local_points[0]
    assert np.linalg.norm(fitted - shared_model.local_points[0], axis=1).mean() < 0.3


def test_rows_stay_even_across_a_border_with_a_contour_on_it():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    subjects = []
    for length in (20, 21, 22):
        top = make_cap(length, 15, 12)
        top = replace(top, vertices=top.vertices + np.array([0, 0, 0.36]))
        ring = make_polyline(np.c_[length * np.cos(angles), 15 * np.sin(angles)], is_closed=True)
        subjects.append({"a": top, "b": top.transformed(np.diag([1, 1, -1, 1.0])), "ring": ring})
    points = run_particles(subjects, {"a": 200, "b": 200, "ring": 36}, shared_walls=True).points[-1]
    heights = np.sort(np.abs(points[:400, 2])) / hexagonal_spacing(top.area, 200)
    assert heights[0] > 0.45
    assert np.median(heights[:72]) == pytest.approx(0.87, abs=0.15)


def test_the_angle_of_a_hinge_is_the_first_mode(tmp_path):
    angles, random = np.linspace(0.4, 1.1, 9), np.random.default_rng(0)
    rows = ["file_upper,file_lower"]
    for n, angle in enumerate(angles):
        upper, lower = bones(2, vertices=800, seed=n)
        upper, lower = (
            replace(b, vertices=0.8 * a.vertices + 0.2 * b.vertices + [shift, 0, 0])
            for a, b, shift in zip(bones(2, vertices=800), (upper, lower), (-52, 45), strict=True)
        )
        hinge, pose = np.eye(4), draw_random_pose(random)
        hinge[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        write_mesh(tmp_path / f"u{n}.ply", upper.transformed(pose))
        write_mesh(tmp_path / f"l{n}.ply", lower.transformed(pose @ hinge))
        rows.append(f"u{n}.ply,l{n}.ply")
    (tmp_path / "joints.csv").write_text("\n".join(rows))
    model = shapekin.build(
        tmp_path / "joints.csv", method="particles", points={"upper": 128, "lower": 100}
    )
    assert abs(np.corrcoef(model.scores[:, 0], angles)[0, 1]) > 0.995
    assert model.std[0] ** 2 > 0.9 * (model.std**2).sum()


VALID_ARGUMENTS = {"landmarks": {"a": np.array([30.0, 0, 0])}, "age": 3, "person": "x"}


@pytest.mark.parametrize(
    ("options", "overrides", "message"),
    [
        ({"landmarks": "pinned"}, {"landmarks": {}}, "subject invalid: has no landmark 'a'"),
        (
            {"landmark_distance": 1},
            {"landmarks": {"a": np.full(3, 99.0)}},
            "invalid: .*another frame",
        ),
        ({"fields": "f"}, {"fields": {}}, "subject invalid: has no field 'f'"),
        ({"fields": "f"}, {"fields": {"f": np.full(2000, np.nan)}}, "invalid: .*NaN or infinity"),
        ({"fields": "g"}, {}, r"has no field 'g' \(available: f\)"),
        ({"regress": "age"}, {"age": ""}, "subject invalid: has no value for 'age'"),
        (
            {"regress": "age"},
            {"age": "old"},
            "subject invalid: covariate 'age' is 'old', expected a finite number",
        ),
        ({"regress": "age"}, {}, "regress='age' is 3 for all subjects"),
        ({"person": "person"}, {"person": " "}, "subject invalid: has no value for 'person'"),
    ],
)
def test_error_names_the_missing_or_invalid_input(options, overrides, message):
    def make_field_subject(name, fields=None, **arguments):
        fields = {"f": SPHERE.vertices[:, 0]} if fields is None else fields
        return make_subject(name, replace(REPARAMETERIZED[3], fields=fields), **arguments)

    with pytest.raises(InputError, match=message):
        run_particles(
            [
                make_field_subject("invalid", **VALID_ARGUMENTS | overrides),
                make_field_subject("b", **VALID_ARGUMENTS),
                make_field_subject("c", **VALID_ARGUMENTS),
            ],
            32,
            **options,
        )


@pytest.mark.parametrize("text", ["a:b", ":2", "a:-1", "a:nan"])
def test_invalid_field_weights_are_rejected(text):
    with pytest.raises(InputError, match="NAME:WEIGHT"):
        shapekin.build(REPARAMETERIZED, method="particles", options={"fields": text})


def test_particle_tied_between_two_faces_ends_on_one_face():
    plates = [make_ellipsoid(30 + index, 20, 0.6, vertices=3000) for index in range(6)]
    points = run_particles(plates, 256).points
    particle = np.linalg.norm(points[0] - [0, 0, 0.6], axis=1).argmin()
    points[::2, particle, 2] *= -1
    method = make_method(plates, 256)
    state = method.start(points)
    while method.step(state).fraction < 1:
        pass
    heights = method.result(state).points[:, particle, 2]
    assert np.abs(np.sign(heights).sum()) == 6
