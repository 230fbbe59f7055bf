"""Registered surfaces, from the build to the mean, the modes, `carry`, fits and exports."""

import tracemalloc
from dataclasses import replace
from functools import cache

import h5py
import numpy as np
import pytest
from known_models import make_file_frames
from version_1_cohorts import make_three_parts

import shapekin
from shapekin import PartSource, Source, Surface
from shapekin.analysis.frames import apply_frames, realign_model
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import MIRROR, apply
from shapekin.io.shapes.readers import read_shape
from shapekin.model.dense_part import get_vertex_keys
from shapekin.reporting.content import DesignOptions, gather_content

BONES = bones(9, vertices=700)
SHAPES = [bone.transformed(frame) for bone, frame in zip(BONES, make_file_frames(9), strict=True)]
SOURCES = [
    Source(f"s{row}", {"shape": PartSource(shape)}, "L" if row % 3 == 2 else "R")
    for row, shape in enumerate(SHAPES)
]
TRAINING_COUNT = 6
TOLERANCE = 5e-3
"""Several quantisation steps, for shapes about 60 long."""


@cache
def build_model(method="particles", align="rigid"):
    return shapekin.build(SOURCES[:TRAINING_COUNT], method=method, points=96, align=align)


@cache
def fit_new_subjects(align="rigid"):
    return shapekin.fit(build_model(align=align), SOURCES[TRAINING_COUNT:])


def compute_distances(surface, points):
    return np.linalg.norm(surface.project(points) - points, axis=1)


def get_world_vertices(model):
    local = [model.get_registered_surface(name).vertices for name in model.ids]
    return apply(model.transforms, np.array(local))


def check_registered_surfaces(model, shapes):
    assert model.mirrored.any()
    for row, (name, shape) in enumerate(zip(model.ids, shapes, strict=True)):
        surface = model.get_registered_surface(name)
        points = surface.vertices[model.dense_parts["shape"].point_indices]
        np.testing.assert_array_equal(points, model.local_points[row])
        assert np.median(compute_distances(shape, surface.vertices)) < 0.1
        assert surface.volume == pytest.approx(shape.volume, rel=0.1)


@pytest.mark.parametrize(
    ("method", "align"),
    [("particles", "rigid"), ("particles", "similarity"), ("particles", "affine"), ("em", "rigid")],
)
def test_surfaces_lie_on_the_subjects_and_pass_through_the_points(method, align):
    model = build_model(method, align)
    check_registered_surfaces(model, SHAPES[:TRAINING_COUNT])
    dense = model.dense_parts["shape"]
    np.testing.assert_array_equal(model.surface().vertices[dense.point_indices], model.mean)
    expected = model.modes * model.std[:, None, None]
    assert dense.decode_modes()[:, dense.point_indices] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("align", ["rigid", "similarity", "affine", "none"])
def test_mean_and_modes_reproduce_the_registered_surfaces(align):
    model = realign_model(build_model(), align)
    vertices = get_world_vertices(model)
    assert model.surface().vertices == pytest.approx(vertices.mean(axis=0), abs=TOLERANCE)
    tolerance = 20 * TOLERANCE if align == "none" else TOLERANCE  # poses enlarge the modes
    assert model.surface(model.scores[2]).vertices == pytest.approx(vertices[2], abs=tolerance)
    surfaces = model.surfaces(model.world_points)
    assert np.array([s.vertices for s in surfaces]) == pytest.approx(vertices, abs=tolerance)


def test_surfaces_accept_points_in_any_pose():
    model = build_model()
    for name, surface in zip(model.ids, model.surfaces(model.local_points), strict=True):
        expected = model.get_registered_surface(name).vertices
        assert surface.vertices == pytest.approx(expected, abs=TOLERANCE)


def test_surfaces_follow_points_outside_the_span_of_the_modes():
    model = build_model()
    shear = np.eye(4) + 0.05 * np.eye(4, k=1)
    (surface,) = model.surfaces([apply(shear, model.mean)])
    expected = apply(shear, model.surface().vertices)
    assert np.linalg.norm(surface.vertices - expected, axis=1).mean() < 0.1


