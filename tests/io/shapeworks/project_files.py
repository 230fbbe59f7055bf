"""Writers of small ShapeWorks projects for tests."""

import json

import numpy as np
import openpyxl

from shapekin.geometry.synthetic import bones
from shapekin.io.exports.meshes import write_mesh


def format_matrix(transform):
    return " " + " ".join(f"{value:.6f}" for value in np.ravel(transform))


def write_bones(directory, count=4, poses=None):
    """Write `count` synthetic bones as PLY files. Return the surfaces and their project rows."""
    shapes = bones(count, vertices=500)
    shapes = (
        shapes
        if poses is None
        else [shape.transformed(pose) for shape, pose in zip(shapes, poses, strict=True)]
    )
    for index, shape in enumerate(shapes):
        write_mesh(directory / f"b{index}.ply", shape)
    return shapes, [{"name": f"s{index}", "shape_1": f"./b{index}.ply"} for index in range(count)]


def write_particles(directory, row, local, world):
    for frame, points in (("local", local), ("world", world)):
        row[f"{frame}_particles_1"] = name = f"{row['name']}_{frame}.particles"
        np.savetxt(directory / name, points, "%g")


def write_swproj(directory, rows, groom=None, landmarks=(), **optimize):
    content = {"data": rows, "groom": {"": None, "1": groom}, "landmarks": list(landmarks)}
    optimize = {"number_of_particles": "32", **optimize}
    (directory / "p.swproj").write_text(json.dumps(content | {"optimize": optimize}))
    return directory / "p.swproj"


def write_workbook(directory, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(directory / "p.xlsx")
    return directory / "p.xlsx"


def write_xml(directory, **tags):
    body = "".join(f"<{tag}>\n{value}\n</{tag}>\n" for tag, value in tags.items())
    (directory / "p.xml").write_text(f'<?xml version="1.0" ?>\n<!-- settings -->\n{body}')
    return directory / "p.xml"
