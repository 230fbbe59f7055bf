"""Contours and 2D shapes, from preparation to the report."""

import numpy as np
import pytest

import shapekin
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import MIRROR, apply, matrix
from shapekin.geometry.volume import Volume
from shapekin.model.source import PartSource, Source
from shapekin.prepare.subject import prepare_subject

ANGLES = np.arange(200) * 2 * np.pi / 200
LOOP_SEGMENTS = np.column_stack([np.arange(200), np.arange(1, 201) % 200])


def prepare_surface(shape, label=None):
    return prepare_subject(Source("s", {"shape": PartSource(shape, label)})).subject.surface


def compute_area_vector(contour):
    tails, heads = contour.vertices[contour.lines.T]
    return np.cross(tails, heads).sum(axis=0) / 2


def make_chiral_outline(length, angle=0.0):
    """Return a closed planar contour without mirror symmetry, rotated by `angle`."""
    radius = 10 + 4 * np.exp(-8 * (ANGLES - 1) ** 2) + 2 * np.exp(-8 * (ANGLES - 2.6) ** 2)
    points = (length * np.cos(ANGLES) + 1j * np.sin(ANGLES)) * radius * np.exp(
        1j * angle
    ) + 9 * angle
    return Surface(np.column_stack([points.real, points.imag, 0 * ANGLES]), lines=LOOP_SEGMENTS)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("kind", ["mask", "distance"])
def test_single_slice_image_is_converted_to_its_outline(kind, axis):
    x, y = np.mgrid[:70, :80]
    signed_distance = 20 - np.hypot(x - 30.3, y - 41.2)
    image = signed_distance
    if kind == "mask":
        image = (signed_distance > 0) & (signed_distance < 17)  # with a hole
        image[66, 3] = True
    contour = prepare_surface(
        Volume(np.expand_dims(image, axis), matrix(0.5 * np.eye(3), np.full(3, 7.0)))
    )
    centre = np.insert([30.3, 41.2], axis, 0) / 2 + 7
    assert contour.kind == "contour"
    assert np.abs(np.linalg.norm(contour.vertices - centre, axis=1) - 10).max() < 0.25
    assert compute_area_vector(contour)[axis] == pytest.approx(100 * np.pi, rel=0.01)
    assert contour.cell_sizes().sum() == pytest.approx(20 * np.pi, rel=0.01)


def test_unordered_segments_are_chained_anticlockwise():
    shape, rng = make_chiral_outline(1.5), np.random.default_rng(0)
    segments = rng.permuted(rng.permutation(LOOP_SEGMENTS), axis=1)
    contour = prepare_surface(
        Surface(shape.vertices[segments.ravel()], lines=np.arange(400).reshape(-1, 2))
    )
    assert len(contour.vertices) == 200
    np.testing.assert_array_equal(contour.lines[:, 0], np.roll(contour.lines[:, 1], 1))
    np.testing.assert_allclose(compute_area_vector(contour), compute_area_vector(shape))


def test_only_points_ordered_along_a_curve_are_joined():
    points = make_chiral_outline(1.5).vertices
    assert [len(prepare_surface(Surface(subset)).lines) for subset in (points, points[:120])] == [
        200,
        119,
    ]
    grid = np.mgrid[:12, :12, :1].reshape(3, -1).T
    for cloud in (np.random.default_rng(0).permutation(points), grid):
        assert prepare_surface(Surface(cloud)).kind == "cloud"


@pytest.mark.parametrize("method", ["particles", "em"])
def test_2d_cohort_is_modelled_in_its_plane(tmp_path, method):
    lengths = np.linspace(1.3, 1.9, 7)
    shapes = [make_chiral_outline(length, angle=index) for index, length in enumerate(lengths)]
    shapes[2] = shapes[2].transformed(MIRROR)
    sources = [
        Source(f"s{index}", shape, "L" if index == 2 else "R") for index, shape in enumerate(shapes)
    ]
    model = shapekin.build(sources, points=64, method=method)
    assert model.mirrored.tolist() == [index == 2 for index in range(7)]
    np.testing.assert_allclose(model.transforms[:, 2, 2], 1, atol=1e-6)  # no subject is flipped
    assert np.abs(model.world_points[..., 2]).max() < 1e-4
    assert abs(np.corrcoef(model.scores[:, 0], lengths)[0, 1]) > 0.99
    assert model.std[0] ** 2 > 0.9 * (model.std**2).sum()
    evaluation = shapekin.evaluate(model)
    assert np.isfinite([evaluation.generalization, evaluation.specificity]).all()
    assert evaluation.suspects == []
    assert shapekin.report(model, tmp_path / "r.html")[0].stat().st_size
    fitted = shapekin.fit(model, [shapes[4]])
    assert fitted.transforms[0, 2, 2] == pytest.approx(1)
    assert np.linalg.norm(fitted.local_points[0] - model.local_points[4], axis=1).mean() < 0.7
    shapekin.export(model, tmp_path, "shapeworks")
    reimported = shapekin.build(tmp_path / "project.swproj", method="given")
    np.testing.assert_allclose(reimported.transforms, model.transforms, atol=1e-6)
    np.testing.assert_allclose(
        apply(reimported.transforms, reimported.local_points), model.world_points, atol=1e-6
    )


def test_mirrored_outline_is_detected_without_sides():
    shapes = [make_chiral_outline(1.5 + 0.01 * index, angle=index) for index in range(5)]
    shapes[3] = shapes[3].transformed(MIRROR)
    model = shapekin.build(shapes, points=64, method="em")
    assert (np.linalg.det(model.transforms[:, :2, :2]) < 0).tolist() == model.mirrored.tolist()
    assert model.mirrored.tolist() == [False, False, False, True, False]


def test_point_count_is_split_by_contour_length():
    downscale = matrix(np.eye(3) / 3, np.array([40.0, 0, 0]))
    subjects = [
        {"a": make_chiral_outline(length), "b": make_chiral_outline(length).transformed(downscale)}
        for length in (1.4, 1.5, 1.6)
    ]
    assert shapekin.build(subjects, points=82).parts == {"a": 61, "b": 21}