def test_mirrored_frames_keep_the_surfaces_outward():
    model = build_model()
    frame = draw_random_pose(np.random.default_rng(0)) @ MIRROR
    moved = apply_frames(model, frame @ model.transforms)
    check_registered_surfaces(moved, SHAPES[:TRAINING_COUNT])
    expected = model.surface().transformed(frame)
    assert moved.surface().vertices == pytest.approx(expected.vertices, abs=TOLERANCE)
    assert moved.surface().volume > 0


@pytest.mark.parametrize("align", ["rigid", "affine"])
def test_fitted_file_has_the_model_surfaces_and_the_new_subjects(align):
    model, fitted = build_model(align=align), fit_new_subjects(align)
    check_registered_surfaces(fitted, SHAPES[TRAINING_COUNT:])
    scores = [2 * model.std[0]]
    np.testing.assert_array_equal(fitted.surface(scores).vertices, model.surface(scores).vertices)
    assert {len(rows) for rows in fitted.subject_arrays.values()} == {len(fitted.ids)}


@pytest.mark.parametrize("get_model", [build_model, fit_new_subjects])
def test_carry_maps_vertices_to_the_corresponding_vertices(get_model):
    model = get_model()
    source, target = model.ids[1:3]
    vertices = model.get_registered_surface(source).vertices
    expected = model.get_registered_surface(target).vertices
    assert model.carry(vertices, source, target) == pytest.approx(expected, abs=1e-3)
    assert model.carry(vertices, source, None) == pytest.approx(model.surface().vertices, abs=1e-3)
    inner_points = (vertices[::40] + vertices.mean(axis=0)) / 2
    assert model.carry(inner_points, source, source) == pytest.approx(inner_points, abs=1e-6)


def test_only_surface_parts_are_registered():
    cohort = [make_three_parts(bone) for bone in BONES[:4]]
    sources = [
        Source(f"s{row}", {name: PartSource(part) for name, part in parts.items()})
        for row, parts in enumerate(cohort)
    ]
    model = shapekin.build(sources, points={"upper": 48, "lower": 32, "ring": 12})
    assert list(model.dense_parts) == ["upper", "lower"]
    first, second = (model.get_registered_surface(name) for name in ("s1", "s2"))
    start = len(model.dense_parts["upper"].mean)
    lower = first.vertices[start : start + len(model.dense_parts["lower"].mean)]
    assert np.median(compute_distances(cohort[1]["lower"], lower)) < 0.1 and len(first.lines) == 40
    assert model.carry(first.vertices[:-40], "s1", "s2") == pytest.approx(
        second.vertices[:-40], abs=1e-3
    )


def test_one_cloud_leaves_the_part_unregistered():
    model = shapekin.build([*BONES[:3], Surface(BONES[3].vertices)], method="em", points=48)
    assert not model.dense_parts and model.get_registered_surface(model.ids[0])


def test_cloud_gets_the_reconstruction_from_its_points():
    fitted = shapekin.fit(build_model("em"), [Surface(BONES[7].vertices)])
    expected = fitted.surfaces(fitted.world_points)[0].vertices
    assert get_world_vertices(fitted)[0] == pytest.approx(expected, abs=TOLERANCE)


def test_corresponding_meshes_keep_their_vertices_and_faces():
    model = shapekin.build(BONES[:4], method="given")
    surface = model.get_registered_surface(model.ids[3])
    assert surface.vertices == pytest.approx(BONES[3].vertices, abs=1e-9)
    np.testing.assert_array_equal(surface.faces, BONES[3].faces)
    fitted = shapekin.fit(model, BONES[4:5])
    surface = fitted.get_registered_surface(fitted.ids[0])
    np.testing.assert_array_equal(surface.vertices, fitted.local_points[0])


def test_surfaces_do_not_depend_on_the_thread_count():
    first, second = (shapekin.build(SOURCES[:4], points=32, threads=count) for count in (1, 3))
    np.testing.assert_array_equal(get_world_vertices(first), get_world_vertices(second))
    np.testing.assert_array_equal(*(m.dense_parts["shape"].decode_modes() for m in (first, second)))


