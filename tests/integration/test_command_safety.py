"""Invalid inputs and outputs give an error message, and modify no file."""

import errno
import json
import os
import shutil
from pathlib import Path

import click
import numpy as np
import pytest

import shapekin
from shapekin import InputError, Surface, cli
from shapekin.geometry.synthetic import bones
from shapekin.io.exports.meshes import write_mesh
from shapekin.io.model_file.hdf5 import read_tree, write_tree
from shapekin.io.model_file.storage import FORMAT_VERSION
from shapekin.pipeline.config import point_counts
from shapekin.pipeline.export import FORMATS


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("étude") / "première série"
    directory.mkdir()
    for index, bone in enumerate(bones(4, vertices=300)):
        write_mesh(directory / f"b{index}.ply", bone)
    (directory / "subjects.csv").write_text(
        "id,file,arm\n"
        + "".join(f"b{index},b{index}.ply,{'ab'[index % 2]}\n" for index in range(4))
    )
    model = shapekin.build(directory, points=32, out=directory / "m.h5", threads=1)
    shapekin.fit(model, directory, out=directory / "f.h5", threads=1)
    return directory


@pytest.fixture
def study_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "étude 2"))
    return tmp_path / "étude 2"


def run_failing_command(command):
    """Assert that `command` fails and modifies no file. Return its error message."""

    def snapshot_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = snapshot_files()
    with pytest.raises(shapekin.ShapekinError) as captured:
        cli.app(command.split(), standalone_mode=False)
    assert snapshot_files() == before
    return str(captured.value)


@pytest.mark.parametrize(
    "command",
    [
        "build . -o b1.ply",
        "build . -o subjects.csv",
        "build b0.ply b1.ply -o link/b1.ply",
        "build subjects.csv -o subjects.csv",
        "fit m.h5 . -o m.h5",
        "fit m.h5 b2.ply -o b2.ply",
        "merge f.h5 -o f.h5",
        "export m.h5 . --format csv --covariates subjects.csv",
        "export m.h5 . --format csv",
        "export f.h5 link --format csv",
        "fit m.h5 b2.ply -o b1.ply",
    ],
)
@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_input_is_never_overwritten(study_directory, command, flag):
    (study_directory / "link").symlink_to(study_directory)
    assert "one of the inputs" in run_failing_command(f"{command} {flag}")


def test_failure_table_does_not_overwrite_an_input(study_directory):
    shutil.copy("subjects.csv", "new.failures.csv")
    assert "one of the inputs" in run_failing_command(
        "build new.failures.csv -o new.h5 --skip-bad --overwrite"
    )


def test_merge_does_not_overwrite_a_fitted_shape(study_directory):
    assert "one of the inputs" in run_failing_command("merge f.h5 -o b1.ply --overwrite")


OUTPUT_SUFFIX_BY_COMMAND = {
    "build . --points 32 -o": ".h5",
    "fit m.h5 . -o": ".h5",
    "merge f.h5 -o": ".h5",
    "compare m.h5 --by arm -o": ".vtp",
    "compare m.h5 --by arm --figures": "",
    "report m.h5 -o": ".html",
    "report m.h5 --figures": "",
    "export m.h5": "",
}


@pytest.mark.parametrize("command", OUTPUT_SUFFIX_BY_COMMAND)
@pytest.mark.parametrize("name", ["b0.ply/under-a-file", "long" * 80, "locked/new"])
def test_unwritable_output_is_rejected(study_directory, command, name, monkeypatch):
    (study_directory / "locked").mkdir(0o500)
    if os.access("locked", os.W_OK):  # root bypasses permission checks
        monkeypatch.setattr(os, "access", lambda path, _: "locked" not in Path(path).parts)
    assert name[:6] in run_failing_command(f"{command} {name}{OUTPUT_SUFFIX_BY_COMMAND[command]}")


def test_fifo_output_is_not_replaced(study_directory):
    os.mkfifo("pipe.h5")
    with pytest.raises(InputError, match="is a device or a pipe"):
        shapekin.build(".", out="pipe.h5", overwrite=True)


MODEL_COMMANDS = [
    "info {}",
    "evaluate {}",
    "cluster {}",
    "compare {} --by arm",
    "report {} -o r.html",
]
MODEL_COMMANDS += ["export {} out", "fit {} . -o new.h5", "merge {} -o new.h5"]


