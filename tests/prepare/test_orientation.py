"""Winding on meshes with non-manifold edges, against libigl's generalised winding number."""

import igl
import numpy as np
import pytest
from shapes import make_ellipsoid

from shapekin.geometry import _topology
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.prepare.repair import repair_surface


def mesh_voxels(mask):
    """Return the outward faces of the voxels in `mask`. Diagonal contacts are non-manifold."""
    mask, quads = np.pad(mask, 1), []
    for axis in range(3):
        normal, u, v = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        for sign in (1, -1):
            cells = np.argwhere(mask & ~np.roll(mask, -sign, axis)) + (sign > 0) * normal
            quads.append(cells[:, None] + np.array([0 * u, u, u + v, v])[::sign])
    vertices, corners = np.unique(np.concatenate(quads).reshape(-1, 3), axis=0, return_inverse=True)
    return Surface(vertices, corners.reshape(-1, 4)[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3))


def measure_inward_fraction(surface):
    normals = surface.face_normals(np.arange(len(surface.faces)))
    probes = surface.vertices[surface.faces].mean(axis=1) + 1e-3 * normals
    winding_numbers = igl.winding_number(surface.vertices, surface.faces.astype(np.int64), probes)
    return (np.abs(winding_numbers) > 0.25).mean()


def reverse_winding(surface, mask):
    return Surface(surface.vertices, np.where(mask[:, None], surface.faces[:, ::-1], surface.faces))


@pytest.mark.parametrize("seed", range(5))
def test_correct_faces_are_never_reversed(seed):
    rng, notes = np.random.default_rng(seed), []
    mesh = mesh_voxels(rng.random((7, 7, 7)) < 0.45)
    mesh = Surface(mesh.vertices, rng.permutation(mesh.faces))
    assert (_topology.classify_edges(mesh.faces, mesh.twins) == 2).sum() > 100
    assert measure_inward_fraction(repair_surface(mesh, notes)) == 0
    assert not any("flipped" in note for note in notes)


@pytest.mark.parametrize("case", ["small block", "large block", "both", "random"])
def test_blocks_that_share_an_edge_are_oriented_separately(case):
    mask = np.zeros((7, 7, 3), bool)
    mask[:4, :4] = mask[4:, 4:] = True
    mesh = mesh_voxels(mask)
    is_small = mesh.vertices[mesh.faces].mean(axis=1)[:, :2].sum(axis=1) > 10
    masks = {"small block": is_small, "large block": ~is_small, "both": is_small | ~is_small}
    is_reversed = masks.get(case, np.random.default_rng(0).random(len(is_small)) < 0.5)
    assert np.array_equal(repair_surface(reverse_winding(mesh, is_reversed), []).faces, mesh.faces)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_thin_shell_with_a_missing_face_is_oriented_outward(is_reversed):
    plate = make_ellipsoid(30, 20, 0.4, vertices=2000)
    shell = Surface(plate.vertices, plate.faces[1:, :: -1 if is_reversed else 1])
    assert np.array_equal(repair_surface(shell, []).faces, plate.faces[1:])


def test_winding_numbers_match_libigl():
    parts = [
        make_ellipsoid(3, 2, 1, vertices=600),
        make_ellipsoid(1, 1, 2, vertices=300, centre=1.0),
    ]
    parts[1] = parts[1].with_faces(parts[1].faces[100:])
    mesh, points = join_surfaces(parts), np.random.default_rng(0).normal(0, 1.5, (50, 3))
    labels = np.repeat(np.int32([0, 1]), [len(part.faces) for part in parts])
    expected = [
        igl.winding_number(part.vertices, part.faces.astype(np.int64), points) for part in parts
    ]
    winding_numbers = _topology.compute_winding_numbers(
        mesh.vertices, mesh.faces, labels, 2, points
    )
    np.testing.assert_allclose(winding_numbers.T, expected, atol=1e-8)
