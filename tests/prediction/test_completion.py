"""Reconstruction by `fit --partial`, and its exports."""

import csv

import numpy as np
import pytest
import trimesh
from irregular_bones import build_model, cut_bone, get_landmarks, make_bones, measure_distances

import shapekin
from shapekin.geometry.rasterization import make_grid, rasterize_surfaces
from shapekin.geometry.sampling import scatter
from shapekin.geometry.solids import BoundaryCaps
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import draw_random_pose, make_sphere
from shapekin.geometry.transforms import MIRROR, apply
from shapekin.geometry.volume import Volume
from shapekin.io.shapes.readers import read_shape_file
from shapekin.prediction.pose_constraint import measure_pose_constraint
from shapekin.prediction.predictor import Predictor
from shapekin.prediction.sites import observe_planes

NEW = make_bones(6, seed=1)
BONE, POSE = NEW[0], draw_random_pose(np.random.default_rng(0))


def complete_shapes(shapes, side="R", **keywords):
    sources = [shapekin.Source(f"p{row}", shape, side) for row, shape in enumerate(shapes)]
    return shapekin.fit(build_model(), sources, partial=True, threads=1, **keywords)


def plant_defect(kind):
    """Return the bone with a defect, and the defect's volume."""
    if kind == "hole":
        opened = cut_bone(BONE, BONE.vertices[:, 1] > -10)
        return opened, BONE.volume - BoundaryCaps(opened).close_surface(opened.vertices).volume
    if kind == "dent":
        distances = np.linalg.norm(BONE.vertices - [3, 0, -11], axis=1)
        depths = 5 * np.sqrt((1 - (distances / 8) ** 2).clip(0))
    else:
        depths = (-10 - BONE.vertices[:, 1]).clip(0)
    direction = [0, 0, 1] if kind == "dent" else [0, 1, 0]
    closed = Surface(BONE.vertices + np.outer(depths, direction), BONE.faces)
    return closed, BONE.volume - closed.volume


@pytest.mark.parametrize("kind", ["hole", "cut", "dent"])
@pytest.mark.parametrize("side", ["R", "L"])
def test_missing_piece_is_a_solid_of_the_planted_volume(kind, side):
    (damaged, volume), pose = plant_defect(kind), POSE @ MIRROR if side == "L" else POSE
    fitted = complete_shapes([damaged.transformed(pose)], side)
    piece = fitted.get_missing_piece("p0").to_trimesh()
    assert piece.is_volume
    assert piece.volume == pytest.approx(fitted.subject_arrays["missing_volume"][0], rel=2e-3)
    assert piece.volume == pytest.approx(volume, rel=0.15)
    assert not shapekin.evaluate(fitted).suspects


def test_observed_surface_is_kept_and_the_seam_has_no_step():
    fragment = cut_bone(BONE, BONE.vertices[:, 0] < 12).transformed(POSE)
    completed = complete_shapes([fragment]).get_registered_surface("p0")
    is_observed, vertices = completed.fields["observed"] > 0, completed.vertices
    assert measure_distances(fragment, vertices[is_observed]).max() < 3e-3  # the quantisation
    assert measure_distances(completed, fragment.vertices).mean() < 0.05
    heights = apply(np.linalg.inv(POSE), vertices)[:, 0]
    assert is_observed[heights < 9].all() and not is_observed[heights > 13].any()
    is_beside_seam = ~is_observed & (measure_distances(fragment, vertices) < 2)
    assert measure_distances(BONE.transformed(POSE), vertices[is_beside_seam]).mean() < 0.15


def test_intact_shape_lacks_nothing():
    fitted = complete_shapes(NEW[:2])
    assert fitted.subject_arrays["observed"].all()
    assert fitted.subject_arrays["missing_volume"].tolist() == [0, 0]
    assert fitted.get_missing_piece("p0") is None


def test_uncertainty_is_about_the_error():
    whole = shapekin.fit(build_model(), NEW, threads=1)
    fragments = [cut_bone(b, (-1) ** k * b.vertices[:, 0] < 5) for k, b in enumerate(NEW)]
    fitted = complete_shapes(fragments)
    is_missing = ~fitted.subject_arrays["observed"]
    errors = np.linalg.norm(fitted.local_points - whole.local_points, axis=2)
    ratios = (errors / fitted.subject_arrays["uncertainty"])[is_missing]
    assert 0.5 < np.sqrt(np.mean(ratios**2)) < 1.5
    assert np.isnan(fitted.subject_arrays["deviation"][is_missing]).all()


