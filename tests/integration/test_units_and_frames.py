"""The model does not depend on units, grids, origins or the number of subjects."""

import tracemalloc
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
from shapes import make_ellipsoid

import shapekin
from shapekin import Surface, Volume
from shapekin.geometry.sampling import scatter
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import MIRROR, apply, matrix
from shapekin.model.source import Source

BONES = bones(5, vertices=500)
METHODS = ["dense", "particles", "em"]


def build_model(shapes, **settings):
    return shapekin.build(shapes, **{"points": 128, "threads": 1} | settings)


def make_mask(length):
    grid = np.moveaxis(np.mgrid[-16:17, -10:11, -8:9], 0, -1)
    body = ((grid / [length, 7, 5]) ** 2).sum(axis=-1) < 1
    return (body | (((grid - [6, 5, 2]) ** 2).sum(axis=-1) < 16)).astype(np.uint8)


@pytest.mark.parametrize("method", METHODS)
def test_voxel_size_only_scales_the_model(method):
    coarse, fine = (
        build_model(
            [
                Volume(make_mask(length), np.diag([spacing, spacing, spacing, 1]))
                for length in range(11, 15)
            ],
            method=method,
        )
        for spacing in (1, 0.05)
    )
    assert np.linalg.norm(fine.local_points / 0.05 - coarse.local_points, axis=2).mean() < 0.1
    assert fine.std[0] / 0.05 == pytest.approx(coarse.std[0], rel=0.02)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "origin"), [(1e-7, 0), (1e6, 0), (1, 1e7)])
def test_model_and_fit_are_invariant_to_extreme_units_and_origins(method, scale, origin):
    transformed = [Surface(bone.vertices * scale + origin, bone.faces) for bone in BONES]
    reference_model, model = (
        build_model(BONES, method=method),
        build_model(transformed, method=method),
    )
    assert model.std[0] / scale == pytest.approx(reference_model.std[0], rel=0.03)
    fitted = shapekin.fit(model, transformed[:1], threads=1)
    assert np.linalg.norm(fitted.local_points - model.local_points[:1], axis=2).mean() < scale
    assert not shapekin.evaluate(model, threads=1).reasons


def test_oblique_single_frame_images_are_placed_in_lps(tmp_path):
    rng, affines = np.random.default_rng(0), []
    for index, length in enumerate(range(11, 15)):
        affines.append(affine := draw_random_pose(rng) @ np.diag([0.8, 0.8, 1.5, 1]))
        if index % 2:
            image = nibabel.Nifti1Image(
                make_mask(length)[..., None], np.diag([-1, -1, 1, 1]) @ affine
            )
            image.to_filename(tmp_path / "image.nii.gz")
            (tmp_path / "image.nii.gz").rename(tmp_path / f"côté {index}.NII.GZ")
        else:
            header = {"space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}
            nrrd.write(
                str(tmp_path / f"côté {index}.Nrrd"), make_mask(length), header | {"space": "LPS"}
            )
    model = build_model(tmp_path)
    assert model.ids == tuple(f"côté {index}" for index in range(4))
    for points, affine, length in zip(model.local_points, affines, range(11, 15), strict=True):
        voxels = apply(np.linalg.inv(affine), points) - [16, 10, 8]
        body_distances = np.abs(np.linalg.norm(voxels / [length, 7, 5], axis=1) - 1) * 5
        bump_distances = np.abs(np.linalg.norm(voxels - [6, 5, 2], axis=1) - 4)
        assert np.minimum(body_distances, bump_distances).max() < 1


def test_shape_at_image_edge_is_closed_and_reported():
    images = [
        Volume(make_mask(length)[10:], np.diag([1e-3, 1e-3, 1e-3, 1])) for length in (12, 13, 14)
    ]
    model = build_model(images)
    assert all("image's edge" in " ".join(notes) for notes in model.notes)
    volumes = [image.voxels.sum() * 1e-9 for image in images]
    assert model.subject_arrays["volume"] == pytest.approx(volumes, rel=0.02)


def test_coverage_is_independent_of_subject_count():
    small_cohort_gap, large_cohort_gap = (
        build_model(bones(subject_count, vertices=400)).subject_arrays["gap"].mean()
        for subject_count in (6, 139)
    )
    assert large_cohort_gap == pytest.approx(small_cohort_gap, rel=0.1)


def make_two_parts(bone):
    lower_pose = matrix(0.6 * np.eye(3), np.array([50.0, 20, 0]))
    return {"upper": bone, "lower": bone.transformed(lower_pose)}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("align", ["rigid", "similarity", "none"])
def test_parts_are_mirrored_once_and_keep_their_relative_pose(method, align):
    sources = [
        Source("", {name: part.transformed(MIRROR) for name, part in parts.items()}, "L")
        if index % 2
        else Source("", parts, "R")
        for index, parts in enumerate(map(make_two_parts, BONES))
    ]
    model = build_model(sources, method=method, align=align, points=256)
    assert model.mirrored.tolist() == [False, True, False, True, False]
    upper, lower = (
        model.world_points[:, part_slice].mean(axis=1) for part_slice in model.part_slices.values()
    )
    assert np.linalg.norm(lower - upper, axis=1) == pytest.approx(np.hypot(50, 20), rel=0.1)
    assert np.linalg.norm(model.world_points - model.mean, axis=2).mean() < 3
    assert all(part.volume > 0 for part in model.template.values())


def test_uncovered_region_increases_reconstruction_error():
    shapes = [make_ellipsoid(20 + index, 10, 8, vertices=600) for index in range(4)]
    model = build_model(shapes, align="none")
    shrunk = model.local_points.copy()
    shrunk[0] = shapes[0].project(shrunk[0] * [0.45, 1, 1] + [11, 0, 0])
    metrics = shapekin.evaluate(replace(model, local_points=shrunk), threads=1).subjects
    assert metrics["to_rebuilt"][0] > 10 * metrics["to_rebuilt"][1:].max()


def test_peak_memory_is_not_superlinear_in_cloud_size():
    def measure_peak_memory(point_count):
        clouds = [bone.at(scatter(bone, point_count)) for bone in BONES[:2]]
        tracemalloc.start()
        build_model(clouds, points=1024)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(500)  # loads the kernels
    assert measure_peak_memory(40_000) < min(4 * measure_peak_memory(10_000), 100e6)


def test_carry_maps_many_more_points_than_the_model_has():
    model, samples = build_model(BONES, points=256), scatter(BONES[0], 155_201)
    mapped = model.carry(BONES[0].at(samples), "shape_0", "shape_1")
    assert np.linalg.norm(mapped - BONES[1].at(samples), axis=1).mean() < 1.5
