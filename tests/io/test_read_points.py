import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shapekin.errors import InputError
from shapekin.io.annotations.landmarks import read_landmarks
from shapekin.io.limits import LIMITS
from shapekin.io.shapes.readers import read_shape

POINTS = np.array([[1.5, -2.25, 3], [4, 5, 1234.5]])


def write_file(directory, name, text):
    (directory / name).write_bytes(text.encode())
    return directory / name


@pytest.mark.parametrize("repeat_count", [1, 200])
@pytest.mark.parametrize(
    ("name", "header", "body"),
    [
        ("a.particles", "", "1.5 -2.25 3 \n4 5 1234.5 \n"),
        ("a.xyz", "# scan 3 of 12\n", " 1.5\t-2.25  3 0 0 1 9\r\n4 5 1.2345e3 0 1 0 9\r\n"),
        ("a.xyz", "", "1,5 -2,25 3\n4 5 1234,5\n"),
        ("a.csv", "\ufeffx,y,z\n", "1.5, -2.25, 3\n4,5,1234.5\n"),
        ("a.csv", "0,1,2\n", "1.5,-2.25,3\n4,5,1234.5\n"),
        ("a.csv", "Scan 7;;\n\n", "1,5;-2,25;3\n;;\n4;5;1.234,5\n"),
        ("a.csv", "id,Z (mm),X (mm),Y (mm)\n", '1,3,1.5,-2.25\n2,"1,234.5",4,5\n'),
    ],
)
def test_point_file_dialects_are_read(tmp_path, name, header, body, repeat_count):
    cloud = read_shape(write_file(tmp_path, name, header + body * repeat_count))
    assert_array_equal(cloud.vertices, np.tile(POINTS, (repeat_count, 1)))


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.xyz", "", "1.5 -2.25 3 7\n"),
        ("a.csv", "", "1.5,-2.25,3,0,0,1\n"),
        ("a.csv", "X,Y,Z,intensity\n", "1.5,-2.25,3,7\n"),
    ],
)
def test_table_limits_do_not_apply_to_clouds_with_extra_columns(
    tmp_path, monkeypatch, name, header, row
):
    monkeypatch.setitem(LIMITS, "cells in a table", 500)
    cloud = read_shape(write_file(tmp_path, name, header + row * 300))
    assert_array_equal(cloud.vertices, np.tile(POINTS[0], (300, 1)))


@pytest.mark.parametrize("column_count", [2, 3, 6])
@pytest.mark.parametrize("repeat_count", [1, 200])
def test_default_pandas_header_is_not_a_point(tmp_path, column_count, repeat_count):
    text = (
        ",".join("012345"[:column_count])
        + "\n"
        + (",".join(["7.5"] * column_count) + "\n") * repeat_count
    )
    assert_array_equal(
        read_shape(write_file(tmp_path, "a.csv", text)).vertices[:, 0], [7.5] * repeat_count
    )