def test_failed_registration_names_the_subject(monkeypatch):
    monkeypatch.setattr(
        "shapekin.pipeline.stages.register_surfaces.SurfaceInterpolator.register_surface",
        lambda self, surface, points: points * np.nan,
    )
    with pytest.raises(shapekin.InputError, match=r"subject s0: .* NaN"):
        shapekin.build(SOURCES[:3], method="particles", points=16)


def test_exports_have_the_registered_surfaces(tmp_path):
    model = build_model()
    meshes = {path.stem: read_shape(path) for path in shapekin.export(model, tmp_path, "meshes")}
    assert all(mesh.volume > 0 for mesh in meshes.values())
    expected = model.get_registered_surface("s2")
    np.testing.assert_array_equal(meshes["s2_local"].vertices, expected.vertices)
    np.testing.assert_array_equal(meshes["s2_local"].faces, meshes["s2_world"].faces[:, [0, 2, 1]])

    (path,) = shapekin.export(model, tmp_path, "statismo")
    with h5py.File(path) as file:
        basis, variances = (file[f"model/{name}"][()] for name in ("pcaBasis", "pcaVariance"))
    coefficients = get_world_vertices(model).reshape(TRAINING_COUNT, -1) @ basis
    assert coefficients.var(axis=0, ddof=1) == pytest.approx(variances, rel=0.01)


def test_reconstruction_error_tests_the_points():
    model = build_model()
    points = model.local_points.copy()
    points[1] += np.random.default_rng(0).normal(0, 2, points[1].shape)
    clean, noisy = (
        shapekin.evaluate(variant).subjects["to_rebuilt"]
        for variant in (model, replace(model, local_points=points))
    )
    assert clean.min() > TOLERANCE and noisy[1] > 2 * clean[1]


def test_landmarks_are_transferred_through_the_surfaces():
    model = build_model()
    vertices = np.array([model.get_registered_surface(name).vertices for name in model.ids])
    landmarks = {str(index): vertices[:, index] for index in (5, 150, 300)}
    assert shapekin.evaluate(replace(model, landmarks=landmarks)).landmark_error < 1e-3


@pytest.mark.parametrize("align", [None, "similarity"])
def test_report_draws_the_mean_and_the_registered_surfaces(align):
    content = gather_content(build_model(), (), DesignOptions(), align, 1)
    assert compute_distances(content.model.surface(), content.mean.vertices).max() < 1e-6
    (subject,) = content.mesh.make_subjects(np.array([2]))
    assert subject.volume == pytest.approx(SHAPES[2].volume, rel=0.1)


def test_realignment_decodes_a_bounded_number_of_subjects():
    model, repeat_count = build_model(), 400
    rows = np.tile(np.arange(TRAINING_COUNT), repeat_count)
    large = replace(
        model,
        ids=tuple(map(str, range(len(rows)))),
        local_points=model.local_points[rows],
        transforms=model.transforms[rows],
        subject_arrays={key: model.subject_arrays[key][rows] for key in get_vertex_keys("shape")},
    )
    tracemalloc.start()
    realign_model(large, "similarity")
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    vertex_size = len(rows) * model.dense_parts["shape"].mean.nbytes
    assert peak_size < 4 * large.local_points.nbytes + vertex_size / 4


@pytest.mark.parametrize("key", ["faces", "point_indices"])
def test_file_with_invalid_indices_is_rejected(key, tmp_path):
    shapekin.save(build_model(), tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file[f"dense_parts/shape/{key}"][0] = 10**6
    with pytest.raises(shapekin.InputError, match=f"damaged: dense_parts/shape/{key} refers"):
        shapekin.load(tmp_path / "model.h5")


def test_fits_with_other_mean_surfaces_are_not_merged():
    shards = [shapekin.fit(build_model(), SOURCES[6:8], shard=(index, 2)) for index in (1, 2)]
    assert shapekin.merge(shards).dense_parts
    with pytest.raises(shapekin.InputError, match="another model"):
        shapekin.merge([shards[0], replace(shards[1], dense_parts={})])
