"""Host features that the two example plugins inherit. Skipped unless they are installed."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import shapekin
from shapekin.geometry.synthetic import bones
from shapekin.io.exports.meshes import write_mesh
from shapekin.plugins.loading import list_installed_plugins

COMMAND = [sys.executable, "-m", "shapekin"]


@pytest.fixture(scope="module", params=["gpmm", "transport"])
def method(request):
    if not any(request.param in plugin.names for plugin in list_installed_plugins()):
        pytest.skip(f"pip install ./plugins/{request.param}")
    return request.param


@pytest.fixture(scope="module")
def bone_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bones")
    for index, bone in enumerate(bones(6, vertices=600)):
        write_mesh(directory / f"bone_{index}.ply", bone)
    return directory


@pytest.fixture(scope="module")
def reference_model(method, bone_directory):
    return shapekin.build(bone_directory, method=method, points=100, options={"iterations": 40})


@pytest.fixture
def build_command(method, bone_directory, tmp_path):
    arguments = [
        "build",
        bone_directory,
        "-o",
        tmp_path / "model.h5",
        "--method",
        method,
        "--points",
        100,
    ]
    return [*COMMAND, *map(str, arguments), "--threads", "1", "--set", "iterations=40"]


def run_command(command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)


def test_plugin_is_listed(method):
    listing = run_command([*COMMAND, "methods"])
    assert f"\n{method} " in listing.stdout
    assert not listing.stderr


def test_plugin_resumes_after_sigkill(build_command, reference_model, tmp_path):
    with subprocess.Popen([*build_command, "--checkpoint-every", "0"]) as process:
        while process.poll() is None and not any(tmp_path.glob("*/checkpoint-*.h5")):
            time.sleep(0.002)
        process.kill()
    assert "continuing from step" in run_command(build_command).stderr
    resumed = shapekin.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(resumed.local_points, reference_model.local_points)


def test_plugin_gives_identical_points_on_two_ranks(build_command, reference_model, tmp_path):
    pytest.importorskip("mpi4py")
    run_command([Path(sys.executable).with_name("mpiexec"), "-n", "2", *build_command])
    model = shapekin.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(model.local_points, reference_model.local_points)


def test_plugin_accepts_mixed_clouds_and_surfaces(method):
    shapes = bones(4, vertices=1500)
    model = shapekin.build(
        [shapes[0], *(shape.vertices for shape in shapes[1:])], method=method, points=200
    )
    projections = [
        (shape, shape.closest(points))
        for shape, points in zip(shapes, model.local_points, strict=True)
    ]
    mapped_points = np.array([shape.at(spots, shapes[0].vertices) for shape, spots in projections])
    assert np.linalg.norm(mapped_points - mapped_points.mean(axis=0), axis=2).mean() < 1


def test_points_stay_on_their_part(method, tmp_path):
    rows, shapes = ["file_big,file_small"], bones(6, vertices=600)
    small_part_transform = np.array(
        [[0.5, 0, 0, 0], [0, 0.5, 0, 0], [0, 0, 0.5, -17], [0, 0, 0, 1]]
    )
    pairs = [(shapes[n], shapes[3 + n].transformed(small_part_transform)) for n in range(3)]
    for index, pair in enumerate(pairs):
        rows.append(f"big{index}.ply,small{index}.ply")
        for name, shape in zip(rows[-1].split(","), pair, strict=True):
            write_mesh(tmp_path / name, shape)
    (tmp_path / "subjects.csv").write_text("\n".join(rows))
    model = shapekin.build(tmp_path, method=f"particles,{method}", points=250)
    for pair, points in zip(pairs, model.local_points, strict=True):
        for shape, part_slice in zip(pair, model.part_slices.values(), strict=True):
            np.testing.assert_allclose(
                shape.project(points[part_slice]), points[part_slice], atol=1e-3
            )
    assert shapekin.evaluate(model).subjects["gap"].max() < 1
