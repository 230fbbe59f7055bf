import csv
from dataclasses import replace

import h5py
import numpy as np
import pytest
from known_models import make_edge_case_models, make_file_frames, make_known_model
from scipy.interpolate import RBFInterpolator

import shapekin
from shapekin.geometry.simplify import simplify_surface
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import apply
from shapekin.geometry.warps import MAX_CENTRES, Warp
from shapekin.io.shapes.readers import read_shape

SHAPES = bones(6)
FILE_VERTICES = [
    apply(np.linalg.inv(frame), surface.vertices)
    for frame, surface in zip(make_file_frames(6), SHAPES, strict=True)
]
EDGE_CASE_MODELS = make_edge_case_models()


@pytest.fixture(scope="module")
def model():
    return make_known_model(SHAPES, 256)


def compute_mean_distance(a, b):
    return np.linalg.norm(a - b, axis=-1).mean()


def test_warp_matches_scipy_thin_plate_spline():
    source, target, points = np.random.default_rng(0).standard_normal((3, 50, 3))
    expected = RBFInterpolator(source, target, kernel="linear", degree=1)(points)
    assert Warp(source, points)(target[None])[0] == pytest.approx(expected, abs=1e-4)


def test_warp_reproduces_a_pose_from_coplanar_duplicate_points():
    rng = np.random.default_rng(0)
    source, points = rng.standard_normal((2, 20, 3))
    source, pose = np.tile(source * [1, 1, 0], (2, 1)), draw_random_pose(rng)
    warped = Warp(source, points)(apply(pose, source)[None])[0]
    assert warped == pytest.approx(apply(pose, points), abs=1e-6)


def test_warp_is_accurate_above_max_centres():
    a, b = (shape.vertices for shape in bones(2, vertices=2 * MAX_CENTRES + 100))
    b = apply(draw_random_pose(np.random.default_rng(0)), b)
    warped = Warp(a[::2], a)(b[None, ::2])[0]
    assert (
        warped[::2] == pytest.approx(b[::2], abs=1e-4) and compute_mean_distance(warped, b) < 0.02
    )


def test_scores_reconstruct_the_subject_surface(model):
    surface = model.surface(model.scores[2])
    assert (surface.faces == SHAPES[0].faces).all()
    assert (
        compute_mean_distance(surface.vertices, apply(model.transforms[2], FILE_VERTICES[2])) < 0.05
    )


def test_carry_transfers_points_between_file_frames(model):
    assert model.mirrored[2] and not model.mirrored[1]
    points = FILE_VERTICES[1][::50].copy()
    points[0] = np.nan
    transferred = model.carry(points, "s01", "s02")
    assert (
        np.isnan(transferred[0]).all()
        and compute_mean_distance(transferred[1:], FILE_VERTICES[2][50::50]) < 0.05
    )
    assert model.carry(model.mean[7], None, "s02") == pytest.approx(
        model.local_points[2, 7], abs=1e-4
    )
    assert np.isnan(model.carry(points[0], "s01", None)).all()
    with pytest.raises(shapekin.InputError, match="nobody"):
        model.carry(points, "s01", "nobody")


def test_each_part_is_warped_by_its_points_only():
    model = EDGE_CASE_MODELS["parts"]
    shape = model.template_points.copy()
    shape[48:] += [5, 0, 0]
    displacements = (
        model.surfaces([shape])[0].vertices - model.surfaces([model.template_points])[0].vertices
    )
    assert displacements == pytest.approx(np.repeat([[0, 0, 0], [5, 0, 0]], 600, axis=0), abs=1e-5)


@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_simplified_surface_approximates_the_original(unit):
    surface = SHAPES[0].transformed(np.diag([unit, unit, unit, 1]))
    simplified = simplify_surface(surface, 800)
    assert len(simplified.vertices) < 850 and simplified.volume == pytest.approx(
        surface.volume, rel=0.01
    )
    assert (
        compute_mean_distance(simplified.project(surface.vertices), surface.vertices) < 0.05 * unit
    )


def test_exported_meshes_share_outward_faces(model, tmp_path):
    meshes = {path.stem: read_shape(path) for path in shapekin.export(model, tmp_path, "meshes")}
    assert len(meshes) == 1 + 2 * len(model.std) + 2 * 6
    for name, mesh in meshes.items():
        corners = [0, 2, 1] if name in ("s02_local", "s05_local") else [0, 1, 2]  # mirrored
        assert (mesh.faces == SHAPES[0].faces[:, corners]).all() and mesh.volume > 0
    assert compute_mean_distance(meshes["s05_local"].vertices, FILE_VERTICES[5]) < 0.05
    assert (
        compute_mean_distance(
            meshes["s05_world"].vertices, apply(model.transforms[5], FILE_VERTICES[5])
        )
        < 0.05
    )
    expected = model.surface([0, -3 * model.std[1]]).vertices
    assert meshes["mode_2_minus3sd"].vertices == pytest.approx(expected, abs=1e-6)


def test_statismo_export_matches_the_sample_covariance(model, tmp_path):
    (path,) = shapekin.export(model, tmp_path, "statismo")
    rows = np.array([surface.vertices.ravel() for surface in model.surfaces(model.world_points)])
    with h5py.File(path) as file:
        mean, basis, variances = (
            file[f"model/{name}"][()] for name in ("mean", "pcaBasis", "pcaVariance")
        )
        assert file["representer"].attrs["datasetType"] == b"POLYGON_MESH"
        assert (SHAPES[0].faces == file["representer/cells"][()].T).all()
        assert (file["representer/points"][()].T.ravel() == mean).all()
        assert (file["version/majorVersion"][()], file["version/minorVersion"][()]) == (0, 9)
    assert basis.dtype == np.float32 and mean == pytest.approx(rows.mean(axis=0), abs=1e-4)
    assert basis.T @ basis == pytest.approx(np.eye(5), abs=1e-4)
    assert np.cov((rows @ basis).T) == pytest.approx(np.diag(variances), abs=0.05)


def test_csv_export_escapes_formulas(model, tmp_path):
    formula_id_model = replace(model, ids=("=1+1", *model.ids[1:]))
    shapekin.export(formula_id_model, tmp_path, "csv", covariates={"note": ["@SUM(A1)"] * 6})
    with (tmp_path / "subjects.csv").open() as file:
        row = next(csv.DictReader(file))
    assert (row["id"], row["note"]) == ("'=1+1", "'@SUM(A1)")
    expected = [SHAPES[0].area, SHAPES[0].volume, model.scores[0, 0]]
    assert [float(row[name]) for name in ("area", "volume", "score_1")] == pytest.approx(expected)


def test_notebook_summary_escapes_html(model):
    html = replace(model, covariates={"<script>": ("",) * 6})._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html and "Mode 1" in html


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", EDGE_CASE_MODELS)
def test_export_accepts_edge_case_models(kind, tmp_path):
    model = EDGE_CASE_MODELS[kind]
    for format in ("meshes", "csv", "statismo")[: 3 if len(model.std) else 2]:
        assert all(path.stat().st_size for path in shapekin.export(model, tmp_path, format))
    template = np.concatenate([part.vertices for part in model.template.values()])
    assert model.surfaces([model.template_points])[0].vertices == pytest.approx(template, abs=1e-6)
    assert "<td" in model._repr_html_()