@pytest.mark.parametrize("command", MODEL_COMMANDS)
@pytest.mark.parametrize("name", ["cut.h5", "empty.h5", "b0.ply", "absent.h5", "long" * 80, "sub"])
def test_invalid_model_file_is_rejected_with_its_name(study_directory, command, name):
    (study_directory / "cut.h5").write_bytes((study_directory / "m.h5").read_bytes()[:20_000])
    (study_directory / "empty.h5").touch()
    (study_directory / "sub").mkdir()
    assert run_failing_command(command.format(name)).startswith(name)


def iterate_entries(tree):
    for key, value in tree.items():
        yield from iterate_entries(value) if isinstance(value, dict) else ()
        yield tree, key


def test_edited_model_is_rejected_or_remains_usable(study_directory):
    header, arrays = read_tree(study_directory / "f.h5", "model", FORMAT_VERSION)
    header, error_count = json.loads(json.dumps(header)), 0
    # The method's many arrays are all read alike, and not by `evaluate`.
    arrays["method_arrays"] = dict(list(arrays["method_arrays"].items())[:2])
    entries = [(header, key) for key in header] + list(iterate_entries(arrays))
    for tree, key in entries:
        value = tree[key]
        edits = [None, 3, ["x"]] if tree is header else [np.arange(2.0), np.float64(1)]
        if isinstance(value, np.ndarray) and value.size:
            edits += [
                value[1:],
                value[..., :1],
                value * np.nan,
                value * 0,
                value + 1000 * np.ones(1, int),
            ]
        for edit in [*edits, "absent"]:
            tree[key] = edit
            if isinstance(edit, str):
                del tree[key]
            write_tree(study_directory / "edited.h5", "model", FORMAT_VERSION, header, arrays)
            try:
                model = shapekin.load("edited.h5")
            except InputError as error:
                error_count += str(error).startswith("edited.h5: is damaged")
            else:
                with np.errstate(all="ignore"):
                    assert shapekin.evaluate(model, modes=1, threads=1).verdict, (key, edit)
        tree[key] = value
    assert error_count > 100


def test_template_with_out_of_range_indices_is_rejected(study_directory):
    header, arrays = read_tree(study_directory / "m.h5", "model", FORMAT_VERSION)
    arrays["template"]["shape"]["faces"] -= 5
    write_tree(study_directory / "x.h5", "model", FORMAT_VERSION, header, arrays)
    assert "refers to vertices that it does not have" in run_failing_command("fit x.h5 . -o new.h5")


def test_excessive_point_count_is_rejected_before_reading_shapes(study_directory, monkeypatch):
    (study_directory / "b0.ply").write_text("unreadable")
    assert 1e8 < point_counts.get_memory_limit() < 1e15
    assert "from 1 to 1,000,000" in run_failing_command(
        "build . --method em --points 99999999999 -o new.h5"
    )
    monkeypatch.setattr(point_counts, "get_memory_limit", lambda: 10**8)
    assert "ask for fewer points" in run_failing_command("build . --points 1000000 -o new.h5")
    assert "ask for fewer points" in run_failing_command("benchmark . --points 1000000")


@pytest.mark.parametrize("points", ["0", "-5", "1000001"])
def test_out_of_range_point_count_is_rejected_before_reading_shapes(study_directory, points):
    (study_directory / "b0.ply").write_text("unreadable")
    assert "from 1 to 1,000,000" in run_failing_command(f"build . --points {points} -o new.h5")


def test_fit_rejects_a_model_with_one_point(study_directory):
    with pytest.raises(InputError, match="one point"):
        shapekin.fit(shapekin.build(".", points=1, threads=1), ".")


@pytest.mark.parametrize("command", ["build . -o new.h5", "fit m.h5 . -o new.h5", "benchmark ."])
def test_invalid_shapes_are_reported_together_and_nothing_is_written(study_directory, command):
    (study_directory / "b0.ply").write_bytes((study_directory / "b0.ply").read_bytes()[:-9])
    bone = bones(1, vertices=300)[0]
    write_mesh(study_directory / "b3.ply", Surface(bone.vertices * [1, np.nan, 1], bone.faces))
    message = run_failing_command(command)
    assert "b0.ply: is truncated" in message
    assert "b3.ply: has NaN" in message


def test_export_leaves_no_file_if_the_disk_is_full(study_directory, monkeypatch):
    def write_points(path, points):
        if ".b2_" in path.name:  # a temporary name starts with random hex digits
            raise OSError(errno.ENOSPC, "full")
        path.write_text("1 2 3")

    monkeypatch.setattr("shapekin.io.exports.points.write_points", write_points)
    assert "b2_local.particles: cannot be written: No space" in run_failing_command(
        "export m.h5 out"
    )


