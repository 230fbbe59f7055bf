"""Subjects that have only landmarks, or only some parts."""

import json

import numpy as np
import pytest
from irregular_bones import build_model, get_landmarks, make_bones, measure_distances

import shapekin
from shapekin.errors import InputError
from shapekin.geometry.rasterization import make_grid, rasterize_surfaces
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import draw_random_pose
from shapekin.geometry.transforms import MIRROR

POSE = draw_random_pose(np.random.default_rng(0))
BONE = make_bones(1, seed=1)[0].transformed(POSE)
LANDMARKS = get_landmarks(BONE)


def fit_landmarks(landmarks, side="R", **keywords):
    source = shapekin.Source("new", {}, side, landmarks)
    return shapekin.fit(build_model(), [source], partial=True, **keywords)


def write_landmarks(path, landmarks=LANDMARKS, separator=",", header="name,x,y,z"):
    rows = [",".join([name, *map(repr, point.tolist())]) for name, point in landmarks.items()]
    path.write_text("\n".join([header, *rows]).replace(",", separator))
    return path


@pytest.mark.parametrize(("side", "is_left"), [("R", False), ("L", True), (None, True)])
def test_landmarks_predict_the_shape(side, is_left):
    bone = BONE.transformed(MIRROR) if is_left else BONE
    fitted = fit_landmarks(get_landmarks(bone), side)
    assert fitted.mirrored.tolist() == [is_left]
    assert measure_distances(bone, fitted.local_points[0]).mean() < 0.5
    assert not fitted.subject_arrays["observed"].any()
    assert fitted.subject_arrays["missing_volume"][0] == pytest.approx(bone.volume, rel=0.1)
    assert not shapekin.evaluate(fitted).suspects


def test_landmark_files_and_tables_give_the_same_prediction(tmp_path):
    expected = fit_landmarks(LANDMARKS, None).local_points
    points = [{"label": name, "position": point.tolist()} for name, point in LANDMARKS.items()]
    markups = {"markups": [{"coordinateSystem": "LPS", "controlPoints": points}]}
    (tmp_path / "slicer.mrk.json").write_text(json.dumps(markups))
    (tmp_path / "blank.csv").write_text("id,file,landmarks\nnew,,plain.csv\n")
    (tmp_path / "short.csv").write_text("id,landmarks\nnew,plain.csv\n")
    upper = {name.upper(): LANDMARKS[name] for name in reversed(LANDMARKS)}
    write_landmarks(tmp_path / "plain.csv")
    write_landmarks(tmp_path / "excel.csv", upper, ";", "Name,X,Y,Z")
    for name in ("plain.csv", "excel.csv", "slicer.mrk.json", "blank.csv", "short.csv"):
        fitted = shapekin.fit(build_model(), tmp_path / name, partial=True)
        assert fitted.local_points == pytest.approx(expected, abs=1e-6), name


def test_swapped_landmarks_are_a_suspect():
    fitted = fit_landmarks(LANDMARKS | {"a": LANDMARKS["c"], "c": LANDMARKS["a"]})
    assert "its landmarks do not fit" in " ".join(shapekin.evaluate(fitted).reasons["new"])


def test_unknown_landmark_is_named_and_ignored():
    fitted = fit_landmarks(LANDMARKS | {"screw": np.zeros(3)})
    assert fitted.notes[0][0].endswith("are no evidence: screw")
    np.testing.assert_array_equal(fitted.local_points, fit_landmarks(LANDMARKS).local_points)


def test_unusable_landmarks_are_errors(tmp_path):
    with pytest.raises(InputError, match=r"2 of the model's landmarks, .* but not x"):
        fit_landmarks({"a": LANDMARKS["a"], "b": LANDMARKS["b"], "x": LANDMARKS["c"]})
    with pytest.raises(InputError, match="other units"):
        fit_landmarks({name: point / 1000 for name, point in LANDMARKS.items()})
    with pytest.raises(
        InputError, match=r"new\.csv: has landmarks, and no surface; give --partial"
    ):
        shapekin.fit(build_model(), write_landmarks(tmp_path / "new.csv"))
    with pytest.raises(InputError, match="has no parts; `fit --partial`"):
        shapekin.fit(build_model(), [shapekin.Source("new", {}, "R", LANDMARKS)])
    with pytest.raises(InputError, match=r"has no parts$"):
        fit_landmarks(None)


@pytest.mark.parametrize("change", [{"side": "L"}, {"landmarks": LANDMARKS | {"a": np.zeros(3)}}])
def test_changed_landmarks_or_side_are_a_changed_input(change, tmp_path):
    fit_landmarks(LANDMARKS, out=tmp_path / "fitted.h5")
    with pytest.raises(InputError, match="subjects changed: new"):
        fit_landmarks(**{"landmarks": LANDMARKS} | change, out=tmp_path / "fitted.h5")


def make_joint(bone):
    return {"femur": bone, "tibia": Surface(0.7 * bone.vertices + [75, 0, 0], bone.faces)}


@pytest.fixture(scope="module")
def joint_model():
    joints = [make_joint(bone) for bone in make_bones(10, vertex_count=600)]
    return shapekin.build(joints, points=256, threads=1)


@pytest.mark.parametrize(("given", "absent"), [("femur", "tibia"), ("tibia", "femur")])
def test_blank_cell_is_a_part_to_predict(joint_model, given, absent, tmp_path):
    joint = {k: part.transformed(POSE) for k, part in make_joint(make_bones(1, 1)[0]).items()}
    joint[given].save(tmp_path / "given.ply")
    (tmp_path / "new.csv").write_text(f"id,file_{given},file_{absent}\nnew,given.ply,\n")
    fitted = shapekin.fit(joint_model, tmp_path / "new.csv", partial=True)
    is_observed, slices = fitted.subject_arrays["observed"][0], fitted.part_slices
    assert is_observed[slices[given]].all() and not is_observed[slices[absent]].any()
    distances = measure_distances(joint[absent], fitted.local_points[0, slices[absent]])
    assert (
        distances.mean() < 0.6 * fitted.subject_arrays["uncertainty"][0, slices[absent]].mean() < 2
    )
    assert fitted.get_missing_piece("new").volume == pytest.approx(joint[absent].volume, rel=0.15)
    with pytest.raises(InputError, match=r"is blank|give --partial"):
        shapekin.fit(joint_model, tmp_path / "new.csv")
    with pytest.raises(InputError, match="give --partial to predict the others"):
        shapekin.fit(joint_model, [{given: joint[given]}])


def test_absent_label_is_a_part_to_predict(joint_model):
    joint = make_joint(make_bones(1, 1)[0])
    grid = make_grid(*np.quantile(joint["femur"].vertices, [0, 1], axis=0), 1.0)
    scan = rasterize_surfaces([joint["femur"]], grid)
    fitted = shapekin.fit(joint_model, [scan], parts={"femur": "1", "tibia": "2"}, partial=True)
    assert "tibia: has no voxel with the label 2" in fitted.notes[0]
    points = fitted.local_points[0, fitted.part_slices["tibia"]]
    assert measure_distances(joint["tibia"], points).mean() < 0.7
