"""Parsing of .xlsx, .swproj and XML projects."""

import json
import random

import nrrd
import numpy as np
import pytest
from project_files import format_matrix, write_bones, write_swproj, write_workbook, write_xml

import shapekin
from shapekin.errors import InputError
from shapekin.geometry.synthetic import draw_random_pose
from shapekin.geometry.transforms import MIRROR
from shapekin.io.annotations.regions import read_region
from shapekin.io.sources.discovery import find_sources, open_project


def test_workbook_with_irregular_columns_and_flags_is_parsed(tmp_path):
    for name in ("a.ply", "b.ply", "c.ply", "groomed/c.ply", "a.nrrd", "b.nrrd", "c.nrrd"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    path = write_workbook(
        tmp_path,
        optimize=[["key", "value"], ["number_of_particles", "128.000000 64"], ["multiscale", ""]],
        data=[
            ["name", "mesh_hip", "", "segmentation_cup", "groomed_hip", "group_arm",
             "excluded", "age", "shape_blank"],
            ["", "a.ply", "x", "a.nrrd", "missing.ply", "left", "0", 61.5],
            ["second", "b.ply", "", "b.nrrd", "", "right", "Yes", 40],
            ["third", "missing.ply", "", "c.nrrd", "groomed\\c.ply", "right", "", ""],
            ["fourth", "missing.ply", "", "missing.nrrd", "", "left", "TRUE"],
            [],
        ],
        groom=[
            ["key", "value_cup", "value", "value_hip"],
            ["reflect", "true", "false", "1"],
            ["reflect_column", "", "group_arm"],
            ["reflect_choice", "", "left"],
        ],
    )  # fmt: skip
    project, sources = open_project(path), find_sources(path)
    assert project.settings.points == {"hip": 128, "cup": 64}
    assert [source.id for source in sources] == ["a", "second", "third"]
    assert [source.mirror for source in sources] == [True, False, False]
    assert sources[0].covariates == {"arm": "left", "age": "61.5"}
    assert sources[2].parts["hip"].shape == tmp_path / "groomed/c.ply"
    assert [part.label for part in sources[0].parts.values()] == [None, "all"]
    assert any("reads as false" in remark for remark in project.messages)


def test_subject_table_workbook_is_not_a_project(tmp_path):
    (tmp_path / "a.ply").touch()
    path = write_workbook(tmp_path, data=[["file", "shape_index"], ["a.ply", 3]])
    assert open_project(path) is None
    assert find_sources(path)[0].covariates == {"shape_index": "3"}


def test_capitalised_headers_and_title_rows_are_accepted(tmp_path):
    data = [["Hips"], [], ["Name", "Shape_1", "Excluded"], ["a", "A.ply"], ["b", "B.ply", True]]
    optimize = [["Key", "Value"], ["number_of_particles", 64]]
    project = open_project(write_workbook(tmp_path, Data=data, optimize=optimize))
    assert [source.parts["1"].shape.name for source in project.subjects.values()] == ["A.ply"]
    assert project.settings.points == {"1": 64}


def test_each_key_is_classified_once(tmp_path):
    keys = {"relative_weighting": "10", "use_geodesic_distance": "true", "new_key": "3"}
    keys |= {"field_attributes": "wall%20depth off", "field_attribute_weights": "5 0"}
    path = write_swproj(
        tmp_path, [{"shape_1": "a.ply"}], {"blur": "true", "reflect": "false"}, **keys
    )
    settings = open_project(path).settings
    assert settings.keys_by_status == {
        "used": [
            "number_of_particles",
            "use_geodesic_distance",
            "field_attributes",
            "groom.reflect",
        ],
        "replaced": ["relative_weighting", "field_attribute_weights", "groom.blur"],
        "unsupported": ["new_key"],
    }
    assert settings.options == {"geodesic": True, "fields": "wall depth"}


@pytest.mark.parametrize(
    ("groom", "keys", "align"),
    [
        ({}, {"procrustes_scaling": "true"}, "rigid"),
        ({}, {"procrustes": "true", "procrustes_scaling": "true"}, "similarity"),
        ({}, {"procrustes": "1", "procrustes_scaling": "1", "procrustes_interval": "0"}, "rigid"),
        ({"alignment_enabled": "false"}, {}, "none"),
        ({"alignment_enabled": "false"}, {"procrustes": "true"}, "rigid"),
    ],
)
def test_alignment_is_derived_from_project_settings(tmp_path, groom, keys, align):
    assert (
        open_project(write_swproj(tmp_path, [{"shape_1": "a"}], groom, **keys)).settings.align
        == align
    )


def test_xml_lists_are_in_subject_major_order(tmp_path):
    (tmp_path / "r.ffc").write_text("query\n0 0 1\nboundary_pts\n1 0 0\n0 1 0\n-1 0 0\n")
    path = write_xml(
        tmp_path, inputs="a1.ply a2.ply\nb1.ply b2.ply", domains_per_shape=2,
        number_of_particles="8 4", num_planes_per_input="0 0 1 0",
        cutting_planes="0 0 5 1 0 5 0 1 5", num_ffcs_per_input="0 1 0 0", ffcs="r.ffc",
        explanatory_variable="3 4", timepts_per_subject=2, adaptivity_strength=0.5,
    )  # fmt: skip
    path.write_text(path.read_text() + "<number_of_particles>1 1</number_of_particles>")
    project = open_project(path)
    first, second = project.subjects.values()
    assert (project.settings.points, project.settings.align) == ({"1": 8, "2": 4}, "similarity")
    assert second.parts["2"].shape == tmp_path / "b2.ply"
    assert second.parts["1"].region.planes[0, 2].tolist() == [0, 1, 5]
    assert first.parts["2"].region.inside.tolist() == [0, 0, 1]
    assert first.parts["1"].region is None
    assert second.covariates == {"explanatory_variable": "4", "person": "1"}
    assert project.settings.options == {
        "curvature": 0.5, "regress": "explanatory_variable", "person": "person",
    }  # fmt: skip


def test_xml_fixed_landmarks_are_pinned(tmp_path):
    np.savetxt(tmp_path / "p.particles", np.arange(9).reshape(3, 3))
    path = write_xml(tmp_path, inputs="a.ply", point_files="p.particles", fixed_landmarks="0 2")
    project = open_project(path)
    (source,) = project.subjects.values()
    assert project.settings.options == {"landmarks": "pinned"}
    assert [point.tolist() for point in source.landmarks.values()] == [[6, 7, 8]]


def test_landmarks_are_named_by_their_definitions(tmp_path):
    np.savetxt(tmp_path / "m.particles", np.eye(3))
    rows = [{"shape_1": "a.ply", "landmarks_file_1": "m.particles"}]
    definitions = [{"domain": "1", "name": "tip"}, {"domain": "2", "name": "other"}]
    (source,) = open_project(write_swproj(tmp_path, rows, landmarks=definitions)).subjects.values()
    assert list(source.landmarks) == ["tip", "2", "3"]


def test_stored_alignments_set_mirroring_and_frame(tmp_path):
    rng = np.random.default_rng(0)
    poses = [draw_random_pose(rng) @ (MIRROR if index == 1 else np.eye(4)) for index in range(4)]
    rows = write_bones(tmp_path, poses=poses)[1]
    for row, pose in zip(rows, poses, strict=True):
        row["alignment_1"] = format_matrix(np.linalg.inv(pose))
    path = write_swproj(tmp_path, rows)
    assert shapekin.build(path).mirrored.tolist() == [False, True, False, False]
    model = shapekin.build(path, align="none", points=20)
    assert model.parts == {"1": 20}
    np.testing.assert_allclose(model.transforms, np.linalg.inv(poses), atol=1e-4)
    np.testing.assert_allclose(shapekin.fit(model, path).transforms, model.transforms, atol=1e-9)


def test_project_settings_are_passed_to_the_optimiser(tmp_path):
    shapes, rows = write_bones(tmp_path)
    ramp = np.arange(3.0)[:, None, None] * np.ones((3, 3, 3))
    nrrd.write(str(tmp_path / "ct.nrrd"), ramp, {"spacings": [90] * 3, "space origin": [-90] * 3})
    for row, shape in zip(rows, shapes, strict=True):
        np.savetxt(tmp_path / f"{row['name']}.particles", shape.vertices[[3, 250, 480]])
        row |= {"landmarks_file_1": f"{row['name']}.particles", "image_ct": "ct.nrrd"}
        row["image_unused"] = "missing.nrrd"
    keys = ("use_landmarks", "use_geodesic_distance", "use_geodesics_to_landmarks")
    path = write_swproj(tmp_path, rows, field_attributes="ct", **dict.fromkeys(keys, "true"))
    model = shapekin.build(path, options={"landmarks": "pinned"})
    expected_options = {
        "landmarks": "pinned",
        "geodesic": True,
        "fields": "ct",
        "landmark_distance": 1,
    }
    assert expected_options.items() <= model.provenance["recipe"]["options"]["particles"].items()
    offsets = model.local_points - model.landmarks["2"][:, None]
    assert np.linalg.norm(offsets, axis=2).min(axis=1).max() < 1e-3
    (tmp_path / "ct.nrrd").unlink()
    with pytest.raises(InputError, match=r"ct\.nrrd: no such file"):
        shapekin.build(path)


def test_table_image_columns_are_read_as_images(tmp_path):
    (tmp_path / "a.ply").touch()
    (tmp_path / "t.csv").write_text("file,Image_T1,image_quality\na.ply,a.nii.gz,good")
    (source,) = find_sources(tmp_path / "t.csv")
    assert source.images == {"T1": tmp_path / "a.nii.gz"}
    assert source.covariates == {"image_quality": "good"}


def test_unsupported_settings_are_rejected_and_scripts_are_not_run(tmp_path, capsys):
    rows = write_bones(tmp_path)[1]
    with pytest.raises(InputError, match="use_disentangled_ssm would change the model"):
        shapekin.build(write_swproj(tmp_path, rows, use_disentangled_ssm="true"))
    with pytest.raises(InputError, match="geodesic, which need particles"):
        shapekin.build(write_swproj(tmp_path, rows, use_geodesic_distance="true"), method="em")
    (tmp_path / "s.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    path = write_xml(
        tmp_path, inputs="b0.ply b1.ply", python_filename="s.py", number_of_particles=8
    )
    assert shapekin.build(path, progress=True).parts == {"1": 8}
    assert "s.py is not run" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_error_lists_all_missing_files(tmp_path):
    rows = [{"shape_1": "a.vtk", "constraints_1": "a.json"}, {"shape_1": "b.vtk"}]
    with pytest.raises(InputError, match=r"(?s)subject 1: .*a\.vtk.*a\.json.*subject 2: .*b\.vtk"):
        shapekin.build(write_swproj(tmp_path, rows))


def test_xml_entity_declarations_are_rejected(tmp_path):
    (tmp_path / "p.xml").write_text('<!DOCTYPE a [<!ENTITY b "c.ply">]><inputs>&b;</inputs>')
    with pytest.raises(InputError, match="not a ShapeWorks XML"):
        open_project(tmp_path / "p.xml")


def test_corrupted_files_are_parsed_or_rejected_with_their_path(tmp_path):
    row = {"name": "a", "shape_1": "a.ply", "alignment_1": format_matrix(np.eye(4)), "fixed": "1"}
    triangle = np.eye(3).tolist()
    free_form = {"boundaries": [{"points": triangle}], "query_point": [0, 0, 1], "field": None}
    region_path = tmp_path / "c.json"
    region_path.write_text(
        json.dumps({"planes": [{"points": triangle}], "free_form_constraints": free_form})
    )
    readers = {
        write_swproj(tmp_path, [row, row], {"reflect": "true"}, procrustes="true"): open_project,
        write_workbook(tmp_path, data=[list(row), list(row.values())]): open_project,
        write_xml(tmp_path, inputs="a b", domains_per_shape=1, fixed_domains=0,
            cutting_planes="0 0 0 1 0 0 0 1 0 " * 2): open_project,
        region_path: read_region,
    }  # fmt: skip
    replacements = [
        b"null",
        b"[]",
        b"{}",
        b"0",
        b"-1",
        b"1e999",
        b"nan",
        b'"',
        b" ",
        b"99999999999",
        b"",
    ]
    rng = random.Random(0)
    for path, read_file in readers.items():
        original, error_count = path.read_bytes(), 0
        for _ in range(60 if path.suffix == ".xlsx" else 400):
            offset = rng.randrange(len(original))
            path.write_bytes(
                original[:offset] + rng.choice(replacements) + original[offset + rng.randrange(4) :]
            )
            try:
                read_file(path)
            except InputError as error:
                error_count += 1
                assert str(error).startswith(str(path))
        assert error_count
