import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.io.exports.meshes import ENCODERS, write_mesh
from shapekin.io.shapes import vtk_files
from shapekin.io.shapes.cells import Cells, make_surface
from shapekin.io.shapes.readers import READERS, read_shape

VERTICES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]) + np.pi
FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])
TETRAHEDRON = Surface(VERTICES, FACES, fields={"wall thickness": np.arange(4.0)})

# A unit square and a triangle of area 1/2, both with normal +z.
HOUSE_VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n0.5 2 0\n"
PLY_POINTS = "element vertex 5\nproperty float x\nproperty float y\nproperty float z\n"
PLY_PREFIX = f"ply\nformat ascii 1.0\ncomment é\n{PLY_POINTS}"
PLY_LIST = "property list uchar int vertex_indices\nend_header\n"
VTK_PREFIX = (
    f"# vtk DataFile Version 4.2\n\nASCII\nDATASET POLYDATA\nPOINTS 5 float\n{HOUSE_VERTICES}"
)
OBJ_PREFIX = "".join(f"v {line} 1 0 0\n" for line in HOUSE_VERTICES.splitlines())
HOUSE_FILES = {
    "mixed.ply": f"{PLY_PREFIX}element face 2\n{PLY_LIST}{HOUSE_VERTICES}3 3 2 4\n4 0 1 2 3\n",
    "strip.ply": f"{PLY_PREFIX}element tristrips 1\n{PLY_LIST}{HOUSE_VERTICES}8 0 1 3 2 -1 3 2 4\n",
    "textured.obj": f"# a\nmtllib b\n{OBJ_PREFIX}vn 0 0 1\nf 1/1/1 2//1 3/2 \\\n4\nf -2 -3 -1",
    "coloured.off": f"COFF\n# a\n5 2 0\n\n{HOUSE_VERTICES}4 0 1 2 3 0.5 0.5 0.5\n3 3 2 4\n",
    "joined.off": f"OFF5 2 0\n{HOUSE_VERTICES}4 0 1 2 3\n3 3 2 4\n",
    "polygons.vtk": f"{VTK_PREFIX}POLYGONS 2 9\n4 0 1 2 3\n3 3 2 4\n",
    "strip.vtk": f"{VTK_PREFIX}TRIANGLE_STRIPS 1 6\n5 0 1 3 2 4\n",
    "paraview.vtk": f"{VTK_PREFIX}METADATA\nINFORMATION 1\nNAME KEY LOCATION vtkPlugin\nDATA 1\n\n"
    "TRIANGLE_STRIPS 1 6\n5 0 1 3 2 4\n",
    "grid.vtk": VTK_PREFIX.replace("POLYDATA", "UNSTRUCTURED_GRID")
    + "CELLS 2 9\n4 0 1 2 3\n3 3 2 4\nCELL_TYPES 2\n9\n5\n",
}


def write_file(directory, name, content):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


def compute_signed_areas(surface):
    """Return the signed area of each face, projected onto the xy plane."""
    a, b, c = surface.vertices[surface.faces.T]
    return np.cross(b - a, c - a)[:, 2] / 2


@pytest.mark.parametrize("suffix", ENCODERS)
def test_meshes_round_trip_with_non_ascii_file_names(tmp_path, suffix):
    path = tmp_path / f"fémur gauche{suffix.upper()}"
    write_mesh(path, TETRAHEDRON)
    mesh = read_shape(path)
    assert_allclose(mesh.vertices[mesh.faces], VERTICES[FACES], 1e-7 if suffix == ".stl" else 0)
    if suffix in (".vtk", ".vtp"):
        assert_array_equal(mesh.fields["wall thickness"], np.arange(4))
    if suffix == ".vtk":
        assert path.read_bytes().startswith(b"# vtk DataFile Version 4.2")


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".vtk", ".vtp"])
@pytest.mark.parametrize("lines", [[[0, 1], [1, 2]], np.empty((0, 2))])
def test_contours_and_clouds_round_trip(tmp_path, suffix, lines):
    write_mesh(tmp_path / f"a{suffix}", Surface(VERTICES, lines=lines))
    shape = read_shape(tmp_path / f"a{suffix}")
    assert_array_equal(shape.vertices, VERTICES)
    assert_array_equal(shape.lines, lines)
    assert shape.faces.shape == (0, 3)


@pytest.mark.parametrize("name", ["cloud.stl", "cloud.glb"])
def test_write_mesh_rejects_unsupported_formats(tmp_path, name):
    with pytest.raises(InputError, match=name):
        write_mesh(tmp_path / name, Surface(VERTICES))


