"""Models of points that are already in correspondence, and fixed subjects."""

import numpy as np
import pytest
from project_files import format_matrix, write_bones, write_particles, write_swproj, write_xml

import shapekin
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones, draw_random_pose
from shapekin.geometry.transforms import MIRROR, apply
from shapekin.io.exports.meshes import write_mesh


def compute_variances(shapes):
    flattened = np.reshape(shapes, (len(shapes), -1))
    return np.linalg.svd(flattened - flattened.mean(axis=0), compute_uv=False)[:-1] ** 2 / (
        len(flattened) - 1
    )


def write_finished_project(directory, count=5, scales=None):
    """Write posed bones whose particles are every fifth vertex. The world frame is unposed.

    Return the project rows, the local points and the world points.
    """
    rng = np.random.default_rng(1)
    poses = [
        draw_random_pose(rng) @ (MIRROR if index == 2 else np.eye(4)) for index in range(count)
    ]
    shapes, rows = write_bones(directory, count, poses)
    world_points = np.array([bone.vertices[::5] for bone in bones(count, vertices=500)])
    world_points *= np.reshape(scales or 1, (-1, 1, 1))
    for row, shape, pose, world in zip(rows, shapes, poses, world_points, strict=True):
        write_particles(directory, row, shape.vertices[::5], world)
        row["alignment_1"] = format_matrix(np.linalg.inv(pose))
    return rows, np.array([shape.vertices[::5] for shape in shapes]), world_points


@pytest.mark.parametrize("has_shapes", [True, False])
def test_given_method_preserves_world_points(tmp_path, has_shapes, capsys):
    rows, local, world = write_finished_project(tmp_path)
    rows[3]["alignment_1"] = format_matrix(np.eye(4))
    for path in () if has_shapes else tmp_path.glob("*.ply"):
        path.unlink()
    model = shapekin.build(write_swproj(tmp_path, rows), method="given", progress=True)
    assert "disagree with the particles of s3\n" in capsys.readouterr().err
    assert (model.align, model.parts) == ("rigid", {"1": 100})
    assert model.template["1"].kind == ("surface" if has_shapes else "cloud")
    assert model.mirrored.tolist() == [False, False, True, False, False]
    np.testing.assert_allclose(model.local_points, local, atol=1e-3)
    np.testing.assert_allclose(model.world_points, world, atol=1e-3)
    np.testing.assert_allclose(model.std**2, compute_variances(world), rtol=1e-3)
    projected = model.template["1"].project(model.template_points)
    np.testing.assert_allclose(projected, model.template_points, atol=1e-3)


def test_scaled_world_points_imply_similarity_alignment(tmp_path):
    rows, _, world = write_finished_project(tmp_path, scales=[1, 1.2, 0.8, 1, 1])
    model = shapekin.build(path := write_swproj(tmp_path, rows), method="given")
    assert model.align == "similarity"
    np.testing.assert_allclose(model.world_points, world, atol=1e-3)
    rigid = shapekin.build(path, method="given", align="rigid")
    np.testing.assert_allclose(np.abs(np.linalg.det(rigid.transforms)), 1)


def test_directory_input_pairs_local_and_world_files(tmp_path):
    world = write_finished_project(tmp_path)[2]
    model = shapekin.build(tmp_path, method="given")
    assert model.ids == ("s0", "s1", "s2", "s3", "s4")
    np.testing.assert_allclose(model.world_points, world, atol=1e-3)
    for path in tmp_path.glob("*_world.particles"):
        path.unlink()
    aligned = shapekin.build(tmp_path, method="given")
    assert aligned.mirrored.tolist() == [False, False, True, False, False]
    assert (aligned.std**2).sum() <= compute_variances(world).sum()


@pytest.mark.parametrize("suffix", [".ply", ".stl"])
def test_model_of_corresponding_meshes_supports_fit_and_evaluate(tmp_path, suffix):
    *shapes, held_out = bones(9, vertices=400)
    for index, shape in enumerate(shapes):
        write_mesh(tmp_path / f"m{index}{suffix}", shape)
    model = shapekin.build(tmp_path, method="given")
    assert model.parts == {"shape": 400}
    order = np.linalg.norm(model.local_points[0, :, None] - shapes[0].vertices, axis=2).argmin(1)
    fitted = shapekin.fit(
        model, [held_out.transformed(pose := draw_random_pose(np.random.default_rng(0)))]
    )
    errors = np.linalg.norm(fitted.local_points[0] - apply(pose, held_out.vertices[order]), axis=1)
    assert errors.mean() < 0.9  # a quarter of the spacing
    assert np.nanmax(shapekin.evaluate(model).subjects["to_rebuilt"]) < 0.05


