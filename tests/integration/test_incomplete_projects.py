"""Projects with blank columns or missing or truncated particle files, and fixed subjects."""

import json

import numpy as np
import openpyxl
import pytest

import shapekin
from shapekin import InputError
from shapekin.geometry.synthetic import bones
from shapekin.io.exports.meshes import write_mesh


@pytest.fixture
def rows(tmp_path):
    for index, bone in enumerate(bones(6, vertices=400)):
        write_mesh(tmp_path / f"b{index}.ply", bone)
        for frame in ("local", "world"):
            np.savetxt(tmp_path / f"b{index}_{frame}.particles", bone.vertices[::5])
    return [
        {"name": f"b{index}", "shape_femur": f"b{index}.ply"}
        | {
            f"{frame}_particles_femur": f"b{index}_{frame}.particles"
            for frame in ("local", "world")
        }
        for index in range(6)
    ]


def write_project(directory, rows, **optimize):
    optimize = {"number_of_particles": "80", "procrustes": "true"} | optimize
    (directory / "p.swproj").write_text(
        json.dumps({"data": rows, "groom": {}, "optimize": optimize})
    )
    return directory / "p.swproj"


@pytest.mark.parametrize("title", ["data", "Sheet1"])
def test_blank_columns_are_ignored_for_any_worksheet_title(tmp_path, rows, title):
    book = openpyxl.Workbook()
    book.active.title = title
    for cells in [list(rows[0]), *([row["name"], row["shape_femur"]] for row in rows)]:
        book.active.append(cells)
    book.save(tmp_path / "p.xlsx")
    model = shapekin.build(tmp_path / "p.xlsx", points=32, threads=1)
    assert (len(model.ids), model.parts, model.covariates) == (6, {"femur": 32}, {})


def test_missing_particle_files_are_required_only_by_the_given_method(tmp_path, rows):
    for path in tmp_path.glob("*.particles"):
        path.unlink()
    assert shapekin.build(write_project(tmp_path, rows), threads=1).local_points.shape == (6, 80, 3)
    with pytest.raises(InputError, match=r"b3_local\.particles: no such file"):
        shapekin.build(write_project(tmp_path, rows), method="given")


@pytest.mark.parametrize("frame", ["local", "world"])
def test_truncated_particle_file_is_reported(tmp_path, rows, frame):
    path = tmp_path / f"b2_{frame}.particles"
    np.savetxt(path, np.loadtxt(path)[:-3])
    with pytest.raises(InputError, match=rf"b2_{frame}\.particles:? has 77"):
        shapekin.build(write_project(tmp_path, rows), method="given")


def test_adding_subjects_leaves_fixed_subjects_bit_identical(tmp_path, rows):
    rows = [row | {"fixed": "yes" if index < 4 else "no"} for index, row in enumerate(rows)]
    five_subject_model, six_subject_model = (
        shapekin.build(write_project(tmp_path, rows[:count]), threads=1) for count in (5, 6)
    )
    fixed_model = shapekin.build(write_project(tmp_path, rows[:4]), method="given")
    np.testing.assert_array_equal(five_subject_model.world_points[:4], fixed_model.world_points)
    np.testing.assert_array_equal(
        six_subject_model.world_points[:5], five_subject_model.world_points
    )


def test_fixed_subjects_determine_the_point_count(tmp_path, rows):
    rows = [row | {"fixed": "yes" if index < 4 else "no"} for index, row in enumerate(rows)]
    path = write_project(tmp_path, rows, number_of_particles="128")
    assert shapekin.build(path, threads=1).local_points.shape == (6, 80, 3)
    with pytest.raises(InputError, match="128 points were asked for"):
        shapekin.build(path, points=128)