def test_cropped_mask_is_completed_beyond_the_image():
    grid = make_grid(BONE.vertices.min(axis=0), BONE.vertices.max(axis=0), 1.0)
    mask = rasterize_surfaces([BONE], grid)
    voxels, cropped = mask.voxels, mask.voxels[: 3 * len(mask.voxels) // 4]
    fitted = complete_shapes([Volume(cropped, mask.affine)])
    expected = np.count_nonzero(voxels) - np.count_nonzero(cropped)
    assert fitted.subject_arrays["missing_volume"][0] == pytest.approx(expected, rel=0.25)


def test_small_patch_has_an_uncertain_pose():
    patch = cut_bone(BONE, np.linalg.norm(BONE.vertices - [3, 0, -11], axis=1) < 8)
    reasons = shapekin.evaluate(complete_shapes([patch.transformed(POSE)])).reasons
    assert "its pose is uncertain" in " ".join(reasons["p0"])


@pytest.mark.parametrize(
    ("axes", "is_free"), [((1, 1, 1), True), ((1, 1, 3), True), ((1, 2, 3), False)]
)
def test_surfaces_of_revolution_do_not_constrain_the_pose(axes, is_free):
    sphere = make_sphere(512)
    shape = Surface(sphere.vertices * axes, sphere.faces)
    sites = Predictor(build_model()).prior.points._replace(positions=shape.vertices)
    constraint = measure_pose_constraint(observe_planes(sites, shape.vertices, shape.normals()))
    assert constraint < 0.03 if is_free else constraint > 0.15


def test_landmarks_on_the_missing_end_improve_its_prediction():
    long_bone = Surface(
        BONE.vertices + np.outer((BONE.vertices[:, 0] - 5).clip(0), [0.2, 0, 0]), BONE.faces
    )
    fragment, errors = cut_bone(long_bone, BONE.vertices[:, 0] < 5), []
    for landmarks in (None, get_landmarks(long_bone)):
        source = shapekin.Source("p0", fragment, "R", landmarks)
        points = shapekin.fit(build_model(), [source], partial=True).local_points[0]
        errors.append(measure_distances(long_bone, points[points[:, 0] > 15]).mean())
    assert errors[1] < 0.6 * errors[0]


def test_sparse_cloud_is_completed_or_a_suspect():
    fitted = complete_shapes([Surface(BONE.at(scatter(BONE, 60))).transformed(POSE)])
    error = measure_distances(BONE.transformed(POSE), fitted.local_points[0]).mean()
    assert error < 0.6 or shapekin.evaluate(fitted).suspects


def test_exports_have_the_piece_and_the_prediction_fields(tmp_path):
    fitted = complete_shapes([plant_defect("hole")[0], NEW[1]], out=tmp_path / "fitted.h5")
    paths = shapekin.export(tmp_path / "fitted.h5", tmp_path / "meshes", "meshes")
    assert [path.name for path in paths if "missing" in path.name] == ["p0_missing.ply"]
    volume = fitted.subject_arrays["missing_volume"][0]
    assert trimesh.load(tmp_path / "meshes/p0_missing.ply").volume == pytest.approx(
        volume, rel=2e-3
    )
    fields = read_shape_file(tmp_path / "meshes/p0_local.ply").shape.fields
    at_points = fitted.dense_parts["shape"].point_indices
    shapekin.export(tmp_path / "fitted.h5", tmp_path / "tables", "csv")
    with (tmp_path / "tables/points.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["id"] == "p0"]
    for key in ("observed", "uncertainty", "deviation"):
        expected = pytest.approx(fitted.subject_arrays[key][0].astype(float), rel=1e-4, nan_ok=True)
        assert fields[key][at_points] == expected
        assert np.array([float(row[key]) for row in rows]) == expected
    with (tmp_path / "tables/subjects.csv").open() as file:
        assert float(next(csv.DictReader(file))["missing_volume"]) == pytest.approx(volume)


def test_merging_with_a_whole_fit_keeps_the_missing_piece():
    partial = complete_shapes([plant_defect("hole")[0]])
    whole = shapekin.fit(build_model(), {"whole": NEW[1]})
    merged = shapekin.merge([whole, partial])
    assert merged.get_missing_piece("p0").volume == partial.get_missing_piece("p0").volume
    assert merged.get_missing_piece("whole") is None
    assert not shapekin.evaluate(merged).suspects


def test_results_do_not_depend_on_threads_or_other_subjects():
    shapes = [plant_defect("cut")[0], cut_bone(NEW[1], NEW[1].vertices[:, 0] > -10)]
    sources = [shapekin.Source(f"p{row}", shape, "R") for row, shape in enumerate(shapes)]
    together = shapekin.fit(build_model(), sources, partial=True, threads=2)
    alone = shapekin.fit(build_model(), sources[1:], partial=True, threads=1)
    for key, values in alone.subject_arrays.items():
        np.testing.assert_array_equal(values[0], together.subject_arrays[key][1], key)