def test_two_column_points_get_zero_z(tmp_path):
    cloud = read_shape(write_file(tmp_path, "a.particles", "1 2\n3 4\n"))
    assert_array_equal(cloud.vertices, [[1, 2, 0], [3, 4, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5", "row 2 has 2 values"),
        ("1,2,oops\n4,5,6\n", "row 1 has 'oops'"),
        ("oops,2,3\n4,5,6\n", "row 1 has 'oops'"),
        ("1,(2),(3)\n4,5,6\n", "row 1 has '.2.'"),
        ("subject,age,height\na,50,170\n", "names neither"),
        ("1,2,3\n4,5,nan\n", "NaN"),
        ("x,y,z\n1,2,3\n1,,3\n", "row 3 lacks a coordinate"),
        ("x,y,z\n1,5,2,5,3,5\n", "row 2 has more"),
        ("1.5,2,3,4\n1.5,2,3,4\n", "add a header"),
        ('x,y,z\n"1,234",2,3\n', "write numbers like"),
        ("x,y,z\n", "no points"),
        ("1,2,3\n#N/A,#N/A,#N/A\n", "row 2 has '#N/A'"),
        pytest.param("1,2,3\n" * 200 + "#DIV/0!,2,3\n", "row 201 has '#DIV/0!'", id="large"),
    ],
)
def test_invalid_point_files_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.csv: .*{message}"):
        read_shape(write_file(tmp_path, "a.csv", text))


def test_npy_must_be_complete_and_numeric(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.asfortranarray(POINTS, ">f4"))
    assert_array_equal(read_shape(path).vertices, POINTS)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        read_shape(path)
    np.save(path, POINTS.astype(object))
    with pytest.raises(InputError, match="of object"):
        read_shape(path)


def format_markups(system, points):
    defined_points = [
        {"label": name, "position": list(position)}
        for name, position in zip(("tip", "base"), points, strict=True)
    ]
    undefined_point = {"label": "notch", "position": "", "positionStatus": "undefined"}
    markup = {"coordinateSystem": system, "controlPoints": [*defined_points, undefined_point]}
    return json.dumps({"markups": [markup]})


def format_fcsv(system, points):
    rows = [
        f"node,{x},{y},{z},0,0,0,1,1,1,0,{name},,\n"
        for name, (x, y, z) in zip(("tip", "base"), points, strict=True)
    ]
    return f"# Markups fiducial file version = 4.11\n# CoordinateSystem = {system}\n" + "".join(
        rows
    )


LANDMARK_FILES = {
    "headed.csv": "Name;X;Y;Z;Note\ntip;1,5;-2,25;3;clear\nbase;4;5;1234,5;\n",
    "bare.csv": "tip,1.5,-2.25,3\nbase,4,5,1234.5\n",
    "slicer.csv": "label,r,a,s,defined\ntip,-1.5,2.25,3,1\nbase,-4,-5,1234.5,1\n",
    "lps.mrk.json": format_markups("LPS", POINTS),
    "ras.mrk.json": format_markups("RAS", POINTS * [-1, -1, 1]),
    "lps.fcsv": format_fcsv("LPS", POINTS),
    "ras.fcsv": format_fcsv("0", POINTS * [-1, -1, 1]),
}


@pytest.mark.parametrize("name", LANDMARK_FILES)
def test_landmarks_are_named_and_in_lps(tmp_path, name):
    landmarks = read_landmarks(write_file(tmp_path, name, LANDMARK_FILES[name]))
    assert list(landmarks) == ["tip", "base"]
    assert_array_equal(list(landmarks.values()), POINTS)


def test_unnamed_landmarks_are_numbered(tmp_path):
    assert list(read_landmarks(write_file(tmp_path, "a.particles", "1 2 3\n4 5 6\n"))) == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "tip,1,2,3\ntip,4,5,6\n", "two landmarks named 'tip'"),
        ("a.fcsv", format_fcsv("IJK", POINTS), "expected LPS or RAS"),
        ("a.mrk.json", format_markups("LPS", POINTS)[:-9], "truncated"),
        ("a.mrk.json", format_markups("LPS", POINTS * np.nan), "NaN"),
    ],
    ids=["repeated", "voxels", "truncated", "nan"],
)
def test_invalid_landmarks_are_rejected(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_landmarks(write_file(tmp_path, name, text))


def format_outline(get_first_cell, row_count):
    return "".join(f"{get_first_cell(row)},{row / 3:.3f},-2.5\n" for row in range(row_count))


@pytest.mark.parametrize("row_count", [6, 200])
@pytest.mark.parametrize("header", ["point,x,y", ",X,Y", "id,x,y"])
def test_index_column_with_x_and_y_is_not_a_coordinate(tmp_path, header, row_count):
    cloud = read_shape(write_file(tmp_path, "a.csv", f"{header}\n{format_outline(str, row_count)}"))
    assert_array_equal(cloud.vertices[3], [1, -2.5, 0])


@pytest.mark.parametrize("row_count", [6, 200])
@pytest.mark.parametrize(
    ("header", "get_first_cell", "message"),
    [
        ("", str, "may be an index or x"),
        ("n,u,v\n", lambda row: row + 1, "may be an index or x"),
        ("depth,x,y\n", lambda row: row % 4, "x, y and 'depth'"),
    ],
)
def test_ambiguous_coordinate_column_is_rejected(
    tmp_path, header, get_first_cell, message, row_count
):
    with pytest.raises(InputError, match=message):
        read_shape(
            write_file(tmp_path, "a.csv", header + format_outline(get_first_cell, row_count))
        )