@pytest.mark.parametrize("name", HOUSE_FILES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_polygons_and_strips_become_triangles(tmp_path, name, line_end):
    mesh = read_shape(write_file(tmp_path, name, HOUSE_FILES[name].replace("\n", line_end)))
    assert_allclose(compute_signed_areas(mesh), [0.5, 0.5, 0.5])


@pytest.mark.parametrize("start", range(8))
@pytest.mark.parametrize("orientation", [1, -1])
def test_concave_polygons_are_covered_exactly_once(start, orientation):
    u_shape = [[0, 0], [3, 0], [3, 2], [2, 2], [2, 1], [1, 1], [1, 2], [0, 2]]
    ring = np.roll(np.arange(8), start)[None, ::orientation]
    areas = orientation * compute_signed_areas(make_surface(u_shape, Cells.from_rows(ring)))
    assert areas.min() >= 0
    assert areas.sum() == 5


def test_big_endian_ply_with_field_and_texture_lists_is_read(tmp_path):
    header = (
        "ply\nformat binary_big_endian 1.0\nelement vertex 4\nproperty double x\n"
        "property double y\nproperty double z\nproperty uchar red\nproperty short depth\n"
        f"element face 4\nproperty list uchar float texcoord\n{PLY_LIST}"
    )
    body = [struct.pack(">3dBh", *vertex, 255, -i) for i, vertex in enumerate(VERTICES)]
    body += [struct.pack(">B2fB3i", 2, 0, 1, 3, *face) for face in FACES]
    mesh = read_shape(write_file(tmp_path, "a.ply", header.encode() + b"".join(body)))
    assert_array_equal(mesh.vertices, VERTICES)
    assert_array_equal(mesh.faces, FACES)
    assert {name: list(data) for name, data in mesh.fields.items()} == {"depth": [0, -1, -2, -3]}


def test_text_stl_and_binary_stl_starting_with_solid_are_read(tmp_path):
    facet = "facet normal 0 0 1\n outer loop\n vertex 0 0 0\n VERTEX 1e0 0 0\n vertex 0 1 0\n"
    text = f"solid my vertex\n{facet} endloop\nendfacet\nendsolid"
    assert_allclose(compute_signed_areas(read_shape(write_file(tmp_path, "a.stl", text))), [0.5])
    write_mesh(tmp_path / "b.stl", TETRAHEDRON)
    binary = b"solid" + (tmp_path / "b.stl").read_bytes()[5:]
    assert len(read_shape(write_file(tmp_path, "b.stl", binary)).faces) == 4


@pytest.mark.parametrize("suffix", [".ply", ".stl", ".vtk", ".vtp"])
@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.6, 0.9])
def test_truncated_files_are_rejected_without_output(tmp_path, capfd, suffix, fraction):
    path = tmp_path / f"truncated{suffix}"
    write_mesh(path, Surface(np.tile(VERTICES, (50, 1)), np.tile(FACES, (50, 1))))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=rf"truncated\{suffix}: is truncated"):
        read_shape(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", HOUSE_FILES)
@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [("0.5 2 0", "nan 2 0", "NaN|nan"), ("0.5 2 0", "0.5 two 0", "two|damaged")],
)
def test_invalid_coordinates_are_rejected(tmp_path, name, valid_text, invalid_text, message):
    with pytest.raises(InputError, match=f"{name}: .*({message})"):
        read_shape(write_file(tmp_path, name, HOUSE_FILES[name].replace(valid_text, invalid_text)))


@pytest.mark.parametrize("name", HOUSE_FILES)
def test_indices_out_of_range_are_rejected(tmp_path, name):
    text = HOUSE_FILES[name].replace("3 2 4", "3 2 4444").replace("-3 -1", "-3 6")
    with pytest.raises(InputError, match=f"{name}: .*vertex index"):
        read_shape(write_file(tmp_path, name, text))


@pytest.mark.parametrize(("count", "message"), [(10**7, "cannot hold"), (10**12, "the limit is")])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.ply", HOUSE_FILES["mixed.ply"].replace("vertex 5", "vertex {}")),
        ("a.off", HOUSE_FILES["joined.off"].replace("OFF5", "OFF {}")),
        ("a.vtk", HOUSE_FILES["strip.vtk"].replace("POINTS 5", "POINTS {}")),
        ("a.vtp", '<VTKFile><PolyData><Piece NumberOfPoints="{}"/></PolyData></VTKFile>'),
    ],
    ids=["ply", "off", "vtk", "vtp"],
)
def test_excessive_header_counts_are_rejected(tmp_path, name, template, count, message):
    with pytest.raises(InputError, match=message):
        read_shape(write_file(tmp_path, name, template.format(count)))


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("content", [b"", b"\n", b"<html>Not found</html>", bytes(range(256)) * 9])
def test_empty_and_wrong_format_files_are_rejected(tmp_path, suffix, content):
    with pytest.raises(InputError, match=f"invalid{suffix}: "):
        read_shape(write_file(tmp_path, f"invalid{suffix}", content))


def test_vtk_worker_is_restarted_after_timeout(tmp_path, monkeypatch):
    points = "0 0 0\n" * 300_000
    large_text = VTK_PREFIX.replace("POINTS 5 float\n", f"POINTS 300005 float\n{points}")
    with monkeypatch.context() as patch:
        patch.setattr(vtk_files, "_READ_TIMEOUT", 1e-5)
        patch.setattr(vtk_files, "_MIN_BYTES_PER_SECOND", np.inf)
        with pytest.raises(InputError, match=r"slow\.vtk: .*crashed or hung"):
            read_shape(write_file(tmp_path, "slow.vtk", large_text))
    assert len(read_shape(tmp_path / "slow.vtk").vertices) == 300_005


def test_concurrent_reads_return_the_requested_meshes(tmp_path):
    paths = [tmp_path / f"{i}{suffix}" for i, suffix in enumerate(list(ENCODERS) * 4)]
    for i, path in enumerate(paths):
        write_mesh(path, Surface(VERTICES + i, FACES))
    with ThreadPoolExecutor(4) as pool:
        minima = [mesh.vertices.min() for mesh in pool.map(read_shape, paths)]
    assert_allclose(minima, np.pi + np.arange(len(paths)), 1e-6)


def test_reading_ply_imports_no_heavy_library(tmp_path):
    write_mesh(tmp_path / "a.ply", TETRAHEDRON)
    script = (
        "import sys, pathlib, shapekin.io.sources.discovery, shapekin.io.shapes.readers as shapes;"
        "shapes.read_shape(pathlib.Path(sys.argv[1]));"
        "print({'vtkmodules', 'nibabel', 'nrrd', 'openpyxl'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.ply"], text=True)
    assert output.strip() == "set()"