@pytest.mark.parametrize(
    "command", ["export v.h5 vtk --format shapeworks", "compare v.h5 --by size -o vtk/b0.vtk"]
)
@pytest.mark.parametrize("has_project", [False, True])
def test_input_meshes_of_a_model_are_never_overwritten(study_directory, command, has_project):
    Path("vtk").mkdir()
    for index, bone in enumerate(bones(4, vertices=300)):
        write_mesh(Path(f"vtk/b{index}.vtk"), bone)
    shapekin.build("vtk", points=32, out="v.h5", threads=1)
    if has_project:
        Path("vtk/project.swproj").write_text("{}")
    assert "one of the inputs" in run_failing_command(f"{command} --overwrite")


def test_edited_subject_table_is_not_overwritten(study_directory):
    with Path("subjects.csv").open("a") as file:
        file.write("b4,b4.ply,a\n")
    Path("points.csv").touch()
    assert "one of the inputs" in run_failing_command("export m.h5 . --format csv --overwrite")
    assert "is not the demo's" in run_failing_command("demo . --overwrite")


@pytest.mark.parametrize("format", ["particles", "meshes", "shapeworks"])
def test_export_rejects_stale_subject_files(study_directory, format):
    paths = shapekin.export("m.h5", "out", format)
    assert shapekin.export("m.h5", "out", format, overwrite=True) == paths
    shapekin.build(["b0.ply", "b1.ply", "b2.ply"], points=32, out="three.h5", threads=1)
    assert "b3_local" in run_failing_command(f"export three.h5 out --format {format} --overwrite")


def test_all_formats_can_be_exported_to_one_directory(study_directory):
    paths = {
        path
        for name in 2 * [*FORMATS]
        for path in shapekin.export("m.h5", "out", name, overwrite=True)
    }
    assert paths == set(Path("out").iterdir())


def test_given_points_can_be_reexported(study_directory):
    shapekin.export("m.h5", "first")
    model = shapekin.build("first", method="given")
    shapekin.export(model, "second")
    assert len(shapekin.export(model, "second", overwrite=True)) == 8
    with pytest.raises(InputError, match="one of the inputs"):
        shapekin.export(model, "first", align="affine", overwrite=True)


def test_csv_export_of_a_fitted_file_rejects_realignment(study_directory):
    assert "align='affine'" in run_failing_command("export f.h5 out --format csv --align affine")
    assert len(shapekin.export("f.h5", "out", align="affine")) == 8


def test_export_warns_about_unmatched_ids(study_directory):
    with pytest.warns(UserWarning, match="b3|b03") as captured:
        shapekin.export("m.h5", "out", "csv", covariates={"age": dict.fromkeys(["b0", "b03"], 50)})
    assert [str(warning.message).rpartition(": ")[2] for warning in captured] == [
        "b1, b2, b3",
        "b03",
    ]


@pytest.mark.parametrize(
    "command",
    [
        "compare m.h5 --by arm --by size",
        "build . -o new.h5 --label 1 --label 2",
        "build . -o new.h5 --part a=1 --part a=2",
        "export m.h5 out --format csv --format meshes",
        "report m.h5 -o r.html --covariates a.csv --covariates b.csv",
    ],
)
def test_repeated_option_is_rejected(study_directory, command):
    with pytest.raises(click.BadParameter, match=r"one value|given twice"):
        cli.app(command.split(), standalone_mode=False)


def test_model_files_contain_no_paths_and_fitted_files_no_training_subjects(study_directory):
    Path("b3.ply").write_text("damaged")
    rows = [
        {"name": f"trained{index}", "shape_1": str(study_directory / f"b{index}.ply")}
        for index in range(4)
    ]
    content = {
        "data": [row | {"image_ct": str(study_directory / "ct.nrrd")} for row in rows],
        "optimize": {"number_of_particles": "32", "output_dir": str(study_directory)},
    }
    Path("p.swproj").write_text(json.dumps(content))
    options = {"method": "em", "options": {"start": "trained1"}, "skip_bad": True}
    model = shapekin.build(study_directory / "p.swproj", out="project.h5", **options)
    assert model.provenance["skipped"]["trained3"].startswith("b3.ply: ")
    assert str(study_directory) in Path("project.failures.csv").read_text()
    shapekin.fit(
        model, [study_directory / "b0.ply", study_directory / "b3.ply"], out="new.h5", skip_bad=True
    )
    assert study_directory.parent.name.encode() not in Path("project.h5").read_bytes()
    assert model.method_arrays.keys() - shapekin.load("new.h5").method_arrays.keys() == {
        "coefficients"
    }
    assert not any(
        text.encode() in Path("new.h5").read_bytes()
        for text in (study_directory.parent.name, "trained")
    )
