"""Small, degenerate, noisy and mixed cohorts give a valid model, or an error naming the input."""

import numpy as np
import pytest
from shapes import make_ellipsoid, make_sheet

import shapekin
from shapekin import InputError, Surface, Volume
from shapekin.geometry.sampling import scatter
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import apply
from shapekin.io.exports.meshes import write_mesh
from shapekin.io.sources.in_memory import as_shape
from shapekin.pipeline.export import FORMATS
from shapekin.prepare.meshing import mesh_volume
from shapekin.prepare.repair import repair_surface

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BONES = bones(6, vertices=600)
TETRAHEDRON_VERTICES = np.eye(4)[:, 1:]
TETRAHEDRON_FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])


def build_model(shapes, **settings):
    return shapekin.build(shapes, **{"points": 64, "threads": 1} | settings)


def make_elongated_ellipsoid(index):
    return make_ellipsoid(10 + index, 7, 5, vertices=300)


def make_voxel_row(index):
    return Volume(np.pad(np.ones((1, 1, 1 + index // 2), bool), 2), np.eye(4))


def make_non_manifold_mesh(index):
    """Return an ellipsoid with three extra triangles, each on an edge that is then non-manifold."""
    shape, vertex_count = (
        make_elongated_ellipsoid(index),
        len(make_elongated_ellipsoid(index).vertices),
    )
    edges = shape.faces[[0, 50, 300], :2]
    extra_faces = np.column_stack([edges, vertex_count + np.arange(3)])
    vertices = np.vstack([shape.vertices, 1.2 * shape.vertices[edges[:, 0]]])
    return Surface(vertices, np.vstack([shape.faces, extra_faces]))


def make_mixed_input(index):
    grid = np.moveaxis(np.mgrid[-14:15, -9:10, -7:8], 0, -1)
    image = Volume(((grid / [10 + index, 7, 5]) ** 2).sum(axis=-1) < 1, np.eye(4))
    return (make_elongated_ellipsoid(index), image, make_elongated_ellipsoid(index).vertices)[
        index % 3
    ]


SURFACES = {
    "tetrahedra": lambda index: (TETRAHEDRON_VERTICES * [1, 1, 1 + index / 3], TETRAHEDRON_FACES),
    "triangles": lambda index: (
        TETRAHEDRON_VERTICES[:3] * [1, 1 + index / 3, 1],
        np.array([[0, 1, 2]]),
    ),
    "slivers": lambda index: make_sheet(10 + 3 * index, 1e-4, 6),
    "voxels": make_voxel_row,
    "full images": lambda index: Volume(np.ones((4, 5, 6 + index), bool), np.eye(4)),
    "non-manifold": make_non_manifold_mesh,
    "segments": lambda index: Surface(
        TETRAHEDRON_VERTICES[:2] * (2 + index), lines=np.array([[0, 1]])
    ),
}
CLOUDS = {
    "collinear": lambda index: np.outer(np.random.default_rng(index).random(80), [1, 2, 3 + index]),
    "coplanar": lambda index: np.random.default_rng(index).random((200, 3)) * [2 + index, 1, 0],
    "mixed kinds": make_mixed_input,
}


MAX_CLOUD_DISTANCE = 0.12
"""Model points lie between the samples of a cloud, but exactly on any other kind of shape."""


def measure_distance(shape, points):
    """Return the maximum distance of `points` from `shape`, relative to its extent."""
    shape = as_shape(shape)
    if isinstance(shape, Volume):
        shape = mesh_volume(shape, None, [])
    distances = np.linalg.norm(shape.project(points) - points, axis=1)
    return distances.max() / np.ptp(shape.vertices, axis=0).max()


@pytest.mark.parametrize(
    ("kind", "method"),
    [(kind, "particles") for kind in SURFACES]
    + [(kind, "em") for kind in SURFACES | CLOUDS]
    + [(kind, "dense") for kind in SURFACES if kind != "segments"],
)
def test_all_commands_accept_a_degenerate_cohort(kind, method, tmp_path):
    shapes = list(map((SURFACES | CLOUDS)[kind], range(4)))
    build_model(shapes, method=method, out=tmp_path / "m.h5")
    model = shapekin.load(tmp_path / "m.h5")  # `load` checks that all arrays are finite
    assert model.local_points.shape == (4, 64, 3)
    for shape, points in zip(shapes, model.local_points, strict=True):
        assert measure_distance(shape, points) < (MAX_CLOUD_DISTANCE if kind in CLOUDS else 1e-6)
    evaluation = shapekin.evaluate(model, threads=1)
    has_zero_width = kind in ("slivers", "collinear")  # all triangles count as folded
    if kind == "coplanar":  # its gaps are near the threshold, on either side of it
        assert all("gap" in text for texts in evaluation.reasons.values() for text in texts)
    else:
        assert set(evaluation.suspects) == (set(model.ids) if has_zero_width else set())
    assert all(name in evaluation.verdict for name in evaluation.suspects)
    variances = (
        np.linalg.svd((model.world_points - model.world_points.mean(0)).reshape(4, -1))[1] ** 2
    )
    assert evaluation.eigenvalues[0] == pytest.approx(variances[0] / 3)
    for partial in (False, True):
        fitted = shapekin.fit(model, shapes[:1], partial=partial, threads=1)
        assert np.isfinite(fitted.scores).all()
    for name in FORMATS.keys() - ({"statismo"} if not len(model.std) else set()):
        assert all(path.stat().st_size for path in shapekin.export(model, tmp_path / name, name))
    if len(model.std):
        assert len(set(shapekin.cluster(model, 2).labels.values())) == 2
        covariates = {"arm": list("aabb")}
        result = shapekin.compare(model, "arm", covariates=covariates, permutations=200, threads=1)
        difference = model.world_points[2:].mean(axis=0) - model.world_points[:2].mean(axis=0)
        assert result.effect_size == pytest.approx((difference**2).sum() / variances.sum())
        assert result.p_value > 0.05  # two subjects per group cannot reach significance


@pytest.mark.parametrize("method", ["dense", "particles", "em"])
def test_two_subjects_give_one_mode_and_one_subject_is_rejected(method):
    model = build_model(BONES[:2], method=method, points=256)
    assert len(model.std) == 1
    assert model.scores[0] == pytest.approx(-model.scores[1], rel=0.05)
    with pytest.raises(InputError, match="at least 2 subjects"):
        build_model(BONES[:1], method=method)


@pytest.mark.parametrize("point_count", [2, 3])
def test_cloud_with_too_few_points_requires_the_given_method(point_count):
    shapes = [TETRAHEDRON_VERTICES[:point_count] * [2 + index, 1, 1] for index in range(4)]
    with pytest.raises(InputError, match=f"shape_0: has {point_count} points.*--method given"):
        build_model(shapes)
    assert build_model(shapes, method="given", points=None).local_points == pytest.approx(
        np.array(shapes)
    )


def test_non_manifold_template_reconstructs_the_subjects():
    shapes = list(map(make_non_manifold_mesh, range(4)))
    model = build_model(shapes, points=128)
    reconstructions = model.surfaces(model.local_points)
    for shape, surface in zip(shapes, reconstructions, strict=True):
        assert (
            np.linalg.norm(shape.project(surface.vertices) - surface.vertices, axis=1).mean() < 0.1
        )


def test_files_with_only_lines_are_modelled_as_contours(tmp_path):
    angles, indices = np.linspace(0, 2 * np.pi, 90, endpoint=False), np.arange(90)
    for index in range(3):
        points = np.column_stack(
            [(9 + index) * np.cos(angles), 6 * np.sin(angles), np.cos(2 * angles)]
        )
        lines = np.column_stack([indices, np.roll(indices, -1)])
        write_mesh(tmp_path / f"{index}.vtp", Surface(points, lines=lines))
    model = build_model(tmp_path)
    assert model.template["shape"].kind == "contour"
    radii = np.linalg.norm(model.local_points[2, :, :2] / [11, 6], axis=1)
    assert radii == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("scale", [1e-30, 1e30, 1e200])
def test_extent_out_of_range_is_rejected(scale):
    with pytest.raises(InputError, match=r"shape_1: the extent is .* units"):
        build_model([BONES[0], (BONES[1].vertices * scale, BONES[1].faces)])


@pytest.mark.parametrize("faces", [np.empty((0, 3), int), [[0, 1, 2]]])
def test_distant_outlier_vertices_do_not_affect_the_mesh(faces):
    bone = BONES[0]
    outliers = TETRAHEDRON_VERTICES[:3] + 1e10
    noisy = Surface(np.vstack([outliers, bone.vertices]), np.vstack([faces, bone.faces + 3]))
    np.testing.assert_array_equal(repair_surface(noisy, []).vertices, bone.vertices)


@pytest.mark.parametrize("noise_radius", [40, 120, 1e4])
def test_outlier_points_do_not_inflate_modes_or_sizes(noise_radius):
    rng = np.random.default_rng(0)
    clean = [bone.at(scatter(bone, 3000)) for bone in BONES]
    noisy = [
        np.vstack([cloud, rng.uniform(-noise_radius, noise_radius, (150, 3))]) for cloud in clean
    ]
    reference_model, model = (
        build_model([apply(draw_random_pose(rng), cloud) for cloud in clouds], points=200)
        for clouds in (clean, noisy)
    )
    assert model.std[0] == pytest.approx(reference_model.std[0], rel=0.1)
    assert model.subject_arrays["size"] == pytest.approx(
        reference_model.subject_arrays["size"], rel=0.02
    )
    assert all("outlier points" in notes[0] for notes in model.notes)
    assert not any(reference_model.notes)
    assert not shapekin.evaluate(model, threads=1).reasons


def make_bumpy_sheet(index, bump_height, skew):
    plane = make_sheet(20 + index, 12, 16)
    x, y, _ = (plane.vertices / [20 + index, 12, 1]).T
    points = plane.vertices * np.column_stack([1 + skew * y**2, 1 + skew * x, x])
    points[:, 2] = bump_height * np.exp(-((x - 0.3) ** 2 + (y - 0.35) ** 2) / 0.04)
    return Surface(points, plane.faces)


@pytest.mark.parametrize("method", ["dense", "particles", "em"])
@pytest.mark.parametrize(
    ("bump_height", "skew", "align", "is_posed"),
    [(0, 0, "rigid", False), (1, 0.5, "none", False), (1, 0.5, "rigid", True)],
)
def test_open_surface_correspondence_is_independent_of_winding(
    method, bump_height, skew, align, is_posed
):
    rng = np.random.default_rng(0)
    shapes = [make_bumpy_sheet(index, bump_height, skew) for index in range(6)]
    shapes = [shape.transformed(draw_random_pose(rng)) if is_posed else shape for shape in shapes]
    mixed_winding = [
        Surface(shape.vertices, shape.faces[:, :: (-1) ** index])
        for index, shape in enumerate(shapes)
    ]
    model = build_model(mixed_winding, method=method, align=align, points=128)
    samples = shapes[0].closest(model.local_points[0])
    expected_points = np.array([shape.at(samples) for shape in shapes])
    assert not model.mirrored.any()
    assert np.linalg.norm(expected_points - model.local_points, axis=2).mean(axis=1).max() < 1
    assert sum("flipped an open surface" in " ".join(notes) for notes in model.notes) == 3
    assert not shapekin.evaluate(model, threads=1).reasons
    fitted = shapekin.fit(model, mixed_winding[2:4], threads=1)
    assert np.linalg.norm(fitted.local_points - model.local_points[2:4], axis=2).mean() < 0.7