def test_given_method_rejects_shapes_without_correspondence(tmp_path):
    shapes = bones(4, vertices=300)
    order = np.random.default_rng(0).permutation(300)
    shuffled = Surface(shapes[3].vertices[order], np.argsort(order)[shapes[3].faces])
    with pytest.raises(InputError, match=r"shape_3: is not in correspondence: .* other faces"):
        shapekin.build([*shapes[:3], shuffled], method="given")
    mixed = [*shapes, *bones(1, vertices=200)]
    with pytest.raises(InputError, match="has 200 points, and others have 300"):
        shapekin.build(mixed, method="given")
    assert list(shapekin.build(mixed, method="given", skip_bad=True).provenance["skipped"]) == [
        "shape_4"
    ]
    with pytest.raises(InputError, match="64 points were asked for"):
        shapekin.build(shapes, method="given", points=64)
    rows, local, world = write_finished_project(tmp_path)
    write_particles(tmp_path, rows[1], local[1] + 200, world[1])
    with pytest.raises(InputError, match=r"b1\.ply: its given points lie"):
        shapekin.build(write_swproj(tmp_path, rows), method="given")


def test_changed_particles_invalidate_existing_model(tmp_path):
    rows, local, world = write_finished_project(tmp_path)
    path, output_path = write_swproj(tmp_path, rows), tmp_path / "m.h5"
    model = shapekin.build(path, method="given", out=output_path)
    np.testing.assert_array_equal(
        shapekin.build(path, method="given", out=output_path).mean, model.mean
    )
    with pytest.raises(InputError, match="holds another build"):
        shapekin.build(path, method="given", align="rigid", out=output_path)
    write_particles(tmp_path, rows[1], local[1], world[1] + 1)
    with pytest.raises(InputError, match="subjects changed: s1"):
        shapekin.build(path, method="given", out=output_path)


def test_fixed_subjects_are_preserved_and_others_are_fitted(tmp_path):
    rows, local, world = write_finished_project(tmp_path, 9)
    for index, row in enumerate(rows):
        row["fixed"] = "no" if index in (0, 2) else "yes"
    (tmp_path / "s0_local.particles").unlink()
    model = shapekin.build(path := write_swproj(tmp_path, rows), out=tmp_path / "m.h5")
    assert model.ids == tuple(row["name"] for row in rows)
    np.testing.assert_allclose(model.world_points[3:], world[3:], atol=1e-3)
    assert np.linalg.norm(model.local_points - local, axis=2)[[0, 2]].mean() < 1.8  # spacing: 7
    np.testing.assert_allclose(model.std[:4] ** 2, compute_variances(model.world_points)[:4])
    assert shapekin.build(path, out=tmp_path / "m.h5").provenance["fixed"][:2] == ["s1", "s3"]


def test_xml_point_files_initialise_the_optimiser(tmp_path):
    local = write_finished_project(tmp_path, 2)[1]
    point_files = "s0_local.particles s1_local.particles"
    path = write_xml(
        tmp_path, inputs="b0.ply b1.ply", point_files=point_files, number_of_particles=100
    )
    model = shapekin.build(path)
    assert model.provenance["recipe"]["methods"] == ["given", "particles"]
    assert np.linalg.norm(model.local_points - local, axis=2).mean() < 6


def test_table_particles_column_supplies_given_points(tmp_path):
    local = write_finished_project(tmp_path, 3)[1]
    lines = ["file,Particles", *(f"b{index}.ply,s{index}_local.particles" for index in range(3))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    model = shapekin.build(tmp_path / "t.csv", method="given")
    np.testing.assert_allclose(model.local_points, local, atol=1e-3)
    assert not model.covariates


def test_separately_aligned_domains_keep_their_relative_pose(tmp_path):
    rows, world = [], np.array([bone.vertices for bone in bones(4, vertices=120)])
    for index, points in enumerate(world):
        pose = draw_random_pose(np.random.default_rng(index))
        rows.append(
            row := {"name": f"s{index}", "alignment_global": format_matrix(np.linalg.inv(pose))}
        )
        for domain, domain_points in zip("ab", np.split(points, 2), strict=True):
            for frame, frame_points in (
                ("local", apply(pose, domain_points)),
                ("world", domain_points - domain_points.mean(axis=0)),
            ):
                row[f"{frame}_particles_{domain}"] = name = f"{index}{domain}{frame}.particles"
                np.savetxt(tmp_path / name, frame_points)
    model = shapekin.build(write_swproj(tmp_path, rows))
    assert (model.method, model.parts) == ("given", {"a": 60, "b": 60})
    np.testing.assert_allclose(model.world_points, world, atol=1e-3)
