"""Exported projects: conformance to the format, and round trips."""

import json
import re

import numpy as np
import pytest
from project_files import write_bones, write_swproj

import shapekin
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import MIRROR, apply
from shapekin.io.shapes.readers import read_shape
from shapekin.model.source import Source


def make_sources(part_count):
    rng, sources = np.random.default_rng(0), []
    for index, bone in enumerate(bones(5, vertices=400)):
        pose = draw_random_pose(rng) @ (MIRROR if index == 1 else np.eye(4))
        second_pose = pose @ np.array(
            [[0.5, 0, 0, 0], [0, 0.5, 0, 40 + index], [0, 0, 0.5, 0], [0, 0, 0, 1]]
        )
        shapes = {"long": bone.transformed(pose), "short": bone.transformed(second_pose)}
        shapes = dict(list(shapes.items())[:part_count])
        covariates = {
            "sex": "FM"[index % 2],
            "age": 30 + index,
            "shape_index": index,
            "name": f"é {index}",
        }
        landmarks = {f"{part} tip": shape.vertices[7] for part, shape in shapes.items()}
        sources.append(
            Source(f"p{index}", shapes, "L" if index == 1 else "R", landmarks, covariates)
        )
    return sources


def collect_leaves(value):
    if isinstance(value, dict | list):
        return [
            leaf
            for item in (value.values() if isinstance(value, dict) else value)
            for leaf in collect_leaves(item)
        ]
    return [value]


@pytest.mark.parametrize(
    ("part_count", "align"),
    [(1, "rigid"), (2, "rigid"), (2, "similarity"), (1, "affine"), (1, "none")],
)
def test_export_round_trip_preserves_the_model(tmp_path, part_count, align):
    model = shapekin.build(make_sources(part_count), method="given", align=align)
    shapekin.export(model, tmp_path, "shapeworks")
    reimported = shapekin.build(tmp_path / "project.swproj", method="given")
    for name in ("ids", "parts", "align", "covariates"):
        assert getattr(reimported, name) == getattr(model, name)
    for name in ("local_points", "transforms", "mean", "std", "modes", "scores"):
        np.testing.assert_allclose(getattr(reimported, name), getattr(model, name), atol=1e-6)
    assert reimported.provenance["preparation"]["side"] == "R"
    np.testing.assert_allclose(list(reimported.landmarks.values()), list(model.landmarks.values()))
    assert list(reimported.landmarks) == list(model.landmarks)


def test_exported_files_conform_to_the_format(tmp_path):
    model = shapekin.build(make_sources(2), points={"long": 60, "short": 30}, align="similarity")
    shapekin.export(model, tmp_path, "shapeworks")
    content = json.loads((tmp_path / "project.swproj").read_text(encoding="utf-8"))
    assert {type(leaf) for leaf in collect_leaves(content)} == {str}
    assert content["project"]["version"] == "2"
    assert content["groom"]["short"]["reflect_column"] == "group_side"
    assert content["optimize"]["number_of_particles"] == "60 30"
    assert [(row["domain"], row["name"]) for row in content["landmarks"]] == [
        ("long", "long tip"),
        ("short", "short tip"),
    ]
    assert set(content["landmarks"][0]) == {"domain", "name", "visible", "color", "comment"}
    for row in content["data"]:
        domains = [key for key in row if re.match("(shape|segmentation|mesh|contour)_", key)]
        assert domains == ["shape_long", "shape_short"]
        assert {"group_sex", "age", "alignment_global"} <= row.keys()
        for part, count in model.parts.items():
            groomed = tmp_path / row[f"groomed_{part}"]
            files = [tmp_path / row[f"{frame}_particles_{part}"] for frame in ("local", "world")]
            assert files[0].name == f"{groomed.stem}_local.particles"
            assert [file.read_text().count("\n") for file in files] == [count, count]
            local, world = map(np.loadtxt, files)
            alignment, procrustes = (
                np.array(row[f"{stage}_{part}"].split(" "), float).reshape(4, 4)
                for stage in ("alignment", "procrustes")
            )
            np.testing.assert_allclose(apply(procrustes @ alignment, local), world, atol=1e-6)
            np.testing.assert_allclose(
                alignment[:3, :3] @ alignment[:3, :3].T, np.eye(3), atol=1e-9
            )
            surface = read_shape(groomed)
            assert surface.volume > 0
            assert np.linalg.norm(surface.project(local) - local, axis=1).mean() < 0.05


def test_unknown_columns_and_keys_are_preserved(tmp_path):
    rows = write_bones(tmp_path, 3)[1]
    for row in rows:
        row |= {"scanner": "A", "group_dose": "1", "notes": "=fine", "image_ct": "ct.nrrd"}
    path = write_swproj(tmp_path, rows, {"blur_sigma": "3"}, new_key="7", relative_weighting="4")
    shapekin.build(path, out=tmp_path / "m.h5")
    shapekin.export(shapekin.load(tmp_path / "m.h5"), tmp_path / "out", "shapeworks")
    content = json.loads((tmp_path / "out/project.swproj").read_text())
    expected = {
        "scanner": "A",
        "group_dose": "1",
        "notes": "=fine",
    }
    assert expected.items() <= content["data"][2].items() and "image_ct" not in content["data"][2]
    assert {"new_key": "7", "relative_weighting": "4"}.items() <= content["optimize"].items()
    assert content["groom"]["1"]["blur_sigma"] == "3"


def test_particle_export_round_trips_by_part(tmp_path):
    model = shapekin.build(make_sources(2), method="given")
    shapekin.export(model, tmp_path)
    exported = np.loadtxt(tmp_path / "p3_part-short_world.particles")
    np.testing.assert_allclose(exported, model.world_points[3, 400:], atol=1e-8)
    reimported = shapekin.build(tmp_path, method="given")
    assert (reimported.ids, reimported.parts) == (model.ids, model.parts)
    np.testing.assert_allclose(reimported.world_points, model.world_points, atol=1e-6)


def test_cloud_model_is_exported_without_shapes(tmp_path):
    model = shapekin.build([bone.vertices for bone in bones(3, vertices=100)], method="given")
    assert len(shapekin.export(model, tmp_path, "shapeworks")) == 7
    reimported = shapekin.build(tmp_path / "project.swproj")
    np.testing.assert_allclose(reimported.world_points, model.world_points, atol=1e-6)
