import csv

import numpy as np
import pytest

import shapekin
from shapekin.geometry.synthetic import bones


def test_point_table_has_all_points_and_escapes_names(tmp_path):
    names = ["100%s", 'a, "b"', "=1+1"]
    subjects = {
        name: {"5%": bone.vertices, "x,y": bone.vertices[:50] + 99}
        for name, bone in zip(names, bones(3, vertices=60), strict=True)
    }
    model = shapekin.build(subjects, method="given", out=tmp_path / "model.h5")
    shapekin.export(tmp_path / "model.h5", tmp_path, "csv")
    with (tmp_path / "points.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "part", "point"] + [
        f"{frame}_{axis}" for frame in ("local", "world") for axis in "xyz"
    ]
    assert [row[:3] for row in rows] == [
        [name, "5%" if point < 60 else "x,y", str(point)]
        for name in ["100%s", 'a, "b"', "'=1+1"]
        for point in range(110)
    ]
    expected = np.concatenate([model.local_points, model.world_points], axis=2).reshape(-1, 6)
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), expected, rtol=1e-11)


def test_invalid_arguments_raise_input_error(tmp_path):
    model = shapekin.build(bones(3, vertices=60), method="given")
    for call, message in (
        (lambda: shapekin.export(model, None), "expected a path"),
        (lambda: shapekin.export(model, tmp_path, ["csv"]), "unknown format"),
        (lambda: shapekin.save(tmp_path / "a.h5", model), "expected a path"),
        (lambda: shapekin.save("a.h5", tmp_path / "b.h5"), "expected a model"),
        (lambda: shapekin.load(model), "expected a path"),
    ):
        with pytest.raises(shapekin.InputError, match=message):
            call()


def test_tilde_expands_to_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shapekin.save(shapekin.build(bones(3, vertices=60), method="given"), "~/model.h5")
    assert shapekin.export("~/model.h5", "~/out", "csv")[0] == tmp_path / "out/subjects.csv"
