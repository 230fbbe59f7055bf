import numpy as np
import pytest
from skimage.measure import marching_cubes

from shapekin.errors import InputError
from shapekin.geometry.synthetic import draw_random_pose
from shapekin.geometry.transforms import apply, matrix
from shapekin.geometry.volume import Volume
from shapekin.prepare.level_sets import MASK_LEVEL, mesh_mask_boundary
from shapekin.prepare.meshing import mesh_volume


def make_sphere_distances(spacing=(1, 1, 1), radius=15.0):
    """Return the signed distance image (negative inside) of a sphere at 0, and its affine."""
    shape = (2 * (radius + 6) / np.array(spacing)).astype(int)
    affine = matrix(np.diag(spacing).astype(float), np.full(3, -radius - 4.7))
    points = apply(affine, np.indices(shape).reshape(3, -1).T)
    return np.linalg.norm(points, axis=1).reshape(shape) - radius, affine


def mesh_voxels(voxels, affine=None, label=None):
    notes = []
    surface = mesh_volume(Volume(voxels, np.eye(4) if affine is None else affine), label, notes)
    assert surface.twins.min() >= 0
    return surface, " ".join(notes)


@pytest.mark.parametrize(
    ("spacing", "max_error", "max_angle"),
    [((1, 1, 1), 0.12, 5), ((0.7, 0.7, 4), 0.3, 10), ((4, 0.7, 0.7), 0.3, 10)],
)
@pytest.mark.parametrize("order", "CF")
def test_mask_surface_is_smooth_and_preserves_volume(spacing, max_error, max_angle, order):
    distances, affine = make_sphere_distances(spacing)
    surface, notes = mesh_voxels(np.asarray(distances < 0, np.uint8, order=order), affine)
    radii = np.linalg.norm(surface.vertices, axis=1)
    assert surface.volume == pytest.approx((distances < 0).sum() * np.prod(spacing), rel=3e-3)
    assert np.abs(radii - 15).mean() < max_error
    cosines = np.vecdot(surface.normals(), surface.vertices) / radii
    assert np.degrees(np.arccos(cosines.clip(max=1))).mean() < max_angle
    assert not notes


def test_affine_orientation_origin_and_units_are_applied():
    distances, affine = make_sphere_distances((1, 1, 2))
    motion = draw_random_pose(np.random.default_rng(0)) @ np.diag([-1e-3, 1e-3, 1e-3, 1])
    reference, transformed = (
        mesh_voxels(distances < 0, affine)[0],
        mesh_voxels(distances < 0, motion @ affine)[0],
    )
    assert np.allclose(transformed.vertices, apply(motion, reference.vertices), atol=1e-9, rtol=0)
    assert transformed.volume == pytest.approx(1e-9 * reference.volume)


@pytest.mark.parametrize("slice_thickness", [1, 4])
def test_one_voxel_plates_and_rods_are_preserved(slice_thickness):
    mask = np.zeros((60, 30, 24), np.uint8)
    mask[20:40, 5:25, 2:22] = 1
    mask[2:20, 5:25, 12] = mask[40:58, 15, 12] = 1
    points = mesh_voxels(mask, np.diag([1.0, 1, slice_thickness, 1]))[0].vertices / [
        1,
        1,
        slice_thickness,
    ]
    plate = points[(abs(points[:, 0] - 10) < 3) & (abs(points[:, 1] - 15) < 3)]
    rod = points[abs(points[:, 0] - 49) < 3]
    assert np.ptp(plate[:, 2]) == pytest.approx(1, abs=0.25)
    assert np.ptp(rod[:, 1:], axis=0) == pytest.approx([1, 1], abs=0.3)
    assert (points[:, 0].min(), points[:, 0].max()) == pytest.approx((1.5, 57.5), abs=1.5)


@pytest.mark.parametrize(
    "encode",
    [
        lambda distances: distances,
        lambda distances: -distances,
        lambda distances: distances.clip(-3, 3).astype(np.float32),
        lambda distances: np.rint(100 * distances).astype(np.int16),
        lambda distances: 1 / (1 + np.exp(distances)),
    ],
)
def test_distance_and_probability_images_are_meshed(encode):
    distances, affine = make_sphere_distances()
    surface = mesh_voxels(encode(distances), affine)[0]
    assert np.abs(np.linalg.norm(surface.vertices, axis=1) - 15).max() < 0.03
    assert surface.volume > 0


@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: 255 * mask.astype(np.uint8),
        lambda mask: mask * 2.99999,
        lambda mask: -1 * mask,
        lambda mask: 2 * mask - 1,
    ],
)
def test_mask_surface_is_independent_of_voxel_values(encode):
    mask = make_sphere_distances()[0] < 0
    assert np.array_equal(mesh_voxels(encode(mask))[0].vertices, mesh_voxels(mask)[0].vertices)


def test_label_map_requires_a_valid_label():
    labels = np.zeros((20, 12, 12), np.int16)
    labels[2:8, 2:10, 2:10], labels[8:12, 2:10, 2:10], labels[12:14, 2:10, 2:10] = 1, 2, 12
    with pytest.raises(InputError, match=r"several labels \(1, 2, 12\)"):
        mesh_voxels(labels)
    with pytest.raises(InputError, match="no label 3; its labels are 1, 2, 12"):
        mesh_voxels(labels, label="3")
    with pytest.raises(InputError, match="label must be an integer"):
        mesh_voxels(labels, label="liver")
    for label, slice_count in ("12", 2), ("1,2", 10), ("All", 12):
        assert mesh_voxels(labels, label=label)[0].volume == pytest.approx(
            64 * slice_count, rel=0.01
        )


def test_islands_cavities_and_image_edges_are_reported():
    mask = np.zeros((30, 20, 20), bool)
    mask[:20, 2:18, 2:18], mask[5:9, 8:12, 8:12], mask[25, 5, 5] = True, False, True
    surface, notes = mesh_voxels(mask)
    assert "image's edge" in notes
    assert "2 islands or cavities" in notes
    assert surface.volume == pytest.approx(20 * 16 * 16, rel=0.01)
    assert "image's edge" in mesh_voxels(make_sphere_distances()[0][10:])[1]


@pytest.mark.parametrize(
    ("voxels", "message"),
    [
        (np.zeros((4, 4, 4)), "empty"),
        (np.full((4, 4, 4), np.nan), "NaN"),
        (np.random.default_rng(0).integers(-1000, 1000, (9, 9, 9)), "intensities"),
        (np.random.default_rng(0).uniform(0, 900, (9, 9, 9)), "intensities"),
        (np.random.default_rng(0).normal(0, 1, (20, 20, 20)), "intensities"),
        (np.random.default_rng(0).uniform(-2, -1, (9, 9, 9)), "never changes sign"),
    ],
)
def test_volumes_without_a_shape_are_rejected(voxels, message):
    with pytest.raises(InputError, match=message):
        mesh_voxels(voxels)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 9, 3), (20, 17, 23)])
@pytest.mark.parametrize("density", [0.1, 0.5, 0.9])
def test_mask_boundary_matches_scikit_image(shape, density):
    mask = np.random.default_rng(0).random(shape) < density
    mask[0, 0, 0] = True
    vertices, faces, _, _ = marching_cubes(np.pad(mask, 1), MASK_LEVEL, gradient_direction="ascent")
    boundary = mesh_mask_boundary(mask)
    np.testing.assert_array_equal(boundary.faces, faces)
    np.testing.assert_allclose(boundary.vertices, vertices, atol=0.01)
