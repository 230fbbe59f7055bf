import json

import numpy as np
import pytest
from click.testing import CliRunner

import shapekin
from shapekin import api
from shapekin.cli import app
from shapekin.errors import InputError
from shapekin.geometry.synthetic import bones
from shapekin.io.exports.meshes import write_mesh


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("landmarks"), ["file,landmarks"]
    for index, bone in enumerate(bones(6, vertices=400)):
        write_mesh(directory / f"b{index}.ply", bone)
        landmark_rows = [f"v{k},{x},{y},{z}" for k, (x, y, z) in enumerate(bone.vertices[::100])]
        (directory / f"b{index}.csv").write_text("\n".join(["name,x,y,z", *landmark_rows]))
        rows.append(f"b{index}.ply,b{index}.csv")
    (directory / "subjects.csv").write_text("\n".join(rows))
    return directory / "subjects.csv"


def run_benchmark(*arguments):
    return CliRunner().invoke(app, ["benchmark", *map(str, arguments)], catch_exceptions=False)


def test_metrics_match_build_and_evaluate(table):
    arguments = [
        "--method",
        "em",
        "--method",
        "particles",
        "--set",
        "iterations=9",
        "--set",
        "bic=no",
    ]
    result = json.loads(run_benchmark(table, "--points", 64, *arguments, "--json").stdout)
    assert result["modes"] == 2
    for method, options in (("em", {"bic": False}), ("particles", {})):
        model = shapekin.build(table, method=method, points=64, options={"iterations": 9} | options)
        expected, figures = shapekin.evaluate(model), result["figures"][method]
        assert figures["landmarks"] == pytest.approx(expected.landmark_error)
        for curve in ("generalization", "specificity", "compactness"):
            assert figures[curve] == pytest.approx(getattr(expected, curve)[1], rel=1e-5)
        assert figures["gap"] == pytest.approx(expected.subjects["gap"].mean())


def test_failed_method_does_not_remove_other_rows(table, monkeypatch):
    class Crash(api.Method):
        name, result = "crash", None

        def start(self, points):
            return api.State()

        def step(self, state):
            return 1 / 0

    monkeypatch.setattr("shapekin.plugins.registry._registered", {"crash": Crash})
    result = run_benchmark(table, "--points", 64, "--method", "crash", "--method", "em,particles")
    _, header, row, failure = result.stdout.splitlines()
    assert header.split()[:3] == ["method", "seconds", "landmarks"]
    assert row.split()[0] == "em,particles"
    assert failure.startswith("crash failed: ZeroDivisionError: division by zero in step 1")
    assert result.exit_code == 1


def test_all_compatible_methods_run_by_default():
    result = shapekin.benchmark([bone.vertices for bone in bones(3, vertices=400)], points=48)
    assert "em" in result.figures
    assert "particles" not in result.figures
    assert not result.failures
    assert "landmarks" not in str(result)


def test_subset_selects_central_subject_of_each_cluster():
    bone = bones(1, vertices=400)[0]
    lengths = [0.78, 0.8, 0.82, 0.97, 0.985, 1.0, 1.015, 1.03, 1.18, 1.2, 1.22]
    shapes = {str(x): bone.transformed(np.diag([x, 1, 1, 1])) for x in lengths}
    assert shapekin.benchmark(shapes, "particles", points=32, subset=3).ids == ("0.8", "1.0", "1.2")
    assert len(shapekin.benchmark([bone] * 5, "particles", points=32, subset=4).ids) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": ["em", "partcles"]}, "did you mean particles"),
        ({"methods": ["em"], "options": {"sigmaa": 1}}, "did you mean sigma"),
        ({"methods": ["em"], "options": {"particles.weight": 1}}, "not particles"),
        ({"subset": 2}, "at least 3"),
    ],
)
def test_invalid_arguments_are_rejected_before_reading_shapes(settings, message):
    with pytest.raises(InputError, match=message):
        shapekin.benchmark("absent", **settings)
