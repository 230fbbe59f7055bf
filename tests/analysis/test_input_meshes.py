from dataclasses import replace
from types import SimpleNamespace

import igl
import numpy as np
import pytest
from known_models import make_edge_case_models, make_file_frames
from scipy.spatial import KDTree
from shapes import make_cap, make_ellipsoid, make_sheet, make_torus

import shapekin
from shapekin.analysis.input_meshes import MAX_VERTEX_COUNT, pack_input_mesh, unpack_input_mesh
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.geometry.synthetic import bones

FRAME = make_file_frames(3)[2]


def make_circle(count):
    angles, indices = np.linspace(0, 2 * np.pi, count, endpoint=False), np.arange(count)
    vertices = 10 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    return Surface(vertices, lines=np.column_stack([indices, np.roll(indices, -1)]))


def pack_and_unpack(parts):
    arrays = pack_input_mesh(parts, dict.fromkeys(parts, 64), FRAME)
    assert sum(array.nbytes for array in arrays.values()) < 23_000
    model = SimpleNamespace(subject_arrays={name: array[None] for name, array in arrays.items()})
    return unpack_input_mesh(model, 0)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
@pytest.mark.parametrize(
    "shape",
    [
        bones(1, vertices=9000)[0],
        make_ellipsoid(30, 20, 0.2, vertices=6000),
        make_cap(10, 8, 6),
        make_sheet(cell_count=70),
        make_torus(),
    ],
    ids=["bone", "thin plate", "cap", "sheet", "torus"],
)
def test_mesh_covers_the_input_and_has_its_vertices(shape, scale):
    shape = Surface(scale * shape.vertices, shape.faces)
    mesh, expected = pack_and_unpack({"shape": shape}), shape.transformed(FRAME)
    size = np.ptp(shape.vertices, axis=0).max()
    assert 0.6 * MAX_VERTEX_COUNT < len(mesh.vertices) <= MAX_VERTEX_COUNT
    assert KDTree(expected.vertices).query(mesh.vertices)[0].max() < 1e-4 * size
    squares = igl.point_mesh_squared_distance(
        expected.vertices, mesh.vertices, mesh.faces.astype(np.int64)
    )[0]
    assert np.sqrt(squares.max()) < 0.02 * size
    assert mesh.area == pytest.approx(expected.area, rel=0.04)


def test_parts_keep_their_kinds():
    cloud = Surface(np.random.default_rng(0).normal(size=(5000, 3)) + 100)
    mesh = pack_and_unpack({"a": bones(1)[0], "b": make_circle(9000), "c": cloud})
    length = np.linalg.norm(np.diff(mesh.vertices[mesh.lines], axis=1), axis=2).sum()
    assert length == pytest.approx(20 * np.pi, rel=0.01)
    assert (np.unique(mesh.lines, return_counts=True)[1] == 2).all()
    assert mesh.area == pytest.approx(bones(1)[0].area, rel=0.05)
    in_cells = np.union1d(mesh.faces, mesh.lines)
    assert len(mesh.vertices) - len(in_cells) == MAX_VERTEX_COUNT // 3


def test_more_components_than_vertices_give_no_error():
    piece = make_ellipsoid(1, 1, 1, vertices=8)
    pieces = [replace(piece, vertices=piece.vertices + 3 * index) for index in range(2000)]
    mesh = pack_and_unpack({"shape": join_surfaces(pieces)})
    assert mesh is None or len(mesh.vertices) <= MAX_VERTEX_COUNT


def test_meshes_are_in_the_file_frames_after_fit_and_merge(tmp_path):
    shapes = list(
        map(Surface.transformed, bones(8, vertices=500), make_file_frames(8), strict=True)
    )
    sources = [
        shapekin.Source(f"s{row}", shape, "RRL"[row % 3]) for row, shape in enumerate(shapes)
    ]
    model = shapekin.build(sources[:5], points=32, out=tmp_path / "model.h5")
    shards = [shapekin.fit(model, sources[5:], shard=f"{index}/2") for index in (2, 1)]
    shapekin.merge(shards, tmp_path / "merged.h5")
    for name in ("model.h5", "merged.h5"):
        loaded = shapekin.load(tmp_path / name)
        for row, subject_id in enumerate(loaded.ids):
            mesh, expected = unpack_input_mesh(loaded, row), shapes[int(subject_id[1:])]
            assert len(mesh.faces) == len(expected.faces)
            assert KDTree(expected.vertices).query(mesh.vertices)[0].max() < 0.01


def test_file_with_an_invalid_mesh_is_rejected(tmp_path):
    model = make_edge_case_models()["open"]
    cells = model.subject_arrays["input_cells"].astype(float)
    damaged = replace(model, subject_arrays={**model.subject_arrays, "input_cells": cells})
    with pytest.raises(shapekin.InputError, match="input_cells"):
        shapekin.save(damaged, tmp_path / "model.h5")
        shapekin.load(tmp_path / "model.h5")
